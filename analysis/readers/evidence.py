"""What several imported files say together."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, Self

from ...sim.support.errors import InputError
from .answers.summary import AnswerAcceptance, DraftAcceptance
from .folders import is_results_folder, read_each
from .model_configs import ModelSize
from .names import model_key, named_acceptance, same_model, with_drafter
from .observed import Observed
from .pairing import completed, could_serve, each_round_once, paired
from .reading import Found, notes_on, read
from .request_logs import RequestTrace
from .statistics import LOOK_UP, MTP, SUFFIX, BenchmarkRun, ServerSetup, Statistics, is_random_text

Files = str | Path | Iterable[str | Path] | None
_SAME_TEXT = 0.1  # a log that is this near a run's tokens a round is taken to count that run's rounds
_ON_RANDOM_TEXT = (
    "The runs on random text give costs only, since their acceptance says nothing about real traffic. "
    "For that, import a log of your own traffic or the result of `specbranch acceptance`, or set --alpha."
)


def paths_of(files: Files) -> list[Path]:
    return [Path(one) for one in ([files] if isinstance(files, str | Path) else files or ())]


def _each_file(files: Files, gamma: int | None, notes: list[str]) -> Iterator[tuple[Path, Found]]:
    for path in paths_of(files):
        if is_results_folder(folder := path.expanduser()):
            found = read_each(folder, partial(read, gamma=gamma), notes)
            yield from ((file, one) for file, one in found.items() if not isinstance(one, ModelSize))
        else:
            yield path, read(path, gamma)


class _Logged(NamedTuple):
    server: ServerSetup
    format: str
    observed: Observed

    def may_be_of(self, run: BenchmarkRun) -> bool:
        if not (could_serve(self.server, run) and (run.k == self.observed.gamma or run.gamma_by_batch)):
            return False
        own, logged = run.observed, self.observed
        if own is None or (own.gamma, own.counts_misses) != (logged.gamma, logged.counts_misses):
            return True
        return abs(logged.tokens_per_round / own.tokens_per_round - 1) <= _SAME_TEXT


@dataclass
class Evidence:
    runs: list[BenchmarkRun] = field(default_factory=list)
    logged: list[_Logged] = field(default_factory=list)  # a run holds its own acceptance
    servers: list[tuple[ServerSetup, bool]] = field(default_factory=list)  # and whether each speculated
    setups: list[tuple[str, ServerSetup]] = field(default_factory=list)  # of runs and logs, with their files
    answers: list[AnswerAcceptance] = field(default_factory=list)
    trace: RequestTrace | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, files: Files, gamma: int | None = None) -> Self:
        evidence = cls()
        read_files = list(_each_file(files, gamma, evidence.notes))
        statistics = [found for _, found in read_files if isinstance(found, Statistics)]
        for path, found in read_files:
            if isinstance(found, ModelSize):
                raise InputError(
                    f"{path} is a model's config, and holds no measurements. "
                    "Give it as the target or the draft, not as a file to import."
                )
            if isinstance(found, Statistics):
                found = paired(str(path), found, statistics, doubts := list[str]())
                if doubts:
                    raise InputError(doubts[0])
            evidence.notes += notes_on(path, found)
            if isinstance(found, RequestTrace):
                if evidence.trace:
                    raise InputError(f"{path} is a second request trace. Give one, or join them.")
                evidence.trace = found
            elif isinstance(found, AnswerAcceptance):
                evidence.answers.append(found)
                evidence.setups.append((path.name, ServerSetup(target=found.target)))
            elif found.is_of_a_server:
                evidence._add_log(path, found)
            else:
                evidence.runs += found.runs
                setups: Sequence[ServerSetup] = found.runs
                evidence.setups += [(path.name, one) for one in setups or [found.server]]
        if any(run.k and is_random_text(run.dataset) for run in evidence.runs):
            evidence.notes.append(_ON_RANDOM_TEXT)
        return evidence

    def _add_log(self, path: Path, log: Statistics) -> None:
        if log.server.method == SUFFIX:
            raise InputError(
                f"{path} is of a server with suffix decoding, which specbranch does not model: unlike n-gram "
                "look-up, it also drafts from earlier answers. Leave that file out."
            )
        server = with_drafter(log.server)
        self.logged += [_Logged(server, log.format, one) for one in named_acceptance(log)]
        self.servers.append((server, log.speculates))
        self.setups.append((path.name, server))

    def completed(self, run: BenchmarkRun) -> BenchmarkRun:
        return completed(run, self.servers)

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

    def acceptance(self, target: str | None = None, with_random_text: bool = False) -> list[Observed]:
        """For each draft and γ that served this target."""
        runs = [run for run in self.runs if same_model(run.target, target)]
        random = [] if with_random_text else [run for run in runs if is_random_text(run.dataset)]
        logged = [
            (one.format, one.observed)
            for one in self.logged
            if same_model(one.server.target, target) and not any(map(one.may_be_of, random))
        ]
        return each_round_once(logged, [run for run in runs if run not in random])

    def logged_tokens(self, side: str) -> float | None:
        """The mean "input" or "output" of the logged answers."""
        means = [getattr(one, f"mean_{side}_tokens") for one in self.answers]
        return fmean(means, [one.requests for one in self.answers]) if means else None

    def answered(self, target: str | None) -> list[DraftAcceptance]:
        """Each draft's acceptance on this target's logged answers."""
        return [one for found in self.answers if same_model(found.target, target) for one in found.drafts]

    def answered_by(self, target: str | None, draft: str | None) -> list[DraftAcceptance]:
        return [one for one in self.answered(target) if draft and same_model(one.draft, draft)]

    def acceptance_of(
        self, target: str | None, draft: str | None, with_random_text: bool = False
    ) -> list[Observed]:
        """Those that name this draft, or else those that name none."""
        fitting = [one for one in self.acceptance(target, with_random_text) if same_model(one.draft, draft)]
        named = [one for one in fitting if one.draft]
        if len(drafts := {model_key(one.draft or "") for one in named}) > 1:
            raise InputError(
                f"The files cover several drafts ({', '.join(sorted(drafts))}). Say which is meant."
            )
        return named or fitting
