"""Lookahead decoding (Fu et al., arXiv 2402.02057). Its pass needs tensors, so that is in the engine."""

from typing import NamedTuple

from ..records.rounds import RoundPlan
from .base import USE_CONFIDENCE, Method, Setting


class LookaheadShape(NamedTuple):
    window: int
    ngram: int
    guesses: int

    @property
    def widest_pass(self) -> int:
        return (self.window + self.guesses) * (self.ngram - 1)


# Width costs time on a CPU, and is nearly free on an accelerator.
NARROW_LOOKAHEAD = LookaheadShape(window=2, ngram=2, guesses=2)
WIDE_LOOKAHEAD = LookaheadShape(window=5, ngram=4, guesses=5)


class Lookahead(Method):
    """The target guesses runs of tokens for itself and verifies them in the same pass, with no draft."""

    plain_name, colour = "Lookahead", "#B8A800"
    uses_draft = reads_confidence = reads_entropy = False
    replays_passes = True  # which were recorded at one shape, so its settings are never searched
    assumed = WIDE_LOOKAHEAD._asdict()

    gamma = 0
    window = Setting(int, 1, 64, "The width of the window of future positions.", symbol="W")
    ngram = Setting(int, 2, 16, "The length of the n-grams.", symbol="N")
    guesses = Setting(int, 1, 64, "The n-grams that a pass verifies, at most.", symbol="G")

    @property
    def widest_pass(self) -> int:
        return LookaheadShape(self.window, self.ngram, self.guesses).widest_pass

    @property
    def reach(self) -> int:
        return self.window + self.ngram - 2


def plan_lookahead(position: int, guessed: int, side_tokens: int) -> RoundPlan:
    """A pass without the draft, whose guesses are `guessed` tokens deep."""
    return RoundPlan(position, USE_CONFIDENCE, guessed, 0, 0, 0, 0, side_tokens, 0)
