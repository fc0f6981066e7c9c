"""The first page: whether to speculate, for a model, a GPU and a load, and how far to trust that."""

from collections.abc import Mapping
from typing import Any

import streamlit as st

from ...analysis.commands.predicting import predict
from ...analysis.estimate.workload import ASSUMED_TOKENS
from ...analysis.evidence.tasks import MIXED, TASK_KINDS
from ...analysis.jobs.command_line import command_line
from ...analysis.prediction.answer import GpuPrediction
from ...analysis.reports import tables, trust
from ...analysis.reports.figures import SpeedupPoint
from ...analysis.reports.glossary import PAPER, TERMS
from ...analysis.reports.gpu_results import SCRIPT_EXPLAINED
from ...analysis.reports.library import library_version
from ...analysis.reports.plain_answer import plain_answer
from ...analysis.scenario.catalogs import catalog_version, load_gpus
from ...sim.costs.constants import ENGINE_NAMES
from . import how_it_works, pairs
from .capacity_form import MODEL_HELP, TARGET, model_label, offered_targets
from .parts import display
from .parts.controls import ask, current_address
from .parts.page import errors_shown, page
from .parts.wording import plain

_INTRODUCTION = f"""
In **speculative decoding**, something cheap (the **draft**) guesses the next few tokens, and your model (the
**target**) checks them all in one pass. You get the same text, and sometimes sooner. specbranch simulates
your server to tell you when. It is named after [the SpecBranch paper]({PAPER}), whose method it also tests.
"""
_USUAL_LOAD = 8
_VARIED = "varied, around {}"
_ARROW = ":material/arrow_forward:"
# The first page of earlier releases was Pairs, and links to it have one of these.
_OF_PAIRS = ("pair", "case", "prediction", "method", "shown_prompt", "rounds")


def show(pages: Mapping[str, st.Page]) -> None:
    address = current_address()
    # Only once, or Back could never get past such a link.
    if address.keys() & _OF_PAIRS and st.session_state.get("_forwarded") != address:
        st.session_state["_forwarded"] = address
        st.switch_page(pages["pairs"], query_params=address)
    with page("Will speculative decoding speed up your model?", _INTRODUCTION, ("target",)):
        left, right = st.columns([11, 9], gap="large")
        with left, errors_shown():
            options = _ask()
            with st.spinner("Simulating. The first time on a machine, this compiles for a while."):
                prediction = _predicted(options, catalog_version())
            _answer(prediction, options, pages["capacity"])
        with right:
            _show_trust(pages["pairs"])
        how_it_works.show()


def _ask() -> dict[str, Any]:
    model, gpu, load = st.columns([5, 2.4, 2.6])
    with model:
        target = ask.choice(
            "Model",
            "target",
            offered_targets(),
            TARGET,
            shown=model_label,
            accept_new_options=True,
            help=MODEL_HELP,
        )
    with gpu:
        options = {"target": target, "gpu": ask.choice("GPU", "gpu", list(load_gpus()), "H100")}
    with load:
        options["concurrency"] = ask.number("Requests at once", "concurrency", _USUAL_LOAD, 1, 4096)
    kind, heat = st.columns([7.4, 2.6])
    with kind:
        options["task"] = ask.choice(
            "Kind of traffic",
            "task",
            [one for one in TASK_KINDS if one != MIXED],
            empty=TASK_KINDS[MIXED],
            shown=lambda one: TASK_KINDS.get(one, one),
            accept_new_options=True,
            help=TERMS["kind of traffic"],
        )
    with heat:
        options["temperature"] = ask.number(
            "Temperature", "temperature", None, 0, 2, 0.1, empty="0 to 1", help=TERMS["temperature"]
        )
    with st.expander("More about your server"):
        left, right = st.columns(2)
        with left:
            options["engine"] = ask.choice(
                "Serving engine", "engine", list(ENGINE_NAMES), empty="vLLM", shown=ENGINE_NAMES.__getitem__
            )
            options["prompt_tokens"] = ask.number(
                "Tokens in a prompt",
                "prompt_tokens",
                None,
                1,
                100_000,
                empty=_VARIED.format(ASSUMED_TOKENS["input"]),
            )
            options["draft"] = ask.text("Draft", "draft", placeholder="the usual ones").strip() or None
        with right:
            options["tp"] = ask.number("GPUs for the model", "tp", None, 1, 1024, empty="the fewest")
            options["output_tokens"] = ask.number(
                "Tokens in an answer",
                "output_tokens",
                None,
                2,
                100_000,
                empty=_VARIED.format(ASSUMED_TOKENS["output"]),
            )
            options["alpha"] = ask.number(
                "Acceptance", "alpha", None, 0, 1, 0.05, empty="as predicted", help=TERMS["α"]
            )
    # This engine runs no other method, and searching them takes longer.
    return options | {"method": "ar,sps,tree" if options["engine"] == "sglang" else "ar,sps"}


@st.cache_resource(max_entries=256, show_spinner=False)
def _predicted(options: dict[str, Any], version: int) -> GpuPrediction:
    prediction = predict(**options)
    assert isinstance(prediction, GpuPrediction)
    return prediction


def _answer(prediction: GpuPrediction, options: dict[str, Any], capacity: st.Page) -> None:
    said = plain_answer(prediction)
    display.answer(said.headline, "")
    parts = {"The gain": said.gain, "How": said.how, "What it rests on": said.basis, "Next": said.next_step}
    st.markdown("\n\n".join(f"**{name}.** {display.marked(text)}" for name, text in parts.items()))
    asked = {"target": options["target"], "gpu": options["gpu"], "draft": options["draft"]}
    asked |= {
        "input": options["prompt_tokens"] or ASSUMED_TOKENS["input"],
        "output": options["output_tokens"] or ASSUMED_TOKENS["output"],
        "engine": options["engine"],
    }
    asked |= {name: options[name] for name in ("alpha", "task", "temperature", "tp")}
    st.page_link(
        capacity,
        label="Plan how many GPUs your traffic needs",
        icon=_ARROW,
        query_params={name: str(value) for name, value in asked.items() if value is not None},
    )
    display.notes(prediction.caveats)
    commands = {"To start the server:": prediction.command, "To try the draft:": prediction.trial_command}
    for caption, command in commands.items():
        if command:
            st.caption(caption)
            st.code(command, language="bash", wrap_lines=True)
    display.repeat_with(command_line("predict", options))
    with st.expander("Every draft that was tried, and more notes"):
        display.table(tables.leading_placements(prediction), "drafts")
        display.notes([one for one in prediction.notes if one not in prediction.caveats])


def _show_trust(pairs_page: st.Page) -> None:
    display.section("How far to trust it")
    points = _points(library_version())
    st.caption("Each dot is a speedup that was predicted, and also run for real. Point at one for more.")
    display.carry("Every published run and report that ships with specbranch, and every report of yours.")
    clicked = display.chart(
        trust.trust_figure(points),
        "Predicted against real speedups",
        key="_trust",
        on_select="rerun",
        selection_mode="points",
    )
    if found := next((one["customdata"] for one in clicked.selection.points if one.get("customdata")), None):
        # Switching at once would add two steps to the browser's history, and spoil Back.
        address = {"pair": found[0], "case": found[1]}
        st.page_link(pairs_page, label=plain(f"Open {found[0]}"), icon=_ARROW, query_params=address)
    display.table(trust.trust_table(points))
    st.caption(
        "Your answer is made as the first row's were: from the kind of traffic, the temperature and the "
        "lengths, with nothing else from that publisher. The second row has other runs, those on Pairs. "
        "Their forecasts also knew how many guesses the target accepted, as yours will once it has a "
        "server's log. The paper's figures are predicted from its own figures for a rival method."
    )
    if any(one.series == trust.SCRIPTED_ON_GPUS for one in points):
        st.caption(
            f"The green triangles are runs of specbranch's own engine on GPUs. {SCRIPT_EXPLAINED} Their "
            "predictions knew that rate, and had timings from that very GPU. Your answer has neither. "
            "The last row is the same kind of run on a CPU."
        )
    st.page_link(pairs_page, label="See each pair of a draft and a target", icon=_ARROW)


@st.cache_resource(max_entries=1, show_spinner="Gathering the evidence")
def _points(version: list[tuple[str, int]]) -> list[SpeedupPoint]:
    return trust.points_of(pairs.library_at(version))
