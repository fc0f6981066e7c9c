"""Uploads that the address remembers, so that a reload or a link never answers from other data."""

from pathlib import Path

import streamlit as st

from ....analysis.jobs.uploads import keep_upload, kept_upload, reference_to
from ....sim.support.errors import InputError
from .controls import commit, go_to
from .page import current, worded
from .wording import plain


def uploaded(label: str, key: str, flag: str, explanation: str, several: bool = True) -> list[str]:
    """An uploader, and the files so far. `paths_of` opens what it returns."""
    references = list(dict.fromkeys(st.query_params.get_all(key)))
    # A new key empties the uploader, whose own list would not survive a reload.
    widget = f"_upload-{st.session_state.get('_uploads', 0)}"
    current().labels[flag] = label

    def keep() -> None:
        sent = st.session_state[widget]
        st.session_state["_uploads"] = st.session_state.get("_uploads", 0) + 1
        try:
            paths = [keep_upload(one.name, one.getvalue()) for one in (sent if several else [sent]) if one]
        except InputError as error:
            st.error(worded(str(error)))
            return
        names = {path.name for path in paths}
        others = [one for one in references if several and one.partition("/")[2] not in names]
        new = list(map(reference_to, paths))
        # A scenario has its own inputs, which what was typed before must not change.
        if several and any(map(_is_scenario, new)):
            go_to({key: [one for one in others if not _is_scenario(one)] + new})
        else:
            commit(**{key: others + new})

    st.file_uploader(label, accept_multiple_files=several, key=widget, on_change=keep, help=explanation)
    for reference in references:
        others, name = [one for one in references if one != reference], reference.rpartition("/")[2]
        st.button(
            f"Remove {plain(name)}",
            key=f"_remove-{reference}",
            on_click=commit,
            kwargs={key: others},
            type="tertiary",
            icon=":material/close:",
        )
    return references


def _is_scenario(reference: str) -> bool:
    return reference.lower().endswith(".toml")


def paths_of(references: list[str]) -> list[Path]:
    return list(map(kept_upload, references))
