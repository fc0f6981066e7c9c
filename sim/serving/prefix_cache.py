"""Prefix caches that forget the least recently used block first, as vLLM's and SGLang's do.

There is one for each rank's GPUs, and one for its host's memory. A prompt is known by its last block, and a
block by its parent, so a cache that holds a block holds all before it. Running requests keep their blocks.
"""

from typing import Any, NamedTuple

import numpy as np

from .admission import NOBODY
from .traffic import Traffic

# One block in one cache. The copies of a block are linked by `sibling`, and so are the free ones.
_COPY = np.dtype([(name, np.int32) for name in ("cache", "block", "sibling", "older", "newer", "users")])
# The blocks that no request uses are linked from `oldest` to `newest`.
_CACHE = np.dtype([(name, np.int64) for name in ("oldest", "newest", "idle_tokens", "evictions")])
_FIRST_FREE, _NEVER_USED = range(2)
_NO_BLOCKS = np.zeros(0, np.int64)


class PrefixCaches(NamedTuple):
    parents: Any  # [blocks], as `ends` is. Both are those of `Traffic`
    ends: Any
    first_copy: Any  # [blocks]
    copies: Any
    caches: Any
    spare: Any  # [2]: where the next copy goes
    matches: Any  # [caches]: scratch space


def empty_caches(traffic: Traffic, count: int) -> PrefixCaches:
    parents, ends = (
        _NO_BLOCKS if one is None else np.asarray(one, np.int64)
        for one in (traffic.block_parents, traffic.block_ends)
    )
    caches = np.zeros(count, _CACHE)
    caches["oldest"] = caches["newest"] = NOBODY
    # A request brings its blocks to one GPU and one host at most.
    copies = np.empty(min(count * len(parents), 2 * traffic.reuse.blocks), _COPY)
    spare, matches = np.array([NOBODY, 0]), np.zeros(count, np.int64)
    return PrefixCaches(parents, ends, np.full(len(parents), NOBODY), copies, caches, spare, matches)


def held_tokens(store: PrefixCaches, cache: int, block: int) -> int:
    """Of the prompt that ends in this block."""
    while block != NOBODY and _copy_in(store, cache, block) == NOBODY:
        block = store.parents[block]
    return 0 if block == NOBODY else store.ends[block]


def match_all(store: PrefixCaches, block: int) -> None:
    """Write every cache's `held_tokens` to `matches`."""
    for cache in range(len(store.matches)):
        store.matches[cache] = 0
    while block != NOBODY:
        at = store.first_copy[block]
        while at != NOBODY:
            copy = store.copies[at]
            store.matches[copy["cache"]] = max(store.matches[copy["cache"]], store.ends[block])
            at = copy["sibling"]
        block = store.parents[block]


def use(store: PrefixCaches, cache: int, block: int) -> None:
    while block != NOBODY:
        at = _copy_in(store, cache, block)
        if at == NOBODY:
            at = _new_copy(store, cache, block)
        elif not store.copies[at]["users"]:
            _unlink(store, at)
        store.copies[at]["users"] += 1
        block = store.parents[block]


def release(store: PrefixCaches, cache: int, block: int) -> None:
    """The last block goes first, so that it is forgotten before those that it follows."""
    own = store.caches[cache]
    while block != NOBODY:
        at = _copy_in(store, cache, block)
        copy = store.copies[at]
        copy["users"] -= 1
        if not copy["users"]:
            copy["older"], copy["newer"] = own["newest"], NOBODY
            if own["newest"] == NOBODY:
                own["oldest"] = at
            else:
                store.copies[own["newest"]]["newer"] = at
            own["newest"] = at
            own["idle_tokens"] += _tokens_of(store, block)
        block = store.parents[block]


def evict(store: PrefixCaches, cache: int, room: float) -> None:
    """Until the blocks that no request uses take at most so many tokens."""
    own = store.caches[cache]
    while own["idle_tokens"] > room and own["oldest"] != NOBODY:
        at = own["oldest"]
        copy = store.copies[at]
        _unlink(store, at)
        before = store.first_copy[copy["block"]]
        if before == at:
            store.first_copy[copy["block"]] = copy["sibling"]
        else:
            while store.copies[before]["sibling"] != at:
                before = store.copies[before]["sibling"]
            store.copies[before]["sibling"] = copy["sibling"]
        copy["sibling"], store.spare[_FIRST_FREE] = store.spare[_FIRST_FREE], at
        own["evictions"] += 1


def _copy_in(store: PrefixCaches, cache: int, block: int) -> int:
    at = store.first_copy[block]
    while at != NOBODY and store.copies[at]["cache"] != cache:
        at = store.copies[at]["sibling"]
    return at


def _new_copy(store: PrefixCaches, cache: int, block: int) -> int:
    at = store.spare[_FIRST_FREE]
    if at == NOBODY:
        at = store.spare[_NEVER_USED]
        store.spare[_NEVER_USED] += 1
    else:
        store.spare[_FIRST_FREE] = store.copies[at]["sibling"]
    copy = store.copies[at]
    copy["cache"], copy["block"], copy["users"] = cache, block, 0
    copy["sibling"], store.first_copy[block] = store.first_copy[block], at
    return at


def _unlink(store: PrefixCaches, at: int) -> None:
    copy = store.copies[at]
    own = store.caches[copy["cache"]]
    if copy["older"] == NOBODY:
        own["oldest"] = copy["newer"]
    else:
        store.copies[copy["older"]]["newer"] = copy["newer"]
    if copy["newer"] == NOBODY:
        own["newest"] = copy["older"]
    else:
        store.copies[copy["newer"]]["older"] = copy["older"]
    own["idle_tokens"] -= _tokens_of(store, copy["block"])


def _tokens_of(store: PrefixCaches, block: int) -> int:
    parent = store.parents[block]
    return store.ends[block] - (0 if parent == NOBODY else store.ends[parent])
