"""The paper's claims, and whether each held on the shipped measurements."""

import streamlit as st

from ...analysis.reports import paper
from ...analysis.reports.claims import ON_CPUS, SCOPE, Claim, check_claims, claims_sentence
from ...analysis.reports.glossary import PAPER
from ...analysis.reports.gpu_results import CPUS, GpuResults, shipped_gpu_results
from ...analysis.reports.stored import shipped_reports
from .parts import display
from .parts.controls import ask
from .parts.page import page
from .parts.wording import plain

_COLOURS = {"held": "green", "held in part": "orange", "did not hold": "red"}
_TESTING = "Testing the claims on the shipped measurements"
_INTRODUCTION = f"""
[SpecBranch (Shen et al., arXiv 2506.01979)]({PAPER}) is a way to speculate in which a small model (the
**draft**) forks several guesses while the large one (the **target**) checks the last ones. We tested what
its paper claims on our own measurements.
"""


def show() -> None:
    with page("Do the paper's claims hold?", _INTRODUCTION, ("target", "SpecBranch")):
        on_gpu = {results.hardware: results for results in gpu_results()}
        # Hardware on which only costs were timed has no verdict to open the page with.
        places = sorted([*on_gpu, CPUS], key=lambda one: one in on_gpu and not on_gpu[one].reports)
        hardware = ask.choice("Measured on", "hardware", places, radio=True) if on_gpu else CPUS
        if hardware in on_gpu:
            _show_gpu(on_gpu[hardware])
        else:
            claims = _cpu_claims()
            display.answer(claims_sentence(claims, ON_CPUS if on_gpu else ""))
            display.caption(SCOPE)
            _show_claims(claims, "The shipped reports")
        display.repeat_with(
            "python -m benchmarks.write_docs", "In a clone, this writes them to docs/claims.md"
        )


def _show_gpu(results: GpuResults) -> None:
    claims = _gpu_claims(results.hardware, results)
    display.answer(paper.answer_on(results, claims))
    source = f"The shipped reports on {results.hardware}, with scripted acceptance"
    if claims:
        display.say(paper.placement_sentence(results))
        display.caption(paper.scope())
        _show_claims(claims, source)
    display.section("How much faster each draft is than its target")
    display.caption(paper.LATENCY_RATIOS)
    display.carry(f"Random weights on {results.hardware}. {paper.LATENCY_RATIOS}")
    display.table(paper.latency_ratio_table([results]), "latency ratios")


def _show_claims(claims: list[Claim], source: str) -> None:
    for claim in claims:
        colour = _COLOURS.get(claim.outcome, "gray")
        with st.expander(f":{colour}-badge[{claim.verdict}] {plain(claim.title)}"):
            published, rule = map(display.marked, (claim.published, claim.rule))
            st.markdown(f"**Published:** {published}\n\n**Our test:** {rule}")
            display.carry(f"{source}. {claim.rule}")
            if claim.rows:
                display.table(claim.rows, claim.title)


@st.cache_resource(show_spinner=_TESTING)
def _cpu_claims() -> list[Claim]:
    return check_claims(shipped_reports())


@st.cache_resource(show_spinner=False)
def gpu_results() -> list[GpuResults]:
    return shipped_gpu_results()


@st.cache_resource(show_spinner=_TESTING)
def _gpu_claims(hardware: str, _results: GpuResults) -> list[Claim]:
    """Streamlit keys its cache by the arguments that have no underscore."""
    return paper.gpu_claims(_results)
