"""A sweep's figure: dots for no axis, lines for one, and a map of each method for two."""

from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ....sim.methods.table import BUILT_IN, SETTINGS
from ...prediction.ranking import AS_THE_PAPER_COUNTS, ON_EQUAL_HARDWARE
from ...scenario.drafters import DRAFTER_NAMES
from ...sweeps.projection import EQUAL_HARDWARE, SweepProjection
from .charts import ChartSeries, add_legend, label_ticks, mark_no_speculation, method_series, panels

_INPUT_LABELS = {
    "alpha": ("α", "α, the chance that a draft token is accepted"),
    "latency_ratio": ("c", "c, target pass ÷ draft step"),
    "concurrency": ("concurrency", "requests at a time"),
}
_SPEEDUP_NAMES = {"speedup": AS_THE_PAPER_COUNTS, EQUAL_HARDWARE: ON_EQUAL_HARDWARE}
_MOST_TICKS, _MOST_MARKERS = 8, 16
_MOST_WRITTEN = 10, 12  # a map's columns and rows, if its cells are to hold numbers
_EVEN = 1 - 1e-6  # so that cells of exactly 1× draw no line
_COLOURS = "cividis"  # which rises evenly in grey too


def sweep_figure(shown: SweepProjection) -> Figure:
    figure = (_dots, _lines, _maps)[len(shown.axes)](shown)
    fixed = ", ".join(f"{_symbol(name)} = {value:.3g}" for name, value in shown.fixed.items())
    title = "Simulated at unit costs, which give a ceiling" if shown.is_ceiling else "Simulated"
    title += f": {fixed}" if fixed else ""
    if shown.optimized:
        title += f"\nEach point has the best of the swept {' and '.join(map(_symbol, shown.optimized))}"
    figure.suptitle(title)
    return figure


def _dots(shown: SweepProjection) -> Figure:
    columns, rows = _columns(shown, shown.rows), shown.rows
    figure, grid = panels(1, len(columns), 1 + 0.2 * len(rows), sharex=True, sharey=True)
    for axes, (column, name) in zip(grid[0], columns.items(), strict=True):
        for at, row in enumerate(rows.to_dict("records")):
            style = _series(shown, row["method"], row["drafter"]).style | {"linestyle": "", "label": None}
            axes.plot(row[column], at, **style)
        axes.set_yticks(range(len(rows)), [_title(shown, *one) for one in rows[["method", "drafter"]].values])
        axes.set(title=name, xlabel=_value_label(shown), ylim=(len(rows) - 0.5, -0.5))
        axes.grid()
        if shown.is_speedup:
            mark_no_speculation(axes.axvline)
    return figure


def _lines(shown: SweepProjection) -> Figure:
    (x,), columns = shown.axes, _columns(shown, shown.rows)
    by_drafter, values = shown.rows.groupby("drafter", sort=False), np.unique(shown.rows[x])
    height = 0.8 + 1.8 * by_drafter.ngroups + 0.16 * ceil(shown.rows["method"].nunique() / 2 / len(columns))
    figure, grid = panels(by_drafter.ngroups, len(columns), height, sharex=True, sharey=True)
    for (drafter, rows), row_of_panels in zip(by_drafter, grid, strict=True):
        for axes, (column, name) in zip(row_of_panels, columns.items(), strict=True):
            for method, line in rows.sort_values(x, kind="stable").groupby("method", sort=False):
                every = ceil(len(line) / _MOST_MARKERS)
                axes.plot(line[x], line[column], markevery=every, **_series(shown, method, drafter).style)
            if shown.is_speedup:
                mark_no_speculation(axes.axhline)
            axes.set_title(", ".join(filter(None, (_with(drafter), name))))
            axes.grid()
            _scale(axes, values)
        row_of_panels[0].set_ylabel(_value_label(shown))
    for axes in grid[-1]:
        axes.set_xlabel(_axis_label(x))
    add_legend(figure)
    return figure


def _scale(axes: Axes, values: np.ndarray) -> None:
    """Logarithmic where the values were chosen by factors, as in 1, 4, 16, 64."""
    steps = np.diff(values)
    if values[0] > 0 and values[-1] >= 8 * values[0] and steps[-1] >= 3 * steps[0]:
        axes.set_xscale("log")
        label_ticks(axes.xaxis, "{:g}", values[:: ceil(len(values) / _MOST_TICKS)])
    elif np.all(values == values.round()):
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def _maps(shown: SweepProjection) -> Figure:
    x, y = shown.axes
    xs, ys = (np.unique(shown.rows[name]) for name in shown.axes)
    maps = {
        "\n".join(filter(None, (_series(shown, *key).label, _with(key[1]), name))): rows.pivot(
            index=y, columns=x, values=column
        )
        .reindex(index=ys, columns=xs)
        .to_numpy(float)
        for key, rows in sorted(
            shown.rows.groupby(["method", "drafter"], sort=False),
            key=lambda one: -len(_columns(shown, one[1])),  # so that a method's two maps share a row
        )
        for column, name in _columns(shown, rows).items()
    }
    across = len(maps) if len(maps) <= 3 else 2 if len(maps) <= 6 else 4
    down = ceil(len(maps) / across)
    figure, grid = panels(down, across, 0.6 + (2.1 if across < 4 else 1.55) * down)
    norm = Normalize(np.nanmin([*maps.values()]), np.nanmax([*maps.values()]))
    for axes, (title, values) in zip(grid.flat, maps.items(), strict=False):
        axes.imshow(values, _COLOURS, norm, origin="lower", aspect="auto", interpolation="none")
        axes.set_title(title)
        for axis, ticks in ((axes.xaxis, xs), (axes.yaxis, ys)):
            _label_cells(axis, ticks, _MOST_TICKS if across < 3 else _MOST_TICKS // 2 + 1)
        if len(xs) <= _MOST_WRITTEN[0] // ceil(across / 2) and len(ys) <= _MOST_WRITTEN[1]:
            _write_cells(axes, values, norm)
        elif shown.is_speedup and np.nanmin(values) < _EVEN < np.nanmax(values):
            axes.contour(values, [_EVEN], colors="white", linewidths=0.9)
    for axes in grid.flat[len(maps) :]:
        axes.set_axis_off()
    figure.supxlabel(_axis_label(x))
    figure.supylabel(_axis_label(y))
    has_contour = any(axes.collections for axes in grid.flat)
    label = _value_label(shown) + (" (white line: 1×)" if has_contour else "")
    figure.colorbar(ScalarMappable(norm, _COLOURS), ax=grid, label=label, aspect=15 * down + 5, pad=0.02)
    return figure


def _label_cells(axis: Axis, values: np.ndarray, most: int) -> None:
    places = range(0, len(values), ceil(len(values) / most))
    axis.set_ticks(places, [f"{values[at]:g}" for at in places])


def _write_cells(axes: Axes, values: np.ndarray, norm: Normalize) -> None:
    for (row, column), value in np.ndenumerate(values):
        if not np.isnan(value):
            colour = "black" if norm(value) > 0.55 else "white"
            text = f"{value:.2f}" if abs(value) < 10 else f"{value:.3g}"
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=6.5)


def _columns(shown: SweepProjection, rows: pd.DataFrame) -> dict[str, str]:
    """The columns to draw for these rows, with their names. Both speedups, wherever they can differ."""
    if not shown.is_speedup:
        return {shown.value: ""}
    is_parallel = any(BUILT_IN[name].has_lanes for name in rows["method"].unique() if name in BUILT_IN)
    if EQUAL_HARDWARE not in rows:  # a sweep of an earlier release
        return {"speedup": AS_THE_PAPER_COUNTS}
    differs = not np.allclose(rows["speedup"], rows[EQUAL_HARDWARE])
    return _SPEEDUP_NAMES if is_parallel or differs else {"speedup": ""}


def _series(shown: SweepProjection, method: str, drafter: str) -> ChartSeries:
    series = method_series(method, [name for name in shown.rows["method"].unique() if name not in BUILT_IN])
    return series._replace(
        label=series.label + "".join(f" ({one})" for one in shown.caveats(method, drafter))
    )


def _title(shown: SweepProjection, method: str, drafter: str) -> str:
    return f"{_series(shown, method, drafter).label} {_with(drafter)}".strip()


def _with(drafter: Any) -> str:
    return drafter and f"with {DRAFTER_NAMES.get(drafter, drafter)}"


def _value_label(shown: SweepProjection) -> str:
    return "speedup over no speculation" if shown.is_speedup else shown.value.replace("_", " ")


def _symbol(name: str) -> str:
    if name in _INPUT_LABELS:
        return _INPUT_LABELS[name][0]
    return SETTINGS[name].symbol or name if name in SETTINGS else name


def _axis_label(name: str) -> str:
    if name in _INPUT_LABELS:
        return _INPUT_LABELS[name][1]
    title = SETTINGS[name].title if name in SETTINGS else ""
    return f"{_symbol(name)}, {title}" if title else _symbol(name)
