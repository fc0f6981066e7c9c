"""Measure a step's costs up to one load, by timing batched passes over random tokens."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import partial
from statistics import fmean
from typing import Any

from ...sim.costs.padding import WIDEST
from ...sim.costs.steps import StepCosts
from ...sim.costs.timed_steps import Pass, fit_passes
from ...sim.methods.ar import Autoregressive
from ...sim.methods.base import Method
from ...sim.methods.lanes import most_lanes
from ...sim.methods.sps import Sps
from ...sim.sampling import Sampling
from ..decoding.batch import Batch, Batching
from ..decoding.sequence import Request, Sequence
from ..workers.pair import WorkerPair
from ..workers.worker import finish
from .stand_ins import DRAFT_STEPS, StandIns, passes_in_a_call

_WIDTHS, _LANES = (1, 2, 3, 4, 6, 8), (1, 2, 4)
_UPKEEP_REPEATS = 2  # it is a small part of a step, and takes several steps to time
_MOST_TOKENS = 64  # in a decoding pass without a graph, unless its requests have only two each


class BatchBench:
    """It never sees a request, beyond the typical lengths. Both placements are timed cell by cell in turn."""

    def __init__(
        self,
        models: WorkerPair,
        sampling: Sampling,
        load: int,
        context: int,
        chunk: int,
        schedules: Collection[Method] = (),
    ) -> None:
        """With `schedules`, it leaves out the passes that are wider than theirs."""
        self.models, self.sampling, self.load = models, sampling, load
        self.context = max(2, min(context, models.context_limit - max(_WIDTHS)))
        self.stand_ins = StandIns(models, sampling, load + 1)  # the last one reads the chunks
        self.caches = self.stand_ins.caches
        self.placements = (False, True) if models.all_cores else (False,)
        self.pads = {"target": models.target_info.pads, "draft": models.draft_info.pads}
        widest = max((one.widest_pass for one in schedules), default=_WIDTHS[-1])
        lanes = max(map(most_lanes, schedules), default=_LANES[-1])
        self.prefill = Pass(0, 1, min(chunk, models.context_limit))
        # The batch is full but for its first steps and its last.
        fewer = [Pass(1, 1), Pass(max(1, load // 2), 2), self.prefill]
        self.passes = {
            "target": sorted({*fewer, *self._full("target", _WIDTHS, widest)}),
            "draft": sorted({*fewer, *self._full("draft", _LANES, lanes)}),
        }
        # That its caches may take, with those of the short requests that time a step's upkeep.
        longest = self.context + max(*_WIDTHS, DRAFT_STEPS * max(_LANES))
        self.places = (load + 1) * models.places_for(longest) + load * models.places_for(0)
        self.places += models.places_for(self.prefill.chunk)
        self.samples: defaultdict[Any, list[float]] = defaultdict(list)

    def steps(self, repeats: int) -> Iterator[float]:
        """Warm up, and then time a cell at each step, and yield the share that is done."""
        self.stand_ins.move_to(self.context)
        cells: list[Callable[[bool], object]] = []
        for repeat in range(repeats):
            if repeat < _UPKEEP_REPEATS:
                cells.append(self._time_upkeep)
            cells += [
                partial(self._time, model, one) for model, passes in self.passes.items() for one in passes
            ]
            cells += [
                partial(self._time_together, one)
                for one in (Pass(self.load, 2), self.prefill, Pass(self.load, 1))
            ]
        for all_cores in self.placements:  # the first calls compile, and on a GPU load each shape's kernels
            with self.models.on_all_cores(all_cores):
                for model, passes in self.passes.items():
                    for one in passes if self.pads[model] else [Pass(self.load, 1)]:
                        finish(self.stand_ins.start(model, one))
        yield 0.0
        for done, cell in enumerate(cells, 1):
            for all_cores in self.placements:
                with self.models.on_all_cores(all_cores):
                    cell(all_cores)
            yield done / len(cells)

    def costs(self, all_cores: bool) -> StepCosts:
        def mean(*key: object) -> float:
            return fmean(self.samples[*key, all_cores])

        (target, per_output), (draft, per_logits) = (
            fit_passes({one: mean(model, one) for one in passes}, self.context, self.pads[model])
            for model, passes in self.passes.items()
        )
        alone, loaded = (mean("upkeep", Autoregressive, requests) for requests in (1, self.load))
        per_request = max(0.0, loaded - alone) / max(1, self.load - 1)
        contention, of_prefills = (
            1.0 if all_cores else min(max(mean("delay", prefills) / mean("shorter", prefills), 0.0), 1.0)
            for prefills in (False, True)
        )
        return StepCosts(
            target._replace(fixed=max(0.0, alone - per_request), per_request=per_request),
            draft._replace(per_request=per_logits),
            per_output=per_output,
            per_round=max(0.0, mean("upkeep", Sps, self.load) - loaded),
            contention=contention,
            draft_rereads=False,
            prefills_beside=True,
            prefill_contention=min(of_prefills / contention, 1.0) if contention else 1.0,
        )

    def _full(self, model: str, widths: tuple[int, ...], needed: int) -> list[Pass]:
        most = next((width for width in widths if width >= needed), widths[-1])
        tokens = WIDEST if self.pads[model] else _MOST_TOKENS
        fitting = (width for width in widths if width <= 2 or self.load * width <= tokens)
        return [Pass(self.load, width) for width in fitting if width <= most]

    def _time(self, model: str, one: Pass, all_cores: bool) -> float:
        """It returns the whole call's seconds."""
        seconds = self.stand_ins.time(model, one)
        self.samples[model, one, all_cores].append(seconds)
        return seconds * passes_in_a_call(model, one)

    def _time_together(self, one: Pass, all_cores: bool) -> None:
        """How much longer than the longer job both take, side by side."""
        if all_cores:
            return
        shorter, longer = sorted(self._time(model, one, False) for model in self.passes)
        calls = [self.stand_ins.start(model, one) for model in self.passes]
        finish(*calls)
        both = max(call.span.end for call in calls) - min(call.span.start for call in calls)
        self.samples["delay", bool(one.chunk), False].append(both - longer)
        self.samples["shorter", bool(one.chunk), False].append(shorter)

    def _time_upkeep(self, all_cores: bool) -> None:
        """What a real step takes besides its passes: scheduling, hand-offs, rollback and resampling."""
        cases: list[tuple[Method, int]] = [(Autoregressive(), requests) for requests in {1, self.load}]
        for schedule, requests in [*cases, (Sps(gamma=1), self.load)]:
            batch = Batch(self.models, Batching(max_batch=requests))
            for seed in range(requests):
                request = Request(self.stand_ins.reading(0, 0, 1).tokens, 2, self.sampling, seed)
                batch.add(sequence := Sequence(self.models, request, schedule, ignore_eos=True))
            batch.run_to_end()
            times = sequence.run.rounds[0].times
            outside = times.whole.duration - times.alone.duration - times.target.duration
            self.samples["upkeep", type(schedule), requests, all_cores].append(outside)
