"""The paper's claims, and whether each held on the shipped measurements."""

import streamlit as st

from ...analysis.paper.claims import SCOPE, Claim, check_claims, claims_sentence
from ...analysis.reports.glossary import PAPER
from ...analysis.validation.report import shipped_reports
from .parts import display
from .parts.page import page
from .parts.wording import plain

_COLOURS = {"held": "green", "held in part": "orange", "did not hold": "red"}
_INTRODUCTION = f"""
[SpecBranch (Shen et al., arXiv 2506.01979)]({PAPER}) is a way to speculate in which a small model (the
**draft**) forks several guesses while the large one (the **target**) checks the last ones. We tested what
its paper claims on our own measurements.
"""


def show() -> None:
    with page("Do the paper's claims hold?", _INTRODUCTION, ("target", "SpecBranch")):
        claims = _claims()
        display.answer(claims_sentence(claims))
        st.caption(SCOPE)
        display.explain(" ".join(claim.title for claim in claims))
        for claim in claims:
            colour = _COLOURS.get(claim.verdict.partition(" (")[0], "gray")
            with st.expander(f":{colour}-badge[{claim.verdict}] {plain(claim.title)}"):
                st.markdown(f"**Published:** {claim.published}\n\n**Our test:** {claim.rule}")
                display.explain(f"{claim.published} {claim.rule}")
                display.carry(f"The shipped reports. {claim.rule}")
                if claim.rows:
                    display.table(claim.rows, claim.title)
        display.repeat_with(
            "python -m benchmarks.write_docs", "In a clone, this writes them to docs/claims.md"
        )


@st.cache_resource(show_spinner="Testing the claims on the shipped measurements")
def _claims() -> list[Claim]:
    return check_claims(shipped_reports())
