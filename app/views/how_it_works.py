"""Plain speculation beside SpecBranch, a step at a time, from recorded rounds."""

from html import escape

import streamlit as st

from ...analysis.reports import stepped
from ...analysis.reports.glossary import capitalized
from ...analysis.reports.stepped import PARALLEL, ROUNDS, STAGES, DiagramStep, State
from ...analysis.reports.stored import shipped_reports
from ...sim.methods.lookup import plain_name
from .parts import display

# A sign, and a look that reads in both themes.
_LOOKS: dict[State, tuple[str, str]] = {
    "written": ("", "background: #8C8C8C66"),
    "drafted": ("?", "border: 2px solid #E69F00"),
    "verifying": ("?", "background: #E69F00; color: black"),
    "accepted": ("✓", "background: #008060; color: white"),
    "the target's own": ("+", "background: #0072B2; color: white"),
    "rolled back": ("✕", "border: 2px dashed #D9756C; color: #D9756C"),
}
_BOX = "width: 24px; height: 24px; border-radius: 4px; display: inline-grid; place-items: center"
_STEPS = ROUNDS * len(STAGES)


def show() -> None:
    label, steps = _recorded()
    display.section("How it works")
    st.markdown(
        "In **plain speculation** the draft and the target take turns. In **SpecBranch** the draft has a "
        "device of its own, and works on while the target checks: where it is unsure, it forks several "
        f"**lanes**. These are {ROUNDS} rounds of each, from the same place in one answer."
    )
    _show_step(steps)
    st.caption(f"Each box is a token. The rounds and times were measured: {label}.")


@st.fragment
def _show_step(steps: dict[str, list[DiagramStep]]) -> None:
    # It opens on the first fork, which is what there is to see.
    fork = next(at for at, step in enumerate(steps[PARALLEL]) if any(one.lane > 1 for one in step.tokens))
    at = st.session_state.setdefault("_step", fork)
    with st.container(horizontal=True, vertical_alignment="center"):
        for name, to in (("Previous step", at - 1), ("Next step", at + 1)):
            st.button(
                name, on_click=st.session_state.update, args=[{"_step": to}], disabled=not 0 <= to < _STEPS
            )
        st.markdown(f"Round {at // len(STAGES) + 1} of {ROUNDS}: **{STAGES[at % len(STAGES)]}**")
    for column, (method, own) in zip(st.columns(len(steps), border=True), steps.items(), strict=True):
        step, name = own[at], capitalized(plain_name(method))
        column.markdown(f"**{name}**: {step.written} tokens after {step.seconds:.2f} s")
        column.html(_grid(step, steps[PARALLEL]))
        column.markdown(step.sentence)
    keys = (f"<span>{_box(state)} {escape(state)}</span>" for state in _LOOKS)
    st.html(
        f'<div style="display: flex; flex-wrap: wrap; gap: 1.5rem; font-size: 14px">{"".join(keys)}</div>'
    )


def _grid(step: DiagramStep, all_steps: list[DiagramStep]) -> str:
    """Its size is that of the largest step, so that nothing moves."""
    lanes = max(token.lane for one in all_steps for token in one.tokens)
    names = [
        "text",
        *(f"lane {lane}" for lane in range(1, 1 + max((one.lane for one in step.tokens), default=0))),
    ]
    cells = [
        f'<span style="grid-area: {row} / 1; font-size: 14px">{name}</span>'
        for row, name in enumerate(names, 1)
    ]
    cells += [_box(one.state, f"grid-area: {one.lane + 1} / {one.position + 2}") for one in step.tokens]
    tracks = f"grid-template: repeat({lanes + 1}, 24px) / 48px; grid-auto-columns: 24px"
    return f'<div class="rounds" style="display: grid; gap: 4px; {tracks}">{"".join(cells)}</div>'


def _box(state: State, place: str = "") -> str:
    sign, look = _LOOKS[state]
    return f'<span title="{escape(state)}" style="{_BOX}; {look}; {place}">{sign or "&nbsp;"}</span>'


@st.cache_resource(show_spinner=False)
def _recorded() -> tuple[str, dict[str, list[DiagramStep]]]:
    found = ((report.measurement, stepped.telling_rounds(report)) for report in shipped_reports())
    return next((f"{one.label}, on an {one.setup.hardware}", steps) for one, steps in found if steps)
