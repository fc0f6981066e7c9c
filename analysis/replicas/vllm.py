"""What vLLM needs in order to start, its defaults, and its command. All follows the source of vLLM 0.35."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from ...sim.acceptance.ngram import LONGEST_MATCH, SHORTEST_MATCH
from ...sim.costs.gpus import Gpu
from ...sim.costs.models.architecture import Architecture
from ...sim.costs.placement import Drafter
from ...sim.serving.admission import DEFAULT_BATCH, DEFAULT_STEP_TOKENS
from ...sim.support.errors import InputError
from ..jobs.uploads import is_copy
from ..readers.statistics import LOOK_UP, MTP, OWN_ENGINE, BenchmarkRun
from .catalogs import architecture_at_hand
from .replica import DRAFTER_NAMES, Launch, Replica, flag_words

_UNKNOWN_FOLDER = "FOLDER_OF_THE_MODEL"
_UNKNOWN_HEAD, _UNKNOWN_CHECKPOINT = "NAME_OF_THE_HEAD", "NAME_OF_THE_QUANTIZED_MODEL"
_WEIGHTS = ("*.safetensors", "*.bin", "*.pt", "*.gguf")


class BatchLimits(NamedTuple):
    max_batch: int
    max_step_tokens: int


def batch_limits(
    gpu: Gpu | None, max_batch: int | None, max_step_tokens: int | None, is_own: bool = False
) -> BatchLimits:
    """Those that are given, and else the defaults of `vllm serve` on this GPU, or of our own engine."""
    if is_own:
        usual = BatchLimits(DEFAULT_BATCH, DEFAULT_STEP_TOKENS)
    elif gpu is None:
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
    batch, tokens = batch_limits(gpu, run.max_num_seqs, run.max_num_batched_tokens, run.engine == OWN_ENGINE)
    return run.model_copy(update={"max_num_seqs": batch, "max_num_batched_tokens": tokens})


def splits(model: Architecture | None, tp: int) -> bool:
    """Whether each GPU gets whole heads. With more GPUs than KV heads, those are copied."""
    return model is None or (model.heads % tp == 0 and max(tp, model.kv_heads) % min(tp, model.kv_heads) == 0)


def runs_async(drafter: Drafter) -> bool:
    """Look-up on the host needs each step's tokens, and older versions refuse it with async scheduling."""
    return drafter != LOOK_UP


def method_of(drafter: Drafter) -> str:
    return "draft_model" if drafter == "model" else drafter


def speculative_config(launch: Launch) -> dict[str, Any] | None:
    parts, lengths = launch.parts, launch.replica.gamma_by_batch
    if not parts.draft:
        return None
    (model, revision), pins = draft_located(parts), launch.pins_matches
    fields = {
        "method": method_of(parts.drafter),
        "model": model,
        "revision": revision,
        "prompt_lookup_min": SHORTEST_MATCH * pins,
        "prompt_lookup_max": LONGEST_MATCH * pins,
        "num_speculative_tokens": launch.replica.settings.gamma,
        "num_speculative_tokens_per_batch_size": lengths and lengths.model_dump(mode="json"),
    }
    return {name: value for name, value in fields.items() if value}


def command(launch: Launch) -> list[str]:
    """It pins all that the plan assumed, since vLLM's defaults change with its version and with the GPU."""
    parts, replica, config = launch.parts, launch.replica, speculative_config(launch)
    model, revision = target_located(parts)
    flags = {
        "revision": revision,
        "tensor-parallel-size": replica.target_gpus,
        "quantization": conversion(parts),
        "kv-cache-dtype": "bfloat16" if parts.kv_dtype == "bf16" else parts.kv_dtype,
        "gpu-memory-utilization": launch.utilization,
        "max-model-len": launch.max_model_len,
        "max-num-seqs": replica.max_batch,
        "max-num-batched-tokens": replica.max_step_tokens,
        "speculative-config": config and json.dumps(config),
    }
    switches = {"enable-prefix-caching": launch.caches_prefixes, "async-scheduling": replica.async_scheduling}
    words = flag_words(flags) + ["--enable-expert-parallel"] * (parts.ep > 1)
    words += [f"--{'no-' * (not is_on)}{name}" for name, is_on in switches.items() if is_on is not None]
    return ["vllm", "serve", model, *words]


def target_located(parts: Replica) -> tuple[str, str | None]:
    return (_UNKNOWN_CHECKPOINT, None) if _needs_checkpoint(parts) else located(parts.target)


def draft_located(parts: Replica) -> tuple[str | None, str | None]:
    if not parts.draft or parts.drafter in (MTP, LOOK_UP):
        return None, None
    return (_UNKNOWN_HEAD, None) if parts.draft in DRAFTER_NAMES else located(parts.draft)


def conversion(parts: Replica) -> str | None:
    """What the server is to make of the weights as it loads them."""
    return "fp8" if parts.quantization == "fp8" and _stored_as(parts) == "bf16" else None


def placeholders_in(words: Iterable[str]) -> list[str]:
    return [name for name in (_UNKNOWN_FOLDER, _UNKNOWN_HEAD, _UNKNOWN_CHECKPOINT) if name in " ".join(words)]


def missing_checkpoint(parts: Replica) -> list[str]:
    note = (
        f"The server does not convert these weights to {parts.quantization}. In the command, put a "
        f"checkpoint that has that precision for {_UNKNOWN_CHECKPOINT}."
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
        return [
            f"{folder} has no weights, which the server needs. Add them, or use the hub name in the command."
        ]
    return []


def located(model: str) -> tuple[str, str | None]:
    """What vLLM loads, which is a folder or a hub name, and its revision."""
    if path := _on_disk(model):
        folder = path if path.is_dir() else path.parent if path.name == "config.json" else None
        return str(folder.resolve()) if folder and not is_copy(folder) else _UNKNOWN_FOLDER, None
    name, _, revision = model.partition("@")
    return name, revision or None


def _on_disk(model: str) -> Path | None:
    path = Path(model).expanduser()
    return path if os.path.exists(path) else None  # noqa: PTH110 (which takes a name too long for a path)
