"""The runs that `suggest` chose, in sentences and as a table."""

from collections.abc import Sequence
from math import ceil

from ...sim.costs.model_catalog import short_name
from ...sim.support.numbers import counted
from ..scenario.drafters import draft_label
from ..suggestion.adviser import SMALL_LOSS, Adviser, Settled
from ..suggestion.answer import SuggestedRun
from ..suggestion.design import Point
from .tables import Row


def runs_table(runs: Sequence[SuggestedRun]) -> list[Row]:
    return [
        {
            "decoding": _decoding(run),
            "requests at once": f"{run.concurrency:,}",
            "requests": f"{run.requests:,}",
            "minutes, estimated": f"{run.seconds / 60:,.1f}",
        }
        for run in runs
    ]


def advice(adviser: Adviser, runs: Sequence[SuggestedRun], starts: int, seconds: float) -> str:
    server, first = adviser.server, runs[0]
    where = f"{server.tp} × {server.gpu}" if server.gpu else "this machine"
    setup = f"{short_name(server.target or '')} on {where} in {server.engine_label}"
    minutes = f"about {counted(ceil(seconds / 60), 'minute')}"
    if adviser.problem.space.is_guessed:
        minutes += ", or several times more or less, since nothing has timed this machine"
    if len(runs) > 1:
        restarts = f"{counted(starts, 'start')} of the server"
        return f"Make {len(runs)} runs of {setup}. With {restarts}, they take {minutes}."
    return f"Next, run {setup}: {_decoding(first)}, at concurrency {first.concurrency:,}. It takes {minutes}."


def no_more_runs(adviser: Adviser, reason: Settled) -> str:
    lengths = (
        f", and the draft lengths should be within {SMALL_LOSS:.0%} of the best" if adviser.draft else ""
    )
    reasons = {
        "all_measured": "every draft length and load that matters has been measured",
        "same_replicas": f"the replicas are the same at either end of what is still in doubt{lengths}",
        "little_to_gain": f"a replica's speed is known to about ±{adviser.doubt():.0%}, and the best next "
        "run would hardly narrow that",
    }
    verdict, accepted = f"More runs would not change the answer: {reasons[reason]}.", adviser.leader.accepted
    if not (adviser.draft and accepted and accepted.is_modelled) or adviser.has_prompts:
        return verdict
    return (
        f"{verdict} But the acceptance of {draft_label(adviser.draft)} is still not measured, and random "
        "text does not tell it. Give --prompts, or import a log of your own traffic."
    )


def what_it_settles(adviser: Adviser, points: Sequence[Point]) -> list[str]:
    design, ranges, accepted, found = adviser.design, adviser.ranges, adviser.leader.accepted, []
    for one in ranges:
        if one.fewest != one.most:
            most = f"to {one.most:,}" if one.most else "or more, if any number meets the objective"
            what = "with" if one.option.gamma else "without"
            found.append(f"The replicas {what} speculation: now {one.fewest:,} {most}.")
    if len(ranges) == 2 and all(a.price(a.fewest) < b.price(b.most) for a, b in (ranges, ranges[::-1])):
        found.append("Whether speculation is cheaper: it may now go either way.")
    if design.expected_loss() > SMALL_LOSS:
        found.append(
            "The draft length at each load: today's choice may be expected to give away up to "
            f"{design.expected_loss():.1%} of the throughput, and then {design.expected_loss(points):.1%}."
        )
    if (
        adviser.has_prompts
        and adviser.draft
        and accepted
        and accepted.is_modelled
        and any(one.gamma for one in points)
    ):
        found.append(f"The acceptance of {draft_label(adviser.draft)}, which is now {accepted.source}.")
    before = "unknown" if adviser.problem.space.is_guessed else f"known to about ±{adviser.doubt():.0%}"
    return [*found, f"A replica's speed: now {before}, and then to about ±{adviser.doubt(points):.0%}."]


def _decoding(run: SuggestedRun) -> str:
    return f"{draft_label(run.draft)}, draft length {run.gamma}" if run.draft else "no speculation"
