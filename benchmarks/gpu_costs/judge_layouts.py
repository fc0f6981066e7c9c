"""The errors with data-parallel attention and with separate prefill, on set-ups that no fit has seen.

    python -m benchmarks.gpu_costs.judge_layouts DATA

A set-up is a model, a precision, a GPU and an engine. Both fits leave out all its runs, in any layout.
It writes benchmarks/layout_accuracy.json and data/catalog/layout_intervals.json.
"""

import json
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.gpu_costs.errors import misses, size_of
from benchmarks.gpu_costs.fit import Fitter
from benchmarks.gpu_costs.fit_layouts import LayoutFitter
from benchmarks.gpu_costs.layout_runs import estimated_once, group_of, read_layouts
from benchmarks.gpu_costs.runs import read_runs
from specbranch.data import SHIPPED
from specbranch.sim.costs.constants import shipped_fit

_ENDS = (0.05, 0.95)
_RESULTS = ("mean_tpot_ms", "output_throughput")


def left_out(
    rows: pd.DataFrame, others: pd.DataFrame, fitters: tuple[Fitter, LayoutFitter], group: str
) -> pd.DataFrame:
    is_other = group_of(others) != group
    base = shipped_fit() if is_other.all() else fitters[0].fit(is_other)
    return estimated_once(rows[rows["group"] == group], fitters[1].fit(rows["group"] != group, base))


def held_out(data: Path) -> pd.DataFrame:
    rows, others = read_layouts(data), read_runs(data)
    with ProcessPoolExecutor() as pool:
        judge = partial(left_out, rows, others, (Fitter(others), LayoutFitter(rows)))
        return pd.concat(pool.map(judge, rows["group"].unique()))


def lines_of(rows: pd.DataFrame) -> dict[str, pd.Series]:
    """The misses, by the line of the table. The GPUs are known, so throughput's hold for each GPU too."""
    has_ranks, separate = rows["dp_attention"] > 1, rows[rows["is_separate"]]
    return {
        "dp tpot": misses(rows[has_ranks], "mean_tpot_ms"),
        "dp alone tpot": misses(rows[has_ranks & ~rows["is_separate"]], "mean_tpot_ms"),
        "separate tpot": misses(separate, "mean_tpot_ms"),
        "separate throughput": misses(separate, "output_throughput"),
    }


def beside_peer(rows: pd.DataFrame) -> dict[str, Any]:
    """Both on the rows that the peer answered."""
    peer = json.loads(Path(__file__).with_name("peer_layouts.json").read_text())
    theirs = rows.assign(
        **{f"our_{name}": rows["line"].map(pd.Series(peer[name], dtype=float)) for name in _RESULTS}
    )
    answered = theirs["our_mean_tpot_ms"].notna()
    sizes = {name: _sizes(lines_of(one[answered])) for name, one in (("peer", theirs), ("ours", rows))}
    return {name: peer[name] for name in ("version", "method", "rows", "refused")} | sizes


def mtp_gains(found: pd.DataFrame) -> dict[str, Any]:
    """A gain is TPOT without MTP ÷ TPOT with it, in the same layout and at the same load."""
    columns, drafting = ["mean_tpot_ms", "our_mean_tpot_ms"], found[found["k"] > 0]
    plain = found[found["k"] == 0].groupby("pairing")[columns].median()
    paired = drafting[drafting["pairing"].isin(plain.index)]
    measured, ours = (paired["pairing"].map(plain[name]) / paired[name] for name in columns)
    return {
        "measured": round(measured.median(), 3),
        "predicted": round(ours.median(), 3),
        "errors": _sizes({"gain": (ours / measured - 1).abs().fillna(1.0)} | lines_of(drafting)),
        "slowness": round((drafting["mean_tpot_ms"] / drafting["our_mean_tpot_ms"]).median(), 3),
    }


def interval(rows: pd.DataFrame) -> tuple[list[float], dict[str, float]]:
    """Of TPOT and of the time that throughput implies. Also how often it holds for an unseen set-up."""
    rows = rows.drop_duplicates("setting")
    by_throughput = rows["our_output_throughput"] / rows["output_throughput"]
    slower = pd.concat([rows["mean_tpot_ms"] / rows["our_mean_tpot_ms"], by_throughput]).dropna()
    groups = rows["group"][slower.index].to_numpy()

    def ends(ratios: pd.Series) -> np.ndarray:
        """A new set-up strays further from a few than they do from each other."""
        count = len(set(groups))
        return ratios.quantile(_ENDS).to_numpy() ** np.sqrt((count + 1) / (count - 1))

    held = sum(slower[groups == one].between(*ends(slower[groups != one])).sum() for one in set(groups))
    return ends(slower).round(3).tolist(), {"runs": len(slower), "held": round(held / len(slower), 3)}


def _sizes(lines: dict[str, pd.Series]) -> dict[str, Any]:
    return {line: size_of(one) for line, one in lines.items() if len(one)}


def main(data: Path) -> None:
    found = held_out(data)
    plain = found[found["k"] == 0]
    factors, coverage = interval(plain)
    summary = {
        "setups": plain["group"].nunique(),
        "errors": _sizes(lines_of(plain)),
        "without repeats": _sizes(lines_of(plain.drop_duplicates("setting"))),
        "coverage": coverage,
        "mtp": mtp_gains(found),
        "peer": beside_peer(plain),
    }
    (SHIPPED / "catalog" / "layout_intervals.json").write_text(
        json.dumps({"factors": {"layout": factors}}) + "\n"
    )
    text = json.dumps(summary, indent=1)
    (Path(__file__).parents[1] / "layout_accuracy.json").write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
