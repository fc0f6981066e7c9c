"""A draft's acceptance as a server counted it."""

from collections.abc import Sequence
from itertools import groupby
from typing import Self

import numpy as np

from ...sim.methods.base import MAX_GAMMA, MAX_LANES, geometric_sum
from ...sim.methods.tree import TreeShape
from ...sim.serving.position_acceptance import Rates
from ...sim.support.errors import InputError
from ...sim.support.numbers import rounded
from ...sim.support.validated import Record

ROUNDING = 0.011
_COUNTS_AGREE = 0.1  # a round that ends an answer is counted whole, and throughputs are rounded


class Observed(Record):
    """A draft's acceptance at one γ."""

    draft: str | None
    gamma: int
    alpha: float  # the one α, at every position, that gives these tokens per round
    tokens_per_round: float
    draft_acceptance_rate: float
    position_rates: tuple[float, ...]  # unconditional; none if the file has none
    rounds: float
    counts_misses: bool = False  # of look-up: the rounds without a match are among these
    is_counted: bool = True  # if not, `rounds` is only a weight
    tree: TreeShape | None = None  # if it was one. The figures above are then those of a chain like it

    @classmethod
    def of(
        cls, gamma: int, tokens_per_round: float, rounds: float, rates: Sequence[float], draft: str | None
    ) -> Self:
        if not 1 <= gamma <= MAX_GAMMA or not 1 <= tokens_per_round <= gamma + 1 + ROUNDING:
            raise InputError(
                f"{rounded(tokens_per_round)} tokens a round cannot come from γ = {gamma}. "
                f"A round gives 1 to γ + 1, and γ is at most {MAX_GAMMA}."
            )
        from scipy.optimize import brentq  # slow to import

        wanted = min(tokens_per_round, gamma + 1)
        alpha = brentq(lambda alpha: geometric_sum(alpha, gamma + 1) - wanted, 0, 1, xtol=1e-15)
        return cls.checked(
            draft=draft,
            gamma=gamma,
            alpha=round(alpha, 12),
            tokens_per_round=tokens_per_round,
            draft_acceptance_rate=(tokens_per_round - 1) / gamma,
            position_rates=tuple(rates),
            rounds=rounds,
        )

    def with_misses(self) -> Self:
        return self.model_copy(update={"counts_misses": True})

    def counted(self, is_counted: bool) -> Self:
        return self.model_copy(update={"is_counted": is_counted})

    def of_tree(self, tree: TreeShape | None) -> Self:
        return self.model_copy(update={"tree": tree})

    def cut_to(self, positions: int) -> "Observed | None":
        if not (rates := self.position_rates[:positions]):
            return None
        return Observed.of(len(rates), 1 + sum(rates), self.rounds, rates, self.draft).counted(
            self.is_counted
        )

    @property
    def rates(self) -> Rates:
        geometric = tuple(self.alpha ** np.arange(1, self.gamma + 1))
        return Rates(self.position_rates or geometric, self.rounds)


def pooled(observed: Sequence[Observed]) -> list[Observed]:
    """One for each draft, γ and tree, with each observation weighed by its rounds."""
    found = []
    for (draft, gamma, _), some in groupby(sorted(observed, key=_kind), _kind):
        group = list(some)
        group = [one for one in group if one.counts_misses] or group
        weights = [one.rounds for one in group]
        length = np.average([one.tokens_per_round for one in group], weights=weights)
        rates = []
        if all(one.position_rates for one in group):
            rates = np.average([one.position_rates for one in group], axis=0, weights=weights).tolist()
        whole = Observed.of(gamma, float(length), sum(weights), rates, draft or None)
        whole = whole.counted(all(one.is_counted for one in group)).of_tree(group[0].tree)
        found.append(whole.with_misses() if group[0].counts_misses else whole)
    return found


def _kind(observed: Observed) -> tuple[str, int, tuple[int, ...]]:
    return observed.draft or "", observed.gamma, observed.tree or ()


def of_chains(observed: Sequence[Observed]) -> list[Observed]:
    """Trees stand in for chains only where no chain was measured."""
    return [one for one in observed if not one.tree] or list(observed)


def of_trees(observed: Sequence[Observed]) -> tuple[Observed, ...]:
    return tuple(one for one in observed if one.tree)


def tree_shape(gamma: int, lanes: int | None, verified_tokens: int | None) -> TreeShape | None:
    """None for a chain that is verified whole."""
    lanes = min(lanes or 1, MAX_LANES)
    shape = TreeShape(gamma, lanes, verified_tokens or 1 + gamma * lanes)
    return shape if gamma and shape != (gamma, 1, gamma + 1) else None


def over_all_rounds(matched: Sequence[Observed], written_tokens: float) -> list[Observed]:
    """A server counts only the rounds in which look-up had a match. Each of the others wrote one token."""
    rounds = sum(one.rounds for one in matched)
    missed = written_tokens - sum(one.rounds * one.tokens_per_round for one in matched)
    if not rounds or missed < -_COUNTS_AGREE * written_tokens:  # some of what was written is not in the file
        return list(matched)
    share = rounds / (rounds + max(0, missed))
    return [
        Observed.of(
            one.gamma,
            1 + share * (one.tokens_per_round - 1),
            one.rounds / share,
            [share * rate for rate in one.position_rates],
            one.draft,
        ).with_misses()
        for one in matched
    ]
