"""A workload's lengths: as given, or else as in a trace, in logged answers or in runs, or else assumed."""

from dataclasses import replace
from functools import lru_cache
from statistics import fmean

from ...sim.serving import Traffic
from ...sim.support.errors import InputError
from ...sim.support.notes import Note, remark, warning
from ..evidence.calibration import Calibration
from ..readers.statistics import BenchmarkRun
from ..scenario.rows import mean_tokens
from ..scenario.scenario import Scenario, Workload
from ..scenario.simulation import shared_prefix
from .context import Context
from .sources import Sources

ASSUMED_TOKENS = {"input": 512, "output": 256}


def with_workload(
    scenario: Scenario,
    sources: Sources,
    context: Context,
    notes: list[Note],
    calibration: Calibration | None = None,
    draft_key: str | None = None,
) -> tuple[Scenario, Traffic | None]:
    """Also the requests, where they are a trace's. It refuses those that the context does not take."""
    workload, target, trace = scenario.workload, scenario.server.target, sources.files.trace
    replays = workload.replays_trace and not (workload.input_tokens or workload.output_tokens)
    trace = trace if replays else None
    runs, setups = sources.runs_of(target) or sources.files.runs, sources.setups_of(target)
    if calibration and workload.is_benchmark:
        runs = [run for run in calibration.runs if run.dataset == workload.task] or list(calibration.runs)
        setups = [(calibration.runs_with(draft_key) or calibration.runs)[0]]
    logged = [one.prefix_hit_rate for one in setups if one.prefix_hit_rate]
    if (
        logged
        and workload.prefix_hit_rate is None
        and not workload.turns
        and not (trace and trace.traffic.prefix_shares is not None)
    ):
        scenario = scenario.changed(prefix_hit_rate=fmean(logged))
        text = f"The prefix cache holds {fmean(logged):.0%} of the prompts, as in the imported files."
        notes.append(remark("prefix_hit_rate", text))
    if workload.turn_seconds and not ((workload.turns or 1) > 1 and workload.rate):
        text = "The seconds between turns are not used: they need several turns, and requests at a rate."
        notes.append(warning("not_used", text))
    if trace:
        if (workload.turns or 1) > 1:
            raise InputError("The trace has its own prompts. Leave out --turns.")
        if (
            workload.shared_prefix_tokens
            and workload.prefix_hit_rate is None
            and trace.traffic.prefix_shares is not None
        ):
            raise InputError(
                "The trace's block hashes tell what is shared. Leave out --shared-prefix-tokens."
            )
        if workload.max_concurrency and not workload.rate:
            text = "Requests arrive as in the trace, so the concurrency is only a cap on those in flight."
            notes.append(remark("trace_replayed", text))
        if workload.length_spread is not None or workload.burstiness != 1:
            text = "The trace has its own lengths and arrivals, so a spread or a burstiness is not used."
            notes.append(warning("not_used", text))
        traffic, counts = _replayed(trace.traffic, scenario.workload)
        scenario = scenario.changed(**counts, has_totals=True)
        context.require_accepted(scenario.workload, traffic, notes)
        return scenario, traffic
    for side in ASSUMED_TOKENS:
        if getattr(workload, name := f"{side}_tokens") is None:
            mean, origin = _usual_tokens(side, target, sources, runs, context.limit)
            scenario = scenario.changed(**{name: mean})
            notes.append(remark(name, f"A request has {mean:.0f} {side} tokens on average, {origin}.", name))
    context.require_accepted(scenario.workload, None, notes)
    return scenario, None


@lru_cache(maxsize=4)  # all of a plan's scenarios share it
def _replayed(traffic: Traffic, workload: Workload) -> tuple[Traffic, dict[str, float]]:
    if workload.requests:
        traffic = traffic.first(workload.requests)
    if workload.prefix_hit_rate is not None or workload.shared_prefix_tokens:
        traffic = traffic.with_hit_rate(workload.prefix_hit_rate or 0.0, shared_prefix(workload))
    counts = {
        "input_tokens": float(traffic.input_tokens.mean()),
        "output_tokens": float(traffic.output_tokens.mean()),
    }
    traffic = replace(traffic.at_rate(workload.rate), max_concurrency=workload.max_concurrency)
    return traffic, counts | {"requests": len(traffic)}


def _usual_tokens(
    side: str, target: str | None, sources: Sources, runs: list[BenchmarkRun], context_limit: int
) -> tuple[float, str]:
    if trace := sources.files.trace:
        return getattr(trace, f"mean_{side}_tokens"), "as in the trace"
    if answered := sources.files.with_answers_of(target).logged_tokens(side):
        return answered, "as in the logged answers"
    if known := [(mean, run.requests or 1) for run in runs if (mean := mean_tokens(run, side))]:
        return fmean(*zip(*known, strict=True)), "as in the imported runs"
    # A guess of ours is never what a short context refuses.
    usual, total = ASSUMED_TOKENS[side], sum(ASSUMED_TOKENS.values())
    return usual if total <= context_limit else max(
        2, usual * context_limit // (2 * total)
    ), "which is assumed"
