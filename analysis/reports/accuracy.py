"""How far the predictions are from the measurements, and where the error comes from, in words and tables."""

from collections.abc import Callable, Sequence

import numpy as np

from ..prediction.ranking import ON_EQUAL_HARDWARE, RankedMethod
from ..validation.accuracy import (
    ErrorSummary,
    choice_and_best,
    errors_of,
    is_covered,
    ranked_cells,
    regret,
    timed_cells,
)
from ..validation.measurement import SCRIPTED
from ..validation.report import ValidationReport
from ..validation.results import MethodResult
from .stored import verdict_sentences
from .tables import ABSENT, Row

ERRORS_EXPLAINED = (
    f"A row {ON_EQUAL_HARDWARE} sums up the reports' own tables, with each method once. The other rows count "
    "every timed setting, against the target alone in the same placement."
)


def coverage_sentence(reports: Sequence[ValidationReport]) -> str:
    """Of the runs with real weights, if there are any."""
    real = ranked_cells(report for report in reports if not report.measurement.is_scripted)
    cells, kind = (real, "of real weights") if real else (ranked_cells(reports), f"with {SCRIPTED}")
    covered = sum(map(is_covered, cells))
    widths = [np.ptp(cell.forecast_interval) / 2 / cell.forecast_speedup for cell in cells]
    return (
        f"The forecast's 90% interval holds {covered} of the {len(cells)} measurements {kind} "
        f"({covered / len(cells):.0%}). Its median half-width is {np.median(widths):.0%} of the forecast."
    )


def answer_of(report: ValidationReport) -> tuple[str, str]:
    """A headline, whose errors sum up `outcome_table`, and the rest of the verdict, in today's words."""
    first, *rest = verdict_sentences(report)
    if not (cells := ranked_cells([report])):
        return first, " ".join(rest)
    errors = errors_of(cells, "forecast_speedup")
    sizes = (
        f"{errors.median:.0%} at the median, and {errors.worst:.0%} at worst"
        if cells[1:]
        else f"{errors.worst:.0%}"
    )
    return f"{first} The forecast was off by {sizes}.", " ".join(rest)


def error_table(reports: Sequence[ValidationReport]) -> list[Row]:
    """Scripted runs get rows of their own: their forecasts know α, which makes them easier."""
    real, random = ([one for one in reports if one.measurement.is_scripted == kind] for kind in (False, True))
    cells, scripted = timed_cells(real), timed_cells(random)
    parallel = [cell for cell in cells if cell.theorem1_speedup is not None]
    return [
        _error_row("prediction", name, errors_of(among, field))
        for name, among, field in (
            (f"forecast, {ON_EQUAL_HARDWARE}", ranked_cells(real), "forecast_speedup"),
            ("forecast", cells, "forecast_speedup"),
            ("replay", cells, "replay_speedup"),
            ("forecast, where Theorem 1 applies", parallel, "forecast_speedup"),
            ("Theorem 1", parallel, "theorem1_speedup"),
            ("exact closed forms", cells, "theory_speedup"),
            (f"forecast, {ON_EQUAL_HARDWARE}, {SCRIPTED}", ranked_cells(random), "forecast_speedup"),
            (f"forecast, {SCRIPTED}", scripted, "forecast_speedup"),
            (f"replay, {SCRIPTED}", scripted, "replay_speedup"),
        )
        if any(getattr(one, field) is not None for one in among)
    ]


def source_table(reports: Sequence[ValidationReport]) -> list[Row]:
    """Three steps that lead from the forecast to the measurement."""
    steps: dict[str, Callable[[MethodResult], tuple[float | None, float | None]]] = {
        "other prompts": lambda cell: (cell.forecast_speedup, cell.replay_at_profile_costs),
        "costs timed at another time": lambda cell: (cell.replay_at_profile_costs, cell.replay_speedup),
        "the cost model": lambda cell: (cell.replay_speedup, cell.measured_speedup),
    }
    cells = timed_cells(reports)
    return [_error_row("source", name, ErrorSummary.of(map(step, cells))) for name, step in steps.items()]


def report_table(reports: Sequence[ValidationReport]) -> list[Row]:
    rows = []
    for report in reports:
        cells = ranked_cells([report])
        chosen, best = choice_and_best(report)
        loss = regret(report)
        replay = errors_of(timed_cells([report]), "replay_speedup")
        forecast = errors_of(cells, "forecast_speedup")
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


def _named(one: RankedMethod) -> str:
    name = f"{one.plain_name} γ={one.gamma}" if one.gamma else one.plain_name
    return f"{name}, all cores" if one.on_all_cores else name


def _error_row(heading: str, name: str, errors: ErrorSummary) -> Row:
    return {
        heading: name,
        "cells": str(errors.cells),
        "median": f"{errors.median:.1%}",
        "worst": f"{errors.worst:.1%}",
    }
