"""A plan, and the benchmarks that would firm it up."""

import streamlit as st

from ...analysis.capacity.answer import Plan
from ...analysis.capacity.question import Question, inputs_version
from ...analysis.capacity.saved import command_for
from ...analysis.commands.suggesting import Suggestion, suggest
from ...analysis.reports import day_tables, fleet_figures, plan_tables
from ...analysis.reports.deployment_words import decoding, hardware, starts
from ...analysis.reports.suggestion_words import runs_table
from ...analysis.reports.tables import transposed
from .parts import display
from .parts.controls import ask
from .parts.page import errors_shown
from .parts.wording import without_folders

_CLIENTS = {"own": "the engine's own benchmark", "guidellm": "GuideLLM"}
_DETAILS_ACROSS = 3


def show(plan: Plan) -> None:
    display.answer(plan.verdict)
    display.caption(plan_tables.question_sentence(plan))
    display.notes([*plan_tables.caveats(plan), *plan.notes])
    display.carry(command := command_for(plan.question))
    if plan.day:
        display.table(day_tables.cost_table(plan), "day")
    elif rows := plan_tables.summary_table(plan):
        display.table(rows, "deployments")
    _show_commands(plan)
    display.repeat_with(command)
    if not plan.best:
        return
    _show_fleet(plan)
    if plan.day:
        display.section("Over the day")
        display.caption(f"Each hour runs the fewest replicas that meet the objective. {plan.day.basis}")
        display.chart(day_tables.day_figure(plan.day), "Price over the day")
        display.table(day_tables.hour_table(plan.day), "hours")
    if plan.by_load:
        display.section("Draft length by load")
        display.say(f"{plan.by_load.sentence} The table has one replica's output tokens a second.")
        display.table(day_tables.load_table(plan.by_load), "lengths")
    if not plan.question.requests:
        _show_curves(plan)
        display.section("If an input is 10% off")
        display.table(plan_tables.sensitivity_table(plan), "sensitivity")
    with st.expander("Every deployment in full"):
        rows = plan_tables.detail_table(plan)
        for first in range(0, len(rows), _DETAILS_ACROSS):
            display.table(transposed(rows[first : first + _DETAILS_ACROSS]), f"details {first + 1}")
    if not plan.question.requests:
        with errors_shown():
            _offer_runs(plan.question.model_copy(update={"dp_attention": None, "separate_prefill": None}))


def _show_fleet(plan: Plan) -> None:
    assert plan.leader
    display.section("The fleet at the peak" if plan.day else "The fleet")
    display.caption(f"A box is a GPU, and a frame is a replica. {plan_tables.separation_aside(plan)}")
    display.chart(fleet_figures.fleet_figure(plan.leader), "The fleet")
    if plan.drain:
        display.section("How the job drains")
        display.chart(fleet_figures.drain_figure(plan), "How the job drains")
    if plan.frontier:
        display.section("Cost against speed")
        display.caption(
            "Each point is a replica that is kept busy by a fixed number of users. More users make a token "
            "cheaper, and each answer slower. The lines join the best points of the plan's leading layouts."
        )
        display.chart(fleet_figures.frontier_figure(plan), "Cost against speed")


def _show_commands(plan: Plan) -> None:
    leading = plan_tables.commands(plan)
    for what, command in leading.items():
        st.caption(f"To start {what}:")
        st.code(without_folders(command), language="bash", wrap_lines=True)
    others = {
        f"{decoding(one)} on {hardware(one)}": one
        for one in plan_tables.choices_of(plan).values()
        if (own := one.command or one.serve_command) and own not in leading.values()
    }
    if others:
        with st.expander("To start the others"):
            for name, choice in others.items():
                notes = (one.text for one in choice.command_notes if one not in plan.notes)
                display.caption(" ".join([f"{name}:", *notes]))
                for command in starts(choice).values() or [choice.serve_command or ""]:
                    st.code(without_folders(command), language="bash", wrap_lines=True)
    for sentence in plan_tables.without_command(plan):
        st.caption(sentence)


def _show_curves(plan: Plan) -> None:
    display.section("At another load")
    if plan.break_even:
        display.say(plan.break_even.sentence)
    st.caption(
        "A latency curve keeps the planned GPUs, and ends where its queue starts to grow. A cost curve gives "
        "each load the fewest replicas that meet the objective."
    )
    latencies = dict.fromkeys(["ttft", "tpot", *plan.objective.limits])
    curves = [plan_tables.latency_figure(plan, latency) for latency in latencies]
    curves += [plan_tables.price_figure(plan), plan_tables.token_cost_figure(plan)]
    for first in range(0, len(curves), 2):
        for column, figure in zip(st.columns(2), curves[first : first + 2], strict=False):
            with column:
                display.chart(figure)


def _offer_runs(question: Question) -> None:
    display.section("Benchmarks that would firm this up")
    if not ask.toggle("Choose the runs", "suggest"):
        return
    chosen = ask.choice("Load client", "client", list(_CLIENTS), shown=_CLIENTS.__getitem__, radio=True)
    client = None if chosen == "own" else chosen
    found = _suggested(question.model_dump_json(), inputs_version(question), client)
    display.say(" ".join([found.verdict, *found.settles]))
    if script := found.script:
        display.repeat_with(command := command_for(question, "suggest", client=client), "The same script")
        display.table(runs_table(found.runs))
        display.download(
            "Download the script", lambda: f"{script}# {' '.join(command.split())}\n", "benchmark.sh"
        )
        st.caption(
            "Run it with bash, and upload the files that it leaves in benchmark-results. It sends random "
            "text, whose acceptance is not that of your traffic. In a terminal, you can give it your prompts."
        )


@st.cache_resource(max_entries=32, show_spinner="Choosing the runs", show_time=True)
def _suggested(question: str, version: list[int], client: str | None) -> Suggestion:
    return suggest(Question.model_validate_json(question), client=client)
