"""Weights in the order and the form in which the matrix product reads them.

A narrow pass takes as long as reading its weights does. Where decoding is free, a bfloat16 weight is
therefore coded in 12 bits, without loss. Its low byte stays. Its high byte, the sign and most of the
exponent, becomes an index into a table: 0, and its panel's 15 commonest others. A weight outside the table,
about 1 in 3,000, is stored as 0 and listed as an outlier.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from .jit import jit_entry
from .tiles import (
    BFLOAT16_DOTS,
    CACHE_LINE,
    CODED_INPUTS,
    CODED_TURN_BYTES,
    INPUT_MULTIPLE,
    INT8_INPUT_MULTIPLE,
    INT8_LINE_INPUTS,
    LINE_INPUTS,
    PANEL,
    STREAMS,
    VECTOR,
)

Matrices = Sequence[Sequence[torch.Tensor]]  # each comes as parts, [outputs, inputs], that are stacked
_CODES = 16


def aligned_zeros(shape: Sequence[int], dtype: type[np.generic]) -> np.ndarray:
    """One large numpy block gets huge pages. It is aligned so that no load straddles two cache lines."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.zeros(size + CACHE_LINE, np.uint8)
    return block[-block.ctypes.data % CACHE_LINE :][:size].view(dtype).reshape(shape)


class Packed(NamedTuple):
    """Matrices of one shape, in the order that `multiply` reads them."""

    streams: np.ndarray  # [matrix, stream, panel, input, output]
    depth: int  # the inputs, with any padding
    scales: np.ndarray  # [matrix, output] for int8, and empty rows for bfloat16
    tables: np.ndarray  # [matrix, panel, code]: the high bytes of coded weights, repeated to fill a register
    outlier_starts: np.ndarray  # [matrix, panel + 1], into `outliers`
    outliers: np.ndarray  # [outlier, 3]: its pair of inputs, its output in the panel, and that pair's weights


def _shape(matrices: Matrices) -> tuple[int, int, int]:
    """Their outputs, the panels that hold those, and their inputs."""
    outputs = sum(len(part) for part in matrices[0])
    return outputs, -(-outputs // PANEL), matrices[0][0].shape[1]


def _uncoded(streams: np.ndarray, depth: int, scales: np.ndarray) -> Packed:
    matrices, _, panels = streams.shape[:3]
    tables, starts = np.zeros((matrices, panels, 0), np.uint8), np.zeros((matrices, panels + 1), np.int64)
    return Packed(streams, depth, scales, tables, starts, np.zeros((0, 3), np.uint32))


def pack(matrices: Matrices) -> Packed:
    """From bfloat16. A panel is dealt to the streams in turn, so the inputs are a BFLOAT16_INPUT_MULTIPLE."""
    if BFLOAT16_DOTS:
        return _pack_coded(matrices)
    _, panels, depth = _shape(matrices)
    packed = aligned_zeros((len(matrices), STREAMS, panels, depth // STREAMS, PANEL), np.int16)
    for streams, parts in zip(packed, matrices, strict=True):
        first_output = 0
        for part in parts:
            _interleave(part.detach().contiguous().view(torch.int16).numpy(), first_output, streams)
            first_output += len(part)
    return _uncoded(packed, depth, np.zeros((len(matrices), 0), np.float32))


def pack_int8(matrices: Matrices) -> Packed:
    """As `pack`, from any dtype and rounded with a scale for each output. Inputs are padded with zeros."""
    outputs, panels, depth = _shape(matrices)
    turns = -(-depth // INT8_INPUT_MULTIPLE)
    streams = aligned_zeros((len(matrices), STREAMS, panels, turns * INT8_LINE_INPUTS, PANEL), np.int8)
    scales = np.ones((len(matrices), panels * PANEL), np.float32)
    for number, parts in enumerate(matrices):
        padding = 0, turns * INT8_INPUT_MULTIPLE - depth, 0, panels * PANEL - outputs
        weight = torch.nn.functional.pad(torch.cat(list(parts)).float(), padding)
        scale = weight.abs().amax(dim=1).clamp(min=1e-30) / 127
        rounded = weight.div_(scale[:, None]).round_().to(torch.int8)
        # An output's weights for two neighbouring inputs lie side by side.
        dealt = rounded.view(panels, PANEL, turns, STREAMS, LINE_INPUTS, 2).permute(3, 0, 2, 4, 1, 5)
        streams[number], scales[number] = dealt.reshape(streams.shape[1:]).numpy(), scale.numpy()
    return _uncoded(streams, turns * INT8_INPUT_MULTIPLE, scales)


@jit_entry
def _interleave(weight: np.ndarray, first_output: int, streams: np.ndarray) -> None:
    for row in range(len(weight)):
        panel, output = divmod(first_output + row, PANEL)
        # Word j of a panel holds output j in its low half, and output j + VECTOR in its high half.
        column = 2 * (output % VECTOR) + output // VECTOR
        for turn in range(weight.shape[1] // INPUT_MULTIPLE):
            for stream in range(STREAMS):
                for offset in range(LINE_INPUTS):
                    value = weight[row, turn * INPUT_MULTIPLE + stream * LINE_INPUTS + offset]
                    streams[stream, panel, turn * LINE_INPUTS + offset, column] = value


def _pack_coded(matrices: Matrices) -> Packed:
    outputs, panels, depth = _shape(matrices)
    count, turns = len(matrices), depth // (STREAMS * CODED_INPUTS)
    streams = aligned_zeros((count, STREAMS, panels, turns, CODED_TURN_BYTES), np.uint8)
    tables, starts = (
        aligned_zeros((count, panels, CACHE_LINE), np.uint8),
        np.zeros((count, panels + 1), np.int64),
    )
    outliers, bits = list[np.ndarray](), np.zeros((panels * PANEL, depth), np.uint16)
    for number, parts in enumerate(matrices):
        np.concatenate([part.detach().view(torch.uint16).numpy() for part in parts], out=bits[:outputs])
        counts = _high_byte_counts(bits)
        commonest = np.pad(1 + np.argsort(-counts[:, 1:], kind="stable")[:, : _CODES - 1], ((0, 0), (1, 0)))
        tables[number] = np.tile(commonest, CACHE_LINE // _CODES)
        uncovered = PANEL * depth - np.take_along_axis(counts, commonest, axis=1).sum(axis=1)
        starts[number] = sum(map(len, outliers)) + np.append(0, uncovered.cumsum())
        outliers.append(np.empty((uncovered.sum(), 3), np.uint32))
        _encode(bits, tables[number], streams[number], outliers[-1])
    return Packed(streams, depth, np.zeros((count, 0), np.float32), tables, starts, np.concatenate(outliers))


@jit_entry
def _high_byte_counts(bits: np.ndarray) -> np.ndarray:
    counts = np.zeros((len(bits) // PANEL, 256), np.int64)
    for row in range(len(bits)):
        own, weights = counts[row // PANEL], bits[row]
        for index in range(len(weights)):
            own[np.uint8(weights[index] >> 8)] += 1
    return counts


@jit_entry
def _encode(bits: np.ndarray, tables: np.ndarray, streams: np.ndarray, outliers: np.ndarray) -> None:
    """A turn has a line of low bytes for each of its two pairs of inputs, and then a line of codes."""
    codes, found = np.empty(256, np.uint8), 0
    for panel in range(len(tables)):
        codes[:] = _CODES
        for code in range(_CODES):
            codes[tables[panel, code]] = code
        for output in range(PANEL):
            # The processor pairs low with high bytes within each 16, of which it takes 8 for each half.
            half, word = divmod(output, VECTOR)
            column, weights = word // 4 * 16 + half * 8 + word % 4 * 2, bits[panel * PANEL + output]
            for step in range(len(weights) // CODED_INPUTS):
                turn, stream = divmod(step, STREAMS)
                for offset in range(CODED_INPUTS):
                    index = step * CODED_INPUTS + offset
                    weight, (pair, second) = weights[np.uint64(index)], divmod(offset, 2)
                    code, at = codes[np.uint8(weight >> 8)], np.uint64(column + second)
                    if code < _CODES:
                        streams[stream, panel, turn, np.uint64(pair * CACHE_LINE) + at] = weight & 0xFF
                        streams[stream, panel, turn, np.uint64(2 * CACHE_LINE) + at] |= code << 4 * pair
                    else:
                        outliers[found, 0], outliers[found, 1] = index // 2, output
                        outliers[found, 2], found = np.uint32(weight) << 16 * second, found + 1
