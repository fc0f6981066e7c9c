"""Attention by torch's own kernels. It runs on any device, and is the oracle for the paged kernel.

torch cannot follow a table of blocks, so the keys and values of a batch are gathered in every layer.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from ..base import FeedRows
from ..cuda.calls import send
from .base import Attention
from .layout import Part, lay_out


class SdpaAttention(Attention):
    name = "sdpa"

    def plan(self, batch: Sequence[FeedRows]) -> None:
        parts, self._order = lay_out(batch, self.heads.device)
        self._parts = [part._replace(mask=self._additive(part.mask)) for part in parts]
        self._places = send(np.concatenate([rows.places for rows in batch]), self.heads.device)

    def attend(self, layer: int, qkv: torch.Tensor) -> torch.Tensor:
        cache, heads = self.cache[layer], self.heads.heads
        cache.index_copy_(1, self._places, qkv[:, heads:].transpose(0, 1))
        attended = [self._attend(qkv[:, :heads], cache, part) for part in self._parts]
        return attended[0] if self._order is None else torch.cat(attended)[self._order]

    def _additive(self, visible: torch.Tensor) -> torch.Tensor:
        """[sequences, 1, rows × query heads of a group, span]"""
        sequences, rows, span = visible.shape
        mask = self.cache.new_full((sequences, rows, self.heads.group, span), -math.inf)
        return mask.masked_fill_(visible[:, :, None], 0).flatten(1, 2)[:, None]

    def _attend(self, queries: torch.Tensor, cache: torch.Tensor, part: Part) -> torch.Tensor:
        """A group's query heads go in as more rows of one head, so no key or value is repeated."""
        own = queries[None, part.rows] if isinstance(part.rows, slice) else queries[part.rows]
        seen = cache[:, None, part.places] if isinstance(part.places, slice) else cache[:, part.places]
        keys, values = seen.transpose(0, 1).chunk(2, dim=1)  # [sequences, key-value heads, span, head size]
        grouped = own.unflatten(2, (self.heads.kv_heads, -1)).transpose(1, 2).flatten(2, 3)
        attended = functional.scaled_dot_product_attention(grouped, keys, values, part.mask)
        return attended.unflatten(2, (own.shape[1], -1)).transpose(1, 2).flatten(2).flatten(0, 1)
