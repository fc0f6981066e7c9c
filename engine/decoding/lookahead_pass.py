"""One pass of lookahead. Every token is drawn from p, and a guess only saves the pass for the next."""

from ...sim.methods.lookahead import LookaheadShape, plan_lookahead
from ...sim.methods.rules import settle
from ...sim.records.rounds import Outcome, RoundPlan
from ..workers.target import Check, PassSummary
from .jacobi import JacobiWindow
from .sequence import Sequence


class LookaheadPass:
    def __init__(self, sequence: Sequence) -> None:
        shape = LookaheadShape(*(getattr(sequence.schedule, name) for name in LookaheadShape._fields))
        self.window = sequence.lookahead = sequence.lookahead or JacobiWindow(shape, sequence.request.prompt)
        self.sequence, self.layout = sequence, self.window.layout(sequence.text[-1])

    @property
    def check(self) -> Check:
        sequence, layout = self.sequence, self.layout
        first, depths = len(sequence.text) - 1, [0]
        for parent in layout.parents[1 : 1 + len(layout.guess_rows)]:
            depths.append(depths[parent] + 1)
        return Check(
            sequence.reading(first, layout.tokens),
            sequence.request.sampling,
            keys=list(map(sequence.key.ahead, depths)),
            parents=[first + row for row in layout.parents],
            frontier=layout.frontier,
            followed=sequence.followed,
        )

    def commit(self, verdict: PassSummary) -> tuple[RoundPlan, Outcome]:
        sequence, layout = self.sequence, self.layout
        self.window.step(verdict.likeliest)
        rows, tokens = [0], [verdict.tokens[0]]
        while (rows[-1], tokens[-1]) in layout.guess_rows:
            rows.append(layout.guess_rows[rows[-1], tokens[-1]])
            tokens.append(verdict.tokens[rows[-1]])
        guessed = self.window.shape.ngram - 1 if layout.guess_rows else 0
        plan = plan_lookahead(sequence.position, guessed, len(layout.tokens) - 1 - guessed)
        outcome = settle(plan, len(tokens) - 1, False, False, sequence.remaining(tokens))
        sequence.followed = len(sequence.text) - 1 + rows[-1]
        sequence.commit(tokens[: outcome.committed], [verdict.logit_gaps[row] for row in rows])
        return plan, outcome
