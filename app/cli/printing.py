"""How the commands print. Results go to stdout; progress and notes go to stderr."""

import json
import sys
import textwrap
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from rich import box, progress
from rich.console import Console
from rich.table import Column, Table

from ...analysis.reports.tables import Row, transposed
from ...sim.support.notes import Note, by_severity

_QUIET_S = 0.5  # a sweep reports many times a second
_SHORT_CELL = 18  # characters, up to which a column is never folded


class ProgressBars:
    """They are drawn only in a terminal."""

    def __init__(self) -> None:
        self.display = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True),
            disable=not sys.stderr.isatty(),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=1,  # drawing shares the cores that are being timed
        )
        self.stages: dict[str, progress.TaskID] = {}
        self.shown, self.shown_at = ("", 0), 0.0

    def update(self, stage: str, done: int, total: int) -> None:
        is_too_soon = 0 < done < total and time.monotonic() - self.shown_at < _QUIET_S
        if is_too_soon or (stage, done) == self.shown:
            return
        self.shown, self.shown_at = (stage, done), time.monotonic()
        if stage not in self.stages:
            self.stages[stage] = self.display.add_task(stage)
        self.display.update(self.stages[stage], completed=done, total=total, refresh=True)

    def stream(self, text: str) -> None:
        self.stop()
        print(text, end="", flush=True)

    def stop(self) -> None:
        if self.display.live.is_started:
            self.display.stop()


@contextmanager
def progress_bars() -> Iterator[ProgressBars]:
    bars = ProgressBars()
    bars.display.start()
    try:
        yield bars
    finally:
        bars.stop()


def print_answer(answer: str, basis: str, notes: Iterable[Note]) -> None:
    """With its caveats, before any table."""
    print_wrapped(answer, basis)
    print_notes(notes)


def print_wrapped(*texts: str, file: TextIO | None = None) -> None:
    """A terminal would break a long line inside a word. A pipe gets it whole."""
    file = file or sys.stdout
    for text in filter(None, texts):
        shown = textwrap.fill(text, Console().width, break_on_hyphens=False) if file.isatty() else text
        print(shown, file=file, flush=True)


def print_notes(notes: Iterable[Note]) -> None:
    warnings, remarks = by_severity(notes)
    sys.stdout.flush()
    print_wrapped(
        *(f"Warning: {one}" for one in warnings), *(f"Note: {one}" for one in remarks), file=sys.stderr
    )


def print_json(fields: dict[str, Any], notes: Iterable[Note] = ()) -> None:
    print(json.dumps(fields, allow_nan=False))
    print_notes(notes)


def print_rows(rows: list[Row], caption: str = "") -> None:
    """Headings and long cells fold, so that figures stay on one line."""
    print_wrapped(caption and f"{caption}:")
    columns = []
    for heading in rows[0]:
        widest = max(map(len, [*heading.split(), *(row[heading] for row in rows)]))
        # A heading of many words may take three lines.
        width = max(widest, len(heading) // 3 + 2) if widest <= _SHORT_CELL else None
        columns.append(Column(heading, overflow="fold", width=width))
    table = Table(*columns, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), pad_edge=False, show_edge=False)
    for row in rows:
        table.add_row(*row.values())
    Console(markup=False, highlight=False, emoji=False).print("", table, "", sep="\n")


def print_across(rows: list[Row], caption: str = "", column_width: int = 19) -> None:
    """For a few rows with many figures. A narrow screen takes several tables."""
    across = max(1, Console().width // column_width - 1)
    for first in range(0, len(rows), across):
        print_rows(transposed(rows[first : first + across]), "" if first else caption)
