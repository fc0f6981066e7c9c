"""90% intervals, from how far estimates missed the public runs that they had not seen."""

from functools import cache
from math import exp, hypot, log
from typing import Literal

from ...data import SHIPPED
from ...sim.support.validated import Record

# What an estimate rests on: public runs of this model, or only of others; those, with a draft's costs on top;
# one or two runs of this very set-up, or more.
Basis = Literal["known model", "new model", "speculation", "one run", "three runs"]


class _Intervals(Record):
    factors: dict[Basis, tuple[float, float]]  # the 5th and 95th percentile of measured ÷ estimated TPOT


def time_factors(basis: Basis, acceptance_factors: tuple[float, float] = (1.0, 1.0)) -> tuple[float, float]:
    """What a time may be multiplied by. Doubt about the tokens a round is independent of that about costs."""
    low, high = _shipped().factors[basis]
    fewer, more = acceptance_factors
    return exp(-hypot(log(low), log(more))), exp(hypot(log(high), log(fewer)))


class SpeedupDoubts(Record):
    """The factor within which 9 in 10 speedups lie, given the acceptance. What both runs miss cancels."""

    trained: float
    look_up: float  # the engines implement it in very different ways


@cache
def shipped_speedup_doubts() -> SpeedupDoubts:
    return SpeedupDoubts.model_validate_json((SHIPPED / "catalog" / "speedup_doubts.json").read_bytes())


@cache
def _shipped() -> _Intervals:
    return _Intervals.model_validate_json((SHIPPED / "catalog" / "intervals.json").read_bytes())
