"""Theory, forecast and measurement side by side, for a pair that we or others measured."""

import streamlit as st

from ...analysis.commands.predicting import Prediction, predict
from ...analysis.jobs.command_line import command_line
from ...analysis.paper.published import PublishedPair
from ...analysis.reports import figures, marks, tables
from ...analysis.reports.accuracy import ERRORS_EXPLAINED, coverage_sentence, error_table
from ...analysis.reports.gpu_results import CPUS, SCRIPT_EXPLAINED, hardware_of
from ...analysis.reports.library import OUR_GPU_RUNS, Entry, Library, library_version, load_library
from ...analysis.reports.published_runs import PublishedRuns
from ...analysis.validation import accuracy
from ...analysis.validation.report import ValidationReport
from ...sim.profiles.store import StoredPair
from . import published, published_runs
from .parts import display
from .parts.controls import ask
from .parts.page import errors_shown, page
from .parts.wording import plain
from .report import show_report

_INTRODUCTION = """
A **pair** is a small model that guesses tokens (the **draft**), and the model that checks them (the
**target**). We measured the first pairs of the list ourselves, and others published the rest for GPUs.
"""
_PREDICTIONS = {
    "forecast": "forecast_speedup",
    "replay": "replay_speedup",
    "closed form": "theory_speedup",
    "Theorem 1": "theorem1_speedup",
}
_OF_A_CASE = ("task", "method", "shown_prompt")  # which another case may not have


def show() -> None:
    with page("Did the predictions come true?", _INTRODUCTION, ("target",)):
        library = library_at(library_version())
        has_gpu_runs = any(pair.endswith(OUR_GPU_RUNS) for pair in library.pairs)
        left, right = st.columns([2, 3] if has_gpu_runs else [3, 2])  # their cases have long names
        with left:
            pair = ask.choice(
                "Pair (draft → target)", "pair", list(library.pairs), clears=("case", *_OF_A_CASE)
            )
        with right:
            case = ask.choice("Measurement", "case", list(library.pairs[pair]), clears=_OF_A_CASE)
        entry = library.pairs[pair][case]
        if pair.endswith(OUR_GPU_RUNS) and isinstance(entry, ValidationReport):
            st.markdown(f"We ran this pair on {plain(_hardware(entry))}. {SCRIPT_EXPLAINED}")
        with errors_shown():
            if isinstance(entry, ValidationReport):
                show_report(entry)
            elif isinstance(entry, PublishedPair):
                published.show(entry)
            elif isinstance(entry, PublishedRuns):
                published_runs.show(entry)
            else:
                _show_profile(entry)
        if not isinstance(entry, PublishedRuns):  # those are never shown among our measurements
            _show_accuracy(library.reports, _hardware(entry))
        for problem in library.problems:
            st.warning(plain(problem))


@st.cache_resource(max_entries=1, show_spinner=False)
def library_at(version: list[tuple[str, int]]) -> Library:
    return load_library()


def _hardware(entry: Entry) -> str:
    if isinstance(entry, ValidationReport):
        return hardware_of(entry.measurement.setup)
    return hardware_of(entry.profile.setup) if isinstance(entry, StoredPair) else CPUS


def _show_accuracy(all_reports: list[ValidationReport], hardware: str) -> None:
    """Errors on CPUs and on each kind of GPU are never pooled."""
    reports = [report for report in all_reports if _hardware(report) == hardware]
    if not accuracy.timed_cells(reports):
        return
    where = f" on {hardware}" if len(reports) < len(all_reports) else ""
    st.divider()
    display.section(plain(f"Predicted against measured, over every report{where}"))
    display.carry(f"Every shipped report{where}, and every one of yours.")
    left, right = st.columns(2)
    with right:
        name = ask.choice("Prediction", "prediction", list(_PREDICTIONS), radio=True)
        display.table(error_table(reports), "errors")
        display.caption(f"{ERRORS_EXPLAINED} {coverage_sentence(reports)}")
    with left:
        display.chart(
            figures.agreement_figure(reports, _PREDICTIONS[name], name),
            f"Measured speedups against the {name}",
        )


def _show_profile(stored: StoredPair) -> None:
    alpha, name = None, stored.path.stem
    if not stored.profile.workloads:
        reason = "This pair was timed with random weights, so its acceptance is yours to assume."
        alpha = ask.number("Acceptance (α), assumed", "alpha", 0.8, 0, 1, 0.05, help=reason)
    prediction = _predict_pair(str(stored.path), stored.profile.created, alpha)
    display.answer(prediction.verdict)
    display.caption(prediction.basis)
    display.notes(prediction.notes)
    display.repeat_with(command_line("predict", {"pair": name, "alpha": alpha}))
    display.table(tables.ranking_table(prediction), "ranking")
    display.chart(marks.prediction_figure(prediction), f"Simulated speedups: {name}")
    with st.expander("Every figure"):
        display.table(tables.transposed(tables.prediction_table(prediction)), "prediction")
    st.caption("This profile has not been checked against timed runs. To do that:")
    options = {"pair": name, "random_weights": alpha is not None, "alpha": alpha}
    st.code(command_line("validate", options), language="bash", wrap_lines=True)


@st.cache_resource(max_entries=8, show_spinner="Simulating the pair")
def _predict_pair(path: str, created: str, alpha: float | None) -> Prediction:
    return predict(alpha, pair=path)
