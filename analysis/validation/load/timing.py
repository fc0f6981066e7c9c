"""Time one load: the bench first, and then all the methods in turns, beside the bench again."""

from collections.abc import Iterator, Sequence
from functools import partial
from statistics import fmean
from typing import NamedTuple

from ....engine.decoding import sequence as sequences
from ....engine.decoding.batch import Batch, Batching
from ....engine.decoding.script import Script
from ....engine.measure.batch_timing import BatchBench
from ....engine.measure.profiling import Job
from ....engine.measure.turns import Contender, contender_of, places_needed, take_turns
from ....sim.acceptance.alpha_model import rank_odds
from ....sim.acceptance.recorded import Trace
from ....sim.methods.base import Method
from ....sim.methods.settings import Choices
from ....sim.serving.admission import DEFAULT_STEP_TOKENS
from ..stalls import Stalls
from ..timed_runs import shortened
from .forecasting import Client, in_order, lengths_of
from .records import BatchCosts, Entrant, Load, LoadRun, TimedRequest

_REPEATS_BEFORE, _REPEATS_BESIDE = 3, 8  # of the bench's cells
_WAVES = 2  # so that requests also join a batch that is under way
_BENCH = "the cost bench"


class LoadTest(NamedTuple):
    job: Job
    requests: Sequence[sequences.Request]
    traces: Sequence[Trace]  # of those requests. Unless they are scripts, only their lengths are read
    is_scripted: bool
    profile_traces: Sequence[Trace]
    methods: Sequence[str]
    choices: Choices

    def time(self, concurrencies: Sequence[int]) -> list[Load]:
        loads, job = list[Load](), self.job
        for concurrency in concurrencies:
            job.progress("Timing under load", len(loads), len(concurrencies))
            loads.append(job.checkpoint.step(f"load-{concurrency}", Load, partial(self._time, concurrency)))
        job.progress("Timing under load", len(loads), len(loads))
        return loads

    def _time(self, concurrency: int) -> Load:
        models, count = self.job.models, max(len(self.requests), _WAVES * concurrency)
        limits = {"max_step_tokens": DEFAULT_STEP_TOKENS, "kv_cache_tokens": models.affordable_cache_tokens()}
        client = Client(concurrency, lengths_of(in_order(self.traces, count)), **limits)
        before = self._bench(client)
        models.set_budget(client.kv_cache_tokens)
        models.reserve([before.places])
        stalls = take_turns(models, {_BENCH: _contender(before, _REPEATS_BEFORE)})
        costs = _costs_of(before)
        entrants = [
            client.best(method, self.choices, costs, self.profile_traces, self.job.seed)
            for method in dict.fromkeys(["ar", *self.methods])
        ]

        contenders, sent, needs = {}, [], []
        for entrant in entrants:
            batching = Batching.checked(max_batch=concurrency, on_miss=entrant.on_miss, **limits)
            if models.target_info.pads:
                self._warm_up(entrant, batching)
            batch, own = Batch(models, batching), self._sequences(entrant, self.requests, count)
            sent.append(own)
            places = map(places_needed, own, (tokens for _, tokens in client.lengths))
            needs.append(sum(sorted(places)[-concurrency:]))
            contenders[entrant.settings.method] = contender_of(
                batch, _closed_loop(batch, own, client), entrant.on_all_cores
            )
        beside = self._bench(client, [one.settings.schedule for one in entrants])
        models.reserve([*needs, beside.places])
        stalls += take_turns(models, contenders | {_BENCH: _contender(beside, _REPEATS_BESIDE)})
        runs = [self._run(entrant, own, sent[0]) for entrant, own in zip(entrants, sent, strict=True)]
        return Load(
            concurrency=concurrency,
            **limits,
            costs=costs,
            concurrent_costs=_costs_of(beside),
            runs=runs,
            stalls=Stalls(**stalls),
        )

    def _sequences(
        self, entrant: Entrant, requests: Sequence[sequences.Request], count: int
    ) -> list[sequences.Sequence]:
        """The requests, in order and again."""
        models, odds, own = self.job.models, rank_odds(self.profile_traces), []
        for number in range(count):
            at = number % len(requests)
            script = Script(self.traces[at], models.target_info.vocab_size) if self.is_scripted else None
            own.append(sequences.Sequence(models, requests[at], entrant.settings.schedule, odds, script))
        return own

    def _warm_up(self, entrant: Entrant, batching: Batching) -> None:
        """A GPU loads a kernel at its first use, and sampling a whole batch takes others than one request."""
        batch = Batch(self.job.models, batching)
        for sequence in self._sequences(entrant, list(map(shortened, self.requests)), batching.max_batch):
            batch.add(sequence)
        batch.run_to_end()

    def _bench(self, client: Client, schedules: Sequence[Method] = ()) -> BatchBench:
        prompt, answer = map(fmean, zip(*client.lengths, strict=True))
        chunk = min(round(prompt), client.max_step_tokens)
        return BatchBench(
            self.job.models,
            self.job.task.sampling,
            client.concurrency,
            round(prompt + answer / 2),
            chunk,
            schedules,
        )

    def _run(
        self, entrant: Entrant, own: list[sequences.Sequence], of_ar: list[sequences.Sequence]
    ) -> LoadRun:
        same = sum(one.tokens == other.tokens for one, other in zip(own, of_ar, strict=True))
        return LoadRun(
            **dict(entrant),
            requests=list(map(_timed, own)),
            identical_to_ar=same if self.job.task.sampling.greedy and not self.is_scripted else None,
        )


def _contender(bench: BatchBench, repeats: int) -> Contender:
    return Contender(bench.steps(repeats), bench.caches, warms_up=True)


def _closed_loop(batch: Batch, own: list[sequences.Sequence], client: Client) -> Iterator[float]:
    """Each answer that ends lets the next request go."""
    unsent, total = own[::-1], sum(map(sum, client.lengths))
    while unsent or batch:
        while unsent and len(batch) < client.concurrency:
            batch.add(unsent.pop())
        batch.step()
        yield sum(one.prefilled + one.position for one in own) / total


def _timed(one: sequences.Sequence) -> TimedRequest:
    moments = one.arrived, one.first_token_at, one.first_token_at + one.run.duration
    sent, first_token, finished = (round(moment, 6) for moment in moments)
    return TimedRequest(sent, first_token, finished, one.position, len(one.run.rounds))


def _costs_of(bench: BatchBench) -> BatchCosts:
    return BatchCosts(
        own_devices=bench.costs(False), all_cores=bench.costs(True) if bench.models.all_cores else None
    )
