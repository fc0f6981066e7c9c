"""Sums over round records. Every metric follows from them, whichever loop made the records."""

from collections.abc import Sequence
from typing import NamedTuple

from .rounds import Round, RoundPlan, Run, side_nodes, tested_tokens, uses_draft


class Totals(NamedTuple):
    rounds: int
    tokens: int
    accepted: int
    rejections: int
    misses: int
    tested: int
    drafted: int  # trunk tokens drafted alone, plus one lane's length for each round with lanes
    peak_kv_bytes: int
    duration: float
    target_busy: float
    draft_busy: float


NO_ROUNDS = Totals(0, 0, 0, 0, 0, 0, 0, 0, 0.0, 0.0, 0.0)


def totals_of(runs: Sequence[Run], kv_bytes: tuple[int, int]) -> Totals:
    totals = NO_ROUNDS
    for run in runs:
        end = run.tokens + 1
        for round_ in run.rounds:
            totals = add_round(totals, round_, run.prompt_tokens, end, kv_bytes)
    return totals


def add_round(
    totals: Totals, round_: Round, prompt_tokens: int, end: int, kv_bytes: tuple[int, int]
) -> Totals:
    """Nothing counts from output position `end` on. `kv_bytes` is per token, for the target and the draft."""
    plan, outcome, times = round_
    branch_point = plan.position + plan.trunk
    first_drafted = plan.position if plan.alone_steps else branch_point
    in_target, in_draft = cached_tokens(plan, prompt_tokens)
    return Totals(
        totals.rounds + 1,
        totals.tokens + outcome.committed,
        totals.accepted + outcome.accepted,
        totals.rejections + outcome.rejected + outcome.siblings,
        totals.misses + (outcome.rejected and not outcome.hit),
        totals.tested + min(tested_tokens(plan), end - plan.position) + side_nodes(plan),
        totals.drafted + max(0, min(branch_point + plan.lane_length, end) - first_drafted) + side_nodes(plan),
        max(totals.peak_kv_bytes, in_target * kv_bytes[0] + in_draft * kv_bytes[1]),
        totals.duration + (times.whole.end - times.whole.start),
        totals.target_busy + (times.target.end - times.target.start) + (times.hrad.end - times.hrad.start),
        totals.draft_busy + (times.alone.end - times.alone.start) + (times.lanes.end - times.lanes.start),
    )


def cached_tokens(plan: RoundPlan, prompt_tokens: int) -> tuple[int, int]:
    """Tokens in the target's cache and in the draft's at a round's barrier."""
    shared = prompt_tokens + plan.position + plan.trunk
    if not uses_draft(plan):
        return shared + plan.side_tokens, 0
    # The newest token of a trunk or lane is written but not yet read, so it has no cache entry.
    if plan.lanes:
        return shared, shared + plan.lanes * (plan.lane_length - 1)
    return shared + plan.side_tokens, prompt_tokens + plan.position + plan.alone_steps - 1 + plan.side_reads
