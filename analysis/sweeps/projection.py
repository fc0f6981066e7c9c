"""A sweep's table, brought down to the two axes at most that a figure can show."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ...sim.support.errors import InputError
from .grid import EQUAL_HARDWARE, INPUT_AXES

if TYPE_CHECKING:
    import pandas as pd

MAX_PLOTTED_ROWS = 1_000_000


class SweepProjection(NamedTuple):
    rows: "pd.DataFrame"  # at most one for each method, drafter and point of the axes
    axes: list[str]  # across, then up
    value: str
    optimized: list[str]  # the other swept settings, of which each point has the fastest
    fixed: dict[str, float]  # the inputs that all rows share

    @property
    def is_ceiling(self) -> bool:
        """Only unit costs have neither a server nor a model's memory."""
        has_costs = "concurrency" in self.rows or "peak_kv_bytes" not in self.rows
        return not has_costs and self.rows["peak_kv_bytes"].isna().all()

    def caveats(self, method: str, drafter: str) -> list[str]:
        """Those that belong in the method's name."""
        rows = self.rows[(self.rows["method"] == method) & (self.rows["drafter"] == drafter)]
        return [name for name in ("assumed", "hypothetical") if name in rows and rows[name].eq(True).any()]

    @property
    def is_speedup(self) -> bool:
        return self.value == "speedup"


def require_plottable(rows: int) -> None:
    if rows > MAX_PLOTTED_ROWS:
        raise InputError(
            f"A plot takes {MAX_PLOTTED_ROWS:,} rows at most, and this sweep has {rows:,}. Use coarser steps."
        )


def project(table: "pd.DataFrame", axes: str | Sequence[str] | None, value: str) -> SweepProjection:
    """By default the axes are the swept inputs, and then the settings with the most values."""
    import pandas as pd  # slow to import

    _require_sweep(table, value)
    table = table.reset_index(drop=True)
    asked = None if axes is None else axes.split(",") if isinstance(axes, str) else list(axes)
    table, swept = _only_swept_values(table, asked)
    chosen = _default_axes(table, swept) if asked is None else _checked_axes(asked, swept)

    table["drafter"] = table["drafter"].fillna("") if "drafter" in table else ""
    speculates = table["method"] != "ar"
    drafted = table[speculates] if speculates.any() else table
    fixed = {
        name: float(drafted[name].dropna().iloc[0])
        for name in (*INPUT_AXES, "gamma")
        if name in drafted and drafted[name].nunique() == 1
    }
    # No speculation is the line at 1 of a speedup, and a series like any other of another figure.
    rows = (drafted if value == "speedup" else table).dropna(subset=value)
    for name in chosen:  # a method that does not read a setting has the same result at all its values
        unread = rows[rows[name].isna()].drop(columns=name)
        spread = unread.merge(table[[name]].dropna().drop_duplicates(), "cross")
        rows = pd.concat([rows.dropna(subset=name), spread], ignore_index=True)
    fastest = rows.groupby(["method", "drafter", *chosen], sort=False)["speedup"].idxmax()
    rank = {method: at for at, method in enumerate(table["method"].unique())}
    rows = rows.loc[fastest].sort_values("method", key=lambda names: names.map(rank), kind="stable")
    return SweepProjection(rows, chosen, value, [one for one in swept if one not in chosen], fixed)


def _require_sweep(table: "pd.DataFrame", value: str) -> None:
    if missing := [name for name in ("method", "speedup") if name not in table]:
        raise InputError(f"This is not a sweep's table: it has no column `{missing[0]}`.")
    if table.empty:
        raise InputError("The table has no rows to plot.")
    require_plottable(len(table))
    numbers = [name for name in table.select_dtypes("number") if table[name].notna().any()]
    for name in {"speedup", value} | {EQUAL_HARDWARE}.intersection(table):
        if name not in numbers:
            raise InputError(f"The sweep has no numbers under {name!r}. Choose from {', '.join(numbers)}.")


def _only_swept_values(table: "pd.DataFrame", asked: list[str] | None) -> tuple["pd.DataFrame", list[str]]:
    """Also the axes that still have several values. A setting that a method fixes is no point on one."""
    if "sweep_id" in table and table["sweep_id"].nunique() > 1:
        raise InputError(
            "These rows come from several sweeps, whose options may differ. Plot each by itself."
        )
    if "swept" in table:
        listed = table["swept"].fillna("")
        readers = {text: text.split() for text in listed.unique()}
        names = [name for name in table if any(name in one for one in readers.values())]
        for name in names:
            table[name] = table[name].where(listed.isin([text for text in readers if name in readers[text]]))
    elif asked is None:
        raise InputError(
            "This table has no column `swept`, so its axes cannot be told from the settings that were "
            'optimized. Name them, as in axes=["alpha", "gamma"], or run the sweep again.'
        )
    else:
        # With a target, α and c may be results. Otherwise they vary only if they were swept.
        inputs = ("concurrency",) if "concurrency" in table else INPUT_AXES
        names = [name for name in table.select_dtypes("number") if name in (*asked, *inputs)]
    return table, [name for name in names if table[name].nunique() > 1]


def _default_axes(table: "pd.DataFrame", swept: list[str]) -> list[str]:
    """A sweep has two inputs at most, since c follows from a target and only a target has a concurrency."""
    longest_first = sorted(swept, key=lambda name: -table[name].nunique())
    kept = sorted(longest_first, key=lambda name: name not in INPUT_AXES)[:2]
    return [name for name in longest_first if name in kept]


def _checked_axes(asked: list[str], swept: list[str]) -> list[str]:
    if unknown := [name for name in asked if name not in swept]:
        others = f" Choose from {', '.join(swept)}." if swept else ""
        raise InputError(f"{unknown[0]!r} is not an axis with several values in this sweep.{others}")
    if len(set(asked)) < len(asked) or len(asked) > 2:
        raise InputError("A plot has one axis, or two different ones.")
    if left := [name for name in swept if name in INPUT_AXES and name not in asked]:
        raise InputError(
            f"{left[0]} was swept too, and unlike a setting it has no best value. Add it to the axes, or "
            "plot the rows of one of its values."
        )
    return asked
