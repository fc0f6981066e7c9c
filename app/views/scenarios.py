"""Opening, saving, replacing, renaming, downloading and deleting the capacity page's scenarios."""

from enum import StrEnum
from pathlib import Path

import streamlit as st

from ...analysis.capacity import saved as scenarios
from ...analysis.capacity.question import Question
from ...sim.support.errors import InputError
from .parts import display
from .parts.controls import Controls, ask, current_address, go_to
from .parts.page import current, errors_shown, worded
from .parts.wording import plain

_KEY, _OUTCOME = "scenario", "_scenario_outcome"
_NAME_LABEL = "Name of this scenario"


class Action(StrEnum):
    """By its button's label."""

    SAVE = "Save"
    SAVE_AS_NEW = "Save as new"
    REPLACE = "Replace"
    RENAME = "Rename"
    DOWNLOAD = "Download as TOML"


def choose() -> Path | None:
    """A scenario gives the form its defaults, so opening one clears what the address had changed."""
    if outcome := st.session_state.pop(_OUTCOME, None):
        current().notices.success(worded(outcome))
    saved, names = scenarios.saved_scenarios(), scenarios.scenario_names()
    if not (saved or _KEY in st.query_params):
        return None
    edits = [key for key in (*current().writers, *st.query_params) if key not in (_KEY, "compare")]
    stem = ask.choice(
        "Saved scenario", _KEY, list(saved), empty="none", shown=lambda one: names.get(one, one), clears=edits
    )
    if opened := saved.get(stem):
        _offer_deletion(opened)
    return opened


def ask_to_keep(
    controls: Controls, name: str | None, opened: Path | None
) -> tuple[str | None, Action | None]:
    """The name, and what was pressed. Only a form's own buttons send what has been typed into it."""
    name = name or (opened.stem if opened else "")
    typed = st.text_input(_NAME_LABEL, name, key=f"_name-{opened}-{name}", max_chars=100)
    actions = [Action.SAVE_AS_NEW, Action.REPLACE, Action.RENAME] if opened else [Action.SAVE]
    with st.container(horizontal=True):
        pressed = [one for one in (*actions, Action.DOWNLOAD) if controls.button(one.value)]
    st.caption(
        "A scenario keeps these inputs and the figures read from your files, without any prompt or answer. "
        "Everyone who uses this app sees the saved ones."
    )
    return typed.strip() or None, next(iter(pressed), None)


def carry_out(action: Action, question: Question, opened: Path | None) -> None:
    with current().notices, errors_shown():
        if action == Action.DOWNLOAD:
            display.download_now(scenarios.with_its_files(question), scenarios.download_name(question))
        elif opened and action == Action.REPLACE:
            _open(scenarios.replace_scenario(opened, question), "Replaced")
        elif opened and action == Action.RENAME:
            if not question.name:
                raise InputError(f"Type the new name into “{_NAME_LABEL}”.")
            _open(scenarios.rename_scenario(opened, question.name), "Renamed it to", keeps_edits=True)
        else:
            _open(scenarios.save_scenario(question), "Saved")


def _offer_deletion(path: Path) -> None:
    name = scenarios.scenario_names().get(path.stem)
    with st.popover("Delete"):
        st.markdown(plain(f"Delete {name} and what it keeps of your files, for everyone?"))
        is_confirmed = st.button("Yes, delete it")
    if is_confirmed:
        scenarios.delete_scenario(path)
        _go_on(f"Deleted {name}.", {})


def _open(path: Path, done: str, keeps_edits: bool = False) -> None:
    address = current_address() if keeps_edits else {}
    _go_on(f"{done} {scenarios.scenario_names()[path.stem]}.", address | {_KEY: [path.stem]})


def _go_on(outcome: str, address: dict[str, list[str]]) -> None:
    st.session_state[_OUTCOME] = outcome
    compared = [one for one in st.query_params.get_all("compare") if one in scenarios.saved_scenarios()]
    go_to(address | {"compare": compared})
    st.rerun()
