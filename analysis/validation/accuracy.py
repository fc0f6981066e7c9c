"""How far the predictions are from the measurements, over many reports, and where the error comes from."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..prediction.ranking import Ranked
from ..prediction.verdict import recommended_of
from ..reports.tables import ABSENT, Row
from .measurement import SCRIPTED
from .report import ValidationReport
from .results import MethodResult


class Errors(NamedTuple):
    """Of the sizes of relative errors."""

    cells: int
    median: float
    worst: float

    @classmethod
    def of(cls, ratios: Iterable[tuple[float | None, float | None]]) -> "Errors":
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


def errors_of(cells: Iterable[MethodResult], prediction: str) -> Errors:
    """`prediction` names a field of the cells."""
    return Errors.of((getattr(cell, prediction), cell.measured_speedup) for cell in cells)


def is_covered(cell: MethodResult) -> bool:
    low, high = cell.forecast_interval
    return low <= cell.measured_speedup <= high


def choice_and_best(report: ValidationReport) -> tuple[Ranked, Ranked]:
    """As measured on equal hardware: what the forecast recommends, and the best setting that was timed."""
    judge = report.judge
    hardware, forecast = judge.measured_hardware, judge.forecast_hardware
    choice = recommended_of(forecast.rank(judge.entries(forecast, "forecast_speedup")))
    timed = [hardware.ar, *judge.entries(hardware, "measured_speedup", neighbours=True)]
    # `ar` has no result where it was not asked for, and then it counts at its best.
    same = (one for one in timed if (one.method, one.on_all_cores) == (choice.method, choice.on_all_cores))
    return next(same, hardware.ar), max(timed, key=lambda one: one.equal_hardware_speedup)


def regret(report: ValidationReport) -> float | None:
    """How much slower the forecast's choice measured than the best. None if a placement was not timed."""
    if report.judge.untimed:
        return None
    chosen, best = choice_and_best(report)
    return 1 - chosen.equal_hardware_speedup / best.equal_hardware_speedup


def coverage_sentence(reports: Sequence[ValidationReport]) -> str:
    """Of the runs with real weights, if there are any."""
    real = timed_cells(report for report in reports if not report.measurement.is_scripted)
    cells, kind = (real, "of real weights") if real else (timed_cells(reports), f"with {SCRIPTED}")
    covered = sum(map(is_covered, cells))
    widths = [np.ptp(cell.forecast_interval) / 2 / cell.forecast_speedup for cell in cells]
    return (
        f"The forecast's 90% interval holds {covered} of the {len(cells)} measurements {kind} "
        f"({covered / len(cells):.0%}). Its median half-width is {np.median(widths):.0%} of the forecast."
    )


def answer_of(report: ValidationReport) -> tuple[str, str]:
    """A headline with the forecast's error, and the rest of the verdict, in today's words."""
    first, _, rest = report.judge.fields["verdict"].partition(". ")
    if not (cells := timed_cells([report])):
        return first, rest
    errors = errors_of(cells, "forecast_speedup")
    sizes = (
        f"{errors.median:.0%} at the median, and {errors.worst:.0%} at worst"
        if cells[1:]
        else f"{errors.worst:.0%}"
    )
    return f"{first.rstrip('.')}. The forecast was off by {sizes}.", rest


def error_table(reports: Sequence[ValidationReport]) -> list[Row]:
    """Scripted runs get rows of their own: their forecasts know α, which makes them easier."""
    cells, scripted = (
        timed_cells(one for one in reports if one.measurement.is_scripted == is_scripted)
        for is_scripted in (False, True)
    )
    parallel = [cell for cell in cells if cell.theorem1_speedup is not None]
    return [
        _error_row("prediction", name, errors_of(among, field))
        for name, among, field in (
            ("replay", cells, "replay_speedup"),
            ("forecast", cells, "forecast_speedup"),
            ("forecast, where Theorem 1 applies", parallel, "forecast_speedup"),
            ("Theorem 1", parallel, "theorem1_speedup"),
            ("exact closed forms", cells, "theory_speedup"),
            (f"replay, {SCRIPTED}", scripted, "replay_speedup"),
            (f"forecast, {SCRIPTED}", scripted, "forecast_speedup"),
        )
        if among
    ]


def source_table(reports: Sequence[ValidationReport]) -> list[Row]:
    """Three steps that lead from the forecast to the measurement."""
    steps: dict[str, Callable[[MethodResult], tuple[float | None, float | None]]] = {
        "other prompts": lambda cell: (cell.forecast_speedup, cell.replay_at_profile_costs),
        "costs timed at another time": lambda cell: (cell.replay_at_profile_costs, cell.replay_speedup),
        "the cost model": lambda cell: (cell.replay_speedup, cell.measured_speedup),
    }
    cells = timed_cells(reports)
    return [_error_row("source", name, Errors.of(map(step, cells))) for name, step in steps.items()]


def report_table(reports: Sequence[ValidationReport]) -> list[Row]:
    rows = []
    for report in reports:
        cells = timed_cells([report])
        chosen, best = choice_and_best(report)
        loss = regret(report)
        replay, forecast = (errors_of(cells, f"{name}_speedup") for name in ("replay", "forecast"))
        rows.append(
            {
                "case": report.measurement.label,
                "replay error: median, worst": f"{replay.median:.1%}, {replay.worst:.1%}",
                "forecast error: median, worst": f"{forecast.median:.1%}, {forecast.worst:.1%}",
                "inside the interval": f"{sum(map(is_covered, cells))} of {len(cells)}",
                "recommended": _named(chosen),
                "best measured": _named(best),
                "loss": "not evaluated" if loss is None else f"{loss:.1%}" if loss else ABSENT,
            }
        )
    return rows


def _named(one: Ranked) -> str:
    return one.plain_name + f" γ={one.gamma}" * bool(one.gamma) + ", all cores" * one.on_all_cores


def _error_row(heading: str, name: str, errors: Errors) -> Row:
    return {
        heading: name,
        "cells": str(errors.cells),
        "median": f"{errors.median:.1%}",
        "worst": f"{errors.worst:.1%}",
    }
