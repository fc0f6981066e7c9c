"""Fit the serving simulator's costs to a few benchmark runs of one target on one set of GPUs.

The fit goes through the simulator itself, so queueing, preemption and scheduling are never mistaken for
costs. It finds factors on the roofline's terms. Each has a prior, which decides it where the runs do not, and
one common `unit` scales them all, so a slow run cannot be explained by any one term alone.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from ...sim.costs.constants import Fit
from ...sim.costs.gpus import Gpu
from ...sim.costs.model_catalog import short_name
from ...sim.costs.steps import pass_time
from ...sim.serving import PositionAcceptance, StepCosts
from ...sim.serving.position_acceptance import DEFAULT_SPREAD, Rates
from ...sim.support.errors import InputError
from ...sim.support.progress import Progress, silent
from ..readers.evidence import Evidence
from ..readers.names import same_model
from ..readers.observed import Observed, of_chains, of_trees
from ..readers.statistics import BenchmarkRun, is_random_text
from ..scenario.catalogs import load_gpus
from ..scenario.copies import copy_costs
from ..scenario.engines import require_ranks, with_defaults
from ..scenario.memory import estimated_cache
from ..scenario.rows import scenario_of_run
from ..scenario.scenario import Scenario, Speculation, Workload
from ..scenario.simulation import (
    UNLIMITED_CACHE,
    AnswerLengths,
    KvCache,
    Results,
    deployment_of,
    has_dataset_lengths,
    joined,
    load_test,
    results_of,
    shape_of,
)
from .acceptance import geometric
from .cost_factors import DEVIATIONS, DRAFT_DEVIATIONS, GUESS_DEVIATION, ROOFLINE_DEVIATION, scaled
from .logged_cache import cache_tokens
from .noisy_fit import best_point, loss
from .priors import costs_at_hand, cpu_costs, roofline_costs
from .trees import is_fitted, shipped_tree_fit

# How far a good fit may miss each result, as a share of it. A p99 of a few dozen requests is mostly luck.
_TOLERANCES = Results(0.02, 0.015, 0.04, 0.05, 0.25)
# Of a run that gives only mean lengths, less is known: how they spread, and how its first burst was sent.
_LOOSE_TOLERANCES = Results(0.06, 0.05, 0.15, 1.0, 2.0)
_EFFORT = 600
_SEEDS_APART = 100  # a run's repeats take the seeds after its own
# The simulator is slightly chaotic, so slopes are taken over a wide step.
_SLOPE_STEP = 0.1
_ONE_LENGTH = 1.005  # the most that the runs' mean lengths may then differ by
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


class _Measured(NamedTuple):
    scenario: Scenario
    prior: StepCosts
    cache: KvCache
    prefill: "_Measured | None" = None  # a separate pool


@dataclass(frozen=True, eq=False)
class Calibration:
    runs: Sequence[BenchmarkRun]
    measured: Mapping[BenchmarkRun, _Measured]
    values: Mapping[Name, float]
    rates: Mapping[str, Mapping[str | None, tuple[Rates, ...]]]  # by draft, and then by dataset
    fit: Fit
    gpu: Gpu | None

    def scenario_of(self, run: BenchmarkRun) -> Scenario:
        return self.measured[run].scenario

    def runs_with(self, draft: str | None) -> list[BenchmarkRun]:
        """Those of a `draft_key`, or for None those without speculation."""
        return [run for run in self.runs if (draft_key(run) if run.k else None) == draft]

    def key_of(self, wanted: Speculation) -> str | None:
        """The `draft_key` of this draft, if it was measured. A kind of head stands for any of that kind."""
        drafts = {key: self.scenario_of(self.runs_with(key)[0]).speculation for key in self.rates}
        if wanted.draft is None:
            keys = [key for key, one in drafts.items() if one.draft is None] or list(drafts)
            if len(keys) != 1:
                raise InputError("Name the row's draft: the measured runs have none, or several.")
            return keys[0]
        keys = [key for key, one in drafts.items() if one.draft and same_model(one.draft, wanted.draft)]
        keys += [
            key
            for key, one in drafts.items()
            if one.draft is None
            or (one.drafter == wanted.drafter and one.drafter in (one.draft, wanted.draft))
        ]
        return next(iter(keys), None)

    def costs(self, scenario: Scenario, draft: str | None) -> StepCosts:
        """`draft` is its `key_of`. A draft that was not measured is corrected as the target is."""
        first = self.scenario_of(self.runs[0]).server
        if draft is not None:  # as it was fitted, even if only one of the two names it
            measured = self.scenario_of(self.runs_with(draft)[0]).speculation
            scenario = scenario.changed(draft=measured.draft, drafter=measured.drafter)
        scenario = scenario.changed(
            target=first.target, tp=scenario.server.tp if self.runs[0].tp else first.tp
        )
        is_known = scenario.alone.is_at_hand
        if scenario.server.set_up != first.set_up and not is_known:
            raise InputError(
                f"Settings other than those measured need the config of {first.target or 'the target'}. "
                "Give the path of its config.json as the target."
            )
        prior = _prior(scenario, self.fit, self.gpu, asks_hub=draft is None and is_known and not first.is_own)
        return self._scaled(prior, draft)

    def acceptance(self, draft: str, dataset: str | None) -> PositionAcceptance:
        """On a dataset that the draft was not measured on, all its rates on real text count."""
        by_dataset = self.rates[draft]
        rates = by_dataset.get(dataset) or self.on_real_text(draft) or tuple(chain(*by_dataset.values()))
        return _acceptance(rates, self.values["spread", draft])

    def trees(self, draft: str, dataset: str | None) -> tuple[Observed, ...]:
        """Among the runs that `acceptance` rests on."""
        runs = self.runs_with(draft)
        runs = [one for one in runs if one.dataset == dataset] or [
            one for one in runs if not (self.on_real_text(draft) and is_random_text(one.dataset))
        ]
        return of_trees([observed for run in runs if (observed := run.observed)])

    def on_real_text(self, draft: str) -> tuple[Rates, ...]:
        return tuple(chain(*(rates for name, rates in self.rates[draft].items() if not is_random_text(name))))

    def lengths(self, dataset: str | None) -> AnswerLengths:
        """An unknown dataset takes another's."""
        datasets = [run.dataset or "" for run in self.runs]
        owner = dataset if dataset in datasets else datasets[0]
        odds = self.values.get(("limited_odds", owner), 0.0)
        return AnswerLengths(self.values.get(("output_spread", owner), 0.0), odds / (1 + odds))

    def errors(self, seed: int = 0) -> np.ndarray:
        """[runs, results]: relative, on the runs that it was fitted to. A result that a run lacks is NaN."""
        measured = [[getattr(run, name) for name in Results._fields] for run in self.runs]
        return np.array([self._simulated(run, seed) for run in self.runs]) / np.array(measured, float) - 1

    def _scaled(self, prior: StepCosts, draft: str | None) -> StepCosts:
        def factor(name: str, owner: str | None = None) -> float:
            return self.values.get((name, "") if owner is None else (f"draft_{name}", owner), 1.0)

        return scaled(prior, factor, partial(factor, owner=draft))

    def _simulated(self, run: BenchmarkRun, seed: int) -> Results:
        measured, draft = self.measured[run], draft_key(run) if run.k else None
        acceptance = None if draft is None else self.acceptance(draft, run.dataset)
        if acceptance and run.tree and (observed := run.observed):
            acceptance = _acceptance((observed.rates,), acceptance.spread)
        pools = tuple(
            _Measured(
                one.scenario._replace(seed=_SEEDS_APART * seed), self._scaled(one.prior, draft), one.cache
            )
            for one in (measured, measured.prefill)
            if one
        )
        return _simulated(pools, self.gpu, acceptance, self.lengths(run.dataset))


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
    runs = sorted(runs, key=lambda run: (str(run.method), str(run.draft), run.model_dump_json()))
    measured = {run: _as_measured(run, fit, gpu) for run in runs}
    tolerances = np.array([_LOOSE_TOLERANCES if run.output_tokens else _TOLERANCES for run in runs])
    rates = {
        key: {run.dataset: _rates(run, runs, evidence) for run in runs if run.k and draft_key(run) == key}
        for key in dict.fromkeys(draft_key(run) for run in runs if run.k)
    }

    def build(values: Mapping[Name, float]) -> Calibration:
        return Calibration(runs, measured, values, rates, fit, gpu)

    def fitted(trusts_roofline: bool) -> Calibration:
        priors = _priors(build({}), trusts_roofline)
        lengths = {"output_spread": Prior(0.5, 0.5), "limited_odds": Prior(0.3, 1.0)}
        unset = list(filter(has_dataset_lengths, (measured[run].scenario.workload for run in runs)))
        guesses = [priors | {(name, load.task or ""): one for load in unset for name, one in lengths.items()}]
        # Answers of one length finish in waves, which no spread of lengths comes near. So both are tried.
        if unset and _may_have_one_length(unset):
            guesses.append(priors)
        return min((_fit(build, one, tolerances, progress) for one in guesses), key=lambda found: found[0])[1]

    is_known = bool(gpu and runs[0].tp and measured[runs[0]].scenario.alone.is_at_hand)
    found = fitted(is_known)
    # A server that is unlike the public ones, such as one without CUDA graphs, is fitted to its runs alone.
    if is_known and abs(np.log(found.values["unit", ""])) > _UNLIKE * ROOFLINE_DEVIATION:
        found = fitted(False)
    _simulated.cache_clear()
    _acceptance.cache_clear()
    return found


def _as_measured(run: BenchmarkRun, fit: Fit, gpu: Gpu | None) -> _Measured:
    scenario, prefill = scenario_of_run(run).pools
    found = _as_pool(run, scenario, cache_tokens(run, run.target), fit, gpu)
    return found._replace(prefill=prefill and _as_pool(run, prefill, None, fit, gpu))


def _as_pool(
    run: BenchmarkRun, scenario: Scenario, tokens: int | None, fit: Fit, gpu: Gpu | None
) -> _Measured:
    scenario, cache = with_defaults(scenario, gpu), KvCache()
    require_ranks(scenario)
    if scenario.is_at_hand:
        cache = estimated_cache(scenario, gpu)
        if gpu and run.tp and not run.other_parallelism:
            tokens = tokens or cache.tokens
    return _Measured(scenario, _prior(scenario, fit, gpu), cache._replace(tokens=tokens or UNLIMITED_CACHE))


def _prior(scenario: Scenario, fit: Fit, gpu: Gpu | None, asks_hub: bool = False) -> StepCosts:
    """Without a GPU's name, only an H100's ratios are used."""
    if scenario.server.is_own and gpu is None:
        return cpu_costs(scenario)
    platform = fit.platform(gpu or load_gpus()["H100"], scenario.server.fitted_engine)
    return (roofline_costs if asks_hub else costs_at_hand)(scenario, platform)


def _may_have_one_length(workloads: Sequence[Workload]) -> bool:
    means = defaultdict(list)
    for one in workloads:
        means[one.task].append(one.output_tokens or 0.0)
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
        misses = np.log(np.maximum(1 + at(point).errors(seed), np.finfo(float).eps)) / tolerances
        return np.append(np.nan_to_num(misses), point)

    point = best_point(residuals, _SLOPE_STEP / deviations, progress)
    return loss(residuals(point, 0)), at(point)


def _priors(unfitted: Calibration, trusts_roofline: bool) -> dict[Name, Prior]:
    runs, rates = unfitted.runs, unfitted.rates

    def slowness(run: BenchmarkRun) -> float:
        """Roughly, a run's round ÷ the roofline's at batch 1."""
        seconds = (run.mean_tpot_ms or 0) / 1000 or (run.max_concurrency or 1) / (run.output_throughput or 1)
        costs = unfitted.measured[run].prior
        if run.k:
            seconds *= _acceptance(rates[draft_key(run)][run.dataset], 0.0).tokens_per_round(run.k)
        steps = 1 if costs.drafts_at_once else run.k
        return seconds / (pass_time(costs.target, 1, 0, 0) + steps * pass_time(costs.draft, 1, 0, 0))

    alone = _prior(unfitted.scenario_of(runs[0]).alone, unfitted.fit, unfitted.gpu)
    unit = Prior(1.0, ROOFLINE_DEVIATION)
    if not trusts_roofline:
        unit = Prior(min(map(slowness, [run for run in runs if not run.k] or runs)), GUESS_DEVIATION)
    target = alone.target
    share = _FEW_RUNS_SHARE if len(runs) <= _FEW_RUNS and trusts_roofline else 1.0
    priors = {("unit", ""): unit} | {
        (name, ""): Prior(1.0, deviation * (share if name != "front_end" else 1))
        for name, deviation in DEVIATIONS.items()
        if name not in ("experts", "eager") or getattr(target, name)
    }
    if share == 1:
        usual = {"knee": _KNEE / target.knee, "ramp_tokens": _RAMP_TOKENS / target.ramp_tokens}
        usual["front_end"] = _FRONT_END_SECONDS / alone.front_end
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
    rates = [one.rates._replace(weight=one.rounds**0.5) for one in of_chains(observed)]
    rates = rates or [geometric(run.alpha, run.k) for run in own if run.alpha is not None]
    answered = evidence.answered_by(first.target, first.draft)
    rates = rates or [Rates(tally.position_rates) for one in answered for tally in one.by_gamma]
    if not rates:
        raise InputError(
            f"No measured run of {first.draft or 'the draft'} says how much was accepted. "
            "Add per_position_pct, acceptance_length or alpha, or add the server's log."
        )
    return tuple(rates)


# A change to one draft's parameter leaves the other runs as they were.
@cache
def _simulated(
    pools: tuple[_Measured, ...],
    gpu: Gpu | None,
    acceptance: PositionAcceptance | None,
    answers: AnswerLengths,
) -> Results:
    decode, *prefill = (
        deployment_of(one.scenario, _with_tree(one), one.cache, acceptance, **copy_costs(one.scenario, gpu))
        for one in pools
    )
    deployment, scenario = joined(decode, next(iter(prefill), None)), pools[0].scenario
    workload = scenario.workload
    return results_of(
        workload, load_test(scenario, deployment, acceptance, shape_of(workload, answers), _EFFORT)
    )


def _with_tree(pool: _Measured) -> StepCosts:
    has_tree = pool.scenario.speculation.tree and is_fitted(pool.scenario)
    return shipped_tree_fit().added_to(pool.prior) if has_tree else pool.prior


@cache
def _acceptance(rates: tuple[Rates, ...], spread: float) -> PositionAcceptance:
    return PositionAcceptance.of_rates(rates, spread)
