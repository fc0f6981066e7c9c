"""Share out a file's prompts, so that a validation never meets one that the profile saw."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ...data import DEFAULT_PROMPTS
from ...sim.profiles.profile import Task, prompt_digest
from ...sim.sampling import Sampling
from ...sim.support.errors import InputError
from ...sim.support.notes import Note, remark, warning
from ..readers.prompts import read_prompts


@dataclass
class PromptPool:
    """Distinct prompts in a fixed shuffled order. Validation draws from the front, profiles from the back.

    The shuffle keeps a file that is sorted by topic from giving each side its own topics.
    """

    task: Task
    prompts: list[str]
    notes: list[Note]

    @classmethod
    def read(cls, path: str | Path | None, sampling: Sampling, raw: bool, max_new_tokens: int) -> Self:
        notes: list[Note] = []
        given = read_prompts(DEFAULT_PROMPTS if path is None else path, notes)
        prompts = sorted(set(given), key=prompt_digest)
        task = Task.checked(
            name="default" if path is None else Path(path).stem,
            source_digest=prompt_digest("".join(map(prompt_digest, prompts))),
            sampling=sampling,
            raw=raw,
            max_new_tokens=max_new_tokens,
        )
        if repeats := len(given) - len(prompts):
            notes.append(remark("repeated_prompts", f"{repeats} repeated prompts count once."))
        return cls(task, prompts, notes)

    def for_validation(self, count: int, seen: Collection[str], fits: Callable[[str], bool]) -> list[str]:
        taken = self._take(self.prompts, count, seen, fits)
        if not taken:
            raise InputError(
                f"No prompt of {self.task.name} is left to validate on: each is too long for the models, "
                "or was used by the pair's profile. Give other prompts with --prompts."
            )
        return taken

    def for_profile(self, count: int, seen: Collection[str], fits: Callable[[str], bool]) -> list[str]:
        """Up to `count` prompts. The front quarter is never given, so that a validation can follow."""
        return self._take(self.prompts[len(self.prompts) // 4 :][::-1], count, seen, fits)

    def _take(
        self, candidates: list[str], count: int, seen: Collection[str], fits: Callable[[str], bool]
    ) -> list[str]:
        taken: list[str] = []
        too_long = 0
        for prompt in candidates:
            if len(taken) == count:
                break
            if prompt_digest(prompt) in seen:
                continue
            if fits(prompt):
                taken.append(prompt)
            else:
                too_long += 1
        if too_long:
            text = f"{too_long} prompts were passed over, as too long for the models' context."
            self.notes.append(warning("long_prompts", text))
        return taken
