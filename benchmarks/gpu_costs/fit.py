"""Fit the engines' constants and the GPUs' power to the public runs. It writes data/catalog/gpu_costs.json.

    python -m benchmarks.gpu_costs.fit DATA

DATA holds the runs, as docs/appendix.md lists them. Each constant has a common value, and a shift for each
engine, each generation of GPUs and each pair of those. Priors keep a shift small where the runs say little,
and keep the factors on the kernels' times near 1.
"""

import json
import sys
from itertools import product
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import block_diag
from scipy.optimize import least_squares
from scipy.special import expit, logit

from benchmarks.gpu_costs.closed_form import Runs
from benchmarks.gpu_costs.runs import AMD_POST, read_runs
from specbranch.analysis.scenario.catalogs import load_gpus
from specbranch.data import SHIPPED
from specbranch.sim.costs.constants import ENGINE_NAMES, Constants, Fit, Power
from specbranch.sim.costs.gpus import AMD, Generation

_PLATFORMS = list(product(ENGINE_NAMES, get_args(Generation)))
# The priors' deviations of a constant's logarithm: common, by engine, by generation, by both, and on AMD.
_OF_KERNELS = (0.12, 0.05, 0.04, 0.05, 0.4)
# By the ending of its name, for those that are no factor on a kernel's reading or arithmetic.
_DEVIATIONS = {
    ("floors", "activation_trips"): (0.25, 0.1, 0.07, 0.1, 0.5),
    ("front_end_seconds",): (0.6, 0.6, 0.3, 0.5, 0.5),
    ("seconds", "prompt_trips"): (0.4, 0.25, 0.15, 0.35, 0.5),
    ("skew", "spread", "imbalance"): (0.6, 0.05, 0.02, 0.02, 0.02),
}
_AMD_WIDER = 2.0
_IS_SHARE = np.array(Constants._fields) == "expert_spread"  # it cannot pass 1
_START = np.where(_IS_SHARE, logit(np.minimum(Constants(), 0.99)), np.log(Constants()))
# A miss of the first size costs as much as a shift of one deviation. Past the second it counts linearly, and
# past the third ever less: such a run had a setting that its row does not tell.
_MISS, _OUTLIER, _ODD = 0.15, 0.04, 0.3
_SPEEDUP_WEIGHT = 2.0  # what two runs miss together cancels in their ratio
_TTFT_WEIGHT, _TTFT_SPREAD = 0.3, 3.0  # it misses by so many times as much
# By file, origin or publisher, where less is known: the prompts, the load, or how a vLLM of 2024 was run.
_WEIGHTS = {"energy": 0.5, "llm_inference_bench": 0.2, AMD_POST: 0.2}
_HALF_LIFE_DAYS = 90  # of a run on AMD, whose software changes fast
_SETUP = 0.03  # the deviation of a set-up's own factor
_STEPS, _STEPS_PER_SLOPE, _SLOPE_STEP = 12, 3, 1e-4


class Fitter:
    """It prepares the runs once, for fits that each leave some out."""

    def __init__(self, rows: pd.DataFrame) -> None:
        is_serial = ~rows["set"].isin(["pearl", "ssd"])
        usable = rows[is_serial & ((rows["k"] == 0) | rows["acceptance_length"].notna())]
        start = _fit(np.tile(_START[:, None], len(_PLATFORMS)), {"hopper": Power()}, usable[:0])
        self.runs, answered = Runs.of(usable, start)
        self.rows = rows = usable.loc[answered]
        gpus = rows["gpu"].map(load_gpus())
        engines = rows["engine"].where(rows["engine"].isin(ENGINE_NAMES), "vllm")
        self.platform = np.array(
            [_PLATFORMS.index((one, gpu.kin)) for one, gpu in zip(engines, gpus, strict=True)]
        )
        self.rated = np.array([gpu.watts for gpu in gpus]) * rows["tp"]
        plain = {one: place for place, one in enumerate(rows["pairing"].where(rows["k"] == 0))}
        self.baseline = np.array([plain.get(one, 0) for one in rows["pairing"]])

    def fit(self, kept: pd.Series) -> Fit:
        """`kept` tells for each row whether the fit may see it."""
        rows, kept = self.rows, kept[self.rows.index].to_numpy()
        measured, weights = self._measured()
        used = np.isfinite(measured) & kept & (weights > 0) & ~rows["is_impossible"].to_numpy()
        results, runs = np.nonzero(used)
        spreads = np.where(results == 1, _TTFT_SPREAD, 1.0)

        def misses(values: np.ndarray) -> np.ndarray:
            times = self.runs.times(_constants(values[:, self.platform]))
            return (np.log([*times, times[2, self.baseline] / times[2]]) - measured)[used]

        # Runs of one set-up miss together. Each gets its own factor on each result, which is then dropped.
        groups = pd.factorize((rows["setup"] + rows["set"]).to_numpy()[runs] + results.astype(str))[0]
        offsets, places = _one_hot(groups, groups.max() + 1), _one_hot(self.platform[runs], len(_PLATFORMS))
        priors = block_diag(*map(_precision, Constants._fields), np.eye(offsets.shape[1]) / _SETUP**2)

        # Gauss–Newton, with weights that follow from the misses so far.
        point, size = np.zeros(len(priors)), len(_START) * len(_PLATFORMS)
        for number in range(_STEPS):
            values = _START[:, None] + point[:size].reshape(len(_START), -1)
            here = misses(values)
            if number % _STEPS_PER_SLOPE == 0:
                moved = (misses(values + move[:, None]) for move in _SLOPE_STEP * np.eye(len(_START)))
                parts = [places * ((one - here) / _SLOPE_STEP)[:, None] for one in moved]
                slopes = sparse.hstack([*parts, offsets], format="csr")
            here += offsets @ point[size:]
            trust = 1 / np.hypot(1, here / _OUTLIER) / (1 + (here / spreads / _ODD) ** 2)
            weighed = (slopes.T * (weights[used] * trust / _MISS**2)).tocsr()
            step = np.linalg.solve((weighed @ slopes).toarray() + priors, weighed @ here + priors @ point)
            point -= step * 0.7 / max(1.0, 2 * np.abs(step).max())
        values = _START[:, None] + point[:size].reshape(len(_START), -1)
        return _fit(values, self._power(_constants(values[:, self.platform]), kept), rows[kept])

    def _measured(self) -> tuple[np.ndarray, np.ndarray]:
        """[4, runs]: the logarithms of `Runs.times` and of the speedup, and their weights."""
        rows, loads = self.rows, self.runs.loads
        tpot, ttft = rows["mean_tpot_ms"] / 1000, rows["mean_ttft_ms"] / 1000
        measured = np.log([tpot, ttft, (1 / rows["output_throughput"]).where(tpot.isna()), rows["speedup"]])
        age = (rows.groupby("setup")["day"].transform("max") - rows["day"]).fillna(0)
        trust = rows[["set", "origin", "publisher"]].map(lambda name: _WEIGHTS.get(name, 1.0)).min(axis=1)
        shares = np.broadcast_arrays(1.0, _TTFT_WEIGHT * (1 - loads.is_queued), 1.0, _SPEEDUP_WEIGHT)
        return measured, np.array(shares) * (trust * 0.5 ** (age / _HALF_LIFE_DAYS)).to_numpy()

    def _power(self, constants: Constants, kept: np.ndarray) -> dict[str, Power]:
        shares = self.runs.busy_shares(constants, self.rows["mean_tpot_ms"].to_numpy() / 1000)
        drawn, found = (self.rows["watts"] / self.rated).to_numpy(), {}
        for generation in ("hopper", "blackwell"):
            own = kept & np.isfinite(drawn) & [_PLATFORMS[one][1] == generation for one in self.platform]

            def misses(power: np.ndarray, own: np.ndarray = own) -> np.ndarray:
                return np.log(np.minimum(1, power[0] + shares[own] @ power[1:]) / drawn[own])

            power = least_squares(misses, Power(), bounds=(0.01, 2), loss="soft_l1", f_scale=_OUTLIER).x
            found[generation] = Power(*np.round(power, 3))
        return found


def _one_hot(columns: np.ndarray, count: int) -> sparse.csr_array:
    return sparse.eye_array(count, format="csr")[columns]


def _precision(constant: str) -> np.ndarray:
    """[platforms, platforms]: of its prior."""
    deviations = next(
        (one for endings, one in _DEVIATIONS.items() if constant.endswith(endings)), _OF_KERNELS
    )
    engines, generations = np.array(_PLATFORMS).T
    is_amd = np.isin(generations, AMD)
    alike = (1, engines[:, None] == engines, generations[:, None] == generations)
    alike += (np.eye(len(engines)), np.outer(is_amd, is_amd))
    # AMD's kernels were not timed, so its generations and engines differ more too.
    wider = np.where(is_amd, _AMD_WIDER, 1.0)
    parts = [one**2 * same for one, same in zip(deviations, alike, strict=True)]
    return np.linalg.inv(parts[0] + parts[1] + (parts[2] + parts[3]) * np.outer(wider, wider) + parts[4])


def _constants(values: np.ndarray) -> Constants:
    return Constants(*np.where(_IS_SHARE[:, None], expit(values), np.exp(values)))


def _fit(values: np.ndarray, power: dict[str, Power], seen: pd.DataFrame) -> Fit:
    constants: dict[str, dict[str, Constants]] = {engine: {} for engine in ENGINE_NAMES}
    for (engine, generation), column in zip(_PLATFORMS, np.array(_constants(values)).T, strict=True):
        constants[engine][generation] = Constants(*(float(f"{one:.4g}") for one in column))
    main = seen[seen["set"] == "no_speculation"]
    return Fit(
        constants=constants, power=power, models=sorted(set(main["target"])), gpus=sorted(set(main["gpu"]))
    )


def write(fit: Fit) -> None:
    fields = {
        "constants": {
            engine: {generation: one._asdict() for generation, one in found.items()}
            for engine, found in fit.constants.items()
        },
        "power": {generation: one._asdict() for generation, one in fit.power.items()},
        "models": fit.models,
        "gpus": fit.gpus,
    }
    (SHIPPED / "catalog" / "gpu_costs.json").write_text(json.dumps(fields, indent=1) + "\n")


if __name__ == "__main__":
    public = read_runs(Path(sys.argv[1]))
    write(Fitter(public).fit(pd.Series(True, public.index)))
