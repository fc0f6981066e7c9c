"""A batch job's plan in sentences, and as a table."""

from ...sim.support.numbers import counted, rounded
from ..capacity.answer import Plan, Shortfall
from ..capacity.choice import Choice
from ..estimate.outlook import LIKELY
from .deployment_words import (
    COST_SOURCES,
    availability,
    decoding,
    dollars,
    hardware,
    token_prices,
)
from .gpu_verdict import chance_in_words, is_assumed_head
from .tables import Row


def duration(hours: float) -> str:
    if hours >= 2:
        return f"{rounded(hours)} hours"
    return f"{rounded(60 * hours)} minutes" if hours >= 2 / 60 else f"{rounded(3600 * hours)} seconds"


def job_verdict(plan: Plan) -> list[str]:
    first, best = plan.leader, plan.best
    assert first and best and first.completion_hours_low and first.completion_hours_high
    sentences = [
        f"{_advice(first, plan)}: {_outcome(first)}.",
        _against_plain(first, plan),
        _against_fixed(first, plan),
        token_prices(first.metrics),
        f"This rests on {COST_SOURCES[first.cost_source]}, and the time has a 90% interval of "
        f"{duration(first.completion_hours_low)} to {duration(first.completion_hours_high)}.",
    ]
    if first.chance_it_pays is not None and first.chance_it_pays < LIKELY:
        sentences.append(
            f"The chance that speculation ends it sooner is {chance_in_words(first.chance_it_pays)}."
        )
    if not best.deployable:
        other = "It" if first == best else f"With {decoding(best)}, {_outcome(best)}, but that"
        sentences.append(f"{other} runs {availability(best)}.")
    return sentences


def job_shortfall(shortfall: Shortfall, plan: Plan) -> str:
    question = plan.question
    if not (nearest := shortfall.nearest):
        return f"No replica fits on {counted(question.max_gpus, 'GPU')}. Raise --max-gpus."
    return (
        f"No deployment on up to {counted(question.max_gpus, 'GPU')} ends the job within "
        f"{duration(question.deadline_hours or 0)}, with {plan.headroom:.0%} to spare. The soonest is "
        f"{decoding(nearest)}: {_outcome(nearest)}. Raise --deadline-hours, or --max-gpus. No job ends "
        "before its longest answer, whatever its GPUs."
    )


def job_row(choice: Choice, gpus: str) -> Row:
    return {
        "decoding": decoding(choice, True) + ("" if choice.deployable else "; only in specbranch"),
        "GPUs": gpus,
        "ends in": duration(choice.completion_hours or 0),
        "cost, $": f"{choice.job_cost:,.2f}",
        "$ a million output tokens": dollars(choice.metrics.cost_per_million_tokens),
    }


def _advice(first: Choice, plan: Plan) -> str:
    if first.method == "ar":
        return "Without it" if not plan.speculation_evaluated else "Do not speculate"
    once = ", once you have a head" if is_assumed_head(first.draft, plan.notes) else ""
    return f"{'Use' if (first.chance_it_pays or 0) >= LIKELY else 'Test'} {decoding(first)}{once}"


def _outcome(choice: Choice) -> str:
    time = duration(choice.completion_hours or 0)
    return f"the job takes {time} and ${choice.job_cost:,.2f} on {hardware(choice)}"


def _against_plain(first: Choice, plan: Plan) -> str:
    if first.method == "ar":
        is_narrow = plan.untried == "only_look_up"
        return (
            "Only n-gram look-up was tried: no other drafter is known for this target." if is_narrow else ""
        )
    plain = plan.without_speculation
    return f"Without speculation, {_outcome(plain)}." if plain else "Nothing is in time without speculation."


def _against_fixed(first: Choice, plan: Plan) -> str:
    if not first.gamma_by_batch:
        return ""
    table = f"The batch drains towards the end, so follow it: {first.gamma_by_batch.describe()}."
    if not (fixed := plan.fixed_length):
        return table
    return (
        f"{table} The best fixed length, {fixed.gamma}, takes {duration(fixed.completion_hours or 0)} and "
        f"${fixed.job_cost:,.2f}."
    )
