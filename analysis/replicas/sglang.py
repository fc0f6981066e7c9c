"""SGLang's command. It follows the source of SGLang 1.0.1."""

import json
from typing import Any

from ...sim.costs.placement import ACTIVATION_GIB, Drafter
from ...sim.serving import DraftLengths
from . import vllm
from .replica import Launch, flag_words

_ALGORITHMS: dict[Drafter, str] = {
    "model": "STANDALONE",
    "mtp": "NEXTN",
    "eagle3": "EAGLE3",
    "eagle": "EAGLE",
    "dflash": "DFLASH",
    "ngram": "NGRAM",
}
# Its adaptive speculation takes lengths by batch size, but only for these.
ADAPTIVE: tuple[Drafter, ...] = ("mtp", "eagle3", "eagle")
_KV_DTYPES = {"bf16": "bfloat16", "fp8": "fp8_e4m3"}


def command(launch: Launch) -> list[str]:
    parts, replica = launch.parts, launch.replica
    model, revision = vllm.target_located(parts)
    # vLLM's share of the memory includes the activations, and SGLang's does not.
    static = launch.memory_gib and round(launch.utilization - ACTIVATION_GIB / launch.memory_gib, 3)
    flags = {
        "model-path": model,
        "revision": revision,
        "tp-size": replica.target_gpus,
        "ep-size": parts.ep if parts.ep > 1 else None,
        "quantization": vllm.conversion(parts),
        "kv-cache-dtype": _KV_DTYPES.get(parts.kv_dtype or ""),
        "mem-fraction-static": static,
        "context-length": launch.max_model_len,
        "max-running-requests": replica.max_batch,  # which speculation would otherwise lower to 48
        "chunked-prefill-size": replica.max_step_tokens,
    }
    switches = {
        "--speculative-adaptive": replica.gamma_by_batch,
        "--disable-overlap-schedule": not replica.async_scheduling,
        "--disable-radix-cache": launch.caches_prefixes is False,
    }
    words = flag_words(flags | (_speculation(launch) if parts.draft else {}))
    return ["sglang", "serve", *words, *(name for name, is_on in switches.items() if is_on)]


def adaptive_config(lengths: DraftLengths) -> tuple[str, str]:
    """A file's name and its text. With one candidate for a batch size, SGLang has nothing to adapt."""
    name = "-".join(f"{first}x{gamma}" for first, _, gamma in lengths.root)
    slots = {first: {"candidate_steps": [gamma]} for first, _, gamma in lengths.root}
    return f"draft-lengths-{name}.json", json.dumps(slots)


def _speculation(launch: Launch) -> dict[str, Any]:
    """A chain, as the plan assumes, where SGLang would draft a tree."""
    parts, gamma, lengths = launch.parts, launch.replica.settings.gamma or 0, launch.replica.gamma_by_batch
    model, revision = vllm.draft_located(parts)
    is_block = parts.drafter in ("dflash", "ngram")
    flags = {
        "algorithm": _ALGORITHMS[parts.drafter],
        "draft-model-path": model,
        "draft-model-revision": revision,
        "num-steps": None if is_block else gamma,
        "eagle-topk": None if is_block else 1,
        "num-draft-tokens": gamma + 1,  # it counts the token that was committed last
        "ngram-max-bfs-breadth": 1 if parts.drafter == "ngram" else None,
        "adaptive-config": lengths and adaptive_config(lengths)[0],
    }
    return {f"speculative-{name}": value for name, value in flags.items()}
