"""`suggest`, `forecast` and `plan` on published vLLM runs, of which they see only the five suggested.

python -m benchmarks.loop.published RUNS.csv
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.serving_accuracy import error_sizes, predicted
from specbranch.analysis import plan, suggest

# The runs name no GPU. `suggest` needs one before any run, and the calibration then does without.
GPU = "H100-NVL"


def question(rows: pd.DataFrame, draft: str) -> dict[str, Any]:
    """What the engineer knew beforehand: one replica, its lengths, and the most users that it would have."""
    first, top = rows.iloc[0], int(rows["max_concurrency"].max())
    lengths = {
        f"{side}_tokens": rows[f"total_{side}_tokens"].sum() / rows["requests"].sum()
        for side in ("input", "output")
    }
    setup = {"target": first["target"], "draft": draft, "tp": int(first["tp"]), "max_gpus": int(first["tp"])}
    search = {"method": "sps", "gamma": sorted(set(rows["k"]) - {0}), "placement": "shared"}
    return setup | search | lengths | {"max_concurrency": top, "max_batch": top, "tpot_ms": 1000}


def judged(rows: pd.DataFrame, draft: str) -> tuple[pd.DataFrame, dict[str, Any]]:
    asked = question(rows, draft)
    runs = [(one.gamma, one.concurrency) for one in suggest(**asked, gpu=GPU).runs]
    is_seen = pd.Series(
        [key in runs for key in zip(rows["k"], rows["max_concurrency"], strict=True)], rows.index
    )
    assert is_seen.sum() == len(runs), f"Some of {runs} were not published."
    with tempfile.TemporaryDirectory() as folder:
        rows[is_seen].to_csv(seen := Path(folder, "runs.csv"), index=False)
        found = plan(**asked, imports=seen).by_load
    assert found
    measured = rows.pivot(index="max_concurrency", columns="k", values="output_throughput")
    loss = {int(load): 1 - at[found.gamma_by_batch.at(load)] / at.max() for load, at in measured.iterrows()}
    fixed = 1 - measured.div(measured.max(axis=1), axis=0).min()
    return predicted(rows[is_seen], rows[~is_seen]), {
        "target": asked["target"],
        "draft": draft,
        "runs": runs,
        "gamma_by_batch": str(found.gamma_by_batch),
        "loss": {load: round(one, 5) for load, one in loss.items()},
        "no_draft_from": next(
            (one.concurrency for one in found.loads if one.throughput_without_speculation > one.throughput),
            None,
        ),
        "least_worst_loss_of_a_fixed_length": round(fixed.min(), 5),
    }


def measure(table: pd.DataFrame) -> dict[str, Any]:
    forecasts, pairs = [], []
    for (target, draft), own in table.groupby(["target", "draft"], sort=False):
        others, pair = judged(pd.concat([table[(table["target"] == target) & (table["k"] == 0)], own]), draft)
        forecasts.append(others)
        pairs.append(pair | {"errors": error_sizes(others).round(5).to_dict("index")})
    others = pd.concat(forecasts, ignore_index=True)
    return {"rows": len(others), "errors": error_sizes(others).round(5).to_dict("index"), "pairs": pairs}


if __name__ == "__main__":
    text = json.dumps(measure(pd.read_csv(sys.argv[1])), indent=1)
    Path(__file__).with_suffix(".json").write_text(text + "\n")
    print(text)
