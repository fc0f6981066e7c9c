"""A language model that reads a batch of sequences, each with a cache that can branch and roll back."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch

from ...sim.acceptance.recorded import UNLIMITED
from .cuda.calls import Stopwatch, send
from .paging import SequenceCache, Store
from .rotary import rope_settings

FEATURE_LAYERS = 4
# Rotary embeddings whose frequencies do not change with the length of the text.
FIXED_ROPE_TYPES = ("default", "linear", "llama3", "yarn")


class Feed(NamedTuple):
    """One sequence's part in a pass."""

    cache: SequenceCache
    tokens: Sequence[int] | torch.Tensor
    parents: Sequence[int] | None = None  # the slot that each token continues; by default, the one before
    outputs: int = 1  # of the last tokens


class FeedRows(NamedTuple):
    """A feed once its tokens have slots."""

    cache: SequenceCache
    first: int
    end: int
    outputs: int

    @property
    def size(self) -> int:
        return self.end - self.first

    @property
    def positions(self) -> list[int]:
        return self.cache.tree.positions[self.first : self.end]

    @property
    def places(self) -> np.ndarray:
        return self.cache.places(self.first, self.end)

    @property
    def visible(self) -> np.ndarray:
        """[rows, slots up to `end`]"""
        return self.cache.tree.visibility(self.first, self.end)


class ForwardOutput(NamedTuple):
    logits: torch.Tensor  # [every feed's outputs, vocab], float32 or wider
    features: torch.Tensor | None  # [the same, the last FEATURE_LAYERS hidden states side by side]

    @classmethod
    def joined(cls, outputs: Sequence["ForwardOutput"]) -> "ForwardOutput":
        if len(outputs) == 1:
            return outputs[0]
        features = [one.features for one in outputs if one.features is not None]
        return cls(torch.cat([one.logits for one in outputs]), torch.cat(features) if features else None)


class Runner(ABC):
    backend: str
    kv_bytes_per_token: int
    store: Store
    fallback: str | None = None  # why it attends with SDPA on a GPU
    shares_prefixes = True  # whether a slot's entries depend on nothing but the text up to it

    def __init__(self, model: Any) -> None:
        self.embedding: torch.Tensor = model.get_input_embeddings().weight
        self.context_limit = _context_limit(model.config.get_text_config())
        self.stopwatch = Stopwatch(self.embedding.device)

    @property
    def pads(self) -> bool:
        """Whether a pass is padded to the width of a CUDA graph."""
        return False

    def open(self, prompt_tokens: int = 0) -> SequenceCache:
        """An empty cache. Some models rotate a prompt by its whole length, even if it comes in chunks."""
        return SequenceCache(self.store, prompt_tokens)

    def forward(self, feeds: Sequence[Feed], features: bool = False) -> ForwardOutput:
        """Read each feed's tokens into new slots of its cache, in one pass where the model allows."""
        batch, device = [], self.embedding.device
        for cache, tokens, parents, outputs in feeds:
            first = len(cache)
            cache.append(range(first - 1, first + len(tokens) - 1) if parents is None else parents)
            batch.append(FeedRows(cache, first, len(cache), outputs))
        if any(isinstance(feed.tokens, torch.Tensor) for feed in feeds):
            joined = torch.cat([send(feed.tokens, device) for feed in feeds])
        else:
            joined = send(list(chain.from_iterable(feed.tokens for feed in feeds)), device)
        # The other model's table may be longer. A stand-in only makes the next proposal a poor one.
        known = joined.clamp(max=len(self.embedding) - 1)
        with self.stopwatch.lap():
            return self._forward(known, batch, features)

    def use_threads(self, count: int) -> None:  # noqa: B027
        """Follow a change in the worker's cores. A runner on torch's threads has nothing to do."""

    def reserve(self, needs: Sequence[int], shared: int = 0) -> None:
        self.store.reserve(needs, shared)

    def close(self) -> None:  # noqa: B027
        """Release what must not be left to the garbage collector."""

    @abstractmethod
    def _forward(self, tokens: torch.Tensor, batch: Sequence[FeedRows], features: bool) -> ForwardOutput:
        """`tokens` are those of all the rows, end to end."""


def in_chunks(batch: Sequence[FeedRows], most: int) -> Iterator[list[FeedRows]]:
    """The same rows in order, in nearly equal passes of at most this many."""
    total = sum(rows.size for rows in batch)
    size = -(-total // -(-total // most))
    chunk: list[FeedRows] = []
    room = size
    for cache, first, end, outputs in batch:
        while first < end:
            cut = min(end, first + room)
            chunk.append(FeedRows(cache, first, cut, max(0, cut - max(first, end - outputs))))
            first, room = cut, room - (cut - first)
            if not room:
                yield chunk
                chunk, room = [], size
    if chunk:
        yield chunk


def output_rows(batch: Sequence[FeedRows]) -> np.ndarray:
    """Which of a pass's rows are its outputs."""
    wanted, end = list[int](), 0
    for rows in batch:
        end += rows.size
        wanted += range(end - rows.outputs, end)
    return np.array(wanted, np.int64)


def has_plain_attention(config: Any) -> bool:
    """Whether a model is unquantized and attends to all the text, with positions that never change."""
    return (
        getattr(config, "quantization_config", None) is None
        and getattr(config, "sliding_window", None) is None
        and all(rope.get("rope_type", "default") in FIXED_ROPE_TYPES for rope in rope_settings(config))
    )


def _context_limit(config: Any) -> int:
    names = ("max_position_embeddings", "max_seq_len")
    limit = next((value for name in names if (value := getattr(config, name, None) or 0) > 0), UNLIMITED)
    rope = getattr(config, "rope_parameters", None) or {}
    # A config may stretch its rotary positions and still list the length that it was trained on.
    if rope.get("rope_type") in ("linear", "dynamic", "yarn") and rope.get("factor"):
        limit = max(limit, int(rope["factor"] * rope.get("original_max_position_embeddings", limit)))
    elif factors := [
        one.get("factor") or 1 for one in rope_settings(config) if one.get("rope_type") == "dynamic"
    ]:
        limit = max(limit, int(min(factors) * limit))
    return min(limit, UNLIMITED)
