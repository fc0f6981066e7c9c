"""Attention over each sequence's tree of slots, as two matrix products that its rows and grouped heads share.

A hidden slot gets weight 0, which adds nothing, so a row's result does not depend on what shares the pass.
"""

from typing import NamedTuple

import numba
import numpy as np

from .jit import jit, jit_in_place
from .linear import bfloat16_bits, place
from .tiles import ENTRY_BYTES, PANEL, block_tile, entry_pointer, paged_tile, tile_count, tile_rows


class PassRows(NamedTuple):
    """Where the tokens of a pass stand."""

    sequences: np.ndarray  # [sequences, 4]: the first row, the rows, the first slot, the start in `blocks`
    blocks: np.ndarray  # the addresses of each sequence's blocks, as `BlockStore` lays them out, and a spare
    cos: np.ndarray  # [rows, head size]
    sin: np.ndarray
    paths: np.ndarray  # [rows, 3]: the leading slots that a row sees, and its start and end in `branches`
    branches: np.ndarray  # the other slots that it sees, in rising order


@jit
def exp(value: np.float32) -> np.float32:
    """exp to float32 precision, as plain arithmetic: a call to the C library would stop vectorization."""
    value = min(max(value, np.float32(-87)), np.float32(88))
    power = np.floor(value * np.float32(1.442695041) + np.float32(0.5))
    rest = value - power * np.float32(0.693147181)  # within ±ln(2) / 2, where Taylor's series is quick
    series = np.float32(1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = series * rest + np.float32(coefficient)
    return series * np.int32((np.int32(power) + 127) << 23).view(np.float32)


def attend(
    projected: np.ndarray,
    layer: int,
    kv_heads: int,
    sequences: np.ndarray,
    blocks: np.ndarray,
    cos: np.ndarray,
    sin: np.ndarray,
    paths: np.ndarray,
    branches: np.ndarray,
    result: np.ndarray,
) -> None:
    """A kernel for one layer. `projected` holds each row's queries, keys and values, head after head.

    The fields of `PassRows` come one by one, because numba cannot share a tuple of arrays among threads.
    """
    # Heads are the outer order, so that each thread gets a share of every sequence, however long.
    for job in numba.prange(kv_heads * len(sequences)):
        head, sequence = divmod(np.int64(job), len(sequences))
        rows = PassRows(sequences, blocks, cos, sin, paths, branches)
        _attend_group(projected, layer, kv_heads, head, sequence, rows, result)


@jit
def _attend_group(
    projected: np.ndarray,
    layer: int,
    kv_heads: int,
    head: int,
    sequence: int,
    rows: PassRows,
    result: np.ndarray,
) -> None:
    """One sequence's key-value head, with the query heads that share it."""
    first_row, count, first_slot, first_block = rows.sequences[sequence]
    blocks, size, end = rows.blocks[first_block:], rows.cos.shape[1], first_slot + count
    query_heads, value_panels = result.shape[1] // size, -(-size // PANEL)
    group, own = query_heads // kv_heads, slice(first_row, first_row + count)
    offset = ENTRY_BYTES * (layer * kv_heads + head) * (size + value_panels * PANEL) * PANEL

    queries, keys = np.empty((count * group, size), np.float32), np.empty((count, size), np.float32)
    _rotate(projected[own], head * group * size, rows.cos[own], rows.sin[own], queries)
    _rotate(projected[own], (query_heads + head) * size, rows.cos[own], rows.sin[own], keys)
    _store(keys, projected[own], (query_heads + kv_heads + head) * size, blocks, offset, first_slot)
    scores = _scores(queries, blocks, offset, -(-end // PANEL))
    _softmaxes(scores, rows.paths[own], rows.branches, np.float32(size**-0.5))
    mixed = _mixed(scores, end, blocks, offset + ENTRY_BYTES * size * PANEL, value_panels)
    _put_heads(mixed, size, result[own], head * group * size)


@jit_in_place
def _rotate(projected: np.ndarray, column: int, cos: np.ndarray, sin: np.ndarray, result: np.ndarray) -> None:
    """Each row's heads from `column` on. `result` has a row for each of them."""
    heads, size = len(result) // len(projected), result.shape[1]
    for row in range(len(projected)):
        for head in range(heads):
            lower, lower_result = projected[row, column + head * size :], result[row * heads + head]
            upper, upper_result = lower[size // 2 :], lower_result[size // 2 :]
            for index in range(size // 2):
                low, high = lower[index], upper[index]
                lower_result[index] = low * cos[row, index] - high * sin[row, index]
                upper_result[index] = high * cos[row, index] + low * sin[row, index]


@jit_in_place
def _store(
    keys: np.ndarray, projected: np.ndarray, column: int, blocks: np.ndarray, offset: int, first_slot: int
) -> None:
    """The keys, and the values at `column` of the same rows."""
    size = keys.shape[1]
    for row in range(len(keys)):
        block, slot = divmod(first_slot + row, PANEL)
        entries = entry_pointer(blocks[block] + offset)
        for index in range(size):
            entries[index * PANEL + slot] = _entry(keys[row, index])
        for first in range(0, size, PANEL):
            values, start = projected[row, column + first :], (size + first + slot) * PANEL
            for index in range(min(PANEL, size - first)):
                entries[start + index] = _entry(values[index])


@jit_in_place
def _put_heads(mixed: np.ndarray, size: int, result: np.ndarray, column: int) -> None:
    heads = len(mixed) // len(result)
    for row in range(len(result)):
        for head in range(heads):
            source, destination = mixed[row * heads + head], result[row, column + head * size :]
            for index in range(size):
                destination[index] = source[index]


@jit
def _entry(value: np.float32) -> np.uint32:
    return np.uint32(bfloat16_bits(value)) if ENTRY_BYTES == 2 else np.float32(value).view(np.uint32)


@jit
def _scores(queries: np.ndarray, blocks: np.ndarray, offset: int, count: int) -> np.ndarray:
    """The queries times the keys of the first `count` blocks."""
    (rows, size), result = queries.shape, np.empty((len(queries), count * PANEL), np.float32)
    for block in range(count):
        keys = blocks[block] + offset
        # The values that follow a block's keys are needed next, so they are fetched meanwhile.
        arguments = size, keys, keys + ENTRY_BYTES * size * PANEL
        for tile in range(tile_count(rows)):
            row, height = tile_rows(rows, tile)
            block_tile(height, place(queries, row, 0), place(result, row, block * PANEL), arguments)
    return result


@jit
def _mixed(weights: np.ndarray, slots: int, blocks: np.ndarray, offset: int, panels: int) -> np.ndarray:
    """The weights times the values of the first `slots` slots."""
    rows, result = len(weights), np.empty((len(weights), panels * PANEL), np.float32)
    for panel in range(panels):
        arguments = slots, np.int64(blocks.ctypes.data), offset + ENTRY_BYTES * panel * PANEL * PANEL
        for tile in range(tile_count(rows)):
            row, height = tile_rows(rows, tile)
            paged_tile(height, place(weights, row, 0), place(result, row, panel * PANEL), arguments)
    return result


@jit_in_place
def _softmaxes(scores: np.ndarray, paths: np.ndarray, branches: np.ndarray, scale: np.float32) -> None:
    heads = len(scores) // len(paths)
    for row in range(len(paths)):
        for head in range(heads):
            _softmax(
                scores[row * heads + head], paths[row, 0], branches[paths[row, 1] : paths[row, 2]], scale
            )


@jit_in_place
def _softmax(scores: np.ndarray, shared: int, branch: np.ndarray, scale: np.float32) -> None:
    """In place, over the visible slots. A branch closes up first, so that gaps cannot reorder the sum."""
    seen = shared + len(branch)
    for step in range(len(branch)):
        scores[shared + step] = scores[branch[step]]
    # Whole panels leave no remainder for a scalar loop. What fills them is too small to change the sum.
    weights = scores[: -(-seen // PANEL) * PANEL]
    _fill(weights[seen:], np.float32(-np.inf))
    largest, total = _largest(weights), np.float32(0)
    for index in range(len(weights)):
        weights[index] = exp((weights[index] - largest) * scale)
        total += weights[index]
    _fill(scores[seen:], np.float32(0))
    share = np.float32(1) / total
    for index in range(len(weights)):
        weights[index] *= share
    for step in range(len(branch) - 1, -1, -1):
        weight, scores[shared + step] = scores[shared + step], 0
        scores[branch[step]] = weight


@jit_in_place
def _fill(values: np.ndarray, value: np.float32) -> None:
    for index in range(len(values)):
        values[index] = value


@jit_in_place
def _largest(values: np.ndarray) -> np.float32:
    """Through integers, whose maximum vectorizes."""
    bits, largest = values.view(np.int32), np.int32(-(2**31))
    for index in range(len(bits)):
        largest = max(largest, _ordered(bits[index]))
    return np.int32(_ordered(largest)).view(np.float32)


@jit
def _ordered(bits: np.int32) -> np.int32:
    """A float's bits as an integer that sorts as the float does, and back again."""
    return np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF))
