"""How a request reaches a rank: the router's choice, the look-up of its prefix, and its cache's transfer."""

from typing import Any

import numpy as np

from ..costs.placement import held_slots
from .admission import NOBODY, enqueue
from .deployment import HANDOVER_SECONDS
from .loop_state import BY_PREFIX, ROUND_ROBIN, Pool, SchedulerConfig, State
from .prefix_cache import evict, held_tokens, match_all, release, use

# A rank that holds a whole prompt gets it with up to so many requests more than the least loaded one has,
# and this share more. Assumed, after the routers of SGLang and Dynamo, which also weigh a match against load.
_AFFINITY, _AFFINITY_SHARE = 4.0, 0.5
_WAITING_WEIGHT = 3  # requests. Assumed


def route(pool: Pool, state: State, number: int, now: float, ready: float) -> None:
    """Queue a request, which a step may take from the time `ready` on."""
    index, request = _chosen_rank(pool, state, number), state.requests[number]
    request["ready"] = ready
    # A pool that decodes computes a prompt's last token again, for the first of the answer.
    request["unread"] = 1 if pool.only_decodes else request["input_tokens"] - request["cached_tokens"]
    enqueue(state.ranks[index], state.requests, number)
    state.ranks[index]["unanswered"] += 1
    replica = pool.first_replica + (index - pool.first_rank) // pool.ranks
    step = state.steps[replica]
    if not step["in_a_row"]:
        state.wake_at[replica] = min(state.wake_at[replica], ready)
    elif step["in_a_row"] > 1:
        step["in_a_row"] = min(step["in_a_row"], int((now - step["start"]) / step["seconds"]) + 1)
        state.wake_at[replica] = max(now, step["start"] + step["in_a_row"] * step["seconds"])


def _chosen_rank(pool: Pool, state: State, number: int) -> int:
    ranks, first, count = state.ranks, pool.first_rank, pool.replicas * pool.ranks
    index, request = first + number % count, state.requests[number]
    for other in range(first, first if pool.router == ROUND_ROBIN else first + count):
        index = other if _load(pool, ranks[other]) < _load(pool, ranks[index]) else index
    if pool.router != BY_PREFIX or pool.only_decodes or request["last_block"] == NOBODY:
        return index
    match_all(state.prefixes, request["last_block"])
    matches, least, best, chosen = state.prefixes.matches, _load(pool, ranks[index]), -np.inf, index
    for turn in range(count):
        other = first + (index - first + turn) % count
        # Every rank soon has a common prefix. To follow it would pile all conversations onto the first few.
        held = (
            max(matches[other], matches[len(ranks) + other], request["common_tokens"])
            / request["input_tokens"]
        )
        score = held - (_load(pool, ranks[other]) - least) / (_AFFINITY + _AFFINITY_SHARE * least)
        if score > best:
            best, chosen = score, other
    return chosen


def _load(pool: Pool, rank: Any) -> int:
    """Ranks read their prompts in the same step, so one with a prompt waiting counts as busier."""
    return rank["unanswered"] + (_WAITING_WEIGHT if pool.ranks > 1 and rank["first_waiting"] != NOBODY else 0)


def head_is_ready(config: SchedulerConfig, state: State, index: int, now: float, seen_until: float) -> bool:
    """Whether a rank's first waiting request may join. Its `unread` then leaves out its cached prefix."""
    number = state.ranks[index]["first_waiting"]
    if number == NOBODY or state.requests[number]["ready"] > seen_until:
        return False
    request = state.requests[number]
    if not _awaits_blocks(config, request):
        return True
    cached = max(_hit(state, index, request), request["loaded_tokens"])
    on_host = _hit(state, len(state.ranks) + index, request) if config.host_tokens else 0
    if on_host > cached:
        request["loaded_tokens"] = on_host
        request["ready"] = now + (on_host - cached) * _slots_a_token(config) * config.loading_seconds
        return False
    request["cached_tokens"], request["unread"] = cached, request["input_tokens"] - cached
    return True


def _hit(state: State, cache: int, request: Any) -> int:
    tokens = held_tokens(state.prefixes, cache, request["last_block"])
    # Until a cache is full for the first time, it also holds what came before these requests.
    if not state.prefixes.caches[cache]["evictions"]:
        tokens = max(tokens, request["warm_tokens"])
    return min(tokens, request["input_tokens"] - 1)


def take_blocks(config: SchedulerConfig, state: State, index: int, request: Any) -> None:
    """The host gets a copy of all that the GPUs compute."""
    if _awaits_blocks(config, request):
        request["uses_blocks"] = 1
        use(state.prefixes, index, request["last_block"])
        if config.host_tokens:
            host = len(state.ranks) + index
            use(state.prefixes, host, request["last_block"])
            release(state.prefixes, host, request["last_block"])
            evict(state.prefixes, host, config.host_tokens)


def leave_blocks(state: State, index: int, request: Any) -> None:
    if request["uses_blocks"]:
        request["uses_blocks"] = 0
        release(state.prefixes, index, request["last_block"])


def make_way(config: SchedulerConfig, state: State, index: int) -> None:
    """Old prefixes get only the room that the running requests leave."""
    if state.prefixes.caches[index]["idle_tokens"]:
        free = config.room.kv_slots - state.ranks[index]["slots"]
        evict(state.prefixes, index, free / _slots_a_token(config))


def transferred_at(config: SchedulerConfig, rank: Any, request: Any, now: float) -> float:
    """A rank sends one prompt's cache at a time."""
    seconds = held_slots(config.room.cache_shape, request["input_tokens"], 0.0) * config.transfer_seconds
    rank["link_free_at"] = max(now, rank["link_free_at"]) + seconds
    return rank["link_free_at"] + HANDOVER_SECONDS


def _awaits_blocks(config: SchedulerConfig, request: Any) -> bool:
    return request["last_block"] != NOBODY and not request["uses_blocks"] and not config.pool.only_decodes


def _slots_a_token(config: SchedulerConfig) -> float:
    """Of a cached prefix, whose windows are kept whole. A model that has only states counts as any other."""
    return config.room.cache_shape.each_token + config.room.cache_shape.in_window or 1.0
