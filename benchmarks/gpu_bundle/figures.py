"""What the stages measure besides profiles and reports. Times are medians, unless they are totals."""

from collections.abc import Iterable
from pathlib import Path
from typing import Self

from pydantic import Field

from specbranch.sim.support.files import Stored, home, load, now, save
from specbranch.sim.support.validated import Record


class Figure(Record):
    created: str = Field(default_factory=now)
    models: str


class OfEngine(Figure):
    backend: str  # the target's
    stalls: dict[str, int]  # that fell inside what was timed


class PeerRun(Record):
    """Totals over the same prompts, each timed from its submission to its last token."""

    name: str
    ours: bool
    speculates: bool
    settings: str
    tokens: int
    seconds: float
    passes: int  # of the target, the prefill included


class Peers(OfEngine):
    alpha: float
    runs: list[PeerRun]
    notes: list[str]


class OverlapCase(Record):
    requests: int
    lanes: int
    target_ms: float
    draft_ms: float
    together_ms: float

    @property
    def overlap(self) -> float:
        """The share of the shorter job that the longer one hides. Below 0, taking turns is faster."""
        return (self.target_ms + self.draft_ms - self.together_ms) / min(self.target_ms, self.draft_ms)


class Overlap(OfEngine):
    context: int
    width: int
    draft_steps: int
    cases: list[OverlapCase]


class AttentionCase(Record):
    requests: int
    context: int
    width: int
    microseconds: dict[str, float]  # for one layer, by backend
    difference: float | None  # of the paged kernel's output from SDPA's, as a share of its norm


class Attention(Figure):
    kv_bytes_per_token: int  # in one layer
    cases: list[AttentionCase]


class StepCase(Record):
    requests: int
    step_ms: float
    pass_ms: float  # the part of it inside the target's pass


class Steps(OfEngine):
    context: int
    cases: list[StepCase]


class Figures(Stored):
    peers: Peers | None = None
    overlap: Overlap | None = None
    attention: Attention | None = None
    step: Steps | None = None

    @classmethod
    def newest(cls, several: Iterable["Figures"]) -> Self:
        found = [(name, one) for figures in several for name, one in figures if isinstance(one, Figure)]
        return cls(**dict(sorted(found, key=lambda named: named[1].created)))

    @classmethod
    def under(cls, work: Path) -> Self:
        paths = sorted(work.glob("figures/*.json"))
        return cls.newest(load(cls, path, "file of a GPU bundle's figures") for path in paths)


def keep(name: str, figure: Figure) -> None:
    """Put it where the archive takes it from."""
    save(Figures(**{name: figure}), home() / "figures" / f"{name}.json")
