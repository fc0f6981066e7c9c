"""Requests to serve: drawn from a few figures, or replayed from a trace."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from statistics import NormalDist
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from ..support.errors import InputError
from ..support.validated import Record, require_seed, require_whole
from .admission import NOBODY
from .conversations import blocks_of, interleaved

MAX_REQUESTS = 5_000_000
MAX_REQUEST_TOKENS = 10_000_000
MAX_SERVED_TOKENS = 2_000_000_000
MAX_TURNS, _MOST_OPEN_TURNS = 200, 5_000_000
TURN_SECONDS = 30.0  # assumed
_COMMON_BRANCHES = 8
_STRETCHES = 8  # of an excerpt
_NO_BLOCKS: dict[str, Any] = dict.fromkeys(("last_blocks", "block_parents", "block_ends"))


class Reuse(NamedTuple):
    """Of the prompts' blocks."""

    repeated: np.ndarray  # the tokens of each prompt that an earlier one has too
    common: np.ndarray  # those from which many conversations branch off, as from a system prompt
    blocks: int  # of all prompts together


@dataclass(frozen=True, eq=False)
class Traffic:
    """Requests in order of arrival. `max_concurrency` is as in `TrafficShape`."""

    arrivals: np.ndarray  # seconds
    input_tokens: np.ndarray
    output_tokens: np.ndarray
    max_concurrency: int | None = None
    output_limit: int | None = None  # the server sees the end of an answer of this length coming
    # [requests, 2]: the share of each prompt that the prefix cache holds, and that others in flight hold too.
    prefix_shares: np.ndarray | None = None
    # With these, a simulated cache decides what is held, and the first of those shares is only the most.
    last_blocks: np.ndarray | None = None  # [requests]: the block that ends each prompt, or NOBODY
    block_parents: np.ndarray | None = None  # [blocks]: the one before it, which has a lower number
    block_ends: np.ndarray | None = None  # [blocks]: the tokens of a prompt up to its end

    def __post_init__(self) -> None:
        count = len(self.arrivals)
        require_whole("the number of requests", count, 1, MAX_REQUESTS)
        if not len(self.input_tokens) == len(self.output_tokens) == count:
            raise InputError("Each request needs an arrival, input tokens and output tokens.")
        if not np.isfinite(self.arrivals).all() or (np.diff(self.arrivals, prepend=0) < 0).any():
            raise InputError("Arrivals should be seconds from 0 on, in order.")
        for lengths in (self.input_tokens, self.output_tokens):
            if not 1 <= np.min(lengths) <= np.max(lengths) <= MAX_REQUEST_TOKENS:
                raise InputError(
                    f"A request's input and output should be 1 to {MAX_REQUEST_TOKENS:,} tokens."
                )
        if np.sum(self.output_tokens) > MAX_SERVED_TOKENS:
            raise InputError(f"The requests have over {MAX_SERVED_TOKENS:,} output tokens. Simulate fewer.")
        if self.max_concurrency is not None:
            require_whole("max_concurrency", self.max_concurrency, 1, MAX_REQUESTS)
        if self.last_blocks is not None and not self._has_sound_blocks():
            raise InputError("Each prompt should end in a block, and each block follow an earlier one.")

    def _has_sound_blocks(self) -> bool:
        """Compiled code follows them without a check."""
        last, parents, ends = map(np.asarray, (self.last_blocks, self.block_parents, self.block_ends))
        if any(one.dtype.kind != "i" or one.ndim != 1 for one in (last, parents, ends)):
            return False
        are_known = (last >= NOBODY) & (last < len(parents))
        are_earlier = (parents >= NOBODY) & (parents < np.arange(len(parents)))
        are_whole = (len(last), len(ends)) == (len(self), len(parents))
        return bool(are_whole and are_known.all() and are_earlier.all())

    def __len__(self) -> int:
        return len(self.arrivals)

    @property
    def rate(self) -> float:
        """Requests a second, which is infinite if all arrive at once."""
        return len(self) / float(self.arrivals[-1]) if self.arrivals[-1] else float("inf")

    @property
    def longest(self) -> int:
        return int(np.max(np.add(self.input_tokens, self.output_tokens)))

    @property
    def prefix_tokens(self) -> np.ndarray:
        """[2, requests]: cached, and shared. A prompt's last token is always computed."""
        shares = np.zeros((2, 1)) if self.prefix_shares is None else self.prefix_shares.T
        inputs = np.asarray(self.input_tokens)
        return np.minimum(np.rint(shares * inputs), inputs - 1).astype(np.int64)

    @cached_property
    def reuse(self) -> Reuse:
        repeated, common, uses = np.zeros(len(self), np.int64), np.zeros(len(self), np.int64), 0
        if self.last_blocks is None or self.block_parents is None or self.block_ends is None:
            return Reuse(repeated, common, uses)
        parents, ends = self.block_parents, self.block_ends
        first_user = np.full(len(parents), len(self))
        is_common = np.bincount(parents[parents != NOBODY], minlength=len(parents)) >= _COMMON_BRANCHES
        levels, rows, blocks = [], np.arange(len(self)), self.last_blocks
        while (is_left := blocks != NOBODY).any():
            rows, blocks = rows[is_left], blocks[is_left]
            np.minimum.at(first_user, blocks, rows)
            levels.append((rows, blocks))
            uses, blocks = uses + len(rows), parents[blocks]
        for rows, blocks in levels:
            repeated[rows] = np.maximum(repeated[rows], ends[blocks] * (first_user[blocks] < rows))
            common[rows] = np.maximum(common[rows], ends[blocks] * is_common[blocks])
        return Reuse(repeated, common, uses)

    @property
    def warm_tokens(self) -> np.ndarray:
        """Of each prompt: its cached tokens, if those come from requests before the first of these."""
        cached = self.prefix_tokens[0]
        return np.where(cached > self.reuse.repeated, cached, 0)

    @property
    def without_blocks(self) -> Self:
        """Each prompt then finds its share of `prefix_shares` cached."""
        return self if self.last_blocks is None else replace(self, **_NO_BLOCKS)

    def with_hit_rate(self, rate: float, shared_tokens: int | None = None) -> Self:
        """This share of every prompt is cached. All have it in common, or else only `shared_tokens`."""
        inputs = np.asarray(self.input_tokens)
        shared = np.full(len(self), rate) if shared_tokens is None else np.minimum(1, shared_tokens / inputs)
        shares = np.column_stack([np.maximum(rate, shared), shared]) if rate or shared_tokens else None
        return replace(self.without_blocks, prefix_shares=shares)

    def faster(self, factor: float) -> Self:
        """The same requests at `factor` times the load."""
        cap = self.max_concurrency and max(1, round(self.max_concurrency * factor))
        return replace(self, arrivals=self.arrivals / factor, max_concurrency=cap)

    def at_rate(self, rate: float | None) -> Self:
        """Stretched in time to this many requests a second, or else as it is."""
        if rate is None:
            return self
        in_order = self.arrivals if self.arrivals[-1] else np.arange(1.0, len(self) + 1)
        return replace(self, arrivals=in_order * len(self) / rate / in_order[-1])

    def repeated(self, times: int) -> Self:
        """End to end, at the same rate. Each time has prompts of its own."""
        gaps = np.diff(self.arrivals, prepend=0)
        found = self.rows(np.tile(np.arange(len(self)), times), np.tile(gaps, times).cumsum())
        if self.last_blocks is None or self.block_parents is None or self.block_ends is None:
            return found
        offsets = len(self.block_parents) * np.arange(times)[:, None]
        last, parents = (
            np.where(one == NOBODY, one, one + offsets).ravel()
            for one in (self.last_blocks, self.block_parents)
        )
        ends = np.tile(self.block_ends, times)
        return replace(found, last_blocks=last, block_parents=parents, block_ends=ends)

    def first(self, count: int) -> Self:
        return self.rows(np.arange(count))

    def between(self, start: float, end: float) -> Self:
        """Those that arrive in this stretch of time, of which there must be some."""
        window = self.rows(np.flatnonzero((self.arrivals >= start) & (self.arrivals < end)))
        return replace(window, arrivals=window.arrivals - start)

    def excerpt(self, count: int) -> Self:
        """About `count` requests, in stretches from the busiest to a quiet one, joined end to end."""
        if count >= len(self):
            return self
        stretches = np.array_split(np.arange(len(self)), len(self) * _STRETCHES // count)
        gaps, tokens = np.diff(self.arrivals, prepend=0), np.add(self.input_tokens, self.output_tokens)
        by_load = np.argsort([gaps[rows].sum() / tokens[rows].sum() for rows in stretches], kind="stable")
        chosen = by_load[np.arange(_STRETCHES) * len(stretches) // _STRETCHES]
        rows = np.concatenate([stretches[one] for one in sorted(chosen)])
        return self.rows(rows, gaps[rows].cumsum())

    def quantiles(self, count: int) -> Self:
        """Up to `count` requests, at even quantiles of the tokens that they prefill."""
        count = min(count, len(self))
        by_prefill = np.argsort(self.input_tokens - self.prefix_tokens[0], kind="stable")
        return self.rows(np.sort(by_prefill[(2 * np.arange(count) + 1) * len(self) // (2 * count)]))

    def within(self, tokens: int) -> Self:
        """With the longest requests cut to this many tokens, unless even the mean one is longer."""
        totals = np.add(self.input_tokens, self.output_tokens)
        if not totals.mean() <= tokens < totals.max():
            return self
        inputs, outputs = (
            np.where(totals > tokens, np.maximum(1, lengths * (tokens - 1) // totals), lengths)
            for lengths in (self.input_tokens, self.output_tokens)
        )
        return replace(self, input_tokens=inputs, output_tokens=outputs)

    def rows(self, rows: np.ndarray, arrivals: np.ndarray | None = None) -> Self:
        rows = rows[rows < len(self)]
        return replace(
            self,
            arrivals=self.arrivals[rows] if arrivals is None else arrivals,
            input_tokens=self.input_tokens[rows],
            output_tokens=self.output_tokens[rows],
            prefix_shares=None if self.prefix_shares is None else self.prefix_shares[rows],
            last_blocks=None if self.last_blocks is None else self.last_blocks[rows],
        )


class Lengths(NamedTuple):
    """Means, in tokens."""

    input: float
    output: float
    context: float  # of the requests in flight, among which long answers weigh more because they stay longer
    cached: float = 0.0  # of the input
    shared: float = 0.0

    @classmethod
    def of(cls, traffic: Traffic) -> Self:
        inputs, outputs = traffic.input_tokens, traffic.output_tokens
        return cls(
            float(inputs.mean()),
            float(outputs.mean()),
            float(np.average(inputs + outputs / 2, weights=outputs)),
            *traffic.prefix_tokens.mean(axis=1).tolist(),
        )

    @property
    def uncached(self) -> float:
        """Of the input. A prompt's last token is always computed."""
        return max(1.0, self.input - self.cached)


class TrafficShape(Record):
    """Lengths are log-normal. A spread is a standard deviation ÷ its mean."""

    rate: float | None = Field(default=None, ge=1e-6, le=1e7)  # requests a second; None sends all at once
    # The shape of the gamma distribution of gaps, as in vLLM: 1 is Poisson, and less is burstier.
    burstiness: float = Field(default=1.0, ge=0.001, le=1e6)
    # Requests past this many in flight wait at the client, and that wait is in none of their latencies.
    max_concurrency: int | None = Field(default=None, ge=1, le=MAX_REQUESTS)
    input_tokens: float = Field(ge=1, le=MAX_REQUEST_TOKENS / 100)
    output_tokens: float = Field(ge=1, le=MAX_REQUEST_TOKENS / 100)
    input_spread: float = Field(default=0.5, ge=0, le=5)
    output_spread: float = Field(default=0.5, ge=0, le=5)  # before any limit
    limited_share: float = Field(default=0.0, ge=0, le=1)  # of the answers, that `max_tokens` cuts off
    prefix_hit_rate: float = Field(default=0.0, ge=0, le=1)  # both are as in `Traffic.with_hit_rate`
    shared_prefix_tokens: int | None = Field(default=None, ge=0)
    # A conversation's prompts grow by the same number of tokens with each turn. That number has the spread.
    turns: int = Field(default=1, ge=1, le=MAX_TURNS)
    turn_seconds: float = Field(default=TURN_SECONDS, gt=0, le=1e6)  # from one turn's arrival to the next's

    @model_validator(mode="after")
    def _has_room_for_its_prefixes(self) -> Self:
        if self.shared_prefix_tokens and self.input_tokens < self.shared_prefix_tokens + 1:
            raise ValueError(
                f"A prompt's {self.input_tokens:,.0f} tokens include the shared prefix of "
                f"{self.shared_prefix_tokens:,}. Raise --input-tokens, or lower --shared-prefix-tokens."
            )
        if self.turns > 1 and self.prefix_hit_rate:
            raise ValueError("With --turns the hit rate is simulated. Leave out --prefix-hit-rate.")
        if self.turns > 1 and self.open_conversations * self.turns > _MOST_OPEN_TURNS:
            raise ValueError(
                f"{self.open_conversations:,.0f} conversations of {self.turns} turns at once are too many to "
                "simulate. Plan for a share of the traffic, or shorten --turn-seconds."
            )
        return self

    @property
    def open_conversations(self) -> float:
        """The requests between two turns of one. Users who never pause have one each."""
        return self.rate * self.turn_seconds if self.rate else self.max_concurrency or 1

    @property
    def prompt_deviation(self) -> float:
        of_turns = (self.turns - 1) / (3 * (self.turns + 1))
        spread = ((1 + self.input_spread**2) * (1 + of_turns) - 1) ** 0.5
        return (self.input_tokens - (self.shared_prefix_tokens or 0)) * spread

    def draw(self, requests: int, seed: int = 0) -> Traffic:
        """The mean rate and the mean lengths are met exactly, so only their order is left to chance."""
        require_whole("requests", requests, 1, MAX_REQUESTS)
        require_seed(seed)
        rng = np.random.default_rng([seed, 0])
        shared = self.shared_prefix_tokens or 0
        inputs = shared + _lengths(
            self.input_tokens - shared, self.input_spread, shuffled_normal(requests, rng)
        )
        normal = shuffled_normal(requests, rng)
        cut = np.minimum(normal, np.quantile(normal, 1 - self.limited_share))
        outputs = _lengths(self.output_tokens, self.output_spread, cut)
        # Rounding leaves the answers at the limit one token apart.
        limit = max(1, int(outputs.max()) - 1) if self.limited_share or not self.output_spread else None
        arrivals = np.zeros(requests)
        if self.rate:
            arrivals = rng.gamma(self.burstiness, size=requests).cumsum() + np.finfo(float).eps
            arrivals *= requests / self.rate / arrivals[-1]
        traffic = Traffic(arrivals, inputs, outputs, self.max_concurrency, limit)
        if self.turns > 1:
            return self._in_conversations(traffic, rng)
        return traffic.with_hit_rate(self.prefix_hit_rate, self.shared_prefix_tokens)

    def _in_conversations(self, traffic: Traffic, rng: np.random.Generator) -> Traffic:
        order = interleaved(len(traffic), self.turns, self.open_conversations, rng)
        shared = self.shared_prefix_tokens or 0
        sizes = _log_normal(self.input_spread, shuffled_normal(order.conversation.max() + 1, rng))
        sizes *= (self.input_tokens - shared) / np.mean(sizes[order.conversation] * order.turn)
        last, parents, ends = blocks_of(order, sizes, self.turns, shared)
        inputs, cached = ends[last], np.where(order.turn > 1, ends[last - 1], shared)
        return replace(
            traffic,
            input_tokens=inputs,
            prefix_shares=np.column_stack([cached / inputs, shared / inputs]),
            last_blocks=last,
            block_parents=parents,
            block_ends=ends,
        )


def shuffled_normal(count: int, rng: np.random.Generator) -> np.ndarray:
    """Standard normal values at evenly spaced quantiles. A percentile of them has no sampling noise."""
    return rng.permutation(normal_quantiles(count))


@lru_cache(maxsize=32)
def normal_quantiles(count: int) -> np.ndarray:
    return np.fromiter(map(NormalDist().inv_cdf, (np.arange(count) + 0.5) / count), float)


def _log_normal(spread: float, normal: np.ndarray) -> np.ndarray:
    return np.exp(np.sqrt(np.log1p(spread**2)) * normal)


def _lengths(mean: float, spread: float, normal: np.ndarray) -> np.ndarray:
    lengths = _log_normal(spread, normal)
    # Rounding the running total keeps the mean.
    totals = np.rint(np.cumsum(lengths * mean / lengths.mean())).astype(np.int64)
    return np.clip(np.diff(totals, prepend=0), 1, MAX_REQUEST_TOKENS)
