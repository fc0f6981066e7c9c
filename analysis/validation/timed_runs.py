"""The timed part of a validation: the methods, two runs of `ar` and the cost bench take turns."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from math import ceil
from typing import NamedTuple

from ...engine.decoding import sequence
from ...engine.decoding.batch import Batch
from ...engine.decoding.script import AcceptanceScript
from ...engine.measure.power import decoding_watts
from ...engine.measure.profiling import MeasurementJob
from ...engine.measure.timing import Bench, grid_up_to
from ...engine.measure.turns import (
    Contender,
    contender_of,
    lone_steps,
    places_needed,
    share_prompt,
    take_turns,
)
from ...sim.acceptance.recorded import Trace
from ...sim.costs.tables import Costs
from ...sim.methods.base import RankOdds
from ...sim.methods.settings import Settings
from ...sim.profiles.profile import widest_pass, widest_step
from .load.records import MethodSetup
from .measurement import AR_AGAIN, Divergence, TimedRun, all_cores_name
from .stalls import Stalls

_WARM_UP_TOKENS = 4
# A sweep times each cell once. With fewer over all the prompts, the bench's own noise would be most of a
# replay's error. With more for one prompt, the bench would take most of the time.
_SWEEPS_IN_ALL, _TOKENS_PER_SWEEP, _MOST_SWEEPS = 60, 8, 8
BENCH = "the cost bench"


class TimedPrompt(NamedTuple):
    runs: dict[str, TimedRun]
    costs: Costs
    all_cores_costs: Costs | None
    stalls: Stalls
    watts: dict[str, float]  # by method, if this prompt was metered


class TimingJob(NamedTuple):
    """The requests to time, alone or under load."""

    job: MeasurementJob
    requests: Sequence[sequence.Request]
    traces: Sequence[Trace]  # of those requests. Unless they are scripts, only their lengths are read
    is_scripted: bool
    odds: RankOdds

    def sequence_of(self, setup: MethodSetup, number: int, warms_up: bool = False) -> sequence.Sequence:
        """The requests are numbered in order and again. A few tokens of one are enough to warm up."""
        models, at = self.job.models, number % len(self.requests)
        request = self.requests[at]
        if warms_up:
            tokens = min(_WARM_UP_TOKENS, request.max_new_tokens)
            request = request._replace(prompt=request.prompt[-2:], max_new_tokens=tokens)
        script = (
            AcceptanceScript(self.traces[at], models.target_info.vocab_size) if self.is_scripted else None
        )
        return sequence.Sequence(models, request, setup.settings.schedule, self.odds, script)

    @property
    def compares_text(self) -> bool:
        return self.job.task.sampling.greedy and not self.is_scripted


def time_prompts(
    timing: TimingJob, settings: Mapping[str, Settings], all_cores_settings: Mapping[str, Settings]
) -> list[TimedPrompt]:
    ar, job, count = Settings(method="ar"), timing.job, len(timing.requests)
    order = [(name, MethodSetup(settings=one)) for name, one in {"ar": ar, **settings}.items()]
    if job.models.all_cores:
        order += [
            (all_cores_name(name), MethodSetup(settings=one, on_all_cores=True))
            for name, one in {"ar": ar, **all_cores_settings}.items()
        ]
    order.append((AR_AGAIN, MethodSetup(settings=ar)))
    for setup in dict(order).values():
        with job.models.on_all_cores(setup.on_all_cores):
            Batch.of(timing.sequence_of(setup, 0, warms_up=True)).run_to_end()

    timed = list[TimedPrompt]()
    for index in range(count):
        job.progress("Timing the methods", index, count)
        # Rotating the order keeps any one method from always following the prefill.
        first, meters = index % len(order), not any(one.watts for one in timed)
        step = partial(_time_prompt, timing, index, dict(order[first:] + order[:first]), meters)
        timed.append(job.checkpoint.step(f"timed-{index}", TimedPrompt, step))
    job.progress("Timing the methods", count, count)
    watts = next((one.watts for one in timed if one.watts), {})
    for one in timed:
        for name in watts.keys() & one.runs.keys():
            one.runs[name] = one.runs[name].model_copy(
                update={"joules": watts[name] * one.runs[name].run.duration}
            )
    return timed


def _time_prompt(
    timing: TimingJob, index: int, setups: Mapping[str, MethodSetup], meters: bool
) -> TimedPrompt:
    models, request, tokens = timing.job.models, timing.requests[index], len(timing.traces[index])
    sweeps = max(
        1, min(tokens // _TOKENS_PER_SWEEP, ceil(_SWEEPS_IN_ALL / len(timing.requests)), _MOST_SWEEPS)
    )
    chosen = [one.settings for one in setups.values()]
    overlaps = any(one.schedule.has_lanes for one in chosen)  # or else no model ever runs beside the other
    grid = grid_up_to(widest_pass(chosen), widest_step(chosen), sweeps, overlaps)
    bench = Bench(models, [len(request.prompt) + tokens // 2], request.sampling, grid)
    sequences = {name: timing.sequence_of(one, index) for name, one in setups.items()}
    # Where the prompt all but fills the context, the bench needs a shorter text of its own.
    shares_prompt = bench.contexts[0] >= len(request.prompt)
    shared = len(request.prompt) - 1
    needs = [places_needed(one, tokens, shared) for one in sequences.values()]
    models.set_budget(models.affordable_cache_tokens())  # past it, waiting methods make way
    models.reserve([*needs, bench.places - shared if shares_prompt else bench.places], shared)
    sharing = [bench.cache] if shares_prompt else []
    prefill = share_prompt(models, sequences.values(), *sharing)
    batches = {name: Batch.of(one) for name, one in sequences.items()}
    contenders = {
        name: contender_of(batch, lone_steps(batch, tokens), setups[name].on_all_cores)
        for name, batch in batches.items()
    }
    benches, stalls = {BENCH: Contender(bench.steps(), [bench.cache], warms_up=True)}, Counter[str]()
    for together in [contenders | benches] if shares_prompt else [contenders, benches]:
        stalls += take_turns(models, together)
    watts = {name: found for name, one in sequences.items() if meters and (found := decoding_watts(one))}

    ar, compares_text = sequences["ar"], timing.compares_text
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
