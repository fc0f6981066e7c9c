"""The draft's side of a round: trunks, lanes and rollback. It lives in the draft's worker."""

from typing import NamedTuple

import torch

from ..sim.schedule import KEEP_DRAFTING, Schedule, cut_trunk, lane_count
from ..sim.settings import Sampling
from .distributions import Drafted, propose
from .loading import ModelSpec, load_runner
from .verification import Distribution, Key, Proposal


class Fork(NamedTuple):
    """The lanes at a branch point."""

    proposal: Proposal  # the draft's own sample there, which heads lane 0
    heads: list[int]
    lanes: list[list[Proposal]]  # each lane's tokens past its head


class Drafter:
    def __init__(self, spec: ModelSpec) -> None:
        self.runner, self.info = load_runner(spec)

    def begin(self, prompt: list[int], sampling: Sampling, seed: int, target_vocab_size: int) -> None:
        """Prefill."""
        self.text, self.sampling, self.target_vocab_size = list(prompt), sampling, target_vocab_size
        self.key = Key(seed, 0)  # of the first undecided position
        self.ahead: list[Drafted] = []  # drafted positions past the committed text
        self.lanes: list[list[Drafted]] = []
        self.lane_tips: list[int] = []  # each lane's newest cache slot
        self.runner.truncate(0)
        self.runner.forward(prompt)

    def commit(self, tokens: list[int], surviving_lane: int | None) -> None:
        """Take in what the last round committed, and roll back all else but a surviving lane."""
        self.text += tokens
        self.key = self.key.ahead(len(tokens))
        if surviving_lane is None:
            self.runner.truncate(len(self.text) - 1)
            self.ahead = []
        else:
            self.runner.keep_path(self.lane_tips[surviving_lane])
            self.ahead = self.lanes[surviving_lane]

    def draft_trunk(self, schedule: Schedule, signal: int) -> list[Proposal]:
        """The draft stage: step until the trunk is known. A confidence stop leaves one proposal extra."""
        while cut_trunk(schedule, signal, [one.proposal.confidence for one in self.ahead]) == KEEP_DRAFTING:
            self._step()
        return [drafted.proposal for drafted in self.ahead]

    def branch(self, schedule: Schedule, trunk: int, lanes: int | None = None) -> Fork:
        """The branch stage: fork after `trunk` tokens, and grow all lanes together, one pass per step.

        `lanes` overrides the schedule's count, for profiling.
        """
        if len(self.ahead) == trunk:
            self._step()
        del self.ahead[trunk + 1 :]
        self.runner.truncate(len(self.text) + trunk)
        point = self.ahead[trunk]
        count = lanes or lane_count(schedule, point.proposal.confidence)
        tokens = heads = point.ranking()[:count] if count > 1 else [point.proposal.token]
        self.lanes = [[] for _ in heads]
        self.lane_tips = [len(self.runner) - 1] * len(heads)
        for depth in range(1, schedule.gamma):
            logits = self.runner.forward(tokens, self.lane_tips, outputs=len(heads)).logits  # [lanes, vocab]
            self.lane_tips = list(range(len(self.runner) - len(heads), len(self.runner)))
            for lane, drafted in zip(self.lanes, self._propose(logits, trunk + depth), strict=True):
                lane.append(drafted)
            tokens = [lane[-1].proposal.token for lane in self.lanes]
        return Fork(point.proposal, heads, [[drafted.proposal for drafted in lane] for lane in self.lanes])

    def distribution(self, offset: int) -> Distribution:
        """q at a trunk position or the branch point, for the residual draw after a rejection there."""
        return self.ahead[offset].q

    def _step(self) -> None:
        path = self.text + [drafted.proposal.token for drafted in self.ahead]
        self.ahead += self._propose(self.runner.forward(path[len(self.runner) :]).logits, len(self.ahead))

    def _propose(self, logits: torch.Tensor, offset: int) -> list[Drafted]:
        return propose(logits, self.target_vocab_size, self.sampling, [self.key.ahead(offset)] * len(logits))
