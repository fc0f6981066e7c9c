"""A sweep's output, written as it goes. Every row names its sweep, so the file says where to resume."""

import csv
import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from filelock import FileLock, Timeout

from ...sim.methods.lookup import own_methods, own_settings
from ...sim.methods.table import SETTINGS
from ...sim.support.errors import InputError
from ...sim.support.files import replacing
from ..outputs import Output
from ..prediction.answer import GpuResult
from ..spreadsheet import as_text, from_text
from .grid import GridCell, SweepGrid

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

_USERS_TEXT = ("draft", "acceptance_source")
_TEXT = (
    *_USERS_TEXT,
    "method",
    "energy_source",
    "swept",
    "sweep_id",
    "drafter",
    "placement",
    "on_miss",
    "acceptance_kind",
)
_FLAGS = ("assumed", *(name for name, field in GpuResult.model_fields.items() if field.annotation is bool))
_COUNTS = ("peak_kv_bytes", "concurrency", "gpus", "draft_gpus")
_ROW_GROUP_BYTES = 1 << 20


class SweepFile:
    """Parquet cannot be appended to, so its rows gather in a CSV file beside it until the last is done."""

    def __init__(self, path: Path, columns: Sequence[str], journal: BinaryIO | None, done: int) -> None:
        self.path, self._journal, self.done = path, journal, done
        self._users_text = [at for at, name in enumerate(columns) if name in _USERS_TEXT]

    def append(self, rows: Sequence[Sequence[Any]]) -> None:
        assert self._journal is not None
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(map(self._as_cells, rows))
        with _writing(self.path):
            self._journal.write(text.getvalue().encode())
            self._journal.flush()
        self.done += len(rows)

    def _as_cells(self, row: Sequence[Any]) -> list[Any]:
        cells = list(row)
        for at in self._users_text:
            cells[at] = cells[at] and as_text(cells[at])
        return cells


class _Finished(NamedTuple):
    """What a stopped sweep left."""

    rows: int
    size: int  # the bytes to keep
    missing: bytes  # of their last line


@contextmanager
def open_sweep_file(path: Path, grid: SweepGrid, overwrite: bool) -> Iterator[SweepFile]:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(
            f"Cannot tell the format of {path}. Give --out a name that ends in .csv or .parquet."
        )
    output = journal = Output(path, "sweep", overwrite, grid.files)
    if _is_parquet(path):
        if not overwrite and _holds_whole_sweep(path, grid):
            yield SweepFile(path, grid.columns, None, grid.size)
            return
        output.require_writable()
        journal = output._replace(path=path.with_name(f"{path.name}.unfinished.csv"))
    with _locked(output):
        with _writing(path):
            finished = None if overwrite else _finished_rows(journal.path, grid)
        journal.require_writable(is_own=finished is not None)
        yield from _journalled(output, journal.real_path, grid, finished or _Finished(0, 0, _header(grid)))


@contextmanager
def _locked(output: Output) -> Iterator[None]:
    path = output.real_path
    lock = FileLock(path.with_name(f".{path.name}.specbranch.lock"), blocking=False)
    with _writing(output.path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another sweep is writing {output.path}. Wait for it, or choose another --out."
            ) from None
    try:
        yield
    finally:
        Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()


def _journalled(
    output: Output, journal_path: Path, grid: SweepGrid, finished: _Finished
) -> Iterator[SweepFile]:
    path = output.path
    with _writing(path):
        journal = journal_path.open("ab")
    try:
        with _writing(path):
            journal.truncate(finished.size)
            journal.write(finished.missing)
            journal.flush()
        yield SweepFile(path, grid.columns, journal, finished.rows)
        with _writing(path):
            os.fsync(journal.fileno())
            if _is_parquet(path):
                _convert(journal_path, output, grid)
    finally:
        with _writing(path):
            journal.close()


def read_sweep(path: Path) -> "pd.DataFrame":
    import pyarrow.parquet  # slow to import, and a sweep's workers never need it

    try:
        names = pyarrow.parquet.read_schema(path).names if _is_parquet(path) else _names_in(path)
    except (OSError, ValueError, csv.Error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {reason}. Give a sweep's .csv or .parquet file.") from None
    if not {"method", "speedup"}.issubset(names):
        raise InputError(f"{path} is not a sweep. Give the file that `sweep --out` wrote.")
    table = pyarrow.parquet.read_table(path) if _is_parquet(path) else _table_in(path, _schema(names), path)
    return table.to_pandas()


def _table_in(file: Path | BinaryIO, schema: "pa.Schema", path: Path) -> "pa.Table":
    """A CSV file's rows, with the users' text as it was given."""
    import pyarrow as pa
    import pyarrow.csv

    try:
        table = pyarrow.csv.read_csv(file, convert_options=pyarrow.csv.ConvertOptions(column_types=schema))
    except pa.ArrowInvalid as error:
        raise InputError(
            f"{path} has edits that a sweep cannot read ({error}). Undo them, or add --overwrite."
        ) from None
    for at, name in enumerate(table.column_names):
        if name in _USERS_TEXT:
            table = table.set_column(at, name, pa.array(map(from_text, table[name].to_pylist()), pa.string()))
    return table


def _finished_rows(path: Path, grid: SweepGrid) -> _Finished | None:
    """None unless the file is this sweep's. A kill or a full disk may have cut it anywhere."""
    if not path.is_file():
        return None
    header, ending = _header(grid), f",{grid.identity}".encode()
    with path.open("rb") as journal:
        first = journal.readline(len(header))
        if not header.startswith(first):
            return None
        rows, size, missing = 0, len(first), header.removeprefix(first)
        cells = grid.cells()
        for line in journal:
            if not _begins_row_of(line, next(cells, None), grid.columns):
                return None
            _, is_whole, rest = line.partition(ending)
            if is_whole and rest in (b"", b"\n"):
                rows, size, missing = rows + 1, size + len(line), b"\n".removeprefix(rest)
            elif is_whole or line.endswith(b"\n"):
                return None
    return _Finished(rows, size, missing)


def _begins_row_of(line: bytes, cell: GridCell | None, columns: Sequence[str]) -> bool:
    """Going on after rows were sorted or deleted would repeat some cells and leave out others."""
    if cell is None:
        return False
    fixed = cell._asdict()
    fixed |= fixed.pop("settings")
    texts = line.decode(errors="replace").split(",")
    return all(
        str(fixed[name]).startswith(text) if at == len(texts) else str(fixed[name]) == text
        for at, (name, text) in enumerate(zip(columns, texts, strict=False), 1)
        if fixed.get(name) is not None
    )


def _holds_whole_sweep(path: Path, grid: SweepGrid) -> bool:
    import pyarrow.parquet

    try:
        if not path.is_file():
            return False
        with pyarrow.parquet.ParquetFile(path) as file:
            if file.metadata.num_rows != grid.size or file.schema_arrow.names != list(grid.columns):
                return False
            return file.read_row_group(0, ["sweep_id"])["sweep_id"][0].as_py() == grid.identity
    except (OSError, ValueError):
        return False


def _convert(journal_path: Path, output: Output, grid: SweepGrid) -> None:
    import pyarrow.parquet

    output.require_writable()  # a file may have appeared there while the sweep ran
    schema = _schema(grid.columns)
    with (
        journal_path.open("rb") as journal,
        replacing(output.real_path) as file,
        pyarrow.parquet.ParquetWriter(file, schema) as writer,
    ):
        # pyarrow's own streaming reader reads far ahead, so its memory would grow with the file.
        journal.readline()
        while lines := journal.readlines(_ROW_GROUP_BYTES):
            block = io.BytesIO(b"".join([_header(grid), *lines]))
            writer.write_table(_table_in(block, schema, journal_path))
    journal_path.unlink()


def _header(grid: SweepGrid) -> bytes:
    return f"{','.join(grid.columns)}\n".encode()


def _names_in(path: Path) -> list[str]:
    with path.open(encoding="utf-8", errors="replace") as file:
        return next(csv.reader(file), [])


def _schema(columns: Sequence[str]) -> "pa.Schema":
    import pyarrow as pa

    settings = SETTINGS | own_settings(own_methods())
    whole = (*_COUNTS, *(name for name, one in settings.items() if one.kind is int))
    kinds = {_TEXT: pa.string(), _FLAGS: pa.bool_(), whole: pa.int64()}
    by_name = {name: kind for names, kind in kinds.items() for name in names}
    return pa.schema([(name, by_name.get(name, pa.float64())) for name in columns])


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Mend that, and the same command will go on."
        ) from None
