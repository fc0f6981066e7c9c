"""One deployment of a plan, with its command. Every figure in it is simulated."""

import shlex
from math import ceil
from statistics import fmean
from typing import Any, Literal, Self

from pydantic import Field

from ...sim.costs.placement import Drafter
from ...sim.serving import DraftLengths, ServingMetrics
from ...sim.serving.deployment import OnMiss, Router
from ...sim.support.notes import Note
from ..estimate.costs import CostSource
from ..estimate.evaluation import evaluate
from ..estimate.resolved import Resolved
from ..launch import own_engine, vllm
from ..launch.flags import Launch
from ..launch.starting import command_notes, command_of, router_command
from ..options import OWN_ENGINE, BatchOptions, HostCacheOptions, ServerOptions
from ..scenario.engines import own_engine_serves
from .load import Load
from .payoff import Payoff, payoff
from .search import Search
from .trial import Trial, at_rate

UNNAMED_GPU = "measured device"


class Choice(Payoff, HostCacheOptions, BatchOptions, ServerOptions):
    """One deployment, and how it serves the load.

    The server's options are those of one replica that decodes, and its limits those of each of its ranks.
    """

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
    gpus: int  # of all pools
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
    dp_attention: int = 1  # the ranks of a replica
    router: Router = "least-loaded"
    router_command: str | None = None  # where a plain load balancer will not do
    prefill_replicas: int = 0
    prefill_tp: int | None = None
    prefill_ep: int | None = None
    prefill_dp_attention: int | None = None
    prefill_command: str | None = None  # that starts one of those
    # Of a batch job, with a 90% interval.
    completion_hours: float | None = None
    completion_hours_low: float | None = None
    completion_hours_high: float | None = None
    job_cost: float | None = None

    @classmethod
    def of(cls, trial: Trial, plain: Resolved, search: Search, is_load_tested: bool = False) -> Self:
        """`plain` is the same replica without speculation. A load test has the likely acceptance."""
        option, load = trial.option, search.load
        if is_load_tested and not option.prefill:
            option, metrics = option.likely, _load_tested(trial, load.level)
        else:
            metrics = trial.metrics(load)
        odds = (
            payoff(trial, plain, search, option, metrics.tokens_per_round) if trial.speculates else Payoff()
        )
        return cls.described(trial, option, metrics, odds, load)

    @classmethod
    def described(
        cls, trial: Trial, option: Resolved, metrics: ServingMetrics, odds: Payoff, load: Load
    ) -> Self:
        """`option` is the trial's, at the acceptance that gave these metrics."""
        (server, speculation, *_), pool = option.scenario, option.prefill
        layout, pool_launch = dict[str, Any](), Launch.of(pool, load.longest_request) if pool else None
        if pool:
            own = pool.scenario.server
            layout = {"prefill_tp": own.tp, "prefill_ep": own.ep, "prefill_dp_attention": own.ranks}
        launch = Launch.of(option.changed(**layout), load.longest_request)
        is_ours, launches = server.is_own or not option.deployable, filter(None, (pool_launch, launch))
        caveats, (low, high) = (
            option.caveats_at(metrics.peak_batch, metrics.peak_step_tokens),
            option.time_factors,
        )
        return cls(
            **dict(odds),
            **server.model_dump(include={"tp", *ServerOptions.model_fields, *BatchOptions.model_fields}),
            **speculation.model_dump(include={"draft", "drafter", "draft_gpus", "gamma_by_batch"}),
            **layout,
            dp_attention=server.ranks,
            cpu_cache_gib=(pool or option).scenario.server.cpu_cache_gib,
            router=option.deployment.router,
            router_command=router_command(launch),
            prefill_replicas=trial.prefill_replicas,
            prefill_command=command_of(pool_launch) if pool_launch else None,
            method=option.settings.method,
            gamma=option.settings.gamma,
            settings=(speculation.gamma_by_batch or option.settings).describe(),
            placement=("own" if speculation.draft_gpus else "shared") if speculation.drafter else None,
            gpu=server.gpu or UNNAMED_GPU,
            replicas=trial.replicas,
            gpus=trial.gpus,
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
            command_notes=list(dict.fromkeys(note for one in launches for note in command_notes(one))),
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
    rate = settled.request_throughput * throughput / settled.output_throughput
    others = {"tokens_per_round": estimate.mean("tokens_per_round")}
    return at_rate(settled, rate, trial.price).model_copy(update=latencies | others)
