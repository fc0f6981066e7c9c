"""What a tree gains over a chain of its depth, for code that works with means."""

from functools import lru_cache

import numpy as np

from ..costs.steps import PassCost, StepCosts
from ..methods.settings import Settings
from ..methods.sps import Sps
from .deployment import Deployment
from .position_acceptance import PositionAcceptance
from .service import serve
from .traffic import Traffic

_REQUESTS, _TOKENS = 48, 500


def tree_tokens(tree: Settings, acceptance: PositionAcceptance) -> float:
    """Its tokens a round on long answers, where a chain has this acceptance."""
    gamma = tree.gamma or 1
    # The chain meets the same requests, and its exact figure takes out most of their noise.
    ours, chain = (_simulated(one, acceptance) for one in (tree, Settings(method=Sps.name, gamma=gamma)))
    return min(ours / chain * acceptance.tokens_per_round(gamma), gamma + 1, tree.schedule.widest_pass)


def _simulated(settings: Settings, acceptance: PositionAcceptance) -> float:
    # A class that is defined again keeps its name.
    return _cached(type(settings.schedule), settings, acceptance)  # type: ignore[arg-type]


@lru_cache(maxsize=4096)
def _cached(_: type, settings: Settings, acceptance: PositionAcceptance) -> float:
    server = Deployment(settings=settings, costs=StepCosts(PassCost(1.0)), kv_cache_tokens=2**40)
    traffic = Traffic(np.zeros(_REQUESTS), np.ones(_REQUESTS, np.int64), np.full(_REQUESTS, _TOKENS))
    ranks = serve(server, traffic, acceptance).replicas
    return float(ranks["round_tokens"].sum() / ranks["rounds"].sum())
