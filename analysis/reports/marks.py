"""Charts with a row for each method or case, on which theory, forecast and measurement are marks."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

import plotly.graph_objects as go

from ..paper.published import Reproduction
from ..prediction.answer import Prediction
from ..validation.report import ValidationReport
from ..validation.results import Interval
from .figures import CEILING_AXIS, GREY, SPEEDUP_AXIS, blank_figure, colour_of

# Each kind's symbol, and its place within a row, so that equal values do not hide each other.
THEORY, APPROXIMATION = ("diamond-open", -0.27), ("x-thin-open", -0.27)
FORECAST, MEASURED = ("circle-open", 0.0), ("circle", 0.27)
_ROW_PIXELS, _REMARK_PIXELS = 46, 190


class Mark(NamedTuple):
    name: str
    kind: tuple[str, float]
    speedup: float | None
    interval: Interval | None = None


class MarkedRow(NamedTuple):
    label: str
    colour: str
    marks: Sequence[Mark]
    remark: str  # to the right


def comparison_figure(report: ValidationReport) -> go.Figure:
    """On equal hardware, best first."""
    rows = [
        MarkedRow(
            one.plain_name,
            colour_of(one.method),
            [
                Mark("theory", THEORY, one.theory_speedup),
                Mark("Theorem 1", APPROXIMATION, one.theorem1_speedup),
                Mark("forecast", FORECAST, one.forecast_speedup, one.forecast_interval),
                Mark(report.measurement.evidence, MEASURED, one.measured_speedup, one.measured_interval),
            ],
            f"<b>{one.measured_speedup:.2f}×</b>, forecast {one.forecast_error:+z.0%}",
        )
        for one in report.leaderboard.on_equal_hardware.values()
    ]
    return marks_figure(rows, f"{SPEEDUP_AXIS}, on equal hardware")


def prediction_figure(prediction: Prediction) -> go.Figure:
    rows = [
        MarkedRow(
            one.plain_name,
            colour_of(one.method),
            [
                Mark("theory", THEORY, one.theory_speedup),
                Mark("Theorem 1", APPROXIMATION, one.theorem1_speedup),
                Mark("simulated", MEASURED, one.speedup),
            ],
            f"<b>{one.speedup:.2f}×</b>, {one.speedup_per_device:.2f}× per device",
        )
        for one in sorted(prediction.results, key=lambda one: -one.speedup)
        if one.method != "ar"
    ]
    return marks_figure(rows, CEILING_AXIS if prediction.is_ceiling else SPEEDUP_AXIS)


def reproduction_figure(found: Sequence[Reproduction]) -> go.Figure:
    rows = [
        MarkedRow(
            one.task,
            colour_of("specbranch"),
            [
                Mark("PEARL, published", THEORY, one.pearl),
                Mark("SpecBranch, simulated", FORECAST, one.predicted),
                Mark("SpecBranch, published", MEASURED, one.specbranch),
            ],
            f"<b>{one.specbranch:.2f}×</b>, simulated {one.error:+z.0%}",
        )
        for one in found
    ]
    return marks_figure(rows, SPEEDUP_AXIS)


def marks_figure(rows: Sequence[MarkedRow], axis: str) -> go.Figure:
    figure, legend, top = blank_figure(axis, None), {}, 1.0
    for place, row in enumerate(rows):
        if place % 2 == 0:
            figure.add_hrect(
                place - 0.5, place + 0.5, fillcolor=GREY, opacity=0.1, line_width=0, layer="below"
            )
        figure.add_annotation(x=1, xref="paper", xanchor="left", y=place, text=row.remark, showarrow=False)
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
    figure.add_vline(1, line={"color": GREY, "dash": "dot", "width": 1})
    figure.update_xaxes(range=[0, 1.06 * top], ticksuffix="×", showgrid=True)
    figure.update_yaxes(
        tickvals=list(range(len(rows))),
        ticktext=[escape(row.label) for row in rows],
        range=[len(rows) - 0.5, -0.5],
        showgrid=False,
        zeroline=False,
        automargin=True,
    )
    return figure.update_layout(
        height=110 + _ROW_PIXELS * len(rows),
        margin={"r": _REMARK_PIXELS},
        legend={"itemclick": False, "itemdoubleclick": False, "y": 1},
    )


def _outline(colour: str) -> dict[str, object]:
    return {"width": 2, "color": colour}
