"""The answer in a few sentences: does speculation pay on equal hardware, and with which method?"""

from collections.abc import Sequence
from typing import NamedTuple

from .ranking import Hardware, Ranked

# A gain under 1% is within any run's noise. One under 15% is seldom worth serving a second model.
BREAK_EVEN = 1.01
WORTHWHILE = 1.15
CEILING = "a ceiling: simulated at unit costs, where checking more tokens takes no longer"

NOTHING_TO_COMPARE = "No method with speculation was run, so there is nothing to compare."


def recommended_of(ranking: Sequence[Ranked]) -> Ranked:
    best = ranking[0]
    if best.equal_hardware_speedup >= BREAK_EVEN:
        return best
    return next(one for one in ranking if one.method == "ar")


class Verdict(NamedTuple):
    ranking: Sequence[Ranked]
    hardware: Hardware
    evidence: str  # where the speedups come from: "measured", say, or CEILING
    untimed: str = ""  # a sentence on any placement that the ranking lacks

    @property
    def recommended(self) -> str:
        return recommended_of(self.ranking).method

    @property
    def sentence(self) -> str:
        speculative = [one for one in self.ranking if one.method != "ar"]
        if not speculative:
            return NOTHING_TO_COMPARE
        parts = self._answer(speculative), *self._on_hardware(speculative), self.untimed
        return " ".join(filter(None, parts))

    def _answer(self, speculative: Sequence[Ranked]) -> str:
        best, is_ceiling = speculative[0], self.evidence == CEILING
        gain, at_best = best.equal_hardware_speedup, "" if is_ceiling else "at best, "
        result = f"{self._result(best)} ({self.evidence})."
        if gain >= WORTHWHILE and not is_ceiling:
            return f"Speculation pays: {result}"
        if gain >= WORTHWHILE and best.needs_extra_device:
            return f"Speculation pays at most {gain:.2f}× per {self.hardware.unit}: {result}"
        if gain >= WORTHWHILE:
            return f"Speculation pays at most {gain:.2f}×, with {best.in_words}. That is {CEILING}."
        if gain >= BREAK_EVEN:
            return f"Speculation barely pays: {at_best}{result}"
        gains_from_more = any(one.speedup >= BREAK_EVEN and one.needs_extra_device for one in speculative)
        if self.untimed and gains_from_more:
            answer = "Speculation was not shown to pay on equal hardware"
        elif self.untimed:
            answer = "Speculation does not pay as timed"
        else:
            answer = f"Speculation does not pay{' on equal hardware' * gains_from_more}"
        return f"{answer}, so leave it off: {'' if best.needs_extra_device else at_best}{result}"

    def _result(self, best: Ranked) -> str:
        hardware = self.hardware
        if hardware.ar_all_cores_speedup is None:
            needs = f", but {self._needs(best)}" if best.needs_extra_device else ""
            return f"{best.in_words} is {self._times(best.speedup)} as fast as no speculation{needs}"
        placement = f" on {hardware.all_cores}"
        if not best.on_all_cores:
            placement = ", with the cores split between the models," if best.gamma else ""
        baseline = "no speculation" + f" on {hardware.all_cores}" * hardware.ar.on_all_cores
        return (
            f"{best.in_words}{placement} is {self._times(best.equal_hardware_speedup)} as fast as {baseline}"
        )

    def _on_hardware(self, speculative: Sequence[Ranked]) -> list[str]:
        """What the best method needs, and the best one that needs more hardware than it, or less."""
        hardware, best = self.hardware, speculative[0]
        if (all_cores := hardware.ar_all_cores_speedup) is not None:
            return [
                f"The target alone is {all_cores:.2f}× as fast on {hardware.all_cores} as on its own share."
            ]
        if hardware.is_equal:
            return []
        other = next((one for one in speculative if one.needs_extra_device != best.needs_extra_device), None)
        no_extra = f"needs no extra {hardware.unit}"
        if best.needs_extra_device and other:
            return [f"The best method that {no_extra} is {other.in_words}, at {self._times(other.speedup)}."]
        if best.needs_extra_device:
            return [f"Every kind of speculation that was evaluated needs the extra {hardware.unit}."]
        sentences = []
        if best.gamma and not hardware.cores and self.recommended == best.method:
            sentences.append(f"It {no_extra} if both models fit on the target's: they take turns.")
        if other:
            sentences.append(
                f"With {other.in_words} the speedup is {self._times(other.speedup)}, but that "
                f"{self._needs(other)}."
            )
        return sentences

    def _needs(self, one: Ranked) -> str:
        unit = self.hardware.unit
        extra = "the draft's cores as well" if self.hardware.cores else f"another {unit} for the draft"
        return f"needs {extra}, which makes that {self._times(one.equal_hardware_speedup)} per {unit}"

    def _times(self, speedup: float) -> str:
        return f"{'at most ' * (self.evidence == CEILING)}{speedup:.2f}×"
