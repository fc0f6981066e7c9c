"""A tree's acceptance, from its chain's and the odds of lower ranks."""

from functools import cache, lru_cache
from math import ceil
from statistics import geometric_mean

import numpy as np

from ...data import SHIPPED
from ...sim.costs.placement import STEPWISE_HEADS
from ...sim.methods.base import MAX_LANES
from ...sim.methods.settings import Settings
from ...sim.methods.tree import Tree, TreeShape
from ...sim.serving import PositionAcceptance, StepCosts
from ...sim.serving.trees import tree_tokens
from ...sim.support.validated import Record
from ..scenario.scenario import Scenario
from .acceptance import AcceptanceEstimate

_NEXT_TO_NOTHING = 1e-6  # accepted tokens a round


class TreeFit(Record):
    """How SGLang's trees did in public runs. benchmarks/gpu_costs/trees.py fits it."""

    loss: float  # in log-odds, at each level past the first, against the same head's chain
    runner_up: float  # as in `AlphaModel`
    deviation: float  # of what is left unexplained, in log-odds
    step_seconds: float  # more for each draft step, to choose a level's nodes and attend within the tree

    def added_to(self, costs: StepCosts) -> StepCosts:
        return costs._replace(draft=costs.draft._replace(fixed=costs.draft.fixed + self.step_seconds))

    def applied_to(self, chain: PositionAcceptance, gamma: int) -> PositionAcceptance:
        odds = chain.log_odds(gamma) - self.loss * (np.arange(gamma) > 0)
        return PositionAcceptance.of_log_odds(odds, chain.spread).model_copy(
            update={"tree_runner_up": self.runner_up}
        )


@cache
def shipped_tree_fit() -> TreeFit:
    return TreeFit.model_validate_json((SHIPPED / "catalog" / "trees.json").read_bytes())


def is_fitted(scenario: Scenario) -> bool:
    """Public runs tell of SGLang's trees and of heads'. Others are as the method defines them."""
    server, drafter = scenario.server, scenario.speculation.drafter
    return not server.is_own and (
        drafter in STEPWISE_HEADS or (server.runs_in, drafter) == ("sglang", "model")
    )


@lru_cache(maxsize=4096)
def as_chain(chain: AcceptanceEstimate, shape: TreeShape, fit: TreeFit | None) -> AcceptanceEstimate:
    """That of a chain with this tree's depth and tokens a round. Without a `fit`, the tree loses nothing.

    The user's own trees correct the result: those of this shape, or else all.
    """
    acceptance, gamma = chain.acceptance, shape.gamma
    if acceptance.tokens_per_round(gamma) - 1 < _NEXT_TO_NOTHING:
        return chain
    same = [one for one in chain.trees if one.tree == shape]
    corrections = [
        max(one.tokens_per_round - 1, _NEXT_TO_NOTHING) / _accepted(acceptance, one.tree, fit)
        for one in same or chain.trees
        if one.tree
    ]
    tokens = 1 + _accepted(acceptance, shape, fit) * geometric_mean(corrections or [1.0])
    return _with_tokens(chain, gamma, min(tokens, shape.verified_tokens), None if same else fit)


def as_grown(chain: AcceptanceEstimate, settings: Settings, fit: TreeFit | None) -> AcceptanceEstimate:
    """As `as_chain`, for a tree whose shape varies."""
    acceptance, gamma = chain.acceptance, settings.gamma or 1
    tokens = tree_tokens(settings, fit.applied_to(acceptance, gamma) if fit else acceptance)
    return _with_tokens(chain, gamma, tokens, fit)


def _with_tokens(
    chain: AcceptanceEstimate, gamma: int, tokens: float, fit: TreeFit | None
) -> AcceptanceEstimate:
    deviations = np.hypot(chain.deviations, fit.deviation if fit else 0.0)
    return chain._replace(
        acceptance=chain.acceptance.with_tokens(gamma, tokens), deviations=tuple(deviations.tolist())
    )


def _accepted(chain: PositionAcceptance, shape: TreeShape, fit: TreeFit | None) -> float:
    gamma, lanes, verified = shape
    if lanes == 1:  # a row may give only the tokens that were verified
        lanes = min(MAX_LANES, max(1, ceil((verified - 1) / gamma)))
    # SGLang can also verify children that got no place in their level. They are taken to add nothing.
    verified = min(verified, 1 + gamma * lanes)
    tree = Settings.checked(method=Tree.name, gamma=gamma, lanes=lanes, epsilon=0.0, verified_tokens=verified)
    return max(tree_tokens(tree, fit.applied_to(chain, gamma) if fit else chain) - 1, _NEXT_TO_NOTHING)
