"""90% intervals, from how far estimates missed the public runs that they had not seen."""

from collections.abc import Iterable
from functools import cache
from math import exp, hypot, log
from typing import Literal

from ...data import SHIPPED
from ...sim.support.validated import Record

# What an estimate rests on: public runs of this model, or only of others; those, with a draft's costs on top;
# the few on AMD's GPUs, or those on other GPUs than this; one or two runs of this very set-up, or more;
# or the public runs with data-parallel attention or separate pools.
Basis = Literal[
    "known model", "new model", "speculation", "amd", "other gpu", "one run", "three runs", "layout"
]


class _Intervals(Record):
    factors: dict[Basis, tuple[float, float]]  # the 5th and 95th percentile of measured ÷ estimated TPOT


def time_factors(
    bases: Iterable[Basis], acceptance_factors: tuple[float, float] = (1.0, 1.0)
) -> tuple[float, float]:
    """What a time may be multiplied by, at the widest of these. Doubt about the tokens a round adds to it."""
    lows, highs = zip(*(_shipped().factors[basis] for basis in bases), strict=True)
    low, high = min(lows), max(highs)
    fewer, more = acceptance_factors
    return exp(-hypot(log(low), log(more))), exp(hypot(log(high), log(fewer)))


class SpeedupDoubt(Record):
    """Where 9 in 10 speedups lie, given the acceptance. What both runs miss cancels."""

    factor: float
    # Slow hosts and engines without overlap add about the same time to a round, however quick the GPU's is.
    host_seconds: float

    def time_factors(self, round_seconds: float) -> tuple[float, float]:
        return 1 / self.factor, 1 + hypot(self.factor - 1, self.host_seconds / round_seconds)


class SpeedupDoubts(Record):
    dense: SpeedupDoubt
    mixture: SpeedupDoubt  # of experts, whose rounds are quick and launch many kernels
    look_up: SpeedupDoubt  # the engines implement it in very different ways
    amd: SpeedupDoubt


@cache
def shipped_speedup_doubts() -> SpeedupDoubts:
    return SpeedupDoubts.model_validate_json((SHIPPED / "catalog" / "speedup_doubts.json").read_bytes())


@cache
def _shipped() -> _Intervals:
    files = (SHIPPED / "catalog" / name for name in ("intervals.json", "layout_intervals.json"))
    usual, layouts = (_Intervals.model_validate_json(one.read_bytes()).factors for one in files)
    return _Intervals(factors=usual | layouts)
