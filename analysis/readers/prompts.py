"""Prompt files: JSON Lines, a JSON list, Parquet, CSV, or plain text with one prompt on each line."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...sim.support.errors import InputError
from ...sim.support.files import read_bytes
from ...sim.support.notes import Note
from .prompt_fields import FIELD_NAMES, FIELDS, PROMPT_IDS, REQUEST_FIELDS, prompt_of, unread_note
from .saved_values import saved_value
from .structured import json_records
from .table import Table, find_table
from .text import errors_at, text_of

_JSON = re.compile(r'\s*(?:(?:\[\s*)*\{\s*"|\[\s*\n\s*"|\[\s*".*"\s*\]\s*\Z)', re.DOTALL)
_PARQUET = b"PAR1"
# In a proxy's log these stand in for a prompt column that is absent or empty.
_STAND_INS = tuple(name for name in (*REQUEST_FIELDS, *PROMPT_IDS) if name not in FIELDS)
_COLUMNS = (*FIELDS, *_STAND_INS)


def read_prompts(path: str | Path, notes: list[Note] | None = None) -> list[str]:
    """The prompts in a file, in order. Only empty lines and rows are passed over. `notes` gets warnings.

    One with a system message is a `ChatPrompt`: text that also holds its messages.
    """
    path, notes = Path(path).expanduser(), [] if notes is None else notes
    prompts, unread = [], set[str]()
    for place, record in records_in(path, notes):
        with errors_at(place):
            prompt, others = prompt_of(record)
        prompts.append(prompt)
        unread |= others
    if not prompts:
        raise InputError(f"{path} holds no prompts. Give JSON Lines, CSV, or one prompt on each line.")
    if unread:
        notes.append(unread_note(unread).about(path.name))
    return prompts


def records_in(path: Path, notes: list[Note]) -> Iterator[tuple[str, Any]]:
    """Each with its place, for a message."""
    content, suffix = read_bytes(path), path.suffix.lower()
    if suffix == ".parquet" or content[:4] == content[-4:] == _PARQUET:
        return _from_parquet(content, path)
    text = text_of(content, path, notes)
    if suffix in (".jsonl", ".ndjson", ".json") or _JSON.match(text):
        return _from_json(text, path)
    if suffix in (".csv", ".tsv") or _starts_with_header(text):
        return _from_table(text, path, notes)
    return (("", line.strip()) for line in text.split("\n") if line.strip())


def _from_json(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    records = list(json_records(text, path))
    if len(records) == 1 and isinstance(only := records[0][1], dict):
        # A table that was saved by its columns would otherwise pass for the turns of one conversation.
        columns = list(only.values())
        if all(isinstance(one, list) and len(one) == len(columns[0]) for one in columns) and any(
            name.lower() in ("prompt", "question", "instruction", "text")
            and all(isinstance(one, str) for one in cells)
            for name, cells in only.items()
        ):
            rows = enumerate(zip(*columns, strict=True), 1)
            records = [(f"item {number}", dict(zip(only, row, strict=True))) for number, row in rows]
    return ((f"{path}, {place}", record) for place, record in records)


def _from_parquet(content: bytes, path: Path) -> Iterator[tuple[str, Any]]:
    import pyarrow as pa  # slow to import
    import pyarrow.parquet as pq

    try:
        rows = pq.ParquetFile(pa.BufferReader(content)).read().to_pylist()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet ({error}). Download or save it again.") from None
    return ((f"{path}, row {number}", row) for number, row in enumerate(rows, 1))


def _starts_with_header(text: str) -> bool:
    """A spreadsheet saves a table with tabs as .txt."""
    first, second, *_ = [*text.lstrip().split("\n", 2), ""]
    names = [name.strip(' "').lower() for name in re.split(r"[\t,;]", first)]
    has_columns = len(names) == 1 or bool(re.search(r"[\t,;]", second))
    words = r"[\w ]*" if "\t" in first else r"\w*"
    return (
        has_columns and all(re.fullmatch(words, name) for name in names) and not set(FIELDS).isdisjoint(names)
    )


def _from_table(text: str, path: Path, notes: list[Note]) -> Iterator[tuple[str, Any]]:
    table = find_table(text, path, lambda names: not set(_COLUMNS).isdisjoint(names), holds_prose=True)
    if table is None or not _has_prompts(table):
        raise InputError(f"{path} has no header row with a prompt column. Name that column {FIELD_NAMES}.")
    notes += [note.about(path.name) for note in table.notes]
    name = next(name for name in _COLUMNS if name in table.names)
    for row, cell in enumerate(table.cells(name)):
        record = dict(zip(table.names, table.rows[row], strict=True))
        if not cell and not any(map(record.get, _STAND_INS)):
            raise InputError(f"{table.place(row)}: the {name} cell is empty. Fill it, or remove the row.")
        if cell.lower() in (*FIELDS, name):
            raise InputError(f"{table.place(row)}: this looks like another file's header. Remove the row.")
        yield table.place(row), record


def _has_prompts(table: Table) -> bool:
    """A column named `body` may hold requests, or any text."""
    cells = (cell for name in _STAND_INS for cell in table.cells(name))
    return any(name in FIELDS for name in table.names) or any(
        isinstance(saved_value(cell), dict | list) for cell in cells
    )
