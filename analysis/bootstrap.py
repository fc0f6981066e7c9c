"""Bootstrap intervals for a speedup. Prompts are the unit, because a prompt's rounds are correlated."""

import numpy as np

from ..sim.errors import InputError

_RESAMPLES = 4_000
_TAILS = (0.05, 0.95)


def speedup_of(totals: np.ndarray) -> np.ndarray:
    """`totals` is [..., prompts, 4]: a method's tokens and time, then the baseline's tokens and time."""
    tokens, time, baseline_tokens, baseline_time = np.moveaxis(totals.sum(axis=-2), -1, 0)
    return (tokens / time) / (baseline_tokens / baseline_time)


def speedup_interval(totals: np.ndarray, new_prompts: int | None = None) -> tuple[float, float]:
    """A 90% interval, with a method and its baseline resampled together.

    With `new_prompts`, it is for the speedup on that many prompts yet to be seen, and so adds their
    variation to the uncertainty of the sample.
    """
    totals = totals[(totals > 0).all(axis=1)]  # an answer of one token has no decode time
    if not len(totals):
        raise InputError("No prompt got more than one token from every method. Use other prompts.")
    rng = np.random.default_rng(0)
    picks = rng.integers(len(totals), size=(_RESAMPLES, len(totals)))
    if new_prompts is not None:
        picks = np.take_along_axis(picks, rng.integers(len(totals), size=(_RESAMPLES, new_prompts)), axis=1)
    low, high = np.quantile(speedup_of(totals[picks]), _TAILS)
    return float(low), float(high)
