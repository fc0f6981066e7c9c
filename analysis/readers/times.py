"""A table's column of times, and what a spreadsheet does to one."""

import re
import warnings

import numpy as np

from ...sim.support.errors import InputError
from ...sim.support.notes import warning
from .table import Table

_DAY_AND_MONTH = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2\d{2,4}\b")
_TWO_PARTS = r"\d{1,2}:\d\d(?:\.\d+)?"
_TIME_OF_DAY = r"(?i)T?\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?\s*(?:[a-z.]{1,4})?\s*(?:[-+]\d\d:?\d\d)?"
_ROUNDED = re.compile(r"\d(?:[.,]\d{1,5})?E\+(?:09|1\d)")  # how a spreadsheet shows a long number
_HALF_A_DAY = 12 * 3600
_REMEDY = "Use the original file, or format the column as yyyy-mm-dd hh:mm:ss.000 before saving."


def seconds_of_numbers(table: Table, name: str, unit: float) -> np.ndarray:
    for row, cell in enumerate(table.cells(name)):
        if _ROUNDED.fullmatch(cell):
            raise InputError(
                f"{table.place(row)}: a spreadsheet has rounded {name} to {cell}. "
                "Use the original file, or format the column as a number before saving."
            )
    return unit * table.filled_numbers(name)


def seconds_of_dates(table: Table, name: str) -> np.ndarray:
    """A column of dates and times, as seconds after the earliest."""
    import pandas as pd  # slow to import

    cells = pd.Series([re.sub(r"(?<=:\d\d),(?=\d)", ".", cell) for cell in table.cells(name)])
    for row in np.flatnonzero(cells.str.fullmatch(_TWO_PARTS))[:1]:
        raise InputError(
            f"{table.place(row)}: {cells[row]} has no date, and may be minutes and seconds without their "
            f"hour, as a spreadsheet saves them. {_REMEDY}"
        )
    undated = cells.str.fullmatch(_TIME_OF_DAY).to_numpy(bool)
    if undated.any() and not undated.all():
        row = int(undated.argmax())
        raise InputError(f"{table.place(row)}: {cells[row]} has no date, and other rows have one. Add it.")
    times = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True)
    if times.isna().any():
        dayfirst = _is_day_first(table, name)
        with warnings.catch_warnings(action="ignore"):  # of an unknown time zone's name
            others = pd.to_datetime(cells, format="mixed", dayfirst=dayfirst, errors="coerce", utc=True)
        times = times.where(times.notna(), others)
    for row in np.flatnonzero(times.isna() | ~cells.str.contains(":"))[:1]:
        raise InputError(f"{table.place(row)}: {cells[row]!r:.40} is not a date with a time of day.")
    seconds = (times - times.min()).dt.total_seconds().to_numpy()
    if undated.all():
        _require_one_day(table, name, seconds)
    if len(times) > 1 and (times == times.dt.floor("min")).all():
        text = "The times have no seconds, so each minute's requests arrive at once"
        table.notes.append(warning("no_seconds", f"{text} and latencies come out too high. {_REMEDY}"))
    return seconds


def _require_one_day(table: Table, name: str, seconds: np.ndarray) -> None:
    """Without dates, only times that rise steadily can span most of a day."""
    steps = np.diff(seconds)
    if seconds.max() > _HALF_A_DAY and (steps.min() < 0 or steps.max() > _HALF_A_DAY):
        row = int(np.abs(steps).argmax()) + 1
        raise InputError(
            f"{table.place(row)}: {table.cells(name)[row]} has no date, and the times may pass midnight. "
            "Add the date to each."
        )


def _is_day_first(table: Table, name: str) -> bool:
    dates = {found[0]: found for cell in table.cells(name) if (found := _DAY_AND_MONTH.match(cell))}
    if any(int(found[1]) > 12 or found[2] == "." for found in dates.values()):
        return True
    if len(dates) > 1 and all(int(found[3]) <= 12 for found in dates.values()):
        first = next(iter(dates))
        row = next(row for row, cell in enumerate(table.cells(name)) if cell.startswith(first))
        raise InputError(f"{table.place(row)}: {first} may have its day or its month first. Use YYYY-MM-DD.")
    return False
