"""One benchmark run's results, from the best evidence that there is, with a 90% interval."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...sim.costs.constants import ENGINE_NAMES, Fit, shipped_fit
from ...sim.costs.gpus import Gpu
from ...sim.costs.model_catalog import short_name
from ...sim.costs.placement import DEFAULT_MEMORY_UTILIZATION
from ...sim.costs.steps import pass_time
from ...sim.methods.settings import Settings
from ...sim.methods.table import BUILT_IN
from ...sim.serving import PositionAcceptance, Service, Traffic
from ...sim.serving.position_acceptance import Rates
from ...sim.support.errors import InputError
from ..readers.evidence import Evidence
from ..readers.observed import Observed
from ..readers.statistics import LOOK_UP, OWN_ENGINE, SSD, BenchmarkRun, is_random_text
from ..replicas import own_engine, vllm
from ..replicas.acceptance import Accepted, known_acceptance, of_answers, of_logs
from ..replicas.benchmarking import DATASET_SPREAD, Behaviour, Results, results_of, services_of, with_totals
from ..replicas.calibration import Calibration, draft_key
from ..replicas.catalogs import architecture_at_hand, find_gpu, gpu_name, load_architecture, load_gpus
from ..replicas.intervals import time_factors
from ..replicas.logged_cache import cache_tokens, unused_caches
from ..replicas.measured import Calibrations
from ..replicas.pricing import (
    NO_MEMORY,
    Priced,
    batch_of,
    by_calibration,
    by_roofline,
    mean_context,
    measured_draft,
)
from ..replicas.replica import DRAFTER_NAMES, Replica
from .load import ASSUMED_INPUT_TOKENS, ASSUMED_OUTPUT_TOKENS

_EFFORT = 1500
_TPS = (1, 2, 4, 8, 16)
_FULLEST = 0.98  # of a GPU's memory, for a model that the usual share cannot hold
_FULL = f"it fits only if the server may use {_FULLEST:.0%} of each GPU's memory"
_LEAST_CACHE = 4096  # tokens, with fewer of which nobody would serve
_INHERITED = ("async_sched", "max_num_seqs", "max_num_batched_tokens", "method", "draft_gpus")
_SET_UP = ("tp", "engine", "quantization", "kv_dtype", "ep")
# A row repeats a measured run if the first of these are equal, and the others are too or are left out.
_LOAD: tuple[str, ...] = (
    "our_method",
    "k",
    "alpha",
    "max_concurrency",
    "request_rate",
    "burstiness",
    "requests",
)
_LOAD += (
    "total_input_tokens",
    "total_output_tokens",
    "lanes",
    "on_miss",
    "verified_tokens",
    "gamma_by_batch",
)
_IF_GIVEN = (
    "dataset",
    "async_sched",
    "max_num_seqs",
    "max_num_batched_tokens",
    "draft_gpus",
)


class Estimate(NamedTuple):
    results: Results
    source: str
    extrapolations: list[str]
    time_factors: tuple[float, float] = (1.0, 1.0)  # the ends of a 90% interval ÷ a time
    # These are None for a run that was measured.
    run: BenchmarkRun | None = None  # as it was simulated
    services: list[Service] | None = None
    accepted: Accepted | None = None
    speedup_factors: tuple[float, float] = (1.0, 1.0)  # as `time_factors`, for a time ÷ that without a draft

    @property
    def memory_utilization(self) -> float:
        return _FULLEST if _FULL in self.extrapolations else DEFAULT_MEMORY_UTILIZATION

    @property
    def tokens_per_round(self) -> float | None:
        return (
            float(np.mean([one.metrics.tokens_per_round for one in self.services])) if self.services else None
        )

    @property
    def latency_ratio(self) -> float | None:
        """c: the target's pass ÷ the drafting of one token, for one request."""
        if not (self.services and self.run and self.run.k):
            return None
        costs, context = self.services[0].deployment.costs, mean_context(self.run)
        target, draft = (pass_time(one, 1, context, 0) for one in (costs.target, costs.draft))
        return target / draft * (self.run.k if costs.drafts_at_once else 1)

    @property
    def joules_per_token(self) -> float | None:
        """The mean watts ÷ the throughput that is reported, which may leave out the run's stragglers."""
        watts = [one.metrics.joules_per_token * one.metrics.output_throughput for one in self.services or ()]
        return float(np.mean(watts)) / self.results.output_throughput if any(watts) else None


class Estimator:
    def __init__(
        self,
        evidence: Evidence,
        gpu: str | None = None,
        seed: int = 0,
        task: str | None = None,
        fit: Fit | None = None,
    ) -> None:
        """`gpu` is that of the runs that name none, and `task` chooses among published acceptance."""
        self.gpus, self.fit = load_gpus(notes=evidence.notes), fit or shipped_fit()
        self.evidence, self.calibrations = evidence, Calibrations(evidence, self.gpus, self.fit)
        self.gpu, self.seed, self.task = gpu and gpu_name(gpu, self.gpus), seed, task
        self._notes: dict[str, None] = {}

    @property
    def notes(self) -> list[str]:
        return [*self._notes, *self.calibrations.notes()]

    def estimate(
        self,
        run: BenchmarkRun,
        length: Callable[[], float | None] = lambda: None,
        settings: Settings | None = None,
        effort: int = _EFFORT,
    ) -> Estimate:
        """`length` gives the run's own tokens a round. It is asked only where no file tells the acceptance.

        With `settings`, which say more than a row can, even a measured run is simulated.
        """
        row, run = run, self.evidence.completed(run)
        name, reasons = run.gpu or self.gpu, list[str]()
        gpu = self.gpus.get(find_gpu(name or "", self.gpus) or "")
        key, lengths = None, (DATASET_SPREAD, 0.0)
        if calibration := self.calibrations.nearest(run.model_copy(update={"gpu": name})):
            run, key = _as_measured(run, calibration)
            priced = by_calibration(calibration, _replica(run), key, gpu, DEFAULT_MEMORY_UTILIZATION)
            lengths = calibration.lengths(run.dataset)
        elif gpu and name and run.target:
            run, priced = self._by_roofline(run, name, gpu)
        else:
            raise InputError(
                f"No measured run has the target {run.target or '(none named)'} on this GPU. Measure it, "
                f"or for an estimate name the target and one of the GPUs {', '.join(self.gpus)}."
            )
        if not (kv_cache_tokens := self._told_cache(run, row) or priced.cache.tokens):
            raise InputError(f"The weights do not fit on {run.tp or 1} of these GPUs.")
        replica, accepted = _replica(run), None
        if (
            run.k
            and run.alpha is None
            and (answered := of_answers(self.evidence, replica.target, replica.draft))
        ):
            accepted = answered
        elif (
            calibration
            and key is not None
            and run.alpha is None
            and (
                # A row of a table is one more run of the measured benchmark, unless it names other text.
                calibration.on_real_text(key) or is_random_text(run.dataset) or not (settings or run.dataset)
            )
        ):
            accepted = Accepted(calibration.acceptance(key, run.dataset), "fitted to the imported runs")
            if not (calibration.on_real_text(key) or run.dataset):
                reasons.append("the runs measured the acceptance only on random text")
        elif run.k:
            accepted = self._accepted(run, replica, length)
            reasons += [f"acceptance is {accepted.source}"] * accepted.is_typical
        traffic = self._trace_for(run)
        run = self._with_counts(run, calibration, traffic).model_copy(
            update={"kv_cache_tokens": kv_cache_tokens}
        )
        if calibration and not (traffic or settings) and (measured := _measurement(run, calibration)):
            return Estimate(measured, "measured", [])

        behaviour = Behaviour(priced.costs, accepted and accepted.acceptance, *lengths)._replace(
            cache_shape=priced.cache.shape,
            lane_share=priced.cache.lane_share,
            platform=self.fit.platform(gpu, replica.engine) if gpu else None,
            settings=settings,
            proposed_share=accepted and accepted.proposed_share,
        )
        services = services_of(vllm.with_batch_limits(run, gpu), behaviour, effort, self.seed, traffic)
        results = results_of(run, services)
        reasons += _beyond(run, results, priced, calibration)
        if model := architecture_at_hand(run.target):
            self._note(*(f"For {short_name(replica.target)}, {one}." for one in model.simplifications))
        doubt = accepted.doubt(run.k) if accepted else (1.0, 1.0)
        of_speedup = time_factors(priced.basis if priced.source == "calibration" else "speedup", doubt)
        factors = time_factors(priced.basis, doubt)
        return Estimate(results, priced.source, reasons, factors, run, services, accepted, of_speedup)

    def _note(self, *notes: str) -> None:
        self._notes |= dict.fromkeys(notes)

    def _told_cache(self, run: BenchmarkRun, row: BenchmarkRun) -> int | None:
        """`run` is `row` with what the logs add. The row's own tokens are in the simulator's unit already."""
        target, tp = run.target or "", run.ep or 1
        if row.kv_cache_gib:
            if tokens := cache_tokens(run.model_copy(update={"kv_cache_tokens": None}), target, tp):
                return tokens
            raise InputError("kv_cache_gib needs the target's config.json. Or else give kv_cache_tokens.")
        if row.kv_cache_tokens:
            return row.kv_cache_tokens
        self._note(*unused_caches((one for _, one in self.evidence.setups), target))
        return cache_tokens(run, target, tp)

    def _by_roofline(self, run: BenchmarkRun, name: str, gpu: Gpu) -> tuple[BenchmarkRun, Priced]:
        if run.k and not _replica(run).draft:
            raise InputError(
                "Name the row's draft, or give a drafter such as mtp, eagle3 or ngram as its method."
            )
        replica = _replica(run)
        platform = self.fit.platform(gpu, replica.engine)
        if run.async_sched is None and replica.engine == "vllm":
            run = run.model_copy(update={"async_sched": vllm.runs_async(replica.drafter)})

        def priced_at(tp: int, utilization: float = DEFAULT_MEMORY_UTILIZATION) -> Priced:
            return by_roofline(_replica(run)._replace(tp=tp), platform, utilization)

        if run.tp is None:
            target = load_architecture(replica.target)
            even = [
                tp for tp in _TPS if tp % replica.ep == 0 and tp <= gpu.max_tp and vllm.splits(target, tp)
            ]
            even = even or [replica.ep]
            tp = next((tp for tp in even if priced_at(tp).cache.tokens >= _LEAST_CACHE), even[-1])
            run = run.model_copy(update={"tp": tp})
            self._note(*[f"{run.target} is put on {tp} × {name}, the fewest that hold it."] * (tp > 1))
        priced = priced_at(run.tp or 1)
        if priced.cache.tokens < _LEAST_CACHE and not (run.kv_cache_tokens or run.kv_cache_gib):
            priced = priced_at(run.tp or 1, _FULLEST)
            priced = priced._replace(extrapolations=(*priced.extrapolations, _FULL))
        return run, priced

    def _accepted(self, run: BenchmarkRun, replica: Replica, length: Callable[[], float | None]) -> Accepted:
        if run.alpha is not None:
            # For a serial method α stands for its tokens a round, which a spread of α must then keep.
            rates = Rates(tuple(run.alpha ** np.arange(1, run.k + 1)))
            is_serial = BUILT_IN[run.our_method].in_vllm
            given = (
                PositionAcceptance.of_rates([rates]) if is_serial else PositionAcceptance.of_alpha(run.alpha)
            )
            return Accepted(given, f"α = {run.alpha:g}, as given")
        if logged := of_logs(self.evidence, replica.target, replica.draft, replica.drafter):
            return logged
        if tokens := length():
            rates = Observed.of(run.k, tokens, 1.0, (), None).rates
            return Accepted(PositionAcceptance.of_rates([rates]), f"{tokens:g} tokens a round, as given")
        accepted = known_acceptance(replica.target, replica.drafter, replica.draft, self.task or run.dataset)
        self._note(accepted.note(replica.target, replica.drafter))
        return accepted

    def _trace_for(self, run: BenchmarkRun) -> Traffic | None:
        trace = self.evidence.trace
        if trace is None or any(
            (run.total_input_tokens, run.total_output_tokens, run.input_tokens, run.output_tokens)
        ):
            return None
        traffic = trace.traffic.first(run.requests or trace.requests)
        if run.prefix_hit_rate is not None:
            traffic = traffic.with_hit_rate(run.prefix_hit_rate)
        return replace(traffic.at_rate(run.request_rate), max_concurrency=run.max_concurrency)

    def _with_counts(
        self, run: BenchmarkRun, calibration: Calibration | None, traffic: Traffic | None
    ) -> BenchmarkRun:
        """Counts that a row leaves out come from the trace, or from the measured runs of its dataset."""
        names = ("requests", "total_input_tokens", "total_output_tokens")
        if traffic is not None:
            counts = len(traffic), int(traffic.input_tokens.sum()), int(traffic.output_tokens.sum())
            return run.model_copy(update=dict(zip(names, counts, strict=True)))
        if not run.requests and (run.total_input_tokens or run.total_output_tokens):
            raise InputError("Token totals need the number of requests.")
        if calibration:
            runs = [one for one in calibration.runs if one.dataset == run.dataset] or calibration.runs
            requests, inputs, outputs = (sum(getattr(one, name) for one in runs) for name in names)
            return with_totals(run, inputs / requests, outputs / requests)
        given = with_totals(run)
        if not (given.total_input_tokens and given.total_output_tokens):
            self._note(
                f"Where no length is given, a prompt is assumed to have {ASSUMED_INPUT_TOKENS} tokens, and "
                f"an answer {ASSUMED_OUTPUT_TOKENS}."
            )
        return with_totals(run, ASSUMED_INPUT_TOKENS, ASSUMED_OUTPUT_TOKENS)


def _replica(run: BenchmarkRun) -> Replica:
    replica = Replica.of(run, bool(run.k))
    if replica.drafter != "model" and (replica.draft_gpus or not BUILT_IN[run.our_method].in_vllm):
        raise InputError(
            f"With {DRAFTER_NAMES[replica.drafter]}, drafting waits for the target's pass. It runs on the "
            "target's GPUs, and as sps. Other methods and draft_gpus need a draft model."
        )
    return replica._replace(draft_gpus=1) if run.method == SSD and run.draft_gpus is None else replica


def _as_measured(run: BenchmarkRun, calibration: Calibration) -> tuple[BenchmarkRun, str | None]:
    """The run, with what it leaves out as in the measured ones, and its draft's key among those."""
    first, key = calibration.runs[0], None
    if run.k:
        names_drafter = Replica.of(run, True).drafter != "model"
        key = draft_key(run) if not run.draft and draft_key(run) in calibration.rates else None
        if key is None and not run.draft and names_drafter:
            kin = (one for one in calibration.runs if one.k and one.method == run.method)
            key = next(map(draft_key, kin), None)
        elif key is None:
            if not run.draft and len(calibration.rates) != 1:
                raise InputError("Name the row's draft: the measured runs have none, or several.")
            key = measured_draft(calibration, run.draft)
    known = {name: getattr(first, name) for name in ("target", *_SET_UP)}
    alike = next((one for one in calibration.runs if (draft_key(one) if one.k else None) == key), None)
    if alike and bool(alike.k) == bool(run.k):
        known |= {name: getattr(alike, name) for name in _INHERITED}
        known |= {"draft": alike.draft} if alike.draft == LOOK_UP else {}
    if any(one.prefix_hit_rate for one in calibration.runs):
        known["prefix_hit_rate"] = (alike or first).prefix_hit_rate
    update = {name: value for name, value in known.items() if getattr(run, name) is None}
    return run.model_copy(update=update), key


def _beyond(
    run: BenchmarkRun, results: Results, priced: Priced, calibration: Calibration | None
) -> list[str]:
    """Why the estimate goes past its evidence."""
    reasons = [
        one for one in priced.extrapolations if one != NO_MEMORY or run.kv_cache_tokens == priced.cache.tokens
    ]
    batch = batch_of(run, results.output_throughput, results.mean_tpot_ms)
    reasons += priced.reach.exceeded_by(batch, 0, mean_context(run), run.k)
    if not BUILT_IN[run.our_method].in_vllm:
        reasons.append(f"{run.our_method} is {own_engine.unvalidated_caveat()}")
    if not calibration and run.engine not in (None, OWN_ENGINE, *ENGINE_NAMES):
        reasons.append(f"no public run has the engine {run.engine}, so vLLM stands in")
    if (
        calibration
        and run.dataset
        and run.dataset not in {one.dataset or run.dataset for one in calibration.runs}
    ):
        reasons.append("no run measured this dataset")
    return reasons


def _measurement(run: BenchmarkRun, calibration: Calibration) -> Results | None:
    """The results of a run that was measured, which no model knows better."""
    repeated = [
        one
        for one in calibration.runs
        if all(getattr(run, name) == getattr(one, name) for name in _LOAD)
        and (run.prefix_hit_rate or 0) == (one.prefix_hit_rate or 0)
        and all(getattr(run, name) in (None, getattr(one, name)) for name in (*_SET_UP, *_IF_GIVEN))
        and cache_tokens(one, one.target or "", one.ep or 1) == run.kv_cache_tokens
        and (not run.k or draft_key(run) == draft_key(one))
    ]
    if not repeated or not all(getattr(one, name) for one in repeated for name in Results._fields):
        return None
    return Results(*(float(np.mean([getattr(one, name) for one in repeated])) for name in Results._fields))
