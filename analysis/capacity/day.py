"""A day of traffic: the replicas that each hour needs, and what each way to decode then costs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import ceil, cos, inf, pi
from statistics import fmean
from typing import NamedTuple

import numpy as np

from ...sim.serving import Traffic
from ...sim.support.threads import side_by_side
from ...sim.support.validated import Record
from ..estimate.resolved import Resolved
from .choice import Choice
from .load import Load
from .question import Question
from .search import Search
from .trial import Trial, gpus_of

_HOURS, _HOUR_SECONDS = 24, 3600
_PATIENCE = 3  # longer γ in a row that save nothing
_SHORTEST_DAY = 2  # hours of a trace
_LEAD_SECONDS = 1.0  # before an hour's first request, so that even a lone one has a rate


class Schedule(Record):
    """One kind of replica, of which each hour runs as many as it needs, and at least one."""

    deployment: Choice  # in the hour with the most replicas
    replicas_by_hour: list[int]
    prefill_replicas_by_hour: list[int]
    gpus_by_hour: list[int]
    cost_per_day: float


class Day(Record):
    basis: str  # where the hours' loads come from
    sentence: str = ""
    hours: list[int]  # since the trough, or since the trace began
    loads: list[float]  # requests a second
    best: Schedule  # one of the next three, each of which is null if it cannot meet the objective
    by_load: Schedule | None
    fixed_length: Schedule | None
    without_speculation: Schedule | None
    saving_over_fixed_length: float | None  # of `best`, as a share of the other's cost
    saving_over_no_speculation: float | None


class Hours(NamedTuple):
    basis: str
    loads: list[Load | None]  # None for an hour without requests
    rates: list[float]
    are_alike: bool  # but for their rate, so that a quieter one never needs more replicas


def hours_of(load: Load, question: Question) -> Hours | None:
    if question.trough_rate and question.rate:
        low = question.trough_rate / question.rate
        factors = [
            round(low + (1 - low) * (1 - cos(2 * pi * hour / _HOURS)) / 2, 9) for hour in range(_HOURS)
        ]
        basis = (
            "The load is assumed to rise from its trough to its peak and fall again as a cosine, in 24 hours."
        )
        return Hours(basis, [load.times(one) for one in factors], [load.level * one for one in factors], True)
    trace = load.requests
    if not isinstance(trace, Traffic) or (count := round(trace.arrivals[-1] / _HOUR_SECONDS)) < _SHORTEST_DAY:
        return None
    hour = np.minimum(trace.arrivals // _HOUR_SECONDS, count - 1).astype(int)
    requests, tokens = np.bincount(hour), np.bincount(hour, trace.input_tokens + trace.output_tokens)
    busiest = [
        max(range(first, count, _HOURS), key=lambda at: tokens[at]) for first in range(min(count, _HOURS))
    ]

    def load_in(at: int) -> Load:
        part = trace.between(at * _HOUR_SECONDS, (at + 1) * _HOUR_SECONDS if at < count - 1 else inf)
        return replace(load, requests=replace(part, arrivals=part.arrivals + _LEAD_SECONDS))

    basis = "Each hour replays its own requests of the trace."
    if count > _HOURS:
        basis = "Each hour of the day replays its requests of the trace, on the day when it was busiest."
    elif count < _HOURS:
        basis += f" The rest of the day is assumed to cost as these {count} hours do."
    seconds = np.append(np.full(count - 1, _HOUR_SECONDS), trace.arrivals[-1] - (count - 1) * _HOUR_SECONDS)
    rates = [float(requests[at] / seconds[at]) for at in busiest]
    return Hours(basis, [load_in(at) if requests[at] else None for at in busiest], rates, False)


class _Sized(NamedTuple):
    sizes: list[tuple[int, int]]  # the replicas that decode, and those of a prefill pool
    peak: Trial
    peak_load: Load

    @property
    def gpus(self) -> list[int]:
        return [gpus_of(self.peak.option, *one) for one in self.sizes]

    @property
    def cost(self) -> float:
        return round(_HOURS * fmean(self.gpus) * self.peak.option.deployment.price_per_gpu_hour, 9)


class DayPlanner(NamedTuple):
    hours: Hours
    search: Search
    plain_for: Callable[[Resolved], Resolved]

    def day(
        self, varied: Sequence[Resolved], fixed: Sequence[Resolved], plain: Sequence[Resolved]
    ) -> Day | None:
        """The cheapest of each kind, and of all. None if nothing meets the objective in every hour."""
        kinds = side_by_side(self._cheapest, (varied, fixed, plain))
        if not (found := [one for one in kinds if one]):
            return None
        # At one price, the table serves the quiet hours fastest. Else what has most to spare wins.
        chosen = min(found, key=lambda one: (one.cost, one is not kinds[0], one.peak.strain))
        best, by_load, fixed_length, without = (one and self._schedule(one) for one in (chosen, *kinds))
        assert best
        savings = [
            1 - best.cost_per_day / other.cost_per_day if other else None for other in (fixed_length, without)
        ]
        return Day(
            basis=self.hours.basis,
            hours=list(range(len(self.hours.rates))),
            loads=self.hours.rates,
            best=best,
            by_load=by_load,
            fixed_length=fixed_length,
            without_speculation=without,
            saving_over_fixed_length=savings[0],
            saving_over_no_speculation=savings[1],
        )

    def _schedule(self, sized: _Sized) -> Schedule:
        choice = Choice.of(
            sized.peak, self.plain_for(sized.peak.option), replace(self.search, load=sized.peak_load)
        )
        return Schedule(
            deployment=choice,
            replicas_by_hour=[one for one, _ in sized.sizes],
            prefill_replicas_by_hour=[one for _, one in sized.sizes],
            gpus_by_hour=sized.gpus,
            cost_per_day=sized.cost,
        )

    def _cheapest(self, options: Sequence[Resolved]) -> _Sized | None:
        """They are ranked on short runs, and the first that passes is sized as any deployment is."""
        if len(options) > 1:
            screened: list[_Sized] = []
            for option in options:
                costs = [one.cost for one in screened if one.peak.option.costs is option.costs]
                if costs and len(costs) - costs.index(min(costs)) > _PATIENCE:
                    continue
                screened += filter(None, [self._sized(option, lambda one: replace(one, screens=True).fewest)])
            ranked = sorted(screened, key=lambda one: (one.cost, one.peak.strain))
            options = [one.peak.option for one in ranked]
        return next(
            filter(None, (self._sized(one, lambda search: search.thorough.sized) for one in options)), None
        )

    def _sized(
        self, option: Resolved, how: Callable[[Search], Callable[[Resolved, int], Trial | None]]
    ) -> _Sized | None:
        by_rate = sorted(zip(self.hours.rates, self.hours.loads, strict=True), key=lambda hour: -hour[0])
        loads = {load: rate for rate, load in by_rate if load}
        least = 1, int(bool(option.prefill))
        sizes: dict[Load | None, tuple[int, int]] = {None: least}
        peak, each, last = None, inf, None
        for load, rate in loads.items():
            trial = None
            if not (self.hours.are_alike and last == least):
                trial = how(replace(self.search, load=load))(option, max(1, ceil(rate / each)))
            if trial and not (self.hours.are_alike and last and gpus_of(option, *last) < trial.gpus):
                last = trial.replicas, trial.prefill_replicas
                if peak is None or trial.gpus > peak[0].gpus:
                    peak = trial, load
            elif not (last and self.hours.are_alike):
                return None
            sizes[load], each = last, rate / last[0]
        return peak and _Sized([sizes[load] for load in self.hours.loads], *peak)
