"""One pass over a tree of draft tokens, and the walk down from its root by the one verification rule."""

from ...sim.records.rounds import Outcome, RoundPlan
from ..workers.target import Check, PassSummary, Rejection
from .draft_tree import DraftTree
from .sequence import Sequence
from .verification import accepts


class TreePass:
    def __init__(self, sequence: Sequence, tree: DraftTree) -> None:
        self.sequence, self.tree = sequence, tree
        inner, leaves = tree.rows
        self.nodes = inner + leaves  # by row
        self.depths = [tree.depths[node] for node in self.nodes]
        self.proposals = [tree.proposals[node] for node in inner]
        rows = {node: row for row, node in enumerate(self.nodes)} | {-1: -1}
        self.parents = [rows[tree.parents[node]] for node in self.nodes]
        self.children = {
            (rows[tree.parents[node]], tree.tokens[node]): rows[node]
            for node in sorted(self.nodes[1:], reverse=True)  # so that the lowest rank has a repeated token
        }
        self.path, self.decided = [0], list[int]()  # the walk's rows, and the token after each

    @property
    def check(self) -> Check:
        sequence, first = self.sequence, len(self.sequence.text) - 1
        return Check(
            sequence.reading(first, [self.tree.tokens[node] for node in self.nodes]),
            sequence.request.sampling,
            tested=[proposal.token for proposal in self.proposals],
            keys=list(map(sequence.key.ahead, self.depths[len(self.proposals) :])),
            parents=[first + row for row in self.parents],
            followed=sequence.followed,
        )

    def walk(self, verdict: PassSummary) -> Rejection | None:
        """Go on to the walk's end, or to a rejected sample, whose replacement the caller must `emit`."""
        sequence = self.sequence
        while len(self.decided) < len(self.path):
            row, key = self.path[-1], sequence.key.ahead(len(self.decided))
            if sequence.request.sampling.greedy or row >= len(self.proposals):
                self.emit(verdict.tokens[row])
            elif accepts(verdict.chances[row], self.proposals[row], key):
                self.emit(self.proposals[row].token)
            else:
                return Rejection(sequence.cache, row, key, None)
        return None

    def emit(self, token: int) -> None:
        self.decided.append(token)
        if (child := self.children.get((self.path[-1], token))) is not None:
            self.path.append(child)

    def commit(self, verdict: PassSummary) -> tuple[RoundPlan, Outcome]:
        sequence, reached = self.sequence, self.nodes[self.path[-1]]
        plan = self.tree.plan(sequence.position)
        outcome = self.tree.settle(reached, sequence.remaining(self.decided))
        # Both models keep the entries of the walk's path.
        sequence.followed, sequence.surviving_lane = len(sequence.text) - 1 + self.path[-1], reached
        sequence.commit(self.decided[: outcome.committed], [verdict.logit_gaps[row] for row in self.path])
        sequence.drafted_until = len(sequence.text)
        return plan, outcome
