"""`sweep`, and its plot."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from ...sim.methods.keywords import takes_settings
from ...sim.methods.lookup import Methods
from ...sim.support.errors import InputError
from ...sim.support.progress import Progress, silent
from ..options import takes_options
from ..outputs import Inputs, Output
from ..prediction.options import PredictOptions
from ..sweeps.grid import Axis, SweepGrid
from ..sweeps.output import read_sweep
from ..sweeps.projection import SweepProjection, project, require_plottable
from ..sweeps.sweeping import Swept, write_sweep

if TYPE_CHECKING:
    import pandas as pd

_PLOT_SUFFIXES = (".svg", ".pdf", ".png")


@takes_settings(Axis)
@takes_options(PredictOptions, concurrency=Axis)
def sweep(
    alpha: Axis = None,
    latency_ratio: Axis = None,
    *,
    method: Methods = None,
    out: str | Path | None = None,
    plot: str | Path | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    cluster: str | None = None,
    progress: Progress = silent,
    **keywords: Any,
) -> "pd.DataFrame":
    """A row for each cell of the grid, equal to what `predict` gives there. `attrs["notes"]` has warnings.

    An axis is a number, a sequence, or text like "2,5,10" or "0.3:0.95:0.05". Settings that are left out
    are optimized in each cell. With `out`, a CSV or Parquet file, the same call resumes a stopped one.
    `drafter` is an axis of names, and with a `target`, `concurrency` is one too. `plot` names an SVG, PDF or
    PNG file, which gets the figure of `plot_sweep`.
    """
    grid = SweepGrid.of(method, alpha=alpha, latency_ratio=latency_ratio, **keywords)
    with TemporaryDirectory() as folder:
        swept = sweep_and_plot(
            grid, out or Path(folder, "sweep.csv"), plot, overwrite, workers, cluster, progress
        )
        table = read_sweep(swept.path)
    table.attrs["notes"] = swept.notes
    return table


def sweep_and_plot(
    grid: SweepGrid,
    out: str | Path,
    plot: str | Path | None,
    overwrite: bool,
    workers: int | None,
    cluster: str | None,
    progress: Progress,
) -> Swept:
    if plot is None:
        return write_sweep(grid, out, overwrite, workers, cluster, progress)
    picture = _plot_output(plot, overwrite, [*grid.files, out], "--plot")
    require_plottable(grid.size)
    swept = write_sweep(grid, out, overwrite, workers, cluster, progress)
    _draw(project(read_sweep(swept.path), None, "speedup"), picture)
    return swept


def plot_sweep(
    table: "pd.DataFrame | str | Path",
    out: str | Path,
    *,
    axes: str | Sequence[str] | None = None,
    value: str = "speedup",
    overwrite: bool = False,
) -> Path:
    """Draw a sweep's table, some of its rows, or its stored file, into an SVG, PDF or PNG file.

    One swept axis gives a line for each method, and two give a map for each. With more, the inputs (α, c and
    the concurrency) and then the longest axes are drawn, and each point has the best of the other settings.
    `axes` chooses one or two instead, and `value` another column than the speedup.
    """
    stored = Path(table).expanduser() if isinstance(table, str | Path) else None
    picture = _plot_output(out, overwrite, [stored], "out")
    _draw(project(read_sweep(stored) if stored else table, axes, value), picture)
    return picture.path


def _plot_output(path: str | Path, overwrite: bool, inputs: Inputs, flag: str) -> Output:
    if Path(path).suffix.lower() not in _PLOT_SUFFIXES:
        raise InputError(
            f"Cannot tell the format of {path}. Give {flag} a name that ends in .svg, .pdf or .png."
        )
    return Output.checked(path, "plot", overwrite, inputs, flag)


def _draw(shown: SweepProjection, picture: Output) -> None:
    from ..reports.printed.rendering import rendered  # matplotlib is slow to import
    from ..reports.printed.sweep_plot import sweep_figure

    picture.write(*rendered(lambda: sweep_figure(shown), [picture.path.suffix], picture.kind))
