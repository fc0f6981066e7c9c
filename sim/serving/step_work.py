"""The work in one step of a replica, and the time that it takes. Nothing else counts a step's work.

The simulator adds requests one by one. `mean_step` adds a `count` of equal ones, which may be a fraction.
"""

from typing import Any, NamedTuple

import numpy as np

from ..costs.steps import PassCost, StepCosts, overlapped, pass_time, width_time, with_attention
from ..records.rounds import RoundPlan

FIELDS = 6
TOKENS, CACHED, PAIRS, REQUESTS, PREFILLED, OUTPUTS = range(FIELDS)
_WIDTH = np.dtype([(name, np.float64) for name in ("tokens", "requests", "evenness", "seconds")])


class StepWork(NamedTuple):
    """Each row holds the fields above. The first five are `pass_time`'s."""

    target: Any
    # [γ + 1, fields]: row n sums the requests that take n draft steps. Row 0 is what the first step adds.
    alone: Any
    beside: Any


def empty_work(gamma: int) -> StepWork:
    return StepWork(np.zeros(FIELDS), np.zeros((gamma + 1, FIELDS)), np.zeros((gamma + 1, FIELDS)))


def tokens_in(work: StepWork) -> float:
    return work.target[TOKENS]


def rows_to_keep(gamma: int) -> int:
    return 1 + 2 * (gamma + 1)


def keep_work(work: StepWork, kept: Any, more_cached: float) -> None:
    """Copy the work, for steps that repeat it. Over those the cache has `more_cached` tokens on average."""
    work.target[CACHED] += more_cached
    for field in range(FIELDS):
        kept[0, field] = work.target[field]
        for row in range(len(work.alone)):
            kept[1 + 2 * row, field] = work.alone[row, field]
            kept[2 + 2 * row, field] = work.beside[row, field]


def restore_work(work: StepWork, kept: Any) -> None:
    for field in range(FIELDS):
        work.target[field] = kept[0, field]
        for row in range(len(work.alone)):
            work.alone[row, field] = kept[1 + 2 * row, field]
            work.beside[row, field] = kept[2 + 2 * row, field]


def keep_slowest(work: StepWork, slowest: StepWork) -> None:
    """Ranks meet in every layer, so each kind of work takes as long as on the rank that has most of it.

    `work` is cleared for the next rank.
    """
    _keep_most(work.target, slowest.target)
    for row in range(len(work.alone)):
        _keep_most(work.alone[row], slowest.alone[row])


def _keep_most(row: Any, most: Any) -> None:
    for field in range(FIELDS):
        most[field], row[field] = max(most[field], row[field]), 0


def round_width(costs: StepCosts, plan: RoundPlan) -> float:
    """Its tokens in the target's pass."""
    return 1 + plan.trunk * costs.verified_share + plan.side_tokens


def add_round(work: StepWork, costs: StepCosts, plan: RoundPlan, context: float, count: float) -> None:
    width = round_width(costs, plan)
    _add(work.target, count, width, context, (width - 1) * context * costs.verified_pairs)
    work.target[OUTPUTS] += count * width
    if plan.alone_steps and costs.drafts_at_once:
        _add(work.alone[1], count, 1 + plan.alone_steps, context, 0.0)
    elif plan.alone_steps:
        # A tree's first step reads its root alone, and the others are costed at their mean width.
        wider = plan.side_reads / max(1, plan.alone_steps - 1)
        _add(work.alone[plan.alone_steps], count, costs.draft_width + wider, context, wider * context)
        work.alone[plan.alone_steps, REQUESTS] += count * wider  # each node has its own logits
        work.alone[0, TOKENS] -= count * wider
        work.alone[0, TOKENS] += count * plan.trunk if costs.draft_rereads else 0
    if plan.lane_steps:
        _add(work.beside[plan.lane_steps], count, plan.lanes, context, (plan.lanes - 1) * context)
        work.beside[plan.lane_steps, REQUESTS] += count * (plan.lanes - 1)  # each lane has its own logits
        if plan.lane_steps == plan.lane_length:  # the first step finds the branch point
            work.beside[0, TOKENS] -= count * (plan.lanes - 1)


def add_upkeep(work: StepWork, costs: StepCosts, context: float, count: float) -> None:
    """A draft that is off reads the newest token. One that drafts at once need only store it."""
    if not costs.drafts_at_once:
        _add(work.alone[1], count, 1, context, 0.0)


def add_catching_up(work: StepWork, tokens: int, context: int) -> None:
    """A round's first draft step also reads the text that the draft has missed."""
    work.alone[0, TOKENS] += tokens
    work.alone[0, PREFILLED] += tokens
    work.alone[0, PAIRS] += tokens * (context - tokens / 2)


def add_prefill(
    work: StepWork,
    costs: StepCosts,
    has_lanes: bool,
    draft_steps: int,
    tokens: float,
    cached: float,
    count: float,
) -> None:
    """With no `draft_steps`, the draft does not read the chunk."""
    pairs = tokens * (cached + tokens / 2)
    _add(work.target, count, tokens, cached, pairs)
    work.target[PREFILLED] += count * tokens
    work.target[OUTPUTS] += count
    if draft_steps:
        beside = has_lanes or costs.prefills_beside
        rows = work.beside if beside else work.alone
        # vLLM drafts at the end of a step, so the first token waits for a trunk too.
        steps = 1 if beside or costs.drafts_at_once else draft_steps
        _add(rows[steps], count, 1, cached + tokens, 0.0)
        rows[0, TOKENS] += count * (tokens - 1)
        rows[0, PREFILLED] += count * (tokens - 1)
        rows[0, PAIRS] += count * pairs


def no_widths_known(most_requests: int) -> Any:
    """[requests, kind of pass]: the last such pass that read no prompt, and its `width_time`."""
    return np.zeros((most_requests + 1, 3), _WIDTH)


def take_times(
    work: StepWork, costs: StepCosts, evenness: float = 1.0, known: Any = None
) -> tuple[float, float, float]:
    """The time of the step, of the target in it and of the draft. The work is cleared for the next step."""
    row = work.target
    target = _pass_time(
        costs.target, row[TOKENS], row[CACHED], row[PAIRS], row[REQUESTS], row[PREFILLED], evenness, known, 0
    )
    target += costs.per_output * row[OUTPUTS]
    prefills = row[PREFILLED] > 0
    _clear(row)
    alone = _take_steps(work.alone, costs.draft, evenness, known)
    beside = _take_steps(work.beside, costs.draft, evenness, known)
    overhead = costs.per_round if alone or beside else 0.0
    return overhead + alone + overlapped(costs, target, beside, prefills), target, alone + beside


def _take_steps(rows: Any, cost: PassCost, evenness: float, known: Any) -> float:
    total = tokens = cached = pairs = requests = prefilled = step = 0.0
    for index in range(len(rows) - 1, 0, -1):
        row = rows[index]
        if row[TOKENS] or index == 1:
            tokens, cached, pairs = tokens + row[TOKENS], cached + row[CACHED], pairs + row[PAIRS]
            requests += row[REQUESTS]
            if index == 1:
                tokens, pairs, prefilled = (
                    tokens + rows[0, TOKENS],
                    pairs + rows[0, PAIRS],
                    rows[0, PREFILLED],
                )
            step = _pass_time(
                cost, tokens, cached, pairs, requests, prefilled, evenness, known, min(index, 2)
            )
            _clear(row)
        total += step
    _clear(rows[0])
    return total


def _pass_time(
    cost: PassCost,
    tokens: float,
    cached: float,
    pairs: float,
    requests: float,
    prefilled: float,
    evenness: float,
    known: Any,
    kind: int,
) -> float:
    """A run has few widths, and their powers would take much of its time."""
    if known is None or prefilled or not tokens:
        return pass_time(cost, tokens, cached, pairs, requests, prefilled, evenness)
    last = known[min(int(requests), len(known) - 1), kind]
    if last["tokens"] != tokens or last["requests"] != requests or last["evenness"] != evenness:
        last["tokens"], last["requests"], last["evenness"] = tokens, requests, evenness
        last["seconds"] = width_time(cost, tokens, requests, 0.0, evenness)
    return with_attention(cost, last["seconds"], tokens, cached, pairs, requests, 0.0)


def _add(row: Any, count: float, tokens: float, cached: float, pairs: float) -> None:
    row[TOKENS] += count * tokens
    row[CACHED] += count * cached
    row[PAIRS] += count * pairs
    row[REQUESTS] += count


def _clear(row: Any) -> None:
    for index in range(FIELDS):
        row[index] = 0
