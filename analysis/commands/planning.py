"""`plan`: the cheapest deployment that meets a latency objective, or that ends a batch job in time."""

from pathlib import Path
from typing import Any

from ...sim.support.notes import Note
from ...sim.support.progress import Progress, silent
from ..capacity.answer import Plan
from ..capacity.job_planning import JobPlanner
from ..capacity.planning import Planner
from ..capacity.question import Question
from ..reports.plan_words import worded


def plan(
    scenario: str | Path | Question | None = None,
    *,
    charts: bool = True,
    progress: Progress = silent,
    **options: Any,
) -> Plan:
    """`scenario` is a TOML file. `options` are the fields of `Question`, and replace the file's.

    Without `charts` it is quicker, and leaves `curves` and `frontier` empty.
    """
    notes: list[Note] = []
    question = Question.of(scenario, options, notes)
    answer = worded((JobPlanner if question.requests else Planner)(question, progress).answer(charts))
    return answer.model_copy(update={"notes": notes + answer.notes})
