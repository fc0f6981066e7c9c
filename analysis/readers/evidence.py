"""What several imported files say together."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, Self

from ...sim.support.errors import InputError
from ...sim.support.notes import Note, remark, warning
from ..jobs.uploads import is_copy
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
_SAME_TEXT = 0.1  # a log that is further than this from a run's tokens a round is of other traffic
_SCRIPTED = re.compile(r"-concurrency\d+-[0-9a-f]{10}")  # how `suggest` names results and their logs
_WITHOUT_A_MODEL = {MTP: "an MTP head", LOOK_UP: "n-gram look-up", SUFFIX: "suffix decoding"}
_ON_RANDOM_TEXT = warning(
    "random_text",
    "The runs on random text give costs only, since their acceptance says nothing about real traffic. "
    "That needs a log of your own traffic, the result of `specbranch acceptance`, or a value for α.",
    "imports",
    "alpha",
)


def paths_of(files: Files) -> list[Path]:
    return [Path(one) for one in ([files] if isinstance(files, str | Path) else files or ())]


class _Place(NamedTuple):
    path: Path
    folder: Path | None  # unknown for a file that was uploaded, or kept in a scenario, by itself

    def is_beside(self, other: Self) -> bool:
        """As far as can be told. A benchmark leaves its server's log with its results."""
        if self.path.stem == other.path.stem:
            return True
        if self.folder or other.folder:
            return self.folder == other.folder
        return bool(_SCRIPTED.search(self.path.name)) == bool(_SCRIPTED.search(other.path.name))


def _each_file(files: Files, gamma: int | None, notes: list[Note]) -> Iterator[tuple[_Place, Found]]:
    for path in paths_of(files):
        if is_results_folder(folder := path.expanduser()):
            for file, found in read_each(folder, partial(read, gamma=gamma), notes).items():
                if not isinstance(found, ModelSize):
                    yield _Place(file, file.parent.resolve()), found
        else:
            found, file = read(path, gamma), path.expanduser()
            yield _Place(path, None if is_copy(file) else file.parent.resolve()), found


class _LoggedAcceptance(NamedTuple):
    server: ServerSetup
    format: str
    observed: Observed
    on_random_text: bool = False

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
    logged: list[_LoggedAcceptance] = field(default_factory=list)  # a run holds its own acceptance
    servers: list[tuple[ServerSetup, bool]] = field(default_factory=list)  # and whether each speculated
    setups: list[tuple[str, ServerSetup]] = field(default_factory=list)  # of runs and logs, with their files
    answers: list[AnswerAcceptance] = field(default_factory=list)
    trace: RequestTrace | None = None
    trace_file: str | None = None
    notes: list[Note] = field(default_factory=list)

    @classmethod
    def read(cls, files: Files, gamma: int | None = None) -> Self:
        evidence = cls()
        read_files = list(_each_file(files, gamma, evidence.notes))
        statistics = [found for _, found in read_files if isinstance(found, Statistics)]
        logs, random = list[tuple[_Place, Statistics]](), list[tuple[_Place, BenchmarkRun]]()
        for place, found in read_files:
            path = place.path
            if isinstance(found, ModelSize):
                raise InputError(
                    f"{path} is a model's config, and holds no measurements. "
                    "Give it as the target or the draft, not as a file to import."
                )
            if isinstance(found, Statistics):
                found = paired(str(path), found, statistics, doubts := list[Note]())
                if doubts:
                    raise InputError(doubts[0].text)
            evidence.notes += notes_on(path, found)
            if isinstance(found, RequestTrace):
                if evidence.trace:
                    raise InputError(f"{path} is a second request trace. Give one, or join them.")
                evidence.trace, evidence.trace_file = found, path.name
            elif isinstance(found, AnswerAcceptance):
                evidence.answers.append(found)
                evidence.setups.append((path.name, ServerSetup(target=found.target)))
            elif found.is_of_a_server:
                evidence._add_server(path, found)
                logs.append((place, found))
            else:
                evidence.runs += found.runs
                random += [(place, run) for run in found.runs if is_random_text(run.dataset)]
                setups: Sequence[ServerSetup] = found.runs
                evidence.setups += [(path.name, one) for one in setups or [found.server]]
        if any(run.k for _, run in random):
            evidence.notes.append(_ON_RANDOM_TEXT)
        evidence._add_acceptance(logs, random)
        return evidence

    def _add_server(self, path: Path, log: Statistics) -> None:
        server = with_drafter(log.server)
        self.servers.append((server, log.speculates))
        self.setups.append((path.name, server))

    def _add_acceptance(
        self, logs: Sequence[tuple[_Place, Statistics]], random: Sequence[tuple[_Place, BenchmarkRun]]
    ) -> None:
        """`random` has the runs on random text, whose servers' logs are set aside."""
        aside = []
        for place, log in logs:
            beside = [run for other, run in random if place.is_beside(other)]
            for observed in named_acceptance(log):
                one = _LoggedAcceptance(with_drafter(log.server), log.format, observed)
                if any(map(one.may_be_of, beside)):
                    one = one._replace(on_random_text=True)
                    aside.append(place.path.name)
                self.logged.append(one)
        if scripted := sorted(set(filter(_SCRIPTED.search, aside))):
            more = f" and {len(scripted) - 1} more of the script's files" if scripted[1:] else ""
            text = f"The acceptance in {scripted[0]}{more} is set aside: it is on random text."
            self.notes.append(remark("acceptance_set_aside", text))
        for name in sorted(set(aside).difference(scripted)):
            text = (
                f"The acceptance in {name} is set aside, since it came with runs on random text and may be "
                "theirs. If it is of real traffic, import it from another folder than theirs, or give α."
            )
            self.notes.append(warning("acceptance_set_aside", text, "alpha"))

    def completed(self, run: BenchmarkRun) -> BenchmarkRun:
        return completed(run, self.servers)

    def has_draft(self, draft: str) -> bool:
        """By this very name, which may be that of a kind of head."""
        return any(one.draft == draft for _, one in self.setups)

    def unused(self, pairs: Collection[tuple[str | None, str | None]]) -> list[Note]:
        """A note for each file about other models than these targets, each with a draft or with None."""
        notes = []
        for file, setup in self.setups:
            drafts = [draft for target, draft in pairs if same_model(setup.target, target)]
            if not drafts:
                text = f"What {file} says about {setup.target} was not used: that is another model."
                notes.append(warning("other_target", text))
            elif setup.draft and not any(draft and same_model(setup.draft, draft) for draft in drafts):
                drafter = _WITHOUT_A_MODEL.get(setup.draft, setup.draft)
                text = f"The acceptance in {file} was not used: it is that of {drafter}."
                notes.append(warning("other_drafter", text))
        return list(dict.fromkeys(notes))

    def acceptance(self, target: str | None = None, with_random_text: bool = False) -> list[Observed]:
        """For each draft and γ that served this target."""
        runs = [run for run in self.runs if same_model(run.target, target)]
        random = [] if with_random_text else [run for run in runs if is_random_text(run.dataset)]
        logged = [
            (one.format, one.observed)
            for one in self.logged
            if same_model(one.server.target, target) and (with_random_text or not one.on_random_text)
        ]
        return each_round_once(logged, [run for run in runs if run not in random])

    def with_answers_of(self, target: str | None) -> Self:
        """Another model's answers have other lengths."""
        return replace(self, answers=[one for one in self.answers if same_model(one.target, target)])

    def logged_tokens(self, side: str) -> float | None:
        """The mean "input" or "output" of the logged answers."""
        means = [getattr(one, f"mean_{side}_tokens") for one in self.answers]
        return fmean(means, [one.requests for one in self.answers]) if means else None

    def answered(self, target: str | None) -> list[DraftAcceptance]:
        """Each draft's acceptance on this target's logged answers."""
        return [one for found in self.with_answers_of(target).answers for one in found.drafts]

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
