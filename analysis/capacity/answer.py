"""What `plan` answers. Every figure in it is simulated."""

from typing import Literal

from pydantic import Field

from ...sim.serving import Objective
from ...sim.support.numbers import rounded
from ...sim.support.validated import Record
from .by_load import ByLoad
from .choice import ASSUMED, Choice
from .day import Day
from .question import Question

LATENCY_NAMES = {"ttft": "time to first token", "tpot": "time per token", "e2e": "end-to-end latency"}
COST_SOURCES = {
    "roofline": "public runs of other set-ups",
    "calibration": "your runs",
    "scaled": "public runs, scaled to a set-up that you ran",
    "profile": "a profile",
}


class BreakEven(Record):
    """On the GPUs of the best speculative deployment, by mean end-to-end latency."""

    load: float | None  # past which `ar` is faster; null if it never is, and 0 if it always is
    sentence: str
    tokens_per_round: float | None = None  # below which `ar` is faster at the load that was planned


class Change(Record):
    """What follows if an input is 10% off."""

    change: str
    still_meets: bool  # the best deployment, as it is
    latencies_ms: dict[str, float]
    cheapest: Choice | None  # among the finalists


class CurvePoint(Record):
    deployment: str
    method: str
    load: float
    latencies_ms: dict[str, float] | None  # of the deployment as planned; null where it cannot carry the load
    # With as many replicas as this load needs. They are null past `max_gpus`.
    price_per_hour: float | None
    cost_per_million_tokens: float | None


class Shortfall(Record):
    binding: Literal["memory", "max_gpus", "max_concurrency", "ttft", "tpot", "e2e"]
    nearest_objective: Objective | None
    nearest: Choice | None


class Plan(Record):
    verdict: str
    feasible: bool
    speculation_evaluated: bool
    target: str
    objective: Objective
    load: float
    load_unit: str
    headroom: float  # each deployment also meets the objective with this share more traffic
    mean_input_tokens: float
    mean_output_tokens: float
    best: Choice | None = None
    runners_up: list[Choice] = Field(default_factory=list)
    without_speculation: Choice | None = None
    best_in_vllm: Choice | None = None
    by_load: ByLoad | None = None
    day: Day | None = None
    break_even: BreakEven | None = None
    sensitivity: list[Change] = Field(default_factory=list)
    curves: list[CurvePoint] = Field(default_factory=list)
    shortfall: Shortfall | None = None
    files_used: list[str] = Field(default_factory=list)  # the imported ones that tell of this target
    notes: list[str]
    question: Question


def describe_objective(objective: Objective) -> str:
    limits = (f"{LATENCY_NAMES[name]} ≤ {rounded(limit, 6)} ms" for name, limit in objective.limits.items())
    return f"p{objective.percentile:g} {' and '.join(limits)}"


def verdict_of(
    best: Choice,
    plain: Choice | None,
    in_vllm: Choice | None,
    headroom: float,
    untried: str | None,
    only_look_up: bool,
    sooner: Choice | None,
) -> str:
    """It leads with what can be deployed. `untried` is why no speculation was simulated, if none was.

    `sooner` speculates at the price of `plain`, and has the lower mean latency.
    """
    first = in_vllm or best
    if untried:
        sentences = [
            f"Speculation was not evaluated: {untried}. Without it, {first.offer} meets the objective."
        ]
    elif first.method == "ar" and only_look_up:
        sentences = [
            "n-gram look-up does not pay here, and other drafters were not evaluated: none is known for this "
            f"target. Without speculation, {first.offer} meets the objective."
        ]
    elif first.method == "ar":
        advice = "Do not speculate" if first == best else f"Do not speculate in {first.runs_in}"
        sentences = [f"{advice}: {first.offer} meets the objective."]
    else:
        sentences = [
            f"Speculate: {first.decoding} meets the objective on {first.offer}, {_saving(first, plain)}."
        ]
    sentences += _grounds(first, headroom, "It")
    if first.method == "ar" and sooner:
        gain = 1 - sooner.metrics.e2e_ms.mean / first.metrics.e2e_ms.mean
        sentences.append(
            f"At the same price, {sooner.decoding} has less to spare, but answers {gain:.0%} sooner "
            "on average."
        )
    if not in_vllm:
        sentences.append(f"It runs {best.availability}. In the serving engine, nothing meets the objective.")
    elif first != best:
        sentences.append(
            f"With {best.decoding} it would take {best.offer}, but that runs {best.availability}."
        )
    return " ".join(sentences)


def day_verdict(day: Day, headroom: float, untried: str | None) -> str:
    choice = day.best.deployment
    sentences = [f"Speculation was not evaluated: {untried}."] * bool(untried)
    sentences += [day.sentence, *_grounds(choice, headroom, "In its busiest hour it")]
    return " ".join(sentences + [f"It runs {choice.availability}."] * (not choice.deployable))


def _grounds(choice: Choice, headroom: float, subject: str) -> list[str]:
    spare = f", and still meets it with {headroom:.0%} more traffic" if headroom else ""
    sentences = [f"{subject} stays {choice.margin:.0%} under the tightest limit{spare}.", _evidence(choice)]
    if any(one.startswith(ASSUMED) for one in choice.extrapolations):
        sentences.append(
            f"Its {choice.metrics.tokens_per_round:.1f} tokens a round are only typical of such drafters."
        )
    return sentences


def _saving(choice: Choice, plain: Choice | None) -> str:
    if plain is None:
        return "and nothing does without speculation"
    if plain.price_per_hour > choice.price_per_hour:
        return f"{1 - choice.price_per_hour / plain.price_per_hour:.0%} less than without speculation"
    return "which is the price without speculation too, but leaves more to spare"


def _evidence(choice: Choice) -> str:
    if choice.cost_source in ("roofline", "scaled"):
        return (
            f"This is an estimate from {COST_SOURCES[choice.cost_source]}, so benchmark it first: its mean "
            f"time per token of {rounded(choice.metrics.tpot_ms.mean)} ms has a 90% interval of "
            f"{rounded(choice.mean_tpot_ms_low)} to {rounded(choice.mean_tpot_ms_high)}."
        )
    beyond = ", and reaches beyond what was measured" if choice.extrapolations else ""
    return f"This is calibrated on {COST_SOURCES[choice.cost_source]}{beyond}."
