"""What a runner asks of an attention backend."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ..base import FeedRows
from ..paging import TensorStore


class AttentionShape(NamedTuple):
    """The attention of a model's layers on one device."""

    layers: int
    heads: int
    kv_heads: int
    size: int
    dtype: torch.dtype
    device: torch.device

    @property
    def group(self) -> int:
        """The query heads that share a key-value head."""
        return self.heads // self.kv_heads

    @property
    def kv_bytes_per_token(self) -> int:
        return 2 * self.layers * self.kv_heads * self.size * self.dtype.itemsize

    def zeros(self, *shape: int) -> torch.Tensor:
        return torch.zeros((*shape, self.size), dtype=self.dtype, device=self.device)


class Attention(ABC):
    name: str
    capturable = False  # whether a CUDA graph of `attend` stays right for any plan and any store

    def __init__(self, store: TensorStore, heads: AttentionShape) -> None:
        self.store, self.heads = store, heads
        self._number = store.add(heads.zeros(heads.layers, 2 * heads.kv_heads, 0))

    @property
    def cache(self) -> torch.Tensor:
        """[layers, key heads and then value heads, places, head size]. It moves when the store grows."""
        return self.store.tensors[self._number]

    @abstractmethod
    def plan(self, batch: Sequence[FeedRows]) -> None:
        """Work out, once for all the layers, where a pass's tokens go and what each one sees."""

    @abstractmethod
    def attend(self, layer: int, qkv: torch.Tensor) -> torch.Tensor:
        """Store the keys and values of [tokens, query, key and value heads, head size], and attend.

        The result is [tokens, query heads × head size].
        """
