"""What a prefix cache would hold of each prompt, from a trace's block hashes."""

import re
import zlib
from collections.abc import Callable, Sequence
from math import inf
from typing import Any

import numpy as np

from ...sim.serving.admission import NOBODY
from ...sim.support.notes import warning
from .table import Table

BLOCK_TOKENS = 512
# A trace tells neither the cache's size nor when an answer ended, so these are assumed.
RETENTION_SECONDS = 300.0  # after the end of the last request that had a block
FIRST_TOKEN_SECONDS, SECONDS_PER_TOKEN = 1.0, 0.03  # together, how long a request is in flight
_FEWEST_SETTLED = 30  # requests, from which the start of a trace is warmed
_MOST_WARMED = 0.75  # of a short trace
_LOOK_BACKS = (0.0, *(RETENTION_SECONDS * 0.5 ** np.arange(10, 0, -0.5)))  # seconds
_ALIKE = 2  # doublings by which the prefills of two requests may differ, for one to stand for the other
_HASH = re.compile(r"[^\s,;|\[\]'\"]+")

Hashes = tuple[str, ...]


def hashes_in(table: Table, input_tokens: np.ndarray) -> list[Hashes] | None:
    """For each row. None if there are none to use, and then the table's notes tell of any that it has."""
    column = next((name for name in table.names if name.replace("_", "") == "hashids"), "hash_ids")
    hashes = [tuple(_HASH.findall(cell)) for cell in table.cells(column)]
    counts = np.array(list(map(len, hashes)))
    # Some writers add a hash for the answer's first block.
    for row in np.flatnonzero((input_tokens > 0) & (counts > np.ceil(input_tokens / BLOCK_TOKENS) + 1))[:1]:
        text = (
            f"The hash_ids are not used: line {table.lines[row]} has {counts[row]} for "
            f"{input_tokens[row]:,.0f} tokens, so a block is not {BLOCK_TOKENS} tokens."
        )
        table.notes.append(warning("hashes_not_used", text, "prefix_hit_rate"))
        return None
    return hashes if counts.any() else None


def block_tree(input_tokens: np.ndarray, hashes: Sequence[Hashes]) -> dict[str, Any]:
    """As `Traffic` has it. A block's keys depend on all before it, so it is known by its parent too."""
    numbers: dict[tuple[int, str], int] = {}
    last, ends = list[int](), list[int]()
    for tokens, own in zip(input_tokens.tolist(), hashes, strict=True):
        block = NOBODY
        for place, one in enumerate(own, 1):
            block = numbers.setdefault((block, one), len(numbers))
            if block == len(ends):
                ends.append(min(tokens, place * BLOCK_TOKENS))
        last.append(block)
    parents = [parent for parent, _ in numbers]
    arrays = {"last_blocks": last, "block_parents": parents, "block_ends": ends}
    return {name: np.array(one, np.int64) for name, one in arrays.items()}


def prefix_shares(
    arrivals: np.ndarray, input_tokens: np.ndarray, output_tokens: np.ndarray, hashes: Sequence[Hashes]
) -> np.ndarray:
    """As `Traffic` has them, for requests in the order of their arrival."""
    ends = arrivals + FIRST_TOKEN_SECONDS + SECONDS_PER_TOKEN * output_tokens
    # A block is known by its hash and the block before it, because its keys depend on all that precedes it.
    blocks: dict[tuple[int, str], int] = {}
    held: dict[int, tuple[float, float]] = {}  # when each was last asked for, and until when it is in use
    hits, ages = [], []  # for each cached block: its request, and the seconds since it was asked for
    in_flight = np.zeros(len(arrivals))
    for row, (arrival, end, own) in enumerate(zip(arrivals.tolist(), ends.tolist(), hashes, strict=True)):
        block, in_use = -1, 0
        for one in own:
            block = blocks.setdefault((block, one), len(blocks))
            # No block is held for longer than the one before it, so only leading ones count.
            asked, until = held.get(block, (-inf, -inf))
            if arrival <= until + RETENTION_SECONDS:
                hits.append(row)
                ages.append(arrival - asked)
            in_use += arrival < until
            held[block] = arrival, max(until, end)
        in_flight[row] = in_use
    counts, hit_rows, hit_ages = np.array(list(map(len, hashes))), np.array(hits, int), np.array(ages)

    def tokens_in(matched: np.ndarray) -> np.ndarray:
        """A last block that is not full counts only if the whole prompt is repeated."""
        whole = np.where(matched == counts, matched, np.minimum(matched, input_tokens // BLOCK_TOKENS))
        return np.minimum(input_tokens, whole * BLOCK_TOKENS)

    def missed(look_back: float) -> np.ndarray:
        return input_tokens - tokens_in(np.bincount(hit_rows[hit_ages <= look_back], minlength=len(counts)))

    cached = input_tokens - _warmed(arrivals, missed, hashes)
    return np.column_stack([cached, tokens_in(in_flight)]) / input_tokens[:, None]


def _warmed(
    arrivals: np.ndarray, missed: Callable[[float], np.ndarray], hashes: Sequence[Hashes]
) -> np.ndarray:
    """The tokens that each request prefills, on a server that was running before the capture began.

    `missed(seconds)` gives them for a cache that has seen only so many seconds of requests. An early request
    has that short a history. Later ones that would miss as much with it show what a longer one saves.
    """
    whole = missed(inf)
    if len(arrivals) < 2 * _FEWEST_SETTLED:
        return whole
    is_settled = arrivals >= min(RETENTION_SECONDS, _MOST_WARMED * arrivals[-1], arrivals[-_FEWEST_SETTLED])
    warmed, early = whole.copy(), np.flatnonzero(~is_settled & (whole > 0))
    periods = np.searchsorted(_LOOK_BACKS, arrivals[early], side="right") - 1
    for period in np.unique(periods):
        cold = missed(_LOOK_BACKS[period])
        later = np.flatnonzero(is_settled & (cold > 0))
        later = later[np.argsort(whole[later] / cold[later], kind="stable")]
        later_sizes, rows = _doublings(cold[later]), early[periods == period]
        for size in np.unique(_doublings(whole[rows])):
            distances = np.abs(later_sizes - size)
            alike = later[distances == distances.min(initial=_ALIKE)]
            if len(alike):
                own = rows[_doublings(whole[rows]) == size]
                # Each is matched by its own hash, so that its match does not change with the other rows.
                draws = np.array([zlib.crc32("".join(hashes[row][-1:]).encode()) for row in own]) / 2**32
                match = alike[(draws * len(alike)).astype(int)]
                # No fewer tokens than its match prefills, and no smaller a share.
                least = whole[match] * np.maximum(1, whole[own] / cold[match])
                warmed[own] = np.minimum(whole[own], least)
    return np.rint(warmed)


def _doublings(tokens: np.ndarray) -> np.ndarray:
    return np.log2(np.maximum(tokens, BLOCK_TOKENS)).astype(int)
