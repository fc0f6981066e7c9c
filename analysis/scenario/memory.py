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


def limits_of(scenario: Scenario) -> Limits:
    server = scenario.server
    batch, tokens = LIMITS_WITHOUT_GPU
    return Limits(server.max_batch or batch, server.max_step_tokens or tokens, server.vllm_release)


def overhead_gib(scenario: Scenario) -> float:
    """On each GPU. vLLM's stands in for that of other engines."""
    return shipped_overhead().gib(scenario.placement, limits_of(scenario))


def estimated_cache(scenario: Scenario, gib: float) -> KvCache:
    """Where the server may use so much of each GPU."""
    placement, free = scenario.placement, gib - overhead_gib(scenario)
    likely, least = (memory(placement, one) for one in (free, free - shipped_overhead().doubt_gib))
    return KvCache(likely.kv_cache_tokens, least.kv_cache_tokens, *likely[1:])
