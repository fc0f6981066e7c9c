"""Ask NVIDIA's aisimulate for the mean TPOT and TTFT of public GPU runs, and report its error.

Run it with the Python of an environment that holds aisimulate. It imports nothing of specbranch:

    python benchmarks/gpu_costs/peer.py no_speculation.csv               # writes peer.json
    python benchmarks/gpu_costs/peer.py no_speculation.csv --replay 120  # only prints

Answers are kept under build/, so an interrupted run resumes. These choices were fixed before any error
was computed:

- Predictor. `cli_estimate` in aggregated mode, which is where aisimulate's own adapter sends InferenceX
  records. The batch is the row's concurrency; scheduler and memory settings keep their defaults.
- Engine version. Its `current` database of each engine. It accepts only that and a newer one, `next`, and
  every release that the rows name is older than both.
- Fallback. Measured operators (SILICON) at `current`, then at `next`, then HYBRID, its documented mode for
  operators without data. A row that all three fail is refused, and so is one that it says does not fit in
  memory. An answer that comes with a warning about the KV cache's capacity counts as an answer.
- Precision. The quantized checkpoint that it ships, from which it infers every mode. DeepSeek-V3.1's NVFP4
  checkpoint stands in for R1's, which has the same shape. Without one, the base model with its fp8 or
  nvfp4 modes and the fp8 cache and attention that it infers for such checkpoints. gpt-oss on Blackwell
  under TensorRT-LLM gets the MXFP8 activations that its own configuration search gives it.
- Rejected modes. Attention falls back to bf16 where it has no fp8 data, as it does by itself for a
  checkpoint. Experts whose shards do not divide into fp8 blocks take plain fp8, as in its InferenceX adapter.
- Parallelism. Attention is split `tp` ways, and experts `ep` ways by `tp / ep` on the same GPUs.
- Lengths. 90% of the row's unless `origin` is `nvidia`, since InferenceX draws them from 80–100%.

aisimulate has a second predictor, the request-level replay behind `aisimulate predict`, which its README
recommends for new work. That is too slow for every row, so `--replay N` compares the two on a seeded sample,
with the same choices, ten requests a client and room in the scheduler for every client.
"""

from __future__ import annotations

import argparse
import csv
import json
import logging
import os
import random
import statistics
from collections import Counter
from collections.abc import Callable
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

Row = dict[str, str]
Request = dict[str, Any]
Answer = dict[str, Any]
Predictor = Callable[[Request, str, str], Answer]

HERE = Path(__file__).resolve().parent
CACHE = HERE.parents[1] / "build" / "peer"
METRICS = ("mean_tpot_ms", "mean_ttft_ms")
METHOD = (
    "aisimulate's aggregated estimate (cli_estimate) for every row, with its nearest engine version, its "
    "quantized checkpoints or modes, its default scheduler settings, and HYBRID where SILICON has no data. "
    "Lengths are 90% of the row's unless the origin is nvidia."
)
ATTEMPTS = (("current", "SILICON"), ("next", "SILICON"), ("current", "HYBRID"))
OUT_OF_MEMORY = "does not fit in memory"
SAMPLE_SEED = 0
REQUESTS_PER_CLIENT = 10
MAX_SEQUENCES = 256  # The replay's default.
REPLAY_SIZES = {
    "replicas": "num_workers",
    "tensor": "tp_size",
    "attention_data": "attention_dp_size",
    "moe_tensor": "moe_tp_size",
    "moe_expert": "moe_ep_size",
}

# Where aisimulate's name for a checkpoint is not the row's target.
CHECKPOINTS = {
    ("MiniMaxAI/MiniMax-M2.5", "fp4"): "nvidia/MiniMax-M2.5-NVFP4",
    ("Qwen/Qwen3-32B", "fp8"): "Qwen/Qwen3-32B-FP8",
    ("Qwen/Qwen3.5-397B-A17B", "fp4"): "nvidia/Qwen3.5-397B-A17B-NVFP4",
    ("deepseek-ai/DeepSeek-R1", "fp4"): "nvidia/DeepSeek-V3.1-NVFP4",
    ("meta-llama/Llama-3.1-70B-Instruct", "fp4"): "meta-llama/Meta-Llama-3.1-70B",
    ("meta-llama/Llama-3.1-70B-Instruct", "fp8"): "nvidia/Llama-3.1-70B-Instruct-FP8",
    ("meta-llama/Llama-3.1-8B-Instruct", "bf16"): "meta-llama/Meta-Llama-3.1-8B",
    ("meta-llama/Llama-3.1-8B-Instruct", "fp8"): "meta-llama/Meta-Llama-3.1-8B",
    ("zai-org/GLM-5", "fp4"): "nvidia/GLM-5-NVFP4",
    ("zai-org/GLM-5", "fp8"): "zai-org/GLM-5-FP8",
}
# The mode of the weights where it ships no checkpoint at that precision.
WEIGHT_MODES = {
    ("Qwen/Qwen3-32B", "fp4"): "nvfp4",
    ("Qwen/Qwen3.5-397B-A17B", "fp8"): "fp8_block",
    ("meta-llama/Llama-3.1-70B-Instruct", "fp4"): "nvfp4",
    ("meta-llama/Llama-3.1-8B-Instruct", "fp8"): "fp8",
    ("openai/gpt-oss-120b", "fp8"): "fp8",
}
# The mode to use instead when its error holds these words.
SUBSTITUTES = {
    "fmha_quant_mode=fp8 has no": {"fmha_quant_mode": "bfloat16"},
    'data missing for ContextKey { fmha_quant: "fp8"': {"fmha_quant_mode": "bfloat16"},
    "Invalid quantized MoE configuration": {"moe_quant_mode": "fp8"},
}
DENSE = {"Qwen/Qwen3-32B", "meta-llama/Llama-3.1-70B-Instruct", "meta-llama/Llama-3.1-8B-Instruct"}


def quant_modes(row: Row) -> dict[str, str]:
    """The modes that aisimulate cannot infer from the row's checkpoint."""
    if mode := WEIGHT_MODES.get((row["target"], row["quantization"])):
        modes = {"gemm_quant_mode": mode, "kvcache_quant_mode": "fp8", "fmha_quant_mode": "fp8"}
        return modes if row["target"] in DENSE else modes | {"moe_quant_mode": mode}
    if row["target"] == "openai/gpt-oss-120b" and row["engine"] == "trtllm" and row["gpu"].startswith("B"):
        return {"moe_quant_mode": "w4a8_mxfp4_mxfp8"}
    return {}


def expert_split(row: Row, prefix: str = "") -> dict[str, int]:
    """How the columns that start with `prefix` split the experts, if the model has any."""
    tp, ep = int(row[f"{prefix}tp"]), int(row[f"{prefix}ep"])
    return {} if row["target"] in DENSE else {"moe_tp_size": tp // ep, "moe_ep_size": ep}


def request_for(row: Row) -> Request:
    """The row's settings as arguments of `cli_estimate`. No measured value is among them."""
    share = 1.0 if row["origin"] == "nvidia" else 0.9
    gpu = row["gpu"].lower()
    return {
        "model_path": CHECKPOINTS.get((row["target"], row["quantization"]), row["target"]),
        "system_name": gpu if gpu.startswith("gb") else f"{gpu}_sxm",
        "backend_name": row["engine"],
        "tp_size": int(row["tp"]),
        **expert_split(row),
        **quant_modes(row),
        "batch_size": int(row["max_concurrency"]),
        "isl": round(share * int(row["input_tokens"])),
        "osl": round(share * int(row["output_tokens"])),
    }


def estimate(request: Request, version: str, database: str) -> Answer:
    api = import_module("aisimulate.legacy_cli.api")
    result = api.cli_estimate(mode="agg", backend_version=version, database_mode=database, **request)
    return {
        "mean_tpot_ms": float(result.tpot),
        "mean_ttft_ms": float(result.ttft),
        "cache_warning": result.kv_cache_warning is not None,
    }


def replay_worker(sizes: Request) -> dict[str, Any]:
    """A worker of the replay, from the parallel sizes as `cli_estimate` names them."""
    return {"parallelism": {name: sizes.get(size, 1) for name, size in REPLAY_SIZES.items()}}


def replay_summary(
    request: Request, version: str, database: str, workers: dict[str, Any], requests: int
) -> dict[str, Any]:
    """Replay `requests` requests in a closed loop on `workers`, which are keyed by role."""
    config = {
        "traffic": {
            "source": {"type": "synthetic", "input_tokens": request["isl"], "output_tokens": request["osl"]},
            "load": {"type": "concurrency", "concurrency": request["batch_size"]},
            "stop": {"requests": requests},
        },
        "engine": {
            "mode": "aggregated" if "aggregated" in workers else "disaggregated",
            "model": request["model_path"],
            "hardware": request["system_name"],
            "backend": request["backend_name"],
            "backend_version": version,
            "database_mode": database,
            "workers": workers,
            **{name: mode for name, mode in request.items() if name.endswith("_quant_mode")},
        },
    }
    result = import_module("aisimulate.predict").run_prediction(
        import_module("aisimulate.config.cli").CorePredictionConfig.model_validate(config),
        stack="engine",
        runner_factory=import_module("aisimulate.runner").EngineReplayRunnerFactory(),
    )
    return dict(result.summary)


def replay(request: Request, version: str, database: str) -> Answer:
    clients = request["batch_size"]
    worker = replay_worker(request) | {"scheduler": {"max_sequences": max(MAX_SEQUENCES, clients)}}
    requests = REQUESTS_PER_CLIENT * clients
    summary = replay_summary(request, version, database, {"aggregated": worker}, requests)
    return {metric: float(summary[metric]) for metric in METRICS}


def ask(predictor: Predictor, request: Request) -> Answer:
    """The first answer in the order of ATTEMPTS, or the last attempt's refusal."""
    failures: list[str] = []
    for version, database in ATTEMPTS:
        try:
            answer = predictor(request, version, database)
        except (RuntimeError, ValueError) as error:
            failures.append(f"{type(error).__name__}: {error}")
            if str(error).startswith("OOM"):
                return {"refused": OUT_OF_MEMORY, "failures": failures}
            for words, modes in SUBSTITUTES.items():
                if words in str(error) and request | modes != request:
                    return ask(predictor, request | modes) | {"substituted": modes}
            reason = type(error).__name__
        else:
            return answer | {"source": f"{database} at {version}", "failures": failures}
    return {"refused": reason, "failures": failures}


def answers_for(predictor: Predictor, requests: list[Request], version: str) -> list[Answer]:
    """One answer a request, asking only for those that the cache lacks."""
    path = CACHE / f"{predictor.__name__}-{version}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    text = path.read_text() if path.exists() else ""
    whole = text[: text.rfind("\n") + 1]  # An interrupted run may have left half a line.
    known: dict[str, Answer] = dict(json.loads(line) for line in whole.splitlines())
    keys = [json.dumps(request) for request in requests]
    with path.open("a") as cache:
        cache.truncate(len(whole))
        # Sorted, so that runs of one deployment follow each other and reuse what aisimulate has loaded.
        for key in sorted(set(keys) - known.keys()):
            known[key] = ask(predictor, json.loads(key))
            print(json.dumps([key, known[key]]), file=cache, flush=True)
    return [known[key] for key in keys]


def refusals(answers: list[Answer]) -> dict[str, int]:
    return dict(Counter(answer["refused"] for answer in answers if "refused" in answer).most_common())


def rounded(answers: list[Answer], metric: str) -> list[float | None]:
    return [float(f"{answer[metric]:.4g}") if metric in answer else None for answer in answers]


def report(title: str, rows: list[Row], answers: list[Answer], metrics: tuple[str, ...] = METRICS) -> None:
    sources = Counter(answer["source"] for answer in answers if "source" in answer)
    print(f"{title}: {len(rows)} rows, answered by {dict(sources)}, refused {refusals(answers)}")
    for metric in metrics:
        pairs = zip(rows, rounded(answers, metric), strict=True)
        errors = [
            abs(value / float(row[metric]) - 1) for row, value in pairs if value is not None and row[metric]
        ]
        if len(errors) > 1:
            p90 = statistics.quantiles(errors, n=10, method="inclusive")[-1]
            print(
                f"  {metric}, {len(errors)} rows: absolute relative error has "
                f"median {statistics.median(errors):.1%}, mean {statistics.fmean(errors):.1%}, "
                f"90th percentile {p90:.1%}"
            )


def compare_replay(rows: list[Row], count: int, version: str) -> None:
    sample = random.Random(SAMPLE_SEED).sample(rows, len(rows))[:count]
    requests = [request_for(row) for row in sample]
    answers = {way.__name__: answers_for(way, requests, version) for way in (estimate, replay)}
    both = [i for i in range(len(sample)) if all("source" in found[i] for found in answers.values())]
    for name, found in answers.items():
        report(name, sample, found)
        report(f"{name}, where both answer", [sample[i] for i in both], [found[i] for i in both])


def prepare(parser: argparse.ArgumentParser, runs: Path) -> tuple[str, list[Row]]:
    """aisimulate's version and the rows of `runs`. Also keeps aisimulate quiet and on one thread."""
    try:
        version = metadata.version("aisimulate")
        with runs.open(newline="") as file:
            rows = list(csv.DictReader(file))
    except (metadata.PackageNotFoundError, OSError) as error:
        parser.error(str(error))

    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    logging.disable(logging.WARNING)  # It repeats the same notes for every row.
    return version, rows


def write(name: str, result: dict[str, Any]) -> None:
    (HERE / name).write_text(json.dumps(result, separators=(",", ":"), allow_nan=False) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description="Report aisimulate's error on public GPU runs.")
    parser.add_argument("runs", type=Path, help="no_speculation.csv")
    parser.add_argument("--replay", type=int, metavar="N", help="compare its two predictors on N rows")
    args = parser.parse_args()
    if args.replay is not None and args.replay < 2:
        parser.error("--replay needs at least 2 rows")
    version, rows = prepare(parser, args.runs)
    if args.replay is not None:
        compare_replay(rows, args.replay, version)
        return

    answers = answers_for(estimate, [request_for(row) for row in rows], version)
    result = {
        "version": version,
        "method": METHOD,
        "rows": len(rows),
        "refused": refusals(answers),
        **{metric: rounded(answers, metric) for metric in METRICS},
    }
    write("peer.json", result)
    report(f"aisimulate {version}", rows, answers)
    print(f"  answers with a KV cache warning: {sum(answer.get('cache_warning', 0) for answer in answers)}")


if __name__ == "__main__":
    main()
