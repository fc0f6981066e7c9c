"""`suggest`: which benchmark runs to make next, how long they take, and what they would settle."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, exp
from pathlib import Path
from typing import Any, NamedTuple

from ...sim.costs.model_catalog import short_name
from ...sim.sampling import Sampling
from ...sim.support.errors import InputError
from ...sim.support.progress import Progress, silent
from ...sim.support.validated import Record, require_whole
from ..capacity.options import UNNAMED_GPU, Option
from ..capacity.problem import Problem
from ..capacity.question import Question
from ..capacity.search import Trial
from ..readers.evidence import same_model
from ..readers.prompts import read_prompts
from ..readers.statistics import OWN_ENGINE, SYNTHETIC
from ..replicas import launching, vllm
from ..replicas.catalogs import find_gpu
from ..replicas.cost_factors import GUESS_DEVIATION, ROOFLINE_DEVIATION, scaled
from ..replicas.pricing import batch_of
from ..replicas.replica import draft_label
from ..reports.tables import Row
from .clients import CLIENTS
from .design import Design, Point
from .script import Job, Script

FIRST_RUNS, MAX_RUNS = 5, 20
DEFAULT_PORT = 8100  # not a server's usual one, where the user's own may be listening
_NINETY = 1.645  # deviations
_LEAST_TOP = 16  # concurrency
# A run has this many requests for each place, and enough for its acceptance to settle.
_TURNOVERS, _SETTLING_TOKENS, _FEWEST_REQUESTS, _ENOUGH_REQUESTS = 6, 10_000, 8, 50
_SMALL_LOSS, _SMALL_GAIN = 0.01, 0.08
# Assumed: a server's start, the weights that it loads meanwhile, and a client's start.
_START_SECONDS, _OWN_START_SECONDS, _GIB_A_SECOND, _CLIENT_SECONDS = 120.0, 20.0, 1.0, 20.0


class SuggestedRun(Record):
    draft: str | None
    gamma: int  # 0 without speculation
    concurrency: int
    requests: int
    seconds: float  # estimated, without the server's start
    result: str  # the file that the script writes

    @property
    def decoding(self) -> str:
        return f"{draft_label(self.draft)}, draft length {self.gamma}" if self.draft else "no speculation"


class Suggestion(Record):
    verdict: str
    settled: bool  # more runs would not change the answer, so there are none, and no script
    target: str
    gpu: str
    tp: int
    engine: str
    client: str
    runs: list[SuggestedRun]
    server_starts: int
    seconds: float  # estimated, for the whole script
    settles: list[str]
    # Half the width of a 90% interval of a replica's speed, and the throughput that the draft lengths may
    # be expected to give away. Both are estimated from the calibration's priors, now and after the runs.
    doubt: float
    doubt_after: float
    expected_loss: float
    expected_loss_after: float
    script: str | None
    path: str | None
    results: str | None  # the folder
    notes: list[str]

    @property
    def table(self) -> list[Row]:
        return [
            {
                "decoding": run.decoding,
                "requests at once": f"{run.concurrency:,}",
                "requests": f"{run.requests:,}",
                "minutes, estimated": f"{run.seconds / 60:,.1f}",
            }
            for run in self.runs
        ]


class _Range(NamedTuple):
    """The replicas that an option may turn out to need. None is more than any that the question allows."""

    option: Option
    fewest: int | None
    most: int | None

    def price(self, replicas: int | None) -> float:
        return replicas * self.option.replica.price_per_hour if replicas else float("inf")


def suggest(
    scenario: str | Path | Question | None = None,
    *,
    out: str | Path | None = None,
    client: str | None = None,
    runs: int | None = None,
    prompts: str | Path | None = None,
    requests: int | None = None,
    temperature: float = 0.0,
    port: int = DEFAULT_PORT,
    overwrite: bool = False,
    progress: Progress = silent,
    **options: Any,
) -> Suggestion:
    """`scenario` and `options` are `plan`'s. It chooses five `runs`, or one if some are imported.

    The script goes to `out`, and its `client` is "vllm", "sglang" or "guidellm". Each run sends `prompts`, or
    else random text. `requests` is the fewest that a run has. Without `overwrite`, it replaces only an
    earlier script, and copy of the prompts, that have no edits.
    """
    for name, value, most in (
        ("runs", runs, MAX_RUNS),
        ("requests", requests, 100_000),
        ("port", port, 65_535),
    ):
        require_whole(name, 1 if value is None else value, 1, most)
    Sampling.checked(temperature=temperature)
    if prompts is not None and out is None:
        raise InputError("The prompts are saved beside the script. Give --out.")
    notes: list[str] = []
    question = Question.of(scenario, options | {"vllm_only": True}, notes)
    texts = [] if prompts is None else read_prompts(prompts, notes)
    problem = Problem(question, progress, may_guess=True)
    path = Path("benchmark.sh" if out is None else out).expanduser()
    if not path.name:
        raise InputError(f"{path} is a folder. Give a file as --out.")
    script = Script(path, _client_for(problem, client), port, problem.load, temperature, texts)
    inputs = [prompts, question.target, *question.draft, question.pair, *question.imports]
    if not isinstance(scenario, Question):
        inputs.append(scenario)
    if out is not None:
        script.require_writable(overwrite, inputs)

    adviser = _Adviser(problem, has_prompts=bool(texts))
    points = adviser.design.best_runs(runs or (1 if problem.space.runs else FIRST_RUNS))
    reason = adviser.why_settled(points) if runs is None or not points else None
    jobs = [] if reason else [adviser.job(point, requests) for point in points]
    if jobs and out is not None:
        script.write(jobs, overwrite, inputs)
        notes += _earlier_results(script, jobs, question)
    return adviser.suggestion(script, jobs, reason, out is not None, notes + problem.notes)


def _earlier_results(script: Script, jobs: Sequence[Job], question: Question) -> list[str]:
    """A note, if the folder holds other runs that the user has not imported."""
    imported = {Path(one).expanduser().resolve() for one in question.imports}
    others = script.other_results(jobs)
    if not others or script.results.resolve() in imported:
        return []
    return [
        f"{script.results} already holds results of other runs, such as {others[0].name}, and importing the "
        "folder reads them too. To keep them apart, choose another --out."
    ]


def _client_for(problem: Problem, asked: str | None) -> str:
    engine = launching.engine_of(problem.space.parts)
    if not launching.has_command(problem.space.parts):
        raise InputError(f"suggest can start vllm, sglang and {OWN_ENGINE}, and not {engine}. Set --engine.")
    client = (asked or (engine if engine in CLIENTS else "guidellm")).strip().lower()
    if client not in CLIENTS:
        raise InputError(f"There is no client {asked!r}. Choose from {', '.join(CLIENTS)}.")
    if client == "sglang" != engine:
        raise InputError("SGLang's benchmark is written for its own server. Add --engine sglang.")
    return client


class _Adviser:
    """For the set-up with which the plan would speculate, and for the same GPUs without speculation."""

    def __init__(self, problem: Problem, has_prompts: bool) -> None:
        self.problem, self.has_prompts, search = problem, has_prompts, problem.search
        families = [one for one in problem.families if one[0].replica.settings.schedule.in_vllm]
        if not families:
            raise InputError(
                "None of these GPUs holds the target and its longest request. Allow a larger --tp or GPU."
            )
        drafting = [one for one in families if one[0].draft] or families
        self.is_guessed = problem.space.is_guessed
        found = [] if self.is_guessed else search.cheapest(drafting, problem.progress)
        self.leader = found[0].option if found else search.least_strained(drafting).option
        self.plain = problem.plain_for(self.leader)
        self.trials = found[:1]
        if self.leader.draft and not self.is_guessed:
            self.trials += filter(None, [search.thorough.sized(self.plain)])
        most = self.leader.replica.max_batch
        top = (
            min(most, max(_LEAST_TOP, *(one.service.metrics.peak_batch for one in self.trials)))
            if found
            else most
        )
        loads = sorted({min(2**power, most) for power in range((top - 1).bit_length() + 1)})
        self.design = Design(
            self.plain,
            problem.family_of(self.leader) if self.leader.draft else [],
            problem.load.lengths,
            loads,
            self._measured(),
            GUESS_DEVIATION if self.leader.gpu == UNNAMED_GPU else ROOFLINE_DEVIATION,
        )
        self.ranges = list(map(self._range, self.trials))

    def job(self, point: Point, fewest: int | None) -> Job:
        option, load = self.design.options[point.gamma], self.problem.load
        enough = min(_ENOUGH_REQUESTS, max(_FEWEST_REQUESTS, ceil(_SETTLING_TOKENS / load.mean_tokens[1])))
        # Prompts that come again would be cached, as the user's are not.
        launch = option.launch(load, self.problem.question)._replace(caches_prefixes=False)
        return Job(option, launch, point.concurrency, max(fewest or enough, _TURNOVERS * point.concurrency))

    def why_settled(self, points: Sequence[Point]) -> str | None:
        design = self.design
        if not points:
            return "every draft length and load that matters has been measured"
        # Without a run of each server, its cache, and a draft's acceptance, are not yet known.
        if {bool(one.gamma) for one in design.measured} != {bool(gamma) for gamma in design.options}:
            return None
        if (
            self.ranges
            and all(one.fewest == one.most for one in self.ranges)
            and design.expected_loss() <= _SMALL_LOSS
        ):
            lengths = f", and the draft lengths should be within {_SMALL_LOSS:.0%} of the best" * bool(
                design.gammas
            )
            return f"the replicas are the same at either end of what is still in doubt{lengths}"
        if design.doubt(points) > (1 - _SMALL_GAIN) * design.doubt():
            return (
                f"a replica's speed is known to about ±{_half_width(design.doubt()):.0%}, and the best next "
                "run would hardly narrow that"
            )
        return None

    def suggestion(
        self, script: Script, jobs: Sequence[Job], reason: str | None, is_written: bool, notes: list[str]
    ) -> Suggestion:
        design, parts = self.design, self.leader.parts
        points = [Point(job.option.replica.settings.gamma or 0, job.concurrency) for job in jobs]
        runs = [
            SuggestedRun(
                draft=job.option.parts.draft,
                gamma=point.gamma,
                concurrency=job.concurrency,
                requests=job.requests,
                seconds=_CLIENT_SECONDS + design.seconds(point) * job.requests / design.batch(point),
                result=str(script.result_of(job)),
            )
            for job, point in zip(jobs, points, strict=True)
        ]
        starts = len({job.option for job in jobs})
        start = _OWN_START_SECONDS if parts.is_own else _START_SECONDS
        loading = (self.leader.priced.cache.weight_gib or 0) / _GIB_A_SECOND
        seconds = sum(one.seconds for one in runs) + starts * (start + loading)
        return Suggestion(
            verdict=self._settled(reason) if reason else self._advice(runs, starts, seconds),
            settled=bool(reason),
            target=parts.target,
            gpu=self.leader.gpu,
            tp=parts.tp,
            engine=launching.engine_of(parts),
            client=script.client,
            runs=runs,
            server_starts=starts,
            seconds=seconds,
            settles=self._settles(points) if jobs else [],
            doubt=_half_width(design.doubt()),
            doubt_after=_half_width(design.doubt(points)),
            expected_loss=design.expected_loss(),
            expected_loss_after=design.expected_loss(points),
            script=script.text(jobs) if jobs else None,
            path=str(script.path) if jobs and is_written else None,
            results=str(script.results) if jobs else None,
            notes=list(dict.fromkeys(notes + self._caveats(script, jobs))),
        )

    def _settled(self, reason: str) -> str:
        verdict, draft = f"More runs would not change the answer: {reason}.", self.leader.draft
        if not (draft and draft.accepted.ends) or self.has_prompts:
            return verdict
        return (
            f"{verdict} But the acceptance of {draft_label(draft.name)} is still not measured, and random "
            "text does not tell it. Give --prompts, or import a log of your own traffic."
        )

    def _advice(self, runs: Sequence[SuggestedRun], starts: int, seconds: float) -> str:
        parts, first = self.leader.parts, runs[0]
        where = "this machine" if self.leader.gpu == UNNAMED_GPU else f"{parts.tp} × {self.leader.gpu}"
        setup = f"{short_name(parts.target)} on {where} in {launching.engine_label(parts)}"
        minutes = f"about {ceil(seconds / 60):,} minute{'s' * (seconds > 60)}"
        minutes += ", or several times more or less, since nothing has timed this machine" * self.is_guessed
        if len(runs) > 1:
            return (
                f"Make {len(runs)} runs of {setup}. With {starts} start{'s' * (starts > 1)} of the "
                f"server, they take {minutes}."
            )
        return (
            f"Next, run {setup}: {first.decoding}, at concurrency {first.concurrency:,}. It takes {minutes}."
        )

    def _settles(self, points: Sequence[Point]) -> list[str]:
        design, found = self.design, []
        for one in self.ranges:
            if one.fewest != one.most:
                most = f"to {one.most:,}" if one.most else "or more, if any number meets the objective"
                found.append(
                    f"The replicas {'with' if one.option.draft else 'without'} speculation: "
                    f"now {one.fewest:,} {most}."
                )
        if len(self.ranges) == 2 and all(
            a.price(a.fewest) < b.price(b.most) for a, b in (self.ranges, self.ranges[::-1])
        ):
            found.append("Whether speculation is cheaper: it may now go either way.")
        if design.expected_loss() > _SMALL_LOSS:
            found.append(
                "The draft length at each load: today's choice may be expected to give away up to "
                f"{design.expected_loss():.1%} of the throughput, and then "
                f"{design.expected_loss(points):.1%}."
            )
        draft = self.leader.draft
        if self.has_prompts and draft and draft.accepted.ends and any(one.gamma for one in points):
            found.append(
                f"The acceptance of {draft_label(draft.name)}, which is now {draft.accepted.source}."
            )
        now, then = (_half_width(design.doubt(runs)) for runs in ((), points))
        before = "unknown" if self.is_guessed else f"known to about ±{now:.0%}"
        return [*found, f"A replica's speed: now {before}, and then to about ±{then:.0%}."]

    def _caveats(self, script: Script, jobs: Sequence[Job]) -> list[str]:
        words = (word for job in jobs for word in launching.words_of(job.launch))
        notes = [
            f"Before you run the script, put the real name for {name}."
            for name in vllm.placeholders_in(words)
        ]
        if not script.prompts and any(job.option.draft for job in jobs):
            notes.append(
                "The runs send random text, whose acceptance is not that of your traffic. Give --prompts."
            )
        return notes

    def _measured(self) -> list[Point]:
        """The imported runs of this very set-up. Random text does not tell the acceptance on the prompts."""
        space, parts = self.problem.space, self.leader.parts
        return [
            Point(run.k, batch_of(run, run.output_throughput, run.mean_tpot_ms))
            for run in space.runs
            if self.leader.gpu in space.measured_gpus
            and (not run.gpu or self.leader.gpu in (run.gpu, find_gpu(run.gpu, space.known_gpus)))
            and run.tp in (None, parts.tp)
            and run.engine in (None, launching.engine_of(parts))
            and (not run.k or (parts.draft and same_model(run.draft, parts.draft)))
            and not (self.has_prompts and run.k and run.dataset == SYNTHETIC)
        ]

    def _range(self, trial: Trial) -> _Range:
        option, replica = trial.option, trial.option.replica
        point = Point(replica.settings.gamma or 0, max(1, round(trial.service.metrics.mean_in_flight)))
        doubt = _half_width(self.design.doubt_at(point))

        def slowed(factor: float) -> Trial | None:
            costs = scaled(replica.costs, lambda name: factor if name == "unit" else 1.0, lambda name: 1.0)
            changed = replace(option, replica=replica.model_copy(update={"costs": costs}))
            return self.problem.search.fewest(changed, trial.replicas)

        fast, slow = slowed(exp(-doubt)), slowed(exp(doubt))
        return _Range(
            option, min(trial.replicas, (fast or trial).replicas), slow and max(trial.replicas, slow.replicas)
        )


def _half_width(deviation: float) -> float:
    return _NINETY * deviation
