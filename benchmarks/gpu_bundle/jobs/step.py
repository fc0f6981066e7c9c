"""A whole step of `ar` for a batch of long requests: scheduling, the pass, and the choice of tokens."""

import time
from collections import Counter
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks.gpu_bundle.figures import StepCase, Steps, keep
from benchmarks.gpu_bundle.pairs import Pair, engine_options
from specbranch.engine import Engine
from specbranch.engine.decoding.batch import Batch, Batching
from specbranch.engine.decoding.sequence import Request, Sequence
from specbranch.engine.workers.pair import WorkerPair
from specbranch.sim import Sampling, Settings

_WARM_UPS = 4


class Grid(NamedTuple):
    context: int  # in the middle of the timed steps
    requests: tuple[int, ...]
    steps: int


GRID, TOY_GRID = Grid(1000, (1, 8, 32), 100), Grid(24, (1, 3), 4)


def main(pair: Pair, toy: bool) -> None:
    with Engine(**engine_options(pair, toy) | {"draft": None}) as engine:
        keep("step", measure(engine.models, TOY_GRID if toy else GRID))


def measure(models: WorkerPair, grid: Grid) -> Steps:
    cases, stalls = [], Counter[str]()
    for requests in grid.requests:
        models.reserve([requests * models.places_for(grid.context + grid.steps)])
        batch, first = _batch(models, requests, grid)
        with batch.running():
            for _ in range(1 + _WARM_UPS):  # the first reads all the prompts
                batch.step()
            with models.undisturbed() as inside:
                steps, passes = zip(*(_timed_step(batch, first) for _ in range(grid.steps)), strict=True)
            batch.cancel(list(batch.sequences.values()))
        stalls.update(inside)
        cases.append(StepCase(requests=requests, step_ms=1000 * median(steps), pass_ms=1000 * median(passes)))
    return Steps(
        models=models.target_spec.source.name,
        backend=models.target_info.backend,
        stalls=stalls,
        context=grid.context,
        cases=cases,
    )


def _batch(models: WorkerPair, requests: int, grid: Grid) -> tuple[Batch, Sequence]:
    """No request ends in a timed step."""
    batch, rng = Batch(models, Batching(max_batch=requests)), np.random.default_rng(0)
    shape = requests, grid.context - _WARM_UPS - grid.steps // 2
    for prompt in rng.integers(models.target_info.vocab_size, size=shape).tolist():
        request = Request(prompt, 2 + _WARM_UPS + grid.steps, Sampling(), 0)
        batch.add(Sequence(models, request, Settings(method="ar").schedule))
    return batch, next(iter(batch.sequences.values()))


def _timed_step(batch: Batch, first: Sequence) -> tuple[float, float]:
    start, in_passes = time.perf_counter(), first.pass_seconds
    advanced = batch.step()
    seconds = time.perf_counter() - start
    assert len(advanced) == batch.batching.max_batch, "a request sat out a timed step"
    return seconds, first.pass_seconds - in_passes
