"""The public runs on NVIDIA's GPUs with data-parallel attention or separate prefill servers."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.gpu_costs.estimates import estimated
from benchmarks.gpu_costs.runs import of_random_text, with_setups
from specbranch.analysis.options import LayoutOptions
from specbranch.sim.costs.constants import Fit

# A set-up is held out with all its layouts, loads and dates.
SETUP = ["model", "quantization", "gpu", "engine"]
SETTING = [
    *SETUP,
    "tp",
    "ep",
    *LayoutOptions.model_fields,
    "k",
    "max_concurrency",
    "input_tokens",
    "output_tokens",
]


def read_layouts(data: Path) -> pd.DataFrame:
    """With the runs that MTP's are paired with. Where a run gives no mean TPOT, its median stands in."""
    rows = pd.read_csv(data / "deployments" / "layouts.csv").rename_axis("line").reset_index()
    rows = rows[~rows["gpu"].str.startswith("MI")].query("prefill_replicas > 0 or dp_attention > 1")
    rows = of_random_text(rows[(rows["method"] == "none") | rows["k"].notna()])
    rows = with_setups(rows).assign(
        set="layouts",
        dataset="random",
        acceptance_length=np.nan,
        mean_tpot_ms=rows["mean_tpot_ms"].fillna(rows["median_tpot_ms"]),
        is_separate=rows["prefill_replicas"] > 0,
    )
    return rows.assign(group=group_of(rows), setting=rows.groupby(SETTING, dropna=False).ngroup())


def group_of(rows: pd.DataFrame) -> pd.Series:
    return rows[SETUP].fillna("bf16").astype(str).agg(" ".join, axis=1)


def estimated_once(rows: pd.DataFrame, fit: Fit) -> pd.DataFrame:
    """Many rows are nightly repeats of one setting, which is simulated once."""
    found = estimated(rows.drop_duplicates("setting"), fit).set_index("setting")
    return rows.join(found.filter(like="our_").drop(columns="our_speedup"), on="setting")
