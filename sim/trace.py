"""Acceptance traces: how a draft fared at each output position of one request."""

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import Field, model_validator

from .errors import Record
from .schedule import ALL_ACCEPT, ALL_REJECT, MAX_LANES, USE_CONFIDENCE

UNLIMITED = 2**31 - 1
# A softmax's largest entry is never 0, so ε = 0 must never stop a trunk.
MIN_CONFIDENCE = 1e-4


class Trace(Record):
    """Lists are indexed by output position. Position 0 comes from the prefill: only its signal is read.

    `rank` is the emitted token's place among the draft's choices: 0 if the draft's own sample was
    accepted, and at most MAX_LANES. `signal[t]` is H-RAD's output when token t is committed, and governs
    t + 1 onward. The draft cannot see past `room` output tokens; ranks there are MAX_LANES.
    """

    prompt_tokens: int = Field(default=0, ge=0)
    rank: list[Annotated[int, Field(ge=0, le=MAX_LANES)]] = Field(min_length=1)
    confidence: list[Annotated[float, Field(gt=0, le=1)]]
    entropy: list[Annotated[float, Field(ge=0)]]
    signal: list[Annotated[int, Field(ge=0, le=2)]] | None = None
    room: int = UNLIMITED

    @model_validator(mode="after")
    def _has_equal_columns(self) -> Self:
        signals = self.rank if self.signal is None else self.signal
        if {len(self.confidence), len(self.entropy), len(signals)} != {len(self.rank)}:
            raise ValueError("a trace's rank, confidence, entropy and signal should be equally long")
        return self

    def __len__(self) -> int:
        return len(self.rank)

    @property
    def drafted(self) -> slice:
        """The positions at which the draft was tested."""
        return slice(1, max(1, self.room))

    def first(self, tokens: int) -> Self:
        """The trace that the request would have left with `max_new_tokens=tokens`."""
        columns = ("rank", "confidence", "entropy", "signal")
        cut = {name: values[:tokens] for name in columns if (values := getattr(self, name))}
        return self.model_copy(update=cut)

    def with_signal(self, signal: list[int]) -> Self:
        return self.model_copy(update={"signal": signal})


def trace_alpha(traces: Sequence[Trace]) -> float:
    """The share of positions at which the draft's own sample was accepted."""
    ranks = [rank for trace in traces for rank in trace.rank[trace.drafted]]
    return ranks.count(0) / len(ranks) if ranks else 0.0


def mean_context(traces: Sequence[Trace]) -> int:
    return round(sum(trace.prompt_tokens + len(trace) / 2 for trace in traces) / max(1, len(traces)))


def longest_context(traces: Sequence[Trace]) -> int:
    return max(trace.prompt_tokens + len(trace) for trace in traces)


def hrad_labels(ranks: Sequence[int], gamma: int) -> list[int]:
    """For each position, whether none, some or all of the next γ − 1 draft tokens get accepted."""
    labels = []
    run = gamma  # a run of accepts that reaches the end counts as complete
    for rank in reversed(ranks):
        labels.append(ALL_ACCEPT if run >= gamma - 1 else USE_CONFIDENCE if run else ALL_REJECT)
        run = run + 1 if rank == 0 else 0
    return labels[::-1]
