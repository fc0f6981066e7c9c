"""vLLM's command. It follows the source of vLLM 0.35."""

import json
from typing import Any

from ...sim.acceptance.ngram import LONGEST_MATCH, SHORTEST_MATCH
from ...sim.costs.placement import Drafter
from ..estimate.resolved import Resolved
from ..readers.statistics import LOOK_UP
from .checkpoints import conversion, draft_located, target_located
from .flags import Launch, flag_words


def method_of(drafter: Drafter) -> str:
    return "draft_model" if drafter == "model" else drafter


def speculative_config(resolved: Resolved) -> dict[str, Any] | None:
    speculation, accepted = resolved.scenario.speculation, resolved.accepted
    if not (speculation.drafter and accepted):
        return None
    (model, revision), lengths = draft_located(speculation), speculation.gamma_by_batch
    fields: dict[str, Any] = {"method": method_of(speculation.drafter), "model": model, "revision": revision}
    if speculation.drafter == LOOK_UP and accepted.proposed_share:  # it was found with our lengths of a match
        fields |= {"prompt_lookup_min": SHORTEST_MATCH, "prompt_lookup_max": LONGEST_MATCH}
    fields["num_speculative_tokens"] = speculation.gamma
    fields["num_speculative_tokens_per_batch_size"] = lengths and lengths.model_dump(mode="json")
    return {name: value for name, value in fields.items() if value}


def command(launch: Launch) -> list[str]:
    """It pins all that was assumed, since vLLM's defaults change with its version and with the GPU."""
    server, config = launch.resolved.scenario.server, speculative_config(launch.resolved)
    model, revision = target_located(server)
    flags = {
        "revision": revision,
        "tensor-parallel-size": server.tp,
        "quantization": conversion(server),
        "kv-cache-dtype": "bfloat16" if server.kv_dtype == "bf16" else server.kv_dtype,
        "gpu-memory-utilization": server.memory_utilization,
        "max-model-len": launch.max_model_len,
        "max-num-seqs": server.max_batch,
        "max-num-batched-tokens": server.max_step_tokens,
        "speculative-config": config and json.dumps(config),
    }
    switches = {
        "enable-expert-parallel": None if server.ep == 1 else True,
        "enable-prefix-caching": launch.caches_prefixes,
        "async-scheduling": server.async_scheduling,
    }
    words = [
        f"--{name}" if is_on else f"--no-{name}" for name, is_on in switches.items() if is_on is not None
    ]
    return ["vllm", "serve", model, *flag_words(flags), *words]
