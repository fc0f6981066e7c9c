"""Robust least squares for residuals that come from a simulation, and so are noisy."""

from collections.abc import Callable

import numpy as np

from ...sim.support.progress import Progress, silent

_STEPS, _AVERAGED_STEPS = 8, 5
_OUTLIER = 2.0  # past it, a residual counts linearly
_LONGEST_STEP, _FURTHEST = 1.5, 4.0


def best_point(
    residuals: Callable[[np.ndarray, int], np.ndarray], moves: np.ndarray, progress: Progress = silent
) -> np.ndarray:
    """From the origin. `residuals` takes a point and a seed, and slopes are taken over `moves`.

    Each Gauss–Newton step has its own seed, and the last few are averaged. So no seed's luck is fitted.
    """
    point, found = np.zeros(len(moves)), []
    for seed in range(_STEPS):
        here, sign = (
            residuals(point, seed),
            (-1) ** seed,
        )  # slopes to either side in turn, which evens out a bend
        slopes = np.empty((len(moves), len(here)))
        for at, move in enumerate(np.diag(sign * moves)):
            slopes[at] = (residuals(point + move, seed) - here) / move.sum()
            progress("Fitting costs to the runs", seed * len(moves) + at + 1, _STEPS * len(moves))
        weighed = slopes / np.hypot(1, here / _OUTLIER)
        step = np.linalg.solve(weighed @ slopes.T, weighed @ here)
        point = np.clip(point - step / max(1.0, np.abs(step).max() / _LONGEST_STEP), -_FURTHEST, _FURTHEST)
        found.append(point)
    return np.mean(found[-_AVERAGED_STEPS:], axis=0)


def loss(residuals: np.ndarray) -> float:
    return float(np.hypot(1, residuals / _OUTLIER).sum() - len(residuals))
