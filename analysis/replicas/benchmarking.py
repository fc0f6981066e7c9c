"""Simulate a benchmark run, and report what `vllm bench serve` would."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import numpy as np

from ...sim.costs.constants import Platform
from ...sim.costs.placement import CacheShape
from ...sim.methods.base import MAX_LANES
from ...sim.methods.settings import Settings
from ...sim.methods.table import BUILT_IN
from ...sim.serving import Deployment, PositionAcceptance, Service, StepCosts, Traffic, TrafficShape, serve
from ..readers.statistics import LOOK_UP, OWN_ENGINE, SSD, BenchmarkRun
from .acceptance import match_share

UNLIMITED_CACHE = 2**40
_MOST_REPEATS = 40
# `vllm bench serve` is often run with ten requests for each place.
_REQUESTS_PER_PLACE, _FEWEST_REQUESTS, _UNCAPPED_REQUESTS = 10, 50, 1000
# Totals come from a data set, and means from a benchmark that asks for about those lengths.
DATASET_SPREAD, _SET_LENGTH_SPREAD = 0.5, 0.07
_FRESH_TOKENS = 250  # of an answer, that come from rounds drawn afresh
_SSD_FAN_OUT = 3


class Results(NamedTuple):
    output_throughput: float
    mean_tpot_ms: float
    p99_tpot_ms: float
    mean_ttft_ms: float
    p99_ttft_ms: float


class Behaviour(NamedTuple):
    """All that a run's results depend on, beside its own columns."""

    costs: StepCosts
    acceptance: PositionAcceptance | None
    output_spread: float = DATASET_SPREAD
    limited_share: float = 0.0
    cache_shape: CacheShape = CacheShape()
    lane_share: float = 1.0
    platform: Platform | None = None  # for its watts
    settings: Settings | None = None  # in place of those that the run implies
    proposed_share: float | None = None  # as in `Accepted`


def settings_for(method: str, gamma: int, **chosen: float) -> Settings:
    """Those that are not chosen are as the method assumes."""
    found = BUILT_IN[method]
    return Settings.checked(
        method=method, gamma=gamma if found.uses_draft else None, **{**found.assumed, **chosen}
    )


def settings_of(run: BenchmarkRun) -> Settings:
    """`ssd` verifies k tokens and bets on the one after them, so its γ is k + 1."""
    method, gamma, lanes = BUILT_IN[run.our_method], run.k, run.lanes
    if run.method == SSD:
        gamma += 1
        lanes = lanes or min(MAX_LANES, gamma * (run.fan_out or _SSD_FAN_OUT))
    chosen: dict[str, float] = {
        name: lanes for name in ("lanes", "k_max") if lanes and name in method.settings
    }
    if run.redrafts and "restart" in method.settings:
        chosen["restart"] = gamma - 1
    return settings_for(method.name, gamma, **chosen)


def with_totals(
    run: BenchmarkRun, input_tokens: float | None = None, output_tokens: float | None = None
) -> BenchmarkRun:
    """With its requests and its token totals, from its own means or else from these."""
    usual = _UNCAPPED_REQUESTS
    if run.max_concurrency:
        usual = max(_FEWEST_REQUESTS, _REQUESTS_PER_PLACE * run.max_concurrency)
    filled = {"requests": run.requests or usual}
    for side, mean in (
        ("input", run.input_tokens or input_tokens),
        ("output", run.output_tokens or output_tokens),
    ):
        if mean and getattr(run, f"total_{side}_tokens") is None:
            filled[f"total_{side}_tokens"] = round(mean * filled["requests"])
    return run.model_copy(update=filled)


def set_spread(run: BenchmarkRun) -> float | None:
    """The spread of a run's lengths, where the run itself tells it."""
    if run.length_spread is None and run.output_tokens:
        return _SET_LENGTH_SPREAD
    return run.length_spread


def services_of(
    run: BenchmarkRun, behaviour: Behaviour, effort: int, seed: int = 0, trace: Traffic | None = None
) -> list[Service]:
    """As many repeats as make `effort` requests. The run must have its token counts."""
    assert run.requests and run.total_input_tokens and run.total_output_tokens
    deployment, spread = _deployment(run, behaviour), set_spread(run)
    shape = TrafficShape.checked(
        rate=run.request_rate,
        burstiness=run.burstiness,
        max_concurrency=run.max_concurrency,
        input_tokens=run.total_input_tokens / run.requests,
        output_tokens=run.total_output_tokens / run.requests,
        input_spread=DATASET_SPREAD if spread is None else spread,
        output_spread=behaviour.output_spread if spread is None else spread,
        limited_share=behaviour.limited_share if spread is None else 0.0,
        prefix_hit_rate=run.prefix_hit_rate or 0.0,
    )
    # One request at a time leaves little to chance, and so do set lengths without a draft.
    is_steady = run.max_concurrency == 1 or not (spread is None or run.k or run.request_rate)
    repeats = min(ceil(effort / run.requests / (8 if is_steady else 1)), _MOST_REPEATS)
    stride = max(1, int(shape.output_tokens // _FRESH_TOKENS)) if trace is None else 1
    return [
        serve(
            deployment,
            trace or shape.draw(run.requests, repeat).within(deployment.longest_request),
            behaviour.acceptance,
            seed=repeat,
            stride=stride if run.k or stride == 1 else 4 * stride,
        )
        for repeat in range(seed, seed + repeats)
    ]


def results_of(run: BenchmarkRun, services: Sequence[Service]) -> Results:
    found = [
        (
            _throughput(run, one),
            one.mean_ms("tpot"),
            one.percentile_ms("tpot", 99),
            one.mean_ms("ttft"),
            one.percentile_ms("ttft", 99),
        )
        for one in services
    ]
    return Results(*np.mean(found, axis=0).tolist())


def simulate_run(run: BenchmarkRun, behaviour: Behaviour, effort: int, seed: int = 0) -> Results:
    return results_of(run, services_of(run, behaviour, effort, seed))


def _throughput(run: BenchmarkRun, service: Service) -> float:
    """A closed loop with mean lengths stands for a steady state, which has no stragglers at its end."""
    tokens = service.requests["output_tokens"]
    if run.output_tokens and run.max_concurrency and not run.request_rate:
        return min(run.max_concurrency, len(tokens)) * tokens.mean() / service.mean_ms("e2e") * 1000
    return tokens.sum() / service.duration_s


def _deployment(run: BenchmarkRun, behaviour: Behaviour) -> Deployment:
    costs, platform = behaviour.costs, behaviour.platform
    if run.k and run.verified_tokens:
        tree = (run.verified_tokens - 1) / run.k
        costs = costs._replace(verified_share=tree, draft_width=float(run.tree_topk or 1))
    if run.draft == LOOK_UP and behaviour.acceptance:
        share = behaviour.proposed_share or match_share(behaviour.acceptance)
        costs = costs._replace(verified_share=costs.verified_share * share)
    optional = {"max_batch": run.max_num_seqs, "max_step_tokens": run.max_num_batched_tokens}
    return Deployment.checked(
        settings=behaviour.settings or settings_of(run),
        costs=costs,
        kv_cache_tokens=run.kv_cache_tokens or UNLIMITED_CACHE,
        cache_shape=behaviour.cache_shape,
        lane_share=behaviour.lane_share,
        target_gpus=run.tp or 1,
        draft_gpus=run.draft_gpus or 0 if run.k else 0,
        async_scheduling=run.async_sched is not False and run.engine != OWN_ENGINE,  # vLLM's default
        gamma_by_batch=run.gamma_by_batch,
        lazy_draft=run.engine == OWN_ENGINE,
        on_miss="redraft" if run.redrafts else "skip",
        busy_watts=platform.gpu.watts if platform else 0.0,
        idle_watts=platform.gpu.idle_watts if platform else 0.0,
        power=platform and platform.power,
        **{name: limit for name, limit in optional.items() if limit},
    )
