"""The event loop: a router, and replicas that batch continuously, as vLLM's V1 scheduler does.

An event is a request being sent or a replica ending a step. `admission` decides who runs in a step.

SGLang's scheduler differs in one way: while any prompt can be read, the other requests wait.

Answers of many thousand tokens would take too long round by round. With a `stride`, the requests of a step
that only decodes are held: each repeats its round for that many steps, and is brought up to date after them.
Requests that arrive meanwhile still join at the next step, so the time to a first token stays exact.
"""

from typing import Any, NamedTuple

import numpy as np

from ..costs.steps import StepCosts
from ..methods.base import Method
from ..pipeline.replay import carried_over
from ..support.jit import compile_cached
from .admission import NOBODY, REPLICA_FIELDS, REQUEST_FIELDS, Room, enqueue, free, take_chunk, takes_place
from .draws import Draws, draw_round, shortened
from .step_work import (
    CACHED,
    REQUESTS,
    TOKENS,
    StepWork,
    add_catching_up,
    add_prefill,
    add_round,
    add_upkeep,
    keep_work,
    restore_work,
    take_times,
    tokens_in,
)

REQUEST = np.dtype(
    [(name, np.float64) for name in ("arrival", "sent", "first_token", "finished")]
    + [(name, np.int64) for name in (*REQUEST_FIELDS, "emitting", "cached_tokens", "missed_by_draft")]
)
REPLICA = np.dtype(
    [(name, np.float64) for name in ("step_start", "busy", "target_busy", "draft_busy", "slot_seconds")]
    + [(name, np.int64) for name in (*REPLICA_FIELDS, "unanswered", "last_batch")]
    + [(name, np.int64) for name in ("steps", "rounds", "round_tokens")]
    + [(name, np.int64) for name in ("peak_slots", "peak_batch", "peak_tokens")]
    + [("work_done", np.float64, 3), ("step_work", np.float64, 3)]  # tokens, cached tokens and requests
    # The step under way, and how many equal ones in a row it stands for.
    + [(name, np.float64) for name in ("step_seconds", "target_seconds", "draft_seconds", "held_since")]
    + [(name, np.int64) for name in ("in_a_row", "step_slots")]
    # The oldest `held` requests have repeated their round `repeats` times of `hold_steps`.
    + [(name, np.int64) for name in ("held", "repeats", "hold_steps", "held_slots")]
    + [("stepping", np.bool_), ("only_prefills", np.bool_)],
    align=True,
)


class SchedulerConfig(NamedTuple):
    alone: Method  # at batch 1
    batched: Method
    costs: StepCosts
    room: Room
    max_concurrency: int
    round_robin: bool
    schedules_ahead: bool
    # An answer shorter than this ends unforeseen, after its next step has been scheduled.
    overshoots_below: int
    stride: int
    gammas: Any  # [batch size], or empty if γ is fixed
    lazy_draft: bool
    prefills_first: bool


class Deadlines(NamedTuple):
    """The loop gives up once more than `misses` requests have passed one of these, in seconds."""

    ttft: float
    tpot: float
    e2e: float
    wait: float  # for the first token, with the time under a client's cap. It counts as a miss of `ttft`
    misses: int


class State(NamedTuple):
    requests: Any
    replicas: Any
    batches: Any  # [replicas, max_batch]: the running requests, oldest first
    wake_at: Any  # [replicas]
    misses: Any  # [3]: as in `Deadlines`
    work: StepWork
    held_work: Any  # [replicas, rows, fields]: as `keep_work` writes it


def _run(config: SchedulerConfig, state: State, draws: Draws, deadlines: Deadlines) -> bool:
    """Whether every request was answered."""
    requests, sent, answered, now, behind = state.requests, 0, 0, 0.0, 0
    while answered < len(requests):
        if sent < len(requests) and sent - answered < config.max_concurrency:
            # Replicas meet only at the router, so each in turn runs up to the next arrival.
            due = max(now, requests[sent]["arrival"])
            while behind < len(state.wake_at) and state.wake_at[behind] >= due:
                behind += 1
            if behind == len(state.wake_at):
                _route(config, state, sent, due)
                sent, now, behind = sent + 1, due, 0
                continue
            index = behind
        else:
            index = 0
            for other in range(1, len(state.wake_at)):
                index = other if state.wake_at[other] < state.wake_at[index] else index
        now, replica = state.wake_at[index], state.replicas[index]
        answered += _end_step(config, state, index, now, deadlines)
        if max(state.misses[0], state.misses[1], state.misses[2]) > deadlines.misses:
            return False
        ahead = config.schedules_ahead and replica["stepping"] and replica["running"] > 0
        _start_step(config, state, draws, index, now, replica["step_start"] if ahead else now)
    return True


def _route(config: SchedulerConfig, state: State, number: int, now: float) -> None:
    replicas = state.replicas
    index = number % len(replicas)
    for other in range(0 if config.round_robin else len(replicas)):
        index = other if replicas[other]["unanswered"] < replicas[index]["unanswered"] else index
    replica, request = replicas[index], state.requests[number]
    request["sent"] = now
    request["unread"] = request["input_tokens"] - request["cached_tokens"]
    enqueue(replica, state.requests, number)
    replica["unanswered"] += 1
    if not replica["stepping"]:
        state.wake_at[index] = min(state.wake_at[index], now + config.costs.front_end)
    elif replica["in_a_row"] > 1:
        begun = int((now - replica["step_start"]) / replica["step_seconds"]) + 1
        replica["in_a_row"] = min(replica["in_a_row"], begun)
        state.wake_at[index] = max(now, replica["step_start"] + replica["in_a_row"] * replica["step_seconds"])


def _start_step(
    config: SchedulerConfig, state: State, draws: Draws, index: int, now: float, seen_until: float
) -> None:
    replica, batch, work = state.replicas[index], state.batches[index], state.work
    preemptions, only_decodes, ready = replica["preemptions"], True, True
    replica["only_prefills"] = config.prefills_first and _plan_prefills(
        config, state, draws, index, seen_until
    )
    place = replica["running"] if replica["only_prefills"] else replica["held"]
    if replica["held"] and not replica["only_prefills"]:
        restore_work(work, state.held_work[index])
    while not replica["only_prefills"]:
        waiting, tokens = replica["first_waiting"], int(tokens_in(work))
        if place == replica["running"] and waiting != NOBODY and place < len(batch):
            ready = state.requests[waiting]["sent"] + config.costs.front_end <= seen_until
        if not takes_place(config.room, replica, batch, state.requests, place, tokens, preemptions, ready):
            break
        only_decodes &= state.requests[batch[place]]["unread"] == 0
        _plan(config, state, draws, replica, batch[place])
        place += 1
    only_decodes &= not replica["only_prefills"]

    replica["stepping"], replica["last_batch"] = place > 0, place
    if not place:
        waiting = replica["first_waiting"]
        ready_at = np.inf if waiting == NOBODY else state.requests[waiting]["sent"] + config.costs.front_end
        state.wake_at[index] = max(now, ready_at)
        return
    replica["peak_tokens"] = max(replica["peak_tokens"], int(tokens_in(work)))
    replica["peak_batch"] = max(replica["peak_batch"], place)
    replica["peak_slots"] = max(replica["peak_slots"], replica["slots"])
    replica["step_slots"] = replica["slots"]
    if config.stride > 1 and not replica["held"] and only_decodes and place == replica["running"]:
        _hold(config, state, index, now)
    # Until a request arrives, the steps that are left of a hold are all alike.
    alike = place == replica["held"] and ready and replica["preemptions"] == preemptions
    replica["in_a_row"] = replica["hold_steps"] - replica["repeats"] if alike else 1
    for column, field in enumerate((TOKENS, CACHED, REQUESTS)):
        replica["step_work"][column] = work.target[field]
    duration, replica["target_seconds"], replica["draft_seconds"] = take_times(work, config.costs)
    replica["step_start"], replica["step_seconds"] = now, duration
    state.wake_at[index] = now + replica["in_a_row"] * duration


def _plan_prefills(
    config: SchedulerConfig, state: State, draws: Draws, index: int, seen_until: float
) -> bool:
    """Fill a step with prompts alone, if any can be read. Only the youngest request can be amid one."""
    replica, batch, requests = state.replicas[index], state.batches[index], state.requests
    place, preemptions = replica["running"], replica["preemptions"]
    if place and requests[batch[place - 1]]["unread"]:
        place -= 1
    while True:
        waiting, tokens = replica["first_waiting"], int(tokens_in(state.work))
        ready = waiting != NOBODY and requests[waiting]["sent"] + config.costs.front_end <= seen_until
        if not takes_place(config.room, replica, batch, requests, place, tokens, preemptions, ready):
            return tokens > 0
        _plan(config, state, draws, replica, batch[place])
        place += 1


def _hold(config: SchedulerConfig, state: State, index: int, now: float) -> None:
    """Have the step's requests repeat their rounds, for as long as the cache surely has room."""
    replica, steps, tokens = state.replicas[index], config.stride, 0
    # An answer that ends within a hold leaves after it. That will not do if somebody waits for it to end.
    awaited = replica["first_waiting"] != NOBODY or config.max_concurrency < len(state.requests)
    for place in range(replica["running"]):
        request = state.requests[state.batches[index, place]]
        tokens += request["emitting"]
        if awaited or request["emitted"] == request["output_tokens"]:
            steps = min(steps, _rounds_left(request))
    steps = min(steps, (config.room.kv_slots - replica["slots"]) // tokens)
    if steps > 1:
        replica["held"], replica["hold_steps"], replica["repeats"] = replica["running"], steps, 0
        replica["held_since"], replica["held_slots"] = now, steps * tokens
        replica["slots"] += replica["held_slots"]
        keep_work(state.work, state.held_work[index], (steps - 1) * tokens / 2)


def _rounds_left(request: Any) -> int:
    return (request["output_tokens"] - request["emitted"] + request["emitting"] - 1) // request["emitting"]


def _plan(config: SchedulerConfig, state: State, draws: Draws, replica: Any, number: int) -> None:
    request = state.requests[number]
    emitted, context = request["emitted"], request["input_tokens"] + request["emitted"]
    gamma = config.gammas[replica["last_batch"]] if len(config.gammas) else config.alone.gamma
    if request["unread"]:
        cached = context - request["unread"]
        chunk = take_chunk(config.room, request, int(tokens_in(state.work)))
        missed = min(request["missed_by_draft"], cached)  # a preempted request starts afresh
        reads = config.alone.uses_draft and not (config.lazy_draft and (missed > 0 or gamma == 0))
        draft_steps = max(1, gamma) if reads else 0
        add_prefill(state.work, config.costs, config.alone.has_lanes, draft_steps, chunk, cached, 1)
        request["missed_by_draft"] = 0 if reads else missed + chunk
        request["emitting"] = 0 if request["unread"] else 1
        return
    chosen = config.alone if replica["running"] == 1 else config.batched
    # A request that overshoots its end takes one more round, which nobody reads.
    length = max(request["output_tokens"], emitted + 1)
    plan, outcome = draw_round(chosen, draws, number, emitted, length, request["carried"])
    if len(config.gammas):
        plan, outcome = shortened(plan, outcome, gamma, config.costs.drafts_at_once)
        _keep_draft_up(config, state.work, request, gamma, context)
    add_round(state.work, config.costs, plan, context, 1)
    request["emitting"], request["carried"] = outcome.committed, carried_over(plan, outcome)
    if emitted < request["output_tokens"]:
        replica["rounds"] += 1
        replica["round_tokens"] += outcome.committed


def _keep_draft_up(config: SchedulerConfig, work: StepWork, request: Any, gamma: int, context: int) -> None:
    if gamma:
        add_catching_up(work, request["missed_by_draft"], context)
        request["missed_by_draft"] = 0
    elif config.lazy_draft:
        request["missed_by_draft"] += 1
    else:
        add_upkeep(work, config.costs, context, 1)


def _end_step(config: SchedulerConfig, state: State, index: int, now: float, deadlines: Deadlines) -> int:
    """Hand out the step's tokens, and count the requests that they finish."""
    replica, batch, answered = state.replicas[index], state.batches[index], 0
    if replica["stepping"]:
        _count_steps(replica)
    releases = replica["repeats"] >= replica["hold_steps"]
    kept = 0 if releases else replica["held"]
    for place in range(kept, replica["running"]):
        request, ended = state.requests[batch[place]], now
        if place < replica["held"]:
            ended -= _catch_up(replica, request) * (now - replica["held_since"])
        leaves = request["emitted"] == request["output_tokens"]
        if request["emitting"] and not leaves:
            if not request["emitted"]:
                request["first_token"] = now
                state.misses[0] += (
                    now - request["sent"] > deadlines.ttft or now - request["arrival"] > deadlines.wait
                )
            request["emitted"] += request["emitting"]
            if request["emitted"] == request["output_tokens"]:
                request["finished"] = ended
                leaves = request["emitted"] >= config.overshoots_below or place < replica["held"]
                state.misses[1] += ended - request["first_token"] > deadlines.tpot * (request["emitted"] - 1)
                state.misses[2] += ended - request["sent"] > deadlines.e2e
                answered += 1
        request["emitting"] = 0
        if leaves:
            free(replica, request)
        else:
            batch[kept] = batch[place]
            kept += 1
    replica["running"] = kept
    replica["unanswered"] -= answered
    if releases:
        replica["slots"] -= replica["held_slots"]
        replica["held"] = replica["held_slots"] = replica["hold_steps"] = 0
    return answered


def _count_steps(replica: Any) -> None:
    count = replica["in_a_row"]
    replica["steps"] += count
    replica["repeats"] += 0 if replica["only_prefills"] else count
    replica["busy"] += count * replica["step_seconds"]
    replica["target_busy"] += count * replica["target_seconds"]
    replica["draft_busy"] += count * replica["draft_seconds"]
    replica["slot_seconds"] += count * replica["step_seconds"] * replica["step_slots"]
    replica["step_start"] += (count - 1) * replica["step_seconds"]
    for column in range(3):
        replica["work_done"][column] += count * replica["step_work"][column]


def _catch_up(replica: Any, request: Any) -> float:
    """Give a held request the tokens of all its rounds. The share of the hold that it had no use for."""
    rounds = min(replica["repeats"], _rounds_left(request))
    tokens = min(rounds * request["emitting"], request["output_tokens"] - request["emitted"])
    replica["rounds"] += rounds - 1
    replica["round_tokens"] += tokens - request["emitting"]
    request["emitting"] = tokens
    return 1 - rounds / replica["repeats"]


run = compile_cached(_run)
