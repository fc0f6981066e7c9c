"""Opening, saving, replacing, renaming and deleting the capacity page's scenarios."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import streamlit as st

from ...analysis.capacity import scenarios
from ...analysis.capacity.question import Question
from ...sim.support.errors import InputError
from .parts import display
from .parts.controls import ask, current_address, go_to
from .parts.page import current, worded
from .parts.wording import plain

_KEY, _NAME, _OUTCOME = "scenario", "_scenario_name", "_scenario_outcome"


def choose() -> Path | None:
    """A scenario gives the form its defaults, so opening one clears what the address had changed."""
    saved = scenarios.saved_scenarios()
    if not (saved or _KEY in st.query_params):
        return None
    edits = [key for key in (*current().writers, *st.query_params) if key not in (_KEY, "compare")]
    name = ask.choice("Saved scenario", _KEY, list(saved), empty="none", clears=edits)
    return saved.get(name)


def manage(question: Question | None, opened: Path | None) -> None:
    """`question` is None if the inputs make none. A scenario that is damaged can still be deleted."""
    if not (question or opened):
        return
    display.section("Scenarios")
    st.caption(
        "A scenario keeps these inputs and your files. Everyone who uses this app sees the saved ones."
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        if question:
            start = question.name or (opened.stem if opened else "")
            key = f"{_NAME}-{opened}"
            st.text_input("Name of this scenario", start, key=key, max_chars=100, width=240)
            _offer("Save as new" if opened else "Save", "Saved", partial(_save, question, key))
        if question and opened:
            _offer("Replace", "Replaced", partial(_replace, opened, question))
            _offer("Rename", "Renamed it to", partial(_rename, opened, key), keeps_edits=True)
        if opened:
            with st.popover("Delete"):
                st.markdown(plain(f"Delete {opened.stem} and its copies of your files, for everyone?"))
                _offer("Yes, delete it", "Deleted", partial(_delete, opened))
    if outcome := st.session_state.pop(_OUTCOME, None):
        show, message = outcome
        show(worded(message))
    if question:
        content = partial(scenarios.with_its_files, question)
        display.download("Download as TOML, with its files", content, scenarios.DOWNLOAD_NAME)


def _offer(label: str, done: str, act: Callable[[], Path], keeps_edits: bool = False) -> None:
    def run() -> None:
        try:
            path = act()
        except InputError as error:
            st.session_state[_OUTCOME] = st.error, str(error)
            return
        st.session_state[_OUTCOME] = st.success, f"{done} {path.stem}."
        address = current_address() if keeps_edits else {}
        compared = [one for one in st.query_params.get_all("compare") if one in scenarios.saved_scenarios()]
        go_to(address | {"compare": compared, _KEY: [path.stem] * path.exists()})

    st.button(label, on_click=run)


def _save(question: Question, name_key: str) -> Path:
    name = st.session_state[name_key].strip() or None
    return scenarios.save_scenario(question.model_copy(update={"name": name}))


def _replace(path: Path, question: Question) -> Path:
    scenarios.replace_scenario(path, question)
    return path


def _rename(path: Path, name_key: str) -> Path:
    if not (name := st.session_state[name_key].strip()):
        raise InputError("Type the new name into “Name of this scenario”.")
    return scenarios.rename_scenario(path, name)


def _delete(path: Path) -> Path:
    scenarios.delete_scenario(path)
    return path
