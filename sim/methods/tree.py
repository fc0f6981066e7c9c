"""A tree of draft tokens (after SpecInfer, arXiv 2305.09781, and EAGLE-2, arXiv 2406.16858)."""

from dataclasses import replace
from typing import ClassVar, NamedTuple

from .base import MAX_GAMMA, MAX_LANES, Method, Setting
from .hedged import Hedged


class TreeShape(NamedTuple):
    """Of a tree that has the same size in every round, as SGLang's have."""

    gamma: int
    lanes: int
    verified_tokens: int


class Tree(Method):
    """The draft writes a tree of the likeliest continuations, and the target verifies it all in one pass."""

    plain_name, colour = "tree drafting", "#8C510A"
    grows_tree = is_sglangs_tree = True
    reads_entropy = False
    assumed: ClassVar = {"lanes": 4, "epsilon": 0.0}

    gamma = replace(Method.gamma, candidates=(*range(1, 9), 10, 12, 16, 24, 32), starts=(4, 4))
    lanes = replace(Hedged.lanes, candidates=(1, 2, 3, 4, 6, 8), starts=(2, 2))
    epsilon = replace(
        Hedged.epsilon, candidates=(0.0, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5), starts=(0.1, 0.1)
    )
    verified_tokens = Setting(
        int,
        0,
        MAX_GAMMA * MAX_LANES + 1,
        "Prune the grown tree to so many tokens, its root included, as SGLang does. 0 verifies them all.",
        candidates=(0, 4, 6, 8, 12, 16, 24, 32, 48, 64),
        starts=(8, 8),
        title="tokens verified",
        default=0,
    )

    def level_width(self, depth: int) -> int:
        return self.lanes

    def node_score(self, chance: float, depth: int, rank: int) -> float:
        return chance if chance > self.epsilon else 0.0
