"""From estimates beside measurements to the sizes of the errors, and to intervals."""

import json
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.gpu_costs.runs import AMD_POST
from specbranch.analysis.readers.statistics import Observed
from specbranch.sim.methods.table import BUILT_IN

_ENDS = (0.05, 0.95)
_RECENT_DAYS = 60
_CLUSTERS = {"new model": "model", "other gpu": "gpu"}
SOURCES = {
    "pearl": "nano-PEARL: github.com/smart-lty/nano-PEARL, cacb75d",
    "ssd": "a third party's replication of Speculative Speculative Decoding, arXiv 2603.03251",
    "eagle3": "SpecBundle: github.com/sgl-project/SpecForge, a6b6b02",
    "dflash": "DFlash: arXiv 2602.06036, Table 3",
    "drafters_by_batch": "SpecDecode-Bench: arXiv 2601.11580",
}


def misses(rows: pd.DataFrame, name: str) -> pd.Series:
    """Relative. A refused row counts as an error of 100%."""
    rows = rows[rows[name].notna()]
    return (rows[f"our_{name}"] / rows[name] - 1).abs().fillna(1.0)


def slowness(rows: pd.DataFrame) -> pd.Series:
    """The measured time ÷ ours: by TPOT, or else by throughput."""
    by_throughput = rows["our_output_throughput"] / rows["output_throughput"]
    return (rows["mean_tpot_ms"] / rows["our_mean_tpot_ms"]).fillna(by_throughput)


def ssd_misses(rows: pd.DataFrame) -> pd.Series:
    """Of its lead over `sps`, and of each source's throughput by batch ÷ that at batch 1."""
    ratio, is_ssd = rows["our_output_throughput"] / rows["output_throughput"], rows["method"] == "ssd"
    is_alone = rows["max_concurrency"] == 1
    alone = ratio[is_ssd & is_alone].groupby(rows["source"]).mean()
    lead = rows["source"].map(alone) / ratio
    return (pd.concat([lead[rows["method"] == "sps"], 1 / lead[is_ssd & ~is_alone]]) - 1).abs()


def all_misses(found: pd.DataFrame) -> dict[str, pd.Series]:
    """By the line of the table."""
    main, rows = found[found["set"] == "no_speculation"], found[found["basis"] == "setup"]

    def of(*sets: str) -> pd.DataFrame:
        return rows[rows["set"].isin(sets)]

    heads = of("eagle3", "dflash", "drafters_by_batch")
    lines = {f"tpot {basis}": misses(own, "mean_tpot_ms") for basis, own in main.groupby("basis")}
    published = found[(found["basis"] == "publisher") & ~found["is_impossible"].astype(bool)]
    is_amd_post, amd = published["publisher"] == AMD_POST, of("layouts")
    is_recent = amd["day"] >= amd.groupby("setup")["day"].transform("max") - _RECENT_DAYS
    return lines | {
        "ttft": misses(of("no_speculation"), "mean_ttft_ms"),
        "pearl": misses(of("pearl"), "speedup"),
        "ssd": ssd_misses(of("ssd")),
        "drafters": misses(heads, "speedup"),
        "possible drafters": misses(heads[~heads["is_impossible"].astype(bool)], "speedup"),
        **{method: misses(own, "speedup") for method, own in heads[heads["k"] > 0].groupby("method")},
        "published": misses(published[~is_amd_post], "speedup"),
        "published amd": misses(published[is_amd_post], "speedup"),
        "amd": misses(amd, "mean_tpot_ms"),
        "recent amd": misses(amd[is_recent], "mean_tpot_ms"),
        "other gpus": (1 / slowness(found[found["basis"] == "gpu"]) - 1).abs().fillna(1.0),
        "mtp": misses(of("mtp").query("k > 0"), "mean_tpot_ms"),
        "joules": misses(of("energy"), "joules_per_token"),
    }


def sizes(found: pd.DataFrame) -> dict[str, dict[str, float]]:
    return {line: size_of(one) for line, one in all_misses(found).items()}


def intervals(found: pd.DataFrame) -> tuple[dict[str, list[float]], dict[str, dict[str, float]]]:
    """The factors by basis, and how often they hold a run when they come from the other folds alone."""
    is_main = found["set"] == "no_speculation"
    slower = slowness(found)
    has_acceptance = found["alpha"].notna() | found["acceptance_length"].notna()
    groups = {
        "known model": is_main & (found["basis"] == "setup"),
        "new model": is_main & (found["basis"] == "model"),
        "amd": (found["set"] == "layouts") & (found["basis"] == "model"),
        "other gpu": found["basis"] == "gpu",
        "one run": found["basis"] == "1",
        "three runs": found["basis"] == "3",
        "speculation": (found["k"] > 0) & has_acceptance,
    }
    by_basis = {basis: slower[chosen].dropna() for basis, chosen in groups.items()}
    by_basis["speedup"] = (found["our_speedup"] / found["speedup"])[
        ~found["is_impossible"].astype(bool) & (found["basis"] == "setup")
    ].dropna()

    def ends(basis: str, without: int | str | None = None) -> np.ndarray:
        ratios = by_basis[basis]
        ratios = ratios[found["fold"][ratios.index] != without]
        own = ratios.quantile(_ENDS).to_numpy()
        if basis in _CLUSTERS:  # a new one strays further from a few than they do from each other
            count = found[_CLUSTERS[basis]][ratios.index].nunique()
            own = ratios.median() * (own / ratios.median()) ** np.sqrt((count + 1) / (count - 1))
        if basis == "speculation":
            # Its runs have few sources, so it is at least a new model's and a speedup's together.
            low, high = np.exp(np.hypot(*(np.log(ends(part, without)) for part in ("new model", "speedup"))))
            return np.array([min(own[0], 1 / low), max(own[1], high)])
        if basis == "amd":  # which are of three models
            low, high = ends("other gpu")
            return np.array([min(own[0], low), max(own[1], high)])
        return own

    coverage, shipped = {}, {basis: by_basis[basis] for basis in groups}
    for basis, ratios in shipped.items():
        held = sum(own.between(*ends(basis, fold)).sum() for fold, own in ratios.groupby(found["fold"]))
        coverage[basis] = {"runs": len(ratios), "held": round(held / len(ratios), 3)}
    return {basis: ends(basis).round(3).tolist() for basis in shipped}, coverage


def beside_peer(found: pd.DataFrame, peer: dict[str, Any]) -> dict[str, Any]:
    """On the rows that the peer answered."""
    main = found[found["set"] == "no_speculation"]
    compared: dict[str, Any] = {name: peer[name] for name in ("version", "method", "rows", "refused")}
    for name in ("mean_tpot_ms", "mean_ttft_ms"):
        theirs = pd.Series(peer[name], dtype=float)
        rows = main[main["line"].map(theirs).notna()]
        by_setup, by_model = (rows[rows["basis"] == basis] for basis in ("setup", "model"))
        compared[name] = {
            "peer": size_of(misses(by_setup.assign(**{f"our_{name}": by_setup["line"].map(theirs)}), name)),
            "setup": size_of(misses(by_setup, name)),
            "model": size_of(misses(by_model, name)),
        }
    return compared


def speedups_for_the_app(found: pd.DataFrame) -> str:
    rows = found[(found["basis"] == "setup") & found["speedup"].notna() & found["our_speedup"].notna()]
    lines = [json.dumps(_speedup(row)) for _, row in rows.sort_values(["set", "line"]).iterrows()]
    return f'{{"sources": {json.dumps(SOURCES, indent=1)},\n"runs": [\n' + ",\n".join(lines) + "\n]}\n"


def _speedup(row: pd.Series) -> dict[str, Any]:
    gamma, alpha, ratio = int(row["k"]), row["alpha"], row["our_latency_ratio"]
    if np.isnan(alpha):
        alpha = Observed.of(gamma, row["acceptance_length"], 1.0, (), None).alpha
    closed_form = BUILT_IN[row["method"] if row["method"] in BUILT_IN else "sps"].closed_form
    is_chain = row["method"] != "ssd" and not row["tree_topk"] > 1
    return {
        "source": row["set"],
        "target": row["target"],
        "method": row["method"],
        "draft": row["draft"] if isinstance(row["draft"], str) else None,
        "gpus": f"{row['tp'] + np.nan_to_num(row['draft_gpus']):.0f} × {row['gpu']}",
        "task": row["dataset"],
        "concurrency": int(row["max_concurrency"]),
        "gamma": gamma,
        "is_tree": bool(row["tree_topk"] > 1),
        "is_doubtful": bool(row["is_impossible"]),
        "theory": round(closed_form(alpha, gamma, ratio), 2) if is_chain else None,
        "forecast": round(row["our_speedup"], 2),
        "published": round(row["speedup"], 2),
    }


def size_of(misses: pd.Series) -> dict[str, float]:
    found = {"median": misses.median(), "90th percentile": misses.quantile(0.9), "mean": misses.mean()}
    return {"runs": len(misses)} | {name: round(float(value), 4) for name, value in found.items()}
