"""One validation report: theory, simulation and measurement side by side."""

from functools import partial

import streamlit as st

from ...analysis.reports import figures, tables, under_load
from ...analysis.reports.glossary import SOURCES
from ...analysis.reports.html import html_report
from ...analysis.validation.comparison import replay_of
from ...analysis.validation.report import ValidationReport
from ...analysis.validation.results import MethodResult
from .widgets import (
    IN_URL,
    TIMELINE_HELP,
    answer,
    download,
    offer_chrome_trace,
    plain,
    ranking,
    table,
    warnings,
)


def show_report(report: ValidationReport) -> None:
    answer(report.verdict)
    st.caption(plain(tables.conditions_sentence(report)))
    warnings(report.notes)
    ranking(tables.ranking_table(report))
    st.plotly_chart(figures.comparison_figure(report))
    st.caption(f"{SOURCES} {tables.noise_sentence(report)}")

    if report.under_load:
        _show_load(report)
    speculative = {result.method: result for result in report.results if result.method != "ar"}
    if speculative:
        method = st.radio(
            "Method", list(speculative), len(speculative) - 1, key="method", horizontal=True, **IN_URL
        )
        _show_timelines(report, speculative[method])
        _show_acceptance(report, speculative[method])
    st.subheader("All methods", anchor=False)
    table(tables.comparison_table(report), "methods")
    if rows := tables.all_cores_table(report):
        st.subheader(tables.ALL_CORES, anchor=False)
        if len(rows) > 1:
            st.plotly_chart(figures.comparison_figure(report, all_cores=True))
        table(rows, "all cores")
    download("Download this report as HTML", partial(html_report, report), "report.html")
    with st.expander("Measured costs, and how to repeat this"):
        st.plotly_chart(figures.cost_figure(report.measurement.costs))
        st.code(report.measurement.command, language="bash", wrap_lines=True)
        st.caption(plain(tables.provenance_sentence(report)))


def _show_load(report: ValidationReport) -> None:
    st.subheader(under_load.UNDER_LOAD, anchor=False)
    st.write(plain(under_load.load_sentence(report)))
    st.plotly_chart(under_load.load_figure(report))
    st.caption(under_load.CAPTION)
    if rows := under_load.break_even_table(report):
        table(rows, "break-even loads")
    with st.expander("Throughput and latency at each load"):
        table(under_load.load_table(report), "throughput under load")
        table(under_load.latency_table(report), "latency under load")


def _show_timelines(report: ValidationReport, result: MethodResult) -> None:
    measurement = report.measurement
    st.subheader("Pipeline timeline", anchor=False, help=TIMELINE_HELP)
    chart = st.container()
    left, middle, right = st.columns([1, 2, 2], vertical_alignment="center")
    prompt = left.number_input("Prompt", 1, len(measurement.traces), key="shown_prompt", **IN_URL) - 1
    rounds = middle.slider("Rounds shown", 4, 60, 14, key="rounds", **IN_URL)
    right.caption(f"Both models ran at once for {result.overlap:.0%} of the measured decode time.")
    runs = {
        "simulated (replay)": replay_of(measurement, result.method).runs[prompt],
        measurement.evidence: measurement.runs(result.method)[prompt],
    }
    chart.plotly_chart(figures.timeline_figure(runs, rounds, "s"))
    offer_chrome_trace(runs)


def _show_acceptance(report: ValidationReport, result: MethodResult) -> None:
    left, right = st.columns(2)
    with left:
        st.subheader(
            "Accepted length",
            anchor=False,
            help="Theory takes each token to be accepted with chance α, whatever came before. Each round's "
            "geometric is truncated at the number of tokens that it tested.",
        )
        runs, alpha = report.measurement.runs(result.method), result.measured.alpha or 0.0
        st.plotly_chart(
            figures.accepted_length_figure(runs, result.method, alpha, report.measurement.evidence)
        )
    with right:
        st.subheader("Metrics", anchor=False)
        table(tables.metrics_table(result, report.measurement.is_scripted), "metrics")
