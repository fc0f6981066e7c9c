"""The map of where parallel drafting wins: for one GPU, the lead at each target and load."""

from collections.abc import Sequence
from html import escape

import plotly.graph_objects as go

from ...sim.methods.lookup import plain_name
from ..prediction.contest import Match, Outcome
from .contest_words import LOAD, OUTCOMES, case_name, target_label
from .figures import METHOD_COLOURS, blank_figure

# A cell's and its text's. Only a win is dark, so the region stands out in grey print too.
_COLOURS: dict[Outcome, tuple[str, str]] = {
    "win": (METHOD_COLOURS["specbranch"], "white"),
    "tie": ("#BDBDBD", "black"),
    "loss": ("#F6DDAE", "black"),
}
_CELL = 0.92  # in steps of the grid
_ROW_PIXELS, _FRAME_PIXELS = 24, 100


def contest_figure(matches: Sequence[Match], gpu: str) -> go.Figure:
    """Every GPU's figure has all the targets, so that their rows line up."""
    targets = list(dict.fromkeys(one.cell.target for one in matches))
    loads, here = sorted({one.cell.load for one in matches}), [one for one in matches if one.cell.gpu == gpu]
    figure = blank_figure(LOAD, None)
    for outcome, (colour, ink) in _COLOURS.items():
        if own := [one for one in here if one.outcome == outcome]:
            figure.add_bar(
                x=[loads.index(one.cell.load) for one in own],
                base=[targets.index(one.cell.target) - _CELL / 2 for one in own],
                y=[_CELL] * len(own),
                width=(1 + _CELL) / 2,
                text=[f"{one.lead:+z.{int(abs(one.lead) < 0.01)}%}" for one in own],
                hovertext=list(map(_hover, own)),
                hoverinfo="text",
                name=OUTCOMES[outcome],
                marker={"color": colour, "line_width": 0},
                textfont={"color": ink, "size": 12},
            )
    figure.update_traces(textposition="inside", insidetextanchor="middle", constraintext="none", textangle=0)
    middle, fitting = (len(loads) - 1) / 2, {one.cell.target for one in here}
    for row, target in enumerate(targets):
        if target not in fitting:
            figure.add_annotation(x=middle, y=row, text="does not fit on a node", showarrow=False)
    axis = {"showgrid": False, "zeroline": False, "fixedrange": True, "tickangle": 0}
    for update, labels, ends in (
        (figure.update_xaxes, list(map(str, loads)), [-0.5, len(loads) - 0.5]),
        (figure.update_yaxes, [escape(target_label(one)) for one in targets], [len(targets) - 0.5, -0.5]),
    ):
        update(**axis, tickvals=list(range(len(labels))), ticktext=labels, range=ends)
    return figure.update_layout(
        showlegend=True,
        legend={"x": 0, "itemclick": False, "itemdoubleclick": False},
        barmode="overlay",
        height=_FRAME_PIXELS + _ROW_PIXELS * len(targets),
        margin={"l": 0, "r": 0},
    )


def _hover(match: Match) -> str:
    sides = (f"{plain_name(one.method)}: {one.speed:.1f} tokens/s" for one in (match.parallel, match.serial))
    return "<br>".join(map(escape, (case_name(match.cell), *sides, "simulated, for each request")))
