"""Set theory, forecast and replay beside a measurement. No prediction reads a timed run's times."""

from dataclasses import replace

import numpy as np

from ...sim.acceptance.alpha_model import rank_odds
from ...sim.acceptance.request_set import RequestSet
from ...sim.acceptance.statistics import longest_context, mean_context, trace_alpha
from ...sim.pipeline.simulation import Simulation, execute, reprice, simulate
from ...sim.profiles.profile import extrapolations
from ...sim.records.metrics import measure, token_rate
from ...sim.records.timelines import overlap_share
from ...sim.support.notes import Note, remark, warning
from ...sim.support.numbers import rounded
from ..prediction.closed_forms import Theory
from .bootstrap import (
    interval_of,
    paired_totals,
    resampled_speedups,
    run_totals,
    speedup_interval,
    speedup_of,
)
from .judging import Leaderboard
from .load.forecasting import break_evens, load_results
from .measurement import AR_AGAIN, SCRIPTED, Measurement
from .report import ValidationReport
from .results import Interval, MethodResult

# The standard deviation of the logarithm of a measured speedup ÷ its replay. It is assumed, from errors of
# 2.6% at the median on other runs than any that it is judged on.
_COST_MODEL_ERROR = 0.035


def analyse(measurement: Measurement) -> ValidationReport:
    """All of a report but its verdict."""
    all_cores = measurement.on_all_cores
    cells, all_cores_cells = _results(measurement), _results(all_cores) if all_cores else []
    count, all_cores_count = len(measurement.settings), len(all_cores.settings) if all_cores else 0
    noise = paired_totals(measurement.runs(AR_AGAIN), measurement.runs("ar"))

    notes = measurement.notes + _notes(measurement, cells[:count], "")
    if all_cores:
        notes += _notes(all_cores, all_cores_cells[:all_cores_count], " on all the cores")
    if not measurement.task.sampling.greedy and not measurement.is_scripted:
        text = "Sampled text is not compared with the text without speculation."
        notes.append(remark("sampled_text", text))
    if len(measurement.traces) < 5:
        text = "With fewer than 5 prompts the intervals are too narrow to trust."
        notes.append(warning("few_prompts", text, "limit"))
    if stalls := measurement.all_stalls:
        notes += stalls.notes
    under_load = load_results(measurement)
    for one in under_load:
        if one.identical_to_ar is not None and one.identical_to_ar < one.requests:
            text = (
                f"At concurrency {one.concurrency}, {one.plain_name} differs from no speculation on "
                f"{one.requests - one.identical_to_ar} of {one.requests} requests. "
                "Rounding can depend on the batch, and decide a near-tie."
            )
            notes.append(warning("text_differs_under_load", text))
    return ValidationReport(
        **Leaderboard(measurement, cells, all_cores_cells).fields,
        verdict="",
        acceptance=SCRIPTED if measurement.is_scripted else "real",
        alpha=trace_alpha(measurement.profile_traces),
        latency_ratio=_latency_ratio(measurement),
        noise_floor=float(speedup_of(noise)),
        noise_floor_interval=speedup_interval(noise),
        results=cells[:count],
        neighbours=cells[count:],
        all_cores_results=all_cores_cells[:all_cores_count],
        all_cores_neighbours=all_cores_cells[all_cores_count:],
        under_load=under_load,
        break_even_loads=break_evens(under_load),
        stalls=stalls,
        notes=list(dict.fromkeys(notes)),
        measurement=measurement,
    )


def _latency_ratio(measurement: Measurement) -> float:
    return measurement.costs.latency_ratio(mean_context(measurement.profile_traces))


def _results(measurement: Measurement) -> list[MethodResult]:
    alpha, c = trace_alpha(measurement.profile_traces), _latency_ratio(measurement)
    request_set = RequestSet(measurement.profile_traces, 1, measurement.seed)
    return [
        _result(measurement, name, Theory.of(one, alpha, c), request_set)
        for name, one in measurement.line_up.items()
    ]


def _notes(measurement: Measurement, results: list[MethodResult], placement: str) -> list[Note]:
    timed = list(measurement.line_up.values())
    notes = extrapolations(measurement.costs, timed, longest_context(measurement.traces))
    for result in results:
        if result.divergences:
            gap = max(divergence.logit_gap for divergence in result.divergences)
            text = (
                f"{result.plain_name}{placement} differs from no speculation on {len(result.divergences)} "
                f"prompts. Where it first does, the target's two best logits are at most {rounded(gap)} "
                "apart; a small gap is a tie decided by rounding."
            )
            notes.append(warning("text_differs", text))
    return notes


def replay_of(measurement: Measurement, name: str) -> Simulation:
    """The simulator on the validation prompts' own traces, each at the costs that were timed beside it."""
    # A stored report opens without the class of a user's own method, so its timed rounds stand in.
    replay = _replay_at_profile_costs if measurement.line_up[name].own is None else _timed_rounds
    return _at_concurrent_costs(measurement, replay(measurement, name))


def _replay_at_profile_costs(measurement: Measurement, name: str) -> Simulation:
    settings, costs = measurement.line_up[name], measurement.costs
    follows_trace = measurement.task.sampling.greedy or measurement.is_scripted or settings.schedule.has_lanes
    if not settings.schedule.replays_passes and follows_trace:
        odds = rank_odds(measurement.profile_traces)  # as in the engine
        return simulate(settings, costs, measurement.traces, seed=measurement.seed, odds=odds)
    # A trace holds neither lookahead's guesses nor the other sample that a serial method draws. These
    # rounds depend on the seed alone, so recording them apart would only repeat the timed runs.
    return _timed_rounds(measurement, name)


def _timed_rounds(measurement: Measurement, name: str) -> Simulation:
    costs = [measurement.costs] * len(measurement.traces)
    return reprice(measurement.line_up[name], measurement.runs(name), costs)


def _at_concurrent_costs(measurement: Measurement, replay: Simulation) -> Simulation:
    if not measurement.concurrent_costs:
        return replay
    repriced = reprice(replay.settings, replay.runs, measurement.concurrent_costs)
    return replace(repriced, costs=measurement.costs)  # which has the measured watts, if there are any


def _forecast_interval(measurement: Measurement, forecast: Simulation, request_set: RequestSet) -> Interval:
    """For as many new prompts, each on the machine as it was in one of the profile's sweeps.

    The cost model's own error does not shrink with more prompts.
    """
    count = len(measurement.traces)
    draws = resampled_speedups(_simulated(forecast), new_prompts=count)
    if len(measurement.cost_sweeps) > 1 and forecast.settings.method != "ar":
        swept = [execute(forecast.settings, costs, request_set) for costs in measurement.cost_sweeps]
        totals = np.array([(1, one.totals.duration, 1, sum(one.ar_durations)) for one in swept])
        draws *= resampled_speedups(totals, new_prompts=count, seed=1) / speedup_of(totals)
    if forecast.settings.method != "ar":
        draws *= np.exp(_COST_MODEL_ERROR * np.random.default_rng(2).standard_normal(len(draws)))
    return interval_of(draws, len(measurement.profile_traces))


def _result(measurement: Measurement, method: str, theory: Theory, request_set: RequestSet) -> MethodResult:
    settings, costs = measurement.line_up[method], measurement.costs
    forecast = execute(settings, costs, request_set, "simpy")
    at_profile_costs = _replay_at_profile_costs(measurement, method)
    replay = _at_concurrent_costs(measurement, at_profile_costs)
    # The baseline is both `ar` runs of a prompt. They bracket the other methods, so steady drift cancels.
    baselines = [measurement.runs("ar"), measurement.runs(AR_AGAIN)]
    timed = baselines if method == "ar" else [measurement.runs(method)]
    pooled = [run for runs in timed for run in runs]
    measured = measure(pooled, token_rate([run for runs in baselines for run in runs]), costs)
    totals = np.hstack([sum(map(run_totals, timed)), sum(map(run_totals, baselines))])

    own = [by_method[method] for by_method in measurement.timed]
    if all(one.joules is not None for one in own):
        joules = sum(one.joules or 0.0 for one in own) / sum(one.run.tokens for one in own)
        measured = measured.model_copy(update={"joules_per_token": joules, "energy_source": "measured"})
    checked = [by_method[AR_AGAIN] for by_method in measurement.timed] if method == "ar" else own
    divergences = [one.divergence for one in checked if one.divergence]
    return MethodResult(
        **dict(settings),
        **dict(theory),
        forecast_speedup=forecast.speedup,
        forecast_interval=_forecast_interval(measurement, forecast, request_set),
        replay_speedup=replay.speedup,
        replay_interval=speedup_interval(_simulated(replay)),
        replay_at_profile_costs=at_profile_costs.speedup,
        measured_speedup=measured.speedup,
        measured_interval=speedup_interval(totals),
        tokens_per_second=token_rate(pooled),
        ttft_s=float(np.mean([one.ttft_s for one in own])),
        round_count=sum(len(one.run.rounds) for one in own),
        replay_round_count=sum(len(run.rounds) for run in replay.runs),
        overlap=overlap_share(pooled),
        peak_memory_bytes=max(one.peak_memory_bytes or 0 for one in own) or None,
        identical_to_ar=len(own) - len(divergences) if measurement.compares_text else None,
        divergences=divergences,
        forecast=forecast.metrics,
        replay=replay.metrics,
        measured=measured,
    )


def _simulated(simulation: Simulation) -> np.ndarray:
    totals = run_totals(simulation.runs)
    return np.column_stack([totals, totals[:, 0], simulation.ar_durations])
