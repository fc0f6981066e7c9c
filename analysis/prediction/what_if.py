"""Curves and short runs at unit costs, quick enough to follow a page's controls."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import plotly.graph_objects as go

from ...sim.acceptance.alpha_model import AlphaModel
from ...sim.acceptance.request_set import RequestSet
from ...sim.costs.tables import Costs
from ...sim.methods.settings import Settings
from ...sim.pipeline.simulation import execute
from ...sim.records.rounds import Run
from ..reports.figures import CEILING_AXIS, GREY, blank_figure, colour_of, with_ar_line

TIMELINE_TOKENS = 48
_TOKENS = 3000
_ALPHAS = np.linspace(0, 1, 21).tolist()


def short_runs(chosen: Sequence[Settings], costs: Costs, alpha: float) -> dict[str, Run]:
    """The same few tokens under each of these settings, so that the shortest timeline is the fastest."""
    request_set, runs = RequestSet(AlphaModel(alpha=alpha), 4 * TIMELINE_TOKENS, 0), {}
    for settings in chosen:
        run = execute(settings, costs, request_set, "simpy").runs[0]
        written = accumulate(one.outcome.committed for one in run.rounds)
        last = next(count for count, tokens in enumerate(written, 1) if tokens >= TIMELINE_TOKENS)
        runs[settings.plain_name] = run._replace(rounds=run.rounds[:last])
    return dict(sorted(runs.items(), key=lambda named: named[1].duration))


def alpha_figure(chosen: Sequence[Settings], costs: Costs, alpha: float) -> go.Figure:
    """Each of these settings, simulated against α, with a line at `alpha`."""
    request_sets = [RequestSet(AlphaModel(alpha=one), _TOKENS, 0) for one in _ALPHAS]
    figure = blank_figure("acceptance (α)", CEILING_AXIS)
    for settings in chosen:
        if settings.method != "ar":
            speedups = [execute(settings, costs, one).speedup for one in request_sets]
            colour = colour_of(settings.method)
            figure.add_scatter(
                x=_ALPHAS, y=speedups, name=settings.plain_name, mode="lines", line_color=colour
            )
    figure.add_vline(alpha, line={"color": GREY, "width": 1})
    return with_ar_line(figure).update_layout(hovermode="x unified").update_yaxes(hoverformat=".2f")
