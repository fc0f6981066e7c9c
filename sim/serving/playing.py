"""Set the event loop up for a deployment and its traffic, and run it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..acceptance.recorded import UNLIMITED, Trace
from ..costs.placement import CacheShape
from ..costs.steps import in_floats
from ..methods.table import BUILT_IN
from ..pipeline.compiling import obstacle
from ..support.errors import InputError
from ..support.validated import require_seed, require_whole
from .admission import BLOCK_TOKENS, NOBODY, Room
from .deployment import BALANCING_STEPS, Deployment
from .draws import draws_for, replayed
from .loop_state import (
    BY_PREFIX,
    LEAST_LOADED,
    RANK,
    REQUEST,
    ROUND_ROBIN,
    STEP,
    Deadlines,
    Pool,
    SchedulerConfig,
    State,
)
from .position_acceptance import PositionAcceptance
from .prefix_cache import empty_caches
from .step_work import FIELDS, empty_work, no_widths_known, rows_to_keep
from .traffic import MAX_REQUEST_TOKENS, Traffic

_ROUTERS = {"least-loaded": LEAST_LOADED, "round-robin": ROUND_ROBIN, "prefix": BY_PREFIX}


class LoopResult(NamedTuple):
    requests: np.ndarray
    ranks: np.ndarray
    prefill_ranks: np.ndarray  # of a separate pool


def play(
    deployment: Deployment,
    traffic: Traffic,
    acceptance: PositionAcceptance | Sequence[Trace] | None,
    seed: int,
    stride: int,
    deadlines: Deadlines,
) -> LoopResult | None:
    """None if it gave up."""
    from . import batching  # numba is slow to import

    require_seed(seed)
    require_whole("stride", stride, 1, MAX_REQUEST_TOKENS)
    _require_servable(deployment, traffic, acceptance)
    entry = deployment.prefill or deployment
    first = _scheduler(entry, traffic, stride)
    last = _scheduler(deployment, traffic, stride, entry) if deployment.prefill else first
    ranks = np.zeros(last.pool.first_rank + deployment.replicas * last.pool.ranks, RANK)
    ranks["first_waiting"] = NOBODY
    replicas = last.pool.first_replica + deployment.replicas
    gamma = max(one.settings.schedule.gamma for one in (entry, deployment))
    state = State(
        _requests(entry, deployment, traffic),
        ranks,
        np.zeros((len(ranks), max(first.max_batch, last.max_batch)), np.int64),
        np.zeros(replicas, STEP),
        np.full(replicas, np.inf),
        np.zeros(3, np.int64),
        empty_work(gamma),
        empty_work(gamma),
        np.zeros((len(ranks), rows_to_keep(gamma), FIELDS)),
        empty_caches(traffic, 2 * len(ranks)),
    )
    acceptance = acceptance or PositionAcceptance(alphas=(0.0,))
    if isinstance(acceptance, PositionAcceptance):
        draws = draws_for(deployment.settings, acceptance, traffic, seed)
    else:
        draws = replayed(deployment.settings, acceptance, traffic, seed)
    run = batching.run if deployment.settings.method in BUILT_IN else batching.run_own
    run = run.py_func if obstacle(deployment.settings.schedule) else run
    if not run((first, last), traffic.max_concurrency or len(traffic), state, draws, deadlines):
        return None
    return LoopResult(state.requests, ranks[last.pool.first_rank :], ranks[: last.pool.first_rank])


def _requests(entry: Deployment, deployment: Deployment, traffic: Traffic) -> np.ndarray:
    requests = np.zeros(len(traffic), REQUEST)
    requests["arrival"], requests["input_tokens"] = traffic.arrivals, traffic.input_tokens
    requests["output_tokens"] = 1 if deployment.role == "prefill" else traffic.output_tokens
    requests["cached_tokens"], requests["shared_tokens"] = traffic.prefix_tokens
    requests["reserved_slots"] = min(entry.reserved_slots, deployment.reserved_slots)
    requests["last_block"] = NOBODY if traffic.last_blocks is None else traffic.last_blocks
    requests["common_tokens"] = traffic.reuse.common
    # Only these send a conversation that began earlier to where it is cached.
    if traffic.last_blocks is not None and (entry.router == "prefix" or entry.replicas * entry.ranks == 1):
        requests["warm_tokens"] = traffic.warm_tokens
    return requests


def _scheduler(
    deployment: Deployment, traffic: Traffic, stride: int, before: Deployment | None = None
) -> SchedulerConfig:
    """`before` is the pool that comes first in the loop's arrays."""
    from ..pipeline.dispatch import packed

    costs, role, max_batch = (
        in_floats(deployment.costs),
        deployment.role,
        min(deployment.max_batch, len(traffic)),
    )
    schedules = deployment.settings.schedule, deployment.batched_schedule
    alone, batched = schedules if obstacle(schedules[0]) else map(packed, schedules)
    sizes = range(max_batch + 1) if deployment.gamma_by_batch else ()
    overshoots = deployment.async_scheduling and role != "prefill"
    return SchedulerConfig(
        pool=Pool(
            first_replica=before.replicas if before else 0,
            first_rank=before.replicas * (before.sampled_ranks or before.ranks) if before else 0,
            replicas=deployment.replicas,
            ranks=deployment.sampled_ranks or deployment.ranks,
            router=_ROUTERS[deployment.router],
            front_end=0.0 if role == "decode" else costs.front_end,
            only_decodes=role == "decode",
        ),
        alone=alone,
        batched=batched,
        costs=costs,
        known_widths=no_widths_known(max_batch),
        room=Room(
            deployment.kv_cache_tokens - _shared_slots(deployment, traffic),
            deployment.max_step_tokens,
            CacheShape._make(map(float, deployment.cache_shape)),
        ),
        max_batch=max_batch,
        is_capped=(traffic.max_concurrency or len(traffic)) < len(traffic),
        prefills_first=deployment.prefills_first and role == "both",
        schedules_ahead=deployment.async_scheduling,
        overshoots_below=(traffic.output_limit or UNLIMITED) if overshoots else 0,
        # A held step is repeated, and a draft catches up only once.
        stride=1 if deployment.lazy_draft and sizes else stride,
        gammas=np.array(list(map(deployment.gamma_at, sizes)), np.int64),
        lazy_draft=deployment.lazy_draft,
        balancing_steps=BALANCING_STEPS if deployment.ranks > 1 and role == "both" else 0,
        hands_over=role == "prefill",
        transfer_seconds=float(deployment.transfer_seconds),
        loading_seconds=float(deployment.loading_seconds),
        host_tokens=float(deployment.host_cache_tokens),
    )


def _shared_slots(deployment: Deployment, traffic: Traffic) -> int:
    """The one copy of a shared prefix. It never takes the room of the longest request."""
    slots = min(traffic.prefix_tokens[1].mean(), deployment.longest_request - traffic.longest)
    return int(slots * deployment.cache_shape.each_token) // BLOCK_TOKENS * BLOCK_TOKENS


def _require_servable(
    deployment: Deployment, traffic: Traffic, acceptance: PositionAcceptance | Sequence[Trace] | None
) -> None:
    settings = deployment.settings
    if settings.hrad:
        raise InputError("The serving simulator has no H-RAD. Use specbranch with hrad=False.")
    if not acceptance and settings.schedule.uses_draft:
        raise InputError(f"{settings.method} needs the draft's acceptance.")
    if traffic.longest > deployment.longest_request:
        raise InputError(
            f"A request of {traffic.longest:,} tokens does not fit in a KV cache of "
            f"{deployment.kv_cache_tokens:,}. Use more memory, or shorter requests."
        )
