"""Attention alone, for the few tokens of a verification at long contexts: the paged kernel beside SDPA."""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from statistics import median
from typing import NamedTuple

import torch

from benchmarks.gpu_bundle import figures
from benchmarks.gpu_bundle.pairs import Pair, first_device
from benchmarks.gpu_bundle.stages import sdpa_is_forced
from specbranch.engine.loading.sources import ModelSource
from specbranch.engine.runners.attention.base import Attention, AttentionShape
from specbranch.engine.runners.attention.choosing import choose_attention
from specbranch.engine.runners.attention.sdpa import SdpaAttention
from specbranch.engine.runners.base import FeedRows
from specbranch.engine.runners.cuda.calls import working_on
from specbranch.engine.runners.paging import SequenceCache, TensorStore

# Each has a cache of its own, as in a pass, and they share the cost of two events.
_LAYERS = 4
_WARM_UPS = 2
_FLUSH_BYTES = 2**30  # many times any L2 cache, and long enough to read that the host gets ahead
_MOST_FLUSHES = 256
_LARGEST_DIFFERENCE = 0.03  # rounding to bfloat16 gives under 0.01


class Grid(NamedTuple):
    requests: tuple[int, ...]
    contexts: tuple[int, ...]
    widths: tuple[int, ...]
    repeats: int


GRID = Grid((1, 8, 32), (1000, 4000, 16000, 32000), (1, 2, 4, 8, 16), 15)
TOY_GRID = Grid((1, 2), (40,), (1, 3), 1)


def main(pair: Pair, toy: bool) -> None:
    figure, reason = measure(pair.target, TOY_GRID if toy else GRID)
    figures.keep("attention", figure)
    if reason and not sdpa_is_forced():
        sys.exit(f"The paged kernel {reason}.")


def measure(model: str, grid: Grid) -> tuple[figures.Attention, str | None]:
    """With this model's heads. It also returns what was wrong with the paged kernel, if anything was."""
    config, device = ModelSource.of_config(model).config(), first_device()
    shape = config.num_attention_heads, config.num_key_value_heads, config.head_dim
    heads = AttentionShape(_LAYERS, *shape, torch.bfloat16, torch.device(device))
    with working_on([device]), torch.inference_mode():
        chosen, reason = choose_attention(heads)
        clock = _host_seconds if device == "cpu" else DeviceClock(device)
        found = {
            backend.name: list(_time(backend, heads, grid, clock))
            for backend in dict.fromkeys([SdpaAttention, chosen])
        }
    cases = []
    for index, (requests, context, width) in enumerate(product(grid.requests, grid.contexts, grid.widths)):
        exact, *paged = (own[index][1] for own in found.values())
        difference = float(((paged[0] - exact).norm() / exact.norm()).nan_to_num(1, 1)) if paged else None
        if difference and difference > _LARGEST_DIFFERENCE:
            reason = f"differed from SDPA by {difference:.2g} for {requests} × {width} tokens at {context:,}"
        times = {name: own[index][0] for name, own in found.items()}
        cases.append(
            figures.AttentionCase(
                requests=requests, context=context, width=width, microseconds=times, difference=difference
            )
        )
    per_token = heads.kv_bytes_per_token // _LAYERS
    return figures.Attention(models=model, kv_bytes_per_token=per_token, cases=cases), reason


def _time(
    backend: type[Attention],
    heads: AttentionShape,
    grid: Grid,
    clock: Callable[[Callable[[], object]], float],
) -> Iterator[tuple[float, torch.Tensor]]:
    """Each case's microseconds a layer, and its output. The seed gives every backend the same numbers."""
    store, widest = TensorStore(), max(grid.widths)
    store.hold(max(grid.requests) * (max(grid.contexts) + widest + store.block_size))
    attention, generator = backend(store, heads), torch.Generator(heads.device).manual_seed(0)
    for layer in attention.cache:
        layer.normal_(generator=generator)
    for requests, context in product(grid.requests, grid.contexts):
        caches = [SequenceCache(store) for _ in range(requests)]
        for cache in caches:  # each in one piece, which spares SDPA a copy of a lone request
            cache.resize_for_timing(context + widest)
        for width in grid.widths:
            attention.plan([FeedRows(cache, context, context + width, width) for cache in caches])
            qkv = heads.zeros(requests * width, heads.heads + 2 * heads.kv_heads).normal_(generator=generator)
            layers = partial(_attend, attention, qkv)
            for _ in range(_WARM_UPS):
                output = layers()
            yield 1e6 * median(clock(layers) for _ in range(grid.repeats)) / _LAYERS, output.float().cpu()
        for cache in caches:
            cache.truncate(0)


def _attend(attention: Attention, qkv: torch.Tensor) -> torch.Tensor:
    return [attention.attend(layer, qkv) for layer in range(_LAYERS)][-1]


class DeviceClock:
    """The GPU's own time for some work, from a cold L2 cache, and with no wait for a launch.

    The GPU first reads a large buffer, while the host queues the work. Writing it instead would leave lines
    that the work has to write back. A sample counts only if all was queued before the GPU came to its start.
    """

    def __init__(self, device: str) -> None:
        self.buffer, self.flushes = torch.ones(_FLUSH_BYTES // 4, device=device), 2

    def __call__(self, work: Callable[[], object]) -> float:
        while self.flushes <= _MOST_FLUSHES:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            for _ in range(self.flushes):
                self.buffer.sum()
            start.record()
            work()
            end.record()
            was_ahead = not start.query()
            end.synchronize()
            if was_ahead:
                self.flushes = max(2, self.flushes - 1)  # so that a hiccup does not slow all later samples
                return start.elapsed_time(end) / 1000
            self.flushes *= 2
        raise RuntimeError("The host never got ahead of the GPU, so the work must wait for the GPU itself.")


def _host_seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
