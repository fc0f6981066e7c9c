"""No speculation."""

from .base import Method


class Autoregressive(Method):
    """The target writes one token in each pass. Every speedup is measured against this."""

    name, plain_name, colour = "ar", "no speculation", "#8C8C8C"
    uses_draft = reads_confidence = reads_entropy = False
    in_vllm = True
    gamma = 0

    @staticmethod
    def closed_form(alpha: float, gamma: int, c: float) -> float:
        return 1.0
