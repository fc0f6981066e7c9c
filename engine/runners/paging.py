"""A paged cache: a model's store of blocks, and each sequence's tree of slots in some of them."""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch.nn import functional

from ...sim.acceptance.recorded import UNLIMITED
from ...sim.serving.admission import BLOCK_TOKENS
from .cuda.calls import send
from .stalls import STALLS
from .tree import TokenTree


class Store(ABC):
    """Every sequence's keys and values. A place is a block's number × `block_size`, plus a slot in it."""

    block_size = BLOCK_TOKENS

    def __init__(self) -> None:
        self.holders: list[int] = []  # for each block, the caches that share it
        self.budget = UNLIMITED  # the store grows past this many places only if it must
        self._free: list[int] = []

    @property
    def blocks_in_use(self) -> int:
        return len(self.holders) - len(self._free)

    def take(self) -> int:
        """The lowest free block, so that a lone sequence lies in one piece."""
        if not self._free:
            self.hold((len(self.holders) + 1) * self.block_size)
            self._free.append(len(self.holders))
            self.holders.append(0)
        block = heapq.heappop(self._free)
        self.holders[block] = 1
        return block

    def share(self, blocks: list[int]) -> list[int]:
        """The same blocks, for one more holder."""
        for block in blocks:
            self.holders[block] += 1
        return blocks

    def give_back(self, blocks: Sequence[int]) -> None:
        for block in blocks:
            self.holders[block] -= 1
            if not self.holders[block]:
                heapq.heappush(self._free, block)

    @property
    def sets_aside(self) -> bool:
        """Whether a sequence that waits for its turn makes way for the others."""
        return False

    def reserve(self, needs: Sequence[int], shared: int = 0) -> None:
        """Grow now, for batches that take turns. Each needs so many places besides those that all share."""
        self.hold(shared + sum(needs))

    def scrub(self) -> None:  # noqa: B027
        """After a pass that gave NaN, keep its entries from reaching other sequences."""

    @abstractmethod
    def hold(self, places: int) -> None:
        """Have memory for at least this many places."""

    @abstractmethod
    def read(self, places: np.ndarray, to_host: bool = False) -> Any:
        """A copy of these places' entries."""

    @abstractmethod
    def write(self, places: np.ndarray, entries: Any) -> None: ...


class TensorStore(Store):
    """Tensors of [..., places, head size]."""

    def __init__(self) -> None:
        super().__init__()
        self.tensors: list[torch.Tensor] = []
        self.capacity = 0
        self.wants_low_blocks = True  # because a sequence in one piece is read without a copy
        self._is_crowded = False

    @property
    def sets_aside(self) -> bool:
        return self.wants_low_blocks or self._is_crowded

    def reserve(self, needs: Sequence[int], shared: int = 0) -> None:
        self._is_crowded = shared + sum(needs) > self.budget
        self.hold(min(shared + (max(needs) if self.sets_aside else sum(needs)), self.budget))

    def add(self, like: torch.Tensor) -> int:
        """The number of a new tensor, for entries like these."""
        # Zeros, because a masked place is still multiplied, and must not be NaN.
        self.tensors.append(like.new_zeros(*like.shape[:-2], self.capacity, like.shape[-1]))
        return len(self.tensors) - 1

    def hold(self, places: int) -> None:
        if places > self.capacity:
            wanted = max(places, min(2 * self.capacity, self.budget))
            more = -(-wanted // self.block_size) * self.block_size - self.capacity
            for number, tensor in enumerate(self.tensors):
                self.tensors[number] = functional.pad(tensor, (0, 0, 0, more))
            self.capacity += more
            STALLS["cache_growths"] += 1

    def scrub(self) -> None:
        for tensor in self.tensors:
            tensor.nan_to_num_(0, 0, 0)

    def read(self, places: np.ndarray, to_host: bool = False) -> list[torch.Tensor]:
        entries = (tensor.index_select(-2, send(places, tensor.device)) for tensor in self.tensors)
        return [one.cpu() if to_host else one for one in entries]

    def write(self, places: np.ndarray, entries: list[torch.Tensor]) -> None:
        for tensor, one in zip(self.tensors, entries, strict=True):
            tensor.index_copy_(-2, send(places, tensor.device), one.to(tensor.device))


class SequenceCache:
    """One sequence's slots. Its lanes are branches of its tree, so they share the prefix's blocks."""

    def __init__(self, store: Store, prompt_tokens: int = 0) -> None:
        self.store, self.prompt_tokens = store, prompt_tokens
        self.tree = TokenTree()
        self.blocks: list[int] = []
        self._aside: Any = None  # the entries past `blocks`, while it waits for its turn

    def __len__(self) -> int:
        return len(self.tree)

    def places(self, first: int = 0, end: int | None = None) -> np.ndarray:
        """Where in the store these slots are."""
        size = self.store.block_size
        slots = np.arange(first, len(self) if end is None else end)
        return np.array(self.blocks, np.int64)[slots // size] * size + slots % size

    @property
    def start(self) -> int | None:
        """Its first place, if it lies in one piece."""
        first = self.blocks[0]
        in_one_piece = self.blocks == list(range(first, first + len(self.blocks)))
        return first * self.store.block_size if in_one_piece else None

    def append(self, parents: Sequence[int]) -> None:
        self.tree.append(parents)
        self._fit()

    def truncate(self, length: int) -> None:
        """Roll back to the first `length` slots. With 0 it holds no block."""
        self.tree.truncate(length)
        self._fit()

    def cut_to_path(self, slot: int) -> list[tuple[int, int]]:
        """For `keep_paths`. It returns from where to where the entries past the shared prefix must move."""
        path = self.tree.path(slot)
        places = self.places(path.shared).tolist()
        self.tree.truncate(path.shared)
        self.append(range(path.shared - 1, path.length - 1))
        return [(places[slot - path.shared], place) for slot, place in zip(path.branch, places, strict=False)]

    def start_with(self, blocks: list[int]) -> None:
        """Share these full blocks as its first slots. It must not be rolled back into them."""
        self.blocks = self.store.share(blocks)
        self.tree.append(range(-1, len(blocks) * self.store.block_size - 1))

    def fork(self) -> Self:
        """A copy that shares the full blocks, and so must not be rolled back into them. It is set aside."""
        copy, full = type(self)(self.store, self.prompt_tokens), len(self) // self.store.block_size
        copy.tree.append(self.tree.parents)
        copy.blocks = self.store.share(self.blocks[:full])
        copy._aside = self.store.read(self.places(full * self.store.block_size), to_host=True)
        return copy

    def set_aside(self) -> None:
        """Move what it does not share to the host's memory, where that helps the others."""
        if self.store.sets_aside and self._aside is None:
            shared = sum(self.store.holders[block] > 1 for block in self.blocks)
            self._aside = self.store.read(self.places(shared * self.store.block_size), to_host=True)
            self.store.give_back(self.blocks[shared:])
            del self.blocks[shared:]

    def put_back(self) -> None:
        if self._aside is not None:
            first = len(self.blocks) * self.store.block_size
            entries, self._aside = self._aside, None
            self._fit()
            self.store.write(self.places(first), entries)

    def resize_for_timing(self, length: int) -> None:
        """Become a text of any length without reading it. Its entries are stale, which costs the same."""
        self.tree.truncate(min(length, self.tree.spine))
        self.append(range(len(self) - 1, length - 1))

    def _fit(self) -> None:
        needed = -(-len(self) // self.store.block_size)
        self.store.give_back(self.blocks[needed:])
        del self.blocks[needed:]
        self.blocks += [self.store.take() for _ in range(needed - len(self.blocks))]


def keep_paths(tips: Sequence[tuple[SequenceCache, int]]) -> None:
    """Keep only the text that ends at each cache's slot. They share a store, so one copy serves all."""
    if moves := [move for cache, slot in tips for move in cache.cut_to_path(slot)]:
        store, (sources, destinations) = tips[0][0].store, np.array(moves).T.copy()
        store.write(destinations, store.read(sources))
