"""A linear layer with bfloat16 or int8 weights, and float32 inputs and sums.

Speculation pays only if a pass of several tokens costs about as much as a pass of one. On a CPU without
bfloat16 instructions, torch's time grows in proportion to the tokens. This kernel reads each weight
from memory once and applies it to several tokens while it is in a register. With such
instructions it is faster than torch's oneDNN too, for all but a long prefill.
"""

from typing import Any

import numba
import numpy as np
from numba.extending import overload

from .jit import jit, jit_in_place
from .packing import Packed
from .tiles import (
    BFLOAT16_DOTS,
    CACHE_LINE,
    PANEL,
    PREFETCH_BYTES,
    bfloat16_tile,
    fetch_add,
    int8_tile,
    prefetch,
    tile_count,
    tile_rows,
)

# Multiplications. In a smaller product, sharing out short runs of panels costs more than it saves.
_WORTH_BALANCING = 2**22
# Words after each row. A tall tile's rows would otherwise share a set of the first-level cache.
_PADDING = CACHE_LINE // 4 if BFLOAT16_DOTS else 0


def multiply(inputs: np.ndarray, weights: Packed, matrix: int, threads: int) -> np.ndarray:
    """A kernel for `inputs @ weight.T`, with padding after the outputs. `inputs` is contiguous."""
    if inputs.shape[1] != weights.depth:  # the tiles read raw memory
        raise ValueError("the inputs do not fit the weights")
    # numba cannot share a tuple of arrays among threads.
    streams, scales, tables = weights.streams[matrix], weights.scales[matrix], weights.tables[matrix]
    starts, outliers = weights.outlier_starts[matrix], weights.outliers
    result = np.empty((len(inputs), streams.shape[1] * PANEL + _PADDING), np.float32)
    operands, row_scales = _operands(inputs, len(scales) > 0)
    taken = np.empty(1, np.int64)  # numba would wake its threads for `zeros`
    taken[0] = 0
    for _ in numba.prange(threads):
        _take_panels(operands, row_scales, streams, scales, tables, starts, outliers, threads, taken, result)
    return result


@jit
def _operands(inputs: np.ndarray, for_int8: bool) -> tuple[np.ndarray, np.ndarray]:
    """For int8 weights, each row is rounded to int16 with a scale of its own. Two then share a word."""
    scales = np.empty(len(inputs) * for_int8, np.float32)
    if not for_int8:
        return _in_bfloat16(inputs) if BFLOAT16_DOTS else inputs, scales
    words = np.empty((len(inputs), inputs.shape[1] // 2 + _PADDING), np.float32)
    for row in range(len(inputs)):
        source, rounded, largest, total = inputs[row], words[row].view(np.int16), np.int32(0), np.float32(0)
        bits = source.view(np.int32)  # which order magnitudes as floats do, and whose maximum vectorizes
        for index in range(len(source)):
            largest = max(largest, np.int32(bits[index] & 0x7FFFFFFF))
            total += abs(source[index])
        # The first term keeps each input within int16, and the second any sum of products within int32.
        scales[row] = np.int32(largest).view(np.float32) / 32_000 + total / 2**24 + 1e-30
        inverse = np.float32(1) / scales[row]
        for index in range(len(source)):
            rounded[index] = np.int32(np.rint(source[index] * inverse))
    return words, scales


@jit
def _in_bfloat16(inputs: np.ndarray) -> np.ndarray:
    """Two share a word."""
    words = np.empty((len(inputs), inputs.shape[1] // 2 + _PADDING), np.float32)
    for row in range(len(inputs)):
        source, rounded = inputs[row], words[row].view(np.uint16)
        for index in range(len(source)):
            rounded[index] = bfloat16_bits(source[index])
    return words


@jit
def bfloat16_bits(value: np.float32) -> np.uint16:
    """Rounded to the nearest, and to even at a tie, as torch does."""
    bits = np.float32(value).view(np.uint32)
    return np.uint16(np.uint32(bits + 0x7FFF + (bits >> 16 & 1)) >> 16)


@jit_in_place
def _take_panels(
    inputs: np.ndarray,
    row_scales: np.ndarray,
    streams: np.ndarray,
    scales: np.ndarray,
    tables: np.ndarray,
    starts: np.ndarray,
    outliers: np.ndarray,
    threads: int,
    taken: np.ndarray,
    result: np.ndarray,
) -> None:
    """Threads take ever shorter runs of panels. With equal shares, all would wait for the slowest core."""
    panels, counter = streams.shape[1], np.int64(taken.ctypes.data)
    is_shared_once = threads == 1 or streams.size * len(result) < _WORTH_BALANCING
    while True:
        if is_shared_once:
            count = -(-panels // threads)
        else:
            count = max(1, (panels - fetch_add(counter, np.int64(0))) // (2 * threads))
        first = fetch_add(counter, count)
        if first >= panels:
            return
        for index in range(first, min(panels, first + count)):
            # What a panel needs at its end is fetched at its start, or each would wait for memory.
            coding = np.int64(0), np.int64(0), np.int64(0)
            if len(scales):
                _fetch(_address(scales, index * PANEL), _address(scales, (index + 1) * PANEL))
            elif BFLOAT16_DOTS:
                start, end = starts[index], starts[index + 1]
                coding = _address(tables, index), _address(outliers, start), end - start
                _fetch(_address(outliers, start), _address(outliers, end))
                prefetch(_address(tables, index + 1))
                prefetch(_address(starts, index + 2))
            _multiply_panel(inputs, streams, coding, np.int64(index), result)
            _scale_panel(result, row_scales, scales, np.int64(index) * PANEL)


@jit_in_place
def _fetch(start: int, end: int) -> None:
    for address in range(start - start % CACHE_LINE, end, CACHE_LINE):
        prefetch(address)


@jit_in_place
def _multiply_panel(
    inputs: np.ndarray, streams: np.ndarray, coding: tuple[int, int, int], index: np.int64, result: np.ndarray
) -> None:
    rows, depth, (stream_bytes, panel_bytes) = len(inputs), inputs.shape[1] - _PADDING, streams.strides[:2]
    panel, tiles = np.int64(streams.ctypes.data) + index * panel_bytes, tile_count(rows)
    for tile in range(tiles):
        row, count = tile_rows(rows, tile)
        # Later tiles find this panel in the cache, so each tile fetches its share of the next one.
        lead = PREFETCH_BYTES if tiles == 1 else panel_bytes + tile * panel_bytes // tiles
        _tile_for(
            streams,
            count,
            place(inputs, row, 0),
            place(result, row, index * PANEL),
            (depth, panel, stream_bytes, panel + lead, -(-CACHE_LINE // tiles), *coding),
        )


def _tile_for(streams: Any, rows: Any, source: Any, destination: Any, arguments: Any) -> None:
    """The tile for these weights' dtype, which is chosen when the caller is compiled."""
    raise NotImplementedError


@overload(_tile_for, jit_options={"forceinline": True})
def _choose_tile(streams: Any, rows: Any, source: Any, destination: Any, arguments: Any) -> Any:
    tile = int8_tile if streams.dtype == numba.int8 else bfloat16_tile

    def call(streams: Any, rows: Any, source: Any, destination: Any, arguments: Any) -> None:
        tile(rows, source, destination, arguments)

    return call


@jit_in_place
def _scale_panel(result: np.ndarray, row_scales: np.ndarray, scales: np.ndarray, first: np.int64) -> None:
    for row in range(len(row_scales)):
        sums, own, of_row = result[row, first:], scales[first:], row_scales[row]
        for index in range(PANEL):
            sums[index] *= own[index] * of_row


@jit_in_place
def place(matrix: np.ndarray, row: int, column: int) -> tuple[np.int64, int]:
    """The address of a float32 matrix's entry, and the bytes from row to row."""
    return _address(matrix, row) + 4 * column, matrix.strides[0]


@jit_in_place
def _address(matrix: np.ndarray, row: int) -> np.int64:
    return np.int64(matrix.ctypes.data) + row * matrix.strides[0]
