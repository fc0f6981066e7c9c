"""Requests to serve: drawn from a few figures, or replayed from a trace."""

from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field

from ..support.errors import InputError
from ..support.validated import Record, require_seed, require_whole

MAX_REQUESTS = 5_000_000
MAX_REQUEST_TOKENS = 10_000_000
MAX_SERVED_TOKENS = 2_000_000_000
_STRETCHES = 8  # of an excerpt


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

    def with_hit_rate(self, rate: float) -> Self:
        """This share of every prompt is one prefix that all have, such as a system prompt."""
        return replace(self, prefix_shares=np.full((len(self), 2), rate) if rate else None)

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
        """End to end, at the same rate."""
        gaps = np.diff(self.arrivals, prepend=0)
        return self._rows(np.tile(np.arange(len(self)), times), np.tile(gaps, times).cumsum())

    def first(self, count: int) -> Self:
        return self._rows(np.arange(count))

    def between(self, start: float, end: float) -> Self:
        """Those that arrive in this stretch of time, of which there must be some."""
        window = self._rows(np.flatnonzero((self.arrivals >= start) & (self.arrivals < end)))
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
        return self._rows(rows, gaps[rows].cumsum())

    def quantiles(self, count: int) -> Self:
        """Up to `count` requests, at even quantiles of the tokens that they prefill."""
        count = min(count, len(self))
        by_prefill = np.argsort(self.input_tokens - self.prefix_tokens[0], kind="stable")
        return self._rows(np.sort(by_prefill[(2 * np.arange(count) + 1) * len(self) // (2 * count)]))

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

    def _rows(self, rows: np.ndarray, arrivals: np.ndarray | None = None) -> Self:
        rows = rows[rows < len(self)]
        return replace(
            self,
            arrivals=self.arrivals[rows] if arrivals is None else arrivals,
            input_tokens=self.input_tokens[rows],
            output_tokens=self.output_tokens[rows],
            prefix_shares=None if self.prefix_shares is None else self.prefix_shares[rows],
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
    prefix_hit_rate: float = Field(default=0.0, ge=0, le=1)  # as in `Traffic.with_hit_rate`

    def draw(self, requests: int, seed: int = 0) -> Traffic:
        """The mean rate and the mean lengths are met exactly, so only their order is left to chance."""
        require_whole("requests", requests, 1, MAX_REQUESTS)
        require_seed(seed)
        rng = np.random.default_rng([seed, 0])
        inputs = _lengths(self.input_tokens, self.input_spread, shuffled_normal(requests, rng))
        normal = shuffled_normal(requests, rng)
        cut = np.minimum(normal, np.quantile(normal, 1 - self.limited_share))
        outputs = _lengths(self.output_tokens, self.output_spread, cut)
        # Rounding leaves the answers at the limit one token apart.
        limit = max(1, int(outputs.max()) - 1) if self.limited_share or not self.output_spread else None
        arrivals = np.zeros(requests)
        if self.rate:
            arrivals = rng.gamma(self.burstiness, size=requests).cumsum() + np.finfo(float).eps
            arrivals *= requests / self.rate / arrivals[-1]
        return Traffic(arrivals, inputs, outputs, self.max_concurrency, limit).with_hit_rate(
            self.prefix_hit_rate
        )


def shuffled_normal(count: int, rng: np.random.Generator) -> np.ndarray:
    """Standard normal values at evenly spaced quantiles. A percentile of them has no sampling noise."""
    return rng.permutation(normal_quantiles(count))


@lru_cache(maxsize=32)
def normal_quantiles(count: int) -> np.ndarray:
    return np.fromiter(map(NormalDist().inv_cdf, (np.arange(count) + 0.5) / count), float)


def _lengths(mean: float, spread: float, normal: np.ndarray) -> np.ndarray:
    lengths = np.exp(np.sqrt(np.log1p(spread**2)) * normal)
    # Rounding the running total keeps the mean.
    totals = np.rint(np.cumsum(lengths * mean / lengths.mean())).astype(np.int64)
    return np.clip(np.diff(totals, prepend=0), 1, MAX_REQUEST_TOKENS)
