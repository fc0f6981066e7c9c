"""Robust least squares for residuals that come from a simulation, and so are noisy."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ...sim.support.progress import Progress, silent
from ...sim.support.threads import in_threads

Residuals = Callable[[np.ndarray, int], np.ndarray]

_STEPS, _AVERAGED_STEPS = 8, 5
_OUTLIER = 2.0  # past it, a residual counts linearly
_LONGEST_STEP, _FURTHEST = 1.5, 4.0


def best_point(residuals: Residuals, moves: np.ndarray, progress: Progress = silent) -> np.ndarray:
    """From the origin. `residuals` takes a point and a seed, and slopes are taken over `moves`.

    Each Gauss–Newton step has its own seed, and the last few are averaged. So no seed's luck is fitted.
    """
    point, found = np.zeros(len(moves)), []
    for seed in range(_STEPS):
        here = residuals(point, seed)
        sign = (-1) ** seed  # slopes to either side in turn, which evens out a bend
        slopes = np.empty((len(moves), len(here)))
        for at, there in enumerate(
            in_threads(partial(_seeded, residuals, seed), point + np.diag(sign * moves))
        ):
            slopes[at] = (there - here) / (sign * moves[at])
            progress("Fitting costs to the runs", seed * len(moves) + at + 1, _STEPS * len(moves))
        weighed = slopes / np.hypot(1, here / _OUTLIER)
        step = np.linalg.solve(weighed @ slopes.T, weighed @ here)
        point = np.clip(point - step / max(1.0, np.abs(step).max() / _LONGEST_STEP), -_FURTHEST, _FURTHEST)
        found.append(point)
    return np.mean(found[-_AVERAGED_STEPS:], axis=0)


def _seeded(residuals: Residuals, seed: int, point: np.ndarray) -> np.ndarray:
    return residuals(point, seed)


def loss(residuals: np.ndarray) -> float:
    return float(np.hypot(1, residuals / _OUTLIER).sum() - len(residuals))
