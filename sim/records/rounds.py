"""Round records: what the simulator and the engine both emit, and all that metrics and timelines read."""

from typing import Annotated, NamedTuple

from pydantic import PlainSerializer


class RoundPlan(NamedTuple):
    """The work that a round did."""

    position: int  # output position of the first undecided token; the prefill gives position 0
    signal: int  # H-RAD's signal, or 1 where it did not run
    trunk: int  # draft tokens in the target's pass; for a tree or lookahead, their depth
    alone_steps: int  # draft steps before the pass
    lanes: int
    lane_length: int  # tokens in each lane, its head included
    lane_steps: int  # draft steps beside the pass
    # The pass's other tokens: a tree's nodes beside one deepest path, or lookahead's window and guesses.
    side_tokens: int = 0
    side_reads: int = 0  # the nodes of a tree that its draft steps read, beyond one each


def tested_tokens(plan: RoundPlan) -> int:
    """Draft tokens sent for verification; a branch point is one of them. Of a tree, one path's."""
    return plan.trunk + (plan.lanes > 0)


def side_nodes(plan: RoundPlan) -> int:
    """A tree's draft tokens beside its deepest path. They too are drafted and verified."""
    return plan.side_tokens if plan.alone_steps else 0


def uses_draft(plan: RoundPlan) -> bool:
    return plan.alone_steps > 0 or plan.lanes > 0


class Outcome(NamedTuple):
    """What a round decided. Nothing past the request's end is counted."""

    accepted: int  # the draft's own samples that were committed
    committed: int
    rejected: bool  # the last token took the place of one of the draft's own samples
    hit: bool  # a lane survived
    siblings: int = 0  # other nodes of a tree that were committed, each in place of a rejected sample

    @property
    def missed(self) -> bool:
        return self.rejected and not self.hit


class Span(NamedTuple):
    start: float
    end: float

    @property
    def duration(self) -> float:
        return self.end - self.start


IDLE = Span(0.0, 0.0)


class Times(NamedTuple):
    """When each part ran, counted from the request's first token."""

    whole: Span
    hrad: Span
    rollback: Span
    alone: Span
    lanes: Span
    target: Span


# The last field of each is a tree's. It is stored only where it is used, so other rounds keep their form.
_SHORT = PlainSerializer(lambda fields: tuple(fields) if fields[-1] else fields[:-1])


class Round(NamedTuple):
    plan: Annotated[RoundPlan, _SHORT]
    outcome: Annotated[Outcome, _SHORT]
    times: Times


class Run(NamedTuple):
    """The decoding of one request, after its prefill."""

    prompt_tokens: int
    rounds: list[Round]

    @property
    def tokens(self) -> int:
        return sum(round_.outcome.committed for round_ in self.rounds)

    @property
    def duration(self) -> float:
        return self.rounds[-1].times.whole.end if self.rounds else 0.0
