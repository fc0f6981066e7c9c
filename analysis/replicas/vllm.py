"""What vLLM needs in order to start, its defaults, and its command. All follows the source of vLLM 0.35."""

import json
import os
import shlex
from pathlib import Path
from typing import Any, NamedTuple

from ...sim.costs.gpus import Gpu
from ...sim.costs.models.architecture import Architecture
from ...sim.costs.placement import Drafter
from ...sim.serving import Deployment
from ...sim.support.errors import InputError
from ..readers.evidence import LOOK_UP, MTP
from ..readers.statistics import BenchmarkRun
from .catalogs import architecture_at_hand
from .replica import DRAFTER_NAMES, Replica

_UNKNOWN_FOLDER = "FOLDER_OF_THE_MODEL"
_UNKNOWN_HEAD, _UNKNOWN_CHECKPOINT = "NAME_OF_THE_HEAD", "NAME_OF_THE_QUANTIZED_MODEL"
_WEIGHTS = ("*.safetensors", "*.bin", "*.pt", "*.gguf")


class BatchLimits(NamedTuple):
    max_batch: int
    max_step_tokens: int


def batch_limits(gpu: Gpu | None, max_batch: int | None, max_step_tokens: int | None) -> BatchLimits:
    """Those that are given, and else the defaults of `vllm serve` on this GPU."""
    if gpu is None:
        usual = BatchLimits(256, 8192)
    elif gpu.memory_gib >= 160:
        usual = BatchLimits(1024, 16_384)
    elif gpu.memory_gib >= 70 and gpu.generation != "ampere":
        usual = BatchLimits(1024, 8192)
    else:
        usual = BatchLimits(256, 2048)
    if max_batch and max_step_tokens and max_batch > max_step_tokens:
        raise InputError(
            f"vLLM will not start with more sequences ({max_batch:,}) than tokens in a step "
            f"({max_step_tokens:,}). Lower --max-batch, or raise --max-step-tokens."
        )
    tokens = max_step_tokens or max(usual.max_step_tokens, max_batch or 0)
    return BatchLimits(max_batch or min(usual.max_batch, tokens), tokens)


def with_batch_limits(run: BenchmarkRun, gpu: Gpu | None) -> BenchmarkRun:
    batch, tokens = batch_limits(gpu, run.max_num_seqs, run.max_num_batched_tokens)
    return run.model_copy(update={"max_num_seqs": batch, "max_num_batched_tokens": tokens})


def splits(model: Architecture | None, tp: int) -> bool:
    """Whether each GPU gets whole heads. With more GPUs than KV heads, those are copied."""
    return model is None or (model.heads % tp == 0 and max(tp, model.kv_heads) % min(tp, model.kv_heads) == 0)


def runs_async(drafter: Drafter) -> bool:
    """Look-up on the host needs each step's tokens, and older versions refuse it with async scheduling."""
    return drafter != LOOK_UP


def speculative_config(drafter: Drafter, draft: str, gamma: int | None) -> dict[str, Any]:
    model, revision = (_UNKNOWN_HEAD, None) if draft in DRAFTER_NAMES else located(draft)
    fields = {
        "method": "draft_model" if drafter == "model" else drafter,
        "model": None if drafter in (MTP, LOOK_UP) else model,
        "revision": revision,
    }
    return {name: value for name, value in fields.items() if value} | {"num_speculative_tokens": gamma}


def command(
    parts: Replica,
    replica: Deployment,
    utilization: float,
    max_model_len: int | None,
    config: dict[str, Any] | None,
    caches_prefixes: bool,
) -> str:
    """It pins all that the plan assumed, since vLLM's defaults change with its version and with the GPU."""
    model, revision = (_UNKNOWN_CHECKPOINT, None) if _needs_checkpoint(parts) else located(parts.target)
    flags = {
        "revision": revision,
        "tensor-parallel-size": replica.target_gpus,
        "quantization": "fp8" if parts.quantization == "fp8" and _stored_as(parts) == "bf16" else None,
        "kv-cache-dtype": "bfloat16" if parts.kv_dtype == "bf16" else parts.kv_dtype,
        "gpu-memory-utilization": utilization,
        "max-model-len": max_model_len,
        "max-num-seqs": replica.max_batch,
        "max-num-batched-tokens": replica.max_step_tokens,
        "speculative-config": config and json.dumps(config),
    }
    words = [word for name, value in flags.items() if value for word in (f"--{name}", str(value))]
    words += ["--enable-expert-parallel"] * (parts.ep > 1) + ["--enable-prefix-caching"] * caches_prefixes
    scheduling = "--async-scheduling" if replica.async_scheduling else "--no-async-scheduling"
    return shlex.join(["vllm", "serve", model, *words, scheduling])


def missing_checkpoint(parts: Replica) -> list[str]:
    note = (
        f"vLLM does not convert these weights to {parts.quantization}. In the command, put a checkpoint that "
        f"has that precision for {_UNKNOWN_CHECKPOINT}."
    )
    return [note] * _needs_checkpoint(parts)


def _needs_checkpoint(parts: Replica) -> bool:
    """vLLM makes only fp8 by itself, and only from 16 bits."""
    stored = _stored_as(parts)
    return bool(stored) and parts.quantization not in (None, stored, "fp8" if stored == "bf16" else None)


def _stored_as(parts: Replica) -> str | None:
    model = architecture_at_hand(parts.target)
    return model.precision if model else None


def missing_weights(model: str) -> list[str]:
    """A note, if a config alone stands for this model."""
    folder, _ = located(model)
    if folder == _UNKNOWN_FOLDER:
        return [f"{model} is only a config. In the command, put its model's folder or hub name for {folder}."]
    if _on_disk(model) and not any(any(Path(folder).glob(pattern)) for pattern in _WEIGHTS):
        return [f"{folder} has no weights, which vLLM needs. Add them, or use the hub name in the command."]
    return []


def located(model: str) -> tuple[str, str | None]:
    """What vLLM loads, which is a folder or a hub name, and its revision."""
    if path := _on_disk(model):
        folder = path if path.is_dir() else path.parent if path.name == "config.json" else None
        return str(folder.resolve()) if folder else _UNKNOWN_FOLDER, None
    name, _, revision = model.partition("@")
    return name, revision or None


def _on_disk(model: str) -> Path | None:
    path = Path(model).expanduser()
    return path if os.path.exists(path) else None  # noqa: PTH110 (which takes a name too long for a path)
