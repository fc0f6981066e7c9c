"""The event loop: a router, and replicas that batch continuously, as vLLM's V1 scheduler does.

An event is a request being sent or a replica ending a step. `admission` decides who runs in a step.

SGLang's scheduler differs in one way: while any prompt can be read, the other requests wait.

With data-parallel attention each rank schedules its own requests, and the step lasts as the slowest does.
With two pools a request leaves the first after its prompt, and queues in the second once its cache is there.

Answers of many thousand tokens would take too long round by round. With a `stride`, the requests of a step
that only decodes are held: each repeats its round for that many steps, and is brought up to date after them.
Requests that arrive meanwhile still join at the next step, so the time to a first token stays exact.
"""

from typing import Any

import numpy as np

from ..support.jit import compile_cached, compiled
from .admission import NOBODY, free, takes_place
from .draws import Draws
from .loop_state import Deadlines, Pool, SchedulerConfig, State
from .request_plans import plan_alike, plan_request
from .routing import head_is_ready, leave_blocks, make_way, route, transferred_at
from .step_work import (
    CACHED,
    REQUESTS,
    TOKENS,
    keep_slowest,
    keep_work,
    restore_work,
    take_times,
    tokens_in,
)

_UNBOUNDED = 2**62
_LARGE_BATCH = 32


def _run(
    pools: tuple[SchedulerConfig, SchedulerConfig],
    max_concurrency: int,
    state: State,
    draws: Draws,
    deadlines: Deadlines,
) -> bool:
    """Whether every request was answered. Where there is only one pool, it is given twice."""
    requests, sent, answered, now, behind = state.requests, 0, 0, 0.0, 0
    entry, last, count = pools[0].pool, pools[1].pool, len(state.wake_at)
    while answered < len(requests):
        may_send = sent < len(requests) and sent - answered < max_concurrency
        due = max(now, requests[sent]["arrival"]) if may_send else np.inf
        if may_send and entry.replicas == count:
            # Replicas meet only at the router, so each in turn runs up to the next arrival.
            while behind < count - 1 and state.wake_at[behind] >= due:
                behind += 1
            replica = behind
        else:
            replica = 0
            for other in range(1, count):
                replica = other if state.wake_at[other] < state.wake_at[replica] else replica
        if may_send and state.wake_at[replica] >= due:
            requests[sent]["sent"] = due
            route(entry, state, sent, due, due + entry.front_end)
            sent, now, behind = sent + 1, due, 0
            continue
        now, config = state.wake_at[replica], pools[int(replica >= entry.replicas)]
        first = config.pool.first_rank + (replica - config.pool.first_replica) * config.pool.ranks
        step, is_running = state.steps[replica], False
        for index in range(first, first + config.pool.ranks):
            _count_steps(state.ranks[index], step)
            answered += _end_step(config, last, state, index, now, deadlines)
            is_running |= state.ranks[index]["running"] > 0
        if max(state.misses[0], state.misses[1], state.misses[2]) > deadlines.misses:
            return False
        ahead = config.schedules_ahead and step["in_a_row"] > 0 and is_running
        seen_until = step["start"] + (step["in_a_row"] - 1) * step["seconds"] if ahead else now
        admits = not (
            config.balancing_steps and is_running and _holds_prompts(config, state, step, first, seen_until)
        )
        state.wake_at[replica] = _start_step(config, state, draws, step, first, now, seen_until, admits)
    return True


def _holds_prompts(config: SchedulerConfig, state: State, step: Any, first: int, seen_until: float) -> bool:
    """One rank's prompt would stall all the others, so it waits until they have prompts too."""
    waiting, is_reading = 0, False
    for index in range(first, first + config.pool.ranks):
        rank = state.ranks[index]
        head = rank["first_waiting"]
        waiting += head != NOBODY and state.requests[head]["ready"] <= seen_until
        if rank["running"]:
            is_reading |= state.requests[state.batches[index, rank["running"] - 1]]["unread"] > 0
    holds = 0 < waiting < config.pool.ranks and not is_reading
    holds &= step["prompts_held_for"] < config.balancing_steps
    step["prompts_held_for"] = step["prompts_held_for"] + 1 if holds else 0
    return holds


def _start_step(
    config: SchedulerConfig,
    state: State,
    draws: Draws,
    step: Any,
    first: int,
    now: float,
    seen_until: float,
    admits: bool,
) -> float:
    """When the replica wakes next."""
    ranks, in_a_row, tokens, ready_at = config.pool.ranks, _UNBOUNDED, 0.0, np.inf
    for index in range(first, first + ranks):
        in_a_row = min(in_a_row, _schedule(config, state, draws, index, now, seen_until, admits))
        tokens += tokens_in(state.work)
        head = state.ranks[index]["first_waiting"]
        if head != NOBODY:
            ready_at = min(ready_at, state.requests[head]["ready"])
        if ranks > 1:
            keep_slowest(state.work, state.slowest)
    if not tokens:
        step["in_a_row"] = 0
        return max(now, ready_at)
    work = state.slowest if ranks > 1 else state.work
    times = take_times(work, config.costs, tokens / (ranks * tokens_in(work)), config.known_widths)
    step["seconds"], step["target_seconds"], step["draft_seconds"] = times
    step["start"], step["in_a_row"] = now, in_a_row
    return now + in_a_row * step["seconds"]


def _schedule(
    config: SchedulerConfig,
    state: State,
    draws: Draws,
    index: int,
    now: float,
    seen_until: float,
    admits: bool,
) -> int:
    """Put a rank's step into `state.work`, and tell how many such steps it could take in a row."""
    rank, batch, work = state.ranks[index], state.batches[index, : config.max_batch], state.work
    preemptions, only_decodes, ready = rank["preemptions"], True, True
    # Prompts alone fill the step, if any can be read. Only the youngest request can be amid one.
    only_prefills, place = config.prefills_first, rank["held"]
    if only_prefills:
        place = rank["running"]
        place -= place > 0 and state.requests[batch[place - 1]]["unread"] > 0
    elif place:
        restore_work(work, state.held_work[index])
    while True:
        if draws.is_regular and not only_prefills and place < rank["running"]:
            place = plan_alike(config, state, draws, index, place)
        tokens = int(tokens_in(work))
        if place == rank["running"] and rank["first_waiting"] != NOBODY and place < len(batch):
            ready = admits and head_is_ready(config, state, index, now, seen_until)
        if takes_place(config.room, rank, batch, state.requests, place, tokens, preemptions, ready):
            only_decodes &= state.requests[batch[place]]["unread"] == 0
            plan_request(config, state, draws, index, batch[place])
            place += 1
        elif only_prefills and not tokens:
            only_prefills, place = False, rank["held"]
            if place:
                restore_work(work, state.held_work[index])
        else:
            break
    rank["only_prefills"], rank["last_batch"], rank["step_slots"] = only_prefills, place, rank["slots"]
    for column, field in enumerate((TOKENS, CACHED, REQUESTS)):
        rank["step_work"][column] = work.target[field]
    if not place:
        return _UNBOUNDED if rank["first_waiting"] == NOBODY else 1
    rank["peak_tokens"] = max(rank["peak_tokens"], int(tokens_in(work)))
    rank["peak_batch"] = max(rank["peak_batch"], place)
    rank["peak_slots"] = max(rank["peak_slots"], rank["slots"])
    make_way(config, state, index)
    if config.stride > 1 and not rank["held"] and only_decodes and place == rank["running"]:
        _hold(config, state, index, now)
    # Until a request arrives, the steps that are left of a hold are all alike.
    alike = place == rank["held"] and ready and rank["preemptions"] == preemptions
    return rank["hold_steps"] - rank["repeats"] if alike else 1


def _hold(config: SchedulerConfig, state: State, index: int, now: float) -> None:
    """Have the step's requests repeat their rounds, for as long as the cache surely has room."""
    rank, steps, tokens = state.ranks[index], config.stride, 0
    # An answer that ends within a hold leaves after it. That will not do if somebody waits for it to end.
    awaited = rank["first_waiting"] != NOBODY or config.is_capped
    # In a large batch some answer ends at nearly every step, and one place more or less changes little.
    awaited &= not (config.pool.only_decodes and rank["running"] >= _LARGE_BATCH)
    for place in range(rank["running"]):
        request = state.requests[state.batches[index, place]]
        tokens += request["emitting"]
        if awaited or request["emitted"] == request["output_tokens"]:
            steps = min(steps, _rounds_left(request))
    steps = min(steps, (config.room.kv_slots - rank["slots"]) // tokens)
    if steps > 1:
        rank["held"], rank["hold_steps"], rank["repeats"] = rank["running"], steps, 0
        rank["held_since"], rank["held_slots"] = now, steps * tokens
        rank["slots"] += rank["held_slots"]
        keep_work(state.work, state.held_work[index], (steps - 1) * tokens / 2)


def _rounds_left(request: Any) -> int:
    return (request["output_tokens"] - request["emitted"] + request["emitting"] - 1) // request["emitting"]


def _end_step(
    config: SchedulerConfig, last: Pool, state: State, index: int, now: float, deadlines: Deadlines
) -> int:
    """Hand out a rank's tokens, and count the requests that they finish. The `last` pool decodes."""
    rank, batch, answered = state.ranks[index], state.batches[index], 0
    releases = rank["repeats"] >= rank["hold_steps"]
    kept = 0 if releases and rank["held"] else max(rank["held"], rank["served"])
    for place in range(kept, rank["running"]):
        request, began, ended = state.requests[batch[place]], now, now
        if place < rank["held"]:
            ended -= _catch_up(rank, request) * (now - rank["held_since"])
        leaves = request["emitted"] == request["output_tokens"]
        if request["emitting"] and config.hands_over:
            began = ended = transferred_at(config, rank, request, now)
            if last.only_decodes:
                route(last, state, batch[place], now, ended)
                rank["unanswered"] -= 1
                leaves = True
        if request["emitting"] and not leaves:
            if not request["emitted"]:
                request["first_token"] = began
                state.misses[0] += (
                    began - request["sent"] > deadlines.ttft or began - request["arrival"] > deadlines.wait
                )
            request["emitted"] += request["emitting"]
            if request["emitted"] == request["output_tokens"]:
                request["finished"] = ended
                leaves = request["emitted"] >= config.overshoots_below or place < rank["held"]
                state.misses[1] += ended - request["first_token"] > deadlines.tpot * (request["emitted"] - 1)
                state.misses[2] += ended - request["sent"] > deadlines.e2e
                answered += 1
        request["emitting"] = 0
        if leaves:
            free(rank, request)
            leave_blocks(state, index, request)
        else:
            batch[kept] = batch[place]
            kept += 1
    rank["running"], rank["served"] = kept, 0
    rank["unanswered"] -= answered
    if releases:
        rank["slots"] -= rank["held_slots"]
        rank["held"] = rank["held_slots"] = rank["hold_steps"] = 0
    return answered


def _count_steps(rank: Any, step: Any) -> None:
    count = step["in_a_row"]
    rank["steps"] += count
    rank["repeats"] += 0 if rank["only_prefills"] else count
    rank["busy"] += count * step["seconds"]
    rank["target_busy"] += count * step["target_seconds"]
    rank["draft_busy"] += count * step["draft_seconds"]
    rank["slot_seconds"] += count * step["seconds"] * rank["step_slots"]
    for column in range(3):
        rank["work_done"][column] += count * rank["step_work"][column]


def _catch_up(rank: Any, request: Any) -> float:
    """Give a held request the tokens of all its rounds. The share of the hold that it had no use for."""
    rounds = min(rank["repeats"], _rounds_left(request))
    tokens = min(rounds * request["emitting"], request["output_tokens"] - request["emitted"])
    rank["rounds"] += rounds - 1
    rank["round_tokens"] += tokens - request["emitting"]
    request["emitting"] = tokens
    return 1 - rounds / rank["repeats"]


# The code on disk cannot hold a method of the user's own.
run, run_own = compile_cached(_run), compiled(_run)
