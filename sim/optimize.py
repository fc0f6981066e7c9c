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
_SEARCH_TOKENS = 4_000
# The speedup has one broad peak in each setting, so a scan ends after this many steps without gain.
_PATIENCE = 4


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

    for name in free * 2:
        best = _scan(best, name, speedup)
    return best


def _scan(settings: Settings, name: str, speedup: Callable[[Settings], float]) -> Settings:
    best, fastest, stale = settings, 0.0, 0
    for value in _CANDIDATES[name]:
        candidate = _with(settings, name, value)
        if speedup(candidate) > fastest * (1 + 1e-9):
            best, fastest, stale = candidate, speedup(candidate), 0
        elif (stale := stale + 1) == _PATIENCE:
            break
    return best if fastest >= speedup(settings) else settings


def _with(settings: Settings, name: str, value: Any) -> Settings:
    return settings.model_copy(update={name: value})
