"""How many GPUs, with which speculation, for this traffic and this objective."""

from collections import OrderedDict

import streamlit as st

from ...analysis.capacity.answer import Plan
from ...analysis.capacity.question import Question, inputs_version
from ...analysis.capacity.saved import saved_scenarios, scenario_names
from ...analysis.commands.planning import plan
from ...analysis.reports import plan_tables
from . import capacity_answer, capacity_form, scenarios
from .parts import display
from .parts.controls import ask
from .parts.page import errors_shown, page

_INTRODUCTION = """
Give your traffic and your latency limits, or a batch job. This searches GPUs, layouts and ways to speculate
for the cheapest deployment. To speculate, a **draft** guesses tokens that your model (the **target**) checks.
"""
_KEPT_PLANS = 32
_CANCELLED = "_cancelled"


def show() -> None:
    with page("How many GPUs do you need?", _INTRODUCTION, ("target",)):
        with st.sidebar:
            opened = scenarios.choose()
        with errors_shown():
            question, is_asked = capacity_form.ask_question(opened)
            if is_asked:
                st.session_state[_CANCELLED] = set()
            if found := _plan(question, "answer"):
                capacity_answer.show(found)
            else:
                display.answer("The search was cancelled.", "Narrow it if you like, and press Plan.")
        _compare()


def _compare() -> None:
    if not (saved := saved_scenarios()):
        return
    display.section("Scenarios")
    plans, names = {}, scenario_names()

    def named(stem: str) -> str:
        return names.get(stem, stem)

    for stem in ask.several("Compare saved scenarios", "compare", list(saved), "none", shown=named):
        with errors_shown():
            if found := _plan(Question.of(saved[stem], {}), stem):
                plans[stem] = found
            else:
                display.caption(f"The search for {named(stem)} was cancelled. Press Plan to start it again.")
    if plans:
        display.carry("; ".join(f"specbranch plan {saved[stem].name}" for stem in plans))
        display.table(
            plan_tables.scenario_table({named(stem): one for stem, one in plans.items()}), "scenarios"
        )


def _plan(question: Question, purpose: str) -> Plan | None:
    """None if the visitor cancelled it. Any click ends the search, at its next report of progress."""
    key, plans = f"{question.model_dump_json(exclude={'name'})} {inputs_version(question)}", _plans()
    if found := plans.get(key):
        return found.model_copy(update={"question": question})  # which may have another name
    cancelled, place = st.session_state.setdefault(_CANCELLED, set()), st.empty()
    if key in cancelled:
        return None
    with place.container(horizontal=True, vertical_alignment="bottom"):
        bar = st.progress(0.0, "Starting the search")
        st.button("Cancel", key=f"_cancel-{purpose}", on_click=cancelled.add, args=[key])

    def report(stage: str, done: int, total: int) -> None:
        bar.progress(done / max(1, total), f"{stage}: {done:,} of {total:,}" if total > 1 else stage)

    try:
        plans[key] = found = plan(question, progress=report)
    finally:
        place.empty()
    if len(plans) > _KEPT_PLANS:
        plans.popitem(last=False)
    return found


@st.cache_resource
def _plans() -> OrderedDict[str, Plan]:
    """For all visitors. Streamlit's own cache would replay the progress bar."""
    return OrderedDict()
