"""The errors of estimates on public runs that their constants have not seen. It prints them, and writes
benchmarks/gpu_accuracy.json, the intervals in data/catalog and the speedups in data/published.

    python -m benchmarks.gpu_costs.judge DATA
"""

import json
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.gpu_costs import errors
from benchmarks.gpu_costs.estimates import calibrated, estimated
from benchmarks.gpu_costs.fit import Fitter
from benchmarks.gpu_costs.runs import read_runs
from benchmarks.manual.gpu_costs import error_table, memory_table
from benchmarks.manual.tables import markdown
from specbranch.data import SHIPPED

# Each fit leaves out the set-ups of one fold, or the models of one.
_FOLDS = {"setup": 10, "model": 8}
_CALIBRATING_RUNS = (1, 3)
_FEWEST_RUNS = 6  # of a set-up that is calibrated


def folds(rows: pd.DataFrame, by: str) -> pd.Series:
    """A GPU or a publisher is a fold. The others are dealt out in turn, the one with most runs first."""
    if by not in _FOLDS:
        return rows[by]
    counts = rows["set"].isin(["no_speculation", "layouts"]).groupby(rows[by]).sum()
    order = counts.sort_values(ascending=False, kind="stable").index
    return rows[by].map(dict(zip(order, np.arange(len(order)) % _FOLDS[by], strict=True)))


def is_judged(rows: pd.DataFrame, by: str) -> pd.Series:
    sets = {"model": ["no_speculation", "layouts"], "gpu": ["small_gpus"], "publisher": ["speedups"]}
    return rows["set"].isin(sets[by]) if by in sets else ~rows["set"].isin(["small_gpus", "speedups"])


def left_out(rows: pd.DataFrame, fitter: Fitter, by: str, fold: int | str) -> pd.DataFrame:
    """`basis` tells what each estimate lacked, or else how many runs of its own it had."""
    is_out = folds(rows, by) == fold
    fit, judged = fitter.fit(~is_out), rows[is_out & is_judged(rows, by)]

    def parts() -> Iterator[pd.DataFrame]:
        yield estimated(judged, fit).assign(basis=by)
        main = judged[(judged["set"] == "no_speculation") & (by == "setup")]
        for _, own in main.groupby(["setup", "engine_version"], dropna=False):
            for count in _CALIBRATING_RUNS if len(own) >= _FEWEST_RUNS else ():
                yield calibrated(own, count, fit).assign(basis=str(count))

    return pd.concat(parts()).assign(fold=fold)


def held_out(rows: pd.DataFrame) -> pd.DataFrame:
    kinds = ("setup", "model", "gpu", "publisher")
    jobs = [(by, fold) for by in kinds for fold in folds(rows, by)[is_judged(rows, by)].unique()]
    with ProcessPoolExecutor() as pool:
        found = pool.map(partial(left_out, rows, Fitter(rows)), *zip(*jobs, strict=True))
        return pd.concat(found, ignore_index=True)


def _write(path: Path, fields: Any) -> None:
    path.write_text(json.dumps(fields, indent=1) + "\n")


def main(data: Path) -> None:
    found = held_out(read_runs(data))
    factors, coverage = errors.intervals(found)
    _write(SHIPPED / "catalog" / "intervals.json", {"factors": factors})
    (SHIPPED / "published" / "gpu_speedups.json").write_text(errors.speedups_for_the_app(found))
    peer = json.loads(Path(__file__).with_name("peer.json").read_text())
    summary = {"errors": errors.sizes(found), "coverage": coverage, "peer": errors.beside_peer(found, peer)}
    _write(Path(__file__).parents[1] / "gpu_accuracy.json", summary)
    print(
        markdown(error_table()),
        markdown(memory_table()),
        json.dumps({"coverage": coverage, "peer": summary["peer"]}, indent=1),
        sep="\n",
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
