"""The set-up with which a plan would speculate, what is in doubt about it, and the runs that would tell."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, exp, inf
from typing import Literal, NamedTuple

from ...sim.support.errors import InputError
from ..capacity.problem import Problem
from ..capacity.trial import Trial
from ..estimate.candidates import gammas_for
from ..estimate.costs import batch_of
from ..estimate.resolved import Resolved
from ..evidence.cost_factors import GUESS_DEVIATION, ROOFLINE_DEVIATION, scaled
from ..launch.flags import Launch
from ..readers.names import same_model
from ..readers.statistics import SYNTHETIC
from ..scenario.catalogs import find_gpu
from ..scenario.rows import scenario_of_run
from ..scenario.scenario import settings_for
from .design import Design, Point
from .script import Job

SMALL_LOSS, _SMALL_GAIN = 0.01, 0.08
_NINETY = 1.645  # deviations
_LEAST_TOP = 16  # concurrency
_USUAL_GAMMA = 8  # a longer draft is tried only if the plan has one
# A run has this many requests for each place, and enough for its acceptance to settle.
_TURNOVERS, _SETTLING_TOKENS, _FEWEST_REQUESTS, _ENOUGH_REQUESTS = 6, 10_000, 8, 50
# Assumed: a server's start, the weights that it loads meanwhile, and a client's start.
_START_SECONDS, _OWN_START_SECONDS, _GIB_A_SECOND, _CLIENT_SECONDS = 120.0, 20.0, 1.0, 20.0

Settled = Literal["all_measured", "same_replicas", "little_to_gain"]


class ReplicaRange(NamedTuple):
    """The replicas that a scenario may turn out to need. None is more than any that the question allows."""

    option: Resolved
    fewest: int
    most: int | None

    def price(self, replicas: int | None) -> float:
        return replicas * self.option.deployment.price_per_hour if replicas else inf


class Adviser:
    def __init__(self, problem: Problem, has_prompts: bool) -> None:
        self.problem, self.has_prompts, search = problem, has_prompts, problem.search
        families = [one for one in problem.families if one[0].settings.schedule.in_vllm]
        if not families:
            raise InputError(
                "None of these GPUs holds the target and its longest request. Allow a larger --tp or GPU."
            )
        drafting = [one for one in families if one[0].gamma] or families
        found = [] if problem.space.is_guessed else search.cheapest(drafting, problem.progress)
        self.leader = leader = found[0].option if found else search.least_strained(drafting).option
        self.server, self.draft = leader.scenario.server, leader.scenario.speculation.draft
        plain, trials = problem.plain_for(leader), found[:1]
        if self.draft and not problem.space.is_guessed:
            trials += filter(None, [search.thorough.sized(plain)])
        top = most = leader.deployment.max_batch
        if found:
            top = min(most, max(_LEAST_TOP, *(one.service.metrics.peak_batch for one in trials)))
        loads = sorted({min(2**power, most) for power in range((top - 1).bit_length() + 1)})
        # The plan leaves out lengths that seem too long, but the runs may show that they are not.
        usual = [
            one
            for one in gammas_for(leader.scenario.speculation.drafter)
            if one <= max(_USUAL_GAMMA, leader.gamma)
        ]
        gammas = sorted(set(problem.question.gamma or usual)) if self.draft else []
        family = [
            leader.changed(settings=settings_for("sps", one))
            for one in gammas
            if one < leader.deployment.max_step_tokens
        ]
        deviation = ROOFLINE_DEVIATION if self.server.gpu else GUESS_DEVIATION
        self.design = Design(plain, family, problem.load.lengths, loads, self._measured(), deviation)
        self.ranges = list(map(self._range, trials))

    @property
    def start_seconds(self) -> float:
        loading = (self.leader.costs.cache.weight_gib or 0) / _GIB_A_SECOND
        return loading + (_OWN_START_SECONDS if self.server.is_own else _START_SECONDS)

    def seconds(self, point: Point, requests: int) -> float:
        return _CLIENT_SECONDS + self.design.seconds(point) * requests / self.design.batch(point)

    def doubt(self, runs: Sequence[Point] = ()) -> float:
        """Half the width of a 90% interval of a replica's speed, after these runs."""
        return _NINETY * self.design.doubt(runs)

    def job(self, point: Point, fewest: int | None) -> Job:
        load = self.problem.load
        enough = min(_ENOUGH_REQUESTS, max(_FEWEST_REQUESTS, ceil(_SETTLING_TOKENS / load.mean_tokens[1])))
        # Prompts that come again would be cached, as the user's are not. And a log is matched to the
        # target by its name.
        launch = Launch.of(self.design.options[point.gamma], load.longest_request)._replace(
            caches_prefixes=False, keeps_name=True
        )
        return Job(launch, point.concurrency, max(fewest or enough, _TURNOVERS * point.concurrency))

    def why_settled(self, points: Sequence[Point]) -> Settled | None:
        design = self.design
        if not points:
            return "all_measured"
        # Without a run of each server, its cache, and a draft's acceptance, are not yet known.
        if {bool(one.gamma) for one in design.measured} != {bool(gamma) for gamma in design.options}:
            return None
        is_sized = self.ranges and all(one.fewest == one.most for one in self.ranges)
        if is_sized and design.expected_loss() <= SMALL_LOSS:
            return "same_replicas"
        return "little_to_gain" if design.doubt(points) > (1 - _SMALL_GAIN) * design.doubt() else None

    def _measured(self) -> list[Point]:
        """The imported runs of this very set-up. Random text does not tell the acceptance on the prompts."""
        space, server = self.problem.space, self.server
        return [
            Point(run.k, batch_of(scenario_of_run(run).workload, run))
            for run in space.runs
            if server.gpu in space.measured_gpus
            and (not run.gpu or server.gpu in (run.gpu, find_gpu(run.gpu, space.sources.gpus)))
            and run.tp in (None, server.tp)
            and run.engine in (None, server.runs_in)
            and (not run.k or (self.draft and same_model(run.draft, self.draft)))
            and not (self.has_prompts and run.k and run.dataset == SYNTHETIC)
        ]

    def _range(self, trial: Trial) -> ReplicaRange:
        option, replicas = trial.option, trial.replicas
        point = Point(option.gamma, max(1, round(trial.service.metrics.mean_in_flight)))
        doubt = _NINETY * self.design.doubt_at(point)

        def slowed(factor: float) -> Trial | None:
            step = scaled(option.costs.step, lambda name: factor if name == "unit" else 1.0, lambda name: 1.0)
            return self.problem.search.fewest(
                replace(option, costs=option.costs._replace(step=step)), replicas
            )

        fast, slow = slowed(exp(-doubt)), slowed(exp(doubt))
        return ReplicaRange(
            option, min(replicas, (fast or trial).replicas), slow and max(replicas, slow.replicas)
        )
