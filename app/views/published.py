"""One of the paper's pairs: its published speedups, and what the simulator makes of them."""

import streamlit as st

from ...analysis.paper import published
from ...analysis.reports import marks, paper
from ...analysis.reports.glossary import PAPER, TERMS
from ...analysis.reports.tables import transposed
from ...sim.support.files import slug
from .claims import gpu_results
from .parts import display
from .parts.controls import ask
from .parts.wording import plain

_LARGEST_LATENCY_RATIO = 60.0


def show(pair: published.PublishedPair) -> None:
    lowest = pair.lowest_latency_ratio
    c = ask.number(
        "Times as fast, the draft (c)",
        f"c-{slug(pair.target)}",
        pair.latency_ratio,
        lowest,
        _LARGEST_LATENCY_RATIO,
        0.5,
        help=f"{TERMS['c']} We estimate {pair.latency_ratio:g}. Below {lowest:g}, PEARL could not reach its "
        "published speedups.",
        width=260,
    )
    with st.spinner("Simulating"):
        found = published.reproduce(pair, c)
    quoted = published.load_paper()
    display.answer(paper.reproduction_sentence(found))
    timed = plain(paper.timing_sentence(pair, gpu_results()))
    st.caption(f"{timed} [The paper]({PAPER}) ran it on {plain(quoted.hardware)}.")
    is_c_given = c != pair.latency_ratio
    assumptions = paper.assumptions(is_c_given)
    display.carry(f"Published figures: {quoted.source}. Simulated at c = {c:g}. {assumptions}")
    display.chart(marks.reproduction_figure(found), f"The paper's speedups: {pair.label}")
    display.table(transposed(paper.reproduction_table(found, is_c_given)), pair.label)
    display.caption(f"{assumptions} The published figures are from {quoted.source}.")
    display.repeat_with(
        "\n".join(one.command for one in found), "The simulated figures in a terminal, by task"
    )
