"""`sweep`: `predict` over a grid, on all cores or on a cluster, written as it goes."""

from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ...sim.support.errors import InputError
from ...sim.support.notes import Note
from ...sim.support.progress import Progress
from ...sim.support.validated import require_whole
from .grid import SweepGrid, simulate_cells, version_digest
from .output import open_sweep_file
from .workers import on_cluster, on_this_machine

# A chunk's cells share their draws, and a kill loses a few chunks at most.
_CHUNK_CELLS = 64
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
        chunks = iter(lambda: list(islice(cells, _CHUNK_CELLS)), [])
        task = partial(simulate_cells, grid, grid.identity, version_digest())
        if cluster is None or resumed == grid.size:
            results = on_this_machine(task, chunks, -(-(grid.size - resumed) // _CHUNK_CELLS), workers)
        else:
            results = on_cluster(task, chunks, cluster)
        progress("Sweeping", resumed, grid.size)
        with closing(results):
            for rows, new_notes in results:
                file.append(rows)
                notes |= dict.fromkeys(new_notes[: max(0, _MAX_NOTES - len(notes))])
                progress("Sweeping", file.done, grid.size)
    return Swept(path, grid.size, resumed, list(notes))
