"""The compiled executor: SimPy's round records, from the same functions, without an event queue.

Within a round at most two jobs run at once, so their ends follow from arithmetic.
"""

from typing import Any, NamedTuple

import numpy as np

from ..acceptance.request_set import Columns
from ..costs.rounds import NOTHING, Work, ar_duration, backlog_after, settling_time, work_of
from ..costs.tables import Latency, Seconds
from ..methods.base import Method
from ..methods.table import BUILT_IN
from ..records.rounds import IDLE, Outcome, Round, RoundPlan, Run, Span, Times, uses_draft
from ..records.totals import NO_ROUNDS, Totals, add_round
from ..support.jit import compile_cached, compiled
from .dispatch import packed
from .replay import Scratch, carried_over, next_round, scratch_for

_PLAN, _OUTCOME, _SPANS = len(RoundPlan._fields), len(Outcome._fields), len(Times._fields)
_RECORD = _PLAN + _OUTCOME + 2 * _SPANS


class Played(NamedTuple):
    totals: Totals
    ar_durations: np.ndarray  # [requests]
    pace: np.ndarray  # [rounds, 2]: tokens committed, and time taken
    records: Any  # [rounds, fields], if they were asked for


def play(schedule: Method, columns: Columns, seconds: Seconds, keep_records: bool = False) -> Played:
    """`seconds` and `columns` hold arrays."""
    most_rounds = int(columns.starts[-1])
    ar_durations, pace = np.empty(len(columns.room)), np.empty((most_rounds, 2))
    # None is another type, so the code that writes records is compiled only if it is ever needed.
    records = np.empty((most_rounds, _RECORD)) if keep_records else None
    scratch = scratch_for(schedule)
    kernel = _built_in_kernel if schedule.name in BUILT_IN else _own_kernel
    totals = kernel(packed(schedule), columns, seconds, scratch, ar_durations, pace, records)
    return Played(
        totals, ar_durations, pace[: totals.rounds], None if records is None else records[: totals.rounds]
    )


def runs_of(schedule: Method, columns: Columns, seconds: Seconds) -> list[Run]:
    records = play(schedule, columns, seconds, keep_records=True).records
    counts = records[:, : _PLAN + _OUTCOME].astype(int).tolist()
    spans = records[:, _PLAN + _OUTCOME :].reshape(-1, _SPANS, 2).tolist()
    runs = [Run(prompt_tokens, []) for prompt_tokens in columns.prompt_tokens.tolist()]
    # Each request that decodes anything has exactly one round at position 1.
    waiting = (run for run, length in zip(runs, np.diff(columns.starts), strict=True) if length > 1)
    for row, times in zip(counts, spans, strict=True):
        plan, (accepted, committed, rejected, hit, siblings) = RoundPlan(*row[:_PLAN]), row[_PLAN:]
        if plan.position == 1:
            run = next(waiting)
        outcome = Outcome(accepted, committed, bool(rejected), bool(hit), siblings)
        run.rounds.append(Round(plan, outcome, Times(*(Span(*span) for span in times))))
    return runs


def _play(
    schedule: Method,
    columns: Columns,
    seconds: Seconds,
    scratch: Scratch,
    ar_durations: Any,
    pace: Any,
    records: Any,
) -> Totals:
    totals = NO_ROUNDS
    for request in range(len(columns.room)):
        prompt_tokens, length = (
            columns.prompt_tokens[request],
            columns.starts[request + 1] - columns.starts[request],
        )
        ar_durations[request] = ar_duration(seconds, prompt_tokens, length - 1)
        position, carried, backlog, now = 1, 0, 1, 0.0
        while position < length:
            plan, outcome = next_round(schedule, columns, request, position, carried, scratch)
            jobs = work_of(plan, seconds, prompt_tokens, backlog, schedule.hrad)
            times = _times(plan, outcome, jobs, seconds, now)
            round_ = Round(plan, outcome, times)
            pace[totals.rounds, 0], pace[totals.rounds, 1] = outcome.committed, times.whole.end - now
            if records is not None:
                _write(round_, records[totals.rounds])
            totals = add_round(totals, round_, prompt_tokens, length, seconds.kv_bytes)
            position, now = position + outcome.committed, times.whole.end
            carried, backlog = carried_over(plan, outcome), backlog_after(plan, outcome)
    return totals


def _times(plan: RoundPlan, outcome: Outcome, jobs: Work, seconds: Seconds, start: float) -> Times:
    now = start
    hrad = rollback = alone = IDLE
    if uses_draft(plan):
        hrad, rollback, now = _dispatch(jobs.hrad, jobs.rollback, seconds, now)
    if plan.alone_steps:
        _, alone, now = _dispatch(NOTHING, jobs.alone, seconds, now)
    target, lanes, now = _dispatch(jobs.target, jobs.lanes, seconds, now)
    now += settling_time(plan, outcome, seconds)
    return Times(Span(start, now), hrad, rollback, alone, lanes, target)


def _dispatch(target: Latency, draft: Latency, seconds: Seconds, now: float) -> tuple[Span, Span, float]:
    """When the two jobs run, and when the barrier after them is reached."""
    start = draft_start = now + seconds.handoff
    target_time, draft_time = target.alone, draft.alone
    if seconds.take_turns:
        draft_start = start + target_time
    elif target_time and draft_time:
        # Both run at their slower pace until one ends. The other does the rest at its own.
        together = min(target.side_by_side, draft.side_by_side)
        target_time, draft_time = _duration(target, together), _duration(draft, together)
    target_span = Span(start, start + target_time) if target_time else IDLE
    draft_span = Span(draft_start, draft_start + draft_time) if draft_time else IDLE
    return target_span, draft_span, max(start, target_span.end, draft_span.end)


def _duration(job: Latency, together: float) -> float:
    if job.alone == job.side_by_side:
        return job.alone
    return together + (1 - together / job.side_by_side) * job.alone


def _write(round_: Round, record: Any) -> None:
    plan, outcome, times = round_
    for index in range(_PLAN):
        record[index] = plan[index]
    record[_PLAN], record[_PLAN + 1], record[_PLAN + 2], record[_PLAN + 3], record[_PLAN + 4] = outcome
    for index in range(_SPANS):
        record[_PLAN + _OUTCOME + 2 * index], record[_PLAN + _OUTCOME + 2 * index + 1] = times[index]


# The code on disk is kept for as long as the simulator's files stay the same, so it cannot hold a user's.
_built_in_kernel, _own_kernel = compile_cached(_play), compiled(_play)
