"""Devices: a torch device, a set of CPU cores, or several GPUs."""

import os
import platform
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch

from ...sim.support.errors import InputError

# Assumed watts, busy and idle: a server core's share of its socket, and a data-centre GPU.
_CORE_WATTS = (5.0, 1.0)
_ACCELERATOR_WATTS = (300.0, 60.0)


class Device(NamedTuple):
    torch_name: str
    cores: tuple[int, ...] = ()  # the cores that a CPU worker is pinned to; none means not pinned
    more_gpus: tuple[int, ...] = ()  # that hold the later layers of a model too large for one

    def __str__(self) -> str:
        if self.cores:
            return f"cpu:{','.join(map(str, self.cores))}"
        return ",".join([self.torch_name, *map(str, self.more_gpus)])

    @classmethod
    def of_gpus(cls, indices: Sequence[int]) -> "Device":
        return cls(f"cuda:{indices[0]}", more_gpus=tuple(indices[1:]))

    @property
    def torch_names(self) -> list[str]:
        return [self.torch_name, *(f"cuda:{index}" for index in self.more_gpus)]

    @property
    def is_cpu(self) -> bool:
        return self.torch_name == "cpu"

    @property
    def watts(self) -> tuple[float, float]:
        count = len(self.cores or _physical_cores()) if self.is_cpu else len(self.torch_names)
        busy, idle = _CORE_WATTS if self.is_cpu else _ACCELERATOR_WATTS
        return busy * count, idle * count

    def shares_with(self, other: "Device") -> bool:
        pinned_apart = self.cores and other.cores and set(self.cores).isdisjoint(other.cores)
        return not set(self.torch_names).isdisjoint(other.torch_names) and not pinned_apart

    def free_bytes(self) -> int:
        """On a CPU, half of all the memory: what is free there depends on the files that were last read."""
        if self.torch_name.startswith("cuda"):
            return sum(torch.cuda.mem_get_info(name)[0] for name in self.torch_names)
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2

    def hardware(self) -> str:
        if self.torch_name.startswith("cuda"):
            return torch.cuda.get_device_name(self.torch_name)
        return _processor() if self.is_cpu else self.torch_name


def place(
    target: str, draft: str, has_draft: bool = True, gpus_needed: Callable[[], int] = lambda: 1
) -> tuple[Device, Device]:
    """The two models' devices. Where the choice is open, they get separate ones.

    `gpus_needed` says how many GPUs the target's weights take. It is asked only if there are several.
    """
    gpus = torch.cuda.device_count()
    if target == "auto":
        target = f"cuda:0-{gpus_needed() - 1}" if gpus > 1 else "cuda:0" if gpus else "cpu"
    target_device = _parse(target)
    if not has_draft:
        alone = Device("cpu", tuple(_physical_cores())) if target_device == Device("cpu") else target_device
        return alone, alone
    if draft == "auto":
        draft = target_device.torch_names[-1]
        if draft.startswith("cuda"):
            others = (f"cuda:{(torch.device(draft).index + step) % gpus}" for step in range(1, gpus))
            draft = next((name for name in others if name not in target_device.torch_names), draft)
    draft_device = _parse(draft)

    cores = _physical_cores()
    if draft_device == Device("cpu"):
        spare = [core for core in cores if core not in target_device.cores] or cores
        # The target has most of the work, so it keeps three quarters of the cores when both are open.
        share = max(1, len(spare) // 4) if target_device == Device("cpu") else len(spare)
        draft_device = Device("cpu", tuple(spare[-share:]))
    if target_device == Device("cpu"):
        target_device = Device(
            "cpu", tuple([core for core in cores if core not in draft_device.cores] or cores)
        )
    return target_device, draft_device


def pin(cores: tuple[int, ...]) -> None:
    """Move this whole process to these cores, with a thread for each. Only Linux can pin."""
    torch.set_num_threads(len(cores))
    if hasattr(os, "sched_setaffinity"):
        for thread in Path("/proc/self/task").iterdir():
            with suppress(ProcessLookupError):  # it has just ended
                os.sched_setaffinity(int(thread.name), cores)


def _parse(name: str) -> Device:
    if name == "cpu":
        return Device("cpu")
    if name.startswith("cpu:"):
        return Device("cpu", _parse_numbers(name, "cores", _allowed_cores()))
    if re.fullmatch(r"cuda:.*[,-].*", name) and (gpus := torch.cuda.device_count()):
        return Device.of_gpus(_parse_numbers(name, "GPUs", range(gpus)))
    try:
        device = torch.device(name)
        module = torch.get_device_module(device)
    except RuntimeError:
        raise InputError(
            f"There is no device {name!r}. Use auto, cpu, cpu:0-3, cuda:0, cuda:0-1 or another torch device."
        ) from None
    index = device.index or 0
    if not module.is_available() or index >= module.device_count():
        raise InputError(f"This machine has no device {name!r} that torch can use. Try auto or cpu.")
    return Device(f"{device.type}:{index}")


def _parse_numbers(name: str, what: str, allowed: Sequence[int]) -> tuple[int, ...]:
    kind, _, parts = name.partition(":")
    numbers: set[int] = set()
    for part in parts.split(","):
        bounds = re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", part.strip())
        span = range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1) if bounds else range(0)
        if not span or not set(span).issubset(allowed):
            raise InputError(
                f"Cannot run on {name!r}. Name {what} like {kind}:0 or {kind}:0-3,6, "
                f"from {','.join(map(str, allowed))}."
            )
        numbers.update(span)
    return tuple(sorted(numbers))


def _allowed_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def _physical_cores() -> list[int]:
    """One logical CPU for each core, because two threads of one core would slow each other."""
    by_core: dict[str, int] = {}
    for cpu in _allowed_cores():
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        by_core.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    return list(by_core.values()) if len(by_core) > 1 else _allowed_cores()


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return f"{model[1] if model else platform.machine()} CPU ({torch.backends.cpu.get_cpu_capability()})"
