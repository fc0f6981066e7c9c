"""Narrow passes as CUDA graphs over a static cache. Wide ones, such as a prefill, run without a graph.

A small model's pass is hundreds of tiny kernels, and launching them takes longer than running them.
A graph attends to the store's first places, under a mask, so one graph serves any batch of that width.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ....sim.costs.padding import WIDEST, WIDTHS, padded_span
from ..base import Output, Rows, StaticRunner, has_plain_attention, output_rows
from ..lean.runner import LeanRunner
from ..stock import StockRunner
from .calls import GraphPool, send

DEVICE_TYPES = ("cuda",)
_MIN_SPAN = 512
_TYPICAL_ANSWER = 256
# Their stock pass has no branch that depends on a tensor's values, and they have no grouped heads to expand.
_STOCK_FAMILIES = ("gpt2", "gpt_neox")


def covers_stock(config: Any) -> bool:
    return config.model_type in _STOCK_FAMILIES and has_plain_attention(config)


class _StaticPass(NamedTuple):
    inputs: torch.Tensor  # [3, width]: tokens, positions and places
    visible: torch.Tensor  # [width, span]
    run: Callable[[], Output]


class _Graphs(StaticRunner):
    """Goes in front of a runner, and takes over its narrow passes."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)  # which may probe the model, without graphs
        self.min_span = _MIN_SPAN
        self.pool = GraphPool(self.embedding.device)
        self.passes: dict[tuple[int, int], _StaticPass] = {}

    def reserve(self, shortest: int, longest: int) -> None:
        span, last = (padded_span(cached, self.min_span) for cached in (shortest, longest))
        while not self._affords(last):
            last //= 2
        self.store.hold(last)
        while span <= last:
            if (WIDEST, span) not in self.passes:
                # The widest goes first, so that the others fit in its working memory.
                self.passes |= {(width, span): self._capture(width, span) for width in reversed(WIDTHS)}
            span *= 2

    def close(self) -> None:
        self.passes.clear()
        self.pool.clear()

    def _affords(self, span: int) -> bool:
        """A graph needs its whole span in the store. Past the budget, passes go without."""
        return span <= max(self.store.budget, self.min_span)

    def _store_grew(self) -> None:
        if self.min_span:
            self.close()  # the graphs point into the old store
        super()._store_grew()

    def _forward(self, tokens: torch.Tensor, batch: Sequence[Rows], features: bool) -> Output:
        if self.min_span:
            seen = [rows.cache.places() for rows in batch]
            end = 1 + int(max(places.max() for places in seen))
            if any(rows.first == 0 for rows in batch):  # so that capturing is no part of decoding
                self.reserve(end, end + _TYPICAL_ANSWER)
            cached = end - len(tokens)
            if (
                len(tokens) <= WIDEST
                and end <= self.tree_span
                and self._affords(padded_span(cached, self.min_span))
            ):
                return self._replay(tokens, batch, seen, cached, features)
        return super()._forward(tokens, batch, features)  # type: ignore[safe-super]

    def _replay(
        self, tokens: torch.Tensor, batch: Sequence[Rows], seen: list[np.ndarray], cached: int, features: bool
    ) -> Output:
        count, span, device = len(tokens), padded_span(cached, self.min_span), self.embedding.device
        width = next(width for width in WIDTHS if width >= count)
        self.reserve(cached, cached)
        static = self.passes[width, span]
        # A padding row sees the first place alone, and writes to the spare one.
        where, visible, row = np.zeros((2, width), np.int64), np.zeros((width, span), bool), 0
        where[1], visible[count:, 0] = self.store.capacity, True
        for rows, places in zip(batch, seen, strict=True):
            where[:, row : row + rows.size] = rows.positions, places[rows.first :]
            visible[row : row + rows.size, places] = rows.visible
            row += rows.size
        static.inputs[0, :count] = tokens
        static.inputs[1:] = send(where, device)
        static.visible.copy_(send(visible, device))
        logits, states = static.run()
        assert states is not None
        wanted = send(output_rows(batch), device)
        return Output(logits[wanted], states[wanted] if features else None)

    def _capture(self, width: int, span: int) -> _StaticPass:
        device = self.embedding.device
        inputs = torch.zeros((3, width), dtype=torch.int64, device=device)
        inputs[2] = self.store.capacity  # warming up writes to the spare place
        visible = torch.ones((width, span), dtype=torch.bool, device=device)
        return _StaticPass(inputs, visible, self.pool.capture(lambda: self._static_pass(inputs, visible)))


class LeanGraphs(_Graphs, LeanRunner):
    backend = "lean graphs"


class StockGraphs(_Graphs, StockRunner):
    backend = "graphs"
