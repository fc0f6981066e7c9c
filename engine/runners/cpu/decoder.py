"""A Llama decoder's layers as one compiled function, on float32 activations.

Each row is computed on its own and in a fixed order, so results do not depend on what shares the pass.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from .attention import PassRows, attend, exp
from .jit import jit, jit_entry
from .linear import multiply
from .packing import Packed


class Weights(NamedTuple):
    """Every array is indexed by layer first. Projections that share an input are fused and packed."""

    attention_norm: np.ndarray
    qkv: Packed
    qkv_bias: np.ndarray
    attention_out: Packed
    mlp_norm: np.ndarray
    gate_and_up: Packed
    down: Packed
    final_norm: np.ndarray  # not by layer


class Shape(NamedTuple):
    attention_size: int  # of all query heads together
    kv_heads: int
    mlp_size: int
    norm_epsilon: float
    threads: int = 1


@jit
def _rms_norm(hidden: np.ndarray, weight: np.ndarray, epsilon: float, result: np.ndarray) -> None:
    rows, width = hidden.shape
    for row in range(rows):
        squares = np.float32(0)
        for index in range(width):
            squares += hidden[row, index] * hidden[row, index]
        scale = np.float32(1 / np.sqrt(squares / width + epsilon))
        for index in range(width):
            result[row, index] = hidden[row, index] * scale * weight[index]


@jit
def _add(total: np.ndarray, addend: np.ndarray, width: int) -> None:
    """Add the first `width` columns of `addend`, which has one row or as many as `total`."""
    for row in range(len(total)):
        source, destination = addend[row % len(addend)], total[row]
        for index in range(width):
            destination[index] += source[index]


@jit
def _take(matrix: np.ndarray, rows: np.ndarray, result: np.ndarray) -> np.ndarray:
    """The first rows of `result`, filled with these rising rows. It may be `matrix` itself."""
    for row in range(len(rows)):
        source, destination = matrix[rows[row]], result[row]
        for index in range(len(source)):
            destination[index] = source[index]
    return result[: len(rows)]


@jit
def _gated_silu(gate_and_up: np.ndarray, result: np.ndarray) -> None:
    rows, width = result.shape
    for row in range(rows):
        gates, ups = gate_and_up[row], gate_and_up[row, width:]
        for index in range(width):
            result[row, index] = gates[index] / (np.float32(1) + exp(-gates[index])) * ups[index]


# Kernels that are kept on disk can reach others only by a global name.
_multiply, _multiply_threaded = jit(multiply), jit(multiply, threaded=True)
_attend, _attend_threaded = jit(attend), jit(attend, threaded=True)


@cache
def compile_decoder(threaded: bool) -> tuple[Any, Any]:
    """The decoder and the matrix product."""

    def linear(inputs: np.ndarray, weights: Packed, threads: int) -> np.ndarray:
        if threaded:
            return _multiply_threaded(inputs, weights, np.int64(0), threads)
        return _multiply(inputs, weights, np.int64(0), threads)

    def decode(
        hidden: np.ndarray,
        weights: Weights,
        shape: Shape,
        rows: PassRows,
        wanted: np.ndarray,
        states: np.ndarray,
    ) -> None:
        """Run every layer. `states` gets the `wanted` rows' last hidden states, the final one normalized."""
        if threaded:
            product, attention = _multiply_threaded, _attend_threaded
        else:
            product, attention = _multiply, _attend
        (count, width), layers, epsilon = hidden.shape, len(weights.mlp_norm), shape.norm_epsilon
        normed = np.empty((count, width), np.float32)
        attended = np.empty((count, shape.attention_size), np.float32)
        gated = np.empty((count, shape.mlp_size), np.float32)
        sequences, blocks, cos, sin, paths, branches = rows
        threads = shape.threads
        qkv, out, up, down = weights.qkv, weights.attention_out, weights.gate_and_up, weights.down
        for layer in range(layers):
            state = layer - layers + len(states) - 1
            if state >= 0:
                _take(hidden, wanted, states[state])
            _rms_norm(hidden, weights.attention_norm[layer], epsilon, normed)
            projected = product(normed, qkv, layer, threads)
            _add(projected, weights.qkv_bias[layer : layer + 1], weights.qkv_bias.shape[1])
            attention(
                projected, layer, shape.kv_heads, sequences, blocks, cos, sin, paths, branches, attended
            )
            if layer == layers - 1:  # the other rows have now left all that they owe the cache
                if not len(wanted):
                    return
                hidden, attended = _take(hidden, wanted, hidden), _take(attended, wanted, attended)
                normed, gated = normed[: len(wanted)], gated[: len(wanted)]
            _add(hidden, product(attended, out, layer, threads), width)
            _rms_norm(hidden, weights.mlp_norm[layer], epsilon, normed)
            _gated_silu(product(normed, up, layer, threads), gated)
            _add(hidden, product(gated, down, layer, threads), width)
        _rms_norm(hidden, weights.final_norm, epsilon, states[-1])

    variant = "threaded" if threaded else "serial"
    return jit_entry(decode, variant), jit_entry(linear, variant)
