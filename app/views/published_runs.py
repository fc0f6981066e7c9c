"""A pair that others ran on GPUs: their speedups, and how far our forecast is from them."""

import streamlit as st

from ...analysis.reports import published_runs
from .parts import display
from .parts.controls import ask


def show(group: published_runs.PublishedRuns) -> None:
    display.answer(published_runs.error_sentence(group.runs), "")
    display.caption(" ".join([published_runs.source_sentence(group), *published_runs.doubts(group.runs)]))
    display.carry(published_runs.source_sentence(group))
    task = ask.choice("Task", "task", group.tasks, radio=True)
    of_task = [run for run in group.runs if run.task == task]
    display.chart(published_runs.comparison_figure(of_task), f"Published speedups: {of_task[0].pair}, {task}")
    others = " The headline sums up every task, as the table below has them." if group.tasks[1:] else ""
    display.caption(published_runs.EXPLANATION + others)
    with st.expander("Every run of this pair"):
        display.table(published_runs.run_table(group.runs), "published runs")

    st.divider()
    display.section("Forecast against published, over every published run")
    display.carry("Every published GPU run that ships with specbranch.")
    runs = published_runs.all_runs()
    left, right = st.columns(2)
    with left:
        display.chart(
            published_runs.agreement_figure(runs, group.runs), "Our forecasts of published speedups"
        )
    with right:
        st.caption("Each point is a run, and this pair's are larger. Below the line, we forecast too little.")
        display.table(published_runs.error_table(runs), "errors")
