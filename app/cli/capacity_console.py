"""What `import`, `forecast` and `plan` print."""

from pathlib import Path
from typing import TYPE_CHECKING

from ...analysis.capacity import reporting
from ...analysis.capacity.answer import Plan
from ...analysis.readers.model_configs import ModelSize
from ...analysis.readers.reading import summary_of
from ...analysis.readers.request_logs import RequestTrace
from ...analysis.readers.statistics import Statistics
from .console import print_json, print_notes, print_table

_COLUMN_WIDTH = 26
_FORECAST_ROWS = 10

if TYPE_CHECKING:
    import pandas as pd


def show_import(found: Statistics | RequestTrace | ModelSize, as_json: bool) -> None:
    if as_json:
        print_json(found.model_dump(mode="json"))
    else:
        print("\n".join(summary_of(found)))
        option = "as the target or the draft" if isinstance(found, ModelSize) else "with --import"
        print(f"Give it to predict, forecast or plan {option}.")
    print_notes(found.notes)


def show_forecast(rows: "pd.DataFrame", out: Path, as_json: bool) -> None:
    extrapolated, sources = int(rows["extrapolated"].sum()), sorted(set(rows["source"]))
    if as_json:
        summary = {"path": str(out), "rows": len(rows), "extrapolated_rows": extrapolated, "sources": sources}
        print_json(summary | {"notes": rows.attrs["notes"]})
    else:
        print(
            f"{out} has {len(rows):,} rows, whose sources are {' and '.join(sources)}; {extrapolated:,} are "
            "extrapolated."
        )
        print_table(reporting.forecast_table(rows.head(_FORECAST_ROWS)), _COLUMN_WIDTH)
        if len(rows) > _FORECAST_ROWS:
            print(f"These are the first {_FORECAST_ROWS} rows.")
    print_notes(rows.attrs["notes"])


def show_plan(plan: Plan, as_json: bool) -> None:
    if as_json:
        print_json(plan.model_dump(mode="json"))
    else:
        print(plan.verdict)
        choices = reporting.choices_of(plan)
        print_table(reporting.choice_table(plan), _COLUMN_WIDTH)
        if plan.best:
            print_table(reporting.detail_table(plan)[:1], _COLUMN_WIDTH)
            print_table(reporting.sensitivity_table(plan), _COLUMN_WIDTH)
        if plan.break_even:
            print(plan.break_even.sentence)
        if role := next((role for role, choice in choices.items() if choice.command), None):
            print(f"To start a replica ({role}):\n  {choices[role].command}")
        if plan.best and plan.best.serve_command:
            print(f"To start a replica (cheapest), on our own engine:\n  {plan.best.serve_command}")
        print(*reporting.without_command(plan), reporting.question_sentence(plan), sep="\n")
    print_notes([*plan.notes, *reporting.caveats(plan)])
