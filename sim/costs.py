"""What each piece of work costs: unit costs, or tables measured on real hardware."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from .errors import InputError, Record


class Latency(NamedTuple):
    """How long a job takes with the other model idle, and with it busy throughout."""

    alone: float
    side_by_side: float


class LatencyTable(Record):
    """Time for one pass, by context (rows) and by tokens in the pass (columns): its width, or its lanes."""

    contexts: list[PositiveInt] = Field(min_length=1)
    sizes: list[PositiveInt] = Field(min_length=1)
    alone: list[list[PositiveFloat]]
    side_by_side: list[list[PositiveFloat]]

    @model_validator(mode="after")
    def _is_a_grid(self) -> Self:
        if any(low >= high for axis in (self.contexts, self.sizes) for low, high in pairwise(axis)):
            raise ValueError("contexts and sizes should increase")
        for cells in (self.alone, self.side_by_side):
            if [len(row) for row in cells] != [len(self.sizes)] * len(self.contexts):
                raise ValueError("a latency table should have a row per context and a column per size")
        return self

    @classmethod
    def flat(cls, time: float) -> Self:
        return cls(contexts=[1], sizes=[1], alone=[[time]], side_by_side=[[time]])

    @cached_property
    def _known(self) -> dict[tuple[int, int], Latency]:
        return {}

    def latency(self, size: int, context: int) -> Latency:
        """Interpolated between the measured points, and continued in a straight line above them."""
        key = (size, context if len(self.contexts) > 1 else 0)
        if key not in self._known:
            alone, side_by_side = (
                _interpolate(self.contexts, [_interpolate(self.sizes, row, size) for row in cells], context)
                for cells in (self.alone, self.side_by_side)
            )
            self._known[key] = Latency(alone, side_by_side)
        return self._known[key]


def _interpolate(points: Sequence[int], values: Sequence[float], at: int) -> float:
    if len(points) == 1 or at <= points[0]:
        return values[0]
    high = min(bisect_left(points, at), len(points) - 1)
    slope = (values[high] - values[high - 1]) / (points[high] - points[high - 1])
    if at > points[-1]:
        slope = max(slope, 0.0)  # noise must not make more work look cheaper
    return values[high] + slope * (at - points[high])


class Footprint(Record):
    """One model's memory and power. The watts are assumed, so energy from them is modelled."""

    kv_bytes_per_token: int = Field(ge=0)
    busy_watts: NonNegativeFloat
    idle_watts: NonNegativeFloat


class Costs(Record):
    """Times are in seconds when measured, and in draft steps for unit costs."""

    target: LatencyTable
    draft: LatencyTable
    handoff: NonNegativeFloat = 0.0  # each time work goes out to the models and comes back
    hrad: NonNegativeFloat = 0.0
    rollback: NonNegativeFloat = 0.0  # the draft's bookkeeping at the start of every speculative round
    devices: int = Field(default=2, ge=1, le=2)  # 1 if the draft runs on the target's device
    take_turns: bool = False  # a shared device runs one job at a time, instead of both more slowly
    target_footprint: Footprint | None = None
    draft_footprint: Footprint | None = None

    @classmethod
    def unit(cls, latency_ratio: float, round_overhead: float = 0.0, shared_device: bool = False) -> Self:
        """A draft step takes 1, a target pass `latency_ratio`, a speculative round `round_overhead` more."""
        if not 1e-6 <= latency_ratio <= 1e6:
            raise InputError(
                f"latency_ratio should be from 0.000001 to 1,000,000, but is {latency_ratio!r}. "
                "It is the time of a target pass ÷ the time of a draft step."
            )
        if not 0 <= round_overhead <= 1e9:
            raise InputError(f"round_overhead should be 0 or more draft steps, but is {round_overhead!r}")
        return cls(
            target=LatencyTable.flat(latency_ratio),
            draft=LatencyTable.flat(1.0),
            rollback=round_overhead,
            devices=1 if shared_device else 2,
            take_turns=shared_device,
        )

    def latency_ratio(self, context: int = 1) -> float:
        """c: a one-token target pass ÷ a one-lane draft step, each alone."""
        return self.target.latency(1, context).alone / self.draft.latency(1, context).alone

    @property
    def is_unit(self) -> bool:
        """Whether the closed forms describe these costs exactly."""
        return self == Costs.unit(self.latency_ratio())
