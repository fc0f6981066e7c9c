"""Plain speculation (Leviathan et al., arXiv 2211.17192)."""

from .base import Method, geometric_sum


def sps_speedup(alpha: float, gamma: int, c: float) -> float:
    """Serial speculation. Exact."""
    return geometric_sum(alpha, gamma + 1) * c / (c + gamma)


class Sps(Method):
    """The draft writes a few tokens, and then the target verifies them all in one pass."""

    plain_name, colour = "plain speculation", "#E69F00"
    reads_confidence = reads_entropy = False
    closed_form, closed_form_is_exact = staticmethod(sps_speedup), True
    in_vllm = True

    def stops_early(self, signal: int) -> bool:
        return False
