"""Energy from a GPU's own counter, through NVML."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import pynvml

# Long enough for a counter to move many times.
METERED_SECONDS = 2.0


def joules_used(gpu_uuids: Iterable[str | None]) -> float | None:
    """The counters' sum, which only means something as a difference. None if a device has no counter.

    A counter covers its whole GPU, other programs included, and moves only every 20 to 100 ms.
    """
    uuids = set(gpu_uuids)
    if None in uuids:
        return None
    try:
        return sum(pynvml.nvmlDeviceGetTotalEnergyConsumption(_handle(uuid)) for uuid in uuids) / 1000
    except pynvml.NVMLError:  # no driver, a GPU older than Volta, or a MIG slice
        return None


def joules_since(start: float | None, gpu_uuids: Iterable[str | None]) -> float | None:
    end = joules_used(gpu_uuids)
    return None if start is None or end is None else end - start


@cache
def _handle(uuid: str) -> Any:
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByUUID(uuid)
