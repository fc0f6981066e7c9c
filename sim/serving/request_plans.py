"""What the requests of a step do: read a chunk of the prompt, or play a round. Each adds to its work."""

from typing import Any

import numpy as np

from ..pipeline.replay import carried_over
from .admission import more_slots, take_chunk
from .draws import Draws, draw_regular_round, draw_round, shortened, shortened_plan
from .loop_state import SchedulerConfig, State
from .routing import take_blocks
from .step_work import StepWork, add_catching_up, add_prefill, add_round, add_upkeep, round_width, tokens_in


def plan_request(config: SchedulerConfig, state: State, draws: Draws, index: int, number: int) -> None:
    rank, request = state.ranks[index], state.requests[number]
    emitted, context = request["emitted"], request["input_tokens"] + request["emitted"]
    gamma = _gamma(config, rank)
    if request["unread"]:
        take_blocks(config, state, index, request)
        cached = context - request["unread"]
        chunk = take_chunk(config.room, request, int(tokens_in(state.work)))
        missed = min(request["missed_by_draft"], cached)  # a preempted request starts afresh
        reads = config.alone.uses_draft and not (config.lazy_draft and (missed > 0 or gamma == 0))
        draft_steps = max(1, gamma) if reads else 0
        add_prefill(state.work, config.costs, config.alone.has_lanes, draft_steps, chunk, cached, 1)
        request["missed_by_draft"] = 0 if reads else missed + chunk
        request["emitting"] = 0 if request["unread"] else 1
        return
    # A request that overshoots its end takes one more round, which nobody reads.
    length = max(request["output_tokens"], emitted + 1)
    if draws.is_regular:
        plan, outcome = draws.plan, draw_regular_round(draws, draws.plan, number, emitted, length)
    else:
        chosen = config.alone if rank["running"] == 1 else config.batched
        plan, outcome = draw_round(chosen, draws, number, emitted, length, request["carried"])
    if len(config.gammas):
        plan, outcome = shortened_plan(plan, gamma, config.costs.drafts_at_once), shortened(outcome, gamma)
        _keep_draft_up(config, state.work, request, gamma, context)
    add_round(state.work, config.costs, plan, context, 1)
    request["emitting"], request["carried"] = outcome.committed, carried_over(plan, outcome)
    if emitted < request["output_tokens"]:
        rank["rounds"] += 1
        rank["round_tokens"] += outcome.committed


def plan_alike(config: SchedulerConfig, state: State, draws: Draws, index: int, first: int) -> int:
    """Plan regular rounds from the place `first` on, for as long as they surely fit. It gives the next place.

    Most of a run's rounds are these. Their work is linear in the context, so it is added once for all.
    """
    rank, plan, varies = state.ranks[index], draws.plan, len(config.gammas) > 0
    if varies and config.lazy_draft:  # each request has its own text to catch up on
        return first
    gamma = _gamma(config, rank)
    plan = shortened_plan(plan, gamma, config.costs.drafts_at_once) if varies else plan
    fitting = int((config.room.max_step_tokens - tokens_in(state.work)) / round_width(config.costs, plan))
    place, end = first, min(rank["running"], first + fitting)
    contexts = tokens = ended = 0
    free_slots, first_ending = config.room.kv_slots - rank["slots"], end
    may_hold = config.stride > 1 and not rank["held"]
    while place < end:
        # An unsigned index spares the test for one that counts from the end.
        number: Any = np.uint64(state.batches[index, np.uint64(place)])
        request = state.requests[number]
        more = more_slots(config.room, request, request["unread"])
        if request["unread"] or more > free_slots:
            break
        emitted, length = request["emitted"], request["output_tokens"]
        committed = draw_regular_round(draws, plan, number, emitted, max(length, emitted + 1)).committed
        request["slots"] += more
        free_slots -= more
        contexts, tokens = contexts + request["input_tokens"] + emitted, tokens + committed
        if may_hold or emitted + committed >= length:
            request["emitting"], first_ending = committed, min(first_ending, place)
            ended += emitted == length
        else:  # nobody looks at it before the step's end
            request["emitted"] += committed
        place += 1
    count = place - first
    if count:
        if varies and not gamma:
            add_upkeep(state.work, config.costs, contexts / count, count)
        add_round(state.work, config.costs, plan, contexts / count, count)
    rank["slots"] = config.room.kv_slots - free_slots
    rank["rounds"] += count - ended
    rank["round_tokens"] += tokens - ended
    if first == max(rank["held"], rank["served"]):
        rank["served"] = min(first_ending, place)
    return place


def _gamma(config: SchedulerConfig, rank: Any) -> int:
    return config.gammas[rank["last_batch"]] if len(config.gammas) else config.alone.gamma


def _keep_draft_up(config: SchedulerConfig, work: StepWork, request: Any, gamma: int, context: int) -> None:
    if gamma:
        add_catching_up(work, request["missed_by_draft"], context)
        request["missed_by_draft"] = 0
    elif config.lazy_draft:
        request["missed_by_draft"] += 1
    else:
        add_upkeep(work, config.costs, context, 1)
