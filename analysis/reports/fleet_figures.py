"""A plan's fleet, its cost against each user's speed, and how a batch job drains."""

import textwrap
from html import escape
from typing import Any, NamedTuple

import plotly.graph_objects as go

from ...sim.support.numbers import counted
from ..capacity.answer import Plan
from ..capacity.choice import Choice
from ..capacity.frontier import FrontierPoint
from ..scenario.drafters import draft_label
from .deployment_words import dollars, with_ranks
from .figures import GREY, METHOD_COLOURS, blank_figure

_LINES = {
    True: {"name": "with speculation", "line": {"color": METHOD_COLOURS["sps"]}},
    False: {"name": "no speculation", "line": {"color": GREY, "dash": "dash"}},
}
_PREFILL, _DECODE, _DRAFT = (METHOD_COLOURS[name] for name in ("specbranch", "sps", "pearl"))
_ROW, _MOST_DRAWN = 40, 240  # GPUs
_UNIT, _GAP, _LINE = 22, 0.8, 0.8  # pixels of a GPU's box; boxes between replicas, and for a line of text
_TITLE_WIDTH = 64  # characters, which a phone has room for
_ROUTING = {"least-loaded": "to the least loaded", "round-robin": "in turn", "prefix": "by their prefixes"}


class _Pool(NamedTuple):
    title: str
    replicas: int
    colours: list[str]  # of a replica's GPUs


def fleet_figure(choice: Choice) -> go.Figure:
    """A box is a GPU, and a frame is a replica. A narrow page narrows the boxes, and keeps the heights."""
    figure, top = go.Figure(), 0.0
    for pool in _pools(choice):
        lines = [line for part in pool.title.split("<br>") for line in textwrap.wrap(part, _TITLE_WIDTH)]
        text = " <br>".join(lines)
        figure.add_annotation(
            x=-0.5, y=top, text=text, xanchor="left", yanchor="top", align="left", showarrow=False
        )
        top = _draw(figure, pool, top - 1 - _LINE * len(lines))
    hidden = {"visible": False, "fixedrange": True}
    return figure.update_layout(
        xaxis=hidden | {"range": [-1, _ROW]},
        yaxis=hidden | {"range": [top + 0.5, 0]},
        height=round(_UNIT * -top) + 10,
        margin={"t": 0, "b": 0, "l": 0, "r": 0},
        showlegend=False,
    )


def _pools(choice: Choice) -> list[_Pool]:
    gpu, metrics = escape(choice.gpu), choice.metrics
    routed = f"Requests are routed {_ROUTING[choice.router]}."
    if metrics.prefix_hit_rate:
        host = f", with {choice.cpu_cache_gib:,g} GiB of host memory" if choice.cpu_cache_gib else ""
        routed += f" {metrics.prefix_hit_rate:.0%} of the prompts' tokens are cached{host}."
    draft = f" + {choice.draft_gpus} for the draft" if choice.draft_gpus else ""
    own = f"{counted(choice.replicas, 'replica')} of {choice.tp} × {gpu}{draft}"
    own += with_ranks(choice.dp_attention)
    colours = [_DECODE] * choice.tp + [_DRAFT] * choice.draft_gpus
    if not choice.prefill_tp:
        return [_Pool(f"<b>Prefill and decode</b>: {own}<br>{routed}", choice.replicas, colours)]
    prefill = (
        f"<b>Prefill</b>: {counted(choice.prefill_replicas, 'replica')} of {choice.prefill_tp} × {gpu}"
        f"{with_ranks(choice.prefill_dp_attention)}<br>{routed}"
    )
    decode = f"<b>Decode</b>: {own}<br>Each prompt's KV cache is sent here from the prefill pool."
    return [
        _Pool(prefill, choice.prefill_replicas, [_PREFILL] * choice.prefill_tp),
        _Pool(decode, choice.replicas, colours),
    ]


def _draw(figure: go.Figure, pool: _Pool, top: float) -> float:
    """It returns where the next pool starts."""
    gpus = len(pool.colours)
    width = min(gpus, 32)
    height, across = -(-gpus // width), int((_ROW + _GAP) // (width + _GAP))
    drawn = min(pool.replicas, max(1, _MOST_DRAWN // gpus))
    shapes: list[dict[str, Any]] = []
    for replica in range(drawn):
        left, upper = replica % across * (width + _GAP), top - replica // across * (height + _GAP)
        frame = {"x0": left - 0.6, "x1": left + width - 0.4, "y0": upper + 0.6, "y1": upper - height + 0.4}
        shapes.append(frame | {"line": {"color": GREY, "width": 1}})
        for place, colour in enumerate(pool.colours):
            x, y = left + place % width, upper - place // width
            square = {"x0": x - 0.4, "x1": x + 0.4, "y0": y - 0.4, "y1": y + 0.4}
            shapes.append(square | {"fillcolor": colour, "line": {"width": 0}})
    figure.update_layout(shapes=[*figure.layout.shapes, *({"type": "rect"} | one for one in shapes)])
    bottom = upper - height
    if more := pool.replicas - drawn:
        figure.add_annotation(x=-0.5, y=bottom, text=f"and {more:,} more", xanchor="left", showarrow=False)
    return bottom - (1 if more else 0.2)


def frontier_figure(plan: Plan) -> go.Figure:
    figure = blank_figure("speed for each user (tokens/s)", "$ a million output tokens")
    for speculates, style in _LINES.items():
        if points := [one for one in plan.frontier if one.speculates == speculates]:
            figure.add_scatter(
                x=[one.tokens_per_second_per_user for one in points],
                y=[one.cost_per_million_tokens for one in points],
                text=list(map(_described, points)),
                hovertemplate="%{x:,.3r} tokens/s, $%{y:,.3r}<br>%{text}<extra></extra>",
                mode="lines+markers",
                **style,
            )
    if (planned := plan.leader) and planned.metrics.tpot_ms.mean and not plan.question.requests:
        figure.add_scatter(
            x=[1000 / planned.metrics.tpot_ms.mean],
            y=[planned.metrics.cost_per_million_tokens],
            name="as planned, with room for bursts",
            mode="markers",
            marker={"symbol": "star", "size": 13, "color": _PREFILL},
            hovertemplate="%{x:,.3r} tokens/s, $%{y:,.3r}<extra></extra>",
        )
    if limit := plan.objective.tpot_ms:
        figure.add_vline(
            1000 / limit, line={"color": GREY, "dash": "dot", "width": 1}, annotation_text="limit"
        )
    figure.update_yaxes(type="log", dtick="D2", tickformat="~g", rangemode="normal")
    return figure.update_xaxes(rangemode="tozero").update_layout(showlegend=True, height=400)


def _described(point: FrontierPoint) -> str:
    pools = ", and separate prefill" if point.separate_prefill else ""
    gpus = f"{point.tp} × {point.gpu or 'device'}{with_ranks(point.dp_attention)}{pools}"
    lines = [
        f"${dollars(point.cost_per_million_all_tokens)} a million of all tokens",
        f"{counted(point.users, 'user')} on {gpus}",
        *([f"{draft_label(point.draft)}, draft length {point.gamma}"] if point.draft else []),
    ]
    return "<br>".join(map(escape, lines))


def drain_figure(plan: Plan) -> go.Figure:
    per_hour, unit = (1, "hours") if plan.drain[0].hours[-1] >= 2 else (60, "minutes")
    figure = blank_figure(unit, "requests not yet answered")
    for one in plan.drain:
        figure.add_scatter(
            x=[per_hour * hour for hour in one.hours],
            y=one.unfinished,
            mode="lines",
            **_LINES[one.speculates],
        )
    return figure.update_yaxes(hoverformat=",.0f").update_layout(showlegend=True)
