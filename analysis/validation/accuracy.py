"""How far the predictions are from the measurements, over many reports."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..prediction.ranking import RankedMethod, recommended_of
from .report import ValidationReport
from .results import MethodResult


class ErrorSummary(NamedTuple):
    """Of the sizes of relative errors."""

    cells: int
    median: float
    worst: float

    @classmethod
    def of(cls, ratios: Iterable[tuple[float | None, float | None]]) -> "ErrorSummary":
        """From predictions and what they predict. Cells without a prediction are not counted."""
        sizes = [abs(value / truth - 1) for value, truth in ratios if value is not None and truth is not None]
        return cls(len(sizes), float(np.median(sizes)), max(sizes))

    @property
    def in_words(self) -> str:
        return f"{self.median:.1%} at the median and {self.worst:.0%} at worst"


def timed_cells(reports: Iterable[ValidationReport]) -> list[MethodResult]:
    """Every timed setting, against `ar` in its placement. `ar` itself is 1 by definition, so is left out."""
    cells = (report.results + report.neighbours + report.all_cores_cells for report in reports)
    return [one for group in cells for one in group if one.method != "ar"]


def ranked_cells(reports: Iterable[ValidationReport]) -> list[MethodResult]:
    """Each method on equal hardware, as its report's table has it. Every headline sums up these.

    On a CPU their errors include that of the forecast for `ar` on all the cores, which `timed_cells` lack.
    """
    return [one for report in reports for one in report.leaderboard.on_equal_hardware.values()]


def errors_of(cells: Iterable[MethodResult], prediction: str) -> ErrorSummary:
    """`prediction` names a field of the cells."""
    return ErrorSummary.of((getattr(cell, prediction), cell.measured_speedup) for cell in cells)


def is_covered(cell: MethodResult) -> bool:
    low, high = cell.forecast_interval
    return low <= cell.measured_speedup <= high


def choice_and_best(report: ValidationReport) -> tuple[RankedMethod, RankedMethod]:
    """As measured on equal hardware: what the forecast recommends, and the best setting that was timed."""
    board = report.leaderboard
    choice, ar = recommended_of(board.ranking("forecast")), board.hardware("measured").ar
    timed = [ar, *board.entries("measured", neighbours=True)]
    # `ar` has no result where it was not asked for, and then it counts at its best.
    same = (one for one in timed if (one.method, one.on_all_cores) == (choice.method, choice.on_all_cores))
    return next(same, ar), max(timed, key=lambda one: one.equal_hardware_speedup)


def regret(report: ValidationReport) -> float | None:
    """How much slower the forecast's choice measured than the best. None if a placement was not timed."""
    if report.leaderboard.untimed:
        return None
    chosen, best = choice_and_best(report)
    return 1 - chosen.equal_hardware_speedup / best.equal_hardware_speedup
