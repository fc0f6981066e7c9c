"""The one verification rule, and the keyed randomness that it draws on.

Lanes never change this rule: a lane survives only if the rule happens to emit its head. That is why
every method gives exactly the target's distribution.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

# Probabilities over the target's vocabulary, or at temperature 0 the one token that has them all.
Distribution = np.ndarray | int


class Role(IntEnum):
    DRAFT_SAMPLE = 0
    ACCEPT_TEST = 1
    RESIDUAL_DRAW = 2
    DIRECT_DRAW = 3


class Key(NamedTuple):
    """Where a random draw belongs. It has no lane: keying by lane would bias the choice among lanes."""

    seed: int
    position: int

    def uniform(self, role: Role) -> float:
        return np.random.default_rng([int(role), self.position, self.seed]).random()

    def ahead(self, positions: int) -> "Key":
        return Key(self.seed, self.position + positions)


class Proposal(NamedTuple):
    """A token that the draft sampled."""

    token: int
    probability: float  # q(token), from exactly the q that it was sampled from
    confidence: float
    entropy: float


def probability(distribution: Distribution, token: int) -> float:
    return float(distribution == token if isinstance(distribution, int) else distribution[token])


def draw(distribution: Distribution, key: Key, role: Role) -> int:
    """Sample by the inverse CDF. The weights need not sum to 1, and a zero weight is never drawn."""
    if isinstance(distribution, int):
        return distribution
    cumulative = np.cumsum(distribution)
    return int(np.searchsorted(cumulative / cumulative[-1], key.uniform(role), side="right"))


def accepts(p: Distribution, proposal: Proposal, key: Key) -> bool:
    """u < p(x) / q(x). The inequality is strict, so u = 0 cannot accept a token with p(x) = 0."""
    if isinstance(p, int):
        return p == proposal.token
    return bool(key.uniform(Role.ACCEPT_TEST) * proposal.probability < p[proposal.token])


def correction(p: Distribution, q: Distribution, key: Key) -> int:
    """The token that replaces a rejected one, drawn from max(p − q, 0)."""
    if isinstance(p, int):
        return p
    residual = np.maximum(p - q, 0)
    # Rounding can reject a token although p = q, which leaves no residual.
    return draw(residual if residual.any() else p, key, Role.RESIDUAL_DRAW)
