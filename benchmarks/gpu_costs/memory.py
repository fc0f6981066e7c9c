"""Fit a server's overhead in memory to public start-up logs. It writes data/catalog/overhead.json.

    python -m benchmarks.gpu_costs.memory DATA

Its errors leave out each publisher in turn. They go to benchmarks/memory_accuracy.json.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import Bounds, minimize

from benchmarks.gpu_costs.errors import size_of
from benchmarks.gpu_costs.runs import catalogued_shape
from specbranch.analysis.readers.statistics import BenchmarkRun
from specbranch.analysis.scenario.catalogs import load_gpus, load_target
from specbranch.analysis.scenario.engines import memory_share, with_defaults
from specbranch.analysis.scenario.memory import limits_of
from specbranch.analysis.scenario.rows import scenario_of_run
from specbranch.data import SHIPPED
from specbranch.sim.costs.gpus import Gpu
from specbranch.sim.costs.model_catalog import catalogued_name
from specbranch.sim.costs.overhead import Overhead, OverheadFit, terms
from specbranch.sim.costs.placement import cache_gib, held_slots, memory, weights_gib

# By a part of the checkpoint's name, or of the engine's word for it.
_PRECISIONS = {"fp4": "fp4", "fp8|w8a8": "fp8", "awq|gptq|int4|w4a16|4bit|bitsandbytes": "int4"}
# GPUs of the logs that the catalog lacks. Only their memory plays a part.
_OTHER_GIB = {"R9700": 31.9, "RTX-5000-Ada": 32}
_INFERRED = ("gpu", "gpu_gib", "engine_version", "tp", "pp", "memory_utilization", "max_model_len")
_INFERRED += ("max_num_seqs", "max_num_batched_tokens")
_JANUARY_2026 = "0.14.0"  # the release of the month in which one publisher's development build was made
_QUANTILE = 0.7
_MISS_GIB, _SMOOTH_GIB = 0.5, 0.2  # a usual miss, and one below which its cost is smooth
# The prior of a term at its largest, so that no single log decides it, and one that no log has is not free.
_TERM_GIB, _TERM_DEVIATION = 1.0, 3.0
_TOO_LARGE_GIB = 2


def read_starts(data: Path) -> pd.DataFrame:
    """vLLM's, of a catalogued shape, where the GPU's memory and the server's share of it are known."""
    rows = pd.read_csv(data / "deployments" / "memory.csv")
    for name in _INFERRED:
        noted = rows["note"].str.extract(rf"inferred {name.removeprefix('engine_')}=([\w.-]+)")[0]
        rows[name] = rows[name].fillna(noted.astype(rows[name].dtype))
    gpus, names = load_gpus(), rows["gpu"].replace({"GB10": "DGX-Spark"})
    sizes = names.map(_OTHER_GIB | {name: gpu.memory_gib for name, gpu in gpus.items()})
    words = (rows["target"] + " " + rows["quantization"].fillna("")).str.lower()
    rows = rows.assign(
        target=rows["target"].map(catalogued_shape),
        gpu=names,
        gpu_gib=sizes.fillna(rows.groupby(["publisher", "target"])["gpu_gib"].transform("median")),
        engine_version=rows["engine_version"].replace(r"^0\.1\.dev.*", _JANUARY_2026, regex=True),
        quantization=np.select(
            [words.str.contains(one) for one in _PRECISIONS], list(_PRECISIONS.values()), None
        ),
        method=rows["drafter"],
        draft=rows["draft"].map(catalogued_name, na_action="ignore"),
        k=rows["k"].fillna(0),
    )
    is_plain = (rows["engine"] == "vllm") & ~(rows["pp"] > 1) & ~(rows["dp"] > 1)
    rows = rows[is_plain].dropna(subset=["target", "gpu_gib", "tp", "memory_utilization"])
    return rows.join(pd.DataFrame([_ours(row, gpus) for _, row in rows.iterrows()], rows.index))


def _ours(row: pd.Series, gpus: dict[str, Gpu]) -> dict[str, Any]:
    given = {name: row[name] for name in BenchmarkRun.model_fields if name in row and pd.notna(row[name])}
    gpu = gpus.get(row["gpu"]) or gpus["H100"].model_copy(update={"memory_gib": row["gpu_gib"]})
    scenario = with_defaults(scenario_of_run(BenchmarkRun(**given)), gpu)
    placement, usable = scenario.placement, memory_share(scenario.server) * gpu.memory_gib
    longest = scenario.server.max_model_len or load_target(row["target"]).context_limit
    return {
        "usable": usable,
        "our_weights": weights_gib(placement),
        "needed": cache_gib(placement, held_slots(memory(placement, 0).shape, longest)),
        **terms(placement, limits_of(scenario, gpu))._asdict(),
    }


def fitted(rows: pd.DataFrame) -> np.ndarray:
    """A quantile regression, since too large a cache does more harm than too small a one.

    The overhead includes what loading adds to our weights. A publisher's rows are much alike, so together
    they count as the root of their number.
    """
    rows = rows.dropna(subset=["cache_gib", "weights_gib"])  # a part of a log may hide other weights
    overhead, found = rows["usable"] - rows["our_weights"] - rows["cache_gib"], _terms(rows)
    weights = rows.groupby("publisher")["usable"].transform("size") ** -0.5
    largest = np.where(found.any(axis=0), found.max(axis=0), 1.0)

    def loss(factors: np.ndarray) -> float:
        misses = overhead.to_numpy() - found @ factors
        costs = (np.hypot(_SMOOTH_GIB, misses) + (2 * _QUANTILE - 1) * misses) / 2
        return (
            weights.to_numpy() @ costs / _MISS_GIB
            + np.sum(((factors * largest - _TERM_GIB) / _TERM_DEVIATION) ** 2) / 2
        )

    return minimize(loss, np.zeros(len(largest)), bounds=Bounds(0, np.inf), tol=1e-12).x


def _terms(rows: pd.DataFrame) -> np.ndarray:
    return rows[list(Overhead._fields)].to_numpy(float)


def held_out(rows: pd.DataFrame) -> pd.Series:
    """Our cache in GiB, with our own weights too."""
    return pd.concat(
        own["usable"] - own["our_weights"] - _terms(own) @ fitted(rows.drop(own.index))
        for _, own in rows.groupby("publisher")
    )


def _errors(surplus: pd.Series) -> dict[str, float]:
    return size_of(surplus.abs()) | {"too large": round(float((surplus > _TOO_LARGE_GIB).mean()), 4)}


def main(data: Path) -> None:
    rows = read_starts(data)
    rows = rows.assign(ours=held_out(rows))
    surplus = (rows["ours"] - rows["cache_gib"]).dropna()
    is_catalogued = rows["gpu"].isin(list(load_gpus()))
    factors = Overhead(*(float(f"{one:.3g}") for one in fitted(rows).round(3)))
    fit = OverheadFit(factors=factors, doubt_gib=round(surplus[is_catalogued].quantile(0.95), 2))
    failed, started = (rows[rows["started"] == word] for word in ("no", "yes"))
    summary = {
        "catalogued": _errors(surplus[is_catalogued]),
        "other": _errors(surplus[~is_catalogued]),
        "weights": size_of((rows["our_weights"] - rows["weights_gib"]).abs().dropna()),
        **{
            name: {"starts": len(own), "doubted": int((own["ours"] - fit.doubt_gib < own["needed"]).sum())}
            for name, own in (("failed", failed), ("started", started))
        },
    }
    fields = {"factors": factors._asdict(), "doubt_gib": fit.doubt_gib}
    (SHIPPED / "catalog" / "overhead.json").write_text(json.dumps(fields, indent=1) + "\n")
    (Path(__file__).parents[1] / "memory_accuracy.json").write_text(json.dumps(summary, indent=1) + "\n")
    print(json.dumps(fields), json.dumps(summary), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
