"""Fit the serving simulator's costs to a few benchmark runs of one target on one set of GPUs.

The fit goes through the simulator itself, so queueing, preemption and scheduling are never mistaken for
costs. It finds factors on the roofline's terms. Each has a prior, which decides it where the runs do not, and
one common `unit` scales them all, so a slow run cannot be explained by any one term alone.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from ...sim.costs import roofline
from ...sim.costs.constants import Fit, Platform
from ...sim.costs.gpus import Gpu
from ...sim.costs.model_catalog import short_name
from ...sim.costs.placement import DEFAULT_MEMORY_UTILIZATION, Memory, memory
from ...sim.costs.steps import pass_time
from ...sim.serving import PassCost, PositionAcceptance, StepCosts
from ...sim.serving.position_acceptance import DEFAULT_SPREAD, Rates
from ...sim.support.errors import InputError
from ...sim.support.progress import Progress, silent
from ..readers.evidence import Evidence
from ..readers.statistics import BenchmarkRun, is_random_text
from . import own_engine
from .benchmarking import Behaviour, Results, set_spread, simulate_run, with_totals
from .catalogs import load_gpus
from .cost_factors import DEVIATIONS, DRAFT_DEVIATIONS, GUESS_DEVIATION, ROOFLINE_DEVIATION, scaled
from .logged_cache import cache_tokens
from .noisy_fit import best_point, loss
from .replica import Replica
from .vllm import with_batch_limits

# How far a good fit may miss each result, as a share of it. A p99 of a few dozen requests is mostly luck.
_TOLERANCES = Results(0.02, 0.015, 0.04, 0.05, 0.25)
# Of a run that gives only mean lengths, less is known: how they spread, and how its first burst was sent.
_LOOSE_TOLERANCES = Results(0.06, 0.05, 0.15, 1.0, 2.0)
_EFFORT = 600
_SEEDS_APART = 100  # a run's repeats take the seeds after its own
# The simulator is slightly chaotic, so slopes are taken over a wide step.
_SLOPE_STEP = 0.1
_ONE_LENGTH = 1.005  # the most that the runs' mean lengths may then differ by
# Typical of a dense model in bfloat16 and its draft. They stand in where the architectures are not at hand.
_TYPICAL_TARGET = PassCost(0.02, 8e-5, per_cached=8e-8, per_pair=2e-9, ramp=1e-3, ramp_tokens=16)
_TYPICAL_DRAFT_SHARE = PassCost(0.07, 0.04, per_cached=0.25, per_pair=0.1)
_UNLIKE = 3.5  # deviations of the common factor
# A few runs cannot tell those terms apart, and one odd run would bend them all. So they are held closer.
_FEW_RUNS, _FEW_RUNS_SHARE = 3, 0.3
# Otherwise these start where `vllm bench serve` has them on short prompts, which the public runs lack.
_KNEE, _RAMP_TOKENS, _FRONT_END_SECONDS = 2.0, 24.0, 0.01

# A parameter's name, and the draft or dataset that it belongs to.
Name = tuple[str, str]


class Prior(NamedTuple):
    median: float
    deviation: float  # of its logarithm


def draft_key(run: BenchmarkRun) -> str:
    return short_name(run.draft or run.method or "").lower()


@dataclass(frozen=True)
class Roofline:
    """The costs that the factors scale."""

    fit: Fit
    gpu: Gpu | None  # without a name, only an H100's ratios are used
    _costs: dict[tuple[Replica, bool], StepCosts] = field(default_factory=dict)

    def costs(self, replica: Replica, speculates: bool) -> StepCosts:
        if (replica, speculates) not in self._costs:
            costs = self._worked_out(replica, speculates)
            self._costs[replica, speculates] = own_engine.as_own(costs) if replica.is_own else costs
        return self._costs[replica, speculates]

    def platform(self, replica: Replica) -> Platform:
        return self.fit.platform(self.gpu or load_gpus()["H100"], replica.engine)

    def _worked_out(self, replica: Replica, speculates: bool) -> StepCosts:
        if replica.is_own and self.gpu is None:
            return own_engine.cpu_costs(replica, speculates)
        platform = self.platform(replica)
        if replica.is_at_hand and speculates == bool(replica.draft):
            return roofline.step_costs(replica.placement, platform, replica.is_async)
        c = platform.constants
        costs = StepCosts(_TYPICAL_TARGET, per_output=c.output_seconds, front_end=c.front_end_seconds)
        if replica.alone.is_at_hand:
            costs = roofline.step_costs(replica.alone.placement, platform, replica.is_async)
        if not speculates:
            return costs
        costs = roofline.with_draft(costs, None, c)._replace(
            contention=0.0 if replica.draft_gpus else 1.0,
            drafts_at_once=replica.drafter in ("dflash", "ngram"),
        )
        target, share = costs.target, _TYPICAL_DRAFT_SHARE
        draft = PassCost(
            share.weights * pass_time(target, 1, 0, 0),
            share.per_token * target.per_token,
            per_cached=share.per_cached * target.per_cached,
            per_pair=share.per_pair * target.per_pair,
        )
        return costs if replica.drafter == "ngram" else costs._replace(draft=draft)


@dataclass(frozen=True)
class Calibration:
    runs: Sequence[BenchmarkRun]  # with their totals
    values: Mapping[Name, float]
    rates: Mapping[str, Mapping[str | None, tuple[Rates, ...]]]  # by draft, and then by dataset
    roofline: Roofline
    replicas: Mapping[BenchmarkRun, tuple[Replica, Memory | None]]

    def replica_of(self, run: BenchmarkRun, wanted: Replica) -> Replica:
        """A run that does not give its tensor parallelism is taken to have the one that is wanted."""
        return self.replicas[run][0]._replace(tp=run.tp or wanted.tp)

    def costs(self, replica: Replica, draft: str | None = None) -> StepCosts:
        """`draft` is a `draft_key` of the runs. Another draft is corrected as the target is."""
        first = self.replicas[self.runs[0]][0]
        speculates = draft is not None or bool(replica.draft)
        if draft is not None:  # as it was fitted, even if only one of the two names it
            (measured, *_) = (self.replicas[run][0] for run in self.runs if run.k and draft_key(run) == draft)
            replica = replica._replace(draft=measured.draft, drafter=measured.drafter)
        replica = replica._replace(target=first.target, tp=replica.tp if self.runs[0].tp else first.tp)
        if replica.alone._replace(is_async=first.is_async) != first.alone and not replica.alone.is_at_hand:
            raise InputError(
                f"Settings other than those measured need the config of {first.target or 'the target'}. "
                "Give the path of its config.json as the target."
            )
        if (
            draft is None
            and speculates
            and first.alone.is_at_hand
            and not (replica.is_at_hand or replica.is_own)
        ):
            placement = replica.placement  # which asks the hub for the draft's config
            prior = roofline.step_costs(placement, self.roofline.platform(replica), replica.is_async)
        else:
            prior = self.roofline.costs(replica, speculates)

        def factor(name: str, owner: str | None = None) -> float:
            return self.values.get((name, "") if owner is None else (f"draft_{name}", owner), 1.0)

        return scaled(prior, factor, partial(factor, owner=draft))

    def acceptance(self, draft: str, dataset: str | None) -> PositionAcceptance:
        """On a dataset that the draft was not measured on, all its rates on real text count."""
        by_dataset = self.rates[draft]
        rates = by_dataset.get(dataset) or self.on_real_text(draft) or tuple(chain(*by_dataset.values()))
        return _acceptance(rates, self.values["spread", draft])

    def on_real_text(self, draft: str) -> tuple[Rates, ...]:
        return tuple(chain(*(rates for name, rates in self.rates[draft].items() if not is_random_text(name))))

    def lengths(self, dataset: str | None) -> tuple[float, float]:
        """The answers' `output_spread` and `limited_share`. An unknown dataset takes another's."""
        datasets = [run.dataset or "" for run in self.runs]
        owner = dataset if dataset in datasets else datasets[0]
        odds = self.values.get(("limited_odds", owner), 0.0)
        return self.values.get(("output_spread", owner), 0.0), odds / (1 + odds)

    @property
    def errors(self) -> np.ndarray:
        """[runs, results]: relative, on the runs that it was fitted to. A result that a run lacks is NaN."""
        return self.errors_with(0)

    def errors_with(self, seed: int) -> np.ndarray:
        return np.array([self._simulated(run, seed) for run in self.runs]) / _measured(self.runs) - 1

    def _simulated(self, run: BenchmarkRun, seed: int) -> Results:
        (replica, room), draft = self.replicas[run], draft_key(run) if run.k else None
        acceptance = None if draft is None else self.acceptance(draft, run.dataset)
        behaviour = Behaviour(self.costs(replica, draft), acceptance, *self.lengths(run.dataset))
        tokens = cache_tokens(run, replica.target, replica.tp)
        if room:
            behaviour = behaviour._replace(cache_shape=room.shape, lane_share=room.lane_share)
            if self.roofline.gpu and run.tp and not run.other_parallelism:
                tokens = tokens or room.kv_cache_tokens
        run = run.model_copy(update={"kv_cache_tokens": tokens})
        return _simulated(with_batch_limits(run, self.roofline.gpu), behaviour, seed)


def calibrate(
    runs: Sequence[BenchmarkRun],
    evidence: Evidence,
    fit: Fit,
    gpu: Gpu | None = None,
    progress: Progress = silent,
) -> Calibration:
    """The runs share a target, its precision, an engine and its GPUs. `gpu` is their data sheet."""
    for run in runs:
        has_totals = run.requests and run.total_input_tokens and run.total_output_tokens
        if not (has_totals or (run.input_tokens and run.output_tokens)):
            raise InputError(
                "A measured run needs input_tokens and output_tokens, or else requests, total_input_tokens "
                "and total_output_tokens."
            )
        if not (run.output_throughput or run.mean_tpot_ms):
            raise InputError("A measured run needs its output_throughput or its mean_tpot_ms.")
    # The order of a file's rows must not change the fit.
    runs = sorted(runs, key=lambda run: run.model_dump_json())
    tolerances = np.array([_LOOSE_TOLERANCES if run.output_tokens else _TOLERANCES for run in runs])
    runs = list(map(with_totals, runs))
    rates = {
        key: {run.dataset: _rates(run, runs, evidence) for run in runs if run.k and draft_key(run) == key}
        for key in dict.fromkeys(draft_key(run) for run in runs if run.k)
    }
    replicas = {run: _with_memory(Replica.of(run, bool(run.k), runs[0].target), gpu) for run in runs}
    prior = Roofline(fit, gpu)

    def build(values: Mapping[Name, float]) -> Calibration:
        return Calibration(runs, values, rates, prior, replicas)

    def fitted(trusts_roofline: bool) -> Calibration:
        priors = _priors(build({}), trusts_roofline)
        lengths = {"output_spread": Prior(0.5, 0.5), "limited_odds": Prior(0.3, 1.0)}
        unset = [run for run in runs if set_spread(run) is None]
        guesses = [
            priors | {(name, run.dataset or ""): one for run in unset for name, one in lengths.items()}
        ]
        # Answers of one length finish in waves, which no spread of lengths comes near. So both are tried.
        if unset and _may_have_one_length(unset):
            guesses.append(priors)
        return min((_fit(build, one, tolerances, progress) for one in guesses), key=lambda found: found[0])[1]

    is_known = bool(gpu and runs[0].tp and replicas[runs[0]][0].alone.is_at_hand)
    found = fitted(is_known)
    # A server that is unlike the public ones, such as one without CUDA graphs, is fitted to its runs alone.
    if is_known and abs(np.log(found.values["unit", ""])) > _UNLIKE * ROOFLINE_DEVIATION:
        found = fitted(False)
    _simulated.cache_clear()
    _acceptance.cache_clear()
    return found


def _with_memory(replica: Replica, gpu: Gpu | None) -> tuple[Replica, Memory | None]:
    usable = DEFAULT_MEMORY_UTILIZATION * gpu.memory_gib if gpu else 1.0
    return replica, memory(replica.placement, usable) if replica.is_at_hand else None


def _may_have_one_length(runs: Sequence[BenchmarkRun]) -> bool:
    means = defaultdict(list)
    for run in runs:
        means[run.dataset].append((run.total_output_tokens or 0) / (run.requests or 1))
    return all(
        max(group) <= _ONE_LENGTH * min(group) if len(group) > 1 else group[0].is_integer()
        for group in means.values()
    )


def _fit(
    build: Callable[[dict[Name, float]], Calibration],
    priors: Mapping[Name, Prior],
    tolerances: np.ndarray,
    progress: Progress,
) -> tuple[float, Calibration]:
    """The loss, and the calibration that has it."""
    medians, deviations = np.array(list(priors.values())).T

    def at(point: np.ndarray) -> Calibration:
        return build(dict(zip(priors, (medians * np.exp(deviations * point)).tolist(), strict=True)))

    def residuals(point: np.ndarray, seed: int) -> np.ndarray:
        misses = np.log(np.maximum(1 + at(point).errors_with(seed), np.finfo(float).eps)) / tolerances
        return np.append(np.nan_to_num(misses), point)

    point = best_point(residuals, _SLOPE_STEP / deviations, progress)
    return loss(residuals(point, 0)), at(point)


def _priors(unfitted: Calibration, trusts_roofline: bool) -> dict[Name, Prior]:
    runs, rates = unfitted.runs, unfitted.rates

    def slowness(run: BenchmarkRun) -> float:
        """Roughly, a run's round ÷ the roofline's at batch 1."""
        seconds = (run.mean_tpot_ms or 0) / 1000 or (run.max_concurrency or 1) / (run.output_throughput or 1)
        costs = unfitted.roofline.costs(unfitted.replicas[run][0], bool(run.k))
        if run.k:
            seconds *= _acceptance(rates[draft_key(run)][run.dataset], 0.0).tokens_per_round(run.k)
        steps = 1 if costs.drafts_at_once else run.k
        return seconds / (pass_time(costs.target, 1, 0, 0) + steps * pass_time(costs.draft, 1, 0, 0))

    first = unfitted.replicas[runs[0]][0].alone
    unit = Prior(1.0, ROOFLINE_DEVIATION)
    if not trusts_roofline:
        unit = Prior(min(map(slowness, [run for run in runs if not run.k] or runs)), GUESS_DEVIATION)
    target = unfitted.roofline.costs(first, False).target
    share = _FEW_RUNS_SHARE if len(runs) <= _FEW_RUNS and trusts_roofline else 1.0
    priors = {("unit", ""): unit} | {
        (name, ""): Prior(1.0, deviation * (share if name != "front_end" else 1))
        for name, deviation in DEVIATIONS.items()
        if name not in ("experts", "eager") or getattr(target, name)
    }
    if share == 1:
        usual = {"knee": _KNEE / target.knee, "ramp_tokens": _RAMP_TOKENS / target.ramp_tokens}
        usual["front_end"] = _FRONT_END_SECONDS / unfitted.roofline.costs(first, False).front_end
        priors |= {(name, ""): Prior(median, DEVIATIONS[name]) for name, median in usual.items()}
    for draft in rates:
        priors |= {(f"draft_{name}", draft): Prior(1.0, one) for name, one in DRAFT_DEVIATIONS.items()}
        priors["spread", draft] = Prior(DEFAULT_SPREAD, 0.55)
    return priors


def _rates(first: BenchmarkRun, runs: Sequence[BenchmarkRun], evidence: Evidence) -> tuple[Rates, ...]:
    own = [
        run for run in runs if run.k and (draft_key(run), run.dataset) == (draft_key(first), first.dataset)
    ]
    # Under a table of lengths, a log tells of more positions than a run does.
    observed = [
        one for run in own if not run.gamma_by_batch and (one := run.observed)
    ] or evidence.acceptance_of(first.target, first.draft, is_random_text(first.dataset))
    # Runs share many of their prompts, so a longer run counts for less than its length.
    rates = [one.rates._replace(weight=one.rounds**0.5) for one in observed]
    rates = rates or [
        Rates(tuple(run.alpha ** np.arange(1, run.k + 1))) for run in own if run.alpha is not None
    ]
    answered = evidence.answered_by(first.target, first.draft)
    rates = rates or [Rates(tally.position_rates) for one in answered for tally in one.by_gamma]
    if not rates:
        raise InputError(
            f"No measured run of {first.draft or 'the draft'} says how much was accepted. "
            "Add per_position_pct, acceptance_length or alpha, or add the server's log."
        )
    return tuple(rates)


def _measured(runs: Sequence[BenchmarkRun]) -> np.ndarray:
    return np.array([[getattr(run, name) for name in Results._fields] for run in runs], float)


# A change to one draft's parameter leaves the other runs as they were.
@cache
def _simulated(run: BenchmarkRun, behaviour: Behaviour, seed: int) -> Results:
    return simulate_run(run, behaviour, _EFFORT, _SEEDS_APART * seed)


@cache
def _acceptance(rates: tuple[Rates, ...], spread: float) -> PositionAcceptance:
    return PositionAcceptance.of_rates(rates, spread)
