"""Scripted acceptance: a drawn trace says what is accepted, so random weights can stand in for real ones.

Every pass, sample and test still runs. The script then replaces the few numbers that the host reads of them.
"""

from typing import NamedTuple

from ...sim.acceptance.recorded import Trace
from ...sim.methods.base import MAX_LANES, Method
from .draft_tree import DraftTree
from .verification import Proposal

# The draft's ranked choices, and one token that is none of them.
SMALLEST_VOCABULARY = MAX_LANES + 1
_STRIDE = 7919  # a prime, so that the text wanders over the vocabulary


class TreeScript(NamedTuple):
    """What a script says of one round's tree, besides its proposals."""

    answers: list[int]  # by depth, the token that the target emits next
    strays: list[float]  # by node, the draft's confidence there if it is off the text's path

    def proposal(self, tree: DraftTree, node: int, on_path: Proposal) -> Proposal:
        above = node
        while above and tree.tokens[above] == self.answers[tree.depths[above] - 1]:
            above = tree.parents[above]
        return on_path._replace(confidence=self.strays[node]) if above else on_path


class AcceptanceScript(NamedTuple):
    trace: Trace
    vocab_size: int

    def answer(self, position: int) -> int:
        """The token that the target emits."""
        return self._choice(position, self.trace.rank[self._entry(position)])

    def proposal(self, position: int) -> Proposal:
        entry = self._entry(position)
        return Proposal(
            self._choice(position, 0), 1.0, self.trace.confidence[entry], self.trace.entropy[entry]
        )

    def tree(self, position: int, schedule: Method) -> TreeScript:
        """Off the text's path, the draft shows the confidences of other positions, as in the simulator."""
        drafted = self.trace.confidence[1:]  # the prefill's position has none
        strays = [drafted[(position * _STRIDE + node) % len(drafted)] for node in range(schedule.most_nodes)]
        return TreeScript([self.answer(position + depth) for depth in range(schedule.gamma)], strays)

    def signal(self, position: int) -> int:
        assert self.trace.signal is not None
        return self.trace.signal[position]

    def _choice(self, position: int, rank: int) -> int:
        return (position * _STRIDE + rank) % self.vocab_size

    def _entry(self, position: int) -> int:
        """The draft runs on past the answer's end, where the trace starts again."""
        return position % len(self.trace)


def scripted_ranking(proposal: Proposal, vocab_size: int) -> list[int]:
    """The draft's own sample, and then its other choices."""
    return [(proposal.token + rank) % vocab_size for rank in range(MAX_LANES)]
