"""Smoothing removes a table's noise, and keeps its real steps."""

import numpy as np
import pytest

from specbranch.sim import Costs, LatencyTable
from specbranch.sim.costs.smoothing import smoothed

SIZES, CONTEXTS = np.array([1, 2, 3, 4, 5, 6, 7, 8, 12, 16]), np.array([[32], [512]])
SMOOTH = np.hypot(1, 0.1 * SIZES) + CONTEXTS * 2e-4


def errors(true, noise, seed, padded=False):
    """Of the plain means and of the smoothed ones, for 6 sweeps."""

    def costs(cells):
        grid = {"contexts": CONTEXTS.ravel().tolist(), "sizes": SIZES.tolist(), "padded": padded}
        table = LatencyTable(**grid, alone=cells.tolist(), side_by_side=cells.tolist())
        return Costs(target=table, draft=table)

    sweeps = true * np.random.default_rng(seed).lognormal(-(noise**2) / 2, noise, (6, *true.shape))
    mean = costs(sweeps.mean(axis=0))
    found = mean, smoothed(mean, list(map(costs, sweeps)))
    return [np.sqrt(np.mean(np.log(one.target.alone / true) ** 2)) for one in found]


def test_noise_shrinks():
    plain, smooth = np.mean([errors(SMOOTH, 0.2, seed) for seed in range(10)], axis=0)
    assert smooth < 0.65 * plain


def test_a_step_that_the_repeats_agree_on_stays():
    assert errors(SMOOTH * np.where((SIZES > 1) & (SIZES < 5), 2, 1), 0.02, 0)[1] < 0.02


def test_a_padded_table_is_left_alone():
    plain, smooth = errors(SMOOTH, 0.2, 0, padded=True)
    assert smooth == pytest.approx(plain)
