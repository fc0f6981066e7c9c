"""Attention over each sequence's tree of slots, as two matrix products that its rows and grouped heads share.

A hidden slot gets weight 0, which adds nothing, so a row's result does not depend on what shares the pass.
"""

from typing import NamedTuple

import numba
import numpy as np

from .jit import jit
from .linear import place
from .tiles import PANEL, float32_tile, float_pointer, paged_tile, tile_count, tile_rows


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
    blocks, size = rows.blocks[first_block:], rows.cos.shape[1]
    query_heads, value_panels = result.shape[1] // size, -(-size // PANEL)
    group, floats = query_heads // kv_heads, (size + value_panels * PANEL) * PANEL
    offset = 4 * (layer * kv_heads + head) * floats

    queries, key = np.empty((count * group, size), np.float32), np.empty(size, np.float32)
    for own in range(count):
        row, slot = first_row + own, first_slot + own
        for member in range(group):
            _rotate(
                projected[row, (head * group + member) * size :], rows, row, queries[own * group + member]
            )
        _rotate(projected[row, (query_heads + head) * size :], rows, row, key)
        value = projected[row, (query_heads + kv_heads + head) * size :]
        entries = numba.carray(float_pointer(blocks[slot // PANEL] + offset), floats)
        for index in range(size):
            entries[index * PANEL + slot % PANEL] = key[index]
            entries[(size + index // PANEL * PANEL + slot % PANEL) * PANEL + index % PANEL] = value[index]

    end, scale = first_slot + count, np.float32(size**-0.5)
    scores = _scores(queries, blocks, offset, -(-end // PANEL))
    for own in range(count):
        shared, start, stop = rows.paths[first_row + own]
        for member in range(group):
            _softmax(scores[own * group + member], shared, rows.branches[start:stop], scale)
    mixed = _mixed(scores, end, blocks, offset + 4 * size * PANEL, value_panels)
    for own in range(count):
        for member in range(group):
            source = mixed[own * group + member]
            destination = result[first_row + own, (head * group + member) * size :]
            for index in range(size):
                destination[index] = source[index]


@jit
def _rotate(vector: np.ndarray, rows: PassRows, row: int, result: np.ndarray) -> None:
    half = len(result) // 2
    cos, sin, upper, upper_result = rows.cos[row], rows.sin[row], vector[half:], result[half:]
    for index in range(half):
        low, high = vector[index], upper[index]
        result[index] = low * cos[index] - high * sin[index]
        upper_result[index] = high * cos[index] + low * sin[index]


@jit
def _scores(queries: np.ndarray, blocks: np.ndarray, offset: int, count: int) -> np.ndarray:
    """The queries times the keys of the first `count` blocks."""
    (rows, size), result = queries.shape, np.empty((len(queries), count * PANEL), np.float32)
    for block in range(count):
        keys = blocks[block] + offset
        # The values that follow a block's keys are needed next, so they are fetched meanwhile.
        arguments = size, keys, keys + 4 * size * PANEL
        for tile in range(tile_count(rows)):
            row, height = tile_rows(rows, tile)
            float32_tile(height, place(queries, row, 0), place(result, row, block * PANEL), arguments)
    return result


@jit
def _mixed(weights: np.ndarray, slots: int, blocks: np.ndarray, offset: int, panels: int) -> np.ndarray:
    """The weights times the values of the first `slots` slots."""
    rows, result = len(weights), np.empty((len(weights), panels * PANEL), np.float32)
    for panel in range(panels):
        arguments = slots, np.int64(blocks.ctypes.data), offset + 4 * panel * PANEL * PANEL
        for tile in range(tile_count(rows)):
            row, height = tile_rows(rows, tile)
            paged_tile(height, place(weights, row, 0), place(result, row, panel * PANEL), arguments)
    return result


@jit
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


@jit
def _fill(values: np.ndarray, value: np.float32) -> None:
    for index in range(len(values)):
        values[index] = value


@jit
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
