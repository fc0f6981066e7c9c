"""A page's title, and what it has said so far in this run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator
from streamlit.runtime.scriptrunner import get_script_run_ctx

from ....analysis.reports import in_browser
from ....sim.support.errors import InputError
from .wording import for_page, plain

# Streamlit's own margins take a fifth of a laptop's screen.
# It also keeps a used uploader below its successor until the page is done.
_STYLE = """
[data-testid="stMainBlockContainer"] { padding: 3.5rem 2.5rem 5rem; max-width: 90rem }
[data-testid="stTable"] :is(th, td) { overflow-wrap: break-word; padding: .3rem .5rem }
[data-testid="stTable"] tr:has(> :nth-child(11)) > :is(th, td) { padding-inline: .2rem }
[data-testid="stCaptionContainer"] { opacity: .8 }
[class*="st-key-_upload-"] ~ [class*="st-key-_upload-"] { display: none }
[data-testid="stElementContainer"]:has(.stHtml > script) { display: none }
.download-svg::before {
    content: "download" / ""; font: 1rem "Material Symbols Rounded"; margin-right: .5rem;
    vertical-align: -.2em
}
@media (max-width: 640px) {
    [data-testid="stMainBlockContainer"] { padding-inline: .75rem }
    [data-testid="stMain"] h2 { font-size: 1.6rem }
    [data-testid="stMain"] h3 { font-size: 1.3rem }
    [data-testid="stMain"] h4 { font-size: 1.15rem }
    [data-testid="stExpanderDetails"] { padding-inline: .4rem }
    [data-testid="stTable"] :is(th, td) { padding-inline: .2rem }
    [data-testid="stTable"] :is(th, td) * { font-size: 12px !important }
    /* A table that cannot fit scrolls sideways, beside its first column. */
    [data-testid="stTable"] tr:has(> :nth-child(6)) > td > * { width: max-content; max-width: 13rem }
    [data-testid="stTable"] tr:has(> :nth-child(6)) > td:first-child > * { max-width: 6.5rem }
    [data-testid="stTable"] tr:has(> :nth-child(6)) > :first-child {
        position: sticky; left: 0; z-index: 1; background: Canvas; box-shadow: 1px 0 #8C8C8C66
    }
    [data-testid="stExpandSidebarButton"] { width: auto }
    [data-testid="stExpandSidebarButton"]::after { content: "Pages and inputs"; font-size: 14px }
}
"""


@dataclass
class Page:
    title: str
    notices: DeltaGenerator  # just below the title
    loaded: set[str]  # the keys of the controls that the browser had drawn when it asked for this run
    explained: set[str]  # by the introduction, so that they are not marked as terms
    inputs: str = ""  # which downloads carry
    # These three outlast a run, since a control's callback comes before the next one. For each control, they
    # have the writer of its value for the address, its label by its flag, and the labels of what it chose.
    writers: dict[str, Callable[[Any], list[str] | None]] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    chosen: dict[str, dict[str, str]] = field(default_factory=dict)


def current() -> Page:
    return st.session_state["_page"]


@contextmanager
def page(title: str, introduction: str, explained: tuple[str, ...] = ()) -> Iterator[None]:
    """`introduction` is Markdown, and has `explained` some terms."""
    st.html(f"<style>{_STYLE}{in_browser.STYLE}</style>")
    st.html(in_browser.script(), unsafe_allow_javascript=True)
    st.header(title, anchor=False)
    st.markdown(introduction)
    before = st.session_state.get("_page")
    now = st.session_state["_page"] = Page(title, st.container(), _loaded_controls(), set(explained))
    if before and before.title == title:
        now.writers, now.labels, now.chosen = before.writers, before.labels, before.chosen
    with errors_shown():
        yield


def _loaded_controls() -> set[str]:
    """The browser sends the state of each control that it has drawn, under an id that ends in its key."""
    run = get_script_run_ctx()
    return {one.id.split("-", 2)[-1] for one in run.session_state.get_widget_states()} if run else set()


@contextmanager
def errors_shown() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        st.error(worded(str(error)))


def worded(message: str) -> str:
    """As Markdown."""
    return plain(for_page(message, current().labels))
