"""Give our printed commands to an engine's own parser and configuration, without a GPU or the network.

launch_check.sh runs this in an environment of its own. The engine reads each model from a folder that has
only a config: the catalog's, or for a head that the catalog only names, one made from its target's. So this
checks flags, their values and their combinations, and not weights, kernels or memory.
"""

import argparse
import contextlib
import io
import json
import logging
import os
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest import mock

from specbranch.analysis.estimate.resolving import resolve
from specbranch.analysis.estimate.sources import Sources
from specbranch.analysis.launch.checkpoints import draft_located, target_located
from specbranch.analysis.launch.flags import Launch
from specbranch.analysis.launch.starting import command_of
from specbranch.analysis.readers.evidence import Evidence
from specbranch.analysis.scenario.scenario import Scenario, settings_for
from specbranch.sim.costs.model_catalog import catalogued_config, unquantized_name
from specbranch.sim.serving import DraftLengths

Config = dict[str, Any]

_LLAMA, _LARGE_LLAMA, _QWEN, _MIXTURE = "Llama-3.1-8B-Instruct", "Llama-3.3-70B", "Qwen3-8B", "Qwen3-30B-A3B"
_TARGETS = (
    *(_LLAMA, _LARGE_LLAMA, _QWEN, _MIXTURE, "Llama-2-7b-chat-hf", "Qwen2.5-72B-Instruct", "Qwen3-32B-FP8"),
    *("Qwen3.5-27B", "Qwen3.5-35B-A3B", "Qwen3-Next-80B-A3B-Instruct", "NVIDIA-Nemotron-Nano-9B-v2"),
    *("gpt-oss-120b", "gemma-3-27b-it", "DeepSeek-R1", "GLM-5-FP8", "MiniMax-M2.5"),
)
_EAGLE = {"target": _LLAMA, "drafter": "eagle3", "draft": "yuhuili/EAGLE3-LLaMA3.1-Instruct-8B"}
_SMALL_QWEN = {"drafter": "model", "draft": "Qwen/Qwen3-0.6B"}
_BY_BATCH = {"gamma_by_batch": DraftLengths.checked("1-4:3,5-16:1,17-32:0")}
_CASES: list[Config] = [
    *({"target": name} for name in _TARGETS),
    *({"target": name, "drafter": "ngram", "draft": "ngram"} for name in _TARGETS),
    *({"target": name, "drafter": "suffix", "draft": "suffix"} for name in (_QWEN, "Qwen3.5-27B")),
    *(
        {"target": name, "drafter": "mtp", "draft": "mtp"}
        for name in ("Qwen3.5-27B", "Qwen3-Next-80B-A3B-Instruct", "DeepSeek-R1", "GLM-5-FP8")
    ),
    {"target": _LARGE_LLAMA, "gpu": "H100", "drafter": "model", "draft": "meta-llama/Llama-3.2-1B-Instruct"},
    {"target": _LARGE_LLAMA, "drafter": "eagle3", "draft": "yuhuili/EAGLE3-LLaMA3.3-Instruct-70B"},
    {"target": "Qwen3.5-27B", "drafter": "model", "draft": "Qwen/Qwen3.5-0.8B"},
    {"target": "gemma-3-27b-it", "drafter": "model", "draft": "google/gemma-3-1b-it"},
    {"target": "Qwen3-30B-A3B-Instruct-2507", **_SMALL_QWEN},
    {"target": "Qwen3-32B", "tp": 4, "quantization": "fp8", **_SMALL_QWEN},
    {"target": _MIXTURE, "tp": 4, "ep": 4, **_SMALL_QWEN},
    {"target": _QWEN, **_SMALL_QWEN, "async_scheduling": False, "prefix_hit_rate": 0.5},
    {"target": _QWEN, "drafter": "dflash", "draft": "z-lab/Qwen3-8B-DFlash-b16"},
    {"target": _QWEN, "drafter": "dspark", "draft": "example/dspark"},
    {"target": _LLAMA, "drafter": "eagle", "draft": "example/eagle"},
    _EAGLE,
    _EAGLE | _BY_BATCH,
    _EAGLE | {"quantization": "fp8", "kv_dtype": "fp8"},
    _EAGLE | {"memory_utilization": 0.8, "max_model_len": 8192, "max_batch": 48},
    _EAGLE | {"kv_cache_tokens": 50_000, "kv_dtype": "bf16"},
    {"target": "Qwen2.5-7B-Instruct", "quantization": "fp8"},
]
_HEADS = {"eagle3": "LlamaForCausalLMEagle3", "eagle": "LlamaForCausalLM", "dspark": "Qwen3DSparkModel"}


def launches(engine: str) -> Iterator[Launch]:
    """Those that the engine is said to run."""
    usual = Scenario().changed(engine=engine, gpu="H200", max_concurrency=8)
    for case in _CASES:
        drafting = {"settings": settings_for("sps", 3), "alpha": 0.7} if "drafter" in case else {}
        resolved = resolve(usual.changed(**case | drafting), Sources(Evidence.read([])))
        if resolved.deployable:
            yield Launch.of(resolved)


def configs_of(launch: Launch) -> dict[str, Config]:
    """By the name that the command has for each model."""
    server, speculation, *_ = launch.resolved.scenario
    name, (draft, _) = target_located(launch)[0], draft_located(speculation)
    target = catalogued_config(name) or {
        **(catalogued_config(unquantized_name(name) or server.target or "") or {}),
        "quantization_config": {"quant_method": "fp8"},
    }
    configs = {name: _complete(target)}
    if draft:
        config = catalogued_config(draft) or _head(target, speculation.drafter or "")
        if head := _HEADS.get(speculation.drafter or ""):
            stored = "bfloat16" if speculation.drafter == "dspark" else "float16"
            config = config | {"architectures": [head], "dtype": stored}
        configs[draft] = _complete(config)
    return configs


def _head(target: Config, drafter: str) -> Config:
    head = target | {"num_hidden_layers": 1, "max_position_embeddings": 2048, "rope_scaling": None}
    block = {"block_size": 7, "mask_token_id": 0, "markov_rank": 256, "target_layer_ids": [1, 9, 17]}
    return head | block if drafter == "dspark" else head


def _complete(config: Config) -> Config:
    """The catalog keeps only what a model's size depends on."""
    from transformers.models.auto import modeling_auto as auto

    classes = auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    if "text_config" in config:
        classes = auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    named = {"architectures": [classes.get(config["model_type"])], "dtype": "bfloat16"}
    if quantization := config.get("quantization_config"):
        config = config | {"quantization_config": {"activation_scheme": "dynamic"} | quantization}
    return named | {name: value for name, value in config.items() if name != "assumed"}


def vllm_reader() -> Callable[[list[str]], None]:
    """Up to the whole `VllmConfig`, on a platform that is no particular device."""
    import torch
    import vllm.platforms
    from vllm.platforms.interface import UnspecifiedPlatform

    class AnyGpu(UnspecifiedPlatform):
        device_type = "cuda"
        supported_dtypes = (torch.bfloat16, torch.float16, torch.float32)

    vllm.platforms.current_platform = AnyGpu()
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.entrypoints.common.cli_args import make_arg_parser, validate_parsed_serve_args
    from vllm.model_executor.models import registry
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    registry._run_in_subprocess = lambda inspect: inspect()  # a new process would lack this set-up
    parser = make_arg_parser(FlexibleArgumentParser())

    def read(words: list[str]) -> None:
        arguments = parser.parse_args(words)
        arguments.model = arguments.model_tag
        validate_parsed_serve_args(arguments)
        AsyncEngineArgs.from_cli_args(arguments).create_engine_config()

    return read


def sglang_reader() -> Callable[[list[str]], None]:
    """Up to the resolved and checked `ServerArgs`, and the configs that its workers make of both models."""
    import torch
    from sglang.srt.arg_groups import mamba_hook
    from sglang.srt.configs.model_config import ModelConfig
    from sglang.srt.layers import quantization
    from sglang.srt.server_args import prepare_server_args

    # What it would find on an H200.
    torch.cuda.get_device_capability = lambda *_: (9, 0)
    mamba_hook._platform_supports_mamba_cache_extra_buffer = lambda: True
    quantization.QUANTIZATION_METHODS["mxfp4"] = quantization.Mxfp4Config

    def read(words: list[str]) -> None:
        arguments = prepare_server_args([*words, "--device", "cuda"])
        arguments.resolve_once()
        arguments.check_server_args()
        target = ModelConfig.from_server_args(arguments)
        if path := arguments.speculative_draft_model_path:
            draft = ModelConfig.from_server_args(
                arguments, model_path=path, is_draft_model=True, context_length=target.context_len
            )
            if draft.dtype != target.dtype or draft.quantization:
                raise ValueError(f"the draft is loaded as {draft.dtype}, {draft.quantization}")

    return read


def refusal(read: Callable[[list[str]], None], command: str) -> str | None:
    words = shlex.split(command)
    if words[0] == "echo":
        Path(words[3]).write_text(words[1])
        words = words[5:]
    start = words.index("serve")
    variables = dict(word.split("=", 1) for word in words[: start - 1])
    try:
        with mock.patch.dict(os.environ, variables):
            read(words[start + 1 :])
    except (Exception, SystemExit) as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
    return None


def _refusal_among(read: Callable[[list[str]], None], command: str, configs: dict[str, Config]) -> str | None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, config in configs.items():
            Path(name).mkdir(parents=True)
            Path(name, "config.json").write_text(json.dumps(config))
        return refusal(read, command)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=["vllm", "sglang"])
    engine = parser.parse_args().engine
    os.environ.update(HF_HUB_OFFLINE="1", VLLM_NO_USAGE_STATS="1", DO_NOT_TRACK="1")
    import torch

    # torchvision's kernels do not load beside torch's CPU build, and its import asks for these two.
    for name in ("nms", "qnms"):
        torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou) -> Tensor")
    read = vllm_reader() if engine == "vllm" else sglang_reader()
    logging.disable(logging.WARNING)
    cases = [(command_of(one) or "", configs_of(one)) for one in launches(engine)]
    refused = 0
    for command, configs in cases:
        problem = _refusal_among(read, command, configs)
        refused += bool(problem)
        print(f"REFUSED  {command}\n         {problem}" if problem else f"accepted {command}", flush=True)
    # A reader that accepts anything would prove nothing.
    wrong = cases[0][0].replace("--max-num-seqs", "--max-num-seq-s").replace("--tp-size 1", "--tp-size one")
    with contextlib.redirect_stderr(io.StringIO()):
        if not _refusal_among(read, wrong, cases[0][1]):
            raise SystemExit(f"{engine} accepted {wrong}")
    print(f"{engine} {version(engine)} accepted {len(cases) - refused} of {len(cases)} commands.")
    return bool(refused)


if __name__ == "__main__":
    sys.exit(main())
