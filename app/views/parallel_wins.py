"""Where drafting in parallel beats the best serial method, on the shipped map."""

from typing import Any

import streamlit as st

from ...analysis.prediction.contest import Match
from ...analysis.prediction.contest_map import shipped_cells
from ...analysis.reports import contest_words as words
from ...analysis.reports.contest_figure import contest_figure
from ...sim.support.files import slug
from .parts import display
from .parts.controls import ask
from .parts.page import page
from .parts.wording import plain

_INTRODUCTION = """
SpecBranch lets the draft model work on while the target checks its guesses, on a GPU of its own. Would that
GPU do more good in a server whose models take turns?
"""


def show() -> None:
    with page("Where does SpecBranch win?", _INTRODUCTION, ("target", "SpecBranch")):
        left, right = st.columns([2, 3])
        with left:
            challenger = _choice("The parallel side is", "parallel", dict(words.CHALLENGERS.items()))
        with right:
            rival = _choice("The serial side drafts with", "serial", dict(words.RIVALS.items()))
        cells = shipped_cells()
        matches = [one.match(challenger, rival) for one in cells]
        first, rest = words.headline(matches, challenger, rival)
        display.answer(first, rest)
        display.carry(f"python -m benchmarks.parallel_wins. {first} {rest} {words.RULE}")
        display.caption(f"{words.RULE} {words.LIMITS}")
        best = words.best_cases(matches)
        display.section("Its best cases, one for each target")
        for column, match in zip(st.columns(len(best)), best, strict=True):
            with column:
                st.markdown(f"**{plain(words.case_name(match.cell))}**")
                display.say(words.case_sentences(match))
        _show_map(matches)
        display.section("Against each kind of rival")
        display.table(words.rival_table(cells), "wins by rival")
        with st.expander(f"All {len(matches)} cases"):
            display.caption(words.SPEEDUPS)
            display.table(words.case_table(matches), "where parallel drafting wins")
        _show_case(matches)


def _choice(label: str, key: str, names: dict[str, str]) -> Any:
    return ask.choice(label, key, list(names), shown=names.__getitem__)


def _show_map(matches: list[Match]) -> None:
    display.section("The parallel side's lead in tokens a second")
    gpus = list(dict.fromkeys(one.cell.gpu for one in matches))
    for start in range(0, len(gpus), 2):
        for gpu, column in zip(gpus[start : start + 2], st.columns(2, gap="large"), strict=False):
            with column:
                st.markdown(f"**{plain(gpu)}**")
                display.chart(contest_figure(matches, gpu), f"Simulated lead of parallel drafting on {gpu}")


def _show_case(matches: list[Match]) -> None:
    display.section("Repeat a case")
    cases = {slug(words.case_name(one.cell)): one for one in words.by_lead(matches)}
    match = cases[_choice("Case", "case", {key: words.case_name(one.cell) for key, one in cases.items()})]
    display.say(words.case_sentences(match))
    display.repeat_with("\n".join(words.commands(match)), "The busiest replica of each side, in a terminal")
