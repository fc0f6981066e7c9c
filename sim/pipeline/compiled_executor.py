"""The compiled executor: SimPy's times, from the same functions, without an event queue.

Within a round at most two jobs run at once, so their ends follow from arithmetic. `price` times each shape
of round once, and `runs_of` every round in turn.
"""

from typing import Any, NamedTuple

import numpy as np

from ..acceptance.request_set import Columns
from ..costs.rounds import (
    NOTHING,
    Settling,
    Work,
    ar_duration,
    backlog_after,
    settling_of,
    settling_time,
    work_of,
)
from ..costs.tables import Cells, Latency, Seconds
from ..methods.base import Method
from ..methods.table import BUILT_IN
from ..records.rounds import IDLE, Outcome, Round, RoundPlan, Run, Span, Times, uses_draft
from ..records.totals import NO_ROUNDS, Totals, add_round
from ..support.jit import compile_cached, compiled
from .cost_arrays import CostArrays
from .counting import RoundCounts, shape_in
from .dispatch import packed
from .replay import Scratch, carried_over, next_round, scratch_for

_PLAN, _OUTCOME, _SPANS = len(RoundPlan._fields), len(Outcome._fields), len(Times._fields)
_RECORD = _PLAN + _OUTCOME + 2 * _SPANS
_ANY_OUTCOME = Outcome(0, 0, False, False, 0)


class Timed(NamedTuple):
    totals: Totals
    ar_durations: np.ndarray  # [requests]
    durations: np.ndarray  # [shapes]


def price(counts: RoundCounts, costs: CostArrays) -> Timed:
    sums, ar_durations, durations = _priced(counts, costs)
    return Timed(Totals._make(counts.totals[: -len(sums)] + sums), ar_durations, durations)


def speedup_of(counts: RoundCounts, costs: CostArrays) -> float:
    """All that a search needs of `price`."""
    (_, duration, _, _), ar_durations, _ = _priced(counts, costs)
    return sum(ar_durations.tolist()) / duration


def _priced(counts: RoundCounts, costs: CostArrays) -> tuple[Any, np.ndarray, np.ndarray]:
    shapes, starts, prompt_tokens = counts.shapes, counts.columns.starts, counts.columns.prompt_tokens
    ar_durations, durations = np.empty(len(prompt_tokens)), np.empty(len(shapes))
    sums = _price_kernel(
        shapes, counts.uses_hrad, starts, prompt_tokens, costs.seconds, ar_durations, durations
    )
    return sums, ar_durations, durations


def _price(
    shapes: Any,
    uses_hrad: bool,
    starts: Any,
    prompt_tokens: Any,
    plain: Any,
    ar_durations: Any,
    durations: Any,
) -> tuple[int, float, float, float]:
    """The last fields of `Totals`, which are those that depend on the costs."""
    seconds = Seconds(Cells(*plain[0]), Cells(*plain[1]), *plain[2:])
    for request in range(len(prompt_tokens)):
        tokens = starts[request + 1] - starts[request] - 1
        ar_durations[request] = ar_duration(seconds, prompt_tokens[request], tokens)
    peak_kv_bytes, duration, target_busy, draft_busy = 0, 0.0, 0.0, 0.0
    for row in range(len(shapes)):
        plan, backlog, settling, count = shape_in(shapes[row])
        times = _times(plan, settling, work_of(plan, seconds, 0, backlog, uses_hrad), seconds, 0.0)
        one = add_round(NO_ROUNDS, Round(plan, _ANY_OUTCOME, times), 0, 0, seconds.kv_bytes)
        durations[row], peak_kv_bytes = one.duration, max(peak_kv_bytes, one.peak_kv_bytes)
        duration += count * one.duration
        target_busy += count * one.target_busy
        draft_busy += count * one.draft_busy
    return peak_kv_bytes, duration, target_busy, draft_busy


def runs_of(schedule: Method, columns: Columns, seconds: Seconds) -> list[Run]:
    """`seconds` and `columns` hold arrays."""
    records = np.empty((int(columns.starts[-1]), _RECORD))
    kernel = _built_in_kernel if schedule.name in BUILT_IN else _own_kernel
    records = records[: kernel(packed(schedule), columns, seconds, scratch_for(schedule), records)]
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


def _record(schedule: Method, columns: Columns, seconds: Seconds, scratch: Scratch, records: Any) -> int:
    """Tell the number of rounds."""
    rounds = 0
    for request in range(len(columns.room)):
        position, carried, backlog, now = 1, 0, 1, 0.0
        while position < columns.starts[request + 1] - columns.starts[request]:
            plan, outcome = next_round(schedule, columns, request, position, carried, scratch)
            jobs = work_of(plan, seconds, columns.prompt_tokens[request], backlog, schedule.hrad)
            times = _times(plan, settling_of(plan, outcome), jobs, seconds, now)
            _write(Round(plan, outcome, times), records[rounds])
            rounds, position, now = rounds + 1, position + outcome.committed, times.whole.end
            carried, backlog = carried_over(plan, outcome), backlog_after(plan, outcome)
    return rounds


def _times(plan: RoundPlan, settling: Settling, jobs: Work, seconds: Seconds, start: float) -> Times:
    now = start
    hrad = rollback = alone = IDLE
    if uses_draft(plan):
        hrad, rollback, now = _dispatch(jobs.hrad, jobs.rollback, seconds, now)
    if plan.alone_steps:
        _, alone, now = _dispatch(NOTHING, jobs.alone, seconds, now)
    target, lanes, now = _dispatch(jobs.target, jobs.lanes, seconds, now)
    now += settling_time(settling, seconds)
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


_price_kernel = compile_cached(_price)
_built_in_kernel, _own_kernel = compile_cached(_record), compiled(_record)
