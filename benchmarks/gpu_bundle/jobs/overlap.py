"""How far a draft's steps overlap with the target's pass on one GPU, with the calls that a round makes."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any, NamedTuple

from benchmarks.gpu_bundle.figures import Overlap, OverlapCase, keep
from benchmarks.gpu_bundle.pairs import Pair, engine_options, on_one_device
from specbranch.engine import Engine
from specbranch.engine.measure.stand_ins import DRAFT_STEPS, StandIns
from specbranch.engine.workers.pair import WorkerPair
from specbranch.engine.workers.target import TargetModel
from specbranch.engine.workers.worker import Call, finish
from specbranch.sim import Sampling

_WIDTH = DRAFT_STEPS + 1
_WARM_UPS = 3


class Grid(NamedTuple):
    context: int
    requests: tuple[int, ...]
    lanes: tuple[int, ...]
    repeats: int


GRID, TOY_GRID = Grid(1000, (1, 8, 32), (1, 4), 50), Grid(24, (1, 2), (2,), 2)


def main(pair: Pair, toy: bool) -> None:
    with Engine(**engine_options(pair, toy), **on_one_device()) as engine:
        keep("overlap", measure(engine.models, TOY_GRID if toy else GRID))


def measure(models: WorkerPair, grid: Grid) -> Overlap:
    stand_ins, cases, stalls = StandIns(models, Sampling(), max(grid.requests)), [], Counter[str]()
    most_slots = grid.context + _WIDTH * max(grid.lanes)
    models.reserve([len(stand_ins.caches) * models.places_for(most_slots)])
    stand_ins.move_to(grid.context)
    for requests in grid.requests:
        for lanes in grid.lanes:
            draft, target = partial(stand_ins.lanes, lanes, requests), partial(_verify, stand_ins, requests)
            for _ in range(_WARM_UPS):
                _milliseconds(draft, target)
            with models.undisturbed() as inside:
                # In turns, so that drift touches all three alike. A round, too, starts the draft first.
                samples = [
                    (_milliseconds(target), _milliseconds(draft), _milliseconds(draft, target))
                    for _ in range(grid.repeats)
                ]
            stalls.update(inside)
            times = zip(("target_ms", "draft_ms", "together_ms"), zip(*samples, strict=True), strict=True)
            cases.append(
                OverlapCase(requests=requests, lanes=lanes, **{name: median(own) for name, own in times})
            )
    models.release(stand_ins.caches)
    return Overlap(
        models=models.setup.short_label,
        backend=models.target_info.backend,
        stalls=stalls,
        context=grid.context,
        width=_WIDTH,
        draft_steps=DRAFT_STEPS,
        cases=cases,
    )


def _verify(stand_ins: StandIns, requests: int) -> Call[Any]:
    return stand_ins.models.target.submit(TargetModel.verify, stand_ins.checks(_WIDTH, requests), False)


def _milliseconds(*jobs: Callable[[], Call[Any]]) -> float:
    """From the first start to the last end. A worker's span ends when the GPU has done its work."""
    calls = [job() for job in jobs]
    finish(*calls)
    return 1000 * (max(call.span.end for call in calls) - min(call.span.start for call in calls))
