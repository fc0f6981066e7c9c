"""What every method's round has in common. Both executors, the serving simulator and the engine call this.

A round has three parts: the draft may work alone; the target verifies the trunk while the draft extends
lanes; then tokens are committed. Nothing here knows tensors or clocks.
"""

from collections.abc import Sequence

from ..records.rounds import Outcome, RoundPlan
from ..support.errors import InputError
from .base import ALL_REJECT, KEEP_DRAFTING, USE_CONFIDENCE, Method

_BAD_TRUNK = "A method's trunk_length should return KEEP_DRAFTING, or 0 to the number of drafted tokens."


def fits(schedule: Method, position: int, room: int) -> bool:
    """Whether the models can hold the round at output `position`. Once they cannot, `ar` goes on."""
    return position + schedule.reach <= room


def batch_signal(carried: int) -> int:
    """What stands in for H-RAD in a batch that never waits for one request's draft."""
    return USE_CONFIDENCE if carried else ALL_REJECT


def cut_trunk(schedule: Method, signal: int, confidences: Sequence[float], entropies: Sequence[float]) -> int:
    """The trunk's length, or KEEP_DRAFTING if it takes another draft step to know."""
    if not schedule.uses_draft:  # even if a lane survived the round before
        return 0
    drafted, trunk = len(confidences), schedule.trunk_length(confidences, entropies, signal)
    if trunk == KEEP_DRAFTING:
        # With lanes, the γ-th token is the branch point.
        return drafted if drafted + schedule.has_lanes >= schedule.gamma else KEEP_DRAFTING
    if trunk is None or not 0 <= trunk <= drafted:
        raise InputError(_BAD_TRUNK)
    return int(trunk)


def certain_steps(schedule: Method, signal: int) -> int:
    """The draft steps alone that `cut_trunk` asks for whatever they show. Nobody need read them meanwhile."""
    if schedule.stops_early(signal):
        return 0
    sure, calm = [1.0] * schedule.gamma, [0.0] * schedule.gamma
    return next(
        steps
        for steps in range(schedule.gamma + 1)
        if cut_trunk(schedule, signal, sure[:steps], calm[:steps]) != KEEP_DRAFTING
    )


def plan_round(
    schedule: Method, position: int, signal: int, carried: int, drafted: int, trunk: int, lanes: int
) -> RoundPlan:
    """The work of a round that inherited `carried` draft tokens and held `drafted` when the pass began."""
    lane_length = schedule.gamma if lanes else 0
    knows_branch_point = drafted > trunk
    lane_steps = lane_length - 1 if lanes and knows_branch_point else lane_length
    return RoundPlan(position, signal, trunk, drafted - carried, lanes, lane_length, lane_steps, 0, 0)


def is_biased(plan: RoundPlan) -> bool:
    """Whether a sampled round dropped a token unverified, after reading a later one that depends on it."""
    return plan.lanes == 0 and plan.alone_steps > plan.trunk + 1


def settle(plan: RoundPlan, agreed: int, is_own_sample: bool, heads_a_lane: bool, remaining: int) -> Outcome:
    """What a round commits.

    The target accepted the first `agreed` trunk tokens, and then emitted a token that may be the draft's
    own sample and may head a lane. The request ends after `remaining` more tokens.
    """
    if agreed >= remaining:
        return Outcome(remaining, remaining, False, False, 0)
    if agreed < plan.trunk:
        return Outcome(agreed, agreed + 1, True, heads_a_lane, 0)
    if plan.lanes == 0:
        return Outcome(agreed, agreed + 1, False, False, 0)
    return Outcome(agreed + is_own_sample, agreed + 1, not is_own_sample, heads_a_lane, 0)
