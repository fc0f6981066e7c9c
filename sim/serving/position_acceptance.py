"""Acceptance that varies with a token's position in its round, and from request to request."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field

from ..support.validated import Record
from .traffic import normal_quantiles

DEFAULT_SPREAD = 0.5
_REQUEST_KINDS = 48
_FITTING_STEPS = 25
_TAIL_POSITIONS = 2
_SUREST = 1e-9
_WIDEST_SHIFT = 30.0

Chance = Annotated[float, Field(ge=0, le=1)]


class Rates(NamedTuple):
    """As vLLM reports them: the share of rounds that accepted at least 1, 2, … γ tokens."""

    by_position: tuple[float, ...]
    weight: float = 1.0


class PositionAcceptance(Record):
    # A median request's α at each position of a round. Later positions take the mean of the last two.
    alphas: tuple[Chance, ...] = Field(min_length=1)
    # The standard deviation, over requests, of the log-odds of acceptance.
    spread: float = Field(default=0.0, ge=0, le=5)
    tree_runner_up: float | None = Field(default=None, gt=0, le=1)  # as in `AlphaModel`

    @classmethod
    def of_alpha(cls, alpha: float, spread: float = DEFAULT_SPREAD) -> Self:
        """Requests whose α averages to `alpha`, at every position."""
        found = cls.checked(alphas=(alpha,), spread=spread)
        if not 0 < alpha < 1:
            return found
        return cls(alphas=(_median_alpha(found.alphas[0], found.spread),), spread=spread)

    @classmethod
    def of_rates(cls, observed: Sequence[Rates], spread: float = DEFAULT_SPREAD) -> Self:
        """The acceptance that gives these rates. Each may be for another γ."""
        wanted = [_conditional(np.array(rates.by_position)) for rates in observed]
        medians = np.zeros(max(map(len, wanted)))
        for _ in range(_FITTING_STEPS):
            shifts, weights = np.zeros_like(medians), np.zeros_like(medians)
            for alphas, (_, weight) in zip(wanted, observed, strict=True):
                found = _conditional(expected_rates(medians[: len(alphas)], spread))
                shifts[: len(alphas)] += weight * (_log_odds(alphas) - _log_odds(found))
                weights[: len(alphas)] += weight
            medians = np.clip(medians + shifts / weights, *_log_odds(np.array([0.0, 1.0])))
        return cls.checked(alphas=tuple(_chance(medians)), spread=spread)

    @classmethod
    def of_log_odds(cls, medians: np.ndarray, spread: float = DEFAULT_SPREAD) -> Self:
        return cls(alphas=tuple(_chance(medians).tolist()), spread=spread)

    def log_odds(self, positions: int) -> np.ndarray:
        known = _log_odds(np.array(self.alphas))
        return np.append(known, np.full(positions, known[-_TAIL_POSITIONS:].mean()))[:positions]

    def rates(self, gamma: int) -> np.ndarray:
        """What a server would report for `sps` with this γ, on long answers."""
        return expected_rates(self.log_odds(gamma), self.spread)

    def tokens_per_round(self, gamma: int) -> float:
        return 1 + float(self.rates(gamma).sum())

    def with_tokens(self, gamma: int, tokens_per_round: float) -> Self:
        """With all its log-odds moved alike, so that a draft of this length gives so many."""
        medians, low, high = self.log_odds(gamma), -_WIDEST_SHIFT, _WIDEST_SHIFT
        for _ in range(_FITTING_STEPS):
            middle = (low + high) / 2
            is_short = 1 + expected_rates(medians + middle, self.spread).sum() < tokens_per_round
            low, high = (middle, high) if is_short else (low, middle)
        return self.of_log_odds(medians + middle, self.spread)

    def scaled(self, factor: float) -> Self:
        """With each position's mean α multiplied by `factor`, up to 1."""
        means = _by_request(self.log_odds(len(self.alphas)), self.spread).mean(axis=0)
        alphas = [self.of_alpha(min(1.0, factor * mean), self.spread).alphas[0] for mean in means]
        return self.model_copy(update={"alphas": tuple(alphas)})


@lru_cache(maxsize=1024)  # a plan scales the same acceptance for each of its trials
def _median_alpha(mean: float, spread: float) -> float:
    wanted = _log_odds(np.array([mean]))
    median = wanted.copy()
    for _ in range(_FITTING_STEPS):
        median += wanted - _log_odds(_by_request(median, spread).mean(axis=0))
    return float(_chance(median)[0])


def expected_rates(medians: np.ndarray, spread: float) -> np.ndarray:
    """A request that accepts little has more rounds, and so counts for more in a server's rates.

    `medians` are log-odds, with the positions on their last axis.
    """
    reached = _by_request(medians, spread).cumprod(axis=-1)
    rounds = 1 / (1 + reached.sum(axis=-1, keepdims=True))
    return (rounds * reached).sum(axis=-2) / rounds.sum(axis=-2)


def _by_request(medians: np.ndarray, spread: float) -> np.ndarray:
    """[…, requests, positions]"""
    return _chance(medians[..., None, :] + spread * normal_quantiles(_REQUEST_KINDS)[:, None])


def _conditional(rates: np.ndarray) -> np.ndarray:
    return rates / np.maximum(np.append(1.0, rates[:-1]), np.finfo(float).tiny)


def _log_odds(chance: np.ndarray) -> np.ndarray:
    chance = np.clip(chance, _SUREST, 1 - _SUREST)
    return np.log(chance / (1 - chance))


def _chance(log_odds: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-log_odds))
