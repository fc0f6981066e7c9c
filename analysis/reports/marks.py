"""Charts with a row for each method or case, on which theory, forecast and measurement are marks."""

import re
import textwrap
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

import plotly.graph_objects as go

from ...sim.methods.settings import Settings
from ..paper.published import Reproduction
from ..prediction.answer import Prediction
from ..prediction.ranking import AS_THE_PAPER_COUNTS, ON_EQUAL_HARDWARE, RankedMethod
from ..validation.report import ValidationReport
from ..validation.results import Interval
from .figures import CEILING_AXIS, GREY, blank_figure, colour_of
from .paper import on_equal_hardware

# Each kind's symbol, and its place within a row in pixels, so that equal values do not hide each other.
THEORY, APPROXIMATION = ("diamond-open", -11.0), ("x-thin-open", -11.0)
FORECAST, MEASURED = ("circle-open", 0.0), ("circle", 11.0)
OTHER_COUNT = ("square", 11.0)  # a parallel method's second speedup
# A row's label and its remark stand above its marks, where a phone has room for them too.
_LINE_PIXELS, _MARKS_PIXELS, _LINE_CHARACTERS = 16, 38, 54


class Mark(NamedTuple):
    name: str
    kind: tuple[str, float]
    speedup: float | None
    interval: Interval | None = None


class MarkedRow(NamedTuple):
    label: str
    colour: str
    marks: Sequence[Mark]
    remark: str  # to the right of the label


def comparison_figure(report: ValidationReport) -> go.Figure:
    """On equal hardware, best first."""
    evidence, rows = report.measurement.evidence, []
    split = {one.method: one.speedup for one in report.ranking if _has_two_speedups(one)}
    for one in report.leaderboard.on_equal_hardware.values():
        marks = [
            Mark("theory", THEORY, one.theory_speedup),
            Mark("Theorem 1", APPROXIMATION, one.theorem1_speedup),
            Mark("forecast", FORECAST, one.forecast_speedup, one.forecast_interval),
            Mark(evidence, MEASURED, one.measured_speedup, one.measured_interval),
        ]
        rows.append(_method_row(one, marks, one.measured_speedup, split.get(one.method)))
    return marks_figure(rows, f"speedup {ON_EQUAL_HARDWARE}")


def prediction_figure(prediction: Prediction) -> go.Figure:
    """The rows of `ranking_table`, in its order and on its hardware."""
    rows = []
    for ranked in (one for one in prediction.ranking if one.method != "ar"):
        results = prediction.all_cores_results if ranked.on_all_cores else prediction.results
        one = next(one for one in results if one.method == ranked.method)
        speedup = ranked.equal_hardware_speedup
        share = speedup / one.speedup
        marks = [
            Mark("theory", THEORY, one.theory_speedup and share * one.theory_speedup),
            Mark("Theorem 1", APPROXIMATION, one.theorem1_speedup and share * one.theorem1_speedup),
            Mark("simulated", MEASURED, speedup),
        ]
        rows.append(_method_row(one, marks, speedup, ranked.speedup if _has_two_speedups(ranked) else None))
    return marks_figure(rows, CEILING_AXIS if prediction.is_ceiling else f"speedup {ON_EQUAL_HARDWARE}")


def _has_two_speedups(one: RankedMethod) -> bool:
    return not one.on_all_cores and one.speedup != one.equal_hardware_speedup


def _method_row(
    settings: Settings, marks: list[Mark], speedup: float, as_the_paper_counts: float | None
) -> MarkedRow:
    other = f" ({as_the_paper_counts:.2f}× {AS_THE_PAPER_COUNTS})" if as_the_paper_counts else ""
    marks = [*marks, Mark(AS_THE_PAPER_COUNTS, OTHER_COUNT, as_the_paper_counts)]
    return MarkedRow(settings.plain_name, colour_of(settings.method), marks, f"<b>{speedup:.2f}×</b>{other}")


def reproduction_figure(found: Sequence[Reproduction]) -> go.Figure:
    rows = [
        MarkedRow(
            one.task,
            colour_of("specbranch"),
            [
                Mark("PEARL, published", THEORY, one.pearl),
                Mark("SpecBranch, simulated", FORECAST, one.predicted),
                Mark("SpecBranch, published", MEASURED, one.specbranch),
                Mark(f"the same, {ON_EQUAL_HARDWARE}", OTHER_COUNT, equal),
            ],
            f"<b>{one.specbranch:.2f}×</b> ({equal:.2f}× {ON_EQUAL_HARDWARE})",
        )
        for one in found
        for equal in [on_equal_hardware(one.specbranch)]
    ]
    return marks_figure(rows, f"speedup {AS_THE_PAPER_COUNTS}")


def marks_figure(rows: Sequence[MarkedRow], axis: str) -> go.Figure:
    """The vertical axis is in pixels, downwards."""
    figure, legend, top, bottom = blank_figure(axis, None), {}, 1.0, 0
    for number, row in enumerate(rows):
        lines = textwrap.wrap(row.label, max(16, _LINE_CHARACTERS - _shown_length(row.remark)))
        upper, bottom = bottom, bottom + _LINE_PIXELS * len(lines) + _MARKS_PIXELS
        place = bottom - _MARKS_PIXELS / 2
        if number % 2 == 0:
            figure.add_hrect(
                upper,
                bottom,
                fillcolor=GREY,
                opacity=0.1,
                line_width=0,
                layer="below",
                exclude_empty_subplots=False,
            )
        above = {"xref": "paper", "y": upper, "yanchor": "top", "showarrow": False, "font_size": 12}
        figure.add_annotation(
            x=0, xanchor="left", align="left", text="<br>".join(map(escape, lines)), **above
        )
        figure.add_annotation(x=1, xanchor="right", text=row.remark, **above)
        for name, (symbol, shift), speedup, interval in row.marks:
            if speedup is None:
                continue
            low, high = interval or (speedup, speedup)
            whiskers = {"array": [high - speedup], "arrayminus": [speedup - low], "color": row.colour}
            figure.add_scatter(
                x=[speedup],
                y=[place + shift],
                name=escape(row.label),
                mode="markers",
                marker={"symbol": symbol, "size": 10, "color": row.colour, "line": _outline(row.colour)},
                error_x=whiskers | {"width": 0, "thickness": 1.5} if interval else None,
                hovertemplate=f"{name}: %{{x:.2f}}×",
                showlegend=False,
            )
            legend[name], top = symbol, max(top, high)
    for name, symbol in legend.items():
        mark = {"symbol": symbol, "size": 10, "color": GREY, "line": _outline(GREY)}
        figure.add_scatter(x=[None], y=[None], name=name, mode="markers", marker=mark)
    figure.add_vline(1, line={"color": GREY, "dash": "dot", "width": 1}, opacity=0.6, layer="below")
    # A grid would run through the labels.
    figure.update_xaxes(
        range=[0, 1.06 * top], ticksuffix="×", showgrid=False, zeroline=False, ticks="outside"
    )
    figure.update_yaxes(range=[bottom, 0], visible=False, fixedrange=True)
    return figure.update_layout(
        height=110 + bottom + _LINE_PIXELS * len(legend),
        margin={"l": 10, "r": 10},
        legend={"itemclick": False, "itemdoubleclick": False, "y": 1},
    )


def _shown_length(markup: str) -> int:
    return len(re.sub("<.*?>", "", markup))


def _outline(colour: str) -> dict[str, object]:
    return {"width": 2, "color": colour}
