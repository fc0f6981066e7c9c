"""What each piece of work costs: unit costs, or tables measured on real hardware."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from ..support.errors import InputError
from ..support.validated import Record
from .padding import padded_width, step_end


class Latency(NamedTuple):
    """How long a job takes with the other model idle, and with it busy throughout."""

    alone: float
    side_by_side: float


class Cells(NamedTuple):
    """A `LatencyTable` as lists, or as arrays for the compiled executor."""

    contexts: Any
    sizes: Any
    alone: Any
    side_by_side: Any
    min_span: int
    padded: bool

    def as_arrays(self) -> "Cells":
        contexts, sizes, alone, side_by_side = map(np.array, self[:4])
        return Cells(contexts, sizes, alone, side_by_side, self.min_span, self.padded)


class Seconds(NamedTuple):
    """`Costs` as plain values. At unit costs they count draft steps."""

    target: Cells
    draft: Cells
    handoff: float
    hrad: float
    rollback: float
    accept_test: float
    resample: float
    take_turns: bool
    kv_bytes: tuple[int, int]  # per token, of the target and of the draft; 0 if unknown


def look_up(cells: Cells, size: float, context: int) -> Latency:
    """Interpolated between the measured points, and continued in a straight line above them."""
    if len(cells.sizes) == 1 and len(cells.contexts) == 1:
        return Latency(cells.alone[0][0], cells.side_by_side[0][0])
    context = step_end(context, cells.min_span)
    if cells.padded and size > cells.sizes[-1]:  # the measured sizes have both sides of each step
        size = padded_width(size)
    (shorter, longer, past), at_size = _locate(cells.contexts, context), _locate(cells.sizes, size)
    alone, together = cells.alone, cells.side_by_side
    return Latency(
        _blend(_along(alone[shorter], at_size), _along(alone[longer], at_size), past),
        _blend(_along(together[shorter], at_size), _along(together[longer], at_size), past),
    )


def linear_until(cells: Cells, context: int, last: int) -> int:
    """How far from `context` on a pass's time stays on one straight line, up to `last`."""
    if cells.min_span:
        return min(last, step_end(context, cells.min_span))
    for measured in cells.contexts:
        if measured >= context:
            return min(last, measured)
    return last


def _locate(points: Sequence[int], at: float) -> tuple[int, int, float]:
    """The two points to interpolate between, and how far `at` is past the second, in their distances."""
    if len(points) == 1 or at <= points[0]:
        return 0, 0, 0.0
    high = 1
    while high < len(points) - 1 and points[high] < at:
        high += 1
    return high - 1, high, (at - points[high]) / (points[high] - points[high - 1])


def _along(row: Sequence[float], location: tuple[int, int, float]) -> float:
    return _blend(row[location[0]], row[location[1]], location[2])


def _blend(low: float, high: float, past: float) -> float:
    # Beyond the last point, noise must not make more work look cheaper.
    return high if past > 0 and high < low else high + (high - low) * past


class LatencyTable(Record):
    """Time for one pass, by context (rows) and by tokens in the pass (columns): its width, or its lanes."""

    contexts: list[PositiveInt] = Field(min_length=1)
    sizes: list[PositiveInt] = Field(min_length=1)
    alone: list[list[PositiveFloat]]
    side_by_side: list[list[PositiveFloat]]
    # Only stored tables have it. Above 0, a context costs what the last one of its step does.
    min_span: int = Field(default=0, ge=0, le=2**20)
    padded: bool = False  # to the widths of CUDA graphs, so that its cost steps with the size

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

    @property
    def cells(self) -> Cells:
        return Cells(self.contexts, self.sizes, self.alone, self.side_by_side, self.min_span, self.padded)

    def latency(self, size: int, context: int) -> Latency:
        return look_up(self.cells, size, context)


class Footprint(Record):
    """One model's memory and power. Energy worked out from these watts is modelled."""

    kv_bytes_per_token: int = Field(ge=0)
    busy_watts: NonNegativeFloat
    idle_watts: NonNegativeFloat
    watts_source: Literal["assumed", "measured"] = "assumed"


class Costs(Record):
    """Times are in seconds when measured, and in draft steps for unit costs."""

    target: LatencyTable
    draft: LatencyTable
    handoff: NonNegativeFloat = 0.0  # each time work goes out to the models and comes back
    hrad: NonNegativeFloat = 0.0
    rollback: NonNegativeFloat = 0.0  # the draft's bookkeeping at the start of every speculative round
    # Sampled rounds alone pay these two, after the barrier. Each includes its hand-offs.
    accept_test: NonNegativeFloat = 0.0  # of a branch point's token
    resample: NonNegativeFloat = 0.0  # after a rejection
    devices: int = Field(default=2, ge=1, le=2)  # 1 if the draft runs on the target's device
    spread: tuple[PositiveInt, PositiveInt] = (
        1,
        1,
    )  # the GPUs that hold the target's layers, and the draft's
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

    @property
    def seconds(self) -> Seconds:
        target, draft = self.target_footprint, self.draft_footprint
        kv_bytes = (target.kv_bytes_per_token, draft.kv_bytes_per_token) if target and draft else (0, 0)
        fixed = self.handoff, self.hrad, self.rollback, self.accept_test, self.resample
        return Seconds._make(
            (self.target.cells, self.draft.cells, *map(float, fixed), self.take_turns, kv_bytes)
        )

    @property
    def device_ratio(self) -> float:
        """The devices that a method with a draft uses ÷ those that `ar` uses."""
        target, draft = self.spread
        return (target + draft if self.devices == 2 else max(target, draft)) / target

    @property
    def seconds_as_arrays(self) -> Seconds:
        return self.seconds._replace(target=self.target.cells.as_arrays(), draft=self.draft.cells.as_arrays())

    def latency_ratio(self, context: int = 1) -> float:
        """c: a one-token target pass ÷ a one-lane draft step, each alone."""
        return self.target.latency(1, context).alone / self.draft.latency(1, context).alone

    @property
    def is_unit(self) -> bool:
        """Whether the closed forms describe these costs exactly."""
        return self == Costs.unit(self.latency_ratio())
