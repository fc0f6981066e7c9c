"""A page's title, and what it has said so far in this run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator
from streamlit.runtime.scriptrunner import get_script_run_ctx

from ....sim.support.errors import InputError
from .wording import for_page, plain

# Streamlit's own margins take a fifth of a laptop's screen.
# It also keeps a used uploader below its successor until the page is done.
_STYLE = """<style>
[data-testid="stMainBlockContainer"] { padding: 3.5rem 2.5rem 5rem; max-width: 90rem }
[data-testid="stTable"] :is(th, td) { overflow-wrap: break-word; padding: .3rem .5rem }
[data-testid="stCaptionContainer"] { opacity: .8 }
[class*="st-key-_upload-"] ~ [class*="st-key-_upload-"] { display: none }
</style>"""


@dataclass
class Page:
    title: str
    notices: DeltaGenerator  # just below the title
    loaded: set[str]  # the keys of the controls that the browser had drawn when it asked for this run
    explained: set[str]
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
    st.html(_STYLE)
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
