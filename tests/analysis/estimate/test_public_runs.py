"""The shipped constants on a few published runs of each kind, and the scripts that fit and judge them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.gpu_costs import errors, judge
from benchmarks.gpu_costs.estimates import calibrated, estimated
from benchmarks.gpu_costs.fit import Fitter
from benchmarks.gpu_costs.runs import read_runs
from specbranch.sim.costs.constants import Constants, shipped_fit

# The median error that each line must stay within.
BOUNDS = {"tpot setup": 0.13, "pearl": 0.08, "ssd": 0.15, "drafters": 0.1, "mtp": 0.45, "joules": 0.3}
BOUNDS |= {"amd": 0.15, "other gpus": 0.2, "published": 0.1}


@pytest.fixture(scope="module")
def rows():
    return read_runs(Path(__file__).with_name("runs"))


@pytest.fixture(scope="module")
def found(rows):
    bases = rows["set"].map({"small_gpus": "gpu", "speedups": "publisher"})
    return estimated(rows).assign(basis=bases.fillna("setup"))


@pytest.mark.parametrize(("line", "bound"), BOUNDS.items())
def test_published_runs_are_estimated_within_the_stated_errors(found, line, bound):
    misses = errors.all_misses(found)[line]
    assert len(misses) >= 3 and misses.median() <= bound


def test_wrong_constants_would_be_caught(rows):
    slow = {name: Constants(reading=2, cache_reading=2) for name in ("hopper", "blackwell")}
    fit = shipped_fit().model_copy(update={"constants": dict.fromkeys(shipped_fit().constants, slow)})
    main = rows[rows["set"] == "no_speculation"]
    assert errors.misses(estimated(main, fit), "mean_tpot_ms").median() > BOUNDS["tpot setup"]


def test_one_run_moves_the_estimates_of_its_set_up_towards_it(rows):
    main = rows[rows["set"] == "no_speculation"]
    own = main[main["setup"] == main["setup"].mode()[0]]
    slower = own.assign(mean_tpot_ms=1.4 * own["mean_tpot_ms"])
    before, after = (errors.misses(one, "mean_tpot_ms") for one in (estimated(slower), calibrated(slower, 1)))
    assert after.median() < 0.5 * before.median()


def test_the_fits_closed_form_follows_the_simulator_from_where_the_fit_starts(rows, found):
    fitter = Fitter(rows)
    platforms = [one for by_generation in shipped_fit().constants.values() for one in by_generation.values()]
    fitted = Constants(*np.array(platforms)[fitter.platform].T)
    gaps, at_start = (
        (1000 * fitter.runs.times(one)[0] / found["our_mean_tpot_ms"][fitter.rows.index] - 1).abs()
        for one in (fitted, Constants())
    )
    assert gaps.median() < 0.01 < at_start.median()


def test_a_fit_never_sees_the_runs_that_are_left_out(rows):
    kept = judge.folds(rows, "model") != 0
    poisoned = rows.copy()
    poisoned.loc[~kept, ["mean_tpot_ms", "mean_ttft_ms", "output_throughput", "speedup", "watts"]] *= 3
    assert Fitter(poisoned).fit(kept) == Fitter(rows).fit(kept)
    everything = pd.Series(True, rows.index)
    assert Fitter(poisoned).fit(everything) != Fitter(rows).fit(everything)
