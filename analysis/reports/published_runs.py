"""Speedups that others published for GPUs, beside our forecasts of them."""

import json
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import plotly.graph_objects as go

from ...data import SHIPPED
from ...sim.costs.model_catalog import short_name
from ...sim.support.validated import Record
from ..prediction.ranking import AS_THE_PAPER_COUNTS, ON_EQUAL_HARDWARE
from .figures import GREY, METHOD_COLOURS, SPEEDUP_AXIS, SpeedupPoint, scatter_figure
from .glossary import LEFT_OUT
from .marks import FORECAST, MEASURED, OTHER_COUNT, THEORY, Mark, MarkedRow, marks_figure
from .tables import ABSENT, Row
from .verdict import both_speedups

_DRAFTERS = {"eagle3": "EAGLE-3 head", "dflash": "DFlash head", "ngram": "n-gram look-up", "mtp": "MTP layer"}
_METHODS = {
    "eagle3": "EAGLE-3",
    "dflash": "DFlash",
    "ngram": "n-gram look-up",
    "mtp": "MTP",
    "pearl": "PEARL",
    "sps": "plain speculation",
    "ssd": "Speculative Speculative Decoding",
}
_COLOURS = METHOD_COLOURS | {"eagle3": "#5F7A99", "dflash": "#8CC084", "ngram": "#D9756C", "ssd": "#9467BD"}
# Both sources of parallel runs gave the draft one GPU, and their baseline only the target's.
_DRAFT_GPUS = {"pearl": 1, "ssd": 1}
_DOUBTFUL_MARK = "x-open"
EXPLANATION = (
    "Theory is for one request, and not every method has it. Our forecast is given how many draft tokens the "
    "run accepted."
)


class PublishedRun(Record):
    source: str
    target: str
    method: str
    draft: str | None
    gpus: str
    task: str
    concurrency: int
    gamma: int
    is_tree: bool
    is_doubtful: bool  # a speedup over its baseline exceeds the acceptance length
    theory: float | None
    forecast: float
    published: float

    @property
    def error(self) -> float:
        return self.forecast / self.published - 1

    @property
    def is_parallel(self) -> bool:
        return self.method in _DRAFT_GPUS

    @property
    def on_equal_hardware(self) -> float:
        """The published speedup, for each GPU."""
        gpus = int(self.gpus.split()[0])
        return self.published * (gpus - _DRAFT_GPUS.get(self.method, 0)) / gpus

    @property
    def pair(self) -> str:
        return f"{_DRAFTERS.get(self.method) or short_name(self.draft or '')} → {short_name(self.target)}"

    @property
    def method_name(self) -> str:
        return _METHODS.get(self.method, self.method)

    @property
    def draft_length(self) -> str:
        return f"{self.gamma}, tree" if self.is_tree else str(self.gamma)

    @property
    def settings(self) -> str:
        requests = "requests" if self.concurrency > 1 else "request"
        return f"draft length {self.draft_length}, {self.concurrency} {requests} at once"


class PublishedRuns(NamedTuple):
    """Of one draft and one target, from one source."""

    source: str
    runs: list[PublishedRun]

    @property
    def label(self) -> str:
        first = self.runs[0]
        # A source may have several heads for one target.
        is_named_head = first.method in _DRAFTERS and "/" in (first.draft or "")
        return short_name(first.draft or "") if is_named_head else self.source.partition(":")[0]

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(run.task for run in self.runs))


@cache
def load_published_runs() -> list[PublishedRuns]:
    stored = json.loads((SHIPPED / "published" / "gpu_speedups.json").read_bytes())
    groups: dict[tuple[str, str, str | None], list[PublishedRun]] = {}
    for run in map(PublishedRun.model_validate, stored["runs"]):
        groups.setdefault((run.source, run.pair, run.draft), []).append(run)
    return [PublishedRuns(stored["sources"][source], runs) for (source, _, _), runs in groups.items()]


def all_runs() -> list[PublishedRun]:
    return [run for group in load_published_runs() for run in group.runs]


def error_sentence(runs: Sequence[PublishedRun]) -> str:
    errors, speedups = np.abs([run.error for run in runs]), _span([run.published for run in runs])
    if any(run.is_parallel for run in runs):
        speedups = both_speedups(speedups, _span([run.on_equal_hardware for run in runs]))
    return (
        f"In {len(runs)} published runs of {runs[0].pair}, the speedup was {speedups}. Our forecast is off "
        f"by {np.median(errors):.0%} at the median, and by {errors.max():.0%} at worst."
    )


def _span(speedups: Sequence[float]) -> str:
    return f"{min(speedups):.2f}× to {max(speedups):.2f}×"


def source_sentence(group: PublishedRuns) -> str:
    hardware = " and ".join(dict.fromkeys(run.gpus for run in group.runs))
    draft = f", with {group.runs[0].draft}" if group.runs[0].draft else ""
    return f"We did not measure these runs. They were made on {hardware}{draft}. Source: {group.source}."


def doubts(runs: Sequence[PublishedRun]) -> list[str]:
    sound = [abs(run.error) for run in runs if not run.is_doubtful]
    if len(sound) == len(runs):
        return []
    without = f" Without them, the median error is {np.median(sound):.0%}." if sound else ""
    return [
        f"In {len(runs) - len(sound)} of these runs the baseline, which is the speed without speculation, "
        "is in doubt. A speedup over it exceeds the tokens that a round gave, which speculation alone cannot "
        f"explain.{without}"
    ]


def run_table(runs: Sequence[PublishedRun]) -> list[Row]:
    shows_doubt, has_two = any(run.is_doubtful for run in runs), any(run.is_parallel for run in runs)
    published = f"published run, {AS_THE_PAPER_COUNTS}" if has_two else "published run"
    return [
        {
            "task": run.task,
            "method": run.method_name,
            "hardware": run.gpus,
            "requests at once": str(run.concurrency),
            "draft length": run.draft_length,
            "theory": ABSENT if run.theory is None else f"{run.theory:.2f}×",
            LEFT_OUT: f"{run.forecast:.2f}×",
            published: f"{run.published:.2f}×",
            "error": f"{run.error:+z.0%}",
        }
        | ({f"published run, {ON_EQUAL_HARDWARE}": f"{run.on_equal_hardware:.2f}×"} if has_two else {})
        | ({"baseline": "in doubt" if run.is_doubtful else ""} if shows_doubt else {})
        for run in runs
    ]


def error_table(runs: Sequence[PublishedRun]) -> list[Row]:
    groups = {
        name: [run for run in runs if run.method_name == name]
        for name in dict.fromkeys(run.method_name for run in runs)
    }
    groups["all"] = list(runs)
    if 0 < len(sound := [run for run in runs if not run.is_doubtful]) < len(runs):
        groups["all with a sound baseline"] = sound
    return [
        {
            "method": name,
            "runs": str(len(group)),
            "median error": f"{np.median([abs(run.error) for run in group]):.0%}",
            "90th percentile": f"{np.quantile([abs(run.error) for run in group], 0.9):.0%}",
        }
        for name, group in groups.items()
    ]


def comparison_figure(runs: Sequence[PublishedRun]) -> go.Figure:
    """Theory, forecast and published speedup, with a row for each run of one task."""
    has_several = len({run.method for run in runs}) > 1
    rows = [
        MarkedRow(
            f"{run.method_name}, {run.settings}" if has_several else run.settings,
            _COLOURS.get(run.method, GREY),
            [
                Mark("theory", THEORY, run.theory),
                Mark(LEFT_OUT, FORECAST, run.forecast),
                Mark("published run", MEASURED, run.published),
                Mark(
                    f"published, {ON_EQUAL_HARDWARE}",
                    OTHER_COUNT,
                    run.on_equal_hardware if run.is_parallel else None,
                ),
            ],
            f"<b>{run.published:.2f}×</b>, error {run.error:+z.0%}",
        )
        for run in sorted(runs, key=lambda run: (run.method, run.gamma, run.is_tree, run.concurrency))
    ]
    is_parallel = any(run.is_parallel for run in runs)
    return marks_figure(rows, f"speedup {AS_THE_PAPER_COUNTS}" if is_parallel else SPEEDUP_AXIS)


def agreement_figure(runs: Sequence[PublishedRun], chosen: Sequence[PublishedRun] = ()) -> go.Figure:
    """One point for each run. The `chosen` ones are larger."""
    points = [
        SpeedupPoint(
            run.method_name,
            run.forecast,
            run.published,
            [run.pair, f"{run.task}, {run.settings}"],
            {
                "color": _COLOURS.get(run.method, GREY),
                "opacity": 0.7,
                "line_color": "white",
                "line_width": 1,
                "size": 12 if run in chosen else 6,
                "symbol": _DOUBTFUL_MARK if run.is_doubtful else "circle",
            },
        )
        for run in runs
    ]
    figure = scatter_figure(points, "published", "our forecast", {_DOUBTFUL_MARK: "baseline in doubt"})
    return figure.update_layout(height=520, legend_itemsizing="constant")
