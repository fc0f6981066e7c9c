"""Run `validate` on the user's own pair, or stream two methods side by side."""

from importlib.util import find_spec
from typing import Any

import streamlit as st

from ...analysis.jobs import background
from ...analysis.jobs.background import Status
from ...analysis.jobs.engines import DEFAULT_MODELS
from ...analysis.jobs.uploads import keep_upload
from ...analysis.readers.prompts import read_prompts
from ...analysis.validation.profiling import DEFAULT_NEW_TOKENS, DEFAULT_PROFILE_PROMPTS
from ...analysis.validation.report import load_report
from ...analysis.validation.validating import DEFAULT_VALIDATION_PROMPTS
from ...sim.methods.lookup import AUTO
from ...sim.support.errors import InputError
from ...sim.support.extras import install_command
from .report import show_report
from .widgets import IN_URL, answer, offered_methods, plain, warnings

_NAMING = (
    "A hub name, name@revision or a folder. Models that need their own code run only from the command line."
)
_DEVICES = "auto, a torch device such as cuda:1, or CPU cores such as cpu:0-3."


def show() -> None:
    if find_spec("torch") is None or find_spec("transformers") is None:
        answer("Measuring needs the engine, which is not installed here.")
        st.code(install_command("engine"), language="bash", wrap_lines=True)
        return
    try:
        with st.sidebar:
            _ask()
    except InputError as error:
        st.error(plain(str(error)))
    try:
        status = background.status()
        if status is None:
            answer(
                "Name your two models and press Validate, to learn whether speculation pays on this machine."
            )
            st.caption("A measurement goes on if you leave this page. Run nothing else meanwhile.")
        elif status.state == "running":
            _follow()
        else:
            _show_end(status)
    except InputError as error:
        st.error(plain(str(error)))


def _ask() -> None:
    options: dict[str, Any] = {
        role: st.text_input(role.title(), model, key=role, help=_NAMING, **IN_URL).strip()
        for role, model in DEFAULT_MODELS.items()
    }
    left, right = st.columns(2)
    options["max_new_tokens"] = left.number_input(
        "New tokens", 2, 100_000, DEFAULT_NEW_TOKENS, key="tokens", **IN_URL
    )
    options["temperature"] = right.number_input(
        "Temperature", 0.0, 5.0, 0.0, 0.1, key="temperature", help="0 is greedy.", **IN_URL
    )
    with st.expander("Devices and precision"):
        for role in DEFAULT_MODELS:
            options[f"{role}_device"] = st.text_input(
                f"{role.title()} device", "auto", key=f"{role}_device", help=_DEVICES, **IN_URL
            )
        options["dtype"] = st.selectbox(
            "dtype",
            ["bfloat16", "float16", "float32"],
            None,
            key="dtype",
            placeholder="the model's own",
            **IN_URL,
        )

    st.subheader("Predict, then time", anchor=False)
    upload = st.file_uploader(
        "Prompts", help="JSON Lines, CSV, Parquet or one prompt on each line. Default: the built-in ones."
    )
    left, right = st.columns(2)
    limit = left.number_input(
        "To time", 1, 10_000, DEFAULT_VALIDATION_PROMPTS, key="limit", help="Prompts.", **IN_URL
    )
    profile_limit = right.number_input(
        "To profile on",
        1,
        100_000,
        DEFAULT_PROFILE_PROMPTS,
        key="profile_limit",
        help="Other prompts, if the pair has no profile for this file.",
        **IN_URL,
    )
    offered = offered_methods()
    methods = st.multiselect("Methods", offered[1:], key="methods", placeholder="all", **IN_URL)
    loads = st.multiselect(
        "Requests at once",
        [1, 2, 4, 8, 16, 32, 64],
        key="concurrency",
        placeholder="one at a time only",
        help="Also forecast and time a server with so many requests in flight.",
        **IN_URL,
    )
    if st.button("Validate", type="primary", width="stretch"):
        prompts = upload and str(keep_upload(upload.name, upload.getvalue()))
        if prompts:
            read_prompts(prompts)  # a bad file is refused here, at once
        chosen = {"prompts": prompts, "limit": limit, "profile_limit": profile_limit, "concurrency": loads}
        background.start("validate", options | chosen | {"method": ["ar", *(methods or offered[1:])]})

    st.subheader("Watch two methods", anchor=False)
    prompt = st.text_area("Prompt", "Why is the sky blue?", key="prompt", **IN_URL)
    left, right = st.columns(2)
    pair = [
        column.selectbox(side.title(), [*offered, AUTO], offered.index(method), key=side, **IN_URL)
        for column, side, method in ((left, "left", "ar"), (right, "right", "specbranch"))
    ]
    if st.button("Stream side by side", width="stretch"):
        background.start("race", options | {"prompt": prompt, "methods": pair})


@st.fragment(run_every=1)
def _follow() -> None:
    status = background.status()
    if status is None or status.state != "running":
        st.rerun()
    answer(f"Measuring {status.options['draft']} → {status.options['target']}.")
    if st.button("Cancel"):
        background.cancel()
        st.rerun()
    for stage, (done, total) in status.stages.items() or [("Starting", (0, 1))]:
        st.progress(done / max(1, total), f"{stage}: {done} of {total}")
    _show_streams(status)


def _show_end(status: Status) -> None:
    if status.state == "cancelled":
        answer(
            "The measurement was cancelled. With the same settings, it goes on from its last finished step."
        )
    elif status.state == "failed":
        answer("The measurement failed.")
        st.error(plain(status.message))
    elif status.report:
        show_report(load_report(status.report))
    else:
        answer(status.message)
        st.caption(
            "The two take turns on the same models, each with its own clock. On a CPU, each may use all the "
            "cores. One prompt proves little."
        )
        warnings(status.notes)
        _show_streams(status)


def _show_streams(status: Status) -> None:
    methods = status.options.get("methods", [])
    for column, method in zip(st.columns(2), methods, strict=False):
        stream = status.streams.get(method, background.Stream())
        with column.container(border=True):
            st.metric(method, f"{stream.tokens_per_second:.1f} tokens/s", help="Measured decode speed.")
            st.caption(f"{stream.tokens} tokens")
            st.text(stream.text)
