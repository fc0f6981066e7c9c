"""A model's passes as CUDA graphs, one for each padded width. All are captured at load, and never again.

A small model's pass is hundreds of tiny kernels, and launching them takes longer than running them.
No graph records where the cache is or how long a text is, so each serves any batch, however the cache grows.
"""

from collections.abc import Callable
from functools import partial

import torch

from ....sim.costs.padding import WIDEST, WIDTHS, padded_width
from ..attention.base import Attention
from .calls import GraphPool, Outside

DEVICE_TYPES = ("cuda",)

Attend = Callable[[int, torch.Tensor], torch.Tensor]  # as `Attention.attend`
States = Callable[[torch.Tensor, torch.Tensor, Attend], torch.Tensor]  # of tokens at their positions


class Graphs:
    def __init__(self, states: States, attention: Attention) -> None:
        heads, self.attention, self.pool = attention.heads, attention, GraphPool(attention.heads.device)
        self.inputs = torch.zeros((2, WIDEST), dtype=torch.int64, device=heads.device)
        self.tokens = 0  # of the pass that is replayed. Warming up has none, and so stores nothing
        if not attention.capturable:
            self.qkv = heads.zeros(WIDEST, heads.heads + 2 * heads.kv_heads)
            self.attended = heads.zeros(WIDEST, heads.heads).flatten(1)
        # The widest goes first, so that the others fit in its working memory.
        self.passes = {width: self.pool.capture(partial(self._run, states, width)) for width in WIDTHS[::-1]}

    def replay(self, tokens: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """For the pass that attention has planned. Rows of padding follow, and all last until the next."""
        self.tokens = len(tokens)
        self.inputs[0, : self.tokens], self.inputs[1, : self.tokens] = tokens, positions
        return self.passes[int(padded_width(self.tokens))]()

    def close(self) -> None:
        self.passes.clear()
        self.pool.clear()

    def _run(self, states: States, width: int, outside: Outside) -> torch.Tensor:
        def between_graphs(layer: int, qkv: torch.Tensor) -> torch.Tensor:
            """SDPA's shapes change with every pass, so the graphs hold all but attention."""
            self.qkv[:width] = qkv
            outside(partial(self._attend, layer))
            return self.attended[:width]

        attend = self.attention.attend if self.attention.capturable else between_graphs
        return states(self.inputs[0, :width], self.inputs[1, :width], attend)

    def _attend(self, layer: int) -> None:
        if self.tokens:
            self.attended[: self.tokens] = self.attention.attend(layer, self.qkv[: self.tokens])
