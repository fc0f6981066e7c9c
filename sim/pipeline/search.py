"""Choose the settings that the user left out, by simulating the candidates on the compiled executor."""

from collections.abc import Callable, Iterable, Sequence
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
from .simulation import execute

SEARCH_TOKENS = 10_000
# Measured costs are a little noisy, so a climb looks past this many steps without gain.
_PATIENCE = 3
_CLIMBS = 4

Values = dict[str, Any]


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
    acceptance, traces = request_set.acceptance, request_set.traces
    drawn = isinstance(acceptance, AlphaModel)
    given = choices.for_method(method)
    given["hrad"] = given["hrad"] and (drawn or all(trace.signal for trace in traces))
    free = [name for name, value in given.items() if value is None]
    found = method_named(method)
    if found.replays_passes:
        # Its passes are recorded for one shape, and say nothing of another.
        recorded = recorded_shape(traces) or NARROW_LOOKAHEAD
        return Settings(method=method, **choices.lookahead_shape_or(recorded)._asdict())
    if (
        found.closed_form
        and found.closed_form_is_exact
        and free == ["gamma"]
        and isinstance(acceptance, AlphaModel)
        and costs.is_unit
    ):
        form, alpha, c = found.closed_form, acceptance.alpha, costs.latency_ratio()
        gamma = max(range(1, MAX_GAMMA + 1), key=lambda gamma: round(form(alpha, gamma, c), 9))
        return Settings.checked(method=method, **given | {"gamma": gamma})
    # Where width and lanes cost time, another γ may pay only once the other settings have followed it.
    hops = len(costs.target.sizes) > 1
    return climb(method, given, lambda settings: execute(settings, costs, request_set).speedup, hops)


def climb(method: str, given: Values, score: Callable[[Settings], float], hops: bool = False) -> Settings:
    """The settings with the highest score, among those that fill in what `given` leaves as None."""
    found, free = method_named(method), [name for name, value in given.items() if value is None]
    if not free:
        return Settings.checked(method=method, **given)

    def settings_at(values: Values) -> Settings:
        return Settings.checked(method=method, **in_order(found.settings, given | values, given))

    known: dict[Settings, float] = {}

    def speedup(values: Values) -> float:
        settings = settings_at(values)
        if settings not in known:
            known[settings] = score(settings)
        return known[settings]

    climber = _Climber({name: found.settings[name] for name in free}, speedup)
    best = climber.best_of(map(climber.climb, climber.starts))
    if hops and "gamma" in free and len(free) > 1:
        best = climber.hop(best)
    return settings_at(best)


class _Climber(NamedTuple):
    free: dict[str, Setting]
    speedup: Callable[[Values], float]

    @property
    def starts(self) -> list[Values]:
        return [{name: setting.starts[index] for name, setting in self.free.items()} for index in range(2)]

    def best_of(self, peaks: Iterable[Values]) -> Values:
        return max(peaks, key=lambda values: round(self.speedup(values), 9))

    def hop(self, values: Values) -> Values:
        """Go to a neighbouring γ, with the other settings at their best for it, while that gains."""
        gammas = self.free["gamma"].candidates
        while True:
            at, best = gammas.index(values["gamma"]), values
            for gamma in (*gammas[max(0, at - 1) : at], *gammas[at + 1 : at + 2]):
                peaks = (self.climb(start | {"gamma": gamma}, "gamma") for start in (values, *self.starts))
                best = self.best_of([best, *peaks])
            if best is values:
                return values
            values = best

    def climb(self, values: Values, fixed: str = "") -> Values:
        """Move each setting in turn while that gains, until none moves."""
        for _ in range(_CLIMBS):
            before = values
            for name in values:
                values = values if name == fixed else self._move(values, name)
            if values == before:
                break
        return values

    def _move(self, values: Values, name: str) -> Values:
        candidates = self.free[name].candidates
        start, best = candidates.index(values[name]), self.speedup(values)
        for direction in (candidates[:start][::-1], candidates[start + 1 :]):
            stale = 0
            for value in direction:
                # A tie goes to the smaller value, which does less work.
                margin = -1e-9 if value < values[name] else 1e-9
                if (gain := self.speedup(values | {name: value})) > best * (1 + margin):
                    values, best, stale = values | {name: value}, gain, 0
                elif (stale := stale + 1) == _PATIENCE:
                    break
        return values
