"""PEARL (Liu et al., arXiv 2408.11850)."""

from collections.abc import Sequence

from .base import Method, geometric_sum


def pearl_speedup(alpha: float, gamma: int, c: float) -> float:
    """PEARL's long-run speedup, by renewal at each rejection. Exact."""
    return c / max(gamma, c) * geometric_sum(alpha, gamma) / (1 + alpha - alpha**gamma)


class Pearl(Method):
    """The draft writes on while the target verifies, and loses that work at any rejection."""

    plain_name, colour = "PEARL", "#CC79A7"
    has_lanes = under_theorem1 = True
    reads_confidence = reads_entropy = False
    closed_form, closed_form_is_exact = staticmethod(pearl_speedup), True

    def trunk_length(self, confidences: Sequence[float], entropies: Sequence[float], signal: int) -> int:
        return len(confidences)  # the whole lane after a hit, and nothing after a miss

    def stops_early(self, signal: int) -> bool:
        return False
