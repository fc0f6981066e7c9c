"""Which drafts each engine runs with data-parallel attention, and in separate prefill and decode pools.

It follows the source of vLLM 0.36 and SGLang 1.0.1, and TensorRT-LLM's table of feature combinations.
None of them refuses a draft beside a prefix cache in host memory.
"""

from .catalogs import architecture_at_hand
from .drafters import DFLY, DRAFTER_NAMES
from .scenario import Scenario, Speculation

_SGLANG_NOT_WITH_RANKS = ("model", "ngram", DFLY)
# A draft model passes its checks, but its decode replica builds no first input for one.
_SGLANG_NOT_IN_POOLS = ("model", DFLY)


def layout_obstacle(scenario: Scenario) -> str | None:
    """What keeps its engine from this layout, with its draft or with none."""
    server, speculation, *_ = scenario
    has_ranks, has_pools = server.ranks > 1, server.role != "both"
    if server.is_own and (has_ranks or has_pools or server.cpu_cache_gib):
        return "it has no data-parallel attention, separate pools or cache in host memory"
    if server.runs_in == "sglang":
        method = speculation.server_method or speculation.drafter
        if has_ranks and method in _SGLANG_NOT_WITH_RANKS:
            return f"it does not run {_label(speculation)} with data-parallel attention"
        if has_pools and method in _SGLANG_NOT_IN_POOLS:
            return f"it does not run {_label(speculation)} with a separate prefill pool"
    if server.runs_in == "vllm" and has_ranks:
        target = architecture_at_hand(server.target)
        if target and not target.experts:  # whose ranks would be replicas that share nothing
            return "it has data-parallel attention only for a mixture of experts"
    if server.runs_in == "trtllm" and has_ranks and server.ranks != server.tp:
        return "its data-parallel attention has one rank on each GPU"
    return None


def _label(speculation: Speculation) -> str:
    is_dfly = speculation.server_method == DFLY
    return "a DFly head" if is_dfly else DRAFTER_NAMES[speculation.drafter or "model"]
