"""One of the paper's pairs: its published speedups, and what the simulator makes of them."""

import streamlit as st

from ...analysis.paper import published
from ...analysis.reports import marks, paper
from ...analysis.reports.glossary import PAPER, TERMS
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
        help=f"{TERMS['c']} We estimate it. Below {lowest:g}, PEARL could not reach its published speedups.",
        width=260,
    )
    with st.spinner("Simulating"):
        found = published.reproduce(pair, c)
    quoted = published.load_paper()
    display.answer(paper.reproduction_sentence(found))
    timed = plain(paper.timing_sentence(pair, gpu_results()))
    st.caption(f"{timed} [The paper]({PAPER}) ran it on {plain(quoted.hardware)}.")
    display.chart(marks.reproduction_figure(found))
    display.carry(f"Published figures: {quoted.source}. {paper.ASSUMPTIONS}")
    display.table(paper.reproduction_table(found), pair.label)
    display.caption(f"{paper.ASSUMPTIONS} The published figures are from {quoted.source}.")
    display.repeat_with(
        "\n".join(one.command for one in found), "The simulated figures in a terminal, by task"
    )
