"""What `plan` answers. Every figure in it is simulated."""

from typing import Any, Literal, Self

from pydantic import Field

from ...sim.acceptance.recorded import UNLIMITED
from ...sim.costs.constants import ENGINE_NAMES
from ...sim.costs.placement import Drafter
from ...sim.serving import Objective, ServingMetrics
from ...sim.serving.deployment import OnMiss
from ...sim.support.validated import Record
from ..replicas import own_engine, vllm
from ..replicas.intervals import time_factors
from ..replicas.pricing import CostSource
from ..replicas.replica import draft_label
from .load import Load
from .question import Question
from .search import Trial

LATENCY_NAMES = {"ttft": "TTFT", "tpot": "TPOT", "e2e": "end-to-end latency"}
_ASSUMED = "acceptance is "
COST_SOURCES = {
    "roofline": "public runs of other set-ups",
    "calibration": "your runs",
    "scaled": "public runs, scaled to a set-up that you ran",
    "profile": "a profile",
}


class Choice(Record):
    """One deployment, and how it serves the load."""

    method: str
    draft: str | None
    drafter: Drafter | None
    gamma: int | None
    settings: str
    placement: Literal["shared", "own"] | None
    gpu: str
    tp: int
    draft_gpus: int  # of one replica, as `tp` is
    replicas: int
    gpus: int
    price_per_hour: float
    meets_objective: bool
    margin: float  # the share of the tightest limit that is left unused
    latencies_ms: dict[str, float]  # at the objective's percentile
    metrics: ServingMetrics
    weight_gib: float | None  # of one replica, as the cache is
    kv_cache_tokens: int
    max_batch: int
    max_step_tokens: int
    async_scheduling: bool
    on_miss: OnMiss | None  # of a parallel method
    ep: int
    runs_in: str  # "vLLM", "SGLang", "TensorRT-LLM" or "specbranch"
    speculative_config: dict[str, Any] | None
    command: str | None  # that starts one replica
    cost_source: CostSource
    acceptance_source: str | None
    mean_tpot_ms_low: float  # a 90% interval
    mean_tpot_ms_high: float
    extrapolations: list[str]
    validated: bool  # measured costs cover it, and a real server has checked the simulator for its method
    serve_command: str | None = None  # where it runs only in our engine, and that can serve it

    @classmethod
    def of(cls, trial: Trial, load: Load, question: Question) -> Self:
        option, replica, metrics = trial.option, trial.option.replica, trial.service.metrics
        settings, draft = replica.settings, option.draft
        config = command = None
        if option.in_vllm and option.parts.engine == "vllm":
            config = draft and vllm.speculative_config(draft.drafter, draft.name, settings.gamma)
            # vLLM will not start if its cache cannot hold the longest request that it is to accept.
            longest = (
                option.longest_request if option.longest_request < min(load.longest, UNLIMITED) else None
            )
            if longest and load.longest == UNLIMITED:  # the model's own limit is not known
                longest = min(longest, load.longest_request)
            command = vllm.command(
                option.parts, replica, question.memory_utilization, longest, config, bool(load.lengths.cached)
            )
        scale = trial.replicas / trial.service.deployment.replicas
        rates = {
            name: getattr(metrics, name) * scale
            for name in ("output_throughput", "request_throughput", "goodput")
        }
        beyond = option.priced.reach.exceeded_in(metrics, load.mean_context, settings.gamma or 0)
        extrapolations = [*option.priced.extrapolations, *beyond]
        if draft and draft.accepted.is_typical:
            extrapolations.append(f"{_ASSUMED}{draft.accepted.source}")
        doubt = draft.accepted.doubt(settings.gamma or 0) if draft else (1.0, 1.0)
        low, high = time_factors(option.priced.basis, doubt)
        return cls(
            method=settings.method,
            draft=draft and draft.name,
            drafter=draft and draft.drafter,
            gamma=settings.gamma,
            settings=settings.describe(),
            placement=("own" if replica.draft_gpus else "shared") if draft else None,
            gpu=option.gpu,
            tp=replica.target_gpus,
            draft_gpus=replica.draft_gpus,
            replicas=trial.replicas,
            gpus=trial.replicas * replica.gpus,
            price_per_hour=round(trial.price, 9),
            meets_objective=trial.meets,
            margin=1 - trial.strain,
            latencies_ms=trial.latencies_ms,
            metrics=metrics.model_copy(update=rates),
            weight_gib=option.priced.cache.weight_gib,
            kv_cache_tokens=replica.kv_cache_tokens,
            max_batch=replica.max_batch,
            max_step_tokens=replica.max_step_tokens,
            async_scheduling=replica.async_scheduling,
            on_miss=replica.on_miss if settings.schedule.has_lanes else None,
            ep=option.parts.ep,
            runs_in=ENGINE_NAMES[option.parts.engine] if option.in_vllm else "specbranch",
            speculative_config=config,
            command=command,
            cost_source=option.priced.source,
            acceptance_source=draft and draft.accepted.source,
            mean_tpot_ms_low=low * metrics.tpot_ms.mean,
            mean_tpot_ms_high=high * metrics.tpot_ms.mean,
            extrapolations=extrapolations,
            validated=not extrapolations and (option.in_vllm or metrics.peak_batch == 1),
            serve_command=None if option.in_vllm else own_engine.serve_command(option.parts, replica),
        )

    @property
    def hardware(self) -> str:
        own = f" + {self.draft_gpus} for the draft" if self.draft_gpus else ""
        replicas = f"{self.replicas:,} replica{'s' * (self.replicas > 1)}"
        return f"{self.gpus:,} × {self.gpu} ({replicas}, tp={self.tp}{own})"

    @property
    def decoding(self) -> str:
        if self.method == "ar":
            return "no speculation"
        draft = f" with {draft_label(self.draft)}" if self.draft else ""
        return f"{self.method}{draft}, {self.settings}{', redrafting' * (self.on_miss == 'redraft')}"

    @property
    def availability(self) -> str:
        if self.runs_in != "specbranch":
            return f"deployable in {self.runs_in}"
        return "only in this engine" + "; not yet validated above batch 1 on a GPU" * (
            self.metrics.peak_batch > 1
        )

    @property
    def offer(self) -> str:
        return f"{self.hardware} at ${self.price_per_hour:,.2f} an hour"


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
    break_even: BreakEven | None = None
    sensitivity: list[Change] = Field(default_factory=list)
    curves: list[CurvePoint] = Field(default_factory=list)
    shortfall: Shortfall | None = None
    notes: list[str]
    question: Question


def describe_objective(objective: Objective) -> str:
    limits = (f"{LATENCY_NAMES[name]} ≤ {limit:,g} ms" for name, limit in objective.limits.items())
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
            f"Speculate: {first.decoding}, meets the objective on {first.offer}, {_saving(first, plain)}."
        ]
    spare = f", and still meets it with {headroom:.0%} more traffic" if headroom else ""
    sentences += [f"It stays {first.margin:.0%} under the tightest limit{spare}.", _evidence(first)]
    if any(one.startswith(_ASSUMED) for one in first.extrapolations):
        sentences.append(
            f"Its {first.metrics.tokens_per_round:.1f} tokens a round are only typical of such drafters."
        )
    if first.method == "ar" and sooner:
        gain = 1 - sooner.metrics.e2e_ms.mean / first.metrics.e2e_ms.mean
        sentences.append(
            f"At the same price, {sooner.decoding}, has less to spare, but answers {gain:.0%} sooner "
            "on average."
        )
    if not in_vllm:
        sentences.append(f"It runs {best.availability}. In the serving engine, nothing meets the objective.")
    elif first != best:
        sentences.append(f"{best.decoding}, would take {best.offer}, but it runs {best.availability}.")
    return " ".join(sentences)


def _saving(choice: Choice, plain: Choice | None) -> str:
    if plain is None:
        return "and nothing does without speculation"
    if plain.price_per_hour > choice.price_per_hour:
        return f"{1 - choice.price_per_hour / plain.price_per_hour:.0%} less than without speculation"
    return "as ar does at that price with less to spare"


def _evidence(choice: Choice) -> str:
    if choice.cost_source in ("roofline", "scaled"):
        return (
            f"This is an estimate from {COST_SOURCES[choice.cost_source]}, so benchmark it first: its mean "
            f"TPOT of {choice.metrics.tpot_ms.mean:.3g} ms has a 90% interval of "
            f"{choice.mean_tpot_ms_low:.3g} to {choice.mean_tpot_ms_high:.3g}."
        )
    beyond = ", and reaches beyond what was measured" if choice.extrapolations else ""
    return f"This is calibrated on {COST_SOURCES[choice.cost_source]}{beyond}."
