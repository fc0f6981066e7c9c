"""Answers, notes, tables, charts and downloads. A term explains itself when it is pointed at."""

import json
import secrets
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from ....analysis.reports import in_browser
from ....analysis.reports.chrome_trace import chrome_trace
from ....analysis.reports.tables import ABSENT, Row, as_csv
from ....sim.methods.lookup import installed_methods
from ....sim.methods.table import METHODS
from ....sim.records.rounds import Run
from ....sim.support.files import slug
from ....sim.support.notes import Note, by_severity
from .page import current
from .wording import for_page, note_for_page, with_terms, without_folders


def answer(text: str, rest: str | None = None) -> None:
    """Without a `rest`, the first sentence is the headline and the others follow."""
    if rest is None:
        text, stop, rest = text.partition(". ")
        text += stop.strip()
    st.markdown(f"#### {marked(text)}")
    if rest:
        say(rest)


def say(text: str) -> None:
    st.markdown(marked(text))


def caption(text: str) -> None:
    st.caption(marked(text))


def section(title: str) -> None:
    st.subheader(title, anchor=False)


def marked(text: str) -> str:
    """As Markdown, with the page's controls in place of flags, and with each term marked once."""
    return _with_terms(for_page(text, current().labels))


def _with_terms(text: str) -> str:
    return with_terms(text, set(current().explained))


def notes(found: Iterable[Note]) -> None:
    labels = current().labels
    warnings, remarks = ([note_for_page(one, labels) for one in some] for some in by_severity(found))
    if warnings:
        bullet = "- " if len(warnings) > 1 else ""
        st.warning("\n".join(bullet + _with_terms(one) for one in warnings))
    if text := " ".join(remarks):
        st.caption(_with_terms(text))


def repeat_with(command: str, label: str = "The same answer in a terminal") -> None:
    """The downloads that follow carry it."""
    carry(command)
    st.caption(f"{label}:")
    st.code(current().inputs, language="bash", wrap_lines=True)


def carry(inputs: str) -> None:
    """What the downloads that follow say of where they come from."""
    current().inputs = without_folders(inputs)


def table(rows: list[Row], name: str | None = None) -> None:
    """Its cells wrap, so nothing is cut off. `name` is that of its download, and the page's only such."""
    rows = [{heading: without_folders(cell) for heading, cell in row.items()} for row in rows]
    headings = [heading for heading in rows[0] if any(row[heading] != ABSENT for row in rows)]
    explained = set(current().explained)
    cells = [[with_terms(row[heading], explained) for heading in headings] for row in rows]
    st.table(
        pd.DataFrame(cells, columns=list(map(_with_terms, headings))), border="horizontal", hide_index=True
    )
    if name:
        download("Download CSV", partial(as_csv, rows, current().inputs), f"{slug(name)}.csv")


def chart(figure: go.Figure, title: str | None = None, **options: Any) -> Any:
    """`title` is that of its download, which carries the page's inputs."""
    figure = in_browser.for_download(figure, title, current().inputs or f"The page “{current().title}”")
    with st.container(gap=None):
        # Plotly's own export would be in the page's theme, and without the inputs.
        shown = st.plotly_chart(figure, config={"displayModeBar": False}, **options)
        st.html(in_browser.SVG_BUTTON)
    return shown


def download(label: str, content: Callable[[], str | bytes], name: str) -> None:
    """The content is made only when it is asked for."""
    st.download_button(
        label, content, name, key=name, on_click="ignore", type="tertiary", icon=":material/download:"
    )


def download_now(content: str, name: str) -> None:
    """For a form's button. A form allows no download button, and one outside it would miss its edits."""
    script = f"""
        // {secrets.token_hex(8)}: the browser runs it again only if it has changed.
        fetch("data:application/octet-stream;base64,{b64encode(content.encode()).decode()}")
            .then(response => response.blob())
            .then(blob => {{
                const link = document.createElement("a");
                link.href = URL.createObjectURL(blob);
                link.download = {json.dumps(name)};
                link.click();
            }});
    """
    st.html(f"<script>{script}</script>", unsafe_allow_javascript=True)


def offer_chrome_trace(runs: Mapping[str, Run], seconds_per_unit: float = 1.0) -> None:
    content = partial(chrome_trace, runs, seconds_per_unit, current().inputs)
    download("Download as a Chrome trace", content, "timeline.json")


def offered_methods() -> list[str]:
    """The built-in ones, and the user's own. Those come from `app --method` or an entry point."""
    return [*METHODS, *installed_methods()]
