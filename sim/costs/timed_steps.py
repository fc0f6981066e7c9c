"""A step's costs, fitted to batched passes that were timed on our own engine."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .steps import PassCost, pass_time

# It pulls the terms that the passes cannot tell apart towards 0, and moves no other.
_RIDGE = 0.01
_USUAL_KNEE = 3.0


class Pass(NamedTuple):
    """Requests that decode, each with so many tokens in the pass, and a chunk that starts one more prompt."""

    requests: int
    width: int
    chunk: int = 0

    @property
    def tokens(self) -> int:
        return self.requests * self.width + self.chunk

    @property
    def outputs(self) -> int:
        return self.requests * self.width + bool(self.chunk)


def fit_passes(seconds: Mapping[Pass, float], context: int, padded: bool = False) -> tuple[PassCost, float]:
    """One model's cost, and that of each output's logits. The decoding requests had `context` tokens each."""
    from scipy.optimize import least_squares  # slow to import

    unit, widest = min(seconds.values()), max(seconds, key=lambda one: one.tokens)
    slope = seconds[widest] / widest.tokens

    def costs(point: np.ndarray) -> tuple[PassCost, float]:
        weights, per_token, knee, per_request, per_output, per_pair = point.tolist()
        attention = {"per_cached": slope * per_request / context, "per_pair": slope * per_pair / context}
        return PassCost(
            unit * weights, slope * per_token, knee, **attention, padded=float(padded)
        ), slope * per_output

    def misses(point: np.ndarray) -> np.ndarray:
        cost, per_output = costs(point)
        fitted = [
            pass_time(cost, one.tokens, one.requests * context, _pairs(one, context))
            + per_output * one.outputs
            for one in seconds
        ]
        pulled = [np.log(point[2] / _USUAL_KNEE), *point[3:]]
        return np.append(np.log(np.divide(fitted, list(seconds.values()))), _RIDGE * np.array(pulled))

    bounds = (0.01, 1e-4, 1, 0, 0, 0), (2, 2, 12, np.inf, np.inf, np.inf)
    return costs(least_squares(misses, (1, 0.9, _USUAL_KNEE, 0.05, 0.05, 0.01), bounds=bounds).x)


def _pairs(one: Pass, context: int) -> float:
    """As the serving simulator counts them."""
    return one.requests * (one.width - 1) * context + one.chunk**2 / 2
