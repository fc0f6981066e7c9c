"""The validation report: a raw measurement, and the comparison made from it."""

from collections import Counter
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from ...data import SHIPPED
from ...sim.support.files import Stored, home, load, load_folders
from ..prediction.ranking import Ranked
from .judging import Judge
from .load.records import BreakEven, LoadResult
from .measurement import Measurement
from .results import Interval, MethodResult
from .stalls import Stalls

_DESCRIPTION = "validation report"


class ValidationReport(Stored):
    verdict: str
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
    notes: list[str]
    measurement: Measurement = Field(repr=False)
    path: Path | None = Field(default=None, exclude=True)  # where `validate` saved it
    # On equal hardware, best first: by measurement, and by the forecast.
    ranking: list[Ranked] = Field(default_factory=list)
    forecast_ranking: list[Ranked] = Field(default_factory=list)
    # The serial methods with both models on all the cores. Their speedups are over `ar` there.
    all_cores_results: list[MethodResult] = Field(default_factory=list)
    all_cores_neighbours: list[MethodResult] = Field(default_factory=list)
    forecast_ar_all_cores_speedup: float | None = None
    under_load: list[LoadResult] = Field(default_factory=list)
    break_even_loads: list[BreakEven] = Field(default_factory=list)
    stalls: Stalls | None = None  # in all the timed steps

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        all_cores = self.measurement.all_cores
        expected = len(self.measurement.line_up), len(all_cores.line_up) if all_cores else 0
        if (len(self.results + self.neighbours), len(self.all_cores_cells)) != expected:
            raise ValueError("each timed setting should have a result")
        return self

    @property
    def judge(self) -> Judge:
        return Judge(self.measurement, self.results + self.neighbours, self.all_cores_cells)

    @property
    def all_cores_cells(self) -> list[MethodResult]:
        return self.all_cores_results + self.all_cores_neighbours


def report_folder() -> Path:
    return home() / "reports"


def load_report(path: str | Path) -> ValidationReport:
    return _ranked(load(ValidationReport, Path(path).expanduser(), _DESCRIPTION))


def _ranked(report: ValidationReport) -> ValidationReport:
    """A report without a ranking may have a verdict from unequal hardware, so it is judged again."""
    if report.ranking or report.judge.measured_hardware.is_equal:
        return report
    return report.model_copy(update=report.judge.fields)


def list_reports() -> tuple[dict[Path, ValidationReport], list[str]]:
    """The user's reports, then the shipped ones, and a message for each file that cannot be read."""
    reports, problems = load_folders(ValidationReport, [report_folder(), SHIPPED / "reports"], _DESCRIPTION)
    return {path: _ranked(report) for path, report in reports.items()}, problems


def shipped_reports(scripted: bool = False) -> list[ValidationReport]:
    """Those of real weights, or else the scripted ones. The pair with the most reports comes first."""
    reports = [load_report(path) for path in (SHIPPED / "reports").glob("*.json")]
    reports = [report for report in reports if report.measurement.is_scripted == scripted]
    counts = Counter(report.measurement.pair for report in reports)
    return sorted(reports, key=lambda one: (-counts[one.measurement.pair], one.measurement.label))
