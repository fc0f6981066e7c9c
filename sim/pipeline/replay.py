"""Play a schedule on given acceptance. Rounds end at a barrier, so time never decides what they commit."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..acceptance.request_set import STRAYS, Columns
from ..methods.base import KEEP_DRAFTING, USE_CONFIDENCE, Method
from ..methods.lanes import lane_count
from ..methods.levels import (
    CONFIDENCE,
    PARENT,
    RANK,
    VERIFIED,
    grow_level,
    plan_tree,
    prune,
    settle_tree,
    tree_dimensions,
)
from ..methods.lookahead import plan_lookahead
from ..methods.rules import cut_trunk, fits, plan_round, settle
from ..records.rounds import Outcome, RoundPlan


class Scratch(NamedTuple):
    """Room for a round, since compiled code allocates nothing."""

    confidences: Any
    entropies: Any
    tree: Any

    def as_lists(self) -> "Scratch":
        return Scratch(*(part.tolist() for part in self))


def scratch_for(schedule: Method) -> Scratch:
    return Scratch(
        np.zeros(schedule.gamma + 1), np.zeros(schedule.gamma + 1), np.zeros(tree_dimensions(schedule))
    )


def replay(schedule: Method, columns: Columns, request: int) -> Iterator[tuple[RoundPlan, Outcome]]:
    """The rounds of one request."""
    scratch, position, carried = scratch_for(schedule).as_lists(), 1, 0
    while position < columns.starts[request + 1] - columns.starts[request]:
        plan, outcome = next_round(schedule, columns, request, position, carried, scratch)
        yield plan, outcome
        position += outcome.committed
        carried = carried_over(plan, outcome)


def carried_over(plan: RoundPlan, outcome: Outcome) -> int:
    """The draft tokens that the next round inherits: a surviving lane, past its head."""
    return plan.lane_length - 1 if outcome.hit else 0


def next_round(
    schedule: Method,
    columns: Columns,
    request: int,
    position: int,
    carried: int,
    scratch: Scratch,
) -> tuple[RoundPlan, Outcome]:
    """The round at `position`."""
    first, end = columns.starts[request] + position, columns.starts[request + 1]
    if schedule.replays_passes:
        guessed, side_tokens, accepted = (
            columns.passes[first][0],
            columns.passes[first][1],
            columns.passes[first][2],
        )
        plan = plan_lookahead(position, guessed, side_tokens)
        return plan, settle(plan, accepted, False, False, end - first)
    if not schedule.uses_draft or not fits(schedule, position, columns.room[request]):
        return RoundPlan(position, USE_CONFIDENCE, 0, 0, 0, 0, 0, 0, 0), Outcome(0, 1, False, False, 0)
    if schedule.grows_tree:
        return _tree_round(schedule, columns, position, first, end, scratch.tree)

    confidences, entropies = scratch.confidences, scratch.entropies
    signal = columns.signal[first - 1] if schedule.hrad else USE_CONFIDENCE
    run = 0  # of accepted positions, as far as this round can test
    while run < schedule.gamma and first + run < end and columns.rank[first + run] == 0:
        run += 1

    # One call site for each function, since each is inlined and so adds to the time that compiling takes.
    drafted, trunk = -1, KEEP_DRAFTING
    while trunk == KEEP_DRAFTING:
        drafted += 1
        confidences[drafted], entropies[drafted] = _draft_step(columns, first, drafted, run, end)
        if drafted >= carried:
            trunk = cut_trunk(schedule, signal, confidences[:drafted], entropies[:drafted])
    lanes = lane_count(schedule, confidences[trunk])
    plan = plan_round(schedule, position, signal, carried, drafted, trunk, lanes)

    agreed = min(trunk, run)
    rank = columns.rank[first + agreed] if first + agreed < end else 0
    heads_a_lane = lanes > 0 and bool(
        schedule.has_lane(columns.odds, confidences[: trunk + 1], agreed, rank, lanes)
    )
    return plan, settle(plan, agreed, rank == 0, heads_a_lane, end - first)


def _tree_round(
    schedule: Method, columns: Columns, position: int, first: int, end: int, tree: Any
) -> tuple[RoundPlan, Outcome]:
    """A trace knows the nodes on the text's path. The others compete with them, at drawn confidences."""
    steps, level, grown, on_path = 0, 0, 1, 0
    while steps < schedule.gamma and level < grown:
        at = min(first + steps, end - 1)
        strays = columns.strays[columns.stray_row[at] if len(columns.stray_row) else 0]
        # Any start will do that differs from round to round.
        start = 61 * (position + steps) + int(columns.confidence[at] * 2**20)
        for node in range(level, grown):
            tree[CONFIDENCE][node] = strays[(start + node) % STRAYS]
        is_followed = on_path >= level and first + steps < end
        if is_followed:
            tree[CONFIDENCE][on_path] = columns.confidence[at]
        steps += 1
        level, grown = grown, grow_level(schedule, columns.odds, tree, steps, level, grown)
        for node in range(level, grown if is_followed else level):
            if tree[PARENT][node] == on_path and tree[RANK][node] == columns.rank[at]:
                on_path = node
                break
    prune(schedule, tree, grown)
    reached = on_path
    while not tree[VERIFIED][reached]:
        reached = int(tree[PARENT][reached])
    return plan_tree(position, tree, steps, level, grown), settle_tree(tree, grown, reached, end - first)


def _draft_step(columns: Columns, first: int, offset: int, run: int, end: int) -> tuple[float, float]:
    """Confidence and entropy. A trace lacks those past a rejection or past the end, so others stand in."""
    at = first + offset
    if offset > run or at >= end:
        positions = len(columns.stand_in)
        at = columns.stand_in[at if at < positions else at % positions]  # a division is slow
    return columns.confidence[at], columns.entropy[at]
