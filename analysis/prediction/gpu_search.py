"""Search γ, the lanes, and what follows a miss."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from ...sim.methods.base import Method
from ...sim.methods.settings import Choices
from ...sim.serving.deployment import OnMiss
from ..estimate.candidates import gammas_of
from ..scenario.scenario import Speculation

Values = dict[str, Any]

_LANE_SETTINGS = ("lanes", "k_max")
_LANES = (1, 2, 4, 8, 16)
_START = 4
_CLIMBS = 2


def open_values(
    method: type[Method],
    speculation: Speculation,
    choices: Choices,
    on_miss: OnMiss | None,
    concurrency: int,
) -> dict[str, Sequence[Any]]:
    """The candidates of each setting, rising. One that the user fixed has one."""
    if speculation.drafter is None:
        return {}
    given = choices.keywords
    bounded = [name for name, one in method.settings.items() if one.below]
    least = 1 + max((given.get(name) or 0 for name in bounded), default=0)
    gammas = [one for one in gammas_of(method, speculation) if one >= least]
    found: dict[str, Sequence[Any]] = {"gamma": [choices.gamma] if choices.gamma else gammas or [least]}
    for name, setting in method.settings.items():
        if name in _LANE_SETTINGS:
            # A tree with one lane is plain speculation.
            lanes = [one for one in _LANES if one in setting.candidates and one > method.grows_tree]
            found[name] = [given[name]] if given[name] else lanes or setting.candidates
        elif name not in (*method.assumed, "gamma") and setting.default is None:  # of a user's own method
            found[name] = setting.candidates if given.get(name) is None else [given[name]]
    if method.in_a_batch is not Method.in_a_batch:
        # For one request, redrafting only sets the trunk after a miss, where the method has such a setting.
        matters = concurrency > 1 or any(given.get(name) is None for name in bounded)
        found["on_miss"] = [on_miss] if on_miss else ["skip", "redraft"] if matters else [None]
    return found


def best_values(candidates: dict[str, Sequence[Any]], speed: Callable[[Values], float]) -> Values:
    """Move one setting at a time while that gains. The best γ depends on `on_miss`, so each gets a climb."""

    @cache
    def speed_at(*values: Any) -> float:
        return speed(dict(zip(candidates, values, strict=True)))

    def speed_of(values: Values) -> float:
        return speed_at(*values.values())

    def climb(values: Values) -> Values:
        for name in [name for name in candidates if name != "on_miss"] * _CLIMBS:
            options = candidates[name]
            at = options.index(values[name])
            for direction in (options[:at][::-1], options[at + 1 :]):
                for value in direction:
                    gain = speed_of(values | {name: value}) - speed_of(values)
                    if gain < 0:
                        break
                    if gain:  # two values may come to the same, and the next one gain
                        values = values | {name: value}
                if values[name] != options[at]:
                    break
        return values

    start = {name: _START if _START in some else some[len(some) // 2] for name, some in candidates.items()}
    starts = [start | {"on_miss": one} for one in candidates.get("on_miss", ())] or [start]
    peaks = [climb(one) for one in starts]
    return max(peaks, key=speed_of) if len(peaks) > 1 else peaks[0]
