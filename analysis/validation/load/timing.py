"""Time one load: the bench first, and then all the methods in turns, beside the bench again."""

from collections.abc import Iterator, Sequence
from functools import partial
from statistics import fmean
from typing import NamedTuple

from ....engine.decoding import sequence
from ....engine.decoding.batch import Batch, Batching
from ....engine.measure.batch_timing import BatchBench
from ....engine.measure.turns import Contender, contender_of, places_needed, take_turns
from ....sim.acceptance.recorded import Trace
from ....sim.methods.base import Method
from ....sim.methods.settings import Choices
from ....sim.serving.admission import DEFAULT_STEP_TOKENS
from ..stalls import Stalls
from ..timed_runs import BENCH, TimingJob
from .forecasting import SimulatedLoad, in_order, lengths_of
from .records import BatchCosts, LoadMeasurement, LoadRun, MethodSetup, TimedRequest

_REPEATS_BEFORE, _REPEATS_BESIDE = 3, 8  # of the bench's cells
_WAVES = 2  # so that requests also join a batch that is under way


class LoadTest(NamedTuple):
    timing: TimingJob
    profile_traces: Sequence[Trace]
    methods: Sequence[str]
    choices: Choices

    def time(self, concurrencies: Sequence[int]) -> list[LoadMeasurement]:
        loads, job = list[LoadMeasurement](), self.timing.job
        for concurrency in concurrencies:
            job.progress("Timing under load", len(loads), len(concurrencies))
            loads.append(
                job.checkpoint.step(f"load-{concurrency}", LoadMeasurement, partial(self._time, concurrency))
            )
        job.progress("Timing under load", len(loads), len(loads))
        return loads

    def _time(self, concurrency: int) -> LoadMeasurement:
        timing, models = self.timing, self.timing.job.models
        count = max(len(timing.requests), _WAVES * concurrency)
        limits = {"max_step_tokens": DEFAULT_STEP_TOKENS, "kv_cache_tokens": models.affordable_cache_tokens()}
        client = SimulatedLoad(concurrency, lengths_of(in_order(timing.traces, count)), **limits)
        before = self._bench(client)
        models.set_budget(client.kv_cache_tokens)
        models.reserve([before.places])
        stalls = take_turns(models, {BENCH: _contender(before, _REPEATS_BEFORE)})
        costs = _costs_of(before)
        setups = [
            client.best(method, self.choices, costs, self.profile_traces, timing.job.seed)
            for method in dict.fromkeys(["ar", *self.methods])
        ]

        contenders, sent, needs = {}, [], []
        for setup in setups:
            batching = Batching.checked(max_batch=concurrency, on_miss=setup.on_miss, **limits)
            if models.target_info.pads:
                self._warm_up(setup, batching)
            batch, own = Batch(models, batching), [timing.sequence_of(setup, at) for at in range(count)]
            sent.append(own)
            places = map(places_needed, own, (tokens for _, tokens in client.lengths))
            needs.append(sum(sorted(places)[-concurrency:]))
            contenders[setup.settings.method] = contender_of(
                batch, _closed_loop(batch, own, client), setup.on_all_cores
            )
        beside = self._bench(client, [one.settings.schedule for one in setups])
        models.reserve([*needs, beside.places])
        stalls += take_turns(models, contenders | {BENCH: _contender(beside, _REPEATS_BESIDE)})
        runs = [self._run(setup, own, sent[0]) for setup, own in zip(setups, sent, strict=True)]
        return LoadMeasurement(
            concurrency=concurrency,
            **limits,
            costs=costs,
            concurrent_costs=_costs_of(beside),
            runs=runs,
            stalls=Stalls(**stalls),
        )

    def _warm_up(self, setup: MethodSetup, batching: Batching) -> None:
        """A GPU loads a kernel at its first use, and sampling a whole batch takes others than one request."""
        batch = Batch(self.timing.job.models, batching)
        for number in range(batching.max_batch):
            batch.add(self.timing.sequence_of(setup, number, warms_up=True))
        batch.run_to_end()

    def _bench(self, client: SimulatedLoad, schedules: Sequence[Method] = ()) -> BatchBench:
        prompt, answer = map(fmean, zip(*client.lengths, strict=True))
        chunk = min(round(prompt), client.max_step_tokens)
        job, context = self.timing.job, round(prompt + answer / 2)
        return BatchBench(job.models, job.task.sampling, client.concurrency, context, chunk, schedules)

    def _run(
        self, setup: MethodSetup, own: list[sequence.Sequence], of_ar: list[sequence.Sequence]
    ) -> LoadRun:
        same = sum(one.tokens == other.tokens for one, other in zip(own, of_ar, strict=True))
        return LoadRun(
            **dict(setup),
            requests=list(map(_timed, own)),
            identical_to_ar=same if self.timing.compares_text else None,
        )


def _contender(bench: BatchBench, repeats: int) -> Contender:
    return Contender(bench.steps(repeats), bench.caches, warms_up=True)


def _closed_loop(batch: Batch, own: list[sequence.Sequence], client: SimulatedLoad) -> Iterator[float]:
    """Each answer that ends lets the next request go."""
    unsent, total = own[::-1], sum(map(sum, client.lengths))
    while unsent or batch:
        while unsent and len(batch) < client.concurrency:
            batch.add(unsent.pop())
        batch.step()
        yield sum(one.prefilled + one.position for one in own) / total


def _timed(one: sequence.Sequence) -> TimedRequest:
    moments = one.arrived, one.first_token_at, one.first_token_at + one.run.duration
    sent, first_token, finished = (round(moment, 6) for moment in moments)
    return TimedRequest(sent, first_token, finished, one.position, len(one.run.rounds))


def _costs_of(bench: BatchBench) -> BatchCosts:
    return BatchCosts(
        own_devices=bench.costs(False), all_cores=bench.costs(True) if bench.models.all_cores else None
    )
