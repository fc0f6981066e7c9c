"""Every predicted speedup that has a measured or a published one beside it, in one plot."""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import plotly.graph_objects as go

from ...data import SHIPPED
from ..paper.published import PublishedPair, Reproduction, load_paper, reproduce
from ..validation.accuracy import ranked_cells
from ..validation.report import ValidationReport
from .figures import SpeedupPoint, scatter_figure
from .gpu_results import hardware_of, is_on_gpu
from .library import Entry, Library
from .published_runs import PublishedRuns
from .tables import Row

_AS_ASKED = "published, asked as you ask"
_ON_GPUS, _OF_THE_PAPER = "published runs on Pairs, given the acceptance", "the SpecBranch paper's, on GPUs"
_DOUBTFUL = "published, baseline in doubt"
_ON_CPUS, _OWN_ON_GPUS, _SCRIPTED = "measured, on CPUs", "measured, on GPUs", "measured, with random weights"
SCRIPTED_ON_GPUS = "measured, on GPUs, scripted acceptance"
_MARKS: dict[str, dict[str, Any]] = {
    _AS_ASKED: {"color": "#3B6FB6", "symbol": "circle", "size": 6, "opacity": 0.6},
    _ON_GPUS: {"color": "#9CC3E6", "symbol": "circle", "size": 4, "opacity": 0.8},
    _DOUBTFUL: {"color": "#9CC3E6", "symbol": "square-open", "size": 5},
    _OF_THE_PAPER: {"color": "#CC79A7", "symbol": "square", "size": 6},
    _ON_CPUS: {"color": "#E69F00", "symbol": "diamond", "size": 7},
    _OWN_ON_GPUS: {"color": "#009E73", "symbol": "star", "size": 9},
    SCRIPTED_ON_GPUS: {"color": "#009E73", "symbol": "triangle-up", "size": 9},
    _SCRIPTED: {"color": "#8C8C8C", "symbol": "diamond-open", "size": 7},
}


def points_of(library: Library) -> list[SpeedupPoint]:
    """Each has its kind as its series. The library's link to the labels of their pair and their case."""
    points = [
        SpeedupPoint(kind, predicted, real, [pair, what], _MARKS[kind], (pair, case))
        for pair, cases in library.pairs.items()
        for case, entry in cases.items()
        for kind, what, predicted, real in _speedups(entry)
    ]
    asked = json.loads((SHIPPED / "published" / "as_asked.json").read_bytes())["runs"]
    points += [
        SpeedupPoint(_AS_ASKED, one["predicted"], one["published"], one["about"], _MARKS[_AS_ASKED])
        for one in asked
    ]
    return sorted(points, key=lambda one: list(_MARKS).index(one.series))


def trust_table(points: Sequence[SpeedupPoint]) -> list[Row]:
    return [
        {
            "speedups": kind,
            "count": f"{len(sizes):,}",
            "typical error": f"{np.median(sizes):.0%}",
            "9 in 10 within": f"{np.quantile(sizes, 0.9):.0%}",
        }
        for kind in _MARKS
        if (sizes := [abs(one.predicted / one.real - 1) for one in points if one.series == kind])
    ]


def trust_figure(points: Sequence[SpeedupPoint]) -> go.Figure:
    return scatter_figure(points, "real", "predicted speedup", {})


def _speedups(entry: Entry) -> Iterator[tuple[str, str, float, float]]:
    if isinstance(entry, PublishedRuns):
        for run in entry.runs:
            kind = _DOUBTFUL if run.is_doubtful else _ON_GPUS
            yield kind, f"{run.task}, {run.settings}", run.forecast, run.published
    elif isinstance(entry, PublishedPair):
        for one in _reproductions()[entry.label]:
            yield _OF_THE_PAPER, one.task, one.predicted, one.specbranch
    elif isinstance(entry, ValidationReport):
        measurement = entry.measurement
        kind, where = _SCRIPTED if measurement.is_scripted else _ON_CPUS, ""
        if is_on_gpu(measurement.setup):
            kind = SCRIPTED_ON_GPUS if measurement.is_scripted else _OWN_ON_GPUS
            where = f", on {hardware_of(measurement.setup)}"
        for cell in ranked_cells([entry]):
            yield kind, cell.in_words + where, cell.forecast_speedup, cell.measured_speedup
        for row in (one for one in entry.under_load if one.method != "ar"):
            what = f"{row.in_words}, {row.concurrency} at once{where}"
            yield kind, what, row.forecast_speedup, row.measured_speedup


@cache
def _reproductions() -> dict[str, list[Reproduction]]:
    return {pair.label: reproduce(pair) for pair in load_paper().pairs}
