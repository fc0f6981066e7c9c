"""A paged store behind transformers' cache interface, so that a stock model writes to it in place."""

from functools import partial
from typing import Any, NamedTuple

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer

from .paging import TensorStore


class View(NamedTuple):
    """What one pass sees of the store."""

    written: torch.Tensor  # the places of its tokens
    shown: slice | torch.Tensor  # the places that it attends to. A slice of them is never copied
    past: int  # how many of those were there before


class _PagedLayer(DynamicLayer):
    def __init__(self, cache: "PagedCache") -> None:
        super().__init__()
        self.cache, self.length = cache, 0
        self.numbers: list[int] = []  # of the store's tensors with its keys and its values

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        store, (written, shown, _) = self.cache.store, self.cache.view
        if not self.numbers:
            self.numbers, self.is_initialized = [store.add(keys), store.add(values)], True
            self.dtype, self.device = keys.dtype, keys.device
        seen = []
        for number, new in zip(self.numbers, (keys, values), strict=True):
            tensor = store.tensors[number]  # [1, heads, places, head size]
            tensor.index_copy_(2, written.to(tensor.device), new.to(tensor.dtype))
            if isinstance(shown, slice):
                seen.append(tensor[:, :, shown])
            else:
                seen.append(tensor.index_select(2, shown.to(tensor.device)))
        self.keys, self.values = seen
        self.length += keys.shape[2]
        return self.keys, self.values

    def get_seq_length(self) -> int:
        return self.length


class PagedCache(DynamicCache):
    """Built without a config, so sliding-window layers keep every key and any rollback is safe."""

    view: View

    def __init__(self, store: TensorStore) -> None:
        super().__init__()
        self.store, self.layer_class_to_replicate = store, partial(_PagedLayer, self)

    def show(self, view: View) -> None:
        self.view = view
        for layer in self.layers:
            layer.length = view.past

    def hide(self) -> None:
        """Let go of the gathered copies, and of tensors that the store may outgrow."""
        for layer in self.layers:
            layer.keys = layer.values = None
