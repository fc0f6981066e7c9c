"""One deployment of a plan, with its command. Every figure in it is simulated."""

import shlex
from typing import Any, Literal, Self

from ...sim.costs.placement import Drafter
from ...sim.methods.lookup import plain_name
from ...sim.serving import DraftLengths, ServingMetrics
from ...sim.serving.deployment import OnMiss
from ...sim.support.validated import Record
from ..readers.statistics import OWN_ENGINE
from ..replicas import launching, own_engine, vllm
from ..replicas.intervals import time_factors
from ..replicas.pricing import CostSource
from ..replicas.replica import draft_label
from .load import Load
from .question import Question
from .search import Trial

ASSUMED = "acceptance is "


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
    deployable: bool = True  # in the engine that was asked for
    gamma_by_batch: DraftLengths | None = None  # `gamma` is then its longest

    @classmethod
    def of(cls, trial: Trial, load: Load, question: Question) -> Self:
        option, replica, metrics = trial.option, trial.option.replica, trial.service.metrics
        settings, draft = replica.settings, option.draft
        launch, is_ours = option.launch(load, question), option.parts.is_own or not option.in_vllm
        is_vllm = option.in_vllm and launching.engine_of(option.parts) == "vllm"
        is_checked = option.in_vllm and settings.schedule.in_vllm
        scale = trial.replicas / trial.service.deployment.replicas
        rates = {
            name: getattr(metrics, name) * scale
            for name in ("output_throughput", "request_throughput", "goodput")
        }
        beyond = option.priced.reach.exceeded_in(metrics, load.mean_context, settings.gamma or 0)
        extrapolations = [*option.priced.extrapolations, *beyond]
        if draft and draft.accepted.is_typical:
            extrapolations.append(f"{ASSUMED}{draft.accepted.source}")
        doubt = draft.accepted.doubt(settings.gamma or 0) if draft else (1.0, 1.0)
        low, high = time_factors(option.priced.basis, doubt)
        return cls(
            method=settings.method,
            draft=draft and draft.name,
            drafter=draft and draft.drafter,
            gamma=settings.gamma,
            settings=(replica.gamma_by_batch or settings).describe(),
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
            runs_in=launching.engine_label(option.parts) if option.in_vllm else OWN_ENGINE,
            speculative_config=vllm.speculative_config(launch) if is_vllm else None,
            command=launching.command_of(launch) if option.in_vllm else None,
            cost_source=option.priced.source,
            acceptance_source=draft and draft.accepted.source,
            mean_tpot_ms_low=low * metrics.tpot_ms.mean,
            mean_tpot_ms_high=high * metrics.tpot_ms.mean,
            extrapolations=extrapolations,
            validated=not extrapolations and (is_checked or metrics.peak_batch == 1),
            serve_command=shlex.join(own_engine.command(launch))
            if is_ours and own_engine.serves(option.parts)
            else None,
            deployable=option.in_vllm,
            gamma_by_batch=replica.gamma_by_batch,
        )

    @property
    def hardware(self) -> str:
        own = f" + {self.draft_gpus} for the draft" if self.draft_gpus else ""
        replicas = f"{self.replicas:,} replica{'s' * (self.replicas > 1)}"
        return f"{self.gpus:,} × {self.gpu} ({replicas} of {self.tp}{own})"

    @property
    def decoding(self) -> str:
        if self.method == "ar":
            return "no speculation"
        draft = f" with {draft_label(self.draft)}" if self.draft else ""
        settings = self.settings.replace("γ=", "draft length ") + ", redrafting" * (self.on_miss == "redraft")
        if self.gamma_by_batch:
            settings = f"draft length by load, up to {self.gamma}"
        return f"{plain_name(self.method)}{draft} ({settings})"

    @property
    def availability(self) -> str:
        if self.deployable:
            return f"deployable in {self.runs_in}"
        caveat = f"; {own_engine.unvalidated_caveat()}" if self.metrics.peak_batch > 1 else ""
        return f"only in specbranch's own engine{caveat}"

    @property
    def offer(self) -> str:
        return f"{self.hardware} at ${self.price_per_hour:,.2f} an hour"
