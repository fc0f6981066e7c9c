"""Fit the factors of data-parallel attention and of separate pools. It writes data/catalog/layout_costs.json.

    python -m benchmarks.gpu_costs.fit_layouts DATA

Run it after `fit`, whose constants it leaves as they are. Each factor has a common value, and a shift for
each engine and each generation of GPUs. Runs with MTP give no acceptance, so they are not fitted to.
"""

import json
import sys
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from benchmarks.gpu_costs.closed_form import Runs, described
from benchmarks.gpu_costs.estimates import estimate_of
from benchmarks.gpu_costs.layout_runs import read_layouts
from specbranch.analysis.estimate.resolved import Resolved
from specbranch.analysis.estimate.sources import Sources
from specbranch.data import SHIPPED
from specbranch.sim.costs.constants import ENGINE_NAMES, Constants, Fit, LayoutFactors, shipped_fit
from specbranch.sim.costs.gpus import AMD, Generation
from specbranch.sim.costs.layouts import in_layout

_GENERATIONS = [one for one in get_args(Generation) if one not in AMD]
# The priors' deviations of a factor's logarithm: common, by engine, and by generation.
_DEVIATIONS = np.array([0.25, *[0.1] * len(ENGINE_NAMES), *[0.05] * len(_GENERATIONS)])
_MISS = 0.08  # costs as much as a shift of one deviation, and counts linearly past that
_SETTINGS_OF_A_SETUP = 6  # they miss together, so more of them count as only so many
_ITERATIONS = 12


class _Pool(NamedTuple):
    """Arrays, with an entry for each run."""

    runs: Runs
    platforms: list[tuple[str, str]]
    replicas: np.ndarray
    most_requests: np.ndarray  # of a replica
    role: np.ndarray

    @classmethod
    def of(cls, rows: pd.DataFrame, pools: list[Resolved], fit: Fit) -> "_Pool":
        replicas, most, roles = zip(*map(_sizes, pools), strict=True)
        parts = [described(row, one, fit) for (_, row), one in zip(rows.iterrows(), pools, strict=True)]
        platforms = [(one.scenario.server.fitted_engine, one.gpu.kin) for one in pools]
        return cls(Runs.of_parts(parts), platforms, *map(np.array, (replicas, most, roles)))

    def stepper(self, constants: Constants, factors: LayoutFactors) -> Any:
        target = in_layout(self.runs.target, factors, self.role == "prefill", self.role == "decode")
        return self.runs._replace(target=target).stepper(constants)


def _sizes(pool: Resolved) -> tuple[int, float, str]:
    one = pool.deployment
    most = min(one.max_batch, one.most_requests(pool.scenario.workload.mean_context))
    return one.replicas, one.ranks * most, one.role


class LayoutFitter:
    """Each setting is simulated once, without the factors. A closed form then keeps its ratio to that."""

    def __init__(self, rows: pd.DataFrame) -> None:
        plain, start = rows[rows["k"] == 0], shipped_fit().model_copy(update={"layouts": {}})
        measured = plain.groupby("setting")[["mean_tpot_ms", "output_throughput"]].median()
        self.rows = rows = plain.drop_duplicates("setting")
        sources = Sources(fit=start)
        estimates = [estimate_of(row, sources) for _, row in rows.iterrows()]
        self.decode = _Pool.of(rows, [one.resolved for one in estimates], start)
        self.prefill = _Pool.of(rows, [one.resolved.prefill or one.resolved for one in estimates], start)
        self.measured = np.log(measured.loc[rows["setting"]].to_numpy().T)
        simulated = [(one.results.mean_tpot_ms, one.results.output_throughput) for one in estimates]
        self.offsets = np.log(simulated).T - self._closed_form(self._constants(start), LayoutFactors())

    def fit(self, kept: pd.Series, base: Fit) -> Fit:
        """`kept` tells for each row whether the fit may see it."""
        constants, design = self._constants(base), _design(self.decode.platforms)
        used = np.isfinite(self.measured) & kept[self.rows.index].to_numpy()
        counts = self.rows.groupby("group")["setting"].transform("size").to_numpy()
        weights = np.sqrt(np.minimum(1, _SETTINGS_OF_A_SETUP / counts))

        def factors(point: np.ndarray, design: np.ndarray) -> np.ndarray:
            return np.exp((point.reshape(len(LayoutFactors._fields), -1) * _DEVIATIONS) @ design)

        def misses(point: np.ndarray) -> np.ndarray:
            found = self._closed_form(constants, LayoutFactors(*factors(point, design))) + self.offsets
            each = (found - self.measured) / _MISS
            softened = np.sign(each) * np.sqrt(2 * (np.hypot(1, each) - 1))
            return np.append((softened * weights)[used], point)

        point = least_squares(misses, np.zeros(len(LayoutFactors._fields) * len(_DEVIATIONS)), ftol=1e-5).x
        platforms, layouts = list(product(ENGINE_NAMES, _GENERATIONS)), {name: {} for name in ENGINE_NAMES}
        for (engine, generation), column in zip(platforms, factors(point, _design(platforms)).T, strict=True):
            layouts[engine][generation] = LayoutFactors(*column.round(3).tolist())
        return base.model_copy(update={"layouts": layouts})

    def _constants(self, base: Fit) -> Constants:
        return Constants(*np.array([base.constants[engine][kin] for engine, kin in self.decode.platforms]).T)

    def _closed_form(self, constants: Constants, factors: LayoutFactors) -> np.ndarray:
        """[2, runs]: the logarithms of TPOT and of throughput, for users who never pause."""
        decode, prefill, loads = self.decode, self.prefill, self.decode.runs.loads
        decoding, prefilling = (one.stepper(constants, factors) for one in (decode, prefill))
        prompt, answer, users = (
            loads.input_tokens,
            loads.output_tokens,
            self.rows["max_concurrency"].to_numpy(),
        )
        ranks, nobody, is_separate = prefill.runs.target.ranks, 0 * prompt, decode.role == "decode"
        full = ranks * np.floor(np.maximum(1, prefill.runs.loads.step_tokens / prompt))  # prompts in a step
        each = prefilling(full * prompt, nobody) / full
        wait = constants.front_end_seconds + prefilling(ranks * prompt, nobody)
        most_rate = np.where(is_separate, prefill.replicas / each, np.inf)
        batch = np.minimum(users / decode.replicas, decode.most_requests)
        for _ in range(_ITERATIONS):
            tpot = decoding(nobody, np.maximum(batch, 1)) + ~is_separate * batch / answer * each
            rate = np.minimum(most_rate, users / (wait + answer * tpot))
            batch = np.minimum(rate * answer * tpot / decode.replicas, decode.most_requests)
        return np.log([tpot, batch * decode.replicas / tpot])


def _design(platforms: list[tuple[str, str]]) -> np.ndarray:
    """[shifts, platforms]: 1 where a shift applies."""
    engines, generations = np.array(platforms).T
    shifts = [*(engines == one for one in ENGINE_NAMES), *(generations == one for one in _GENERATIONS)]
    return np.array([np.ones(len(platforms)), *shifts])


if __name__ == "__main__":
    public = read_layouts(Path(sys.argv[1]))
    fitted = LayoutFitter(public).fit(pd.Series(True, public.index), shipped_fit()).layouts
    fields = {engine: {kin: one._asdict() for kin, one in found.items()} for engine, found in fitted.items()}
    (SHIPPED / "catalog" / "layout_costs.json").write_text(json.dumps(fields, indent=1) + "\n")
