"""SGLang's command. It follows the source of SGLang 1.0.1."""

import json
from typing import Any

from ...sim.costs.placement import ACTIVATION_GIB, Drafter
from ...sim.serving import DraftLengths
from ..scenario.scenario import Speculation
from .checkpoints import conversion, draft_located, target_located
from .flags import Launch, flag_words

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
    (server, speculation, *_), gpu = launch.resolved.scenario, launch.resolved.gpu
    model, revision = target_located(server)
    # vLLM's share of the memory includes the activations, and SGLang's does not.
    static = gpu and round((server.memory_utilization or 0) - ACTIVATION_GIB / gpu.memory_gib, 3)
    flags = {
        "model-path": model,
        "revision": revision,
        "tp-size": server.tp,
        "ep-size": None if server.ep == 1 else server.ep,
        "quantization": conversion(server),
        "kv-cache-dtype": _KV_DTYPES.get(server.kv_dtype or ""),
        "mem-fraction-static": static,
        "context-length": launch.max_model_len,
        "max-running-requests": server.max_batch,  # which speculation would otherwise lower to 48
        "chunked-prefill-size": server.max_step_tokens,
    }
    switches = {
        "--speculative-adaptive": speculation.gamma_by_batch,
        "--disable-overlap-schedule": not server.async_scheduling,
        "--disable-radix-cache": launch.caches_prefixes is False,
    }
    words = flag_words(flags | (_speculation(speculation) if speculation.draft else {}))
    return ["sglang", "serve", *words, *(name for name, is_on in switches.items() if is_on)]


def adaptive_config(lengths: DraftLengths) -> tuple[str, str]:
    """A file's name and its text. With one candidate for a batch size, SGLang has nothing to adapt."""
    name = "-".join(f"{first}x{gamma}" for first, _, gamma in lengths.root)
    slots = {first: {"candidate_steps": [gamma]} for first, _, gamma in lengths.root}
    return f"draft-lengths-{name}.json", json.dumps(slots)


def _speculation(speculation: Speculation) -> dict[str, Any]:
    """A chain, as the plan assumes, where SGLang would draft a tree."""
    drafter, gamma, lengths = speculation.drafter or "model", speculation.gamma, speculation.gamma_by_batch
    model, revision = draft_located(speculation)
    is_block = drafter in ("dflash", "ngram")
    flags = {
        "algorithm": _ALGORITHMS[drafter],
        "draft-model-path": model,
        "draft-model-revision": revision,
        "num-steps": None if is_block else gamma,
        "eagle-topk": None if is_block else 1,
        "num-draft-tokens": gamma + 1,  # it counts the token that was committed last
        "ngram-max-bfs-breadth": 1 if drafter == "ngram" else None,
        "adaptive-config": lengths and adaptive_config(lengths)[0],
    }
    return {f"speculative-{name}": value for name, value in flags.items()}
