"""What a round asks of each device, in time. Both executors put this on their clock."""

from typing import NamedTuple

from ..records.rounds import Outcome, RoundPlan, uses_draft
from .tables import Latency, Seconds, linear_until, look_up

NOTHING = Latency(0.0, 0.0)


class Work(NamedTuple):
    hrad: Latency
    rollback: Latency
    alone: Latency
    lanes: Latency
    target: Latency


class Settling(NamedTuple):
    """What a sampled round does after its barrier, to decide the token that follows the accepted ones."""

    tests: int  # of a branch point
    resamples: int


def work_of(plan: RoundPlan, seconds: Seconds, prompt_tokens: int, backlog: int, uses_hrad: bool) -> Work:
    """`backlog` is the number of committed tokens that the draft has yet to read."""
    context = prompt_tokens + plan.position
    hrad = rollback = alone = lanes = NOTHING
    if uses_draft(plan):
        rollback = Latency(seconds.rollback, seconds.rollback)
        hrad = Latency(seconds.hrad, seconds.hrad) if uses_hrad else NOTHING
    if plan.alone_steps:
        # A tree's later steps are costed at their mean width.
        size = 1 + plan.side_reads / max(1, plan.alone_steps - 1)
        alone = _draft_steps(seconds, backlog, size, plan.alone_steps, context)
    if plan.lane_steps:
        finds_branch_point = plan.lane_steps == plan.lane_length
        first_size = 1 if finds_branch_point else plan.lanes
        lanes = _draft_steps(seconds, first_size, plan.lanes, plan.lane_steps, context + plan.trunk)
    target = look_up(seconds.target, 1 + plan.trunk + plan.side_tokens, context)
    return Work(hrad, rollback, alone, lanes, target)


def settling_of(plan: RoundPlan, outcome: Outcome) -> Settling:
    tests = 1 if plan.lanes > 0 and outcome.committed > plan.trunk else 0
    return Settling(tests, (outcome.rejected and uses_draft(plan)) + outcome.siblings)


def settling_time(settling: Settling, seconds: Seconds) -> float:
    return settling.tests * seconds.accept_test + settling.resamples * seconds.resample


def backlog_after(plan: RoundPlan, outcome: Outcome) -> int:
    """A bonus token follows a draft token that the draft wrote but never read."""
    return 2 if plan.lanes == 0 and outcome.committed > plan.alone_steps else 1


def ar_duration(seconds: Seconds, prompt_tokens: int, tokens: int) -> float:
    """What `ar` takes for these tokens: a one-token pass each, with the draft stopped."""
    total, first, last = tokens * seconds.handoff, prompt_tokens + 1, prompt_tokens + tokens
    while first <= last:  # each straight stretch is a trapezoid
        end = linear_until(seconds.target, first, last)
        ends = 0.0
        for context in (first, end):
            ends += look_up(seconds.target, 1, context).alone
        total, first = total + (end - first + 1) * ends / 2, end + 1
    return total


def _draft_steps(seconds: Seconds, first_size: int, size: float, steps: int, context: int) -> Latency:
    later = look_up(seconds.draft, size, context)
    first = later if first_size == size else look_up(seconds.draft, first_size, context)
    return Latency(
        first.alone + (steps - 1) * later.alone, first.side_by_side + (steps - 1) * later.side_by_side
    )
