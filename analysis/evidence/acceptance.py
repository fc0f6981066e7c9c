"""Acceptance as a distribution: as given, or as the model of published figures has it."""

from collections.abc import Sequence
from functools import lru_cache
from math import log2
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from ...sim.costs.model_catalog import short_name
from ...sim.costs.placement import BLOCK_HEADS, LOOK_UPS, Drafter
from ...sim.serving import PositionAcceptance
from ...sim.serving.position_acceptance import Rates, expected_rates
from ...sim.support.errors import InputError
from ..readers.names import same_model
from ..readers.observed import Observed
from ..scenario.catalogs import architecture_at_hand, original_of
from ..scenario.drafters import DRAFTER_NAMES
from .acceptance_model import AcceptanceModel, Case, shipped_model
from .tasks import MIXED, benchmark_of, kind_of

NINETY = NormalDist().inv_cdf(0.95)
QUOTED_GAMMA = 3
# Assumed, where a head's config does not tell the context that it was trained on. Most EAGLE heads that do
# tell have this one. An MTP layer is trained with its target, and a draft model on long texts.
_TRAINED_CONTEXTS = {"eagle": 2048, "eagle3": 2048} | dict.fromkeys(BLOCK_HEADS, 8192)
_LONGEST_TOLD = 16_384  # a longer one in a head's config is only copied from its target's
_MOST_OCTAVES = 2.5  # by which a head has collapsed

# "published" where figures for this very pair shift the model, and "typical" where none do.
AcceptanceKind = Literal["given", "measured", "published", "typical"]


class AcceptanceEstimate(NamedTuple):
    acceptance: PositionAcceptance  # the median
    source: str
    kind: AcceptanceKind = "measured"
    deviations: tuple[float, ...] = (0.0,)  # of its log-odds, by position. Later ones are like the last
    proposed_share: float | None = None  # of γ tokens a round, where logged answers tell it
    trees: tuple[Observed, ...] = ()  # the user's own, which `acceptance` is the chain of

    @property
    def is_modelled(self) -> bool:
        """Nothing of the user's own backs it."""
        return self.kind in ("published", "typical")

    def at(self, score: float) -> PositionAcceptance:
        """So many standard deviations above the median."""
        if not (score and any(self.deviations)):
            return self.acceptance
        positions = max(len(self.acceptance.alphas), len(self.deviations))
        return PositionAcceptance.of_log_odds(self._log_odds(positions, [score])[0], self.acceptance.spread)

    def tokens_at(self, gamma: int, scores: Sequence[float] | np.ndarray) -> np.ndarray:
        """The tokens a round at each score."""
        return 1 + expected_rates(self._log_odds(gamma, scores), self.acceptance.spread).sum(axis=1)

    def range_at(self, gamma: int) -> tuple[float, float]:
        """A 90% interval of the tokens a round."""
        low, high = self.tokens_at(gamma, (-NINETY, NINETY)).tolist()
        return low, high

    def _log_odds(self, positions: int, scores: Sequence[float] | np.ndarray) -> np.ndarray:
        deviations = np.pad(self.deviations, (0, positions), "edge")[:positions]
        return self.acceptance.log_odds(positions) + np.outer(scores, deviations)


def case_of(
    target: str,
    drafter: Drafter,
    draft: str | None = None,
    task: str | None = None,
    temperature: float | None = None,
    context: float = 0.0,
) -> Case:
    """A fine-tune is taken for its original."""
    draft = None if draft in DRAFTER_NAMES else draft
    model, original = architecture_at_hand(draft), original_of(target) or target
    octaves = 0.0
    if (trained := _TRAINED_CONTEXTS.get(drafter)) and "long" not in short_name(draft or "").lower():
        trained = model.context_limit if model and model.context_limit <= _LONGEST_TOLD else trained
        octaves = min(_MOST_OCTAVES, log2(max(1.0, context / trained)))
    return Case(
        original,
        drafter,
        draft,
        kind_of(task) or MIXED,
        benchmark_of(task),
        temperature,
        draft_billions=model.active_parameters / 1e9 if model and drafter == "model" else None,
        octaves=round(octaves, 2),
        is_finetune=drafter not in LOOK_UPS and not same_model(original, target),
    )


@lru_cache(maxsize=256)
def modelled(case: Case, model: AcceptanceModel | None = None) -> AcceptanceEstimate:
    means, deviations, is_published = (model or shipped_model()).log_odds(case)
    source = (
        "fitted to published figures, this pair's among them"
        if is_published
        else f"fitted to other pairs' published figures, and typical of {DRAFTER_NAMES[case.drafter]}"
    )
    kind: AcceptanceKind = "published" if is_published else "typical"
    return AcceptanceEstimate(PositionAcceptance.of_log_odds(means), source, kind, tuple(deviations.tolist()))


def most_accepted(target: str, drafter: Drafter, drafts: Sequence[str]) -> str:
    """Of these drafts of one kind, the one that should accept most. The first wins a tie."""

    def tokens(draft: str) -> float:
        return modelled(case_of(target, drafter, draft)).acceptance.tokens_per_round(QUOTED_GAMMA)

    return max(drafts, key=tokens)


def geometric(alpha: float, gamma: int) -> Rates:
    return Rates(tuple(alpha ** np.arange(1, gamma + 1)))


def alpha_for(acceptance_length: float, gamma: int | None, has_alpha: bool) -> float:
    """The one α, at every position, that gives these tokens a round."""
    if has_alpha:
        raise InputError("--acceptance-length stands in place of --alpha. Leave out one of them.")
    if not gamma:
        raise InputError("--acceptance-length depends on the draft length. Give that as one --gamma.")
    return Observed.of(gamma, acceptance_length, 1.0, (), None).alpha


@lru_cache(maxsize=1024)
def of_alpha(alpha: float, serial_gamma: int | None) -> AcceptanceEstimate:
    """For a serial method α stands for its tokens a round, which a spread of α must then keep."""
    if serial_gamma:
        found = PositionAcceptance.of_rates([geometric(alpha, serial_gamma)])
    else:
        found = PositionAcceptance.of_alpha(alpha)
    return AcceptanceEstimate(found, f"α = {alpha:.3g}, as given", "given")
