"""Delimited tables, however a spreadsheet or a person saved them."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from ...sim.support.errors import InputError
from ...sim.support.files import MAX_FILE_BYTES
from ...sim.support.notes import Note, warning

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 20
_LAST_ROW = "end"
EMPTY = ("", "-", "n/a", "na", "#n/a", "none", "null")
_GROUPING = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is a thousand or a fraction
_DECIMAL_MARK = re.compile(r"[-+]?(?:\d*|\d{1,3}(?:[.,]\d{3})+(?=[.,]\d{1,2}$))([.,])\d+")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})+")
_OTHER_MARK = {".": ",", ",": "."}


def column_name(text: str) -> str:
    return re.sub(r"[\W_]+", "_", text.lower()).strip("_")


@dataclass
class Table:
    path: Path
    header: list[str]  # as written
    rows: list[list[str]]
    lines: list[int]
    delimiter: str = ","
    notes: list[Note] = field(default_factory=list)

    @cached_property
    def names(self) -> list[str]:
        return list(map(column_name, self.header))

    def place(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}"

    def cells(self, name: str) -> list[str]:
        """A column that is absent is empty."""
        if self.names.count(name) > 1:
            raise InputError(f"{self.path} has two columns named {name}. Remove one.")
        index = self.names.index(name) if name in self.names else None
        return ["" if index is None else row[index] for row in self.rows]

    def numbers(self, name: str, whole: bool = False) -> list[float | None]:
        """Read `whole` columns first, because they may show which mark separates thousands."""
        cells, found = self.cells(name), []
        either_way = self._mark_in_column(cells, whole)
        for row, cell in enumerate(cells):
            try:
                found.append(None if cell.lower() in EMPTY else _number(cell, whole, either_way))
            except ValueError as error:
                raise InputError(f"{self.place(row)}: {name} is {cell!r:.40}, {error}.") from None
        return found

    def filled_numbers(self, name: str, whole: bool = False) -> np.ndarray:
        values = np.array(self.numbers(name, whole), float)
        for row in np.flatnonzero(~np.isfinite(values) | (values < 0))[:1]:
            cell = self.cells(name)[row]
            raise InputError(f"{self.place(row)}: {name} should be 0 or more, but is {cell!r:.40}.")
        return values

    def _mark_in_column(self, cells: list[str], whole: bool) -> str | None:
        """The decimal mark for all of a column's numbers that read either way, or None if nothing tells."""
        unsure = set(filter(_EITHER_WAY.fullmatch, cells))
        if not unsure:
            return None
        if len(own := _marks_shown(cells)) == 1:
            return own.pop()
        marks = {cell[-4] for cell in unsure}
        as_thousands = _OTHER_MARK[min(marks)] if whole and len(marks) == 1 else None
        # Counts that were saved with three decimals would all end in .000.
        if as_thousands and any(
            not one.endswith("000") if one in unsure else one.isdigit() for one in set(cells)
        ):
            self._decimal_marks.add(as_thousands)
            return as_thousands
        if len(self._decimal_marks) == 1:
            return next(iter(self._decimal_marks))
        return "." if self.delimiter == "," and not self._decimal_marks else as_thousands

    @cached_property
    def _decimal_marks(self) -> set[str]:
        return _marks_shown(cell for row in self.rows for cell in row)


def _marks_shown(cells: Iterable[str]) -> set[str]:
    """The decimal marks that numbers show beyond doubt."""
    marks = set()
    for cell in cells:
        if found := _GROUPED.fullmatch(cell):
            marks.add(_OTHER_MARK[found[1]])
        elif (found := _DECIMAL_MARK.fullmatch(cell)) and not _EITHER_WAY.fullmatch(cell):
            marks.add(found[1])
    return marks


def _number(cell: str, whole: bool, either_way: str | None) -> float:
    if cell.isascii() and cell.isdigit():
        return float(cell)
    text = _GROUPING.sub("", normalize("NFKC", cell)).replace("−", "-")
    marks = [char for char in text if char in ".,"]
    if not _EITHER_WAY.fullmatch(text):
        repeated = len(marks) > 1 and len(set(marks)) == 1
        mark = _OTHER_MARK[marks[-1]] if repeated else marks[-1] if marks else "."
    elif either_way:
        mark = either_way
    else:
        raise ValueError("which may be thousands or a fraction. Write it without a thousands separator")
    grouping = _OTHER_MARK[mark]
    try:
        if grouping in text and not re.match(rf"[-+]?\d{{1,3}}(\{grouping}\d{{3}})+(\{mark}|$)", text):
            raise ValueError
        value = float(text.replace(grouping, "").replace(mark, "."))
    except ValueError:
        raise ValueError("which is not a number") from None
    if whole and np.isfinite(value) and value != int(value):
        raise ValueError("which is not a whole number")
    return value


def find_table(
    text: str, path: Path, is_header: Callable[[Collection[str]], bool], holds_prose: bool = False
) -> Table | None:
    """The table under the first row whose `column_name`s pass `is_header`. Empty rows are passed over.

    Only in a table that `holds_prose` may a cell have both a line break and the delimiter.
    """
    csv.field_size_limit(MAX_FILE_BYTES)
    headers = (
        (at, -len(row), _DELIMITERS.index(delimiter), row)
        for delimiter in _DELIMITERS
        for at, row in enumerate(islice(_rows(text, delimiter), _TITLE_ROWS))
        if is_header({*map(column_name, row)})
    )
    if (found := min(headers, default=None)) is None:
        return None
    at, _, index, header = found
    delimiter = _DELIMITERS[index] if len(header) > 1 else "\0"  # in a single column, a comma is text
    table = Table(path, [cell.strip() for cell in header], [], [], delimiter)
    has_quoting = not holds_prose or _has_quoting(text, table, at)
    # A quote that is never closed takes the rest of the file, and this added row, into its cell.
    reader = _rows(
        f"{text}\n{_LAST_ROW}", delimiter, quoting=csv.QUOTE_MINIMAL if has_quoting else csv.QUOTE_NONE
    )
    ending, line = header, 0
    names = order = [cell.lower() for cell in table.header]
    for row in islice(reader, at + 1, None):
        cells = [cell.strip() for cell in ending]
        if line and cells and cells[0].lower() in names and _is_reordered(cells, names):
            order = [cell.lower() for cell in cells[: len(names)]]  # the header of a file that was joined on
        elif line:
            if order != names:
                cells += [""] * (len(names) - len(cells))
                cells[: len(names)] = [cells[order.index(name)] for name in names]
            _append(table, cells, line, holds_prose)
        ending, line = row, reader.line_num
    if ending != [_LAST_ROW]:
        raise InputError(
            f"{path}: a double quote is never closed, in the cell that starts {ending[-1][:30]!r}."
        )
    if not table.rows:
        raise InputError(f"{path} has a header and no rows.")
    return table


def _rows(text: str, delimiter: str, **dialect: Any) -> Any:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, **dialect)


def _is_reordered(cells: list[str], names: list[str]) -> bool:
    """Whether a row has just these names, in any order."""
    return sorted(cell.lower() for cell in cells[: len(names)]) == sorted(names) and not any(
        cells[len(names) :]
    )


def _has_quoting(text: str, table: Table, header_row: int) -> bool:
    """False for a table with tabs whose quotes are part of its text, as scripts write them.

    A lenient reader would drop such quotes, and join the rows between two of them.
    """
    unpadded = re.sub(rf'" +(?=[{re.escape(table.delimiter)}\n]|$)', '"', text).split("\n")
    body = unpadded[header_row:]
    reader, line = _rows("\n".join(body), table.delimiter, strict=True), 0
    try:
        for _ in reader:
            line = reader.line_num
    except csv.Error:
        if table.delimiter == "\t" and len({row.count("\t") for row in body if row.strip()}) == 1:
            return False
        raise InputError(
            f"{table.path}, line {header_row + line + 1}: a double quote opens a cell, and is never closed "
            "at the cell's end. Put the whole cell in double quotes, and double those inside it."
        ) from None
    return True


def _append(table: Table, cells: list[str], line: int, holds_prose: bool) -> None:
    width = len(table.header)
    if any(cells[width:]):
        raise InputError(
            f"{table.path}, line {line}: more cells than the header has. "
            f"Put a cell that holds {table.delimiter!r} in double quotes."
        )
    if not holds_prose and any("\n" in cell and table.delimiter in cell for cell in cells):
        raise InputError(f"{table.path}: a double quote before line {line} is never closed.")
    for lines in (cell.split("\n")[1:] for cell in cells if "\n" in cell):
        # Prose has commas, but seldom the header's number on each line, after a number.
        if width > 1 and all(one.count(table.delimiter) == width - 1 and one[:1].isdigit() for one in lines):
            text = f"A quoted cell in line {line - len(lines)} runs over lines that look like rows."
            table.notes.append(warning("rows_in_cell", f"{text} If they are, remove its quotes."))
    if any(cells):
        table.rows.append((cells + [""] * width)[:width])
        table.lines.append(line)
