"""Simulate a load, choose each method's settings for it, and compare. Nothing simulated reads a timed run."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, get_args

import numpy as np

from ....sim.acceptance.recorded import Trace
from ....sim.methods.lookup import method_named
from ....sim.methods.settings import Choices, Settings
from ....sim.pipeline.search import climb
from ....sim.serving import Traffic, serve
from ....sim.serving.deployment import OnMiss
from ...estimate.resolving import resolve
from ...estimate.sources import Sources
from ...options import OWN_ENGINE
from ...prediction.ranking import Hardware
from ...scenario.scenario import Scenario
from ..measurement import Measurement
from .records import BatchCosts, BreakEvenConcurrency, LoadMeasurement, LoadResult, LoadRun, MethodSetup

# How often the profile's traces are dealt anew to the requests.
_FORECAST_DEALS, _SEARCH_DEALS = 32, 4


class Figures(NamedTuple):
    throughput: float
    ttft_ms: float
    tpot_ms: float
    e2e_ms: float
    tokens_per_round: float


class SimulatedLoad(NamedTuple):
    """The load as a user would describe it: how many at once, and how long the prompts and answers are."""

    concurrency: int
    lengths: Sequence[tuple[int, int]]
    max_step_tokens: int
    kv_cache_tokens: int

    def simulate(self, setup: MethodSetup, costs: BatchCosts, deals: Sequence[Sequence[Trace]]) -> Figures:
        """The mean over these ways to give each request a trace."""
        scenario = Scenario().changed(
            engine=OWN_ENGINE,
            max_batch=self.concurrency,
            max_step_tokens=self.max_step_tokens,
            kv_cache_tokens=self.kv_cache_tokens,
            settings=setup.settings,
            on_miss=setup.on_miss,
        )
        timed = costs.all_cores if setup.on_all_cores and costs.all_cores else costs.own_devices
        deployment = resolve(scenario, Sources(timed=timed)).deployment
        inputs, outputs = np.array(self.lengths).T
        traffic = Traffic(np.zeros(len(inputs)), inputs, outputs, self.concurrency)
        found = [serve(deployment, traffic, traces).metrics for traces in deals]
        rows = [
            (one.output_throughput, one.ttft_ms.mean, one.tpot_ms.mean, one.e2e_ms.mean, one.tokens_per_round)
            for one in found
        ]
        return Figures(*np.mean(rows, axis=0).tolist())

    def best(
        self, method: str, choices: Choices, costs: BatchCosts, traces: Sequence[Trace], seed: int
    ) -> MethodSetup:
        """Its most throughput. A serial method gets all the cores, so that all have the same hardware."""
        has_lanes, deals = method_named(method).has_lanes, _deals(traces, _SEARCH_DEALS, seed)
        on_all_cores = bool(costs.all_cores) and not has_lanes
        given = choices.for_method(method) | {"hrad": False}

        def setup(on_miss: OnMiss, settings: Settings) -> MethodSetup:
            return MethodSetup(settings=settings, on_miss=on_miss, on_all_cores=on_all_cores)

        def throughput(on_miss: OnMiss, settings: Settings) -> float:
            return self.simulate(setup(on_miss, settings), costs, deals).throughput

        rules = get_args(OnMiss)[: 1 + (has_lanes and self.concurrency > 1)]
        found = [(rule, climb(method, given, partial(throughput, rule))) for rule in rules]
        return setup(*max(found, key=lambda one: round(throughput(*one), 9)))


def in_order(traces: Sequence[Trace], requests: int) -> list[Trace]:
    return [traces[number % len(traces)] for number in range(requests)]


def lengths_of(traces: Sequence[Trace]) -> list[tuple[int, int]]:
    return [(trace.prompt_tokens, len(trace)) for trace in traces]


def load_results(measurement: Measurement) -> list[LoadResult]:
    return [result for load in measurement.loads for result in _results(measurement, load)]


def break_evens(results: Sequence[LoadResult]) -> list[BreakEvenConcurrency]:
    methods = dict.fromkeys(one.method for one in results if one.method != "ar")
    by_method = {name: [one for one in results if one.method == name] for name in methods}
    return [
        BreakEvenConcurrency(
            method=name,
            forecast=crossing([(one.concurrency, one.forecast_speedup) for one in own]),
            measured=crossing([(one.concurrency, one.measured_speedup) for one in own]),
        )
        for name, own in by_method.items()
    ]


def crossing(speedups: Sequence[tuple[int, float]]) -> float | None:
    """Where a speedup first falls to 1, on a straight line between two loads in logarithms."""
    if speedups[0][1] <= 1:
        return 0.0
    for (low, above), (high, below) in pairwise(speedups):
        if below <= 1:
            return float(low * (high / low) ** (np.log(above) / np.log(above / below)))
    return None


def _results(measurement: Measurement, load: LoadMeasurement) -> list[LoadResult]:
    own = in_order(measurement.traces, len(load.runs[0].requests))
    load_test = SimulatedLoad(load.concurrency, lengths_of(own), load.max_step_tokens, load.kv_cache_tokens)
    deals = _deals(measurement.profile_traces, _FORECAST_DEALS, measurement.seed)
    figures = {
        "forecast": [load_test.simulate(run, load.concurrent_costs, deals) for run in load.runs],
        "measured": list(map(_measured, load.runs)),
    }
    results, hardware = [], Hardware.of(measurement.costs, measurement.setup)
    for at, run in enumerate(load.runs):
        placed = hardware.on_own_devices(run.settings, 1.0, run.settings.schedule.has_lanes)
        devices = hardware.ratio if placed.needs_extra_device and not load.costs.all_cores else 1.0
        fields: dict[str, Any] = {}
        for source, rows in figures.items():
            fields |= {f"{source}_{name}": value for name, value in rows[at]._asdict().items()}
            fields[f"{source}_speedup"] = rows[at].throughput / rows[0].throughput / devices
        results.append(
            LoadResult(
                **dict(run.settings),
                **fields,
                concurrency=load.concurrency,
                on_miss=run.on_miss,
                on_all_cores=run.on_all_cores,
                requests=len(own),
                identical_to_ar=run.identical_to_ar,
                forecast_at_earlier_costs=load_test.simulate(run, load.costs, deals).throughput,
                replay_throughput=load_test.simulate(run, load.concurrent_costs, [own]).throughput,
            )
        )
    return results


def _measured(run: LoadRun) -> Figures:
    sent, first_token, finished, tokens, rounds = np.array(run.requests).T
    tpot = ((finished - first_token) / np.maximum(tokens - 1, 1))[tokens > 1]
    return Figures(
        throughput=tokens.sum() / finished.max(),
        ttft_ms=1000 * (first_token - sent).mean(),
        tpot_ms=1000 * tpot.mean() if len(tpot) else 0.0,
        e2e_ms=1000 * (finished - sent).mean(),
        tokens_per_round=(tokens - 1).sum() / max(1, rounds.sum()),
    )


def _deals(traces: Sequence[Trace], count: int, seed: int) -> list[list[Trace]]:
    rng = np.random.default_rng([seed, count])
    return [[traces[at] for at in rng.permutation(len(traces))] for _ in range(count)]
