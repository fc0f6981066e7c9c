"""Plotly figures for predictions and validation reports."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

import numpy as np
import plotly.graph_objects as go

from ...sim.costs.tables import Costs
from ...sim.methods.base import Method
from ...sim.methods.lookup import own_methods, plain_name
from ...sim.methods.table import BUILT_IN
from ...sim.records.metrics import accepted_length_shares
from ...sim.records.rounds import Run
from ...sim.records.timelines import timeline
from ...sim.support.numbers import rounded
from ...sim.theory import CLOSED_FORMS, theorem1_speedup
from ..validation.accuracy import timed_cells
from ..validation.measurement import SCRIPTED
from ..validation.report import ValidationReport

# After Okabe and Ito's palette, which colour-blind readers can tell apart, on light and dark backgrounds.
METHOD_COLOURS = {name: method.colour for name, method in BUILT_IN.items()}
GREY = METHOD_COLOURS["ar"]
# None of these is a method's.
_ACTIVITY_COLOURS = {
    "verify": "#5F7A99",
    "draft": "#8CC084",
    "rolled back": "#D9756C",
    "bubble": "rgba(140, 140, 140, 0.22)",
    "H-RAD": "#F0E442",
    "cache upkeep": GREY,
}
_ACTIVITY_NAMES = {"verify": "verifying", "draft": "drafting", "bubble": "waiting"}
_SCRIPTED_MARK = "diamond-open"
SPEEDUP_AXIS = "speedup over no speculation"
CEILING_AXIS = "speedup, at most"


def colour_of(method: str) -> str:
    """A stored report may name a method of the user's own that is not loaded."""
    return (METHOD_COLOURS | {one.name: one.colour for one in own_methods()}).get(method, Method.colour)


def colours_of(methods: Iterable[str]) -> dict[str, str]:
    """The built-in methods in their usual order, and then any others among these."""
    return METHOD_COLOURS | {method: colour_of(method) for method in methods}


def agreement_figure(reports: Sequence[ValidationReport], field: str, source: str) -> go.Figure:
    """One point for each timed setting that has the prediction `field`."""
    points = [
        (cell, report.measurement)
        for report in reports
        for cell in timed_cells([report])
        if getattr(cell, field) is not None
    ]
    top = 1.05 * max((max(cell.measured_speedup, getattr(cell, field)) for cell, _ in points), default=1)
    figure = agreement_axes("measured speedup", f"{source}: speedup", top)
    for method, colour in colours_of(cell.method for cell, _ in points).items():
        if own := [(cell, case) for cell, case in points if cell.method == method]:
            figure.add_scatter(
                x=[cell.measured_speedup for cell, _ in own],
                y=[getattr(cell, field) for cell, _ in own],
                text=[f"{escape(case.label)}<br>{cell.describe()}" for cell, case in own],
                hovertemplate=f"%{{text}}<br>measured %{{x:.2f}}×, {source} %{{y:.2f}}×",
                name=plain_name(method),
                mode="markers",
                marker={"color": colour, "size": 9},
                marker_symbol=[_SCRIPTED_MARK if case.is_scripted else "circle" for _, case in own],
            )
    if any(case.is_scripted for _, case in points):
        mark = {"color": GREY, "size": 9, "symbol": _SCRIPTED_MARK}
        figure.add_scatter(x=[None], y=[None], mode="markers", marker=mark, name=SCRIPTED)
    return figure


def agreement_axes(x_title: str, y_title: str, top: float) -> go.Figure:
    """With the line on which a prediction is right, and a band around it."""
    figure = blank_figure(x_title, y_title)
    band = {"fill": "toself", "fillcolor": _ACTIVITY_COLOURS["bubble"], "line_width": 0, "hoverinfo": "skip"}
    figure.add_scatter(x=[0, top, top], y=[0, 1.1 * top, 0.9 * top], mode="lines", name="within 10%", **band)
    figure.add_shape(type="line", x0=0, y0=0, x1=top, y1=top, line={"color": GREY, "width": 1})
    axis = {"range": [0, top], "ticksuffix": "×"}
    return figure.update_xaxes(**axis).update_yaxes(**axis).update_layout(height=460)


def gamma_figure(alpha: float, latency_ratio: float, gamma: int, longest: int) -> go.Figure:
    """The closed forms against γ, with a line at `gamma`."""
    figure = blank_figure("draft length (γ)", CEILING_AXIS)
    gammas = list(range(1, longest + 1))
    for method, form in CLOSED_FORMS.items():
        name = plain_name(method) + ", one lane" * (not BUILT_IN[method].closed_form_is_exact)
        speedups = [form(alpha, one, latency_ratio) for one in gammas]
        figure.add_scatter(x=gammas, y=speedups, name=name, mode="lines", line_color=colour_of(method))
    paper = [theorem1_speedup(alpha, one, latency_ratio) for one in gammas]
    figure.add_scatter(
        x=gammas, y=paper, name="Theorem 1", mode="lines", line={"color": GREY, "dash": "dash"}
    )
    figure.add_vline(gamma, line={"color": GREY, "width": 1})
    return with_ar_line(figure).update_layout(hovermode="x unified").update_yaxes(hoverformat=".2f")


def accepted_length_figure(runs: Sequence[Run], method: str, alpha: float, evidence: str) -> go.Figure:
    observed, expected = accepted_length_shares(runs, alpha)
    figure = blank_figure("draft tokens accepted in a round", "share of rounds")
    figure.add_bar(y=observed, name=evidence, marker_color=colour_of(method))
    figure.add_scatter(
        y=expected,
        name=f"theory, at α = {alpha:.2f}",
        mode="lines+markers",
        line={"color": GREY, "dash": "dot"},
        marker={"size": 10, "line": {"color": "white", "width": 1}},
    )
    return figure.update_xaxes(dtick=1).update_yaxes(tickformat=".0%", hoverformat=".1%")


def timeline_figure(runs: Mapping[str, Run], rounds: int, unit: str) -> go.Figure:
    """The first `rounds` rounds of each run, one above the other on the same clock."""
    from plotly.subplots import make_subplots  # slow to import

    shown_runs = {name: run._replace(rounds=run.rounds[:rounds]) for name, run in runs.items()}
    titles = [
        f"{escape(name)}: {run.tokens:,} tokens in {rounded(run.duration)} {unit}"
        for name, run in shown_runs.items()
    ]
    figure = make_subplots(
        len(runs), 1, shared_xaxes=True, subplot_titles=titles, vertical_spacing=0.4 / max(2, len(runs))
    )
    figure.update_annotations(x=0, xanchor="left", font_size=13)
    in_legend = set()
    for row, run in enumerate(runs.values(), 1):
        # One round more is needed to know what became of the last lane.
        segments = [
            one for one in timeline(run._replace(rounds=run.rounds[: rounds + 1])) if one.round_index < rounds
        ]
        for rank, (activity, colour) in enumerate(_ACTIVITY_COLOURS.items()):
            shown = [segment for segment in segments if segment.activity == activity]
            if not shown:
                continue
            bars = go.Bar(
                name=_ACTIVITY_NAMES.get(activity, activity),
                orientation="h",
                y=[segment.model for segment in shown],
                base=[segment.start for segment in shown],
                x=[segment.end - segment.start for segment in shown],
                customdata=[(_round_label(run, one.round_index), one.end - one.start) for one in shown],
                hovertemplate=f"%{{customdata[1]:,.3~r}} {unit}<br>%{{customdata[0]}}",
                marker={"color": colour, "line": {"width": 0}},
                legendgroup=activity,
                legendrank=rank,
                showlegend=activity not in in_legend,
            )
            figure.add_trace(bars, row, 1)
            in_legend.add(activity)
        barriers = [round_.times.whole.end for round_ in run.rounds[:rounds]]
        ticks = go.Scatter(
            x=[x for barrier in barriers for x in (barrier, barrier, None)],
            y=["draft", "target", None] * len(barriers),
            mode="lines+markers",
            line={"color": GREY, "width": 1},
            marker={"symbol": "line-ns", "size": 20, "line": {"color": GREY, "width": 1}},
            name="end of round",
            hoverinfo="skip",
            legendgroup="end of round",
            showlegend=row == 1,
        )
        figure.add_trace(ticks, row, 1)
    figure.update_xaxes(title=f"time since the first token ({unit})", row=len(runs))
    figure.update_yaxes(categoryorder="array", categoryarray=["draft", "target"], range=[-0.5, 1.5])
    return figure.update_layout(
        barmode="overlay",
        height=130 + 95 * len(runs),
        margin={"t": 70, "b": 10, "r": 30},
        legend={"orientation": "h", "yref": "container", "y": 1, "yanchor": "top"},
    )


def cost_figure(costs: Costs) -> go.Figure:
    """The measured latency tables, at the shortest context."""
    figure = blank_figure(
        "tokens in the pass (the target's width, or the draft's lanes)", "time for one pass (ms)"
    )
    for model, table, activity in (("target", costs.target, "verify"), ("draft", costs.draft, "draft")):
        for name, cells, dash in (
            ("alone", table.alone, "solid"),
            ("side by side", table.side_by_side, "dot"),
        ):
            line = {"color": _ACTIVITY_COLOURS[activity], "dash": dash}
            figure.add_scatter(x=table.sizes, y=1000 * np.array(cells[0]), name=f"{model}, {name}", line=line)
    return figure


def _round_label(run: Run, index: int) -> str:
    plan, outcome, _ = run.rounds[index]
    result = "a lane survived" if outcome.hit else "a rejection" if outcome.missed else "no rejection"
    return f"round {index + 1}: {plan.trunk} checked, {plan.lanes} lanes, {result}, {outcome.committed} kept"


def with_ar_line(figure: go.Figure) -> go.Figure:
    line = {"color": GREY, "dash": "dot", "width": 1}
    return figure.add_hline(1, line=line).update_yaxes(ticksuffix="×")


def blank_figure(x_title: str | None, y_title: str | None) -> go.Figure:
    return go.Figure().update_layout(
        xaxis_title=x_title,
        yaxis={"title": y_title, "rangemode": "tozero"},
        height=340,
        margin={"t": 30, "b": 10, "r": 30},
        legend={"orientation": "h", "y": 1.02, "yanchor": "bottom"},
    )
