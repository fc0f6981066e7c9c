"""`sweep`: `predict` over a grid, on all cores or on a cluster, written as it goes."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ...sim.support.errors import InputError
from ...sim.support.notes import Note
from ...sim.support.progress import Progress
from ...sim.support.validated import require_whole
from .chunks import Chunks
from .grid import SweepGrid, version_digest
from .output import open_sweep_file
from .rows import simulate_cells
from .workers import all_cores, on_cluster, on_this_machine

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
        chunks = Chunks(grid, resumed)
        task = partial(simulate_cells, grid, grid.identity, version_digest())
        if cluster is None or resumed == grid.size:
            is_long = grid.size - resumed >= _LONG_SWEEP_CELLS
            cores = workers or (all_cores() if is_long else None)
            results = on_this_machine(task, iter(chunks), chunks.count, cores)
        else:
            results = on_cluster(task, iter(chunks), cluster)
        progress("Sweeping", resumed, grid.size)
        with closing(results):
            for rows, new_notes in results:
                file.append(chunks.ready_after(rows))
                notes |= dict.fromkeys(new_notes[: max(0, _MAX_NOTES - len(notes))])
                progress("Sweeping", file.done, grid.size)
    return Swept(path, grid.size, resumed, list(notes))
