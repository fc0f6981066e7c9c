"""One deployment of a plan, with its command. Every figure in it is simulated."""

import shlex
from math import ceil
from statistics import fmean
from typing import Any, Literal, Self

from pydantic import Field

from ...sim.costs.placement import Drafter
from ...sim.serving import DraftLengths, ServingMetrics
from ...sim.serving.deployment import OnMiss
from ...sim.support.notes import Note
from ..estimate.costs import CostSource
from ..estimate.evaluation import evaluate
from ..estimate.resolved import Resolved
from ..launch import own_engine, vllm
from ..launch.flags import Launch
from ..launch.starting import command_notes, command_of
from ..options import OWN_ENGINE, BatchOptions, ServerOptions
from ..scenario.engines import own_engine_serves
from .payoff import Payoff, payoff
from .search import Search, Trial

UNNAMED_GPU = "measured device"
_RATES = ("output_throughput", "request_throughput", "goodput")


class Choice(Payoff, BatchOptions, ServerOptions):
    """One deployment, and how it serves the load. The server's options are those of one replica."""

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
    weight_gib: float | None  # of one replica
    on_miss: OnMiss | None  # of a parallel method
    runs_in: str  # "vLLM", "SGLang", "TensorRT-LLM" or "specbranch"
    speculative_config: dict[str, Any] | None
    command: str | None  # that starts one replica
    cost_source: CostSource
    acceptance_source: str | None
    mean_tpot_ms_low: float  # a 90% interval
    mean_tpot_ms_high: float
    extrapolations: list[Note]
    validated: bool  # measured costs cover it, and a real server has checked the simulator for its method
    serve_command: str | None = None  # where it runs only in our engine, and that can serve it
    deployable: bool = True  # in the engine that was asked for
    gamma_by_batch: DraftLengths | None = None  # `gamma` is then its longest
    command_notes: list[Note] = Field(default_factory=list)  # what to do before the command starts

    @classmethod
    def of(cls, trial: Trial, plain: Resolved, search: Search, is_load_tested: bool = False) -> Self:
        """`plain` is the same replica without speculation. A load test has the likely acceptance."""
        option, (server, speculation, *_), load = trial.option, trial.option.scenario, search.load
        if is_load_tested:
            option, metrics = option.likely, _load_tested(trial, load.level)
        else:
            metrics = _scaled(trial.service.metrics, trial.replicas / trial.service.deployment.replicas)
        odds = (
            payoff(trial, plain, search, option, metrics.tokens_per_round) if trial.speculates else Payoff()
        )
        launch, is_ours = Launch.of(option, load.longest_request), server.is_own or not option.deployable
        caveats, (low, high) = (
            option.caveats_at(metrics.peak_batch, metrics.peak_step_tokens),
            option.time_factors,
        )
        return cls(
            **dict(odds),
            **server.model_dump(include={"tp", *ServerOptions.model_fields, *BatchOptions.model_fields}),
            **speculation.model_dump(include={"draft", "drafter", "draft_gpus", "gamma_by_batch"}),
            method=option.settings.method,
            gamma=option.settings.gamma,
            settings=(speculation.gamma_by_batch or option.settings).describe(),
            placement=("own" if speculation.draft_gpus else "shared") if speculation.drafter else None,
            gpu=server.gpu or UNNAMED_GPU,
            replicas=trial.replicas,
            gpus=trial.replicas * option.deployment.gpus,
            price_per_hour=round(trial.price, 9),
            meets_objective=trial.meets,
            margin=1 - trial.strain,
            latencies_ms=trial.latencies_ms,
            metrics=metrics,
            weight_gib=option.costs.cache.weight_gib,
            on_miss=speculation.on_miss if option.settings.schedule.has_lanes else None,
            runs_in=OWN_ENGINE if is_ours else server.engine_label,
            speculative_config=None
            if is_ours or server.runs_in != "vllm"
            else vllm.speculative_config(option),
            command=command_of(launch),
            command_notes=command_notes(launch),
            cost_source=option.costs.source,
            acceptance_source=option.accepted and option.accepted.source,
            mean_tpot_ms_low=low * metrics.tpot_ms.mean,
            mean_tpot_ms_high=high * metrics.tpot_ms.mean,
            extrapolations=caveats,
            validated=not caveats
            and ((option.deployable and speculation.is_serial) or metrics.peak_batch == 1),
            serve_command=shlex.join(own_engine.command(launch))
            if is_ours and own_engine_serves(option.scenario)
            else None,
            deployable=option.deployable,
        )


def _load_tested(trial: Trial, users: float) -> ServingMetrics:
    """The trial's metrics, with the means that `evaluate` gives for one replica's share of these users."""
    each, settled = ceil(users / trial.replicas), trial.service.metrics
    estimate = evaluate(trial.option.likely.changed(max_concurrency=each))
    throughput = estimate.results.output_throughput * users / each
    latencies = {
        f"{name}_ms": getattr(settled, f"{name}_ms").model_copy(
            update={"mean": fmean(one.mean_ms(name) for one in estimate.services)}
        )
        for name in trial.latencies_ms
    }
    others = {
        "tokens_per_round": estimate.mean("tokens_per_round"),
        "cost_per_million_tokens": trial.price / 3600 / throughput * 1e6,
    }
    return _scaled(settled, throughput / settled.output_throughput).model_copy(update=latencies | others)


def _scaled(metrics: ServingMetrics, factor: float) -> ServingMetrics:
    return metrics.model_copy(update={name: getattr(metrics, name) * factor for name in _RATES})
