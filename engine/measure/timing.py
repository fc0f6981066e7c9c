"""Measure a pair's costs, by timing the very calls that decoding makes."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from ...sim.costs.padding import WIDTHS
from ...sim.costs.smoothing import smoothed
from ...sim.costs.tables import Costs, Footprint, LatencyTable
from ...sim.profiles.profile import Timings
from ...sim.sampling import Sampling
from ...sim.support.errors import InputError
from ...sim.support.progress import Progress, silent
from ..decoding.round_loop import resample
from ..decoding.verification import Key
from ..drafters.model import ModelDrafter
from ..hrad.inference import Newest, signals
from ..workers.draft import DraftModel
from ..workers.pair import WorkerPair
from ..workers.target import Check, Rejection, TargetModel
from ..workers.worker import Call, finish
from . import energy
from .stand_ins import DRAFT_STEPS, StandIns

_BACKGROUND_WIDTH = 4
_KEY = Key(0, 0)
# A chain's draft step reads one token, or two after a bonus token. A tree's reads a level.
_SERIAL_STEPS = (1, 2)
_ALL_CORES = " on all cores"  # ends the names of that placement's samples
# A hiccup of the machine counts as at most this many times the median. Decoding meets hiccups too.
_LONGEST = 2.0
# Every speedup is divided by the one-token pass, so it is timed anew after each of this many widths.
_BASELINE_EVERY = 4


class TimingGrid(NamedTuple):
    widths: Sequence[int]
    lanes: Sequence[int]
    repeats: int
    side_by_side: bool
    all_cores: bool = True  # also with both models on all the cores, where the draft has some of its own
    baseline_passes: int = 3  # each time that the one-token pass is timed


PROBE = TimingGrid((1, 4, 8), (1, 4, 12), repeats=2, side_by_side=False, all_cores=False, baseline_passes=1)


Samples = defaultdict[Any, list[float]]


def full_grid(prompts: int, widest: int = 0) -> TimingGrid:
    """A profile on more prompts also times each cell more often, so that both halves gain precision."""
    widths = [1, 2, 3, 4, 5, 6, 7, 8, 12, 16, *([widest] if widest > 16 else [])]
    lanes = (1, 2, 3, 4, 6, 8, 12, 16)
    return TimingGrid(widths, lanes, repeats=min(max(4, prompts // 6), 8), side_by_side=True)


def grid_up_to(width: int, lanes: int, repeats: int, side_by_side: bool = True) -> TimingGrid:
    """The full grid, as far as passes of this width and steps of this many lanes need it."""
    full = full_grid(0)
    lanes = max(lanes, 2)  # after a bonus token, a draft step reads two tokens
    widths, counts = (
        [*(size for size in sizes if size < most), most]
        for sizes, most in ((full.widths, width), (full.lanes, lanes))
    )
    return TimingGrid(widths, counts, repeats, side_by_side)


def measure_costs(
    models: WorkerPair,
    contexts: Sequence[int],
    sampling: Sampling,
    grid: TimingGrid,
    progress: Progress = silent,
    meter_power: bool = True,
) -> Timings:
    """Latency tables for these contexts, as far as both models can hold them."""
    bench = Bench(models, contexts, sampling, grid)
    try:
        with models.guarded():
            models.reserve([bench.places])
            steps = bench.steps()
            next(steps)
            progress("Timing passes", 0, grid.repeats)
            with models.undisturbed():
                for share in steps:
                    progress("Timing passes", int(share * grid.repeats), grid.repeats)
            footprints = bench.footprints() if grid.side_by_side and meter_power else models.footprints
    finally:
        models.release([bench.cache])
    sweeps = [bench.costs(footprints, [sweep]) for sweep in bench.sweeps]
    on_all_cores = [one for sweep in bench.sweeps if (one := bench.all_cores_costs([sweep]))]
    shared = bench.all_cores_costs()
    costs = smoothed(bench.costs(footprints), sweeps)
    return Timings(costs, sweeps, shared and smoothed(shared, on_all_cores), on_all_cores)


class Bench:
    """Times passes over random tokens. It never sees a request, beyond the length of its prompt."""

    def __init__(
        self, models: WorkerPair, contexts: Sequence[int], sampling: Sampling, grid: TimingGrid
    ) -> None:
        widths = [width for width in grid.widths if 2 * width <= models.context_limit]
        longest = models.context_limit - max(*widths, _BACKGROUND_WIDTH, DRAFT_STEPS + 1)
        if longest < 2:
            raise InputError(
                f"A context of {models.context_limit} tokens is too short to time. Use other models."
            )
        self.contexts = sorted({max(2, min(context, longest)) for context in contexts})
        self.pads = {"target": models.target_info.pads, "draft": models.draft_info.pads}
        self.grid = grid._replace(
            widths=_with_steps(widths) if self.pads["target"] else widths,
            lanes=_with_steps(grid.lanes) if self.pads["draft"] else grid.lanes,
            all_cores=grid.all_cores and bool(models.all_cores),
        )
        self.models, self.sampling = models, sampling
        past_the_text = max(*widths, _BACKGROUND_WIDTH, DRAFT_STEPS * max(self.grid.lanes))
        self.places = models.places_for(self.contexts[-1] + past_the_text)  # that its cache may take
        self.sweeps: list[Samples] = []
        self.stand_ins = StandIns(models, sampling)
        (self.cache,) = self.stand_ins.caches

    def steps(self) -> Iterator[float]:
        """Warm up, and then time a few cells at each step, and yield the share that is done."""
        self._warm_up()
        yield 0.0
        grid, done = self.grid, 0
        total = grid.repeats * len(self.contexts) * max(len(grid.widths), len(grid.lanes))
        # Every repeat visits every cell, so that drift in machine speed touches them all alike.
        for _ in range(grid.repeats):
            self.samples: Samples = defaultdict(list)
            self.sweeps.append(self.samples)
            for context in self.contexts:
                for _ in self._sweep(context):
                    done += 1
                    yield done / total

    def costs(self, footprints: tuple[Footprint, Footprint], sweeps: Sequence[Samples] = ()) -> Costs:
        """From these sweeps, or from all."""
        typical = partial(_typical_of, sweeps or self.sweeps)
        return Costs(
            target=self._table(typical, "target", self.grid.widths),
            draft=self._table(typical, "draft", self.grid.lanes),
            handoff=typical("handoff"),
            hrad=typical("hrad") if self.models.has_hrad else 0.0,
            rollback=typical("rollback"),
            accept_test=0.0 if self.sampling.greedy else typical("accept test"),
            resample=0.0 if self.sampling.greedy else typical("resample"),
            devices=self.models.devices,
            spread=self.models.spread,
            # Without side-by-side timings, taking turns is the cautious guess for a shared device.
            take_turns=self.models.devices == 1 and not self.grid.side_by_side,
            target_footprint=footprints[0],
            draft_footprint=footprints[1],
        )

    def all_cores_costs(self, sweeps: Sequence[Samples] = ()) -> Costs | None:
        """With both models on all the cores, if that was timed. A round's upkeep takes one core anyway."""
        if not self.grid.all_cores:
            return None
        typical = partial(_typical_of, sweeps or self.sweeps)
        return self.costs(self.models.all_cores_footprints, sweeps).model_copy(
            update={
                "target": self._table(typical, "target", self.grid.widths, _ALL_CORES),
                "draft": self._table(
                    typical, "draft", sorted({*_SERIAL_STEPS, *self.grid.lanes}), _ALL_CORES
                ),
                "handoff": typical("handoff" + _ALL_CORES),
                "devices": 1,
                "take_turns": True,
            }
        )

    def _table(
        self, typical: Callable[..., float], model: str, sizes: Sequence[int], placement: str = ""
    ) -> LatencyTable:
        name, steps = model + placement, DRAFT_STEPS if model == "draft" else 1
        alone, side_by_side = (
            [
                [typical((name, context, size, together)) / steps for size in sizes]
                for context in self.contexts
            ]
            for together in (False, self.grid.side_by_side and not placement)
        )
        return LatencyTable(
            contexts=self.contexts,
            sizes=list(sizes),
            alone=alone,
            side_by_side=side_by_side,
            padded=self.pads[model],
        )

    def footprints(self) -> tuple[Footprint, Footprint]:
        """With measured watts for each model whose device has an energy counter."""
        models = self.models
        target, draft = models.footprints
        return (
            _metered(target, models.target_info.gpu_uuids, self._pass),
            _metered(draft, models.draft_info.gpu_uuids, self._lanes),
        )

    def _warm_up(self) -> None:
        """The first calls warm caches and allocators."""
        models = self.models
        self.stand_ins.move_to(self.contexts[-1])
        with_features = models.target.submit(
            TargetModel.verify, self.stand_ins.checks(_BACKGROUND_WIDTH), True
        )
        finish(with_features, self._lanes(2))
        if any(self.pads.values()):  # a GPU loads each shape's kernels at their first use
            for width, lanes in zip_longest(self.grid.widths, self.grid.lanes, fillvalue=1):
                finish(self._pass(width), self._lanes(lanes))
        if not self.sampling.greedy:
            self._resample()
        if self.grid.all_cores:
            with models.on_all_cores():  # which may compile the kernels for several threads
                finish(self._pass(_BACKGROUND_WIDTH))
                finish(self._lanes(2))

    def _sweep(self, context: int) -> Iterator[None]:
        self.context, side_by_side = context, self.grid.side_by_side
        self.stand_ins.move_to(context)
        for index, (width, lanes) in enumerate(zip_longest(self.grid.widths, self.grid.lanes)):
            # In a round each model starts after the other has run, from rest and with cold caches.
            if lanes:
                finish(self._pass(1))
                self._time("draft", lanes, self._lanes)
            if width and width > 1:
                if not lanes:
                    finish(self._lanes())
                self._time("target", width, self._pass)
            if side_by_side and width:
                self._time_beside("target", width, self._pass, self._lanes)
            if lanes:
                if side_by_side:
                    self._time_beside("draft", lanes, self._lanes, self._pass)
                self._time_upkeep()
            if index % _BASELINE_EVERY == 0:
                finish(self._pass(1))  # `ar`'s passes follow their own kind instead
                for _ in range(self.grid.baseline_passes):
                    self._time("target", 1, self._pass)
            if self.grid.all_cores:
                self._time_on_all_cores(width, _SERIAL_STEPS[index % len(_SERIAL_STEPS)], lanes)
            yield

    def _time_on_all_cores(self, width: int | None, step: int, level: int | None) -> None:
        """A serial round, right after the same cells on each model's own cores, so that drift cancels."""
        with self.models.on_all_cores():
            finish(self._pass(1))
            self._time("target", 1, self._pass, _ALL_CORES)
            self._time("draft", step, self._lanes, _ALL_CORES)
            if width and width > 1:
                self._time("target", width, self._pass, _ALL_CORES)
            if level and level not in _SERIAL_STEPS:
                self._time("draft", level, self._lanes, _ALL_CORES)

    def _time(self, model: str, size: int, work: Callable[[int], Call[Any]], placement: str = "") -> None:
        start = time.perf_counter()
        call = work(size)
        finish(call)
        self.samples["handoff" + placement].append(time.perf_counter() - start - call.span.duration)
        self.samples[model + placement, self.context, size, False].append(call.span.duration)

    def _time_beside(
        self, model: str, size: int, work: Callable[[int], Call[Any]], background: Callable[[], Call[Any]]
    ) -> None:
        other, call = background(), work(size)
        finish(other)
        while not call.ready:
            finish(background())
        finish(call)
        self.samples[model, self.context, size, True].append(call.span.duration)

    def _time_upkeep(self) -> None:
        """What a round does besides its passes, with the cold caches that follow them."""
        if not self.sampling.greedy:
            start = time.perf_counter()
            self.models.target.submit(TargetModel.chances, [(self.cache, 0, 0)]).result()
            tested = time.perf_counter()
            self._resample()
            self.samples["accept test"].append(tested - start)
            self.samples["resample"].append(time.perf_counter() - tested)
        if self.models.has_hrad:
            hrad = self.models.target.submit(signals, [Newest(self.cache, 0, 0)])
            finish(hrad)
            self.samples["hrad"].append(hrad.span.duration)
        rollback = self.models.draft.submit(DraftModel.roll_back, [(self.cache, self.context, -1)])
        finish(rollback)
        self.samples["rollback"].append(rollback.span.duration)
        self.stand_ins.rewind_draft()

    def _resample(self) -> None:
        resample(self.models, ModelDrafter(self.models), [Rejection(self.cache, 0, _KEY, None)])

    def _pass(self, width: int = _BACKGROUND_WIDTH) -> Call[Any]:
        return self.models.target.submit(_verify, self.stand_ins.checks(width))

    def _lanes(self, lanes: int = 1) -> Call[Any]:
        return self.stand_ins.lanes(lanes)


def _with_steps(sizes: Sequence[int]) -> list[int]:
    """Both sides of each step in a padded pass's cost, so that no straight line is drawn across one."""
    edges = {edge for width in WIDTHS for edge in (width, width + 1) if edge < max(sizes)}
    return sorted({*sizes, *edges})


def _metered(footprint: Footprint, gpus: Sequence[str | None], work: Callable[[], Call[Any]]) -> Footprint:
    def watts(activity: Callable[[], None]) -> float | None:
        start, counter = time.perf_counter(), energy.joules_used(gpus)
        while counter is not None and time.perf_counter() - start < energy.METERED_SECONDS:
            activity()
        joules = energy.joules_since(counter, gpus)
        return None if joules is None else joules / (time.perf_counter() - start)

    busy, idle = watts(lambda: finish(work())), watts(lambda: time.sleep(energy.METERED_SECONDS))
    if busy is None or idle is None:
        return footprint
    return footprint.model_copy(update={"busy_watts": busy, "idle_watts": idle, "watts_source": "measured"})


def _verify(target: TargetModel, checks: list[Check]) -> None:
    """Runs in a worker: a pass without hidden states, as `ar` makes it. The earlier ones stay, for H-RAD."""
    cache = checks[0].reading.cache
    features = target.outputs[cache].features
    target.verify(checks, False)
    target.outputs[cache] = target.outputs[cache]._replace(features=features)


def _typical_of(sweeps: Sequence[Samples], key: Any) -> float:
    """The mean of the samples under this key, to the nanosecond."""
    samples = [one for sweep in sweeps for one in sweep[key]]
    return round(float(np.minimum(samples, _LONGEST * np.median(samples)).mean()), 9)
