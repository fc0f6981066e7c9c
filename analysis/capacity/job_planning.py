"""The plan for a batch job: the soonest end on so many GPUs, or the lowest cost within a deadline."""

from functools import cache
from math import inf
from typing import NamedTuple

import numpy as np

from ...sim.serving import Traffic
from ...sim.serving.deployment import MAX_REPLICAS
from ...sim.support.notes import Note
from ...sim.support.progress import Progress
from ...sim.support.threads import side_by_side
from ..estimate.context import Context
from ..estimate.outlook import outlook
from ..estimate.resolved import Resolved
from .answer import Drain, Parts, Plan, Shortfall
from .by_load import can_vary, with_best_lengths
from .choice import Choice
from .frontier import frontier
from .job import BatchJob, JobRun, job_requests
from .load import Load
from .payoff import Payoff, tokens_per_round
from .problem import Problem
from .question import Question
from .space import Family
from .trial import Trial, at_rate

_FINALISTS = {True: 3, False: 2}  # families with speculation, and without
_FIXED_LENGTHS = 2  # of each
_DRAIN_POINTS = 200
_AS_SOON = 1.01  # more replicas are not worth less of a gain


class _Timed(NamedTuple):
    option: Resolved
    replicas: int
    run: JobRun

    @property
    def hours(self) -> float:
        return self.run.seconds / 3600

    @property
    def price(self) -> float:
        return self.replicas * self.option.deployment.price_per_hour


class JobPlanner(Problem):
    def __init__(self, question: Question, progress: Progress) -> None:
        super().__init__(question, progress)
        self.require_costs()
        assert isinstance(self.load.requests, Traffic) and question.requests
        self.job = BatchJob(question.requests, self.load.requests, question.seed)
        self._run, self._choice = cache(self._simulate), cache(self._describe)

    def _load(self, context: Context, notes: list[Note]) -> Load:
        requests = job_requests(self.question, self.space.asked, self.space.sources, context, notes)
        return Load(requests, context.limit, self.question.seed)

    def answer(self, parts: Parts) -> Plan:
        deadline = (self.question.deadline_hours or inf) / (1 + self.question.headroom)
        found = self._best(deadline)
        if not found:
            return self.plan(feasible=False, shortfall=self._shortfall())
        plain = next((one for one in found if not one.option.gamma), None)
        deployable = next((one for one in found if one.option.deployable), None)
        speculating = next((one for one in found if one.option.gamma), None)
        fixed = next(
            (one for one in found if one.option.gamma and not one.option.deployment.gamma_by_batch), None
        )
        named = {
            "best": found[0],
            "without_speculation": plain,
            "best_in_vllm": deployable,
            "fixed_length": fixed,
        }
        runners_up = side_by_side(lambda one: self._choice(*one[:2]), found[:6])[1:]
        ends = np.linspace(0, max(one.run.seconds for one in (plain, speculating) if one), _DRAIN_POINTS)
        return self.plan(
            feasible=True,
            **{name: one and self._choice(*one[:2]) for name, one in named.items()},
            runners_up=runners_up,
            drain=[
                Drain(
                    speculates=bool(one.option.gamma),
                    hours=(ends / 3600).tolist(),
                    unfinished=(self.job.requests * one.run.unfinished(ends)).tolist(),
                )
                for one in (speculating, plain)
                if one
            ],
            frontier=frontier(list(map(self._trial, found)), self.search, self.family_of)
            if parts == "all"
            else [],
        )

    def _shortfall(self) -> Shortfall:
        if not self.families:
            return self.out_of_memory()
        if found := self._best(inf):
            return Shortfall(binding="deadline", nearest=self._choice(*found[0][:2]))
        return Shortfall(binding="max_gpus")

    def _best(self, deadline: float) -> list[_Timed]:
        """The best first. A rough time ranks the families, and the finalists are simulated."""
        ranked = sorted(
            ((*self._rough(one, deadline), one) for one in self.families if self._most(one[0])),
            key=lambda one: (not one[2][0].deployable, one[0]),
        )
        options = []
        for speculates, count in _FINALISTS.items():
            for _, guess, family in [one for one in ranked if bool(one[2][0].gamma) == speculates][:count]:
                options += [(one, guess) for one in self._lengths(family, guess)]
        self.progress("Simulating the job", 0, 1)
        found = filter(None, side_by_side(lambda one: self._sized(*one, deadline), options))
        self.progress("Simulating the job", 1, 1)
        return sorted(found, key=lambda one: self._rank(one.hours, one.price, deadline))

    def _rank(self, hours: float, price: float, deadline: float) -> tuple[float, float]:
        """Past a deadline, the soonest comes first."""
        return (hours, price) if deadline == inf or hours > deadline else (0.0, hours * price)

    def _most(self, option: Resolved) -> int:
        return min(self.job.requests, self.question.max_gpus // option.deployment.gpus, MAX_REPLICAS)

    def _rough(self, family: Family, deadline: float) -> tuple[tuple[float, float], int]:
        """Its rank, and the replicas that it is likely to need."""
        counts = np.unique(np.geomspace(1, self._most(family[0]), 64).round())
        hours = self.job.rough_seconds(list(map(self.search.steady, family)), counts) / 3600
        at = int(np.argmax(hours <= deadline)) if hours.min() <= deadline < inf else len(counts) - 1
        if deadline == inf and hours[0] <= _AS_SOON * hours[-1]:
            at = 0
        price = counts[at] * family[0].deployment.price_per_hour
        return self._rank(hours[at], price, deadline), int(counts[at])

    def _lengths(self, family: Family, replicas: int) -> list[Resolved]:
        """The best fixed draft lengths, and the table of them by load."""
        best = sorted(
            family, key=lambda one: self.job.rough_seconds([self.search.steady(one)], np.array([replicas]))[0]
        )
        varies = can_vary(best[0]) and len(set(self.question.gamma)) != 1
        varied = with_best_lengths(family, self.load.lengths) if varies else None
        table = varied and varied.deployment.gamma_by_batch
        return best[:_FIXED_LENGTHS] + ([varied] if varied and table and len(table.root) > 1 else [])

    def _sized(self, option: Resolved, guess: int, deadline: float) -> _Timed | None:
        """The fewest replicas that meet a deadline. Without one, as many as were guessed."""
        failing, replicas, best, most = 0, guess, None, self._most(option)
        while True:
            found = _Timed(option, replicas, self._run(option, replicas))
            if found.hours <= deadline:
                best = found
            else:
                failing = replicas
            if deadline == inf or failing >= (best.replicas * 0.98 - 1 if best else most):
                return best
            # The tail does not shrink with more replicas, so they gain less than in proportion.
            wanted = round(replicas * (found.hours / deadline) ** 2)
            replicas = min(max(wanted, failing + 1), best.replicas - 1 if best else most)
            if failing and best:
                replicas = (failing + best.replicas) // 2

    def _simulate(self, option: Resolved, replicas: int) -> JobRun:
        return self.job.run(option, replicas, self.search.steady(option))

    def _trial(self, sized: _Timed) -> Trial:
        service = sized.run.service
        latencies = {
            name: service.percentile_ms(name, self.question.percentile) for name in service.latencies_ms
        }
        strain = sized.hours / (self.question.deadline_hours or sized.hours)
        return Trial(sized.option, sized.replicas, service, latencies, True, strain)

    def _describe(self, option: Resolved, replicas: int) -> Choice:
        sized = _Timed(option, replicas, self._run(option, replicas))
        trial, (low, high) = self._trial(sized), option.time_factors
        metrics = at_rate(trial.service.metrics, self.job.requests / sized.run.seconds, sized.price)
        metrics = metrics.model_copy(update={"requests": self.job.requests, "duration_s": sized.run.seconds})
        odds = self._payoff(sized, metrics.tokens_per_round) if option.gamma else Payoff()
        return Choice.described(trial, option, metrics, odds, self.load).model_copy(
            update={
                "completion_hours": sized.hours,
                "completion_hours_low": low * sized.hours,
                "completion_hours_high": high * sized.hours,
                "job_cost": sized.hours * sized.price,
            }
        )

    def _payoff(self, sized: _Timed, tokens: float) -> Payoff:
        """It pays if the job ends sooner than without speculation on as many GPUs."""
        option, plain = sized.option, self.plain_for(sized.option)
        likely = option.likely
        ours = self._run(likely, sized.replicas)
        speedup = self._run(plain, sized.replicas).seconds / ours.seconds
        batch = max(1.0, min(ours.service.metrics.mean_in_flight, self.search.steady(option).batch[-1]))
        chance = outlook(likely, plain, batch, speedup).chance_it_pays
        return Payoff(chance_it_pays=chance, **tokens_per_round(option, likely, option, tokens))
