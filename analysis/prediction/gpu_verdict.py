"""The answer for a target and a GPU, in words. What a serving engine can run today comes first."""

from collections.abc import Sequence
from typing import NamedTuple

from ..replicas.replica import DRAFTER_NAMES, draft_label
from .answer import GpuResult, leader_of
from .verdict import BREAK_EVEN, NOTHING_TO_COMPARE, WORTHWHILE


class GpuVerdict(NamedTuple):
    ranked: Sequence[GpuResult]  # by the gain for each GPU, best first
    hardware: str  # the target's GPUs
    engine: str
    concurrency: int
    cost_source: str

    @property
    def leader(self) -> GpuResult | None:
        return leader_of(self.ranked)

    @property
    def recommended(self) -> str:
        leader = self.leader
        return leader.method if leader and leader.speedup_per_device >= BREAK_EVEN else "ar"

    @property
    def sentence(self) -> str:
        if (leader := self.leader) is None:
            return NOTHING_TO_COMPARE
        parts = self._answer(leader), self._evidence(leader), self._acceptance(leader), self._rival(leader)
        return " ".join(filter(None, parts))

    @property
    def _speculative(self) -> list[GpuResult]:
        return [one for one in self.ranked if one.method != "ar"]

    def _answer(self, leader: GpuResult) -> str:
        gain = leader.speedup_per_device
        is_sure = gain * leader.speedup_low / leader.speedup >= 1
        where = f" in {self.engine}" * leader.deployable
        if gain >= WORTHWHILE:
            answer = f"Speculation {'pays' if is_sure else 'probably pays'}{where}: "
        elif gain >= BREAK_EVEN:
            answer = f"Speculation barely pays{where}: at best, "
        else:
            answer = f"Speculation does not pay{where or ' on equal hardware'}, so leave it off: at best, "
        load = f", with {self.concurrency:,} requests at once" * (self.concurrency > 1)
        unsupported = f" {self.engine} does not run that." * (not leader.deployable)
        return f"{answer}{_named(leader)} is {self._gain(leader, load)}.{unsupported}"

    def _evidence(self, leader: GpuResult) -> str:
        runs = "public runs of other set-ups" if self.cost_source == "roofline" else "the imported runs"
        return (
            f"That is an estimate from {runs}, with a 90% interval of {leader.speedup_low:.2f}× to "
            f"{leader.speedup_high:.2f}×."
        )

    def _acceptance(self, leader: GpuResult) -> str:
        if not (leader.acceptance_is_typical and leader.drafter):
            return ""
        sentence = (
            f"The acceptance, {leader.tokens_per_round:.1f} tokens a round, is only typical of "
            f"{DRAFTER_NAMES[leader.drafter]}"
        )
        if (needed := leader.break_even_length) is None:
            return f"{sentence}."
        if needed > (leader.gamma or 0) + 1:
            return f"{sentence}, but no acceptance would break even at this draft length."
        return f"{sentence}; it breaks even at {needed:.1f}."

    def _rival(self, leader: GpuResult) -> str:
        """A method that beats the leader on equal hardware, or else one that does with more GPUs."""
        best = self._speculative[0]
        if best.speedup_per_device < BREAK_EVEN * max(1.0, leader.speedup_per_device):
            best = max(self._speculative, key=lambda one: one.speedup)
            if best.speedup < BREAK_EVEN * max(1.0, leader.speedup):
                return ""
        return f"Outside {self.engine}, {_named(best, leader)} would be {self._gain(best)}."

    def _gain(self, one: GpuResult, load: str = "") -> str:
        speed = f"{one.speedup:.2f}× as fast as no speculation"
        if not one.draft_gpus:
            return f"{speed} on the same {self.hardware}{load}"
        more = "one more GPU" if one.draft_gpus == 1 else f"{one.draft_gpus} more GPUs"
        per_gpu = f"which is {one.speedup_per_device:.2f}× per GPU"
        return f"{speed}{load}{' and' * bool(load)} with {more} for the draft, {per_gpu}"


def _named(one: GpuResult, beside: GpuResult | None = None) -> str:
    if not one.draft or (beside and beside.draft == one.draft):
        return one.in_words
    return f"{one.plain_name} with {draft_label(one.draft)} (draft length {one.gamma})"
