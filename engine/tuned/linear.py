"""A linear layer with bfloat16 weights and float32 activations, for passes of a few tokens.

Speculation pays only if a pass of several tokens costs about as much as a pass of one. On a CPU without
bfloat16 instructions, torch's time grows in proportion to the tokens. This kernel reads each weight
from memory once and applies it to several tokens while it is in a register.

Each output is summed in the same order whatever the number of tokens, so verifying a token in a wide
pass gives the very logits that `ar` gets.
"""

import math
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from .jit import jit

_VECTOR = 8  # floats in an AVX2 register; LLVM maps this to other instruction sets
_PANEL = 2 * _VECTOR  # outputs computed together: one load of bfloat16 weights
_TILE_ROWS = 6  # 12 accumulators, which leaves 4 of AVX2's 16 registers for operands
_CACHE_LINE = 64
_PREFETCH_BYTES = 2048

_I32, _I64, _F32 = ir.IntType(32), ir.IntType(64), ir.FloatType()
_FLOATS, _WORDS = ir.VectorType(_F32, _VECTOR), ir.VectorType(_I32, _VECTOR)


def pack(matrices: Sequence[Sequence[torch.Tensor]]) -> np.ndarray:
    """[matrix, panel, input, 16]: weights in the order that `multiply` reads them.

    Each matrix comes as parts, [outputs, inputs] each, that are stacked. Inputs must be even in number.
    """
    outputs, depth = sum(len(part) for part in matrices[0]), matrices[0][0].shape[1]
    shape = (len(matrices), -(-outputs // _PANEL), depth, _PANEL)
    # One large numpy block gets huge pages. It is aligned so that no load straddles two cache lines.
    block = np.zeros(2 * math.prod(shape) + _CACHE_LINE, np.uint8)
    packed = block[-block.ctypes.data % _CACHE_LINE :][: 2 * math.prod(shape)].view(np.int16).reshape(shape)
    for panels, parts in zip(packed, matrices, strict=True):
        first_output = 0
        for part in parts:
            _interleave(part.detach().contiguous().view(torch.int16).numpy(), first_output, panels)
            first_output += len(part)
    return packed


@jit
def _interleave(weight: np.ndarray, first_output: int, panels: np.ndarray) -> None:
    for row in range(len(weight)):
        panel, output = divmod(first_output + row, _PANEL)
        # Word j of a panel holds output j in its low half and output j + 8 in its high half.
        column = 2 * (output % _VECTOR) + output // _VECTOR
        for index in range(weight.shape[1]):
            panels[panel, index, column] = weight[row, index]


def _emit_tile(builder: Any, rows: int, *arguments: Any) -> None:
    """Emit the inner loop: `rows` tokens times one panel. Addresses come as integers."""
    inputs, panel, result, depth, result_stride, prefetch_from, prefetch_step = arguments
    inputs, result = (builder.inttoptr(address, _F32.as_pointer()) for address in (inputs, result))
    panel = builder.inttoptr(panel, _WORDS.as_pointer())
    byte_pointer = ir.IntType(8).as_pointer()
    multiply_add = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(_FLOATS, [_FLOATS] * 3), f"llvm.fmuladd.v{_VECTOR}f32"
    )
    prefetch = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(ir.VoidType(), [byte_pointer, _I32, _I32, _I32]), "llvm.prefetch.p0"
    )
    zeros = _FLOATS([0.0] * _VECTOR)
    sums = [[cgutils.alloca_once_value(builder, zeros) for _ in range(2)] for _ in range(rows)]

    # Each turn takes two inputs, which is one cache line of weights.
    with cgutils.for_range(builder, builder.udiv(depth, _I64(2))) as loop:
        upcoming = builder.add(prefetch_from, builder.mul(loop.index, prefetch_step))
        builder.call(prefetch, [builder.inttoptr(upcoming, byte_pointer), _I32(0), _I32(3), _I32(1)])
        for offset in range(2):
            index = builder.add(builder.mul(loop.index, _I64(2)), _I64(offset))
            words = builder.load(builder.gep(panel, [index]), align=2)
            # A bfloat16 is the upper half of a float32, so widening is a shift or a mask.
            low = builder.shl(words, _WORDS([16] * _VECTOR))
            high = builder.and_(words, _WORDS([-(1 << 16)] * _VECTOR))
            weights = [builder.bitcast(half, _FLOATS) for half in (low, high)]
            for row in range(rows):
                value = builder.load(builder.gep(inputs, [builder.add(index, builder.mul(depth, _I64(row)))]))
                first = builder.insert_element(_FLOATS(None), value, _I32(0))
                spread = builder.shuffle_vector(first, _FLOATS(None), _WORDS([0] * _VECTOR))
                for weight, total in zip(weights, sums[row], strict=True):
                    builder.store(builder.call(multiply_add, [spread, weight, builder.load(total)]), total)

    for row in range(rows):
        for half, total in enumerate(sums[row]):
            index = builder.add(builder.mul(result_stride, _I64(row)), _I64(half * _VECTOR))
            destination = builder.bitcast(builder.gep(result, [index]), _FLOATS.as_pointer())
            builder.store(builder.load(total), destination, align=4)


@intrinsic
def _tile(
    typing_context: Any,
    rows: Any,
    inputs: Any,
    panel: Any,
    result: Any,
    depth: Any,
    result_stride: Any,
    prefetch_from: Any,
    prefetch_step: Any,
) -> Any:
    """The accumulators must stay in registers, so there is one copy of the loop for each row count."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for count in range(1, _TILE_ROWS + 1):
            with builder.if_then(builder.icmp_signed("==", arguments[0], _I64(count))):
                _emit_tile(builder, count, *arguments[1:])

    return numba.void(*[numba.int64] * 8), generate


def multiply(inputs: np.ndarray, panels: np.ndarray) -> np.ndarray:
    """A kernel for `inputs @ weight.T`, with the outputs padded to whole panels. `inputs` is contiguous."""
    rows, depth = inputs.shape
    if depth != panels.shape[1]:  # the tiles read raw memory
        raise ValueError("the inputs do not fit the weights")
    result = np.empty((rows, len(panels) * _PANEL), np.float32)
    panel_bytes = panels.strides[0]
    tiles = -(-rows // _TILE_ROWS)
    for index in numba.prange(len(panels)):
        panel = panels[index].ctypes.data
        row = 0
        for tile in range(tiles):
            count = -(-(rows - row) // (tiles - tile))
            # Later tiles find this panel in the cache, so each tile fetches its share of the next one.
            lead = _PREFETCH_BYTES if tiles == 1 else panel_bytes + tile * panel_bytes // tiles
            _tile(
                count,
                inputs[row].ctypes.data,
                panel,
                result[row, index * _PANEL :].ctypes.data,
                depth,
                result.shape[1],
                np.int64(panel) + lead,
                -(-_CACHE_LINE // tiles),
            )
            row += count
    return result
