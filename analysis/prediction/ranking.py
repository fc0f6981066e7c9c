"""Rank methods on equal hardware, so that none wins by being given more than `ar`."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...sim.costs.tables import Costs
from ...sim.methods.settings import Settings
from ...sim.profiles.profile import Setup

# A gain under 1% is within any run's noise. One under 15% is seldom worth serving a second model.
BREAK_EVEN = 1.01
WORTHWHILE = 1.15
# A parallel method has two speedups, and these are their only names.
AS_THE_PAPER_COUNTS, ON_EQUAL_HARDWARE = "as the paper counts", "on equal hardware"


class RankedMethod(Settings):
    """A method in one placement."""

    speedup: float  # over `ar` on the target's own device, like every other speedup
    # Over the faster `ar` on the same cores, or else divided by the extra devices that the method needs.
    equal_hardware_speedup: float
    on_all_cores: bool = False  # both models take turns on both models' CPU cores
    needs_extra_device: bool = False  # one that `ar` was not given


class Hardware(NamedTuple):
    """What the draft adds to the target's device."""

    unit: str = "device"  # or "GPU", or "core"
    ratio: float = 1.0  # both models' units ÷ the target's
    # A serial method leaves each device idle in turn, so its draft can do without one of its own.
    draft_can_share: bool = True
    cores: int = 0  # in all, where the draft has some of its own
    ar_all_cores_speedup: float | None = None  # if that was timed

    @classmethod
    def of(cls, costs: Costs, setup: Setup | None, ar_all_cores_speedup: float | None = None) -> "Hardware":
        """Unit costs have no `setup`."""
        if setup is None:
            return cls(ratio=costs.device_ratio)
        if cores := len(setup.all_cores):
            target, draft = map(len, setup.cores)
            return cls("core", cores / target, draft <= target, cores, ar_all_cores_speedup)
        target_kind, draft_kind = (one.partition(":")[0] for one in (setup.target_device, setup.draft_device))
        if draft_kind == "cpu":  # an accelerator's host comes with it
            return cls()
        fits = target_kind == draft_kind and costs.spread[1] <= costs.spread[0]
        return cls("GPU" if target_kind == draft_kind == "cuda" else "device", costs.device_ratio, fits)

    @property
    def is_equal(self) -> bool:
        """Whether every method already has just what `ar` has."""
        return self.ratio == 1

    @property
    def all_cores(self) -> str:
        return "both cores" if self.cores == 2 else f"all {self.cores} cores"

    @property
    def _ar_speedup(self) -> float:
        """More cores can slow a small model, and then it does without them."""
        return max(1.0, self.ar_all_cores_speedup or 1.0)

    @property
    def ar(self) -> RankedMethod:
        """The baseline."""
        speedup = self._ar_speedup
        return RankedMethod(
            method="ar", speedup=speedup, equal_hardware_speedup=1.0, on_all_cores=speedup > 1
        )

    def on_own_devices(self, settings: Settings, speedup: float, has_lanes: bool) -> RankedMethod:
        return RankedMethod(
            **dict(settings),
            speedup=speedup,
            equal_hardware_speedup=speedup / self.handicap(settings, has_lanes),
            needs_extra_device=self._needs_extra_device(settings, has_lanes),
        )

    def handicap(self, settings: Settings, has_lanes: bool) -> float:
        """A method's speedup on its own devices ÷ that on equal hardware."""
        return self.ratio if self._needs_extra_device(settings, has_lanes) else self._ar_speedup

    def _needs_extra_device(self, settings: Settings, has_lanes: bool) -> bool:
        is_extra = has_lanes or (settings.gamma is not None and not self.draft_can_share)
        return is_extra and not self.is_equal and self.ar_all_cores_speedup is None

    def on_all_cores(self, settings: Settings, speedup: float) -> RankedMethod:
        """`speedup` is over `ar` on all the cores."""
        speedup *= self.ar_all_cores_speedup or 1.0
        equal = speedup / self._ar_speedup
        return RankedMethod(
            **dict(settings), speedup=speedup, equal_hardware_speedup=equal, on_all_cores=True
        )

    def rank(self, entries: Iterable[RankedMethod]) -> list[RankedMethod]:
        """Each method in its better placement, and `ar`, best first. A tie goes to the earlier."""
        entries = [self.ar, *(one for one in entries if one.method != "ar")]
        best: dict[str, RankedMethod] = {}
        for one in sorted(entries, key=lambda one: -one.equal_hardware_speedup):
            best.setdefault(one.method, one)
        return list(best.values())


def recommended_of(ranking: Sequence[RankedMethod]) -> RankedMethod:
    best = ranking[0]
    if best.equal_hardware_speedup >= BREAK_EVEN:
        return best
    return next(one for one in ranking if one.method == "ar")
