"""The one verification rule, and the keyed randomness that it draws on.

Lanes never change this rule: a lane survives only if the rule happens to emit its head. That is why
every method gives exactly the target's distribution. Distributions stay on their device, and only the
uniforms come from the host, so a seed means the same everywhere.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch

from ..runners.cuda.calls import send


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


def draw(weights: torch.Tensor, keys: Sequence[Key], role: Role) -> torch.Tensor:
    """A token for each row, by the inverse CDF. A row need not sum to 1, and a zero weight is never drawn."""
    cumulative = weights.cumsum(dim=-1)  # [rows, vocab]
    by_key = {key: key.uniform(role) for key in set(keys)}  # lanes share theirs
    uniforms = send([[by_key[key]] for key in keys], weights.device)
    tokens = torch.searchsorted(cumulative.div_(cumulative[:, -1:].clone()), uniforms, right=True)
    return tokens.flatten().clamp(max=weights.shape[-1] - 1)  # NaN sorts last


def accepts(chance: float, proposal: Proposal, key: Key) -> bool:
    """u < p(x) / q(x), for a `chance` of p(x). The inequality is strict, so u = 0 cannot accept p(x) = 0."""
    if chance == 0 or chance >= proposal.probability:  # whatever u is, as always when greedy
        return chance > 0
    return key.uniform(Role.ACCEPT_TEST) * proposal.probability < chance


def accepted_run(chances: Sequence[float], trunk: Sequence[Proposal], key: Key) -> int:
    """How many leading tokens of a trunk are accepted. `key` is that of the first."""
    return next(
        (at for at, one in enumerate(trunk) if not accepts(chances[at], one, key.ahead(at))), len(trunk)
    )


def corrections(
    p: torch.Tensor, q: torch.Tensor | None, certain: Sequence[int | None], keys: Sequence[Key]
) -> list[int]:
    """For each row of p, the token that replaces a rejected one, drawn from max(p − q, 0).

    `certain` has a row's token if its q was all on that one. `q` has the other rows, in order.
    """
    residual = p.clone()
    if q is not None:
        rows = [row for row, token in enumerate(certain) if token is None]
        residual.index_add_(0, send(rows, p.device), q, alpha=-1).clamp_(min=0)
    if taken := [row * p.shape[1] + token for row, token in enumerate(certain) if token is not None]:
        residual.view(-1).index_fill_(0, send(taken, p.device), 0)
    # Rounding can reject a token although p = q, which leaves no residual.
    weights = torch.where(residual.any(dim=-1, keepdim=True), residual, p)
    return draw(weights, keys, Role.RESIDUAL_DRAW).tolist()
