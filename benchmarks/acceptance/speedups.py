"""Published speedups of chains, as the questions that a user would put to `predict`."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.acceptance.rows import DFLASH_HEADS, drafters_of, flags_of
from benchmarks.gpu_costs.runs import AMD_POST, AMD_POST_USERS, PUBLISHERS, assumed_tokens
from specbranch.analysis.evidence.tasks import kind_of
from specbranch.analysis.scenario.catalogs import architecture_at_hand, load_gpus
from specbranch.sim.costs.model_catalog import catalogued_name


def read_speedups(data: Path, runs: pd.DataFrame) -> pd.DataFrame:
    """Those whose model, GPU, load and draft length can be told to `predict`. `runs` is from `read_runs`."""
    rows = pd.read_csv(data / "speculation" / "speedups.csv")
    rows = rows.assign(drafter=drafters_of(rows), flag=flags_of(rows), set="speculation")
    rows.loc[rows["publisher"] == AMD_POST, ["concurrency", "flag"]] = AMD_POST_USERS, "assumed-load"
    rows = pd.concat([rows, _of_gpu_runs(runs), _by_batch(data)], ignore_index=True)
    is_askable = (
        rows[["concurrency", "k", "speedup"]].notna().all(axis=1)
        & rows["target"].map(catalogued_name).notna()
        & rows["gpu"].isin(list(load_gpus()))
        & ~(rows["tree_topk"] > 1)
    )
    rows = rows[is_askable].reset_index(drop=True)
    assumed = pd.DataFrame(map(assumed_tokens, rows["task"]), columns=["input_tokens", "output_tokens"])
    return rows.fillna(assumed)


def question_of(row: pd.Series) -> dict[str, Any]:
    """All but the kind of traffic and the temperature. A draft that is no checkpoint is left to us."""
    given = {name: value for name, value in row.items() if pd.notna(value)}
    draft = given.get("draft", "")
    is_named = "/" in draft and (row["drafter"] != "model" or architecture_at_hand(draft))
    counts = {"tp": "tp", "concurrency": "concurrency", "output_tokens": "output_tokens"}
    counts["prompt_tokens"] = "input_tokens"
    return {
        **{name: given.get(name) for name in ("target", "gpu", "engine", "quantization", "drafter")},
        **{name: round(given[column]) for name, column in counts.items() if column in given},
        "draft": draft if is_named else None,
    }


def _of_gpu_runs(runs: pd.DataFrame) -> pd.DataFrame:
    rows = runs[runs["set"].isin(["eagle3", "dflash"]) & (runs["k"] > 0)]
    return _renamed(rows).assign(
        draft=rows["draft"].mask(rows["set"] == "dflash", rows["target"].map(DFLASH_HEADS)),
        flag=np.where(rows["is_impossible"], "impossible", ""),
    )


def _by_batch(data: Path) -> pd.DataFrame:
    """The fit of the costs has only those whose acceptance is known."""
    rows = pd.read_csv(data / "gpu_runs" / "drafters_by_batch.csv")
    rows = rows.assign(set="drafters_by_batch", acceptance_length=rows["acceptance_length_replayed"])
    # Its trees of one branch repeat its chains in another engine, which the file does not name.
    return _renamed(rows[rows["tree_topk"].isna()]).assign(flag="")


def _renamed(rows: pd.DataFrame) -> pd.DataFrame:
    same = ["set", "target", "gpu", "tp", "engine", "quantization", "k", "tree_topk", "speedup"]
    return rows.filter([*same, "acceptance_length", "input_tokens", "output_tokens"]).assign(
        publisher=rows["set"].map(PUBLISHERS),
        drafter=rows["method"].replace({"draft_model": "model"}),
        task=rows["dataset"],
        task_kind=rows["dataset"].map(kind_of),
        concurrency=rows["max_concurrency"],
    )
