"""How many GPUs, with which speculation, for this traffic and this objective."""

from pathlib import Path

import streamlit as st

from ...analysis.capacity import reporting
from ...analysis.capacity.answer import Plan
from ...analysis.capacity.planning import plan
from ...analysis.capacity.question import Question, inputs_version, save_scenario, scenario_folder
from ...sim.support.errors import InputError
from .capacity_form import ask
from .widgets import IN_URL, answer, plain, table, warnings


def show() -> None:
    try:
        found = _plan(ask())
    except InputError as error:
        st.error(plain(str(error)))
    else:
        _show_plan(found)
        _offer_saving(found.question)
    _compare_saved()


def _plan(question: Question) -> Plan:
    return _cached_plan(question.model_dump_json(), inputs_version(question))


@st.cache_resource(max_entries=32, show_spinner="Searching the deployments", show_time=True)
def _cached_plan(question: str, version: list[int]) -> Plan:
    return plan(Question.model_validate_json(question))


def _show_plan(found: Plan) -> None:
    answer(found.verdict)
    st.caption(plain(reporting.question_sentence(found)))
    warnings([*reporting.caveats(found), *found.notes])
    if choices := reporting.choices_of(found):
        table(reporting.choice_table(found), "deployments")
        deployable = [role for role, choice in choices.items() if choice.command]
        if deployable:
            role = st.radio("Start a replica in vLLM", deployable, horizontal=True)
            st.code(choices[role].command, language="bash", wrap_lines=True)
        if found.best and found.best.serve_command:
            st.caption("Start a replica of the cheapest deployment on specbranch's own engine")
            st.code(found.best.serve_command, language="bash", wrap_lines=True)
        for sentence in reporting.without_command(found):
            st.caption(sentence)
    if not found.best:
        return
    st.subheader("Latency against load", anchor=False, help="A curve ends where its queue starts to grow.")
    if found.break_even:
        st.markdown(plain(found.break_even.sentence))
    latencies = list(dict.fromkeys(["ttft", "tpot", *found.objective.limits]))
    for column, latency in zip(st.columns(len(latencies)), latencies, strict=True):
        column.plotly_chart(reporting.latency_figure(found, latency))
    st.subheader(
        "Cost against load", anchor=False, help="Each load gets the fewest replicas that meet the objective."
    )
    left, right = st.columns(2)
    left.plotly_chart(reporting.price_figure(found))
    right.plotly_chart(reporting.token_cost_figure(found))
    st.subheader("If α or traffic is 10% off", anchor=False)
    table(reporting.sensitivity_table(found), "sensitivity")
    st.subheader("Details", anchor=False)
    table(reporting.detail_table(found), "details")


def _offer_saving(question: Question) -> None:
    st.subheader("Scenarios", anchor=False, help="`specbranch plan FILE` runs one from the command line.")
    with st.container(horizontal=True, vertical_alignment="bottom"):
        name = st.text_input("Name of this scenario", question.name or "", max_chars=100)
        question = question.model_copy(update={"name": name or None})
        if st.button("Save"):
            try:
                st.success(plain(f"Saved {save_scenario(question)}"))
            except InputError as error:
                st.error(plain(str(error)))
        portable = question.model_copy(update={"imports": tuple(Path(one).name for one in question.imports)})
        st.download_button("Download as TOML", portable.to_toml(), "scenario.toml", on_click="ignore")


def _compare_saved() -> None:
    saved = {path.stem: path for path in sorted(scenario_folder().glob("*.toml"))}
    plans = {}
    for name in st.multiselect("Compare saved scenarios", list(saved), key="compare", **IN_URL):
        try:
            plans[name] = _plan(Question.of(saved[name], {}))
        except InputError as error:
            st.error(plain(str(error)))
    if plans:
        table(reporting.scenario_table(plans), "scenarios")
