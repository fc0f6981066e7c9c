"""Call a user's decisions once in Python. Compiled code could not say where a mistake in them lies."""

import traceback
from functools import lru_cache
from numbers import Real
from pathlib import Path
from typing import Any

from ..support.errors import InputError
from .base import KEEP_DRAFTING, MAX_LANES, USE_CONFIDENCE, Method

_CONFIDENCE = 0.9
_DEEPEST = 32  # so that a long draft is not slow to check


def rehearse(schedule: Method) -> None:
    _rehearse(type(schedule), tuple(vars(schedule).items()))  # type: ignore[arg-type]


@lru_cache(maxsize=4096)
def _rehearse(method: type[Method], values: tuple[tuple[str, Any], ...]) -> None:
    schedule = method(**dict(values))
    depths = range(1, min(schedule.gamma, _DEEPEST) + 1)
    if schedule.grows_tree:
        if (widest := max(_asked(schedule, "level_width", depth) for depth in depths)) >= MAX_LANES + 1:
            raise InputError(
                f"{method.name}'s level_width gave {widest:g}. A level has at most {MAX_LANES} nodes."
            )
        if _asked(schedule, "node_score", _CONFIDENCE, 1, 0) < 0:
            raise InputError(
                f"{method.name}'s node_score is below 0 for a likely node. Only scores above 0 are kept."
            )
        return
    for drafted in (0, *depths[: schedule.gamma - schedule.has_lanes]):
        shown = [_CONFIDENCE] * drafted, [1 - _CONFIDENCE] * drafted
        if _asked(schedule, "trunk_length", *shown, USE_CONFIDENCE) != KEEP_DRAFTING:
            break
    if schedule.has_lanes:
        _asked(schedule, "lane_count", _CONFIDENCE)


def _asked(schedule: Method, decision: str, *arguments: Any) -> Any:
    call = f"{schedule.name}'s {decision}({', '.join(map(repr, arguments))})"
    try:
        answer = getattr(schedule, decision)(*arguments)
    except Exception as error:  # it is the user's code
        frames = traceback.extract_tb(error.__traceback__)[1:]
        place = f" at {Path(frames[0].filename).name}, line {frames[0].lineno}" if frames else ""
        raise InputError(f"{call} failed{place}: {type(error).__name__}: {error}") from error
    if not isinstance(answer, Real) or isinstance(answer, bool):
        wanted = "a number of tokens, or KEEP_DRAFTING" if decision == "trunk_length" else "a number"
        raise InputError(f"{call} gave {answer!r:.40}, and should give {wanted}.")
    return answer
