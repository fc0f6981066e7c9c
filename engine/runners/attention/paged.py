"""Attention by our Triton kernel. A request reads only its own blocks, and nothing is gathered or copied.

The host cuts a pass into jobs, each some tokens of one request against a split of its keys. A lone request
with a long context is thus spread over the whole GPU, and a large batch is hardly split.
"""

from collections.abc import Sequence
from itertools import chain
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import torch
import triton

from ..base import FeedRows
from ..cuda.calls import multiprocessors, on_device, send
from ..paging import TensorStore
from ..stalls import STALLS
from . import paged_kernels as kernels
from .base import Attention, AttentionShape

# Query rows and keys of a program's tile, by the bytes of a number. float32 has no tensor cores to fill.
_TILES = {2: (64, 64), 4: (16, 32)}
_PROGRAMS_PER_MULTIPROCESSOR = 4
_MOST_SPLITS = 32
_STAGES = 3


class _Token(NamedTuple):
    place: int
    shared: int  # it sees all the slots before this one
    mask: int  # plus a slot past the spine: the entry of the plan that says whether it sees that slot
    partials: int  # its first row of partial results
    splits: int


class _Job(NamedTuple):
    first_token: int
    tokens: int
    first_key: int
    end_key: int
    split: int
    table: int  # the entry of the plan at which its request's blocks start
    spine: int


class PagedAttention(Attention):
    name = "paged"
    capturable = True

    def __init__(self, store: TensorStore, heads: AttentionShape, spare_jobs: int | None = None) -> None:
        """`spare_jobs` is the most that splitting adds to a pass. By default they fill the GPU."""
        super().__init__(store, heads)
        store.wants_low_blocks = False
        rows, self._tile_keys = _TILES[heads.dtype.itemsize]
        self._tile_rows = max(rows, triton.next_power_of_2(heads.group))
        self._tile_tokens = self._tile_rows // heads.group
        programs = _PROGRAMS_PER_MULTIPROCESSOR * multiprocessors(heads.device)
        self._spare_jobs = spare_jobs or ceil(programs / heads.kv_heads)
        self._header = torch.zeros(5, dtype=torch.int64, device=heads.device)  # a pass of no tokens
        triton.knobs.runtime.jit_post_compile_hook = _count_compilation

    def plan(self, batch: Sequence[FeedRows]) -> None:
        tiles = [
            (number, first, min(first + self._tile_tokens, rows.end))
            for number, rows in enumerate(batch)
            for first in range(rows.first, rows.end, self._tile_tokens)
        ]
        even_share = ceil(sum(end for *_, end in tiles) / self._spare_jobs)
        starts = [self._split(end, even_share) for *_, end in tiles]
        tokens, jobs, tables = list[_Token](), list[_Job](), list[int]()
        at = len(_Token._fields) * sum(rows.size for rows in batch) + len(_Job._fields) * sum(
            map(len, starts)
        )
        views = []
        for rows in batch:
            views.append(_View.of(rows, at + len(tables)))
            tables += rows.cache.blocks + views[-1].tree_mask
        partials, block_size = 0, self.store.block_size
        for (number, first, end), own in zip(tiles, starts, strict=True):
            view, rows = views[number], batch[number]
            for split, start in enumerate(own):
                keys = start, min(start + own.step, end)
                jobs.append(_Job(len(tokens), end - first, *keys, split, view.table, view.spine))
            for slot in range(first, end):
                place = rows.cache.blocks[slot // block_size] * block_size + slot % block_size
                tokens.append(_Token(place, *view.sights[slot - rows.first], partials, len(own)))
                partials += len(own)
        self._plan = send(np.fromiter(chain(*tokens, *jobs, tables), np.int32), self.heads.device)
        header = self.cache.data_ptr(), self.store.capacity, self._plan.data_ptr(), len(tokens), len(jobs)
        self._header.copy_(send(header, self.heads.device))

    def attend(self, layer: int, qkv: torch.Tensor) -> torch.Tensor:
        """Rows past the planned tokens are padding. They store nothing, and get zeros."""
        _, heads, kv_heads, size, _, device = self.heads
        width, header, qkv = len(qkv), self._header, qkv.contiguous()
        rows = width + self._spare_jobs * min(width, self._tile_tokens)
        partials = qkv.new_empty((rows, heads, size), dtype=torch.float32)
        results = partials, partials.new_empty((rows, heads))
        attended, shape = qkv.new_empty((width, heads * size)), (heads, kv_heads, size)
        tile = self.store.block_size, self._tile_rows, self._tile_keys
        with on_device(device):
            launch(kernels.store, (width, kv_heads), header, qkv, layer, *shape, num_warps=1)
            grid = kv_heads, width + self._spare_jobs
            launch(
                kernels.attend_split, grid, header, qkv, *results, layer, *shape, *tile, num_stages=_STAGES
            )
            launch(kernels.join_splits, (width, heads), header, *results, attended, heads, size, _MOST_SPLITS)
        return attended

    def _split(self, keys: int, even_share: int) -> range:
        """The first key of each split. They are whole tiles, and nearly equal."""
        splits = min(ceil(keys / even_share), _MOST_SPLITS)
        return range(0, keys, ceil(keys / (splits * self._tile_keys)) * self._tile_keys)


class _View(NamedTuple):
    """What the tokens of one request see. Only slots past the spine need a mask, so most have none."""

    table: int
    spine: int
    sights: list[tuple[int, int]]  # each token's `shared` and `mask`
    tree_mask: list[int]  # [tokens, slots past the spine]. It follows the blocks in the plan

    @classmethod
    def of(cls, rows: FeedRows, table: int) -> "_View":
        tree, slots = rows.cache.tree, range(rows.first, rows.end)
        if tree.spine >= rows.end:
            return cls(table, rows.end, [(slot + 1, 0) for slot in slots], [])
        width, sights = rows.end - tree.spine, []
        mask = [0] * (rows.size * width)
        for row, (shared, branch) in enumerate(map(tree.path, slots)):
            offset = row * width - tree.spine
            sights.append((shared, table + len(rows.cache.blocks) + offset))
            for slot in branch:
                mask[offset + slot] = 1
        return cls(table, tree.spine, sights, mask)


def launch(kernel: Any, grid: tuple[int, int], *arguments: Any, **options: int) -> None:
    kernel[grid](*arguments, **options)


def _count_compilation(**details: Any) -> None:
    STALLS["compilations"] += 1
