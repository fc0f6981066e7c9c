"""The answer in a few sentences: does speculation pay on equal hardware, and with which method?"""

from collections.abc import Sequence
from typing import NamedTuple

from ..prediction.ranking import (
    AS_THE_PAPER_COUNTS,
    BREAK_EVEN,
    ON_EQUAL_HARDWARE,
    WORTHWHILE,
    Hardware,
    RankedMethod,
    recommended_of,
)

CEILING = "a ceiling: simulated at unit costs, where checking more tokens takes no longer"

NOTHING_TO_COMPARE = "No method with speculation was run, so there is nothing to compare."


def both_speedups(as_the_paper_counts: str, on_equal_hardware: str) -> str:
    return f"{as_the_paper_counts} {AS_THE_PAPER_COUNTS} and {on_equal_hardware} {ON_EQUAL_HARDWARE}"


class SpeedupVerdict(NamedTuple):
    ranking: Sequence[RankedMethod]
    hardware: Hardware
    evidence: str  # where the speedups come from: "measured", say, or CEILING
    untimed: str = ""  # a sentence on any placement that the ranking lacks

    @property
    def recommended(self) -> str:
        return recommended_of(self.ranking).method

    @property
    def sentences(self) -> list[str]:
        """The answer comes first."""
        speculative = [one for one in self.ranking if one.method != "ar"]
        if not speculative:
            return [NOTHING_TO_COMPARE]
        parts = self._answer(speculative), *self._on_hardware(speculative), self.untimed
        return list(filter(None, parts))

    @property
    def sentence(self) -> str:
        return " ".join(self.sentences)

    def _answer(self, speculative: Sequence[RankedMethod]) -> str:
        best, is_ceiling = speculative[0], self.evidence == CEILING
        gain, at_best = best.equal_hardware_speedup, "" if is_ceiling else "at best, "
        result = f"{self._result(best)} ({self.evidence})."
        if gain >= WORTHWHILE and not is_ceiling:
            return f"Speculation pays: {result}"
        if gain >= WORTHWHILE and best.needs_extra_device:
            return f"Speculation pays at most {gain:.2f}× {ON_EQUAL_HARDWARE}: {result}"
        if gain >= WORTHWHILE:
            return f"Speculation pays at most {gain:.2f}×, with {best.in_words}. That is {CEILING}."
        if gain >= BREAK_EVEN:
            return f"Speculation barely pays: {at_best}{result}"
        gains_from_more = any(one.speedup >= BREAK_EVEN and one.needs_extra_device for one in speculative)
        if self.untimed and gains_from_more:
            answer = f"Speculation was not shown to pay {ON_EQUAL_HARDWARE}"
        elif self.untimed:
            answer = "Speculation does not pay as timed"
        elif gains_from_more:
            answer = f"Speculation does not pay {ON_EQUAL_HARDWARE}"
        else:
            answer = "Speculation does not pay"
        return f"{answer}, so leave it off: {'' if best.needs_extra_device else at_best}{result}"

    def _result(self, best: RankedMethod) -> str:
        hardware = self.hardware
        if best.needs_extra_device:
            return self._with_more(best)
        if hardware.ar_all_cores_speedup is None:
            return f"{best.in_words} is {self._times(best.speedup)} as fast as no speculation"
        placement = f" on {hardware.all_cores}"
        if not best.on_all_cores:
            placement = ", with the cores split between the models," if best.gamma else ""
        baseline = f"no speculation on {hardware.all_cores}" if hardware.ar.on_all_cores else "no speculation"
        return (
            f"{best.in_words}{placement} is {self._times(best.equal_hardware_speedup)} as fast as {baseline}"
        )

    def _on_hardware(self, speculative: Sequence[RankedMethod]) -> list[str]:
        """What the best method needs, and the best one that needs more hardware than it, or less."""
        hardware, best = self.hardware, speculative[0]
        if (all_cores := hardware.ar_all_cores_speedup) is not None:
            alone = (
                f"The target alone is {all_cores:.2f}× as fast on {hardware.all_cores} as on its own share"
            )
            if best.on_all_cores or not hardware.ar.on_all_cores:
                return [f"{alone}."]
            return [f"{alone}, so {best.plain_name} gives {self._both(best)}."]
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
            sentences.append(f"By contrast, {self._with_more(other)}.")
        return sentences

    def _with_more(self, one: RankedMethod) -> str:
        unit = self.hardware.unit
        extra = "the draft's cores as well" if self.hardware.cores else f"another {unit} for the draft"
        return f"{one.in_words} needs {extra}, and gives {self._both(one)}"

    def _both(self, one: RankedMethod) -> str:
        return both_speedups(self._times(one.speedup), self._times(one.equal_hardware_speedup))

    def _times(self, speedup: float) -> str:
        return f"at most {speedup:.2f}×" if self.evidence == CEILING else f"{speedup:.2f}×"
