"""`plan`: the cheapest deployment that meets a latency objective, or that ends a batch job in time."""

from pathlib import Path
from typing import Any, get_args

from ...sim.support.errors import InputError
from ...sim.support.notes import Note
from ...sim.support.progress import Progress, silent
from ..capacity.answer import Parts, Plan
from ..capacity.job_planning import JobPlanner
from ..capacity.planning import Planner
from ..capacity.question import Question
from ..reports.plan_words import worded


def plan(
    scenario: str | Path | Question | None = None,
    *,
    parts: Parts = "all",
    progress: Progress = silent,
    **options: Any,
) -> Plan:
    """`scenario` is a TOML file. `options` are the fields of `Question`, and replace the file's.

    Fewer `parts` are quicker. "tables" has no `curves` and no `frontier`, and "summary" also has no
    `sensitivity` and no `break_even`.
    """
    if parts not in get_args(Parts):
        raise InputError(f"parts should be one of {', '.join(get_args(Parts))}.")
    notes: list[Note] = []
    question = Question.of(scenario, options, notes)
    answer = worded((JobPlanner if question.requests else Planner)(question, progress).answer(parts))
    return answer.model_copy(update={"notes": notes + answer.notes})
