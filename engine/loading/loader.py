"""Load a model into a runner, refusing those that cannot be rolled back."""

import threading
from typing import Any, NamedTuple

import torch
import transformers

from ...sim.costs.models.head_kinds import refuse_head
from ...sim.support.errors import InputError
from ..runners import hooked
from ..runners.attending import AttendingRunner
from ..runners.base import Feed, Runner
from ..runners.cuda import graphs
from ..runners.cuda.calls import gpu_uuid, on_default_streams, release_cached_memory
from ..runners.lean import runner as lean
from ..runners.scaled_rope import stock_runner
from .devices import Device
from .sources import ModelSource
from .spreading import DeviceMap, spread, weight_bytes
from .weights import pretrained, with_random_weights, without_weights

DTYPES = ("auto", "bfloat16", "float16", "float32", "float64")
INT8 = "int8"
_DTYPE_ALIASES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32", "fp64": "float64"}
_LEAN_DEVICE_TYPES = ("cpu", "cuda")
_ROLLBACK_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}
# generation_config entries that change logits, with the value at which each does nothing.
_UNAPPLIED = {
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "min_length": 0,
    "min_new_tokens": 0,
    "min_p": 0.0,
    "typical_p": 1.0,
    "bad_words_ids": [],
    "suppress_tokens": [],
    "begin_suppress_tokens": [],
    "sequence_bias": [],
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
}
_DEFAULTS = ("temperature", "top_k", "top_p", "max_new_tokens")
# Two threads must not load at once: from_pretrained patches torch's defaults while it runs, and capturing a
# CUDA graph blocks the generator that random weights need.
_loading = threading.Lock()


class ModelSpec(NamedTuple):
    source: ModelSource
    device: Device
    dtype: str
    stock: bool
    random_weights: bool = False
    int8: bool = False  # its weights are rounded to 8 bits, after they are loaded in `dtype`
    urgent: bool = False  # its kernels go first on a GPU that it shares
    taken: tuple[tuple[str, int], ...] = ()  # the bytes that the other model needs on each of its GPUs


class ModelInfo(NamedTuple):
    dtype: str
    backend: str
    vocab_size: int
    feature_size: int  # of H-RAD's input
    context_limit: int
    kv_bytes_per_token: int
    block_size: int
    shares_prefixes: bool
    end_tokens: frozenset[int]
    unapplied: dict[str, Any]  # generation_config settings that the engine does not apply
    defaults: dict[str, Any]  # those that a server gives a request which has none of its own
    pads: bool  # its passes, to the widths of its graphs
    fallback: str | None  # why it attends with SDPA on a GPU
    gpu_uuids: tuple[str | None, ...]  # None for a device that is no GPU


def parse_dtype(dtype: str | torch.dtype) -> str:
    name = str(dtype).lower().removeprefix("torch.")
    name = _DTYPE_ALIASES.get(name, name)
    if name not in DTYPES:
        raise InputError(f"There is no dtype {dtype!r}. Choose from {', '.join(DTYPES)}.")
    return name


def load_runner(spec: ModelSpec) -> tuple[Runner, ModelInfo]:
    with _loading:
        return _load_runner(spec)


def bytes_of(source: ModelSource, dtype: str) -> int:
    """What a model's weights take, from its config. A quantized one is counted as if it were not."""
    with _loading:
        return weight_bytes(without_weights(source, _config_of(source), dtype))


def _load_runner(spec: ModelSpec) -> tuple[Runner, ModelInfo]:
    source, config = spec.source, _config_of(spec.source)
    devices: DeviceMap = {"": spec.device.torch_name}
    if spec.device.more_gpus:
        devices = spread(without_weights(source, config, spec.dtype), spec.device, dict(spec.taken))
    if spec.random_weights:
        model = with_random_weights(source, config, spec.dtype, devices)
    else:
        # The lean decoder fuses weights on their way from the file. Fusing on a full GPU would fragment it.
        stays_mapped = spec.device.is_cpu or _is_lean(config, spec)
        with on_default_streams(spec.device.torch_names):
            model = pretrained(source, spec.dtype, None if stays_mapped else devices)
    dtype = INT8 if spec.int8 else parse_dtype(model.dtype)
    runner = _runner_for(model.eval().requires_grad_(False), spec, devices)
    release_cached_memory()
    if isinstance(runner, AttendingRunner) and _has_graphs(spec.device):
        runner.capture()
    # This pass also compiles the tuned kernels, so that no request pays for it.
    cache = runner.open()
    logits, features = runner.forward([Feed(cache, [0])], features=True)
    cache.truncate(0)
    assert features is not None
    generation = model.generation_config
    end_tokens = None if spec.random_weights else generation.eos_token_id
    return runner, ModelInfo(
        dtype=dtype,
        backend=runner.backend,
        vocab_size=logits.shape[-1],
        feature_size=features.shape[-1] + runner.embedding.shape[-1],
        context_limit=runner.context_limit,
        kv_bytes_per_token=runner.kv_bytes_per_token,
        block_size=runner.store.block_size,
        shares_prefixes=runner.shares_prefixes,
        end_tokens=frozenset([end_tokens] if isinstance(end_tokens, int) else end_tokens or ()),
        unapplied={
            name: value
            for name, neutral in _UNAPPLIED.items()
            if (value := getattr(generation, name, None)) not in (None, neutral)
        },
        defaults={name: value for name, value in generation.to_diff_dict().items() if name in _DEFAULTS},
        pads=runner.pads,
        fallback=runner.fallback,
        gpu_uuids=tuple(gpu_uuid(torch.device(name)) for name in spec.device.torch_names),
    )


def _runner_for(model: Any, spec: ModelSpec, devices: DeviceMap) -> Runner:
    device, name = spec.device, spec.source.name
    if not spec.stock and device.is_cpu and model.dtype == torch.bfloat16:
        from ..runners.cpu import llama  # numba is slow to import, and most set-ups never need it

        if llama.covers(model, spec.int8):
            return llama.TunedLlama(model, len(device.cores), spec.int8)
    if spec.int8:
        from ..runners.cpu.int8 import round_to_int8

        round_to_int8(model)
        _choose_expert_kernel(model)
        return stock_runner(model, name)
    if _is_lean(model.config, spec):
        return lean.LeanRunner(model, devices)
    if _has_graphs(device) and _may_replace(model.config, spec) and hooked.covers(model.config):
        return hooked.HookedRunner(model)
    if device.more_gpus and spec.random_weights:
        from accelerate import dispatch_model

        model = dispatch_model(model, dict(devices))  # which from_pretrained does for real weights
    _choose_expert_kernel(model)
    return stock_runner(model, name)


def _choose_expert_kernel(model: Any) -> None:
    """The default kernel lacks some dtypes, such as float64, and some sizes. A plain loop takes any."""
    if getattr(model.config.get_text_config(), "_experts_implementation", None) in (None, "eager"):
        return
    try:
        model(input_ids=torch.tensor([[0, 1]], device=model.device), use_cache=False)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError:  # any other cause comes up again in the runner's first pass
        model.set_experts_implementation("eager")


def _has_graphs(device: Device) -> bool:
    """A graph cannot span GPUs. A model that large spends its time on weights, and not on launches."""
    return torch.device(device.torch_name).type in graphs.DEVICE_TYPES and not device.more_gpus


def _is_lean(config: Any, spec: ModelSpec) -> bool:
    suits_device = torch.device(spec.device.torch_name).type in _LEAN_DEVICE_TYPES
    return suits_device and _may_replace(config, spec) and lean.covers(config)


def _may_replace(config: Any, spec: ModelSpec) -> bool:
    """A repository's own code may compute anything, whatever family its config names."""
    return not spec.stock and not (spec.source.trust_remote_code and getattr(config, "auto_map", None))


def _config_of(source: ModelSource) -> Any:
    config = source.config()
    refuse_head(
        config.to_dict(), source.name, "The engine runs whole models, as the target and as the draft."
    )
    _require_rollback(config, source.name)
    return config


def _require_rollback(config: Any, name: str) -> None:
    if config.is_encoder_decoder:
        raise InputError(f"{name} is an encoder-decoder. The engine runs decoder-only models.")
    if type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False):
        raise InputError(f"{name} is an encoder. The engine runs decoder-only models.")
    model_class = transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)
    layer_types = set(getattr(config.get_text_config(), "layer_types", None) or ())
    if getattr(model_class, "_is_stateful", False) or layer_types - _ROLLBACK_LAYERS:
        raise InputError(
            f"{name} keeps a recurrent state, which cannot be rolled back after a rejected token. "
            "Use a model whose layers are all attention."
        )
