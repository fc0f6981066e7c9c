"""Where lanes go. The simulator asks a method about one outcome, and the engine about them all.

An outcome (j, r) is "j trunk tokens are accepted, and the next emitted token has rank r among the draft's
choices". Rank 0 is the draft's own sample, which can be the emitted token only after the whole trunk.
"""

from collections.abc import Sequence

from ..support.errors import InputError
from .base import MAX_LANES, Method, RankOdds, level_width

BANDS = 10


def band_of(confidence: float) -> int:
    """The row of `RankOdds` for this confidence."""
    return min(int(confidence * BANDS), BANDS - 1)


def lane_count(schedule: Method, confidence: float) -> int:
    return min(max(1, int(schedule.lane_count(confidence))), MAX_LANES) if schedule.has_lanes else 0


def most_lanes(schedule: Method) -> int:
    """The most tokens of one request in a draft step."""
    if schedule.grows_tree:
        return max((level_width(schedule, depth) for depth in range(1, schedule.gamma)), default=1)
    return max(lane_count(schedule, max(1e-12, band / BANDS)) for band in range(BANDS + 1))


def lane_outcomes(
    schedule: Method, odds: RankOdds, confidences: Sequence[float], lanes: int
) -> list[tuple[int, int]]:
    """The outcomes that get a lane. `confidences` covers the trunk and the branch point."""
    chosen = []
    for agreed in range(len(confidences)):
        for rank in range(0 if agreed == len(confidences) - 1 else 1, MAX_LANES):
            if schedule.has_lane(odds, confidences, agreed, rank, lanes):
                chosen.append((agreed, rank))
            elif rank > 0:
                break
    if len(chosen) != lanes:
        raise InputError(
            f"{schedule.name}'s has_lane chose {len(chosen)} outcomes, and its lane_count gave {lanes}. "
            "The simulator would price other lanes than the engine runs, so make the two agree."
        )
    return chosen
