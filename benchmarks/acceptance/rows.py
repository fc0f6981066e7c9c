"""The published acceptances of chains, from every file that has some, as cases of the acceptance model."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from specbranch.analysis.evidence.acceptance import case_of
from specbranch.analysis.evidence.acceptance_model import Case
from specbranch.analysis.evidence.tasks import benchmark_of, kind_of

# The publishers of gpu_runs and of the vLLM runs, which have no such column.
PUBLISHERS = {
    "specbundle": "SpecBundle",
    "dflash_table3": "DFlash paper",
    "inferencex_golden_al": "InferenceX",
    "specdecode_bench_replayed": "SpecDecode-Bench",
}
VLLM_SCRIPTS, NANO_PEARL = "vllm-scripts", "nano-PEARL"
SOURCES = {
    "SpecBundle": "github.com/sgl-project/SpecForge, a6b6b02 (MIT)",
    "DFlash paper": "arXiv 2602.06036, Table 3",
    "InferenceX": "github.com/SemiAnalysisAI/InferenceX, 843c625 (Apache-2.0)",
    "SpecDecode-Bench": "a replay of the traces of arXiv 2601.11580",
    VLLM_SCRIPTS: "github.com/tomasruizt/vllm-scripts, d94d714",
    NANO_PEARL: "github.com/smart-lty/nano-PEARL, cacb75d (MIT)",
}
# The paper names only their publisher.
DFLASH_HEADS = {
    "Qwen/Qwen3-4B": "z-lab/Qwen3-4B-DFlash-b16",
    "Qwen/Qwen3-8B": "z-lab/Qwen3-8B-DFlash-b16",
    "Qwen/Qwen3-Coder-30B-A3B-Instruct": "z-lab/Qwen3-Coder-30B-A3B-DFlash",
}
# They draw draft tokens from the draft's distribution. Serving engines take its likeliest, unless told.
_SAMPLE_DRAFTS = ("LK losses", "DeepSpec", "AngelSlim")
_ASSUMED_ANSWER = 1000  # tokens, beside a stated prompt
_FLAG = re.compile(r"\[([a-z-]+)\]")
_PEARL_GAMMA = 4  # it gives one α for all depths


def read_acceptances(data: Path) -> pd.DataFrame:
    """`data` is the folder that has speculation/, gpu_runs/ and published/."""
    rows = pd.concat([_speculation(data), _gpu_runs(data), _vllm_runs(data), _pearl(data)], ignore_index=True)
    rows["flag"] = flags_of(rows)
    # A head that is asked for more than its block falls apart, which no command of ours asks of it.
    is_past_block = rows["draft"].str.contains("block7|speculator.dspark", na=False) & (rows["k"] > 7)
    is_chain = rows["k"].notna() & (rows["flag"] != "tree")
    rows = rows[is_chain & ~is_past_block].reset_index(drop=True)
    return rows.assign(k=rows["k"].astype(int), case=[_case(row) for _, row in rows.iterrows()])


def flags_of(rows: pd.DataFrame) -> pd.Series:
    return rows["note"].fillna("").str.extract(_FLAG)[0].fillna("")


def drafters_of(rows: pd.DataFrame) -> pd.Series:
    """P-EAGLE is an EAGLE-3 head that drafts in one pass, and DFly a kin of DSpark."""
    other = np.where(rows["note"].str.contains("P-EAGLE", na=False), "eagle3", "dspark")
    return rows["drafter"].mask(rows["drafter"] == "other", other)


def _case(row: pd.Series) -> Case:
    given = {name: value for name, value in row.items() if pd.notna(value)}
    if "/" not in given.get("draft", "/"):  # its publisher made it
        given["draft"] = f"{row['publisher']}/{given['draft']}"
    context = given["input_tokens"] + _ASSUMED_ANSWER / 2 if "input_tokens" in given else 0
    case = case_of(row["target"], row["drafter"], given.get("draft"), None, given.get("temperature"), context)
    # Its source chose text that can be copied, which says nothing of other traffic of its kind.
    is_copied = "very repetitive" in given.get("note", "") or row["task"] == "wiki extract"
    flaw = "repetitive" if is_copied else row["flag"]
    return case._replace(
        kind=row["task_kind"],
        benchmark=benchmark_of(row["task"]) or row["task"],
        publisher=row["publisher"],
        samples_drafts=row["publisher"] in _SAMPLE_DRAFTS and "temperature" in given,
        # Its look-up shares one pool among the requests, as suffix decoding does.
        drafter="suffix" if row["publisher"] == "TensorRT-LLM" else case.drafter,
        flaw=flaw and f"{flaw} {row['publisher']}",
    )


def _speculation(data: Path) -> pd.DataFrame:
    rows = pd.read_csv(data / "speculation" / "acceptance.csv")
    # Where the source trained the head itself and names none, it is no head that a user would get.
    is_own = rows["draft"].isna() & (rows["publisher"] == "AngelSlim")
    return rows.assign(
        drafter=drafters_of(rows), draft=rows["draft"].mask(is_own, "AngelSpec/" + rows["note"].str[:4])
    )


def _with_kinds(rows: pd.DataFrame) -> pd.DataFrame:
    drafters = rows["method"].replace({"draft_model": "model", "pearl": "model"})
    rows = rows.assign(drafter=drafters, task=rows["dataset"], task_kind=rows["dataset"].map(kind_of))
    columns = ["publisher", "target", "drafter", "draft", "task", "task_kind", "temperature", "k"]
    return rows[[*columns, "acceptance_length"]]


def _gpu_runs(data: Path) -> pd.DataFrame:
    rows = pd.read_csv(data / "gpu_runs" / "acceptance.csv")
    drafts = rows["draft"].mask(rows["source"] == "dflash_table3", rows["target"].map(DFLASH_HEADS))
    rows = rows.assign(publisher=rows["source"].map(PUBLISHERS), draft=drafts.mask(rows["method"] == "mtp"))
    return _with_kinds(rows.assign(temperature=np.nan))


def _vllm_runs(data: Path) -> pd.DataFrame:
    rows = pd.read_csv(data / "published" / "vllm_runs.csv").query("k > 0 and max_concurrency == 16")
    return _with_kinds(rows.assign(publisher=VLLM_SCRIPTS, temperature=0.0))


def _pearl(data: Path) -> pd.DataFrame:
    rows = pd.read_csv(data / "gpu_runs" / "pearl.csv").dropna(subset="alpha")
    rows = rows.groupby(["target", "method", "draft", "dataset"], as_index=False)["alpha"].mean()
    length = sum(rows["alpha"] ** depth for depth in range(_PEARL_GAMMA + 1))
    return _with_kinds(
        rows.assign(publisher=NANO_PEARL, temperature=np.nan, k=_PEARL_GAMMA, acceptance_length=length)
    )
