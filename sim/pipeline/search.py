"""Choose the settings that the user left out, by simulating the candidates on the compiled executor."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from ..acceptance.alpha_model import Acceptance, AlphaModel
from ..acceptance.recorded import Trace
from ..acceptance.request_set import RequestSet
from ..acceptance.statistics import recorded_shape
from ..costs.tables import Costs
from ..methods.base import MAX_GAMMA, Setting
from ..methods.lookahead import NARROW_LOOKAHEAD
from ..methods.lookup import MethodLike, method_named, parse_method
from ..methods.settings import Choices, Settings, in_order
from .cost_arrays import CostArrays
from .simulation import counts_of

SEARCH_TOKENS = 10_000
# Measured costs are a little noisy, so a climb looks past this many steps without gain.
_PATIENCE = 3
_CLIMBS = 4

Values = dict[str, Any]
Point = tuple[Any, ...]  # a value for each open setting


def best_settings(
    method: MethodLike,
    choices: Choices,
    costs: Costs,
    acceptance: Acceptance,
    seed: int = 0,
    like: Sequence[Trace] = (),
    tokens: int = SEARCH_TOKENS,
) -> Settings:
    """The fastest settings that agree with `choices`, found one setting at a time."""
    return search(parse_method(method), choices, costs, RequestSet(acceptance, tokens, seed, like))


def search(method: str, choices: Choices, costs: Costs, request_set: RequestSet) -> Settings:
    """`best_settings` on these requests. All candidates meet the same draws, so differences are real."""
    return search_each(method, choices, [CostArrays.of(costs)], request_set)[0]


def search_each(
    method: str, choices: Choices, costs: Sequence[CostArrays], request_set: RequestSet
) -> list[Settings]:
    """`search` at each of these costs. A candidate is played once, however many of the climbs reach it."""
    acceptance, traces = request_set.acceptance, request_set.traces
    drawn = isinstance(acceptance, AlphaModel)
    given = choices.for_method(method)
    given["hrad"] = given["hrad"] and (drawn or all(trace.signal for trace in traces))
    space, found = _Space(method, given), method_named(method)
    if found.replays_passes:
        # Its passes are recorded for one shape, and say nothing of another.
        recorded = recorded_shape(traces) or NARROW_LOOKAHEAD
        return [Settings(method=method, **choices.lookahead_shape_or(recorded)._asdict())] * len(costs)
    if not space.free:
        return [space.settings_at(())] * len(costs)
    from .compiled_executor import speedup_of  # numba is slow to import

    @lru_cache(None if len(costs) > 1 else 0)  # one climb never asks twice
    def play(point: Point) -> Any:
        return counts_of(space.settings_at(point), request_set, costs).without_order()

    def best_at(one: CostArrays) -> Settings:
        form = found.closed_form_is_exact and list(space.free) == ["gamma"] and found.closed_form
        if form and isinstance(acceptance, AlphaModel) and one.costs.is_unit:
            alpha, c = acceptance.alpha, one.costs.latency_ratio()
            gamma = max(range(1, MAX_GAMMA + 1), key=lambda gamma: round(form(alpha, gamma, c), 9))
            return space.settings_at((gamma,))
        # Where width and lanes cost time, another γ may pay only once the other settings have followed it.
        hops = len(one.costs.target.sizes) > 1
        return space.best(lambda point: speedup_of(play(point), one), hops)

    return list(map(best_at, costs))


def climb(method: str, given: Values, score: Callable[[Settings], float]) -> Settings:
    """The settings with the highest score, among those that fill in what `given` leaves as None."""
    space = _Space(method, given)
    return space.best(lambda point: score(space.settings_at(point))) if space.free else space.settings_at(())


class _Space:
    """The settings that fill in what `given` leaves as None."""

    def __init__(self, method: str, given: Values) -> None:
        self.method, self.given, self.declared = method, given, method_named(method).settings
        self.free = {name: self.declared[name] for name, value in given.items() if value is None}
        self.settings_at, self._in_order = cache(self._settings_at), cache(self._put_in_order)

    def best(self, score: Callable[[Point], float], hops: bool = False) -> Settings:
        scored, in_order = cache(score), self._in_order
        climber = _Climber(self.free, cache(lambda point: scored(in_order(point))))
        best = climber.best_of(map(climber.climb, climber.starts))
        if hops and "gamma" in self.free and len(self.free) > 1:
            best = climber.hop(best)
        return self.settings_at(in_order(best))

    def _put_in_order(self, point: Point) -> Point:
        values = in_order(self.declared, self._values_at(point), self.given)
        return tuple(values[name] for name in self.free)

    def _settings_at(self, point: Point) -> Settings:
        return Settings.checked(method=self.method, **self._values_at(point))

    def _values_at(self, point: Point) -> Values:
        return self.given | dict(zip(self.free, point, strict=True))


class _Climber(NamedTuple):
    free: dict[str, Setting]
    speedup: Callable[[Point], float]

    @property
    def starts(self) -> list[Point]:
        return list(zip(*(setting.starts for setting in self.free.values()), strict=True))

    def best_of(self, peaks: Iterable[Point]) -> Point:
        return max(peaks, key=lambda point: round(self.speedup(point), 9))

    def hop(self, point: Point) -> Point:
        """Go to a neighbouring γ, with the other settings at their best for it, while that gains."""
        gammas, axis = self.free["gamma"].candidates, list(self.free).index("gamma")
        while True:
            at, best = gammas.index(point[axis]), point
            for gamma in (*gammas[max(0, at - 1) : at], *gammas[at + 1 : at + 2]):
                starts = ((*one[:axis], gamma, *one[axis + 1 :]) for one in (point, *self.starts))
                best = self.best_of([best, *(self.climb(start, axis) for start in starts)])
            if best is point:
                return point
            point = best

    def climb(self, point: Point, fixed: int | None = None) -> Point:
        """Move each setting in turn while that gains, until none moves."""
        for _ in range(_CLIMBS):
            before = point
            for axis, setting in enumerate(self.free.values()):
                point = point if axis == fixed else self._move(point, axis, setting.candidates)
            if point == before:
                break
        return point

    def _move(self, point: Point, axis: int, candidates: Sequence[float]) -> Point:
        speedup, before, after = self.speedup, point[:axis], point[axis + 1 :]
        start, best = candidates.index(point[axis]), speedup(point)
        for direction in (candidates[:start][::-1], candidates[start + 1 :]):
            stale = 0
            for value in direction:
                # A tie goes to the smaller value, which does less work.
                margin, tried = -1e-9 if value < point[axis] else 1e-9, (*before, value, *after)
                if (gain := speedup(tried)) > best * (1 + margin):
                    point, best, stale = tried, gain, 0
                elif (stale := stale + 1) == _PATIENCE:
                    break
        return point
