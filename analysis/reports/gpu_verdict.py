"""The answer for a target and a GPU, in words. What a serving engine can run today comes first."""

from typing import NamedTuple

from ...sim.costs.constants import ENGINE_NAMES
from ...sim.costs.model_catalog import short_name
from ...sim.support.numbers import counted
from ..prediction.answer import GpuPrediction, GpuResult, judged_of
from ..prediction.ranking import BREAK_EVEN, WORTHWHILE
from ..scenario.drafters import DRAFTER_NAMES, draft_label
from .verdict import NOTHING_TO_COMPARE


def worded(prediction: GpuPrediction) -> GpuPrediction:
    """With its verdict and its basis."""
    words = _GpuVerdict(prediction, f"{prediction.tp} × {prediction.gpu}", engine_name(prediction))
    basis = (
        f"Simulated for {short_name(prediction.target)} on {words.hardware} in {words.engine}, with "
        f"{counted(prediction.concurrency, 'request')} at a time, prompts of "
        f"{prediction.prompt_tokens:,.0f} tokens and answers of {prediction.output_tokens:,.0f} on average."
    )
    if prediction.acceptance_source:
        basis += f" Acceptance: {prediction.acceptance_source}."
    return prediction.model_copy(update={"verdict": words.sentence, "basis": basis})


def engine_name(prediction: GpuPrediction) -> str:
    return ENGINE_NAMES.get(prediction.engine, prediction.engine)


def is_sure(leader: GpuResult) -> bool:
    """Whether even the low end of its interval gains, for each GPU."""
    return leader.speedup_per_device * leader.speedup_low / leader.speedup >= 1


class _GpuVerdict(NamedTuple):
    prediction: GpuPrediction
    hardware: str  # the target's GPUs
    engine: str

    @property
    def sentence(self) -> str:
        if (leader := self.prediction.leader) is None:
            return NOTHING_TO_COMPARE
        parts = self._answer(leader), self._evidence(leader), self._acceptance(leader), self._rival(leader)
        return " ".join(filter(None, parts))

    def _answer(self, leader: GpuResult) -> str:
        gain, concurrency = leader.speedup_per_device, self.prediction.concurrency
        where = f" in {self.engine}" if leader.deployable else ""
        if gain >= WORTHWHILE:
            answer = f"Speculation {'pays' if is_sure(leader) else 'probably pays'}{where}: "
        elif gain >= BREAK_EVEN:
            answer = f"Speculation barely pays{where}: at best, "
        else:
            answer = f"Speculation does not pay{where or ' on equal hardware'}, so leave it off: at best, "
        load = f", with {concurrency:,} requests at once" if concurrency > 1 else ""
        unsupported = "" if leader.deployable else f" {self.engine} does not run that."
        return f"{answer}{_named(leader)} is {self._gain(leader, load)}.{unsupported}"

    def _evidence(self, leader: GpuResult) -> str:
        runs = (
            "public runs of other set-ups"
            if self.prediction.cost_source == "roofline"
            else "the imported runs"
        )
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
        best, *others = judged_of(self.prediction.placements)
        if best.speedup_per_device < BREAK_EVEN * max(1.0, leader.speedup_per_device):
            best = max([best, *others], key=lambda one: one.speedup)
            if best.speedup < BREAK_EVEN * max(1.0, leader.speedup):
                return ""
        return f"Outside {self.engine}, {_named(best, leader)} would be {self._gain(best)}."

    def _gain(self, one: GpuResult, load: str = "") -> str:
        speed = f"{one.speedup:.2f}× as fast as no speculation"
        if not one.draft_gpus:
            return f"{speed} on the same {self.hardware}{load}"
        more = "one more GPU" if one.draft_gpus == 1 else f"{one.draft_gpus} more GPUs"
        per_gpu = f"which is {one.speedup_per_device:.2f}× per GPU"
        return f"{speed}{load}{load and ' and'} with {more} for the draft, {per_gpu}"


def _named(one: GpuResult, beside: GpuResult | None = None) -> str:
    if not one.draft or (beside and beside.draft == one.draft):
        return one.in_words
    return f"{one.plain_name} with {draft_label(one.draft)} (draft length {one.gamma})"
