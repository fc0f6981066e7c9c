"""SGLang's command. It follows the source of SGLang 1.0.1."""

import json
from typing import Any

from ...sim.costs.model_catalog import catalogued_config
from ...sim.costs.placement import BLOCK_HEADS, Drafter, cache_gib, held_slots, memory
from ...sim.serving import DraftLengths
from ...sim.serving.deployment import BALANCING_STEPS
from ...sim.support.notes import Note, warning
from ..readers.statistics import LOOK_UP, MTP
from ..scenario.batch_limits import requests_in_flight, requests_with_states
from ..scenario.catalogs import architecture_at_hand
from ..scenario.engines import context_of_draft
from ..scenario.memory import overhead_gib
from ..scenario.scenario import ServerConfig, Speculation
from .checkpoints import converts_to_fp8, draft_located, other_cache_type, target_located, trusts_remote_code
from .flags import Launch, flag_words
from .network import HEAD_IP, NODE_RANK, replica_address
from .shell import variable

BOOTSTRAP_PORT = 8998  # of a prefill replica, at which decode replicas ask for its caches
_HEAD_PORT = 5000
_ALGORITHMS: dict[Drafter, str] = {
    "model": "STANDALONE",
    "mtp": "NEXTN",
    "eagle3": "EAGLE3",
    "eagle": "EAGLE",
    "dflash": "DFLASH",
    "dspark": "DSPARK",
    "ngram": "NGRAM",
}
_EAGLES: tuple[Drafter, ...] = ("eagle3", "eagle")
_KV_DTYPES = {"bf16": "bfloat16", "fp8": "fp8_e4m3"}
# What it keeps free of a GPU unless it is given a share: some for each token of a step, and some for graphs.
_FREE_GIB_A_TOKEN, _FREE_GIB = 1.5 / 1024, 2.5
_LARGE_GPU_GIB, _LEAST_FREE_GIB = 60, 10
_SHARE_WITH_ENCODER = 0.9  # of the rest
_NEAR_ENOUGH = 0.9  # of the cache that the answer counts on


def command(launch: Launch) -> list[str]:
    """Without a context's length, SGLang fits the longest request to its cache."""
    server, speculation, *_ = scenario = launch.resolved.scenario
    (model, revision), converts = target_located(launch), converts_to_fp8(launch)
    flags = {
        "model-path": model,
        "revision": revision,
        "tp-size": server.tp,
        "ep-size": None if server.ep == 1 else server.ep,
        "attn-dp-size": server.ranks if server.ranks > 1 else None,
        # Many of these heads are stored in float16, and would keep that beside the target's bfloat16.
        "dtype": "bfloat16" if speculation.drafter in _EAGLES else None,
        "quantization": "fp8" if converts else None,
        "kv-cache-dtype": _KV_DTYPES.get(other_cache_type(server) or ""),
        "mem-fraction-static": _static_share(launch),
        "max-total-tokens": launch.given_cache_tokens,
        "context-length": server.max_model_len,
        # It divides these two among the ranks. Speculation would otherwise set the first to 48.
        "max-running-requests": launch.resolved.deployment.max_batch * server.ranks,
        "chunked-prefill-size": server.max_step_tokens and server.max_step_tokens * server.ranks,
        "prefill-delayer-max-delay-passes": BALANCING_STEPS if _delays_prompts(launch) else None,
        "load-balance-method": "total_requests" if _balances_requests(launch.server) else None,
        "disaggregation-mode": None if server.role == "both" else server.role,
        "disaggregation-bootstrap-port": BOOTSTRAP_PORT if server.role == "prefill" else None,
        **_host_cache(launch),
    }
    switches = {
        "--speculative-adaptive": speculation.gamma_by_batch,
        "--enable-prefill-delayer": _delays_prompts(launch),
        "--enable-dp-lm-head": server.ranks > 1 and speculation.drafter in BLOCK_HEADS,  # they require it
        "--enable-hierarchical-cache": launch.host_cache_gib,
        "--trust-remote-code": trusts_remote_code(scenario),
        "--disable-overlap-schedule": not server.async_scheduling,
        "--disable-radix-cache": launch.caches_prefixes is False,
    }
    words = flag_words(flags | (_speculation(speculation, converts) if speculation.drafter else {}))
    return ["sglang", "serve", *words, *(name for name, is_on in switches.items() if is_on)]


def environment(launch: Launch) -> list[str]:
    """SGLang refuses a draft whose config has fewer positions than the target's, as most heads have."""
    scenario = launch.resolved.scenario
    speculation = scenario.speculation
    is_known = speculation.drafter == "model" and all(
        map(architecture_at_hand, (scenario.server.target, speculation.draft))
    )
    may_be_short = context_of_draft(scenario) if is_known else draft_located(speculation)[0]
    return ["SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN=1"] if may_be_short else []


def networked(launch: Launch) -> list[str]:
    """The command, with the addresses of its router's side and of its other nodes."""
    head = variable(HEAD_IP, after=f":{_HEAD_PORT}")
    nodes = {"nnodes": launch.nodes, "node-rank": variable(NODE_RANK), "dist-init-addr": head}
    return [*command(launch), *replica_address(launch.server), *flag_words(nodes if launch.nodes > 1 else {})]


def notes(launch: Launch) -> list[Note]:
    cache, found = launch.resolved.costs.cache, []
    if requests_with_states(launch.resolved.scenario, cache.tokens, cache.shape) < 1:
        text = "SGLang may not start: its pool of states seems too small for one request."
        found.append(warning("few_states", text, "tp"))
    if launch.balances_prompts and not _delays_prompts(launch):
        text = (
            "The answer assumes that the ranks wait for each other's prompts, which SGLang does only with "
            "async scheduling."
        )
        found.append(warning("prompts_not_held", text, "async_scheduling"))
    return found


def adapts(speculation: Speculation) -> bool:
    """Whether its adaptive speculation, which takes lengths by batch size, works with this draft."""
    return speculation.drafter in _EAGLES or speculation.draft == MTP


def adaptive_config(lengths: DraftLengths) -> tuple[str, str]:
    """A file's name and its text. With one candidate for a batch size, SGLang has nothing to adapt."""
    name = "-".join(f"{first}x{gamma}" for first, _, gamma in lengths.root)
    slots = {first: {"candidate_steps": [gamma]} for first, _, gamma in lengths.root}
    return f"draft-lengths-{name}.json", json.dumps(slots)


def _delays_prompts(launch: Launch) -> bool:
    """Its delayer will not start without the overlap scheduler."""
    return launch.balances_prompts and bool(launch.server.async_scheduling)


def _balances_requests(server: ServerConfig) -> bool:
    """Its ranks otherwise take turns. A prefill replica's default lets a decode replica tell the rank."""
    return server.ranks > 1 and server.role != "prefill" and server.router != "round-robin"


def _host_cache(launch: Launch) -> dict[str, float]:
    """Of each GPU, in whole gigabytes. For DeepSeek-V4 it takes only a multiple of the GPU's cache."""
    if not (gib := launch.host_cache_gib / (launch.server.tp or 1)):
        return {}
    config, placement = catalogued_config(launch.server.target or "") or {}, launch.placement
    if placement and config.get("model_type") == "deepseek_v4":
        return {"hicache-ratio": round(gib / cache_gib(placement, launch.resolved.costs.cache.tokens), 3)}
    return {"hicache-size": max(int(gib * 2**30 / 1e9), 1)}


def _static_share(launch: Launch) -> float | None:
    """Only if a share is given, or if SGLang's own would leave too little cache for the answer."""
    server, gpu = launch.resolved.scenario.server, launch.resolved.gpu
    share = launch.given("memory_utilization")
    if not (gpu and launch.placement):
        return share
    # With ranks, its own share leaves room for all their steps on each GPU, which can be all of the memory.
    if not (share or server.ranks > 1 or _own_share_falls_short(launch, gpu.memory_gib)):
        return None
    # Our share of the memory includes the overhead, as vLLM's does, and SGLang's does not.
    return round(
        (server.memory_utilization or 0) - overhead_gib(launch.resolved.scenario, gpu) / gpu.memory_gib, 3
    )


def _own_share_falls_short(launch: Launch, gpu_gib: float) -> bool:
    if not (placement := launch.placement):
        return False
    scenario, cache = launch.resolved.scenario, launch.resolved.costs.cache
    free = _FREE_GIB + _FREE_GIB_A_TOKEN * (scenario.server.max_step_tokens or 0)
    static = gpu_gib - max(free, _LEAST_FREE_GIB if gpu_gib > _LARGE_GPU_GIB else 0)
    static *= _SHARE_WITH_ENCODER if placement.target.encoder_parameters else 1
    slots = memory(placement, static).kv_cache_tokens
    if slots >= _NEAR_ENOUGH * cache.tokens:
        return False
    requests = min(requests_in_flight(scenario.workload), launch.resolved.deployment.max_batch)
    longest = held_slots(cache.shape, scenario.server.max_model_len or launch.longest_request)
    needed = longest + requests * held_slots(cache.shape, scenario.workload.mean_context)
    lacks_states = requests_with_states(scenario, slots, cache.shape) < requests
    return lacks_states or slots < (launch.given_cache_tokens or needed)


def _speculation(speculation: Speculation, quantizes_target: bool) -> dict[str, Any]:
    """A chain's flags are given too, since by default SGLang would draft a tree for a Llama."""
    drafter, gamma, lengths = speculation.drafter or "model", speculation.gamma, speculation.gamma_by_batch
    model, revision = draft_located(speculation)
    is_block = drafter in (*BLOCK_HEADS, LOOK_UP)
    _, lanes, verified = speculation.tree or (gamma, 1, gamma + 1)
    flags = {
        "algorithm": _ALGORITHMS[drafter],
        "draft-model-path": model,
        "draft-model-revision": revision,
        "draft-model-quantization": "unquant" if model and quantizes_target else None,
        "dspark-block-size": gamma if drafter == "dspark" else None,
        "num-steps": None if is_block else gamma,
        "eagle-topk": None if is_block else lanes,
        "num-draft-tokens": verified,  # it counts the token that was committed last
        "ngram-max-bfs-breadth": 1 if drafter == LOOK_UP else None,
        "adaptive-config": lengths and adaptive_config(lengths)[0],
    }
    return {f"speculative-{name}": value for name, value in flags.items()}
