"""Uploads that the address remembers, so that a reload or a link never answers from other data."""

from pathlib import Path

import streamlit as st

from ....analysis.jobs.uploads import keep_beside, kept_upload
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
        files = list(filter(None, sent if several else [sent]))
        # A scenario takes the place of the last one. It has its own inputs, which nothing typed must change.
        brings_scenario = several and any(_is_scenario(one.name) for one in files)
        kept = [one for one in references if several and not (brings_scenario and _is_scenario(one))]
        try:
            for one in files:
                kept.append(keep_beside(kept, one.name, one.getvalue()))
        except InputError as error:
            st.error(worded(str(error)))
            return
        changes = {key: list(dict.fromkeys(kept))}
        if brings_scenario:
            go_to(changes)
        else:
            commit(**changes)

    st.file_uploader(label, accept_multiple_files=several, key=widget, on_change=keep, help=explanation)
    for reference in references:
        offer_removal(reference.rpartition("/")[2], key, [one for one in references if one != reference])
    return references


def offer_removal(name: str, key: str, values: list[str]) -> None:
    """A button that gives the address's `key` these values."""
    st.button(
        f"Remove {plain(name)}",
        key=f"_remove-{key}-{name}-{values}",
        on_click=commit,
        kwargs={key: values},
        type="tertiary",
        icon=":material/close:",
    )


def _is_scenario(reference: str) -> bool:
    return reference.lower().endswith(".toml")


def paths_of(references: list[str]) -> list[Path]:
    return list(map(kept_upload, references))
