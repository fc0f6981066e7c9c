"""The product's estimates of public runs, by the code behind `forecast`."""

import sys
from collections.abc import Sequence

import numpy as np
import pandas as pd

from benchmarks.gpu_costs.runs import run_of
from specbranch.analysis.estimate.benchmark_rows import resolve_row
from specbranch.analysis.estimate.evaluation import Estimate, evaluate, latency_ratio
from specbranch.analysis.estimate.sources import Sources
from specbranch.analysis.readers.evidence import Evidence
from specbranch.analysis.readers.statistics import BenchmarkRun
from specbranch.sim import InputError
from specbranch.sim.costs.constants import Fit, shipped_fit

_LOAD = ["max_concurrency", "input_tokens", "output_tokens"]


def estimate_of(row: pd.Series, sources: Sources) -> Estimate | None:
    """None where the product refuses the row."""
    length = None if np.isnan(row["acceptance_length"]) else row["acceptance_length"]
    try:
        return evaluate(resolve_row(run_of(row), sources, length=length))
    except InputError as error:
        print(f"{row['set']} row {row['line']} is refused: {error}", file=sys.stderr)
        return None


def estimated(
    rows: pd.DataFrame, fit: Fit | None = None, measured: Sequence[BenchmarkRun] = ()
) -> pd.DataFrame:
    """`rows`, with columns that start with "our_". They are empty where the product refuses a row."""
    sources, found = Sources(Evidence(runs=list(measured)), fit=fit or shipped_fit()), {}
    for index, row in rows.iterrows():
        if not (estimate := estimate_of(row, sources)):
            continue
        found[index] = estimate.results._asdict() | {
            "joules_per_token": estimate.joules_per_token,
            "tokens_per_round": estimate.mean("tokens_per_round"),
            "latency_ratio": latency_ratio(estimate.resolved),
        }
    ours = rows.join(pd.DataFrame.from_dict(found, orient="index").add_prefix("our_"))
    plain = ours[ours["k"] == 0].groupby("pairing")["our_output_throughput"].mean()
    return ours.assign(our_speedup=ours["our_output_throughput"] / ours["pairing"].map(plain))


def calibrated(rows: pd.DataFrame, count: int, fit: Fit | None = None) -> pd.DataFrame:
    """One set-up, after `count` of its runs that chance picks. Those and their repeats are not judged."""
    chosen = rows.sample(frac=1, random_state=0).drop_duplicates(_LOAD)[:count]
    is_new = ~pd.MultiIndex.from_frame(rows[_LOAD]).isin(pd.MultiIndex.from_frame(chosen[_LOAD]))
    measured = [run_of(row, measured=True) for _, row in chosen.iterrows()]
    return estimated(rows[is_new], fit, measured) if is_new.any() else rows[:0]
