"""Play a schedule against a trace. Rounds end at a barrier, so what they commit never depends on time."""

from collections.abc import Iterator, Sequence

from .rounds import Outcome, Plan
from .schedule import (
    AR,
    KEEP_DRAFTING,
    USE_CONFIDENCE,
    Schedule,
    cut_trunk,
    lane_count,
    plan_round,
    settle,
    within_room,
)
from .trace import Trace


def replay(schedule: Schedule, trace: Trace, stray: Sequence[float]) -> Iterator[tuple[Plan, Outcome]]:
    """The rounds of one request.

    A trace does not hold the tokens drafted past a rejection or past the end. `stray` gives their
    confidence, by position; it changes time and rollback, never what is committed.
    """
    ranks, confidences, length = trace.rank, trace.confidence, len(trace)
    signals = trace.signal if schedule.hrad else None
    position, carried, next_rejection = 1, 0, 0

    def confidence_at(at: int) -> float:
        return confidences[at] if at <= next_rejection and at < length else stray[at % len(stray)]

    while position < length:
        schedule = within_room(schedule, position, trace.room)
        if schedule.method == AR:
            carried, signals = 0, None
        next_rejection = max(next_rejection, position)
        while next_rejection < length and ranks[next_rejection] == 0:
            next_rejection += 1

        signal = signals[position - 1] if signals else USE_CONFIDENCE
        drafted = [confidence_at(at) for at in range(position, position + carried)]
        while (trunk := cut_trunk(schedule, signal, drafted)) == KEEP_DRAFTING:
            drafted.append(confidence_at(position + len(drafted)))
        lanes = lane_count(schedule, confidence_at(position + trunk))
        plan = plan_round(schedule, position, signal, carried, len(drafted), trunk, lanes)

        agreed = min(trunk, next_rejection - position)
        rank = ranks[position + agreed] if position + agreed < length else 0
        outcome = settle(plan, agreed, rank, length - position)
        yield plan, outcome
        position += outcome.committed
        carried = plan.lane_length - 1 if outcome.hit else 0
