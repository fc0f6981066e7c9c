"""The rules that decide the SpecBranch paper's claims. Each judges one validation report."""

from collections.abc import Iterator, Sequence
from math import ceil
from typing import Any

import numpy as np

from ...sim.acceptance.statistics import column, was_drafted
from ...sim.records.metrics import accepted_length_shares
from ..validation.bootstrap import paired_totals, speedup_interval, speedup_of
from .cases import ClaimEvidence, PaperCase
from .draft_cache import compare_with_trees

# A case's figures, and whether the claim holds there. None means that the claim says nothing about it.
Finding = tuple[dict[str, Any], bool | None]
POORLY_ALIGNED, WELL_ALIGNED = 0.6, 0.85  # bounds on α
GEOMETRIC_GAMMA = 6
EPSILONS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
BRANCH_COUNTS = (2, 4, 8, 16)
FAR_LESS = 0.1  # of a dense tree's cache entries
_COMPARED, _COSTS = ("pearl", "specbranch"), ("measured", "unit")


def geometric(case: ClaimEvidence) -> Finding:
    traces, simulation = case.measurement.profile_traces, case.best("sps", gamma=GEOMETRIC_GAMMA)
    observed, expected = accepted_length_shares(simulation.runs, simulation.metrics.alpha or 0.0)
    rounds = simulation.totals.rounds
    drawn = np.random.default_rng(0).multinomial(rounds, expected / expected.sum(), 10_000) / rounds
    distance = np.abs(observed - expected).sum() / 2
    by_chance = np.quantile(np.abs(drawn - expected).sum(axis=1) / 2, 0.99)
    accepted, drafted = column(traces, "rank") == 0, was_drafted(traces)
    follows = drafted[1:] & drafted[:-1]
    after = [accepted[1:][follows & (accepted[:-1] == before)].mean() for before in (True, False)]
    figures = {"rounds": rounds, "distance": distance, "by_chance": by_chance, "alpha_after": after}
    return figures, bool(distance <= by_chance)


def best_gamma(case: ClaimEvidence) -> Finding:
    gammas = {
        f"{method}_{costs}": case.best(method, costs == "unit").settings.gamma or 0
        for costs in _COSTS
        for method in _COMPARED
    }
    return {"c": case.latency_ratio, **gammas}, max(gammas.values()) <= ceil(case.latency_ratio)


def speedup_range(case: ClaimEvidence) -> Finding:
    result, at_unit_costs = case["specbranch"], case.best("specbranch", unit=True)
    equal = case.report.leaderboard.on_equal_hardware["specbranch"]
    figures = {
        "c": case.latency_ratio,
        "measured": (result.measured_speedup, result.measured_interval),
        "measured_equal": (equal.measured_speedup, equal.measured_interval),
        "unit": at_unit_costs.speedup,
        "unit_equal": at_unit_costs.metrics.speedup_per_device,
    }
    return figures, 1.8 <= result.measured_speedup <= 4.5


def lead_over_pearl(case: ClaimEvidence) -> Finding:
    totals = paired_totals(*map(case.measurement.runs, ("specbranch", "pearl")))
    interval = speedup_interval(totals)
    at_unit_costs = case.best("specbranch", unit=True).speedup / case.best("pearl", unit=True).speedup
    return {"measured": (float(speedup_of(totals)), interval), "unit": at_unit_costs}, interval[0] > 1


def rollback(case: ClaimEvidence) -> Finding:
    rates = {f"{method}_measured": case[method].measured.rollback_rate or 0.0 for method in _COMPARED}
    at_unit_costs = {
        f"{method}_unit": case.best(method, unit=True).metrics.rollback_rate for method in _COMPARED
    }
    is_halved = rates["specbranch_measured"] <= rates["pearl_measured"] / 2
    return rates | at_unit_costs, is_halved if case.alpha <= POORLY_ALIGNED else None


def ablations(case: ClaimEvidence) -> Finding:
    def gain(part: str, unit: bool) -> float:
        return case.best("specbranch", unit).speedup / case.best(f"specbranch-no-{part}", unit).speedup - 1

    gains = {
        f"{part}_{costs}": gain(part, costs == "unit") for costs in _COSTS for part in ("hrad", "branch")
    }
    if POORLY_ALIGNED < case.alpha < WELL_ALIGNED:
        return gains, None
    lead = gains["hrad_unit"] - gains["branch_unit"]
    return gains, lead > 0 if case.alpha <= POORLY_ALIGNED else lead < 0


def epsilon(case: PaperCase) -> Finding:
    settings = case.observe("specbranch").settings

    def fall(hrad: bool) -> float:
        speedups = [case.varied(settings, epsilon=one, hrad=hrad).speedup for one in EPSILONS]
        return 1 - min(speedups) / max(speedups)

    with_hrad = fall(True)
    return {"with_hrad": with_hrad, "without": fall(False)}, with_hrad <= 0.1


def temperature(cases: Sequence[ClaimEvidence]) -> Iterator[Finding]:
    """A finding for each method of each sampled case that has a greedy one."""

    def prompts_of(case: ClaimEvidence) -> tuple[str, str, str]:
        # On other hardware the speedup would change for reasons of its own.
        measurement = case.measurement
        return measurement.pair, measurement.task.source_digest, measurement.setup.hardware

    greedy = {prompts_of(case): case for case in cases if case.measurement.task.sampling.greedy}
    for case in cases:
        if case.measurement.task.sampling.greedy or (base := greedy.get(prompts_of(case))) is None:
            continue
        for result in (
            one for one in case.report.results if one.method != "ar" and base.has_timed(one.method)
        ):
            change = result.measured_speedup / base[result.method].measured_speedup - 1
            forecast = result.forecast_speedup / base[result.method].forecast_speedup - 1
            figures = {"case": case, "result": result, "measured": change, "forecast": forecast}
            yield figures, abs(change) <= 0.1 if result.method == "specbranch" else None


def hrad_cost(case: ClaimEvidence) -> Finding:
    times = [one.times for run in case.measurement.runs("specbranch") for one in run.rounds]
    spent = sum(one.hrad.duration for one in times)
    share = spent / sum(one.whole.duration for one in times)
    figures = {"call_ms": 1000 * spent / len(times), "share": share}
    return figures, share < 0.01 if case["specbranch"].hrad else None


def memory(case: PaperCase) -> Finding:
    def peak(k_max: int) -> int:
        return case.varied(case.best("specbranch", unit=True).settings, k_max=k_max).totals.peak_kv_bytes

    growth = {k_max: peak(k_max) / peak(1) - 1 for k_max in BRANCH_COUNTS}
    return {"growth": growth}, max(growth.values()) <= 0.28


def tree_memory(case: PaperCase) -> Finding:
    found = compare_with_trees(case)
    is_far_less = found.branches.entries <= FAR_LESS * found.dense.entries
    return found._asdict(), is_far_less if found.width > 1 else None


def energy(case: ClaimEvidence) -> Finding:
    joules = {method: case[method].measured.joules_per_token or 0.0 for method in ("ar", *_COMPARED)}
    figures = {
        "source": case["ar"].measured.energy_source,
        "saving": 1 - joules["specbranch"] / joules["pearl"],
    }
    return figures | joules, joules["specbranch"] <= 0.65 * joules["pearl"]
