"""vLLM's command. It follows the source of vLLM 0.36."""

import json
from math import ceil
from typing import Any

from ...sim.acceptance.ngram import LONGEST_MATCH, SHORTEST_MATCH
from ...sim.costs.placement import Drafter, cache_gib
from ...sim.serving.deployment import Role
from ...sim.support.notes import Note, warning
from ..estimate.resolved import Resolved
from ..readers.statistics import LOOK_UP
from ..scenario.engines import context_of_draft
from .checkpoints import converts_to_fp8, draft_located, other_cache_type, target_located, trusts_remote_code
from .flags import Launch, flag_words
from .network import HEAD_IP, NODE_IP, NODE_RANK, replica_address
from .shell import Expanded, variable

_KV_ROLES: dict[Role, str] = {"prefill": "kv_producer", "decode": "kv_consumer"}
_SIDE_CHANNELS: dict[Role, int] = {"prefill": 5600, "decode": 6700}  # each rank adds its number to the port


def method_of(drafter: Drafter) -> str:
    return "draft_model" if drafter == "model" else drafter


def speculative_config(resolved: Resolved) -> dict[str, Any] | None:
    speculation = resolved.scenario.speculation
    if not speculation.drafter:
        return None
    (model, revision), lengths = draft_located(speculation), speculation.gamma_by_batch
    method = speculation.server_method or method_of(speculation.drafter)
    fields: dict[str, Any] = {"method": method, "model": model, "revision": revision}
    if speculation.drafter == LOOK_UP:  # it would match exactly five tokens, and so find much less
        fields |= {"prompt_lookup_min": SHORTEST_MATCH, "prompt_lookup_max": LONGEST_MATCH}
    fields["num_speculative_tokens"] = speculation.gamma
    fields["num_speculative_tokens_per_batch_size"] = lengths and lengths.model_dump(mode="json")
    return {name: value for name, value in fields.items() if value}


def command(launch: Launch) -> list[str]:
    """It pins what the answer depends on, and lets vLLM size its own memory."""
    resolved, server = launch.resolved, launch.resolved.scenario.server
    config, cache_type = speculative_config(resolved), other_cache_type(server)
    model, revision = target_located(launch)
    # It will not start if its cache cannot hold the longest request that it is to accept.
    fitted = "auto" if resolved.longest_request < resolved.context_limit else None
    flags = {
        "revision": revision,
        "tensor-parallel-size": (server.tp or 1) // server.ranks,
        "data-parallel-size": server.ranks if server.ranks > 1 else None,
        "quantization": "fp8_per_tensor" if converts_to_fp8(launch) else None,
        "kv-cache-dtype": "bfloat16" if cache_type == "bf16" else cache_type,
        "gpu-memory-utilization": launch.given("memory_utilization"),
        "kv-cache-memory-bytes": _cache_bytes(launch),
        "max-model-len": server.max_model_len or fitted,
        "max-num-seqs": resolved.deployment.max_batch,
        "max-num-batched-tokens": server.max_step_tokens,
        "speculative-config": config and json.dumps(config),
        **_cache_transfers(launch),
    }
    switches = {
        "trust-remote-code": trusts_remote_code(resolved.scenario) or None,
        "enable-expert-parallel": None if server.ep == 1 else True,
        "enable-prefill-hold": launch.balances_prompts or None,
        "enable-prefix-caching": launch.caches_prefixes,
        "async-scheduling": server.async_scheduling,
    }
    words = [
        f"--{name}" if is_on else f"--no-{name}" for name, is_on in switches.items() if is_on is not None
    ]
    return ["vllm", "serve", model, *flag_words(flags), *words]


def environment(launch: Launch) -> list[str]:
    """Benchmarks on AMD usually run its own kernels, which vLLM leaves off."""
    return ["VLLM_ROCM_USE_AITER=1"] if launch.resolved.gpu and launch.resolved.gpu.is_amd else []


def networked(launch: Launch) -> list[str]:
    """The command, with the addresses of its router's side and of its other nodes."""
    server, words = launch.server, [*command(launch), *replica_address(launch.server)]
    if launch.nodes > 1:
        nodes = {"nnodes": launch.nodes, "node-rank": variable(NODE_RANK), "master-addr": variable(HEAD_IP)}
        words += [*flag_words(nodes), Expanded(f'$([ "${NODE_RANK}" = 0 ] || echo --headless)')]
    if server.role == "both":
        return words
    port = f"VLLM_NIXL_SIDE_CHANNEL_PORT={_SIDE_CHANNELS[server.role]}"
    return [variable(NODE_IP, before="VLLM_NIXL_SIDE_CHANNEL_HOST="), port, *words]


def notes(launch: Launch) -> list[Note]:
    resolved, found = launch.resolved, []
    limit, asked = context_of_draft(resolved.scenario), resolved.scenario.server.max_model_len
    if limit and limit < (asked or resolved.longest_request):
        text = f"vLLM lowers the server's context to the draft model's, which is {limit:,} tokens."
        found.append(warning("draft_context", text))
    if asked and asked > resolved.longest_request:
        text = (
            f"vLLM will not start unless its cache holds {asked:,} tokens, and it is sure to hold only "
            f"{resolved.longest_request:,}."
        )
        found.append(warning("context_may_not_fit", text, "max_model_len"))
    if launch.given_cache_tokens and not launch.placement:
        text = "The command leaves the cache's size to vLLM, which takes it in bytes: that needs the configs."
        found.append(warning("cache_not_pinned", text))
    return found


def _cache_transfers(launch: Launch) -> dict[str, object]:
    """To the other pool, and to host memory, of which each rank takes its own."""
    role, gib = launch.server.role, launch.host_cache_gib / launch.server.ranks
    if role == "both":
        return {"kv-offloading-size": f"{gib:g}" if gib else None}
    config = _connector("NixlConnector", _KV_ROLES[role])
    if gib:  # the flag for it would replace the connector between the pools
        host = _connector("OffloadingConnector", "kv_both", cpu_bytes_to_use=round(gib * 2**30))
        config = _connector("MultiConnector", "kv_both", connectors=[config, host])
    return {"kv-transfer-config": json.dumps(config)}


def _connector(name: str, role: str, **extra: object) -> dict[str, object]:
    return {"kv_connector": name, "kv_role": role} | ({"kv_connector_extra_config": extra} if extra else {})


def _cache_bytes(launch: Launch) -> int | None:
    """Of one GPU."""
    if not ((tokens := launch.given_cache_tokens) and (placement := launch.placement)):
        return None
    return ceil(round(cache_gib(placement, tokens) * 2**30, 2))
