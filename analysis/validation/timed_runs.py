"""The timed part of a validation: the methods, two runs of `ar` and the cost bench take turns."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from math import ceil
from typing import TYPE_CHECKING, NamedTuple

from ...sim.acceptance.recorded import Trace
from ...sim.costs.tables import Costs
from ...sim.methods.base import RankOdds
from ...sim.methods.settings import Settings
from ...sim.profiles.profile import widest_pass, widest_step
from .measurement import AR_AGAIN, Divergence, TimedRun, all_cores_name
from .stalls import Stalls

if TYPE_CHECKING:
    from ...engine.decoding.script import Script
    from ...engine.decoding.sequence import Request
    from ...engine.measure.profiling import Job
    from ...engine.workers.pair import WorkerPair

_WARM_UP_TOKENS = 4
# A sweep times each cell once. With fewer over all the prompts, the bench's own noise would be most of a
# replay's error. With more for one prompt, the bench would take most of the time.
_SWEEPS_IN_ALL, _TOKENS_PER_SWEEP, _MOST_SWEEPS = 60, 8, 8
_BENCH = "the cost bench"


class TimedPrompt(NamedTuple):
    runs: dict[str, TimedRun]
    costs: Costs
    all_cores_costs: Costs | None
    stalls: Stalls
    watts: dict[str, float]  # by method, if this prompt was metered


class _Entrant(NamedTuple):
    settings: Settings
    on_all_cores: bool = False


def time_prompts(
    job: "Job",
    requests: Sequence["Request"],
    traces: Sequence[Trace],
    settings: Mapping[str, Settings],
    all_cores_settings: Mapping[str, Settings],
    odds: RankOdds,
    scripted: bool = False,
) -> list[TimedPrompt]:
    """Unless it is a script, a trace says only how long its answer is, so that the runs can keep pace."""
    from ...engine.decoding.script import Script

    ar, models = Settings(method="ar"), job.models
    order = [(name, _Entrant(one)) for name, one in {"ar": ar, **settings}.items()]
    if models.all_cores:
        order += [
            (all_cores_name(name), _Entrant(one, on_all_cores=True))
            for name, one in {"ar": ar, **all_cores_settings}.items()
        ]
    order.append((AR_AGAIN, _Entrant(ar)))
    scripts = [Script(trace, models.target_info.vocab_size) if scripted else None for trace in traces]
    _warm_up(models, shortened(requests[0]), dict(order), odds, scripts[0])

    timed = list[TimedPrompt]()
    for index, (request, trace, script) in enumerate(zip(requests, traces, scripts, strict=True)):
        job.progress("Timing the methods", index, len(requests))
        # Rotating the order keeps any one method from always following the prefill.
        first = index % len(order)
        sweeps = max(
            1, min(len(trace) // _TOKENS_PER_SWEEP, ceil(_SWEEPS_IN_ALL / len(requests)), _MOST_SWEEPS)
        )
        entrants = dict(order[first:] + order[:first])
        meters = not any(one.watts for one in timed)
        timing = partial(_time_prompt, models, request, len(trace), sweeps, entrants, odds, script, meters)
        timed.append(job.checkpoint.step(f"timed-{index}", TimedPrompt, timing))
    job.progress("Timing the methods", len(requests), len(requests))
    watts = next((one.watts for one in timed if one.watts), {})
    for one in timed:
        for name in watts.keys() & one.runs.keys():
            one.runs[name] = one.runs[name].model_copy(
                update={"joules": watts[name] * one.runs[name].run.duration}
            )
    return timed


def shortened(request: "Request") -> "Request":
    """Enough of it to warm up."""
    tokens = min(_WARM_UP_TOKENS, request.max_new_tokens)
    return request._replace(prompt=request.prompt[-2:], max_new_tokens=tokens)


def _warm_up(
    models: "WorkerPair",
    request: "Request",
    entrants: Mapping[str, _Entrant],
    odds: RankOdds,
    script: "Script | None",
) -> None:
    from ...engine.decoding import sequence
    from ...engine.decoding.batch import Batch

    for settings, on_all_cores in entrants.values():
        with models.on_all_cores(on_all_cores):
            Batch.of(sequence.Sequence(models, request, settings.schedule, odds, script)).run_to_end()


def _time_prompt(
    models: "WorkerPair",
    request: "Request",
    tokens: int,
    sweeps: int,
    entrants: Mapping[str, _Entrant],
    odds: RankOdds,
    script: "Script | None",
    meters: bool,
) -> TimedPrompt:
    from ...engine.decoding import sequence
    from ...engine.decoding.batch import Batch
    from ...engine.measure.power import decoding_watts
    from ...engine.measure.timing import Bench, grid_up_to
    from ...engine.measure.turns import (
        Contender,
        contender_of,
        lone_steps,
        places_needed,
        share_prompt,
        take_turns,
    )

    chosen = [one.settings for one in entrants.values()]
    grid = grid_up_to(widest_pass(chosen), widest_step(chosen), sweeps)
    bench = Bench(models, [len(request.prompt) + tokens // 2], request.sampling, grid)
    sequences = {
        name: sequence.Sequence(models, request, one.settings.schedule, odds, script)
        for name, one in entrants.items()
    }
    # Where the prompt all but fills the context, the bench needs a shorter text of its own.
    shares_prompt = bench.contexts[0] >= len(request.prompt)
    shared = len(request.prompt) - 1
    needs = [places_needed(one, tokens, shared) for one in sequences.values()]
    models.set_budget(models.affordable_cache_tokens())  # past it, waiting methods make way
    models.reserve([*needs, bench.places - shared * shares_prompt], shared)
    prefill = share_prompt(models, sequences.values(), *[bench.cache] * shares_prompt)
    batches = {name: Batch.of(one) for name, one in sequences.items()}
    contenders = {
        name: contender_of(batch, lone_steps(batch, tokens), entrants[name].on_all_cores)
        for name, batch in batches.items()
    }
    timing, stalls = {_BENCH: Contender(bench.steps(), [bench.cache], warms_up=True)}, Counter[str]()
    for together in [contenders | timing] if shares_prompt else [contenders, timing]:
        stalls += take_turns(models, together)
    watts = {name: found for name, one in sequences.items() if meters and (found := decoding_watts(one))}

    ar, compares_text = sequences["ar"], request.sampling.greedy and script is None
    runs = {
        name: TimedRun(
            run=one.run,
            ttft_s=prefill.ttft_s(one),
            peak_memory_bytes=batches[name].peak_memory_bytes,
            divergence=first_divergence(ar.tokens, ar.logit_gaps, one.tokens) if compares_text else None,
        )
        for name, one in sequences.items()
    }
    return TimedPrompt(runs, bench.costs(models.footprints), bench.all_cores_costs(), Stalls(**stalls), watts)


def first_divergence(ar: list[int], logit_gaps: list[float], other: list[int]) -> Divergence | None:
    """Where the tokens `other` first differ from `ar`'s, if they do."""
    if other == ar:
        return None
    shared = min(len(ar), len(other))
    position = next((at for at in range(shared) if ar[at] != other[at]), shared)
    return Divergence(position=position, logit_gap=logit_gaps[min(position, len(ar) - 1)])
