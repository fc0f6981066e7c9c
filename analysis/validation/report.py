"""The validation report: a raw measurement, and the comparison made from it."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from ...sim.support.files import Stored, home
from ...sim.support.notes import Note, warning
from ..prediction.ranking import RankedMethod
from .judging import Leaderboard
from .load.records import BreakEvenConcurrency, LoadResult
from .measurement import Measurement
from .results import Interval, MethodResult
from .stalls import Stalls


class ValidationReport(Stored):
    verdict: str  # empty until `reports/` words it
    recommended: str  # by measurement, on equal hardware
    forecast_recommended: str
    acceptance: Literal["real", "scripted acceptance"] = "real"
    alpha: float  # of the profile's traces
    latency_ratio: float
    noise_floor: float  # `ar`'s speedup over itself
    noise_floor_interval: Interval
    ar_all_cores_speedup: float | None = None  # where the draft has CPU cores of its own
    results: list[MethodResult] = Field(min_length=1)
    neighbours: list[MethodResult] = Field(default_factory=list)
    notes: list[Note]
    measurement: Measurement = Field(repr=False)
    path: Path | None = Field(default=None, exclude=True)  # where `validate` saved it
    # On equal hardware, best first: by measurement, and by the forecast.
    ranking: list[RankedMethod] = Field(default_factory=list)
    forecast_ranking: list[RankedMethod] = Field(default_factory=list)
    # The serial methods with both models on all the cores. Their speedups are over `ar` there.
    all_cores_results: list[MethodResult] = Field(default_factory=list)
    all_cores_neighbours: list[MethodResult] = Field(default_factory=list)
    forecast_ar_all_cores_speedup: float | None = None
    under_load: list[LoadResult] = Field(default_factory=list)
    break_even_loads: list[BreakEvenConcurrency] = Field(default_factory=list)
    stalls: Stalls | None = None  # in all the timed steps
    warnings: list[str] = Field(default_factory=list)  # among `notes`, of which a file keeps only the text

    @model_validator(mode="after")
    def _restored(self) -> Self:
        all_cores = self.measurement.all_cores
        expected = len(self.measurement.line_up), len(all_cores.line_up) if all_cores else 0
        if (len(self.results + self.neighbours), len(self.all_cores_cells)) != expected:
            raise ValueError("each timed setting should have a result")
        self.notes[:] = [
            warning(one.code, one.text, *one.remedy) if one in self.warnings else one for one in self.notes
        ]
        return self

    @property
    def leaderboard(self) -> Leaderboard:
        return Leaderboard(self.measurement, self.results + self.neighbours, self.all_cores_cells)

    @property
    def all_cores_cells(self) -> list[MethodResult]:
        return self.all_cores_results + self.all_cores_neighbours


def report_folder() -> Path:
    return home() / "reports"
