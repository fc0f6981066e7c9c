"""Lines, dots and legends. Every series has a marker and dashes of its own, so that colour is not needed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from ....sim.methods.lookup import plain_name
from ....sim.methods.table import BUILT_IN
from .rendering import COLUMN, TWO_COLUMNS

_MARKERS = ("*", "s", "v", "X", "^", "o", "<", "P", ">", "D", "h", "d", "p", "8")
_DOT, _DASH = (1, 1), (4, 1.5)
_DASHES = ((1, 2), _DASH, _DOT, (2, 2), _DASH + _DOT, (), _DASH + 2 * _DOT, (7, 2), (2, 1), (8, 1, 1, 1))
_OWN_COLOURS = ("#222222", "#B2182B", "#6A3D9A", "#777777")
_ROW_INCHES, _ROW_SPREAD = 0.21, 0.5
_SHORT_LABEL = 24


class ChartSeries(NamedTuple):
    label: str
    colour: str = "black"
    marker: str = ""
    dashes: tuple[float, ...] = ()
    is_hollow: bool = False

    @property
    def style(self) -> dict[str, Any]:
        return {
            "label": self.label,
            "color": self.colour,
            "marker": self.marker,
            "linestyle": (0, self.dashes) if self.dashes else "-",
            "markerfacecolor": "none" if self.is_hollow else self.colour,
            "markeredgewidth": 0.7 if self.is_hollow else 0.3,
            "markersize": 6.5 if self.is_hollow else 4.3,
        }

    @property
    def published(self) -> "ChartSeries":
        return self._replace(label=f"{self.label}, published", colour="black", is_hollow=True)


def method_series(method: str, own: Sequence[str] = ()) -> ChartSeries:
    """A built-in method looks the same in every figure. `own` lists the other methods of this one."""
    at = [*BUILT_IN, *own].index(method)
    colour = (
        BUILT_IN[method].colour if method in BUILT_IN else _OWN_COLOURS[own.index(method) % len(_OWN_COLOURS)]
    )
    return ChartSeries(plain_name(method), colour, _MARKERS[at % len(_MARKERS)], _DASHES[at % len(_DASHES)])


def by_series(
    table: pd.DataFrame, series_of: Callable[[Any], ChartSeries]
) -> dict[ChartSeries, pd.DataFrame]:
    rows: dict[ChartSeries, list[int]] = {}
    for at, row in enumerate(table.itertuples()):
        rows.setdefault(series_of(row), []).append(at)
    return {series: table.iloc[found] for series, found in rows.items()}


def panels(rows: int, columns: int, height: float, **options: Any) -> tuple[Figure, np.ndarray]:
    """One panel is a column wide, and more take two columns."""
    figure = Figure((options.pop("width", COLUMN if columns == 1 else TWO_COLUMNS), height))
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def mark_no_speculation(draw_line: Callable[..., Any], at: float = 1.0) -> None:
    draw_line(at, color="0.35", linewidth=0.7, linestyle=":", label=plain_name("ar"), zorder=1)


def label_ticks(axis: Axis, form: str, ticks: Iterable[float] = ()) -> None:
    """As plain numbers, also on a logarithmic axis."""
    if ticks := list(ticks):
        axis.set_ticks(ticks)
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: form.format(value).replace("-", "−")))


def add_legend(figure: Figure) -> None:
    """One for all panels, below them."""
    entries = {line.get_label(): line for axes in figure.axes for line in (*axes.lines, *axes.patches)}
    entries = {label: line for label, line in entries.items() if str(label)[:1] not in ("", "_")}
    is_short = max(len(str(label)) for label in entries) <= _SHORT_LABEL
    columns = (4 if is_short else 3) if figure.get_figwidth() > COLUMN else 1 + is_short
    figure.legend(
        entries.values(), map(str, entries), loc="outside lower center", ncols=columns, handlelength=3.2
    )


def dot_chart(
    sections: Mapping[str, pd.DataFrame],
    values: Mapping[str, str],
    series_of: Callable[[Any], ChartSeries],
    finish: Callable[[Axes, str], None],
) -> Figure:
    """A row for each `case`, under its section's title, and a panel for each column in `values`.

    `values` has the columns' axis labels, and `finish` adds a panel's scale and its reference lines.
    """
    counts = [rows["case"].nunique() for rows in sections.values()]
    height = _ROW_INCHES * sum(counts) + 0.25 * len(counts) + 0.95
    figure, grid = panels(
        len(counts), len(values), height, width=TWO_COLUMNS, sharex="col", sharey="row", height_ratios=counts
    )
    for axes in grid.flat:
        axes.tick_params(labelbottom=True)
    for (title, rows), row_of_panels in zip(sections.items(), grid, strict=True):
        place = {case: at for at, case in enumerate(rows["case"].unique())}
        groups = by_series(rows, series_of)
        # A published figure shares the height of ours, so that it rings it where they agree.
        markers = list(dict.fromkeys(series.marker for series in groups))
        shifts = _ROW_SPREAD * (np.arange(len(markers)) - (len(markers) - 1) / 2) / max(2, len(markers) - 1)
        for axes, column in zip(row_of_panels, values, strict=True):
            for series, found in groups.items():
                heights = found["case"].map(place) + shifts[markers.index(series.marker)]
                axes.plot(found[column], heights, **series.style | {"linestyle": ""})
            for at in range(0, len(place), 2):
                axes.axhspan(at - 0.5, at + 0.5, color="0.955", linewidth=0, zorder=0)
            axes.set_yticks(range(len(place)), list(place))
            axes.set_ylim(len(place) - 0.5, -0.5)
            axes.tick_params(axis="y", length=0)
            axes.grid(axis="x", color="0.85")
            finish(axes, column)
        row_of_panels[0].set_title(title, loc="left", fontweight="bold")
    for axes, label in zip(grid[-1], values.values(), strict=True):
        axes.set_xlabel(label)
    add_legend(figure)
    return figure
