"""The few things that differ on CUDA. Each has a plain meaning elsewhere, so all callers run on a CPU too."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..stalls import STALLS

Result = TypeVar("Result")
Outside = Callable[[Callable[[], None]], None]  # runs work between two graphs

_WARM_UP_PASSES = 1
# Not cuDNN's, which torch prefers on Hopper: it plans anew for each shape, and the first method would pay.
_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_HIGH_PRIORITY = -1
# Two workers may be threads of one process, which must not make or destroy a graph while it captures one.
_capturing = threading.Lock()


class _AttentionKernels:
    """torch keeps this choice for the whole process, so it lasts from the first worker to the last."""

    def __init__(self) -> None:
        self.lock, self.workers, self.choice = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if not self.workers:
                self.choice.enter_context(sdpa_kernel(_ATTENTION_KERNELS))
            self.workers += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.workers -= 1
            if not self.workers:
                self.choice.close()


_attention_kernels = _AttentionKernels()


@contextmanager
def working_on(devices: Sequence[str], urgent: bool = False) -> Iterator[None]:
    """Choose the attention kernels, and take a stream on each GPU. The first device becomes the current one.

    A stream of its own lets a model overlap with another on one GPU, and lets it capture graphs. The kernels
    of an `urgent` stream go first.
    """
    with ExitStack() as entered:
        for device in reversed(devices):
            if torch.device(device).type == "cuda":
                entered.enter_context(_attention_kernels)
                stream = torch.cuda.Stream(device, priority=_HIGH_PRIORITY if urgent else 0)
                entered.enter_context(torch.cuda.device(device))
                entered.enter_context(torch.cuda.stream(stream))
        yield


@contextmanager
def on_default_streams(devices: Sequence[str]) -> Iterator[None]:
    """For a library whose threads hand tensors to its caller. They use each GPU's default stream.

    torch gives a freed block back to the stream that made it at once, even if another stream has yet to read
    it. The work is done when this ends, so any stream may use the results.
    """
    gpus = [name for name in devices if torch.device(name).type == "cuda" and torch.cuda.is_initialized()]
    streams = [torch.cuda.default_stream(name) for name in reversed(gpus)]
    with ExitStack() as entered:
        for stream in streams:
            entered.enter_context(torch.cuda.stream(stream))
        yield
        for stream in streams:
            stream.synchronize()


def on_device(device: torch.device) -> AbstractContextManager[object]:
    """Triton launches on the current GPU, wherever its tensors are."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def multiprocessors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 2


def send(values: Any, device: torch.device) -> torch.Tensor:
    """Put values on the device, without waiting for the work that is queued there."""
    tensor = values if isinstance(values, torch.Tensor) else torch.from_numpy(np.ascontiguousarray(values))
    if device.type == "cuda" and not tensor.is_cuda:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class GraphPool:
    """CUDA graphs that share their working memory, so a result holds only until the next replay."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.graphs: list[torch.cuda.CUDAGraph] = []  # their only references, so that `clear` destroys them

    def capture(self, function: Callable[[Outside], Result]) -> Callable[[], Result]:
        """`function` must read only tensors that stay in place, and must never wait for the device.

        It hands any other work to its argument, which ends one graph there and begins the next.
        """
        steps: list[Callable[[], None]] = []

        def begin() -> None:
            memory = self.graphs[0].pool() if self.graphs else None
            steps.append(partial(self._replay, len(self.graphs)))
            self.graphs.append(torch.cuda.CUDAGraph())
            # Not torch.cuda.graph, which synchronizes the whole device, and so the other model's stream.
            self.graphs[-1].capture_begin(pool=memory, capture_error_mode="thread_local")

        def outside(work: Callable[[], None]) -> None:
            self.graphs[-1].capture_end()
            steps.append(work)
            begin()

        with _capturing:
            STALLS["captures"] += 1
            for _ in range(_WARM_UP_PASSES):
                function(lambda work: work())
            self._synchronize()
            begin()
            try:
                result = function(outside)
            finally:
                self.graphs[-1].capture_end()

        def replay() -> Result:
            for step in steps:
                step()
            return result

        for _ in range(_WARM_UP_PASSES):
            replay()  # CUDA uploads a graph at its first launch
        return replay

    def clear(self) -> None:
        if self.graphs:
            with _capturing:
                self._synchronize()
                self.graphs.clear()

    def _replay(self, index: int) -> None:
        self.graphs[index].replay()

    def _synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.current_stream().synchronize()


def release_cached_memory() -> None:
    """Give back what torch keeps for later, which a capture could not free when it runs short."""
    with _capturing:
        torch.cuda.empty_cache()


class Stopwatch:
    """Adds up the time of a model's passes. On CUDA it uses events, since a launch returns at once."""

    def __init__(self, device: torch.device) -> None:
        self.uses_events = device.type == "cuda"
        self.laps: list[tuple[Any, Any]] = []

    @contextmanager
    def lap(self) -> Iterator[None]:
        start = self._mark()
        yield
        self.laps.append((start, self._mark()))

    def take(self) -> float:
        """Wait for the passes since the last call, and return their seconds."""
        laps, self.laps = self.laps, []
        if not self.uses_events:
            return sum(end - start for start, end in laps)
        if laps:
            laps[-1][1].synchronize()
        return sum(start.elapsed_time(end) for start, end in laps) / 1000

    def _mark(self) -> Any:
        if not self.uses_events:
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event


def take_peak_memory(device: torch.device) -> int:
    """The most bytes that this process has held on a GPU since the last call."""
    peak = torch.cuda.max_memory_allocated(device)
    torch.cuda.reset_peak_memory_stats(device)
    return peak


def gpu_uuid(device: torch.device) -> str | None:
    """NVML's name for the device. Its indices ignore CUDA_VISIBLE_DEVICES, so they cannot be used."""
    return f"GPU-{torch.cuda.get_device_properties(device).uuid}" if device.type == "cuda" else None
