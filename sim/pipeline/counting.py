"""Play a schedule once, and count its rounds by shape: all that a round's time depends on.

No decision is told a time or a cost, so the same counts serve any costs.
"""

from typing import Any, NamedTuple

import numpy as np

from ..acceptance.request_set import Columns
from ..costs.rounds import Settling, backlog_after, settling_of
from ..methods.base import USE_CONFIDENCE, Method
from ..methods.table import BUILT_IN
from ..records.rounds import IDLE, Round, RoundPlan, Times
from ..records.totals import NO_ROUNDS, Totals, add_round
from ..support.jit import compile_cached, compiled
from .compiling import obstacle
from .dispatch import packed
from .replay import Scratch, carried_over, next_round, scratch_for

_FIELDS = 11  # of a shape. Its row then has its count
_UNTIMED = Times(IDLE, IDLE, IDLE, IDLE, IDLE, IDLE)
_MIXER = 0x2545F4914F6CDD1D


class RoundCounts(NamedTuple):
    totals: Totals  # without times and bytes, which follow from the costs
    shapes: np.ndarray  # a row for each, which `shape_in` reads
    columns: Columns
    uses_hrad: bool
    order: np.ndarray  # [rounds]: each one's row
    committed: np.ndarray  # [rounds]

    def without_order(self) -> "RoundCounts":
        """Small enough for a search to keep hundreds."""
        return RoundCounts(*self[:-2], np.empty(0, np.intp), np.empty(0))


def count_rounds(schedule: Method, columns: Columns, by_context: bool) -> RoundCounts:
    """`by_context` tells rounds apart by the length of their text, for costs that depend on it."""
    most_rounds = int(columns.starts[-1])
    # A hash table of rows. It is never more than three quarters full, and seldom more than a tenth.
    slots = np.zeros(1 << (4 * most_rounds // 3).bit_length(), np.int32)
    shapes = np.empty((most_rounds, _FIELDS + 1), np.int32)
    order, committed = np.empty(most_rounds, np.intp), np.empty(most_rounds)
    scratch, outputs = scratch_for(schedule), (slots, shapes, order, committed)
    if obstacle(schedule):
        totals, found = _count(schedule, columns.as_lists(), scratch.as_lists(), by_context, *outputs)
    else:
        kernel = _built_in_kernel if schedule.name in BUILT_IN else _own_kernel
        totals, found = kernel(packed(schedule), columns, scratch, by_context, *outputs)
    rounds = totals.rounds
    return RoundCounts(
        totals, shapes[:found].copy(), columns, schedule.hrad, order[:rounds], committed[:rounds]
    )


def shape_in(row: Any) -> tuple[RoundPlan, int, Settling, int]:
    """Its plan, the draft's backlog, its settling and its count. The plan's position includes the prompt."""
    plan = RoundPlan(row[0], USE_CONFIDENCE, row[1], row[2], row[3], row[4], row[5], row[6], row[7])
    return plan, row[8], Settling(row[9], row[10]), row[_FIELDS]


def _shape_of(plan: RoundPlan, context: int, backlog: int, settling: Settling) -> tuple[int, ...]:
    return (
        context,
        plan.trunk,
        plan.alone_steps,
        plan.lanes,
        plan.lane_length,
        plan.lane_steps,
        plan.side_tokens,
        plan.side_reads,
        backlog,
        settling.tests,
        settling.resamples,
    )


def _count(
    schedule: Method,
    columns: Columns,
    scratch: Scratch,
    by_context: bool,
    slots: Any,
    shapes: Any,
    order: Any,
    committed: Any,
) -> tuple[Totals, int]:
    """Also the number of shapes."""
    totals, found = NO_ROUNDS, 0
    for request in range(len(columns.room)):
        length = columns.starts[request + 1] - columns.starts[request]
        position, carried, backlog = 1, 0, 1
        while position < length:
            plan, outcome = next_round(schedule, columns, request, position, carried, scratch)
            context = columns.prompt_tokens[request] + position if by_context else 1
            row = _row_of(_shape_of(plan, context, backlog, settling_of(plan, outcome)), slots, shapes, found)
            shapes[row, _FIELDS] += 1
            found = max(found, row + 1)
            order[totals.rounds], committed[totals.rounds] = row, outcome.committed
            totals = add_round(totals, Round(plan, outcome, _UNTIMED), 0, length, (0, 0))
            position += outcome.committed
            carried, backlog = carried_over(plan, outcome), backlog_after(plan, outcome)
    return totals, found


def _row_of(shape: tuple[int, ...], slots: Any, shapes: Any, unused: int) -> int:
    """A new shape takes the `unused` row. A slot holds a row's number plus 1, or 0 while it is free."""
    key = 0
    for index in range(_FIELDS):
        key = 33 * key + shape[index]
    slot = (key * _MIXER >> 32) & (len(slots) - 1)
    while slots[slot]:
        row, difference = int(slots[slot]) - 1, 0
        for index in range(_FIELDS):
            difference |= shapes[row, index] ^ shape[index]
        if not difference:
            return row
        slot = (slot + 1) & (len(slots) - 1)
    for index in range(_FIELDS):
        shapes[unused, index] = shape[index]
    slots[slot], shapes[unused, _FIELDS] = unused + 1, 0
    return unused


# The code on disk is kept for as long as the simulator's files stay the same, so it cannot hold a user's.
_built_in_kernel, _own_kernel = compile_cached(_count), compiled(_count)
