"""One validation report: theory, forecast and measurement side by side."""

from functools import partial

import streamlit as st

from ...analysis.reports import figures, marks, tables, under_load
from ...analysis.reports.accuracy import answer_of
from ...analysis.reports.html import html_report
from ...analysis.validation.comparison import replay_of
from ...analysis.validation.report import ValidationReport
from ...analysis.validation.results import MethodResult
from ...sim.methods.lookup import plain_name
from .parts import display
from .parts.controls import ask


def show_report(report: ValidationReport) -> None:
    display.answer(*answer_of(report))
    display.carry(report.measurement.command)
    speculative = {result.method: result for result in report.results if result.method != "ar"}
    if speculative:
        display.chart(marks.comparison_figure(report), f"Speedups: {report.measurement.label}")
        display.table(tables.outcome_table(report), "ranking")
    display.caption(f"{tables.conditions_sentence(report)} {tables.noise_sentence(report)}")
    display.notes(report.notes)
    display.repeat_with(report.measurement.command, "To measure it again")
    display.download("Download this report as HTML", partial(html_report, report), "report.html")

    if report.under_load:
        _show_load(report)
    if speculative:
        display.section("One method, round by round")
        *_, last = speculative
        method = ask.choice("Method", "method", list(speculative), last, shown=plain_name, radio=True)
        _show_timelines(report, speculative[method])
        _show_acceptance(report, speculative[method])
    with st.expander("Every timed setting, and the measured costs"):
        for title, rows in tables.comparison_tables(report).items():
            st.markdown(f"**{display.marked(title)}**")
            display.table(rows, "all cores" if title == tables.ALL_CORES else "methods")
        display.chart(
            figures.cost_figure(report.measurement.costs), f"Measured costs: {report.measurement.label}"
        )
        display.caption(tables.provenance_sentence(report))


def _show_load(report: ValidationReport) -> None:
    display.section(under_load.UNDER_LOAD)
    display.say(under_load.load_sentence(report))
    display.chart(under_load.load_figure(report), f"Throughput under load: {report.measurement.label}")
    display.caption(under_load.CAPTION)
    if rows := under_load.break_even_table(report):
        display.table(rows, "break-even loads")
    with st.expander("Throughput and latency at each load"):
        display.table(under_load.load_table(report), "throughput under load")
        display.table(under_load.latency_table(report), "latency under load")


def _show_timelines(report: ValidationReport, result: MethodResult) -> None:
    measurement = report.measurement
    left, middle, right = st.columns([1, 1, 3], vertical_alignment="bottom")
    with left:
        prompt = ask.number("Prompt number", "shown_prompt", 1, 1, len(measurement.traces)) - 1
    with middle:
        rounds = ask.number("Rounds shown", "rounds", 14, 1, 200)
    right.caption(f"Both models ran at once for {result.overlap:.0%} of the measured time.")
    runs = {
        "simulated (replay)": replay_of(measurement, result.method).runs[prompt],
        measurement.evidence: measurement.runs(result.method)[prompt],
    }
    title = f"Timeline of {result.plain_name}, prompt {prompt + 1}: {measurement.label}"
    display.chart(figures.timeline_figure(runs, rounds, "s"), title)
    display.offer_chrome_trace(runs)


def _show_acceptance(report: ValidationReport, result: MethodResult) -> None:
    left, right = st.columns(2)
    with left:
        runs, alpha = report.measurement.runs(result.method), result.measured.alpha or 0.0
        figure = figures.accepted_length_figure(runs, result.method, alpha, report.measurement.evidence)
        display.chart(figure, f"Accepted tokens of {result.plain_name}: {report.measurement.label}")
        if not figures.has_trees(runs):
            display.caption(
                "Theory takes each token to be accepted with the same chance, whatever came before, up to "
                "the number of tokens that the round tested."
            )
    with right:
        display.table(tables.metrics_table(result, report.measurement.is_scripted), "metrics")
