"""A round's tree of draft tokens: how the draft grows it, and how it lies in the target's pass."""

from collections.abc import Sequence
from typing import NamedTuple

from ...sim.methods.base import Method, RankOdds
from ...sim.methods.levels import (
    CONFIDENCE,
    PARENT,
    RANK,
    VERIFIED,
    empty_tree,
    grow_level,
    plan_tree,
    prune,
    settle_tree,
)
from ...sim.records.rounds import Outcome, RoundPlan
from .verification import Proposal


class TreeRows(NamedTuple):
    """The nodes that the target verifies, in the order of its rows."""

    inner: list[int]  # those with children, where the draft's own sample is tested
    leaves: list[int]  # after which the target draws a token itself


class DraftTree:
    """Its nodes are numbered as in `sim/methods/levels.py`, which makes every choice."""

    def __init__(self, schedule: Method, root: int) -> None:
        self.fields = empty_tree(schedule)
        self.tokens, self.parents, self.depths = [root], [-1], [0]
        self.proposals: list[Proposal] = []  # the draft's own sample after each node that it has read
        self.steps = 0

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def unread(self) -> range:
        """The newest level."""
        return range(len(self.proposals), len(self))

    def grow(self, schedule: Method, odds: RankOdds, read: Sequence[tuple[Proposal, list[int]]]) -> None:
        """Add a level, from the draft's sample and its ranked choices after each unread node."""
        level, fields = self.unread, self.fields
        self.proposals += (proposal for proposal, _ in read)
        fields[CONFIDENCE][level.start : level.stop] = (proposal.confidence for proposal, _ in read)
        self.steps += 1
        for node in range(
            level.stop, grow_level(schedule, odds, fields, self.steps, level.start, level.stop)
        ):
            parent = int(fields[PARENT][node])
            _, ranking = read[parent - level.start]
            # A vocabulary may be smaller than a level. The walk never enters a repeated token's node.
            self.tokens.append(ranking[min(int(fields[RANK][node]), len(ranking) - 1)])
            self.parents.append(parent)
            self.depths.append(self.steps)

    def finish(self, schedule: Method) -> None:
        prune(schedule, self.fields, len(self))
        self.fields = [field[: len(self)] for field in self.fields]

    @property
    def rows(self) -> TreeRows:
        """The draft's own chain comes first. Most walks follow it, and then few cache entries must move."""
        strays = [False]
        for node in range(1, len(self)):
            strays.append(strays[self.parents[node]] or self.fields[RANK][node] > 0)
        verified = [node for node in range(len(self)) if self.fields[VERIFIED][node]]
        inner = {self.parents[node] for node in verified[1:]}
        verified.sort(key=strays.__getitem__)
        return TreeRows(
            [node for node in verified if node in inner], [node for node in verified if node not in inner]
        )

    def plan(self, position: int) -> RoundPlan:
        return plan_tree(position, self.fields, self.steps, len(self.proposals), len(self))

    def settle(self, reached: int, remaining: int) -> Outcome:
        return settle_tree(self.fields, len(self), reached, remaining)
