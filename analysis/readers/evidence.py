"""What several imported files say together."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Self

from ...sim.support.errors import InputError
from .answers.summary import AnswerAcceptance, DraftAcceptance
from .folders import is_results_folder, read_each
from .model_configs import ModelSize
from .names import model_key, same_model, with_drafter
from .reading import Found, notes_on, read
from .request_logs import RequestTrace
from .statistics import CACHE_SIZES, LOOK_UP, MTP, SAME_CACHE, BenchmarkRun, Observed, ServerSetup, pooled

Files = str | Path | Iterable[str | Path] | None
# Runs are calibrated together by these, so a run without a log of its own takes them from its target's.
_OF_ALL_RUNS = ("engine", "quantization")


def paths_of(files: Files) -> list[Path]:
    return [Path(one) for one in ([files] if isinstance(files, str | Path) else files or ())]


def _each_file(files: Files, gamma: int | None, notes: list[str]) -> Iterator[tuple[Path, Found]]:
    for path in paths_of(files):
        if is_results_folder(folder := path.expanduser()):
            found = read_each(folder, partial(read, gamma=gamma), notes)
            yield from ((file, one) for file, one in found.items() if not isinstance(one, ModelSize))
        else:
            yield path, read(path, gamma)


@dataclass
class Evidence:
    runs: list[BenchmarkRun] = field(default_factory=list)
    # From logs, each with its server. A run holds its own.
    logged: list[tuple[ServerSetup, Observed]] = field(default_factory=list)
    servers: list[tuple[ServerSetup, bool]] = field(default_factory=list)  # and whether each speculated
    setups: list[tuple[str, ServerSetup]] = field(default_factory=list)  # of runs and logs, with their files
    answers: list[AnswerAcceptance] = field(default_factory=list)
    trace: RequestTrace | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, files: Files, gamma: int | None = None) -> Self:
        evidence = cls()
        for path, found in _each_file(files, gamma, evidence.notes):
            if isinstance(found, ModelSize):
                raise InputError(
                    f"{path} is a model's config, and holds no measurements. "
                    "Give it as the target or the draft, not as a file to import."
                )
            evidence.notes += notes_on(path, found)
            if isinstance(found, RequestTrace):
                if evidence.trace:
                    raise InputError(f"{path} is a second request trace. Give one, or join them.")
                evidence.trace = found
            elif isinstance(found, AnswerAcceptance):
                evidence.answers.append(found)
                evidence.setups.append((path.name, ServerSetup(target=found.target)))
            elif found.runs:
                evidence.runs += found.runs
                evidence.setups += [(path.name, with_drafter(run)) for run in found.runs]
            else:
                server = with_drafter(found.server)
                named = {"draft": server.draft} if server.draft else {}
                evidence.logged += [(server, one.model_copy(update=named)) for one in found.acceptance]
                evidence.servers.append((server, found.speculates))
                evidence.setups.append((path.name, server))
        evidence.runs = [evidence.completed(run) for run in evidence.runs]
        return evidence

    def completed(self, run: BenchmarkRun) -> BenchmarkRun:
        """The run, with what it leaves out taken from the log of its server, if there is just one such."""
        run = with_drafter(run)
        kin = [
            (server, speculated)
            for server, speculated in self.servers
            if same_model(server.target, run.target)
            and all(len({getattr(server, name), getattr(run, name)} - {None}) < 2 for name in _OF_ALL_RUNS)
        ]
        fitting = {
            server
            for server, speculated in kin
            if speculated == bool(run.k)
            and same_model(server.draft, run.draft)
            and (server.tp == run.tp or None in (server.tp, run.tp))
        }
        known = {}
        for name in ServerSetup.model_fields:
            servers = fitting or ({server for server, _ in kin} if name in _OF_ALL_RUNS else set())
            values = {getattr(server, name) for server in servers} - {None}
            if name in CACHE_SIZES and values and max(values) <= SAME_CACHE * min(values):
                values = {min(values)}
            if getattr(run, name) is None and len(values) == 1:
                known[name] = values.pop()
        return with_drafter(run.model_copy(update=known))

    def unused(self, pairs: Collection[tuple[str | None, str | None]]) -> list[str]:
        """A note for each file about other models than these targets, each with a draft or with None."""
        notes = []
        for file, setup in self.setups:
            drafts = [draft for target, draft in pairs if same_model(setup.target, target)]
            if not drafts:
                notes.append(f"What {file} says about {setup.target} was not used: that is another model.")
            elif setup.draft and not any(draft and same_model(setup.draft, draft) for draft in drafts):
                drafter = {MTP: "an MTP head", LOOK_UP: "n-gram look-up"}.get(setup.draft, setup.draft)
                notes.append(f"The acceptance in {file} was not used: it is that of {drafter}.")
        return list(dict.fromkeys(notes))

    def acceptance(self, target: str | None = None) -> list[Observed]:
        """For each draft and γ that served this target."""
        seen = [*self.logged, *((run, one) for run in self.runs if (one := run.observed))]
        return pooled([one for server, one in seen if same_model(server.target, target)])

    def logged_tokens(self, side: str) -> float | None:
        """The mean "input" or "output" of the logged answers."""
        means = [getattr(one, f"mean_{side}_tokens") for one in self.answers]
        return fmean(means, [one.requests for one in self.answers]) if means else None

    def answered(self, target: str | None) -> list[DraftAcceptance]:
        """Each draft's acceptance on this target's logged answers."""
        return [one for found in self.answers if same_model(found.target, target) for one in found.drafts]

    def answered_by(self, target: str | None, draft: str | None) -> list[DraftAcceptance]:
        return [one for one in self.answered(target) if draft and same_model(one.draft, draft)]

    def acceptance_of(self, target: str | None, draft: str | None) -> list[Observed]:
        """Those that name this draft, or else those that name none."""
        fitting = [one for one in self.acceptance(target) if same_model(one.draft, draft)]
        named = [one for one in fitting if one.draft]
        if len(drafts := {model_key(one.draft or "") for one in named}) > 1:
            raise InputError(
                f"The files cover several drafts ({', '.join(sorted(drafts))}). Say which is meant."
            )
        return named or fitting
