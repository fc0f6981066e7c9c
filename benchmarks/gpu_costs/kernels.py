"""Fit a smooth function to each kind of timed kernel. It writes data/catalog/kernels.json.

    python -m benchmarks.gpu_costs.kernels DATA

Each function is fitted to all GPUs, and then from there to each generation's own. A generation that lacks a
kind keeps the first fit. The errors are on rows that the fit did not sample, and go to kernel_accuracy.json.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from benchmarks.gpu_costs import timed_kernels
from benchmarks.gpu_costs.errors import size_of
from specbranch.data import SHIPPED
from specbranch.sim.costs.kernels import AllReduce, AllToAll, AttentionKernel, Matrices, Recurrence

_SAMPLED = 20_000  # rows of one fit, at most
_FITTED_SHARE = 0.8
_OUTLIER = 0.1
_PULL = 0.05  # towards the start, which decides what the rows leave open
_MOST = {"bandwidth": 1.0, "flops": 1.0, "link": 1.0, "crowding": 3.0}


def matrices(kernel: Matrices, rows: Any) -> np.ndarray:
    times = kernel.reading(rows.read, rows.width), kernel.computing(rows.computed, rows.width)
    slower = np.exp(np.logaddexp(*(kernel.knee * np.log(times))) / kernel.knee)
    return kernel.floor + slower + kernel.routing(rows.trip, rows.ep)


def _attention(kernel: AttentionKernel, rows: Any) -> np.ndarray:
    prompts = kernel.computing(rows.pairs + kernel.diagonal * rows.one_pair, rows.head_dim)
    return kernel.floor + kernel.decoding(rows.read, rows.queries) + prompts


def _recurrence(kernel: Recurrence, rows: Any) -> np.ndarray:
    return kernel.floor + rows.read / kernel.bandwidth + rows.prompts * kernel.prompt_trips


def _all_reduce(kernel: AllReduce, rows: Any) -> np.ndarray:
    latency = kernel.floor + kernel.ramp * rows.message / (rows.message + kernel.ramp_bytes)
    return np.log2(rows.gpus) * latency + kernel.sending(rows.sent, rows.gpus)


def _all_to_all(kernel: AllToAll, rows: Any) -> np.ndarray:
    return kernel.floor + rows.sent / kernel.link


_FUNCTIONS: dict[str, tuple[Any, Callable[[Any, Any], np.ndarray]]] = {
    "dense": (Matrices(), matrices),
    "experts": (Matrices(floor=2e-5), matrices),
    "attention": (AttentionKernel(), _attention),
    "latent": (AttentionKernel(), _attention),
    "recurrence": (Recurrence(), _recurrence),
    "all_reduce": (AllReduce(), _all_reduce),
    "all_to_all": (AllToAll(), _all_to_all),
}


def fitted(start: Any, seconds: Callable[[Any, Any], np.ndarray], rows: pd.DataFrame) -> Any:
    if rows.empty:
        return start
    sample = rows.sample(min(_SAMPLED, len(rows)), random_state=0).select_dtypes("number")
    arrays, first = sample.astype(float).to_records(), np.log(start)

    def misses(point: np.ndarray) -> np.ndarray:
        found = np.log(seconds(start._make(np.exp(point)), arrays) / arrays.seconds)
        return np.append(found, _PULL * len(found) ** 0.25 * (point - first))

    most = np.log([_MOST.get(name, np.inf) for name in start._fields])
    least = np.array([0.0 if name == "knee" else -np.inf for name in start._fields])  # at most their sum
    point = least_squares(misses, first, bounds=(least, most), loss="soft_l1", f_scale=_OUTLIER).x
    return start._make(float(f"{value:.3g}") for value in np.exp(point))


def main(data: Path) -> None:
    found: dict[str, dict[str, Any]] = {}
    errors = {}
    for name, (start, seconds) in _FUNCTIONS.items():
        rows, misses = getattr(timed_kernels, name)(data / "kernels"), []
        is_seen = np.random.default_rng(0).random(len(rows)) < _FITTED_SHARE
        for generation in sorted(set(rows["generation"])):
            found.setdefault(generation, {})
        for kind, alike in rows.assign(is_seen=is_seen).groupby("kind"):
            common = fitted(start, seconds, alike[alike["is_seen"]])
            for generation, kernels in found.items():
                # PCIe's speed is the host's, and two hosts were timed. It is fitted to both.
                own = alike[(alike["generation"] == generation)]
                kernel = common if kind == "pcie" else fitted(common, seconds, own[own["is_seen"]])
                kernels[name] = kernels.get(name, {}) | {kind: kernel._asdict()} if kind else kernel._asdict()
                unseen = own[~own["is_seen"]]
                misses.append(
                    seconds(kernel, unseen.select_dtypes("number").to_records()) / unseen["seconds"]
                )
        errors[name] = size_of((pd.concat(misses) - 1).abs())
    (SHIPPED / "catalog" / "kernels.json").write_text(json.dumps({"generations": found}, indent=1) + "\n")
    (Path(__file__).parents[1] / "kernel_accuracy.json").write_text(json.dumps(errors, indent=1) + "\n")
    print(pd.DataFrame(errors).T.to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
