"""A complete scenario as the simulator's inputs, and what a load test of it would report."""

from collections.abc import Sequence
from functools import lru_cache
from math import ceil, exp, hypot, log1p
from typing import Any, NamedTuple

import numpy as np

from ...sim.costs.placement import LOOK_UPS, CacheShape
from ...sim.methods.sps import Sps
from ...sim.serving import Deployment, PositionAcceptance, Service, StepCosts, Traffic, TrafficShape, serve
from ..options import DEFAULT_SPREAD
from .batch_limits import requests_in_flight, startable_limit
from .engines import pads_look_ups
from .scenario import Scenario, Workload, settings_for

UNLIMITED_CACHE = 2**40
_MOST_REPEATS = 40
# `vllm bench serve` is often run with ten requests for each place.
_REQUESTS_PER_PLACE, _FEWEST_REQUESTS, _UNCAPPED_REQUESTS = 10, 50, 1000
_MANY_REQUESTS = 20_000
_POOL_REQUESTS, _POOL_REQUESTS_PER_PLACE = 5000, 4  # two pools may have many thousand users
_TURNOVERS = 40
SETTLING_TURNS, _MOST_TURNS = 6, 200_000
_ONE_IN_A_THOUSAND = 3.09  # standard deviations
_FRESH_TOKENS = 250  # of an answer, that come from rounds drawn afresh
# Where look-up has a match, its first token passes about this often. That tells how often it has one.
_ACCEPTED_OF_MATCHES = 0.6
# A search or a fit serves the same requests many times. Long runs are not kept.
_draw = lru_cache(maxsize=256)(TrafficShape.draw)


class Results(NamedTuple):
    output_throughput: float
    mean_tpot_ms: float
    p99_tpot_ms: float
    mean_ttft_ms: float
    p99_ttft_ms: float


class KvCache(NamedTuple):
    tokens: int = UNLIMITED_CACHE
    sure_tokens: int = UNLIMITED_CACHE  # that the server will have, even if an estimate is too high
    lane_share: float = 1.0
    weight_gib: float | None = None
    shape: CacheShape = CacheShape()


class AnswerLengths(NamedTuple):
    """Of a dataset, as in `TrafficShape`."""

    output_spread: float = DEFAULT_SPREAD
    limited_share: float = 0.0


def match_share(acceptance: PositionAcceptance) -> float:
    """Of look-up's rounds, those in which it proposes anything."""
    return min(1.0, float(acceptance.rates(1)[0]) / _ACCEPTED_OF_MATCHES)


def deployment_of(
    scenario: Scenario,
    costs: StepCosts,
    cache: KvCache,
    acceptance: PositionAcceptance | None,
    proposed_share: float | None = None,
    **fields: Any,
) -> Deployment:
    """`proposed_share` is that of look-up's γ tokens a round, where it is known."""
    server, speculation = scenario.server, scenario.speculation
    settings = speculation.settings
    # Its rounds all cost the same, so a chain with its tokens a round will do. Traces need the tree itself.
    if acceptance and (tree := speculation.tree):
        share, settings = (tree.verified_tokens - 1) / tree.gamma, settings_for(Sps.name, tree.gamma)
        costs = costs._replace(verified_share=share, draft_width=float(tree.lanes))
    if speculation.drafter in LOOK_UPS and acceptance and not pads_look_ups(scenario):
        costs = costs._replace(
            verified_share=costs.verified_share * (proposed_share or match_share(acceptance))
        )
    return Deployment.checked(
        settings=settings,
        costs=costs,
        kv_cache_tokens=cache.tokens,
        cache_shape=cache.shape,
        lane_share=cache.lane_share,
        target_gpus=server.tp,
        draft_gpus=speculation.draft_gpus,
        replicas=server.decode_replicas or 1,
        router=server.router,
        role=server.role,
        max_batch=server.max_batch
        if scenario.workload.is_benchmark
        else startable_limit(scenario, cache.sure_tokens, cache.shape),
        max_step_tokens=server.max_step_tokens,
        async_scheduling=server.async_scheduling,
        price_per_gpu_hour=server.price_per_gpu_hour or 0.0,
        on_miss=speculation.on_miss,
        gamma_by_batch=speculation.gamma_by_batch,
        lazy_draft=server.is_own,
        prefills_first=server.runs_in == "sglang",
        **fields,
    )


def joined(decode: Deployment, prefill: Deployment | None) -> Deployment:
    """A cache is sent as fast as the pool with fewer GPUs for it allows."""
    if prefill is None:
        return decode
    seconds = max(one.transfer_seconds for one in (decode, prefill))
    return decode.model_copy(update={"prefill": prefill.model_copy(update={"transfer_seconds": seconds})})


def shape_of(workload: Workload, answers: AnswerLengths) -> TrafficShape:
    """`answers` count for a run that gives its dataset's totals, and no spread."""
    spread = DEFAULT_SPREAD if workload.length_spread is None else workload.length_spread
    return TrafficShape.checked(
        **workload.model_dump(
            include={"rate", "burstiness", "max_concurrency", "input_tokens", "output_tokens"}
            | {"turns", "turn_seconds"},
            exclude_none=True,
        ),
        **(answers if has_dataset_lengths(workload) else AnswerLengths(spread))._asdict(),
        input_spread=spread,
        prefix_hit_rate=workload.prefix_hit_rate or 0.0,
        shared_prefix_tokens=shared_prefix(workload),
    )


def shared_prefix(workload: Workload) -> int | None:
    """A benchmark's hits are one prefix. Real ones may be each user's own, which saves no memory."""
    is_open = workload.shared_prefix_tokens is None and not workload.is_benchmark
    return 0 if is_open else workload.shared_prefix_tokens


def has_dataset_lengths(workload: Workload) -> bool:
    return workload.has_totals and workload.length_spread is None


def requests_of(workload: Workload) -> int:
    places = workload.max_concurrency
    usual = max(_FEWEST_REQUESTS, _REQUESTS_PER_PLACE * places) if places else _UNCAPPED_REQUESTS
    if workload.rate and not places:  # or its start and its drain would be much of the run
        usual = max(usual, min(_MANY_REQUESTS, ceil(_TURNOVERS * requests_in_flight(workload))))
    if (workload.turns or 1) > 1:  # until the cache has had to keep each conversation for several turns
        turns = ceil(SETTLING_TURNS * shape_of(workload, AnswerLengths()).open_conversations)
        usual = max(usual, min(turns, _MOST_TURNS))
    return workload.requests or usual


def longest_request(traffic: TrafficShape | Traffic, context_limit: int) -> int:
    """That a server must accept. Drawn lengths have no end, so there it is about one in a thousand."""
    if isinstance(traffic, Traffic):
        return traffic.longest
    # A sum of log-normal lengths is nearly log-normal too.
    mean = traffic.input_tokens + traffic.output_tokens
    deviation = hypot(traffic.prompt_deviation, traffic.output_tokens * traffic.output_spread)
    variance = log1p((deviation / mean) ** 2)
    return min(context_limit, round(mean * exp(_ONE_IN_A_THOUSAND * variance**0.5 - variance / 2)))


def load_test(
    scenario: Scenario,
    deployment: Deployment,
    acceptance: PositionAcceptance | None,
    traffic: TrafficShape | Traffic,
    effort: int,
) -> list[Service]:
    """On a server that starts empty, in as many repeats as make `effort` requests."""
    workload, drafts = scenario.workload, scenario.speculation.drafter
    requests = len(traffic) if isinstance(traffic, Traffic) else requests_of(workload)
    if deployment.prefill and workload.max_concurrency and not (workload.requests or workload.turns):
        requests = min(requests, max(_POOL_REQUESTS, _POOL_REQUESTS_PER_PLACE * workload.max_concurrency))
    # One request at a time leaves little to chance, and so do steady users without a draft.
    is_steady = workload.max_concurrency == 1 or not (
        drafts or workload.rate or has_dataset_lengths(workload)
    )
    repeats = min(ceil(effort / requests / (8 if is_steady else 1)), _MOST_REPEATS)
    seeds = range(scenario.seed, scenario.seed + repeats)
    if isinstance(traffic, Traffic):
        return [serve(deployment, traffic, acceptance, seed=seed) for seed in seeds]
    stride = max(1, int(traffic.output_tokens // _FRESH_TOKENS))
    stride *= 1 if drafts or stride == 1 else 4
    draw = _draw if requests <= effort + _FEWEST_REQUESTS else TrafficShape.draw
    drawn = (draw(traffic, requests, seed).within(deployment.longest_request) for seed in seeds)
    return [
        serve(deployment, one, acceptance, seed=seed, stride=stride)
        for seed, one in zip(seeds, drawn, strict=True)
    ]


def results_of(workload: Workload, services: Sequence[Service]) -> Results:
    found = [
        (
            _throughput(workload, one),
            one.mean_ms("tpot"),
            one.percentile_ms("tpot", 99),
            one.mean_ms("ttft"),
            one.percentile_ms("ttft", 99),
        )
        for one in services
    ]
    return Results(*np.mean(found, axis=0).tolist())


def _throughput(workload: Workload, service: Service) -> float:
    """Users who never pause leave no stragglers, as the end of a run over a dataset does."""
    tokens, users = service.requests["output_tokens"], workload.max_concurrency or 0
    is_one_burst = len(tokens) <= users and workload.length_spread != 0  # whose longest answer ends it
    if users and not (workload.rate or workload.has_totals or is_one_burst):
        seconds = service.mean_ms("e2e") / 1000
        if service.prefill and len(tokens) >= 2 * users:
            # Where that pool binds, the first requests find its queue half as long as all later ones do.
            seconds = max(seconds, service.latencies_ms["e2e"][users:].mean() / 1000)
        return min(users, len(tokens)) * tokens.mean() / seconds
    return tokens.sum() / service.duration_s
