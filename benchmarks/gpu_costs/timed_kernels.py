"""The timed kernels, each with the seconds that its work would take at its GPU's data sheet.

Every reader gives `gpu`, `generation`, `kind` and `seconds`, and keeps the shapes that servers run.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from specbranch.analysis.scenario.catalogs import load_gpus
from specbranch.sim.costs.kernels import other_holders, sent_bytes

# By the source's name: the arithmetic, the precision whose peak it has, and a weight's bits with its scales.
_FORMATS = pd.DataFrame.from_dict(
    {
        "bfloat16": ("bf16", "bf16", 16),
        "fp8": ("fp8", "fp8", 8),
        "fp8_block": ("fp8_block", "fp8", 8),
        "nvfp4": ("fp4", "fp4", 4.5),
        "w4a8_mxfp4_mxfp8": ("fp4", "fp8", 4.25),
        "w4a16_mxfp4": ("widened", "bf16", 4.25),
        "int4_wo": ("widened", "bf16", 4.16),
        "int8_wo": ("widened", "bf16", 8),
    },
    orient="index",
    columns=["kind", "peak", "bits"],
)
# Up to six copies of a weight took turns, so these GPUs' large L2 caches held the smaller ones.
_CACHED_BYTES = {"L40S": 32e6, "RTX-PRO-6000": 43e6}
_MOST_TOKENS = 16_384
_TWO_MATRICES = 2688  # Nemotron's experts have this size, and no gate
_LATENT_VALUES, _LATENT_FLOPS, _EXPANDED_FLOPS = 576, 2 * (576 + 512), 2 * (192 + 128)


def dense(folder: Path) -> pd.DataFrame:
    rows = _read(folder / "gemm.parquet", ["dtype", "n", "k", "m"])
    # These two were timed with their host's launch, or with a floor that whole steps contradict.
    is_odd = (rows["engine"] + " " + rows["dtype"]).isin(["vllm fp8_block", "trtllm fp8"])
    is_graph_size = rows["m"].isin([1, 2, 4]) | (rows["m"] % 8 == 0)  # servers pad a batch to one
    rows = _with_format(rows[~is_odd & is_graph_size & (rows["m"] <= _MOST_TOKENS)])
    size = rows["n"].astype(float) * rows["k"]
    rows = rows.assign(
        bytes=size * rows["bits"] / 8, flops=2 * size * rows["m"], width=rows[["n", "k"]].min(axis=1)
    )
    return _at_data_sheet(rows[(rows["width"] >= 512) & ~_is_cached(rows)].assign(trip=0.0, ep=1))


def experts(folder: Path) -> pd.DataFrame:
    """With balanced loads, whose bytes are known."""
    shape = ["dtype", "hidden", "expert_width", "experts", "topk", "moe_tp", "ep", "tokens"]
    rows = _read(folder / "moe.parquet", shape, [("distribution", "==", "balanced")])
    rows = _with_format(rows[(rows["tokens"] <= _MOST_TOKENS) & (rows["moe_tp"] * rows["ep"] <= 16)])
    matrices = np.where((rows[["hidden", "expert_width"]] == _TWO_MATRICES).any(axis=1), 2, 3)
    width, choices = rows["expert_width"] / rows["moe_tp"], rows["tokens"] * rows["topk"].astype(float)
    size, woken = (
        matrices * width * rows["hidden"],
        np.ceil(np.minimum(rows["experts"], choices) / rows["ep"]),
    )
    rows = rows.assign(
        bytes=woken * size * rows["bits"] / 8,
        flops=2 * size * choices / rows["ep"],
        width=width,
        trip=choices * 2 * rows["hidden"] / rows["bandwidth"],
    )
    return _at_data_sheet(rows[(width >= 64) & ~_is_cached(rows)])


def attention(folder: Path) -> pd.DataFrame:
    shape = ["kv_dtype", "head_dim", "window", "heads", "kv_heads", "batch"]
    decoding = _read(folder / "decode_attention.parquet", [*shape, "context"])
    prompts = _read(folder / "prefill_attention.parquet", [*shape, "prompt"]).rename(
        columns={"prompt": "context"}
    )
    rows = pd.concat([decoding.assign(phase="decode"), prompts.assign(phase="prefill")], ignore_index=True)
    rows = rows.query("not window > 0 and head_dim <= 256 and kv_heads <= 8")
    return _attending(rows, 2.0 * rows["kv_heads"] * rows["head_dim"], 4.0 * rows["head_dim"])


def latent(folder: Path) -> pd.DataFrame:
    """The fastest engine's, as some were timed with a fallback for FP8 that is ten times slower."""
    shape = ["phase", "kv_dtype", "heads", "batch", "context"]
    rows = _read(folder / "mla.parquet", shape, [("scope", "==", "kernel"), ("heads", ">=", 8)])
    rows = rows.sort_values("seconds").drop_duplicates(["gpu", *shape])
    flops = np.where(rows["phase"] == "decode", _LATENT_FLOPS, _EXPANDED_FLOPS)
    return _attending(rows.assign(head_dim=_LATENT_VALUES), _LATENT_VALUES, flops)


def recurrence(folder: Path) -> pd.DataFrame:
    """A layer's two kernels together. TensorRT-LLM's may have run without graphs."""
    shape = ["phase", "k_heads", "v_heads", "head_k_dim", "head_v_dim", "batch", "prompt"]
    rows = _read(folder / "linear_attention.parquet", [*shape, "kernel"], [("engine", "!=", "trtllm")])
    keys = [*shape, "gpu", "generation", "engine", "bandwidth"]
    parts = rows.groupby([*keys, rows["kernel"].str.contains("conv")], dropna=False)["seconds"].min()
    rows = parts.unstack().dropna().sum(axis=1).rename("seconds").reset_index()
    state = (
        4.0 * rows["batch"] * rows["v_heads"] * rows["head_k_dim"] * rows["head_v_dim"] / rows["bandwidth"]
    )
    decodes, tokens = rows["phase"] == "decode", rows["batch"] * rows["prompt"].fillna(1)
    rows = rows.assign(kind="", read=decodes * 2 * state, prompts=~decodes * state * rows["prompt"].fillna(0))
    # A short prompt's time is that of the kernels' launches, which the end-to-end fit has.
    return rows[decodes | ((rows["prompt"] >= 1024) & tokens.between(4096, _MOST_TOKENS))]


def all_reduce(folder: Path) -> pd.DataFrame:
    kept = [
        ("op", "==", "all_reduce"),
        ("engine", "!=", "nccl"),
        ("bytes", ">=", 4096),
        ("bytes", "<=", 2**28),
    ]
    rows = _read(folder / "all_reduce.parquet", ["gpus", "bytes"], kept)
    gpus = load_gpus()
    links = [gpus[gpu].link(tp) for gpu, tp in zip(rows["gpu"], rows["gpus"], strict=True)]
    one_way = np.array([link.gb_s for link in links]) * 1e9 / 2
    return rows.assign(
        kind=[link.kind for link in links],
        message=rows["bytes"],
        sent=sent_bytes(rows["bytes"].astype(float), rows["gpus"]) / one_way,
    )


def all_to_all(folder: Path) -> pd.DataFrame:
    """DeepEP's rows name neither their GPUs, which are a node's, nor their precision, which is FP8."""
    shape = ["op", "gpus", "dtype", "hidden", "experts", "topk", "tokens"]
    rows = _read(folder / "all_to_all.parquet", shape, [("op", "in", ["dispatch", "combine"])])
    gpus = rows["gpu"].map(load_gpus())
    ep = rows["gpus"].astype(float).fillna(gpus.map(lambda gpu: gpu.in_a_node))
    bits = rows["dtype"].map(_FORMATS["bits"]).fillna(8).mask(rows["op"] == "combine", 16)
    size = other_holders(rows["topk"].astype(float), ep) * rows["tokens"] * rows["hidden"] * bits / 8
    return rows.assign(kind="", sent=(size / gpus.map(lambda gpu: gpu.link_gb_s * 1e9 / 2)).astype(float))


def _read(path: Path, shape: list[str], filters: list[tuple[str, str, object]] | None = None) -> pd.DataFrame:
    """Each engine's fastest kernel for each shape."""
    rows = pd.read_parquet(path, columns=["gpu", "engine", *shape, "us"], filters=filters)
    rows = rows.groupby(["gpu", "engine", *shape], observed=True, dropna=False)["us"].min().reset_index()
    sheets = {
        name: {"generation": gpu.generation, "bandwidth": gpu.bandwidth_gb_s * 1e9}
        | {precision: (gpu.tflops_in(precision) or np.nan) * 1e12 for precision in ("bf16", "fp8", "fp4")}
        for name, gpu in load_gpus().items()
    }
    rows = rows.astype(dict.fromkeys(rows.select_dtypes("category"), str))
    return rows.join(pd.DataFrame.from_dict(sheets, orient="index"), on="gpu").assign(
        seconds=rows["us"] / 1e6
    )


def _attending(rows: pd.DataFrame, values: Any, head_flops: Any) -> pd.DataFrame:
    """`values` are a cached token's. `queries` is decoding's arithmetic, and `pairs` a prompt's."""
    is_fp8, decodes = rows["kv_dtype"] == "fp8", rows["phase"] == "decode"
    tokens = rows["batch"] * rows["context"].astype(float)
    pair = tokens * rows["heads"] * head_flops / rows["bf16"]
    return rows.assign(
        kind=np.where(is_fp8, "fp8", "bf16"),
        read=decodes * tokens * values * (2 - is_fp8) / rows["bandwidth"],
        queries=decodes * pair,
        pairs=~decodes * pair * rows["context"] / 2,
        one_pair=~decodes * pair,
    )[(rows["context"] >= 256) & (decodes | (tokens <= _MOST_TOKENS))]


def _with_format(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.join(_FORMATS, on="dtype", how="inner")


def _is_cached(rows: pd.DataFrame) -> pd.Series:
    """Where reading is what takes the time."""
    return rows["bytes"] < rows["gpu"].map(_CACHED_BYTES).fillna(0)


def _at_data_sheet(rows: pd.DataFrame) -> pd.DataFrame:
    peak = rows["bf16"].mask(rows["peak"] == "fp8", rows["fp8"]).mask(rows["peak"] == "fp4", rows["fp4"])
    return rows.assign(read=rows["bytes"] / rows["bandwidth"], computed=rows["flops"] / peak).dropna(
        subset="computed"
    )
