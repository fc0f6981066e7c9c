"""SpecBranch (Shen et al., arXiv 2506.01979), and its two ablations."""

from collections.abc import Sequence
from typing import ClassVar, Self

from .base import ALL_REJECT, KEEP_DRAFTING, MAX_LANES, USE_CONFIDENCE, Method, Setting, geometric_sum


def specbranch_speedup(alpha: float, gamma: int, c: float) -> float:
    """SpecBranch with one lane, no confidence stop and no H-RAD. Exact for those settings."""
    return c / ((1 - alpha) * (gamma - 1) + max(gamma, c) / geometric_sum(alpha, gamma))


class SpecBranch(Method):
    """While the target verifies, the draft forks several guesses at the first token that it is unsure of."""

    name, plain_name, colour = "specbranch", "SpecBranch", "#0072B2"
    has_lanes = under_theorem1 = True
    reads_entropy = False
    closed_form = staticmethod(specbranch_speedup)
    assumed: ClassVar = {"k_max": 4, "epsilon": 0.2}

    k_max = Setting(
        int,
        1,
        MAX_LANES,
        "Lanes at a branch point, at most.",
        candidates=(1, 2, 3, 4, 6, 8, 12, 16),
        starts=(4, 4),
        title="lanes",
    )
    epsilon = Setting(
        float,
        0,
        1,
        "The confidence at which a trunk ends, or the chance at which a tree's path does.",
        candidates=(0.0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8),
        starts=(0.0, 0.4),
        symbol="ε",
        title="confidence stop",
    )
    hrad = Setting(
        bool, False, True, "Let a small trained network decide where a trunk ends.", symbol="H-RAD"
    )

    def trunk_length(self, confidences: Sequence[float], entropies: Sequence[float], signal: int) -> int:
        if signal == ALL_REJECT:
            return 0
        if signal == USE_CONFIDENCE:
            for index in range(len(confidences)):
                if confidences[index] <= self.epsilon:
                    return index
        return KEEP_DRAFTING

    def lane_count(self, confidence: float) -> int:
        return int(self.k_max * (1 - confidence) + 1e-9)  # the nudge keeps 5 × (1 − 0.6) from flooring to 1

    def stops_early(self, signal: int) -> bool:
        return signal == USE_CONFIDENCE and self.epsilon > 0

    def in_a_batch(self) -> Self:
        return self.with_values(hrad=True)  # whose place a batch takes: it signals "all reject" after a miss


class WithoutHrad(SpecBranch):
    """SpecBranch, with confidence alone to end a trunk."""

    name, colour, fixed = "specbranch-no-hrad", "#56B4E9", {"hrad": False}
    plain_name = "SpecBranch without H-RAD"


class WithoutBranches(SpecBranch):
    """SpecBranch, with a single lane."""

    name, colour, fixed = "specbranch-no-branch", "#7B6FD0", {"k_max": 1}
    plain_name = "SpecBranch with one lane"
