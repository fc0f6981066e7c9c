"""How a scenario's server divides each of its GPUs: weights, overhead, and the cache in what is left."""

from ...sim.costs.gpus import Gpu
from ...sim.costs.overhead import Limits, shipped_overhead
from ...sim.costs.placement import memory
from .engines import LIMITS_WITHOUT_GPU, memory_share
from .scenario import Scenario
from .simulation import KvCache


def usable_gib(scenario: Scenario, gpu: Gpu | None) -> float:
    """Without a GPU, it is too little for any cache, whose shape alone is then known."""
    return memory_share(scenario.server) * gpu.memory_gib if gpu else 0.0


def limits_of(scenario: Scenario, gpu: Gpu | None) -> Limits:
    server, (batch, tokens) = scenario.server, LIMITS_WITHOUT_GPU
    has_pcie_only = bool(gpu and gpu.has_pcie_only)
    return Limits(
        server.max_batch or batch, server.max_step_tokens or tokens, has_pcie_only, server.vllm_release
    )


def overhead_gib(scenario: Scenario, gpu: Gpu | None) -> float:
    """On each GPU. vLLM's stands in for that of other engines."""
    return shipped_overhead().gib(scenario.placement, limits_of(scenario, gpu))


def estimated_cache(scenario: Scenario, gpu: Gpu | None, gib: float | None = None) -> KvCache:
    """`gib` of each GPU replaces the server's share."""
    placement, free = scenario.placement, (gib or usable_gib(scenario, gpu)) - overhead_gib(scenario, gpu)
    likely, least = (memory(placement, one) for one in (free, free - shipped_overhead().doubt_gib))
    # That doubt comes from large overheads, and would leave a small GPU nothing.
    sure = max(least.kv_cache_tokens, likely.kv_cache_tokens // 2)
    return KvCache(likely.kv_cache_tokens, sure, *likely[1:])
