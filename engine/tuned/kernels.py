"""The small operations of a Llama layer, as numba kernels on float32 arrays.

Each row is computed on its own and in a fixed order, so results do not depend on what shares the pass.
"""

import numba
import numpy as np


def rms_norm(hidden: np.ndarray, weight: np.ndarray, epsilon: float, result: np.ndarray) -> None:
    rows, width = hidden.shape
    for row in range(rows):
        squares = np.float32(0)
        for index in range(width):
            squares += hidden[row, index] * hidden[row, index]
        scale = np.float32(1 / np.sqrt(squares / width + epsilon))
        for index in range(width):
            result[row, index] = hidden[row, index] * scale * weight[index]


def gated_silu(gate_and_up: np.ndarray, result: np.ndarray) -> None:
    rows, width = result.shape
    for row in numba.prange(rows):
        for index in range(width):
            gate = gate_and_up[row, index]
            result[row, index] = gate / (np.float32(1) + np.exp(-gate)) * gate_and_up[row, width + index]


def rotate_and_cache(
    heads: np.ndarray,  # [rows, query heads + 2 × kv heads, head size]: queries, keys, values
    cos: np.ndarray,  # [rows, head size]
    sin: np.ndarray,
    cache: np.ndarray,  # [2, kv heads, capacity, head size]
    first_slot: int,
) -> None:
    rows, head_count, size = heads.shape
    kv_heads, half = cache.shape[1], size // 2
    first_key = head_count - 2 * kv_heads
    for row in range(rows):
        for head in range(first_key + kv_heads):
            for index in range(half):
                low, high = heads[row, head, index], heads[row, head, half + index]
                heads[row, head, index] = low * cos[row, index] - high * sin[row, index]
                heads[row, head, half + index] = high * cos[row, index] + low * sin[row, index]
        for head in range(2 * kv_heads):
            for index in range(size):
                cache[head // kv_heads, head % kv_heads, first_slot + row, index] = heads[
                    row, first_key + head, index
                ]


def attend(
    heads: np.ndarray,
    cache: np.ndarray,
    visible_slots: np.ndarray,  # every row's slots, one row after another
    row_starts: np.ndarray,  # [rows + 1], into `visible_slots`
    result: np.ndarray,  # [rows, query heads, head size], zeroed
) -> None:
    rows, query_heads, size = result.shape
    group = query_heads // cache.shape[1]
    scale = np.float32(1 / np.sqrt(size))
    for head in numba.prange(query_heads):
        keys, values = cache[0, np.int64(head) // group], cache[1, np.int64(head) // group]
        scores = np.empty(len(keys), np.float32)
        for row in range(rows):
            start, count = row_starts[row], row_starts[row + 1] - row_starts[row]
            largest = np.float32(-np.inf)
            for seen in range(count):
                slot = visible_slots[start + seen]
                score = np.float32(0)
                for index in range(size):
                    score += heads[row, head, index] * keys[slot, index]
                scores[seen] = score * scale
                largest = max(largest, scores[seen])
            total = np.float32(0)
            for seen in range(count):
                slot = visible_slots[start + seen]
                weight = np.exp(scores[seen] - largest)
                total += weight
                for index in range(size):
                    result[row, head, index] += weight * values[slot, index]
            for index in range(size):
                result[row, head, index] /= total
