"""Every method's decisions, written once. The simulator and the engine both call these functions.

A round has three parts: the draft may work alone; the target verifies the trunk while the draft
extends lanes from the branch point; then tokens are committed. Nothing here knows tensors or clocks.
"""

from collections.abc import Sequence
from typing import NamedTuple

from .rounds import Outcome, Plan

METHODS = ("ar", "sps", "pearl", "specbranch")
AR, SPS, PEARL, SPECBRANCH = range(len(METHODS))

# H-RAD's signals, which are also its training labels: none, some or all of the next tokens get accepted.
ALL_REJECT, USE_CONFIDENCE, ALL_ACCEPT = range(3)

KEEP_DRAFTING = -1
MAX_LANES = 32


class Schedule(NamedTuple):
    """A method and its settings, as plain scalars."""

    method: int
    gamma: int
    k_max: int
    epsilon: float
    hrad: bool


TARGET_ALONE = Schedule(AR, 0, 0, 0.0, False)


def within_room(schedule: Schedule, position: int, room: int) -> Schedule:
    """The schedule for the round at output `position`, when both models can hold `room` output tokens."""
    reach = schedule.gamma if schedule.method == SPS else 2 * schedule.gamma - 1
    return schedule if position + reach <= room else TARGET_ALONE


def cut_trunk(schedule: Schedule, signal: int, confidences: Sequence[float]) -> int:
    """The trunk's length, or KEEP_DRAFTING if it takes another draft step to know.

    `confidences` has one entry for each position drafted past the committed text: a surviving lane
    after a hit, or else the steps taken so far in this round.
    """
    drafted = len(confidences)
    if schedule.method == AR or signal == ALL_REJECT:
        return 0
    if schedule.method == PEARL:
        return drafted
    longest = schedule.gamma if schedule.method == SPS else schedule.gamma - 1
    if schedule.method == SPECBRANCH and signal == USE_CONFIDENCE:
        for index in range(min(drafted, longest)):
            if confidences[index] <= schedule.epsilon:
                return index
    return longest if drafted >= longest else KEEP_DRAFTING


def has_lanes(schedule: Schedule) -> bool:
    return schedule.method in (PEARL, SPECBRANCH)


def lane_count(schedule: Schedule, confidence: float) -> int:
    """How many lanes fork at a branch point with this confidence."""
    if schedule.method == SPECBRANCH:
        # The nudge keeps 5 × (1 − 0.6) from flooring to 1.
        return max(1, int(schedule.k_max * (1 - confidence) + 1e-9))
    return 1 if schedule.method == PEARL else 0


def plan_round(
    schedule: Schedule, position: int, signal: int, carried: int, drafted: int, trunk: int, lanes: int
) -> Plan:
    """The work of a round that inherited `carried` draft tokens and held `drafted` when the pass began."""
    lane_length = schedule.gamma if lanes else 0
    knows_branch_point = drafted > trunk
    lane_steps = lane_length - 1 if lanes and knows_branch_point else lane_length
    return Plan(position, signal, trunk, drafted - carried, lanes, lane_length, lane_steps)


def settle(plan: Plan, agreed: int, rank: int, remaining: int) -> Outcome:
    """What a round commits.

    The target accepted the first `agreed` trunk tokens, then emitted a token of this `rank` among the
    draft's choices (0 is the draft's own sample). The request ends after `remaining` more tokens.
    """
    if agreed >= remaining:
        return Outcome(remaining, remaining, False, False)
    if agreed < plan.trunk:
        return Outcome(agreed, agreed + 1, True, False)
    if plan.lanes == 0:
        return Outcome(agreed, agreed + 1, False, False)
    return Outcome(agreed + (rank == 0), agreed + 1, rank > 0, rank < plan.lanes)
