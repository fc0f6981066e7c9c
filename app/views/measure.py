"""Run `validate` on the user's own pair, or stream two methods side by side."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import streamlit as st

from ...analysis.commands.validating import DEFAULT_VALIDATION_PROMPTS
from ...analysis.jobs import background
from ...analysis.jobs.background import Status
from ...analysis.jobs.command_line import command_line
from ...analysis.jobs.engines import DEFAULT_MODELS
from ...analysis.readers.prompts import read_prompts
from ...analysis.reports.stored import load_report
from ...analysis.validation.profiling import DEFAULT_NEW_TOKENS, DEFAULT_PROFILE_PROMPTS
from ...sim.methods.lookup import AUTO, plain_name
from ...sim.support.extras import install_command
from .parts import display
from .parts.controls import ask
from .parts.files import paths_of, uploaded
from .parts.page import current, errors_shown, page, worded
from .parts.wording import plain
from .report import show_report

_INTRODUCTION = """
Name your model (the **target**) and a small one that guesses its tokens (the **draft**). This forecasts each
method, and then times it for real on the machine that runs this app.
"""
_NAMING = (
    "A hub name, name@revision or a folder. Models that need their own code run only from the command line."
)
_DEVICES = "auto, a torch device such as cuda:1, or CPU cores such as cpu:0-3."
_LOADS = ["1", "2", "4", "8", "16", "32", "64"]


def show() -> None:
    with page("Measure your own pair", _INTRODUCTION, ("target",)):
        if find_spec("torch") is None or find_spec("transformers") is None:
            display.answer("Measuring needs the engine, which is not installed here.")
            st.code(install_command("engine"), language="bash", wrap_lines=True)
            return
        with st.sidebar:
            options = _ask_for_models()
            _ask_to_validate(options)
            _ask_to_race(options)
        status = background.status()
        if status is None:
            display.answer(
                "Name your two models, and press Validate. One measurement runs at a time, and every visitor "
                "sees it. It goes on if you leave this page. Run nothing else meanwhile."
            )
        elif status.state == "running":
            _follow()
        else:
            _show_end(status)


def _ask_for_models() -> dict[str, Any]:
    options: dict[str, Any] = {
        role: ask.text(role.title(), role, model, help=_NAMING).strip()
        for role, model in DEFAULT_MODELS.items()
    }
    options["max_new_tokens"] = ask.number(
        "Tokens in an answer, at most", "tokens", DEFAULT_NEW_TOKENS, 2, 100_000, flag="--max-new-tokens"
    )
    options["temperature"] = ask.number("Temperature", "temperature", 0, 0, 5, 0.1, help="0 is greedy.")
    with st.expander("Devices and precision"):
        for role in DEFAULT_MODELS:
            options[f"{role}_device"] = ask.text(
                f"{role.title()} device", f"{role}_device", "auto", help=_DEVICES
            )
        options["dtype"] = ask.choice(
            "Precision", "dtype", ["bfloat16", "float16", "float32"], empty="the model's own"
        )
    return options


def _ask_to_validate(options: dict[str, Any]) -> None:
    display.section("Predict, then time")
    about = "JSON Lines, CSV, Parquet or one prompt on each line."
    references = uploaded("Prompts", "prompts", "--prompts", about, several=False)
    if not references:
        st.caption("With no file, the built-in prompts are used.")
    limit = ask.number("Prompts to time", "limit", DEFAULT_VALIDATION_PROMPTS, 1, 10_000)
    about = "If the pair has no profile for this file."
    others = ask.number(
        "Other prompts to forecast from", "profile_limit", DEFAULT_PROFILE_PROMPTS, 1, 100_000, help=about
    )
    offered = display.offered_methods()[1:]
    methods = ask.several("Methods", "methods", offered, "all", shown=plain_name, flag="--method")
    about = "Also forecast and time a server with so many requests in flight."
    loads = ask.several("Requests at once", "concurrency", _LOADS, "one at a time only", help=about)
    if ask.button("Validate", type="primary", width="stretch"):
        with current().notices, errors_shown():
            prompts = next(map(str, paths_of(references[-1:])), None)
            if prompts:
                read_prompts(prompts)  # a bad file is refused here, at once
            chosen = {
                "prompts": prompts,
                "limit": limit,
                "profile_limit": others,
                "concurrency": list(map(int, loads)),
            }
            background.start("validate", options | chosen | {"method": ["ar", *(methods or offered)]})


def _ask_to_race(options: dict[str, Any]) -> None:
    display.section("Watch two methods")
    prompt, offered = (
        ask.text("Prompt", "prompt", "Why is the sky blue?", lines=True),
        [*display.offered_methods(), AUTO],
    )
    pair = [
        ask.choice(f"On the {side}", side, offered, method, shown=plain_name)
        for side, method in (("left", "ar"), ("right", "specbranch"))
    ]
    if ask.button("Stream side by side", width="stretch"):
        with current().notices, errors_shown():
            background.start("race", options | {"prompt": prompt, "methods": pair})


@st.fragment(run_every=1)
def _follow() -> None:
    status = background.status()
    if status is None or status.state != "running":
        st.rerun()
    display.answer(f"Measuring {_subject(status)}.", "")
    if st.button("Cancel"):
        background.cancel()
        st.rerun()
    for stage, (done, total) in status.stages.items() or [("Starting", (0, 1))]:
        st.progress(done / max(1, total), plain(f"{stage}: {done} of {total}"))
    _show_streams(status)


def _show_end(status: Status) -> None:
    if status.state == "cancelled":
        display.answer(f"The measurement of {_subject(status)} was cancelled.", "")
        if st.button("Go on from its last finished step"):
            background.start(status.kind, status.options)
            st.rerun()
    elif status.state == "failed":
        display.answer(f"The measurement of {_subject(status)} failed.", "")
        st.error(worded(status.message))
    elif status.report:
        show_report(load_report(status.report))
    else:
        display.answer(status.message)
        st.caption(
            "The two take turns on the same models, each with its own clock. On a CPU, each may use all the "
            "cores. One prompt proves little."
        )
        display.notes(status.notes)
        _show_streams(status)
        options = dict(status.options)
        commands = [
            command_line("generate", options | {"methods": None, "method": one}) for one in options["methods"]
        ]
        display.repeat_with("\n".join(commands), "Each by itself, in a terminal")


def _subject(status: Status) -> str:
    options = status.options
    prompts = Path(options["prompts"]).name if options.get("prompts") else "the built-in prompts"
    pair = f"{options['draft']} → {options['target']}"
    return f"{pair} on {prompts}" if status.kind == "validate" else pair


def _show_streams(status: Status) -> None:
    methods = status.options.get("methods", [])
    for column, method in zip(st.columns(2), methods, strict=False):
        stream = status.streams.get(method, background.Stream())
        with column.container(border=True):
            st.metric(
                plain(plain_name(method)),
                f"{stream.tokens_per_second:.1f} tokens/s",
                help="Measured decode speed.",
            )
            st.caption(f"{stream.tokens} tokens")
            st.text(stream.text)
