"""`forecast`: predict a table of benchmark runs, from a few measured ones or from none."""

import csv
import io
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from ...sim.support.errors import InputError
from ...sim.support.files import SEAL_FIELD
from ...sim.support.progress import Progress, silent
from ...sim.support.validated import require_seed
from ..outputs import Output, blank_seal, sealed
from ..readers.benchmarks import is_run_header, runs_in_table
from ..readers.evidence import Evidence, Files, paths_of
from ..readers.statistics import BenchmarkRun
from ..readers.table import Table, find_table
from ..readers.text import read_text
from ..replicas.benchmarking import Results
from ..reports.spreadsheet import as_text, from_text
from .estimating import Estimate, Estimator

if TYPE_CHECKING:
    import pandas as pd

MAX_CONFIGS = 100_000
_ADDED: tuple[str, ...] = (*Results._fields, "extrapolated", "source", "why_extrapolated")
_ADDED += ("output_throughput_low", "output_throughput_high", "mean_tpot_ms_low", "mean_tpot_ms_high")
_ADDED += ("joules_per_token", SEAL_FIELD)


def forecast(
    measured: Files,
    configs: str | Path,
    out: str | Path | None = None,
    *,
    imports: Files = None,
    gamma: int | None = None,
    gpu: str | None = None,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = silent,
) -> "pd.DataFrame":
    """The rows of `configs` in order, with their predicted results. Warnings are in `attrs["notes"]`.

    `measured` and `imports` are any files that `read` reads, and `gamma` is as for `read`. A trace among them
    serves the rows that give no token counts. `gpu` names the GPU of the rows that name none. A target
    without measured runs is estimated from its shape, with constants that are fitted to public runs.
    Without `overwrite`, `out` replaces only an earlier forecast that has no edits.
    """
    import pandas as pd  # slow to import

    require_seed(seed)
    path, inputs = Path(configs).expanduser(), paths_of(measured) + paths_of(imports)
    output = None if out is None else Output.checked(out, "forecast", overwrite, [path, *inputs])
    notes: list[str] = []
    table = find_table(read_text(path, notes), path, is_run_header)
    if table is None:
        raise InputError(f"{path} has no header with method or k, and max_concurrency or request_rate.")
    if len(table.rows) > MAX_CONFIGS:
        raise InputError(f"{path} has over {MAX_CONFIGS:,} rows. Split it.")
    if SEAL_FIELD in table.names:  # an earlier forecast
        table.rows = [list(map(from_text, cells)) for cells in table.rows]
    runs = runs_in_table(table, with_results=False)
    notes += table.notes
    estimator, rows = Estimator(Evidence.read(inputs, gamma), gpu, seed), []

    @cache
    def lengths() -> list[float | None]:
        return table.numbers("acceptance_length")

    for index, run in enumerate(runs):
        progress("Forecasting", index, len(runs))
        try:
            rows.append(_added_cells(estimator.estimate(run, partial(lambda row: lengths()[row], index))))
        except InputError as error:
            raise InputError(f"{table.place(index)}: {error}") from None
    progress("Forecasting", len(runs), len(runs))
    content = sealed("forecast", _as_csv(table, runs, rows).encode())
    if output:
        output.write(content)
    frame = pd.read_csv(io.BytesIO(content))
    evidence = estimator.evidence
    # Any run of a target calibrates it, whatever its draft.
    pairs = {(one.target, one.draft) for one in map(evidence.completed, runs)}
    pairs |= {(target, run.draft) for target, _ in pairs for run in evidence.runs}
    frame.attrs["notes"] = notes + evidence.notes + evidence.unused(pairs) + estimator.notes
    return frame


def _as_csv(table: Table, runs: list[BenchmarkRun], rows: list[list[object]]) -> str:
    """The user's cells are repeated as they were, but for numbers, which get a decimal point."""
    kept = [index for index, name in enumerate(table.names) if name not in _ADDED and name]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    known = BenchmarkRun.model_fields
    header = [
        table.names[index] if table.names[index] in known else as_text(table.header[index]) for index in kept
    ]
    writer.writerow([*header, *_ADDED])
    for cells, run, added in zip(table.rows, runs, rows, strict=True):
        read = [
            getattr(run, table.names[index], None) if table.names[index] in known else None for index in kept
        ]
        repeated = [
            value if type(value) in (int, float) else as_text(cells[index])
            for index, value in zip(kept, read, strict=True)
        ]
        writer.writerow([*repeated, *added, blank_seal("forecast")])
    return text.getvalue()


def _added_cells(estimate: Estimate) -> list[object]:
    results, (low, high), reasons = estimate.results, estimate.time_factors, estimate.extrapolations
    throughput, tpot, joules = results.output_throughput, results.mean_tpot_ms, estimate.joules_per_token
    return [
        *(round(value, 3) for value in results),
        bool(reasons),
        estimate.source,
        as_text("; ".join(reasons)),
        *(round(value, 3) for value in (throughput / high, throughput / low, tpot * low, tpot * high)),
        joules and float(f"{joules:.4g}"),
    ]
