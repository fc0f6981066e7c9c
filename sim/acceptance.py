"""Acceptance from α alone: a model that draws traces, and its fit to recorded ones."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import Field

from .errors import Record
from .schedule import MAX_LANES
from .trace import MIN_CONFIDENCE, Trace, hrad_labels, trace_alpha

Confusion = tuple[tuple[float, float, float], ...]


class AlphaModel(Record):
    """Each position draws β from a Beta with mean α. β is its confidence and its chance of acceptance.

    The defaults are `AlphaModel.fit` on the shipped SmolLM2 traces.
    """

    alpha: float = Field(default=0.81, ge=0, le=1)
    concentration: float = Field(default=2.25, gt=0)  # the Beta's a + b; low means that confidence says much
    runner_up: float = Field(default=0.51, gt=0, le=1)  # parameter of a rejected position's geometric rank
    entropy_slope: float = Field(default=2.12, ge=0)  # entropy = slope × −ln(confidence)
    # The chance of each signal (columns) for each true label (rows).
    hrad_confusion: Confusion = ((0.052, 0.901, 0.047), (0.005, 0.906, 0.089), (0.008, 0.787, 0.205))

    def draw(self, tokens: int, gamma: int, rng: np.random.Generator, prompt_tokens: int = 0) -> Trace:
        """A request of `tokens` tokens after the prefill's. Only the signals depend on `gamma`."""
        length = tokens + 1
        if 0 < self.alpha < 1:
            beta = rng.beta(self.alpha * self.concentration, (1 - self.alpha) * self.concentration, length)
        else:
            beta = np.full(length, self.alpha)
        accepted = rng.random(length) < beta
        ranks = np.where(accepted, 0, np.minimum(rng.geometric(self.runner_up, length), MAX_LANES)).tolist()
        confidence = np.maximum(beta, MIN_CONFIDENCE)
        thresholds = np.cumsum(self.hrad_confusion, axis=1)[hrad_labels(ranks, gamma), :2]
        return Trace.model_construct(
            prompt_tokens=prompt_tokens,
            rank=ranks,
            confidence=confidence.tolist(),
            entropy=(-self.entropy_slope * np.log(confidence)).tolist(),
            signal=(rng.random((length, 1)) >= thresholds).sum(axis=1).tolist(),
        )

    @classmethod
    def fit(cls, traces: Sequence[Trace], hrad_gamma: int) -> Self:
        """Fit every parameter to traces that hold accepts, rejections and signals for `hrad_gamma`."""
        rank, confidence, entropy = (
            np.concatenate([getattr(trace, column)[trace.drafted] for trace in traces])
            for column in ("rank", "confidence", "entropy")
        )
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
        )


def confusion_counts(traces: Sequence[Trace], gamma: int) -> np.ndarray:
    """Positions by true label (rows) and H-RAD's signal (columns)."""
    counts = np.zeros((3, 3), dtype=int)
    for trace in traces:
        if trace.signal is not None:
            np.add.at(counts, (hrad_labels(trace.rank, gamma)[:-1], trace.signal[:-1]), 1)
    return counts
