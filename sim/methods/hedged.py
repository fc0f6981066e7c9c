"""This project's own method, after Speculative Speculative Decoding (arXiv 2603.03251)."""

from collections.abc import Sequence
from typing import ClassVar, Self

from .base import KEEP_DRAFTING, MAX_GAMMA, MAX_LANES, Method, RankOdds, Setting
from .lanes import band_of
from .specbranch import SpecBranch


class Hedged(Method):
    """While the target verifies, the draft writes on from the likeliest outcomes, rejections included."""

    plain_name, colour = "hedged branching", "#009E73"
    has_lanes = True
    reads_entropy = False
    assumed: ClassVar = {"lanes": 4, "restart": 0, "epsilon": 0.05}

    lanes = Setting(
        int,
        1,
        MAX_LANES,
        "The outcomes of a pass that get a lane each, or the nodes in a level of a tree.",
        candidates=(1, 2, 3, 4, 6, 8, 12, 16),
        starts=(6, 6),
    )
    restart = Setting(
        int,
        0,
        MAX_GAMMA - 1,
        "The trunk after a miss, up to γ − 1 tokens.",
        candidates=(0, 1, 2, 3, 4, 5, 6, 8, 12, 16),
        starts=(1, 2),
        title="trunk after a miss",
        below="gamma",
    )
    epsilon = SpecBranch.epsilon

    def trunk_length(self, confidences: Sequence[float], entropies: Sequence[float], signal: int) -> int:
        """At least `restart` tokens. A lane's others follow while they are likely to be worth the width."""
        if len(confidences) < self.restart:
            return KEEP_DRAFTING
        joint = 1.0
        for index in range(len(confidences)):
            joint *= confidences[index]
            if index >= self.restart and joint <= self.epsilon:
                return index
        return len(confidences)

    def lane_count(self, confidence: float) -> int:
        return self.lanes

    def has_lane(
        self, odds: RankOdds, confidences: Sequence[float], agreed: int, rank: int, lanes: int
    ) -> bool:
        """Whether fewer than `lanes` outcomes are likelier. Ties go to fewer tokens, then the lower rank."""
        if rank >= MAX_LANES:
            return False
        reach = 1.0
        for index in range(agreed):
            reach *= odds[band_of(confidences[index])][0]
        chance = reach * odds[band_of(confidences[agreed])][rank]
        if chance * (lanes + 1) > 1 + 1e-9:  # the outcomes' chances add up to 1 at most
            return True

        likelier, reach = 0, 1.0
        for index in range(len(confidences)):
            row = odds[band_of(confidences[index])]
            for other in range(0 if index == len(confidences) - 1 else 1, MAX_LANES):
                rival = reach * row[other]
                if rival > chance or (
                    rival == chance and (index < agreed or (index == agreed and other < rank))
                ):
                    likelier += 1
                    if likelier == lanes:
                        return False
                elif other > 0:
                    break
            reach *= row[0]
            if reach < chance:
                break
        return True

    def stops_early(self, signal: int) -> bool:
        return False

    def in_a_batch(self) -> Self:
        return self.with_values(restart=0)
