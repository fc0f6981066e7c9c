"""A Llama decoder's layers as one compiled function, on float32 activations.

Each row is computed on its own and in a fixed order, so results do not depend on what shares the pass.
"""

from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np

from .jit import jit
from .linear import multiply


class Weights(NamedTuple):
    """Every array is indexed by layer first. Projections that share an input are fused and packed."""

    attention_norm: np.ndarray
    qkv: np.ndarray
    qkv_bias: np.ndarray
    attention_out: np.ndarray
    mlp_norm: np.ndarray
    gate_and_up: np.ndarray
    down: np.ndarray
    final_norm: np.ndarray  # not by layer


class Rows(NamedTuple):
    """Where the tokens of a pass stand."""

    first_slot: int
    cos: np.ndarray  # [rows, head size]
    sin: np.ndarray
    visible_slots: np.ndarray  # every row's slots, one row after another
    row_starts: np.ndarray  # [rows + 1], into `visible_slots`


class Shape(NamedTuple):
    query_heads: int
    kv_heads: int
    head_size: int
    mlp_size: int
    norm_epsilon: float


@jit
def _exp(value: np.float32) -> np.float32:
    """exp to float32 precision, as plain arithmetic: a call to the C library would stop vectorization."""
    value = min(max(value, np.float32(-87)), np.float32(88))
    power = np.floor(value * np.float32(1.442695041) + np.float32(0.5))
    rest = value - power * np.float32(0.693147181)  # within ±ln(2) / 2, where Taylor's series is quick
    series = np.float32(1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = series * rest + np.float32(coefficient)
    return series * np.int32((np.int32(power) + 127) << 23).view(np.float32)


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
def _gated_silu(gate_and_up: np.ndarray, result: np.ndarray) -> None:
    rows, width = result.shape
    for row in range(rows):
        gates, ups = gate_and_up[row], gate_and_up[row, width:]
        for index in range(width):
            result[row, index] = gates[index] / (np.float32(1) + _exp(-gates[index])) * ups[index]


@jit
def _rotate_and_cache(projected: np.ndarray, rows: Rows, query_heads: int, kv: np.ndarray) -> None:
    """`projected` holds each row's queries, keys and values, head after head."""
    _, kv_heads, _, size = kv.shape
    half = size // 2
    for row in range(len(projected)):
        cos, sin = rows.cos[row], rows.sin[row]
        for head in range(query_heads + 2 * kv_heads):
            vector = projected[row, head * size :]
            if head < query_heads + kv_heads:
                for index in range(half):
                    low, high = vector[index], vector[half + index]
                    vector[index] = low * cos[index] - high * sin[index]
                    vector[half + index] = high * cos[index] + low * sin[index]
            if head >= query_heads:
                kind, kv_head = divmod(head - query_heads, kv_heads)
                for index in range(size):
                    kv[kind, kv_head, rows.first_slot + row, index] = vector[index]


@cache
def compile_decoder(shape: Shape, threaded: bool) -> tuple[Any, Any]:
    """The decoder and the matrix product. The shape is compiled in, so that loops over a head unroll."""
    query_heads, kv_heads, size, mlp_size, epsilon = shape
    scale = np.float32(size**-0.5)
    linear = jit(multiply, threaded)

    @jit
    def attend_head(query: np.ndarray, keys: np.ndarray, values: np.ndarray, slots: np.ndarray) -> np.ndarray:
        scores = np.empty(len(slots), np.float32)
        largest = np.float32(-np.inf)
        for seen in range(len(slots)):
            score = np.float32(0)
            for index in range(size):
                score += query[index] * keys[slots[seen], index]
            scores[seen] = score
            largest = max(largest, score)
        total = np.float32(0)
        for seen in range(len(slots)):
            scores[seen] = _exp((scores[seen] - largest) * scale)
            total += scores[seen]
        mixed = np.zeros(size, np.float32)
        for seen in range(len(slots)):
            share, slot = scores[seen] / total, slots[seen]
            for index in range(size):
                mixed[index] += share * values[slot, index]
        return mixed

    def attend_all(projected: np.ndarray, kv: np.ndarray, slots: Any, starts: Any, result: Any) -> None:
        for counter in numba.prange(query_heads):
            head = np.int64(counter)
            kv_head = head // (query_heads // kv_heads)
            for row in range(len(projected)):
                visible = slots[starts[row] : starts[row + 1]]
                mixed = attend_head(projected[row, head * size :], kv[0, kv_head], kv[1, kv_head], visible)
                for index in range(size):
                    result[row, head * size + index] = mixed[index]

    attend = jit(attend_all, threaded)

    @jit
    def decode(hidden: np.ndarray, weights: Weights, kv: np.ndarray, rows: Rows, states: np.ndarray) -> None:
        """Run every layer. `states` gets the last hidden states, the final one normalized."""
        count, width = hidden.shape
        normed = np.empty((count, width), np.float32)
        attended = np.empty((count, query_heads * size), np.float32)
        gated = np.empty((count, mlp_size), np.float32)
        for layer in range(len(kv)):
            state = layer - len(kv) + len(states) - 1
            if state >= 0:
                _add(states[state], hidden, width)
            _rms_norm(hidden, weights.attention_norm[layer], epsilon, normed)
            projected = linear(normed, weights.qkv[layer])
            _add(projected, weights.qkv_bias[layer : layer + 1], weights.qkv_bias.shape[1])
            _rotate_and_cache(projected, rows, query_heads, kv[layer])
            attend(projected, kv[layer], rows.visible_slots, rows.row_starts, attended)
            _add(hidden, linear(attended, weights.attention_out[layer]), width)
            _rms_norm(hidden, weights.mlp_norm[layer], epsilon, normed)
            _gated_silu(linear(normed, weights.gate_and_up[layer]), gated)
            _add(hidden, linear(gated, weights.down[layer]), width)
        _rms_norm(hidden, weights.final_norm, epsilon, states[-1])

    return decode, linear
