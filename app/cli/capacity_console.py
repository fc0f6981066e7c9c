"""What `import`, `acceptance`, `forecast`, `plan` and `suggest` print."""

from pathlib import Path
from typing import TYPE_CHECKING

from ...analysis.capacity.answer import Plan
from ...analysis.commands.suggesting import Suggestion
from ...analysis.readers.answers.summary import AnswerAcceptance
from ...analysis.readers.model_configs import ModelSize
from ...analysis.readers.reading import Found, summary_of
from ...analysis.readers.statistics import Statistics
from ...analysis.reports import day_tables, plan_tables
from ...analysis.reports.suggestion_words import runs_table
from ...analysis.scenario.drafters import draft_label
from ...sim.support.numbers import counted
from .console import MORE
from .printing import print_across, print_answer, print_json, print_notes, print_rows, print_wrapped

_FORECAST_ROWS = 10
_LEADING_ROWS = 5

if TYPE_CHECKING:
    import pandas as pd


def show_import(found: Found, as_json: bool) -> None:
    if as_json:
        print_json(found.model_dump(mode="json"), found.notes)
        return
    print_wrapped(*summary_of(found))
    print_notes(found.notes)
    if isinstance(found, Statistics) and found.failed_runs and not (found.runs or found.acceptance):
        return
    option = "as the target or the draft" if isinstance(found, ModelSize) else "with --import"
    print(f"Give it to predict, forecast or plan {option}.")


def show_acceptance(found: AnswerAcceptance, out: Path | None, as_json: bool) -> None:
    if as_json:
        print_json(found.model_dump(mode="json"), found.notes)
        return
    print_wrapped(*found.summary())
    print_notes(found.notes)
    names = [f"tokens a round: {draft_label(one.draft)}" for one in found.drafts]
    print_rows(
        [
            {"draft length": str(tallies[0].gamma)}
            | {name: f"{one.tokens_per_round:.2f}" for name, one in zip(names, tallies, strict=True)}
            for tallies in zip(*(one.by_gamma for one in found.drafts), strict=True)
        ]
    )
    print(f"Give {out} to predict or plan with --import." if out else "To use it in a plan, add --out.")


def show_suggestion(found: Suggestion, as_json: bool) -> None:
    if as_json:
        print_json(found.model_dump(mode="json"), found.notes)
        return
    print_answer(found.verdict, "", found.notes)
    if found.runs:
        print_rows(runs_table(found.runs))
        print_wrapped("What that would settle, by estimate:", *(f"- {one}" for one in found.settles))
        print_wrapped(f"Run {found.path}, and then give {found.results} to plan or suggest with --import.")


def show_forecast(rows: "pd.DataFrame", out: Path, as_json: bool) -> None:
    extrapolated, sources = int(rows["extrapolated"].sum()), sorted(set(rows["source"].dropna()))
    notes = rows.attrs["notes"]
    if as_json:
        summary = {"path": str(out), "rows": len(rows), "extrapolated_rows": extrapolated, "sources": sources}
        print_json(summary | {"notes": notes}, notes)
        return
    answer = f"{out} has {counted(len(rows), 'row')}, from {' and '.join(sources)}."
    print_answer(f"{answer} Extrapolated: {extrapolated:,}.", "", notes)
    if shown := plan_tables.forecast_table(rows.head(_FORECAST_ROWS)):
        print_rows(shown)
    if len(rows) > _FORECAST_ROWS:
        print(f"These are the first {_FORECAST_ROWS} rows.")


def show_plan(plan: Plan, as_json: bool, details: bool) -> None:
    notes = [*plan_tables.caveats(plan), *plan.notes]
    if as_json:
        print_json(plan.model_dump(mode="json"), notes)
        return
    print_answer(plan.verdict, plan_tables.question_sentence(plan), notes)
    if plan.day:
        print_rows(day_tables.cost_table(plan))
        print_wrapped(day_tables.replicas_sentence(plan.day))
    elif rows := plan_tables.summary_table(plan, details or bool(plan.question.method)):
        print_rows(rows[:_LEADING_ROWS])
    for what, command in plan_tables.commands(plan, 2 if details or plan.day else 1).items():
        print(f"To start {what}:\n  {command}")
    print_wrapped(*plan_tables.without_command(plan))
    if details:
        _show_details(plan)
    elif plan_tables.choices_of(plan):
        print(MORE)


def _show_details(plan: Plan) -> None:
    if plan.best and plan.best.serve_command and not plan.best.command:
        print(f"To start a replica (cheapest), on our own engine:\n  {plan.best.serve_command}")
    print()
    print_wrapped(plan_tables.separation_aside(plan))
    print_wrapped(plan.break_even.sentence if plan.break_even else "")
    if plan.by_load:
        print_wrapped(plan.by_load.sentence)
        print_rows(day_tables.load_table(plan.by_load))
    if plan.day:
        print_rows(day_tables.hour_table(plan.day), "Hour by hour")
    if plan.sensitivity:
        print_rows(plan_tables.sensitivity_table(plan), "If an input is 10% off")
    print_across(plan_tables.detail_table(plan), "Every deployment", column_width=26)
