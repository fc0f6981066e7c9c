"""What a request gets back: its text as it is committed, and at the end a `Generation`."""

import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from ..sim.methods.rules import is_biased
from ..sim.methods.settings import Settings
from ..sim.records.rounds import Run
from ..sim.support.errors import InputError
from ..sim.support.notes import Note, remark, warning
from .choosing import MethodChoice
from .decoding.batch import Batch
from .decoding.sequence import Sequence
from .loading.streaming import TextStream, before_stop
from .loading.tokenizer import Tokenizer

MAX_STOPS, MAX_STOP_LENGTH = 16, 256
Stop = str | Collection[str] | None


@dataclass(frozen=True)
class Generation:
    text: str  # without the stop string, if one ended it
    token_ids: list[int]  # the new tokens, through the end token or the stop string if there was one
    finish_reason: str  # "end_token", "stop_string", "max_new_tokens", "context_limit" or "cancelled"
    settings: Settings
    ttft_s: float  # with any wait for a place in the batch
    run: Run
    logit_gaps: list[float]  # at each new token, the lead of the target's best logit over its second
    notes: list[Note]
    pass_seconds: float  # of the decode time, inside the model passes that the rounds waited for
    joules: float | None  # while decoding alone, where each device in use has an energy counter
    peak_memory_bytes: int | None  # on GPUs, weights included
    on_all_cores: bool = False  # whether the models took turns on both models' CPU cores
    choice: str | None = None  # with method="auto": what it chose, and on what evidence
    preemptions: int = 0  # how often a full cache sent it back to the queue
    cached_tokens: int = 0  # of the prompt, that a server's prefix cache held

    @property
    def round_count(self) -> int:
        return len(self.run.rounds)

    @property
    def tokens_per_second(self) -> float:
        """Decode speed. The prefill and its token are left out, so a one-token answer gives 0."""
        return self.run.tokens / self.run.duration if self.run.rounds else 0.0


class Requester(NamedTuple):
    """Who waits for a sequence."""

    stream: TextStream | None
    cancel: threading.Event | None

    @classmethod
    def of(
        cls, sequence: Sequence, on_text: Callable[[str], None] | None, cancel: threading.Event | None
    ) -> "Requester":
        if not isinstance(cancel, threading.Event | None):
            raise InputError(f"cancel should be a threading.Event, but is {cancel!r:.60}.")
        return cls(TextStream(sequence.tokenizer, on_text, sequence.stop) if on_text else None, cancel)


def advance(batch: Batch, clients: dict[Sequence, Requester]) -> list[Sequence]:
    """Drop the cancelled, play a step and stream its text. It returns all that changed.

    Those that have finished leave `clients`.
    """
    cancelled = [sequence for sequence, (_, cancel) in clients.items() if cancel and cancel.is_set()]
    batch.cancel(cancelled)
    changed = cancelled + batch.step()
    for sequence in changed:
        is_final = sequence.finish_reason is not None
        if stream := (clients.pop(sequence) if is_final else clients[sequence]).stream:
            stream.add(sequence.text[len(sequence.request.prompt) + stream.token_count :], is_final)
    return changed


def stop_strings(stop: Stop, tokenizer: Tokenizer) -> tuple[str, ...]:
    strings = (
        tuple(stop) if isinstance(stop, list | tuple | set | frozenset) else () if stop is None else (stop,)
    )
    checked = tuple(one for one in strings if isinstance(one, str) and 0 < len(one) <= MAX_STOP_LENGTH)
    if checked != strings or len(strings) > MAX_STOPS:
        raise InputError(f"stop should be up to {MAX_STOPS} strings of 1 to {MAX_STOP_LENGTH} characters.")
    if strings and not tokenizer.writes_text:
        raise InputError(f"{tokenizer.name} has no tokenizer, so no stop string can be found. Add its files.")
    return checked


def generation_of(sequence: Sequence, choice: MethodChoice, meters: Batch | None = None) -> Generation:
    """`meters` is the batch whose energy and memory were all this sequence's."""
    models, request, settings = sequence.models, sequence.request, choice.settings
    notes = models.notes + list(choice.notes)
    if sequence.schedule.name != settings.method:
        limit = sequence.room + len(request.prompt)
        notes.append(
            remark(
                "target_went_on_alone",
                f"Near the context limit of {limit:,} tokens, the target went on alone.",
            )
        )
    if not request.sampling.greedy and any(is_biased(one.plan) for one in sequence.run.rounds):
        notes.append(
            warning(
                "biased_sample",
                f"{settings.method} dropped tokens after reading later ones, so this sample is biased. "
                "When sampling, a trunk without lanes may leave out only the newest drafted token.",
            )
        )
    assert sequence.finish_reason is not None
    if sequence.finish_reason == "context_limit":
        notes.append(warning("context_full", "The answer stops early, because the target's context is full."))
    return Generation(
        text=before_stop(sequence.tokenizer.decode(sequence.tokens), sequence.stop),
        token_ids=sequence.tokens,
        finish_reason=sequence.finish_reason,
        settings=settings,
        ttft_s=sequence.ttft_s,
        run=sequence.run,
        logit_gaps=sequence.logit_gaps,
        notes=notes,
        pass_seconds=sequence.pass_seconds,
        joules=None if meters is None else meters.joules,
        peak_memory_bytes=None if meters is None else meters.peak_memory_bytes,
        on_all_cores=choice.on_all_cores,
        choice=choice.reason,
        preemptions=sequence.preemptions,
        cached_tokens=sequence.cached_tokens,
    )
