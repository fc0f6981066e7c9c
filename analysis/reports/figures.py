"""Plotly figures for predictions and validation reports."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go
from plotly.colors import hex_to_rgb

from ...sim.costs.tables import Costs
from ...sim.methods.base import Method
from ...sim.methods.lookup import method_named, own_methods, plain_name
from ...sim.methods.table import BUILT_IN
from ...sim.records.metrics import accepted_length_shares
from ...sim.records.rounds import Run, side_nodes
from ...sim.records.timelines import timeline
from ...sim.support.numbers import rounded
from ...sim.theory import CLOSED_FORMS, theorem1_speedup
from ..prediction.method_map import ALPHAS, RATIOS, MapCell
from ..prediction.ranking import AS_THE_PAPER_COUNTS, ON_EQUAL_HARDWARE
from ..validation.accuracy import ranked_cells, timed_cells
from ..validation.measurement import SCRIPTED
from ..validation.report import ValidationReport
from .verdict import both_speedups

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
_CELL = 0.94  # of the map, in steps of its grid
_LIGHT = 150  # a brightness above which black text reads better than white
SPEEDUP_AXIS = "speedup over no speculation"
CEILING_AXIS = f"speedup {ON_EQUAL_HARDWARE}, at most"


def colour_of(method: str) -> str:
    """A stored report may name a method of the user's own that is not loaded."""
    return (METHOD_COLOURS | {one.name: one.colour for one in own_methods()}).get(method, Method.colour)


def colours_of(methods: Iterable[str]) -> dict[str, str]:
    """The built-in methods in their usual order, and then any others among these."""
    return METHOD_COLOURS | {method: colour_of(method) for method in methods}


class SpeedupPoint(NamedTuple):
    series: str
    predicted: float
    real: float
    about: Sequence[str]  # lines, shown on hovering
    marker: dict[str, Any]
    link: Sequence[str] = ()  # for a click to open


def scatter_figure(
    points: Sequence[SpeedupPoint], real: str, predicted: str, key: Mapping[str, str]
) -> go.Figure:
    """With the line on which a prediction is right, and a band around it. `key` names unusual symbols."""
    top = 1.05 * max((max(one.predicted, one.real) for one in points), default=1)
    figure = blank_figure(f"{real} speedup", predicted)
    band = {"fill": "toself", "fillcolor": _ACTIVITY_COLOURS["bubble"], "line_width": 0, "hoverinfo": "skip"}
    figure.add_scatter(x=[0, top, top], y=[0, 1.1 * top, 0.9 * top], mode="lines", name="within 10%", **band)
    figure.add_shape(type="line", x0=0, y0=0, x1=top, y1=top, line={"color": GREY, "width": 1})
    for series in dict.fromkeys(one.series for one in points):
        own = [one for one in points if one.series == series]
        styles = {name: [one.marker[name] for one in own] for name in own[0].marker}
        figure.add_scatter(
            x=[one.real for one in own],
            y=[one.predicted for one in own],
            text=["<br>".join(map(escape, one.about)) for one in own],
            customdata=[list(one.link) for one in own],
            hovertemplate=f"%{{text}}<br>predicted %{{y:.2f}}×, {real} %{{x:.2f}}×<extra></extra>",
            name=escape(series),
            mode="markers",
            marker={name: each if len(set(each)) > 1 else each[0] for name, each in styles.items()},
        )
    for symbol, name in key.items():
        if any(one.marker["symbol"] == symbol for one in points):
            mark = {"color": GREY, "size": 9, "symbol": symbol}
            figure.add_scatter(x=[None], y=[None], mode="markers", marker=mark, name=name)
    axis = {"range": [0, top], "ticksuffix": "×"}
    return figure.update_xaxes(**axis).update_yaxes(**axis).update_layout(height=460)


def agreement_figure(reports: Sequence[ValidationReport], field: str, source: str) -> go.Figure:
    """A point for each row of the reports' tables, or if they lack the prediction, for each timed setting."""
    is_ranked = field == "forecast_speedup"
    cells_of = ranked_cells if is_ranked else timed_cells
    cells = [(cell, report.measurement) for report in reports for cell in cells_of([report])]
    points = [
        SpeedupPoint(
            cell.plain_name,
            getattr(cell, field),
            cell.measured_speedup,
            [case.label, cell.describe()],
            {"color": colour, "size": 9, "symbol": _SCRIPTED_MARK if case.is_scripted else "circle"},
        )
        for method, colour in colours_of(cell.method for cell, _ in cells).items()
        for cell, case in cells
        if cell.method == method and getattr(cell, field) is not None
    ]
    axis = f"{source}: speedup {ON_EQUAL_HARDWARE}" if is_ranked else f"{source}: speedup"
    return scatter_figure(points, "measured", axis, {_SCRIPTED_MARK: SCRIPTED})


class _Curve(NamedTuple):
    name: str
    speedups: Mapping[Any, float]  # as the paper counts
    colour: str
    is_parallel: bool


def alpha_figure(speedups: Mapping[str, Mapping[float, float]], alpha: float, devices: float) -> go.Figure:
    """Each method against α, with a line at `alpha`. A parallel method takes so many `devices`."""
    curves = [
        _Curve(plain_name(method), one, colour_of(method), method_named(method).has_lanes)
        for method, one in speedups.items()
    ]
    return _curves_figure("acceptance (α)", curves, alpha, devices)


def gamma_figure(alpha: float, latency_ratio: float, gamma: int, longest: int) -> go.Figure:
    """The closed forms against γ, with a line at `gamma`. They assume a device for each model."""
    gammas, curves = range(1, longest + 1), []
    for method, form in CLOSED_FORMS.items():
        name = plain_name(method) + ("" if BUILT_IN[method].closed_form_is_exact else ", one lane")
        speedups = {one: form(alpha, one, latency_ratio) for one in gammas}
        curves.append(_Curve(name, speedups, colour_of(method), BUILT_IN[method].has_lanes))
    paper = {one: theorem1_speedup(alpha, one, latency_ratio) for one in gammas}
    curves.append(_Curve("Theorem 1", paper, GREY, True))
    return _curves_figure("draft length (γ)", curves, gamma, Costs.unit(latency_ratio).device_ratio)


def _curves_figure(axis: str, curves: Sequence[_Curve], at: float, devices: float) -> go.Figure:
    figure, dotted = blank_figure(axis, CEILING_AXIS), {"dash": "dot", "width": 1.5}
    for name, speedups, colour, is_parallel in curves:
        shared = {"x": list(speedups), "mode": "lines", "legendgroup": name}
        share = devices if is_parallel else 1
        figure.add_scatter(
            y=[one / share for one in speedups.values()], name=name, line_color=colour, **shared
        )
        if share != 1:
            figure.add_scatter(
                y=list(speedups.values()),
                name=f"{name}, {AS_THE_PAPER_COUNTS}",
                line=dotted | {"color": colour},
                showlegend=False,
                **shared,
            )
    if len(figure.data) > len(curves):
        figure.add_scatter(
            x=[None], y=[None], mode="lines", line=dotted | {"color": GREY}, name=AS_THE_PAPER_COUNTS
        )
    figure.add_vline(at, line={"color": GREY, "width": 1})
    figure.add_hline(1, line={"color": GREY, "width": 1})
    figure.update_layout(hovermode="x unified", height=440, legend_tracegroupgap=0)
    return figure.update_yaxes(ticksuffix="×", hoverformat=".2f")


def map_figure(cells: Sequence[MapCell], alpha: float, latency_ratio: float) -> go.Figure:
    """With a frame around the cell nearest to this α and c. Cells are bars, so they shrink with the page."""
    figure = blank_figure("acceptance (α)", "how much faster the draft is (c)")
    for method, colour in colours_of(cell.settings.method for cell in cells).items():
        if own := [cell for cell in cells if cell.settings.method == method]:
            is_light = colour.startswith("#") and np.dot(hex_to_rgb(colour), (0.3, 0.6, 0.1)) > _LIGHT
            figure.add_bar(
                x=[ALPHAS.index(cell.alpha) for cell in own],
                base=[RATIOS.index(cell.latency_ratio) - _CELL / 2 for cell in own],
                y=[_CELL] * len(own),
                width=_CELL,
                text=list(map(_cell_text, own)),
                hovertext=[f"{escape(cell.settings.in_words)}<br>{cell_speedups(cell)}" for cell in own],
                hoverinfo="text",
                name=plain_name(method),
                marker={"color": colour, "line_width": 0},
                textfont={"color": "black" if is_light else "white", "size": 11},
            )
    figure.update_traces(textposition="inside", insidetextanchor="middle", constraintext="none", textangle=0)
    x, y = (
        np.abs(np.subtract(ALPHAS, alpha)).argmin(),
        np.abs(np.log(np.divide(RATIOS, latency_ratio))).argmin(),
    )
    for colour, width in (("white", 5), ("black", 2)):  # one of them shows in either theme
        figure.add_shape(
            x0=x - 0.5, x1=x + 0.5, y0=y - 0.5, y1=y + 0.5, line={"color": colour, "width": width}
        )
    for update, values in ((figure.update_xaxes, ALPHAS), (figure.update_yaxes, RATIOS)):
        ticks = {"tickvals": list(range(len(values))), "ticktext": list(map(str, values)), "tickangle": 0}
        update(
            **ticks,
            range=[-0.56, len(values) - 0.44],
            showgrid=False,
            zeroline=False,
            fixedrange=True,
            title_standoff=12,
        )
    return figure.update_layout(showlegend=True, barmode="overlay", height=440, margin={"r": 0})


def cell_speedups(cell: MapCell) -> str:
    equal, paper = f"{cell.equal_hardware_speedup:.1f}×", f"{cell.as_the_paper_counts:.1f}×"
    return both_speedups(paper, equal) if cell.has_two_speedups else equal


def _cell_text(cell: MapCell) -> str:
    """The speedup that the map ranks by, and below it any other."""
    other = {cell.as_the_paper_counts, cell.equal_hardware_speedup} - {cell.speedup}
    first, *rest = (f"{one:.1f}" if one < 9.95 else f"{one:.0f}" for one in (cell.speedup, *other))
    return "<br>".join([f"<b>{first}×</b>", *(f"({one})" for one in rest)])


def accepted_length_figure(runs: Sequence[Run], method: str, alpha: float, evidence: str) -> go.Figure:
    figure = blank_figure("draft tokens accepted in a round", "share of rounds")
    figure.update_xaxes(dtick=1).update_yaxes(tickformat=".0%", hoverformat=".1%")
    if has_trees(runs):
        counts = np.bincount(
            [one.outcome.accepted + one.outcome.siblings for run in runs for one in run.rounds]
        )
        shares = counts / counts.sum()
        return figure.add_bar(y=shares, name=evidence, marker_color=colour_of(method), showlegend=True)
    observed, expected = accepted_length_shares(runs, alpha)
    figure.add_bar(y=observed, name=evidence, marker_color=colour_of(method))
    return figure.add_scatter(
        y=expected,
        name=f"theory, at α = {alpha:.2f}",
        mode="lines+markers",
        line={"color": GREY, "dash": "dot"},
        marker={"size": 10, "line": {"color": "white", "width": 1}},
    )


def has_trees(runs: Sequence[Run]) -> bool:
    """The theory of a chain's accepted tokens does not hold for them."""
    return any(side_nodes(one.plan) for run in runs for one in run.rounds)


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
    figure.update_annotations(x=0, xanchor="left", font_size=12)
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
    # The legend stands clear of the first title, however many lines it takes.
    return figure.update_layout(
        barmode="overlay",
        height=150 + 95 * len(runs),
        margin={"t": 70, "b": 10, "r": 30},
        legend={"orientation": "h", "y": 1 + 0.3 / len(runs), "yanchor": "bottom", "tracegroupgap": 0},
    )


def cost_figure(costs: Costs) -> go.Figure:
    """The measured latency tables, at the shortest context."""
    axis = "tokens in the pass<br>(the target's width, or the draft's lanes)"
    figure = blank_figure(axis, "time for one pass (ms)")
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
    drafted = f"{plan.trunk} checked, {plan.lanes} lanes"
    if nodes := side_nodes(plan):
        drafted = f"a tree of {plan.trunk + nodes} checked, {plan.trunk} deep"
    return f"round {index + 1}: {drafted}, {result}, {outcome.committed} kept"


def blank_figure(x_title: str | None, y_title: str | None) -> go.Figure:
    return go.Figure().update_layout(
        xaxis_title=x_title,
        yaxis={"title": y_title, "rangemode": "tozero"},
        height=340,
        margin={"t": 30, "b": 10, "r": 30},
        legend={"orientation": "h", "y": 1.02, "yanchor": "bottom"},
    )
