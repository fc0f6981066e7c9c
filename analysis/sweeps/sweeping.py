"""`sweep`: `predict` over a grid, on all cores or on a cluster, written as it goes."""

import math
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import NamedTuple

from ...sim.support.errors import InputError
from ...sim.support.notes import Note
from ...sim.support.progress import Progress
from ...sim.support.validated import require_whole
from .grid import SweepGrid, version_digest
from .output import open_sweep_file
from .rows import simulate_cells
from .workers import all_cores, on_cluster, on_this_machine

# A chunk's cells share their draws, and a kill loses a few chunks at most.
_CHUNK_CELLS = 64
_MOST_CHUNK_CELLS = 16_384  # so that memory does not grow with the grid
_LONG_SWEEP_CELLS = 15_000  # even the cheapest then take longer than other processes do to start
_MAX_NOTES = 10


class Swept(NamedTuple):
    path: Path
    rows: int
    resumed_rows: int  # of them, those that were already there
    notes: list[Note]


def write_sweep(
    grid: SweepGrid,
    out: str | Path,
    overwrite: bool,
    workers: int | None,
    cluster: str | None,
    progress: Progress,
) -> Swept:
    """The work of `sweep`, without ever holding the table in memory."""
    if workers is not None:
        require_whole("workers", workers, 1, 1024)
        if cluster is not None:
            raise InputError(
                "--workers counts this machine's processes. Leave it out, or leave out --cluster."
            )
    notes: dict[Note, None] = {}
    path = Path(out).expanduser()
    with open_sweep_file(path, grid, overwrite) as file:
        resumed = file.done
        cells = islice(grid.cells(), resumed, None)
        count, sizes = _chunk_sizes(grid, resumed)
        chunks = (list(islice(cells, size)) for size in sizes)
        task = partial(simulate_cells, grid, grid.identity, version_digest())
        if cluster is None or resumed == grid.size:
            is_long = grid.size - resumed >= _LONG_SWEEP_CELLS
            results = on_this_machine(task, chunks, count, workers or (all_cores() if is_long else None))
        else:
            results = on_cluster(task, chunks, cluster)
        progress("Sweeping", resumed, grid.size)
        with closing(results):
            for rows, new_notes in results:
                file.append(rows)
                notes |= dict.fromkeys(new_notes[: max(0, _MAX_NOTES - len(notes))])
                progress("Sweeping", file.done, grid.size)
    return Swept(path, grid.size, resumed, list(notes))


def _chunk_sizes(grid: SweepGrid, resumed: int) -> tuple[int, Iterator[int]]:
    """Also their number. The first has one cell, since the other cores wait for it to compile."""
    if resumed == grid.size:
        return 0, iter(())
    size = _chunk_cells(grid)
    inner = range((resumed + 1) // size * size + size, grid.size, size)
    last = [grid.size] if resumed + 1 < grid.size else []
    ends = pairwise(chain([resumed, resumed + 1], inner, last))
    return 1 + len(inner) + len(last), (end - start for start, end in ends)


def _chunk_cells(grid: SweepGrid) -> int:
    """The cells of one α share their rounds, if they are in one chunk."""
    if not grid.shares_rounds:
        return _CHUNK_CELLS
    of_one_alpha = grid.size // len(grid.axes["alpha"])
    return min(of_one_alpha * math.ceil(_CHUNK_CELLS / of_one_alpha), _MOST_CHUNK_CELLS)
