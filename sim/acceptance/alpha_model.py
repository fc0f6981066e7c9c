"""Acceptance from α alone: a model that draws traces, and its fit to recorded ones."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import Field

from ..methods.base import MAX_LANES
from ..methods.lookahead import LookaheadShape
from ..support.validated import Record
from .odds import fit_odds, geometric_odds
from .recorded import MIN_CONFIDENCE, Trace
from .signals import confusion_counts, hrad_labels
from .statistics import column, trace_alpha, was_drafted

Confusion = tuple[tuple[float, float, float], ...]
# Fitted by benchmarks/tree_odds.py. The floor is assumed, since no shipped trace has an α below 0.57.
_TREE_FACTOR, _TREE_POWER, _LEAST_TREE_RUNNER_UP = 0.87, 3.0, 0.08


class AlphaModel(Record):
    """Each position draws β from a Beta with mean α. β is its confidence and its chance of acceptance.

    The defaults are `AlphaModel.fit` on the shipped SmolLM2 traces.
    """

    alpha: float = Field(default=0.80, ge=0, le=1)
    concentration: float = Field(default=1.79, gt=0)  # the Beta's a + b; low means that confidence says much
    runner_up: float = Field(default=0.46, gt=0, le=1)  # parameter of a rejected position's geometric rank
    tree_runner_up: float | None = Field(default=None, gt=0, le=1)  # the same for trees; by default from α
    entropy_slope: float = Field(default=2.25, ge=0)  # entropy = slope × −ln(confidence)
    # The chance of each signal (columns) for each true label (rows).
    hrad_confusion: Confusion = ((0.073, 0.904, 0.023), (0.010, 0.943, 0.047), (0.004, 0.774, 0.222))
    # The share of lookahead's passes that accept 0, 1, … guessed tokens. It has no draft, so α has no part.
    lookahead_accepts: tuple[float, ...] = (0.774, 0.226)

    def for_trees(self) -> Self:
        """A tree reaches far down the ranks, where a poor draft has the emitted token less often."""
        fitted = max(_TREE_FACTOR * self.alpha**_TREE_POWER, _LEAST_TREE_RUNNER_UP)
        return self.model_copy(update={"runner_up": self.tree_runner_up or fitted})

    def draw(self, tokens: int, gamma: int, rng: np.random.Generator, prompt_tokens: int = 0) -> Trace:
        """A request of `tokens` tokens after the prefill's. Only the signals depend on `gamma`."""
        rank, confidence, entropy = self.draw_columns(tokens + 1, rng)
        return Trace.model_construct(
            prompt_tokens=prompt_tokens,
            rank=rank.tolist(),
            confidence=confidence.tolist(),
            entropy=entropy.tolist(),
            signal=self.draw_signals(rank, gamma, rng).tolist(),
        )

    def draw_columns(
        self, length: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rank, confidence and entropy for this many positions."""
        if 0 < self.alpha < 1:
            beta = rng.beta(self.alpha * self.concentration, (1 - self.alpha) * self.concentration, length)
        else:
            beta = np.full(length, float(self.alpha))
        rejected = np.flatnonzero(rng.random(length) >= beta)
        rank = np.zeros(length, np.int64)
        rank[rejected] = np.minimum(rng.geometric(self.runner_up, len(rejected)), MAX_LANES)
        confidence = np.maximum(beta, MIN_CONFIDENCE)
        return rank, confidence, -self.entropy_slope * np.log(confidence)

    def draw_signals(self, ranks: np.ndarray, gamma: int, rng: np.random.Generator) -> np.ndarray:
        labels, draws = hrad_labels(ranks, gamma), rng.random(len(ranks))
        first, second, _ = np.cumsum(self.hrad_confusion, axis=1).T
        return (draws >= first[labels]).astype(np.int64) + (draws >= second[labels])

    def draw_passes(self, length: int, shape: LookaheadShape, rng: np.random.Generator) -> np.ndarray:
        """A full-width lookahead pass for each position, with the fields of `Passes.passes`."""
        guessed = shape.ngram - 1
        passes = np.full((length, 3), (guessed, shape.widest_pass - guessed - 1, 0), np.int64)
        accepted = np.searchsorted(np.cumsum(self.lookahead_accepts)[:-1], rng.random(length), side="right")
        passes[:, 2] = np.minimum(accepted, guessed)
        return passes

    @classmethod
    def fit(cls, traces: Sequence[Trace], hrad_gamma: int) -> Self:
        """Fit every parameter to traces that hold accepts, rejections and signals for `hrad_gamma`."""
        rank, confidence, entropy = _drafted(traces, "rank", "confidence", "entropy")
        accepts = [one[2] for trace in traces if trace.lookahead for one in trace.lookahead.passes]
        # In this model confidence explains 1 / (concentration + 1) of the variance of acceptance.
        explained = np.corrcoef(confidence, rank == 0)[0, 1] ** 2
        surprise = -np.log(confidence)
        counts = confusion_counts(traces, hrad_gamma)
        return cls(
            alpha=trace_alpha(traces),
            concentration=1 / explained - 1,
            # Matched at rank 1, which decides most hits. The mean would follow the long tail instead.
            runner_up=np.mean(rank[rank > 0] == 1),
            entropy_slope=surprise @ entropy / (surprise @ surprise),
            hrad_confusion=(counts / counts.sum(axis=1, keepdims=True)).tolist(),
            lookahead_accepts=(np.bincount(accepts) / len(accepts)).tolist() if accepts else (1.0,),
        )


Acceptance = AlphaModel | Sequence[Trace]


def rank_odds(acceptance: Acceptance) -> list[list[float]]:
    """The table by which `hedged` places its lanes, and `tree` its nodes."""
    if isinstance(acceptance, AlphaModel):
        return geometric_odds(acceptance.runner_up).tolist()
    rank, confidence = _drafted(acceptance, "rank", "confidence")
    return fit_odds(rank, confidence, prior=geometric_odds(AlphaModel().runner_up)).tolist()


def _drafted(traces: Sequence[Trace], *names: str) -> list[np.ndarray]:
    drafted = was_drafted(traces)
    return [column(traces, name)[drafted] for name in names]
