"""Choose the settings that the user left out, by simulating the candidates."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from .acceptance import AlphaModel
from .costs import Costs
from .settings import MAX_GAMMA, Choices, Settings, settings_of
from .simulation import Acceptance, simulate
from .theory import closed_form_speedup
from .trace import Trace

_CANDIDATES: dict[str, Sequence[float]] = {
    "gamma": (*range(1, 13), 14, 16, 20, 24, 32, 48, 64),
    "k_max": (1, 2, 3, 4, 6, 8),
    "epsilon": (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8),
}
_START = {"gamma": 4, "k_max": 4, "epsilon": 0.3}
_EPSILON_STARTS = (0.1, 0.5)
_SEARCH_TOKENS = 4_000
# Measured costs are a little noisy, so a climb looks past this many steps without gain.
_PATIENCE = 3


def best_settings(
    method: str,
    choices: Choices,
    costs: Costs,
    acceptance: Acceptance,
    seed: int = 0,
    like: Sequence[Trace] = (),
    tokens: int = _SEARCH_TOKENS,
) -> Settings:
    """The fastest settings that agree with `choices`, found one setting at a time.

    All candidates meet the same draws, so that differences between them are not noise.
    """
    names = settings_of(method)
    fixed = {name: value for name in names if (value := getattr(choices, name)) is not None}
    has_signals = isinstance(acceptance, AlphaModel) or all(trace.signal for trace in acceptance)
    hrad = method == "specbranch" and choices.hrad and has_signals
    best = Settings.checked(method=method, hrad=hrad, **({name: _START[name] for name in names} | fixed))
    free = [name for name in names if name not in fixed]

    if free and method in ("sps", "pearl") and isinstance(acceptance, AlphaModel) and costs.is_unit:
        alpha, c = acceptance.alpha, costs.latency_ratio()
        exact = {gamma: closed_form_speedup(method, alpha, gamma, c) for gamma in range(1, MAX_GAMMA + 1)}
        return _with(best, "gamma", max(exact, key=lambda gamma: round(exact[gamma], 9)))

    @cache
    def speedup(settings: Settings) -> float:
        return simulate(settings, costs, acceptance, tokens, seed, like).speedup

    # A short γ without a confidence stop and a long γ with one are two peaks, so the search starts at both.
    starts = [_with(best, "epsilon", epsilon) for epsilon in _EPSILON_STARTS] if "epsilon" in free else [best]
    best = max((_climb(start, free, speedup) for start in starts), key=speedup)
    return _climb(best, free, speedup)


def _climb(settings: Settings, names: list[str], speedup: Callable[[Settings], float]) -> Settings:
    """Move each setting in turn, downwards and then upwards, while that gains."""
    for name in names:
        values, start = _CANDIDATES[name], getattr(settings, name)
        for direction in (values[: values.index(start)][::-1], values[values.index(start) + 1 :]):
            stale = 0
            for value in direction:
                candidate = _with(settings, name, value)
                # A tie goes to the smaller value, which does less work.
                margin = -1e-9 if value < getattr(settings, name) else 1e-9
                if speedup(candidate) > speedup(settings) * (1 + margin):
                    settings, stale = candidate, 0
                elif (stale := stale + 1) == _PATIENCE:
                    break
    return settings


def _with(settings: Settings, name: str, value: Any) -> Settings:
    return settings.model_copy(update={name: value})
