"""TensorRT-LLM's commands. They follow the manual and the source of its main branch, after release 1.2."""

import hashlib
import json
from typing import Any

from ...sim.costs.placement import Drafter
from ...sim.serving.deployment import BALANCING_STEPS, Role, Router
from ...sim.support.notes import Note, warning
from ..scenario.scenario import ServerConfig, Speculation
from .checkpoints import draft_located, other_cache_type, target_located, trusts_remote_code
from .flags import Launch, flag_words
from .network import HOSTFILE, NODE_IP, POOLS, ROUTER_PORT, replica_address
from .shell import Expanded, after_writing, for_each, variable

_DECODING_TYPES: dict[Drafter, str] = {
    "model": "Draft_Target",
    "mtp": "MTP",
    "eagle3": "Eagle3",
    "dflash": "DFlash",
    "dspark": "DSpark",
    "ngram": "SA",  # a suffix automaton, which replaces its n-gram look-up
}
_ROLES: dict[Role, str] = {"prefill": "CONTEXT", "decode": "GENERATION"}
_ROUTERS: dict[Router, str] = {
    "least-loaded": "load_balancing",
    "round-robin": "round_robin",
    "prefix": "kv_cache_aware",
}
_CACHE_EVENTS = 1024  # that a replica keeps for the router, which learns of its prefixes from them
_ROUTER_FILE = "trtllm-router.yaml"


def loads(speculation: Speculation) -> bool:
    """Its heads do not include the first EAGLE, or DFly."""
    return speculation.drafter in (None, *_DECODING_TYPES) and not speculation.server_method


def networked(launch: Launch) -> list[str]:
    """Across nodes, MPI starts a process for each GPU."""
    server, (model, revision) = launch.server, target_located(launch)
    flags = {
        "hf_revision": revision,
        "tp_size": server.tp,
        "ep_size": None if server.ep == 1 else server.ep,
        "max_seq_len": server.max_model_len,
        "max_batch_size": launch.resolved.deployment.max_batch,
        "max_num_tokens": server.max_step_tokens,
        "server_role": _ROLES.get(server.role),
        "config": options_file(launch)[0],
    }
    trusts = ["--trust_remote_code"] if trusts_remote_code(launch.resolved.scenario) else []
    mpi = ["mpirun", "-n", str(server.tp), "--hostfile", variable(HOSTFILE), "trtllm-llmapi-launch"]
    words = ["trtllm-serve", model, *flag_words(flags), *trusts, *replica_address(server)]
    return [*mpi, *words] if launch.nodes > 1 else words


def options_file(launch: Launch) -> tuple[str, str]:
    """Its name, which no other options share, and its text. JSON is YAML on one line."""
    server, speculation, *_ = launch.resolved.scenario
    options = {
        "enable_chunked_prefill": True,
        # Its manual starts every prefill replica without the overlap.
        "disable_overlap_scheduler": server.role == "prefill" or not server.async_scheduling,
        "cuda_graph_config": {"max_batch_size": launch.resolved.deployment.max_batch, "enable_padding": True},
        "enable_attention_dp": server.ranks > 1,
        "attention_dp_config": _ranks(launch),
        "kv_cache_config": _cache(launch),
        "cache_transceiver_config": None if server.role == "both" else {"backend": "NIXL"},
        "speculative_config": _speculation(speculation),
    }
    text = json.dumps({name: value for name, value in options.items() if value})
    return f"trtllm-{hashlib.sha256(text.encode()).hexdigest()[:8]}.yaml", text


def router_command(server: ServerConfig) -> str | None:
    """Its router only pairs pools, and reads their addresses only from a file."""
    if server.role == "both":
        return None
    reading = server.router or "least-loaded"
    decoding: Router = "least-loaded" if reading == "prefix" else reading
    fields = (
        f"hostname: '${{{NODE_IP}:?}}', port: {ROUTER_PORT}, "
        f"context_servers: {_pool('prefill', reading)}, generation_servers: {_pool('decode', decoding)}"
    )
    text = Expanded(f'"{{{fields}}}"')
    return after_writing(_ROUTER_FILE, text, f"trtllm-serve disaggregated -c {_ROUTER_FILE}")


def notes(launch: Launch) -> list[Note]:
    if not (revision := draft_located(launch.resolved.scenario.speculation)[1]):
        return []
    text = f"The command names no revision of the draft. Download {revision}, and put its folder there."
    return [warning("draft_revision", text, "draft")]


def _pool(role: Role, router: Router) -> str:
    count, urls = f"$(echo ${POOLS[role]} | wc -w)", for_each(POOLS[role], '"%s", ')
    return f"{{num_instances: {count}, urls: [{urls}], router: {{type: {_ROUTERS[router]}}}}}"


def _ranks(launch: Launch) -> dict[str, Any]:
    """Once every rank has a prompt, it would wait some more steps for further ones."""
    server = launch.server
    balance = {"enable_balance": True, "timeout_iters": BALANCING_STEPS, "batching_wait_iters": 0}
    follows_prefixes = server.ranks > 1 and server.router == "prefix" and server.role != "decode"
    routing = {"enable_kv_cache_aware_routing": True} if follows_prefixes else {}
    return (balance if launch.balances_prompts else {}) | routing


def _cache(launch: Launch) -> dict[str, Any]:
    """Its own share is of the memory that is left, so a given share of all of it becomes tokens."""
    server = launch.server
    in_share = launch.resolved.costs.cache.tokens if launch.given("memory_utilization") else None
    is_watched = server.role == "prefill" and server.router == "prefix"
    fields = {
        "dtype": "fp8" if other_cache_type(server) == "fp8" else None,
        "max_tokens": launch.given_cache_tokens or in_share,
        "enable_block_reuse": launch.caches_prefixes,
        "host_cache_size": round(launch.host_cache_gib * 2**30 / (server.tp or 1)) or None,  # of each GPU
        "event_buffer_max_size": _CACHE_EVENTS if is_watched else None,
    }
    return {name: value for name, value in fields.items() if value is not None}


def _speculation(speculation: Speculation) -> dict[str, Any]:
    if not speculation.drafter:
        return {}
    model, _ = draft_located(speculation)
    fields = {"decoding_type": _DECODING_TYPES[speculation.drafter], "max_draft_len": speculation.gamma}
    return fields | ({"speculative_model": model} if model else {})
