"""Fit the roofline's constants and the GPUs' power to the public runs. It writes data/catalog/gpu_costs.json.

    python -m benchmarks.gpu_costs.fit FOLDER

FOLDER holds the runs, as docs/appendix.md lists them. Each constant has a common value, and a shift for each
engine, each generation of GPUs and each pair of those. Priors keep a shift small where the runs say little.
"""

import json
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import least_squares
from scipy.special import expit, logit

from benchmarks.gpu_costs.closed_form import Runs
from benchmarks.gpu_costs.runs import read_runs
from specbranch.analysis.scenario.catalogs import load_gpus
from specbranch.data import SHIPPED
from specbranch.sim.costs.constants import ENGINE_NAMES, Constants, Fit, Power

GENERATIONS = ("hopper", "blackwell")
_PLATFORMS = list(product(ENGINE_NAMES, GENERATIONS))
# [platforms, shifts], each scaled by its prior's deviation: common, by engine, by generation, by both.
_COMMON, _ENGINE, _GENERATION, _BOTH = 0.55, 0.3, 0.15, 0.22
_SHIFTS = np.array(
    [
        [
            _COMMON,
            *(_ENGINE * (engine == one) for one in ENGINE_NAMES),
            *(_GENERATION * (generation == one) for one in GENERATIONS),
            *(_BOTH * ((engine, generation) == one) for one in _PLATFORMS),
        ]
        for engine, generation in _PLATFORMS
    ]
)
# These cannot pass 1.
_IS_SHARE = np.array([name.endswith(("bandwidth", "flops", "link", "spread")) for name in Constants._fields])
_START = np.where(_IS_SHARE, logit(np.minimum(Constants(), 0.99)), np.log(Constants()))
# A miss of the first size costs as much as a shift of one deviation. Past the second, it counts linearly.
_MISS, _OUTLIER = 0.15, 0.04
_SPEEDUP_WEIGHT = 2.0  # what two runs miss together cancels in their ratio
_TTFT_WEIGHT, _SHORT_QUEUE = 0.1, 16
# The energy runs' prompts are not known, and many of them wait for their host.
_WEIGHTS = {"energy": 0.3}
_SETUP = 0.05  # the deviation of a set-up's own factor
_STEPS, _STEPS_PER_SLOPE, _SLOPE_STEP = 12, 3, 1e-4


class Fitter:
    """It prepares the runs once, for fits that each leave some out."""

    def __init__(self, rows: pd.DataFrame) -> None:
        is_serial = ~rows["set"].isin(["pearl", "ssd"])
        self.rows = rows = rows[is_serial & ((rows["k"] == 0) | rows["acceptance_length"].notna())]
        self.runs, gpus = Runs.of(rows), load_gpus()
        platforms = zip(rows["engine"], (gpus[name].generation for name in rows["gpu"]), strict=True)
        self.platform = np.array([_PLATFORMS.index(one) for one in platforms])
        self.rated = np.array([gpus[name].watts for name in rows["gpu"]]) * rows["tp"]
        plain = {one: place for place, one in enumerate(rows["pairing"].where(rows["k"] == 0))}
        self.baseline = np.array([plain.get(one, 0) for one in rows["pairing"]])

    def fit(self, kept: pd.Series) -> Fit:
        """`kept` tells for each row whether the fit may see it."""
        rows, kept = self.rows, kept[self.rows.index].to_numpy()
        measured = np.log([rows["mean_tpot_ms"] / 1000, rows["mean_ttft_ms"] / 1000, rows["speedup"]])
        has_short_queue = (rows["max_concurrency"] <= _SHORT_QUEUE) & (self.runs.loads.is_queued == 0)
        weights = np.array(
            [
                rows["set"].map(_WEIGHTS).fillna(1),
                _TTFT_WEIGHT * has_short_queue,
                np.full(len(rows), _SPEEDUP_WEIGHT),
            ]
        )
        used = np.isfinite(measured) & kept & (weights > 0) & ~rows["is_impossible"].to_numpy()
        shifts = _SHIFTS[np.broadcast_to(self.platform, used.shape)[used]]

        def misses(values: np.ndarray) -> np.ndarray:
            tpot, ttft = self.runs.times(_constants(values[:, self.platform]))
            whole = ttft + tpot * self.runs.loads.output_tokens
            return (np.log([tpot, ttft, whole[self.baseline] / whole]) - measured)[used]

        # Runs of one set-up miss together. Each set-up gets a factor of its own, which is then dropped.
        setups = pd.get_dummies(rows["setup"] + rows["set"]).to_numpy(float) * _SETUP
        offsets = np.vstack([setups, 0 * setups, 0 * setups])[used.ravel()]
        offsets = offsets[:, offsets.any(axis=0)]

        # Gauss–Newton, with weights that make the loss grow only linearly with a large miss.
        point, own = np.zeros((len(_START), _SHIFTS.shape[1])), np.zeros(offsets.shape[1])
        for number in range(_STEPS):
            values = _START[:, None] + point @ _SHIFTS.T
            here = misses(values)
            if number % _STEPS_PER_SLOPE == 0:
                moved = (misses(values + move[:, None]) for move in _SLOPE_STEP * np.eye(len(_START)))
                slopes = np.hstack(
                    [*(((one - here) / _SLOPE_STEP)[:, None] * shifts for one in moved), offsets]
                )
            here += offsets @ own
            weighed = slopes.T * (weights[used] / _MISS**2 / np.hypot(1, here / _OUTLIER))
            step = np.linalg.solve(
                weighed @ slopes + np.eye(len(weighed)), weighed @ here + np.append(point, own)
            )
            step *= 0.7 / max(1.0, np.abs(step).max())
            point, own = point - step[: point.size].reshape(point.shape), own - step[point.size :]
        values = _START[:, None] + point @ _SHIFTS.T
        constants: dict[str, dict[str, Constants]] = {engine: {} for engine in ENGINE_NAMES}
        for (engine, generation), column in zip(_PLATFORMS, values.T, strict=True):
            constants[engine][generation] = Constants(
                *(float(f"{one[0]:.4g}") for one in _constants(column[:, None]))
            )
        main = rows[kept & (rows["set"] == "no_speculation")]
        power = self._power(_constants(values[:, self.platform]), kept)
        return Fit(constants=constants, power=power, models=sorted(set(main["target"])))

    def _power(self, constants: Constants, kept: np.ndarray) -> dict[str, Power]:
        shares = self.runs.busy_shares(constants, self.rows["mean_tpot_ms"].to_numpy() / 1000)
        drawn, found = (self.rows["watts"] / self.rated).to_numpy(), {}
        for generation in GENERATIONS:
            own = kept & np.isfinite(drawn) & [_PLATFORMS[one][1] == generation for one in self.platform]

            def misses(power: np.ndarray, own: np.ndarray = own) -> np.ndarray:
                return np.log(np.minimum(1, power[0] + shares[own] @ power[1:]) / drawn[own])

            power = least_squares(misses, Power(), bounds=(0.01, 2), loss="soft_l1", f_scale=_OUTLIER).x
            found[generation] = Power(*np.round(power, 3))
        return found


def _constants(values: np.ndarray) -> Constants:
    return Constants(*np.where(_IS_SHARE[:, None], expit(values), np.exp(values)))


def write(fit: Fit) -> None:
    fields = {
        "constants": {
            engine: {generation: one._asdict() for generation, one in found.items()}
            for engine, found in fit.constants.items()
        },
        "power": {generation: one._asdict() for generation, one in fit.power.items()},
        "models": fit.models,
    }
    (SHIPPED / "catalog" / "gpu_costs.json").write_text(json.dumps(fields, indent=1) + "\n")


if __name__ == "__main__":
    public = read_runs(Path(sys.argv[1]))
    write(Fitter(public).fit(pd.Series(True, public.index)))
