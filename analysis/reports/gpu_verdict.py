"""The answer for a target and a GPU, in words. It is about what the user's serving engine can run."""

from collections.abc import Iterable
from typing import NamedTuple

from ...sim.costs.constants import ENGINE_NAMES
from ...sim.costs.model_catalog import short_name
from ...sim.costs.placement import LOOK_UPS
from ...sim.methods.tree import Tree
from ...sim.support.notes import Note
from ...sim.support.numbers import counted
from ..prediction.answer import Answer, GpuPrediction, GpuResult, judged_of
from ..prediction.ranking import AS_THE_PAPER_COUNTS, BREAK_EVEN
from ..scenario.drafters import DRAFTER_NAMES, draft_label
from .verdict import NOTHING_TO_COMPARE, both_speedups

_OPENINGS: dict[Answer, str] = {
    "yes": "Yes, {} pays{}",
    "barely": "Hardly: {} barely pays{}",
    "probably": "It depends: {} probably pays{}",
    "probably not": "It depends: {} probably does not pay{}",
    "no": "No, {} does not pay{}",
}
# The verdict or the basis has what these notes say.
_IN_THE_ANSWER: tuple[str, ...] = (
    "changed_to_fit",
    "typical_acceptance",
    "published_acceptance",
    "head_assumed",
)
_IN_THE_ANSWER += ("fewest_gpus", "input_tokens", "output_tokens")


def worded(prediction: GpuPrediction) -> GpuPrediction:
    """With its sentences, and without the caveats that they tell."""
    leader, words = prediction.leader, _GpuVerdict(prediction, engine_name(prediction))
    verdict = words.sentences(leader) if leader else [NOTHING_TO_COMPARE]
    return prediction.model_copy(
        update={
            "verdict": " ".join(filter(None, [*verdict, *conditions(prediction)])),
            "basis": _basis(prediction),
            "outside_engine": words.rival(leader) if leader else "",
            "caveats": [one for one in prediction.caveats if one.code not in _IN_THE_ANSWER],
        }
    )


def engine_name(prediction: GpuPrediction) -> str:
    return ENGINE_NAMES.get(prediction.engine, prediction.engine)


def conditions(prediction: GpuPrediction) -> list[str]:
    """What must be so for the answer to hold at all."""
    found, leader = [one.text for one in prediction.notes if one.code == "changed_to_fit"], prediction.leader
    if leader and leader.drafter and lacks_head(prediction):
        found.append(
            f"This is for {DRAFTER_NAMES[leader.drafter]} of typical size, which you would have to find or "
            f"train: we know of none for {short_name(prediction.target)}."
        )
    return found


def lacks_head(prediction: GpuPrediction) -> bool:
    return bool((leader := prediction.leader) and is_assumed_head(leader.draft, prediction.notes))


def is_assumed_head(draft: str | None, notes: Iterable[Note]) -> bool:
    is_unnamed = draft in DRAFTER_NAMES and draft not in LOOK_UPS
    return is_unnamed and any(one.code == "head_assumed" for one in notes)


def tried_only_look_up(prediction: GpuPrediction) -> bool:
    return {one.drafter for one in prediction.placements} <= {None, *LOOK_UPS}


def hangs_on_acceptance(leader: GpuResult) -> bool:
    """Whether its break-even lies among the acceptances that are likely, and so decides the answer."""
    needed = leader.break_even_length
    return bool(needed and leader.tokens_per_round_low < needed < leader.tokens_per_round_high)


def reachable_break_even(leader: GpuResult) -> float | None:
    needed = leader.break_even_length
    return needed if needed and needed <= (leader.gamma or 0) + 1 else None


def chance_in_words(chance: float) -> str:
    """No simulation is certain."""
    return "over 99%" if chance > 0.99 else "under 1%" if chance < 0.01 else f"{chance:.0%}"


def _basis(prediction: GpuPrediction) -> str:
    assumed = {one.code for one in prediction.notes}
    prompts, answers = (
        f"{tokens:,.0f}{' (assumed)' if code in assumed else ''}"
        for code, tokens in (
            ("input_tokens", prediction.prompt_tokens),
            ("output_tokens", prediction.output_tokens),
        )
    )
    runs = "public runs" if prediction.cost_source == "roofline" else "the imported runs"
    basis = (
        f"Simulated from {runs}, for {counted(prediction.concurrency, 'request')} at a time, with prompts of "
        f"{prompts} tokens and answers of {answers}."
    )
    if not prediction.acceptance_source:
        return basis
    leader, traffic = prediction.leader, ""
    if leader and leader.acceptance_kind in ("published", "typical"):
        heat = "0 to 1" if prediction.temperature is None else f"{prediction.temperature:g}"
        kind = prediction.task or "any"
        traffic = f", for {kind} traffic (--task) at temperature {heat} (--temperature)"
    return f"{basis} Acceptance: {prediction.acceptance_source}{traffic}."


class _GpuVerdict(NamedTuple):
    prediction: GpuPrediction
    engine: str

    def sentences(self, leader: GpuResult) -> list[str]:
        is_partial = tried_only_look_up(self.prediction)
        opening = _OPENINGS[leader.answer].format(
            "look-up" if is_partial else "speculation",
            f" in {self.engine}" if leader.deployable else " in principle",
        )
        if leader.hypothetical:
            opening = "Hypothetical: no head can draft beside its target today"
        if leader.is_advised and leader.deployable and lacks_head(self.prediction):
            opening += ", once you have a head"
        if leader.answer == "no" and not leader.hypothetical:
            opening += ". Other drafters were not evaluated" if is_partial else ", so leave it off"
        best = "The best," if leader.answer in ("no", "probably not") else "With"
        counted_as = f" {AS_THE_PAPER_COUNTS}" if leader.draft_gpus else ""
        return [
            f"{opening}.",
            f"{best} {_named(leader)}{',' if best != 'With' else ', it'} should be {self._gain(leader)} (90% "
            f"interval{counted_as}: {leader.speedup_low:.2f}× to {leader.speedup_high:.2f}×).",
            "" if leader.deployable or leader.hypothetical else f"{self.engine} does not run that.",
            _break_even(leader),
            _way_to_find_out(leader),
            self.what_if(leader),
        ]

    def rival(self, leader: GpuResult) -> str:
        """A method that beats the leader on equal hardware, or else one that does with more GPUs."""
        others = [
            one for one in judged_of(self.prediction.placements) if not (one.deployable or one.hypothetical)
        ]
        for name in ("speedup_per_device", "speedup"):
            best = max(others, key=lambda one: getattr(one, name), default=leader)
            if getattr(best, name) >= BREAK_EVEN * max(1.0, getattr(leader, name)):
                return f"Outside {self.engine}, {_named(best)} would be {self._gain(best)}."
        return ""

    def what_if(self, leader: GpuResult) -> str:
        found = [one for one in self.prediction.placements if one.hypothetical]
        if leader.hypothetical or not found:
            return ""
        best = max(found, key=lambda one: one.speedup_per_device)
        opening = "Hypothetical: if a head could draft beside its target"
        return f"{opening}, {_named(best)} would be {self._gain(best)}."

    def _gain(self, one: GpuResult) -> str:
        speed = f"{one.speedup:.2f}× as fast"
        if not one.draft_gpus:
            return f"{speed} on the same {self.prediction.tp} × {self.prediction.gpu}"
        more = "one more GPU" if one.draft_gpus == 1 else f"{one.draft_gpus} more GPUs"
        return f"{both_speedups(speed, f'{one.equal_hardware_speedup:.2f}×')}, with {more} for the draft"


def _named(one: GpuResult) -> str:
    if not one.draft:
        return one.in_words
    if one.method == Tree.name:
        size = f"{one.keywords['lanes']} wide"
        size += (
            f", of which {count} tokens are verified" if (count := one.keywords["verified_tokens"]) else ""
        )
        return f"{draft_label(one.draft)} drafting a tree ({one.gamma} deep and {size})"
    method = "" if one.method == "sps" else f"{one.plain_name} with "
    return f"{method}{draft_label(one.draft)} drafting {counted(one.gamma or 0, 'token')}"


def _break_even(leader: GpuResult) -> str:
    if not leader.break_even_length:
        return ""
    if not (needed := reachable_break_even(leader)):
        return "No acceptance would break even at this draft length."
    low, high = (f"{one:.1f}" for one in (leader.tokens_per_round_low, leader.tokens_per_round_high))
    expected = f"{leader.tokens_per_round:.2f}" if low == high else f"{low} to {high}"
    return f"It pays above {needed:.2f} tokens a round (one pass of the target); expect {expected}."


def _way_to_find_out(leader: GpuResult) -> str:
    if leader.answer not in ("probably", "probably not") or not leader.deployable:
        return ""
    if hangs_on_acceptance(leader):
        return "Your traffic decides: serve 50 real requests with this draft, and --import the server's log."
    return "Your server's overheads decide: benchmark it with this draft and without, and --import both."
