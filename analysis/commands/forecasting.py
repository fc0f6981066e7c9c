"""`forecast`: predict a table of benchmark runs, from a few measured ones or from none."""

import csv
import io
from pathlib import Path
from typing import TYPE_CHECKING

from ...sim.costs.placement import cache_gib, weights_gib
from ...sim.support.errors import InputError
from ...sim.support.files import SEAL_FIELD
from ...sim.support.notes import Note, warning, with_remedies
from ...sim.support.progress import Progress, silent
from ...sim.support.validated import require_seed
from ..estimate.benchmark_rows import measurement_of, resolve_row
from ..estimate.context import mean_request
from ..estimate.evaluation import evaluate
from ..estimate.resolved import Resolved
from ..estimate.sources import Sources
from ..outputs import Output, blank_seal, sealed
from ..readers.benchmarks import is_run_header, runs_in_table
from ..readers.evidence import Evidence, Files, paths_of
from ..readers.statistics import BenchmarkRun
from ..readers.table import Table, find_table
from ..readers.text import read_text
from ..scenario.catalogs import gpu_name
from ..scenario.simulation import UNLIMITED_CACHE, Results
from ..spreadsheet import as_text, from_text

if TYPE_CHECKING:
    import pandas as pd

MAX_CONFIGS = 100_000
_ADDED: tuple[str, ...] = (*Results._fields, "extrapolated", "source", "why_extrapolated")
_ADDED += ("output_throughput_low", "output_throughput_high", "mean_tpot_ms_low", "mean_tpot_ms_high")
_ADDED += (
    "joules_per_token",
    "tokens_per_round",
    "simulated_tp",
    "weights_gib",
    "cache_gib",
    "simulated_hit_rate",
    "completion_hours",
    "cost_per_million_tokens",
    "cost_per_million_all_tokens",
    "error",
    SEAL_FIELD,
)
_COLUMNS = dict.fromkeys(BenchmarkRun.model_fields.keys() - {"gpu"})  # which have no flag here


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
    A row that cannot be forecast gets an `error`, which is raised only if no row can.
    Without `overwrite`, `out` replaces only an earlier forecast that has no edits.
    """
    import pandas as pd  # slow to import

    require_seed(seed)
    path, inputs = Path(configs).expanduser(), paths_of(measured) + paths_of(imports)
    output = None if out is None else Output.checked(out, "forecast", overwrite, [path, *inputs])
    notes: list[Note] = []
    table = find_table(read_text(path, notes), path, is_run_header)
    if table is None:
        raise InputError(f"{path} has no header with method or k, and max_concurrency or request_rate.")
    if len(table.rows) > MAX_CONFIGS:
        raise InputError(f"{path} has over {MAX_CONFIGS:,} rows. Split it.")
    if SEAL_FIELD in table.names:  # an earlier forecast
        table.rows = [list(map(from_text, cells)) for cells in table.rows]
    runs = runs_in_table(table, with_results=False)
    notes += table.notes
    sources, rows, refusals = Sources(Evidence.read(inputs, gamma)), [], []
    gpu, lengths = gpu and gpu_name(gpu, sources.gpus), _stated_lengths(table, sources.files, notes)
    for index, run in enumerate(runs):
        progress("Forecasting", index, len(runs))
        try:
            resolved = resolve_row(run, sources, gpu, seed, lengths[index])
            rows.append(_added_cells(resolved, sources))
            notes += [one for one in resolved.notes if one not in notes]
        except InputError as error:
            refusals.append(f"{table.place(index)}: {error}")
            rows.append([*[None] * _ADDED.index("error"), as_text(str(error))])
    if refusals and len(refusals) == len(runs):
        raise InputError(refusals[0])
    if refusals:
        text = f"{len(refusals):,} of {len(runs):,} rows have no forecast, and the column error says why."
        notes.append(warning("rows_refused", text).quoting(refusals[0]))
    progress("Forecasting", len(runs), len(runs))
    content = sealed("forecast", _as_csv(table, runs, rows).encode())
    if output:
        output.write(content)
    frame = pd.read_csv(io.BytesIO(content))
    evidence = sources.files
    # Any run of a target calibrates it, whatever its draft.
    pairs = {(one.target, one.draft) for one in map(evidence.completed, runs)}
    pairs |= {(target, run.draft) for target, _ in pairs for run in evidence.runs}
    frame.attrs["notes"] = with_remedies([*sources.notes, *evidence.unused(pairs), *notes], _COLUMNS)
    return frame


def _stated_lengths(table: Table, evidence: Evidence, notes: list[Note]) -> list[float | None]:
    """Beside imported files they are only old results, which may hold anything."""
    try:
        return table.numbers("acceptance_length")
    except InputError as error:
        if not evidence.setups:
            raise
        notes.append(warning("column_not_read", f"The column acceptance_length is not read. {error}"))
        return [None] * len(table.rows)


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


def _added_cells(resolved: Resolved, sources: Sources) -> list[object]:
    source, (low, high), reasons, joules, tokens = "measured", (1.0, 1.0), list[Note](), None, None
    hit_rate, hours = None, None
    if not (results := measurement_of(resolved, sources)):
        estimate, source, (low, high) = evaluate(resolved), resolved.costs.source, resolved.time_factors
        results, reasons, joules = estimate.results, estimate.caveats, estimate.joules_per_token
        tokens = round(estimate.mean("tokens_per_round"), 3)
        hit_rate, hours = (
            round(estimate.mean("prefix_hit_rate"), 3),
            _figure(estimate.mean("duration_s") / 3600),
        )
    throughput, tpot = results.output_throughput, results.mean_tpot_ms
    return [
        *(round(value, 3) for value in results),
        bool(reasons),
        source,
        as_text("; ".join(reasons)),
        *(round(value, 3) for value in (throughput / high, throughput / low, tpot * low, tpot * high)),
        joules and _figure(joules),
        tokens,
        resolved.scenario.server.tp,
        *_memory_cells(resolved),
        hit_rate,
        hours if resolved.scenario.workload.requests else None,
        *_price_cells(resolved, throughput),
        None,
    ]


def _figure(value: float) -> float:
    return float(f"{value:.4g}")


def _price_cells(resolved: Resolved, throughput: float) -> tuple[float | None, float | None]:
    """Of a million output tokens, and of a million of all tokens, where the GPU's price is known."""
    workload, price = resolved.scenario.workload, resolved.fleet.price_per_hour / 3600 / throughput * 1e6
    if not resolved.gpu:
        return None, None
    return _figure(price), _figure(price * (workload.output_tokens or 1) / mean_request(workload))


def _memory_cells(resolved: Resolved) -> tuple[float | None, float | None]:
    """The weights and the cache on each of the target's GPUs, if a config tells their size."""
    cache = resolved.costs.cache
    if cache.weight_gib is None:
        return None, None
    placement = resolved.scenario.placement
    size = None if cache.tokens == UNLIMITED_CACHE else round(cache_gib(placement, cache.tokens), 2)
    return round(weights_gib(placement), 2), size
