"""The routers of vLLM and SGLang. It follows vllm-router 0.1.17, and sglang-router 0.3.2, which it forks."""

from ..scenario.scenario import ServerConfig
from .flags import flag_words
from .network import POOLS, ROUTER_PORT, listening
from .sglang import BOOTSTRAP_PORT
from .shell import for_each, line_of

PACKAGES = {"vllm": "vllm-router", "sglang": "sglang-router"}


def vllm_command(server: ServerConfig) -> str:
    ranks = {"intra-node-data-parallel-size": server.ranks if _chooses_ranks(server) else None}
    return line_of([PACKAGES["vllm"], *_routing(server, "--vllm-pd-disaggregation"), *flag_words(ranks)])


def sglang_command(server: ServerConfig) -> str:
    """Without --dp-aware: it counts ranks by `dp_size`, which SGLang reports as 1 beside `attn_dp_size`."""
    routing = _routing(server, "--pd-disaggregation", f"{BOOTSTRAP_PORT} ")
    return line_of([PACKAGES["sglang"], "launch", *routing])


def misses_ranks(server: ServerConfig) -> bool:
    """Whether it routes by prefix only as far as a replica, where each rank has its own cache."""
    return _caching_ranks(server) > 1 and not _chooses_ranks(server)


def _chooses_ranks(server: ServerConfig) -> bool:
    """vLLM's router takes one number of ranks for both pools."""
    return server.runs_in == "vllm" and 1 < server.ranks == _caching_ranks(server)


def _caching_ranks(server: ServerConfig) -> int:
    """Of a replica that is sent prompts by their prefixes."""
    if server.router != "prefix":
        return 0
    return server.ranks if server.role == "both" else server.prefill_dp_attention or 1


def _routing(server: ServerConfig, pairing: str, after_prefill: str = "") -> list[str]:
    if server.role == "both":
        replicas = ["--worker-urls", for_each(POOLS["both"], "http://%s ")]
        return [*listening(ROUTER_PORT), *replicas, "--policy", "cache_aware"]
    policies = {
        # The less loaded of two, which is the nearest that they have to the least loaded.
        "policy": "round_robin" if server.router == "round-robin" else "power_of_two",
        "prefill-policy": "cache_aware" if server.router == "prefix" else None,
    }
    return [
        *listening(ROUTER_PORT),
        pairing,
        for_each(POOLS["prefill"], f"--prefill http://%s {after_prefill}"),
        for_each(POOLS["decode"], "--decode http://%s "),
        *flag_words(policies),
    ]
