"""The errors of the shipped validations under load."""

from collections.abc import Iterator

from benchmarks.manual.tables import markdown
from specbranch.analysis import ValidationReport
from specbranch.analysis.reports import under_load
from specbranch.analysis.reports.tables import Row
from specbranch.analysis.validation.accuracy import ErrorSummary

_PREDICTIONS = {
    "throughput, forecast": ("forecast_throughput", "measured_throughput"),
    "throughput, replay": ("replay_throughput", "measured_throughput"),
    "throughput, from costs timed before the runs": ("forecast_at_earlier_costs", "measured_throughput"),
    "mean TPOT, forecast": ("forecast_tpot_ms", "measured_tpot_ms"),
    "mean TTFT, forecast": ("forecast_ttft_ms", "measured_ttft_ms"),
    "tokens per round, forecast": ("forecast_tokens_per_round", "measured_tokens_per_round"),
}


def errors(reports: list[ValidationReport], prediction: str = "throughput, forecast") -> ErrorSummary:
    """Above batch 1."""
    predicted, truth = _PREDICTIONS[prediction]
    cells = [one for report in reports for one in report.under_load if one.concurrency > 1]
    return ErrorSummary.of((getattr(one, predicted), getattr(one, truth)) for one in cells)


def error_table(reports: list[ValidationReport]) -> list[Row]:
    found = {name: errors(reports, name) for name in _PREDICTIONS}
    return [
        {
            "prediction": name,
            "cells": str(one.cells),
            "median": f"{one.median:.1%}",
            "worst": f"{one.worst:.1%}",
        }
        for name, one in found.items()
    ]


def break_evens(reports: list[ValidationReport]) -> list[Row]:
    return [row for report in reports if report.under_load for row in under_load.break_even_table(report)]


def cases(reports: list[ValidationReport]) -> Iterator[str]:
    for report in reports:
        rows = dict[str, Row]()
        for one in report.under_load:
            row = rows.setdefault(one.plain_name, {"requests in flight": one.plain_name})
            row[str(one.concurrency)] = f"{one.forecast_throughput:,.1f} / {one.measured_throughput:,.1f}"
        if rows:
            yield f"{report.measurement.label}, forecast / measured output tokens per second:"
            yield markdown(list(rows.values()))
