"""What it costs to copy a cache: to a replica that decodes, and from the host's memory."""

from typing import Any

from ...sim.costs.gpus import Gpu
from ...sim.costs.kernels import COPY_SHARE
from ...sim.costs.placement import cache_gib
from ...sim.support.errors import InputError
from .scenario import Scenario

_HOST_GB_S = 25.0  # assumed, to each GPU: all that PCIe 4 reaches, and half of what PCIe 5 does
_NETWORK_GB_S = Gpu.model_fields["network_gb_s"].default


def copy_costs(scenario: Scenario, gpu: Gpu | None) -> dict[str, Any]:
    """As `Deployment` has them."""
    server = scenario.server
    if server.role == "both" and not server.cpu_cache_gib:
        return {}
    if not scenario.alone.is_at_hand:
        raise InputError(
            f"Separate prefill servers and a cache in host memory need the config of {server.target}. "
            "Give the path of its config.json as the target."
        )
    placement = (scenario if scenario.is_at_hand else scenario.alone).placement
    gib = cache_gib(placement, 1)  # of a slot, on each GPU
    size = gib * 2**30 / 1e9
    return {
        "transfer_seconds": size / (COPY_SHARE * (gpu.transfer_gb_s if gpu else _NETWORK_GB_S)),
        "host_cache_tokens": int((server.cpu_cache_gib or 0) / placement.tp / gib),
        "loading_seconds": size / _HOST_GB_S,
    }
