"""The public GPU runs as rows for `forecast`, with what was measured and what we assume of each source."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.acceptance.rows import drafters_of
from specbranch.analysis.options import engine_named, precision_named
from specbranch.analysis.readers.statistics import BenchmarkRun
from specbranch.analysis.scenario.rows import SET_LENGTH_SPREAD
from specbranch.sim.costs.model_catalog import (
    catalogued_config,
    catalogued_name,
    short_name,
    unquantized_name,
)

SETUP = ["model", "quantization", "gpu", "engine", "tp"]
# InferenceX draws lengths from 80% to 100% of those that it states.
_DRAWN_SHARE = 0.9
# Assumed, where a source gives no lengths: prompt and answer.
_TASK_TOKENS = {"gsm8k": (100, 250), "cnn": (840, 320), "sharegpt": (355, 730), "instructcoder": (170, 260)}
_DATASET_SPREAD = 0.5
_USUAL_TOKENS = (200, 600)
_ENERGY_PROMPTS = {"gpqa": 250, "lm-arena-chat": 600, "sourcegraph-fim": 2500}
_SSD_PROMPT = 150
_UNDATED = "2025-10-15"  # InferenceMAX's runs are from that month
_VLLM_OF_2024 = "0.5.0"
# It states no load. Its rates without speculation are those of about this many users.
AMD_POST, AMD_POST_USERS = "AMD MI300X post", 32
# The publishers of the files that have speedups of a serving engine, and no such column.
PUBLISHERS = {"eagle3": "SpecBundle", "dflash": "DFlash paper", "drafters_by_batch": "SpecDecode-Bench"}
# Models that have a catalogued one's shape.
_SAME_SHAPE = {
    "Qwen3-Coder-Next": "Qwen3-Next-80B-A3B-Instruct",
    "Qwen2-7B": "Qwen2.5-7B-Instruct",
    "Nemotron-3-Nano-30B-A3B": "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16",
}


def read_runs(data: Path) -> pd.DataFrame:
    """`set` is a row's file. Rows with one `pairing` share all but their drafter."""
    readers = {
        "gpu_runs/no_speculation": _no_speculation,
        "gpu_runs/mtp": _mtp,
        "gpu_runs/energy": _energy,
        "gpu_runs/eagle3": _with_baselines,
        "gpu_runs/dflash": _with_baselines,
        "gpu_runs/drafters_by_batch": _by_batch,
        "gpu_runs/pearl": _pearl,
        "gpu_runs/ssd": _ssd,
        "deployments/layouts": _amd,
        "deployments/small_gpus": _small_gpus,
        "speculation/speedups": _speedups,
    }
    parts = [
        read(pd.read_csv(data / f"{name}.csv")).assign(set=Path(name).name) for name, read in readers.items()
    ]
    rows = pd.concat(parts).rename_axis("line").reset_index()
    rows["publisher"] = rows["publisher"].fillna(rows["set"].map(PUBLISHERS))
    rows = with_setups(rows)
    # No drafter gains more than its tokens a round. Where one seems to, the run without it was held back.
    is_too_fast = rows["speedup"] > rows["acceptance_length"]
    rows["is_impossible"] = rows["pairing"].isin(rows.loc[is_too_fast & (rows["set"] == "eagle3"), "pairing"])
    rows["is_impossible"] |= is_too_fast & (rows["set"] == "speedups")
    return rows


def with_setups(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.copy()
    rows["target"] = [catalogued_name(name) or name for name in rows["target"]]
    rows["model"] = rows["target"].map(model_of)
    rows["engine"] = rows["engine"].map(engine_named)
    rows["quantization"] = rows["quantization"].map(precision_named)
    rows["k"] = rows["k"].fillna(0)
    rows["setup"] = rows[SETUP].fillna({"quantization": "bf16"}).astype(str).agg(" ".join, axis=1)
    return rows


def assumed_tokens(task: str) -> tuple[int, int]:
    return _TASK_TOKENS.get(task, _USUAL_TOKENS)


def catalogued_shape(checkpoint: str) -> str | None:
    """The catalogued model that it is, or that it is a quantized checkpoint or a twin of."""
    twin = next((twin for part, twin in _SAME_SHAPE.items() if part in checkpoint), checkpoint)
    name = re.sub("Meta-(?=Llama-3\\.)", "", twin)
    return catalogued_name(name) or unquantized_name(name)


def model_of(name: str) -> str:
    """One name for all the checkpoints of a shape, so that none is left in when its twin is left out."""
    config = catalogued_config(name)
    shape = ("model_type", "hidden_size", "num_hidden_layers")
    text = config and config.get("text_config", config)
    return " ".join(str(text.get(field)) for field in shape) if text else short_name(name)


def run_of(row: pd.Series, measured: bool = False) -> BenchmarkRun:
    results = ("output_throughput", "mean_tpot_ms", "mean_ttft_ms")
    hidden = {"p99_tpot_ms", "p99_ttft_ms", "acceptance_length", *(() if measured else results)}
    fields = {name: row[name] for name in BenchmarkRun.model_fields if name in row and name not in hidden}
    return BenchmarkRun(**{name: value for name, value in fields.items() if pd.notna(value)})


def _no_speculation(rows: pd.DataFrame) -> pd.DataFrame:
    return of_random_text(rows[rows["doubt"].isna()])


def of_random_text(rows: pd.DataFrame) -> pd.DataFrame:
    """No row gives its cache's precision. These sources mostly serve a quantized checkpoint with FP8."""
    is_drawn = rows["origin"] != "nvidia"
    return rows.assign(
        **{
            side: rows[side] * np.where(is_drawn, _DRAWN_SHARE, 1.0)
            for side in ("input_tokens", "output_tokens")
        },
        length_spread=SET_LENGTH_SPREAD,
        kv_dtype=rows["quantization"].map({"fp8": "fp8", "fp4": "fp8"}),
    )


def _amd(rows: pd.DataFrame) -> pd.DataFrame:
    """One server without speculation. Where a run gives no mean TPOT, its median stands in."""
    rows = rows[rows["gpu"].str.startswith("MI")].query(
        "prefill_replicas == 0 and dp_attention == 1 and k == 0"
    )
    return of_random_text(rows.drop(columns="pairing")).assign(
        mean_tpot_ms=rows["mean_tpot_ms"].fillna(rows["median_tpot_ms"]),
        day=(pd.to_datetime(rows["date"]) - pd.Timestamp(_UNDATED)).dt.days.fillna(0),
    )


def _small_gpus(rows: pd.DataFrame) -> pd.DataFrame:
    """One replica of a catalogued shape, at a precision that a row can state."""
    rows = rows.assign(target=rows["target"].map(catalogued_shape))
    rows = rows[rows["target"].notna()].query("pp == 1 and replicas == 1 and quantization != 'int8'")
    rows = rows[(rows["origin"] != "qwen") | (rows["input_tokens"] < 40_000)]  # past the config's context
    is_fixed = rows["origin"].isin(["cloudrift", "llm_inference_bench", "qwen", "wmx"])
    return rows.assign(
        length_spread=np.where(is_fixed, 0.0, _DATASET_SPREAD),
        burstiness=np.where(rows["load"] == "gamma", 0.7, 1.0),
        engine_version=rows["engine_version"].mask(rows["origin"] == "llm_inference_bench", _VLLM_OF_2024),
        # In a burst the scheduler's limits decide TPOT.
        mean_tpot_ms=rows["mean_tpot_ms"].mask(rows["load"] == "burst"),
    )


def _speedups(rows: pd.DataFrame) -> pd.DataFrame:
    """Chains in a serving engine, whose acceptance, GPU and load are known."""
    rows = rows.assign(
        max_concurrency=rows["concurrency"].mask(rows["publisher"] == AMD_POST, AMD_POST_USERS),
        method=drafters_of(rows).replace({"model": "draft_model"}),
        target=rows["target"].map(catalogued_shape),
        draft=rows["draft"].map(catalogued_name, na_action="ignore"),
    )
    known = ["target", "gpu", "engine", "max_concurrency", "k", "speedup", "acceptance_length", "method"]
    rows = rows.dropna(subset=known).query("not tree_topk > 1 and engine in ('vllm', 'sglang', 'trtllm')")
    rows = rows[(rows["method"] != "draft_model") | rows["draft"].notna()]
    lengths = pd.DataFrame(map(assumed_tokens, rows["task"]), rows.index, ["input_tokens", "output_tokens"])
    rows = rows.fillna(lengths).drop(columns=["temperature", "verified_tokens", "tree_topk"])
    keys = ["publisher", "target", "gpu", "tp", "engine", "max_concurrency", "input_tokens", "output_tokens"]
    plain = rows.drop_duplicates(keys).assign(method="none", k=0, speedup=np.nan, acceptance_length=np.nan)
    return _paired(pd.concat([rows, plain.assign(draft=None)]), keys, None)


def _mtp(rows: pd.DataFrame) -> pd.DataFrame:
    """Those with data-parallel attention are judged with the other layouts."""
    rows = of_random_text(rows[~rows["dp_attention"]].assign(origin="inferencex"))
    return rows.drop(columns=["dataset", "dp_attention"])


def _energy(rows: pd.DataFrame) -> pd.DataFrame:
    """Its batch is a mean in the steady state. Its runs predate async scheduling as vLLM's default."""
    return rows.assign(
        tp=rows["gpus"],
        mean_tpot_ms=1000 * rows["max_concurrency"] / rows["output_throughput"],
        max_concurrency=rows["max_concurrency"].round(),
        input_tokens=rows["dataset"].map(_ENERGY_PROMPTS),
        length_spread=_DATASET_SPREAD,
        async_sched=False,
    ).drop(columns="dataset")


def _with_baselines(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.assign(input_tokens=_USUAL_TOKENS[0], output_tokens=_USUAL_TOKENS[1])
    # Where it is not known, the largest models are assumed to fill a node, and the others half of one.
    rows["tp"] = rows["tp"].fillna(rows["target"].str.contains("Kimi|480B|Ling").map({True: 8, False: 4}))
    return _paired(rows, ["target", "dataset", "max_concurrency"], "output_throughput")


def _by_batch(rows: pd.DataFrame) -> pd.DataFrame:
    """It gives only speedups, so each gets a row without speculation and without results."""
    for place, side in enumerate(("input_tokens", "output_tokens")):
        rows[side] = rows[side].fillna(rows["dataset"].map(lambda task, at=place: _TASK_TOKENS[task][at]))
    rows = rows.assign(acceptance_length=rows["acceptance_length_replayed"], async_sched=False)
    rows = rows[rows["acceptance_length"].notna()]
    keys = ["target", "dataset", "max_concurrency"]
    plain = rows.drop_duplicates(keys).assign(method="none", k=0, speedup=np.nan, acceptance_length=np.nan)
    return _paired(pd.concat([rows, plain.drop(columns=["verified_tokens", "tree_topk"])]), keys, None)


def _pearl(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.assign(engine="vllm", length_spread=0.0)
    return _paired(rows, ["target", "paired_draft", "dataset", "max_concurrency"], "output_throughput")


def _ssd(rows: pd.DataFrame) -> pd.DataFrame:
    """The greedy runs of the 70B model whose γ is known. Of those at batch 1, each source's last."""
    is_usable = (
        (rows["temperature"] == 0) & rows["target"].str.contains("Llama-3.1") & (rows["source"] != "paper")
    )
    rows = rows[is_usable & (rows["draft"] != "EAGLE-3 head")].drop(columns="requests")
    rows = rows.drop_duplicates(["source", "method", "max_concurrency"], keep="last")
    # The authors give no acceptance, so the replication's is assumed. A ratio of batches hardly minds.
    (length,) = rows.query("method == 'sps'")["acceptance_length"]
    is_unknown = rows["acceptance_length"].isna() & (rows["k"] > 0)
    rows = rows.assign(
        engine="vllm",
        input_tokens=_SSD_PROMPT,
        acceptance_length=rows["acceptance_length"].mask(is_unknown, length),
        output_throughput=rows["output_throughput"].fillna(rows["decode_throughput"]),
    )
    rows = _paired(rows, ["source"], "output_throughput")
    return rows.assign(speedup=rows["speedup"].where((rows["max_concurrency"] == 1) & ~is_unknown))


def _paired(rows: pd.DataFrame, keys: list[str], throughput: str | None) -> pd.DataFrame:
    rows = rows.assign(pairing=rows[keys].astype(str).agg(" ".join, axis=1))
    if throughput:
        plain = rows[rows["method"] == "none"].groupby("pairing")[throughput].mean()
        rows["speedup"] = (rows[throughput] / rows["pairing"].map(plain)).where(rows["method"] != "none")
    return rows
