"""The rows of some of a sweep's cells. Cells that differ only in c share their rounds."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

from ...sim.methods.lookup import method_named, parse_methods
from ...sim.methods.settings import Choices, Settings
from ...sim.support.errors import InputError
from ...sim.support.notes import Note, with_remedies
from ..estimate.sources import Sources
from ..prediction.on_gpus import GpuPredictor
from ..prediction.options import PredictOptions
from ..prediction.rounds import Figures, RoundSimulator, Simulated, simulate_each
from .grid import EQUAL_HARDWARE, INPUT_AXES, GridCell, SweepGrid, version_digest

_Row = dict[str, Any]
_Values = tuple[tuple[str, Any], ...]


class SweptRows(NamedTuple):
    rows: list[tuple[Any, ...]]
    notes: list[Note]


def simulate_cells(grid: SweepGrid, identity: str, digest: str, cells: Sequence[GridCell]) -> SweptRows:
    """Each row is what `predict` gives for its cell, so it does not matter who computes it, or when."""
    if digest != version_digest():
        raise InputError("A worker has another version of specbranch. Install this one on every worker.")
    parse_methods([*grid.own, "ar"])  # in another process, this makes their names known
    groups = defaultdict(list)
    for at, cell in enumerate(cells):
        groups[cell.alpha, grid.shares_rounds or cell.latency_ratio, cell.drafter, cell.concurrency].append(
            at
        )
    swept = {method: " ".join(grid.swept_by(method)) for method in grid.methods}
    rows: list[tuple[Any, ...]] = [()] * len(cells)
    notes = []
    for places in groups.values():
        group = [cells[at] for at in places]
        found, new_notes = (_rows_on_gpus if grid.options.target else _rows)(grid, group)
        for at, cell, row in zip(places, group, found, strict=True):
            row = row | {
                "gamma": row["gamma"] or cell.settings["gamma"],
                "drafter": cell.drafter,
                "concurrency": cell.concurrency,
                "swept": swept[cell.method],
                "sweep_id": identity,
            }
            rows[at] = tuple(map(row.get, grid.columns))
        notes += new_notes
    return SweptRows(rows, list(dict.fromkeys(notes)))


def _options(grid: SweepGrid, cell: GridCell) -> PredictOptions:
    inputs = {name: getattr(cell, name) for name in INPUT_AXES}
    if cell.drafter:
        inputs |= {"drafter": (cell.drafter,), "draft": grid.drafts[cell.drafter].name}
    return grid.options.model_copy(update=inputs)


def _question(cell: GridCell) -> tuple[str, _Values]:
    """Its method, and the settings that this reads. One without a γ has the same answer for each."""
    declared = method_named(cell.method).settings
    return cell.method, tuple([one for one in cell.settings.items() if one[0] in declared])


def _rows(grid: SweepGrid, cells: Sequence[GridCell]) -> tuple[list[_Row], list[Note]]:
    simulators = {
        ratio: RoundSimulator(_options(grid, next(some)), grid.profile)
        for ratio, some in groupby(cells, key=lambda cell: cell.latency_ratio)
    }
    asked = [(_question(cell), cell.latency_ratio) for cell in cells]
    chosen: dict[float | None, list[Settings]] = {ratio: [] for ratio in simulators}
    ratios_of, rows = defaultdict(list), {}
    for question, ratio in dict.fromkeys(asked):
        ratios_of[question].append(ratio)
    for question, ratios in ratios_of.items():
        method, settings = question
        placed = [one for ratio in ratios for one in simulators[ratio].placements(method)]
        found = simulate_each(placed, method, Choices(hrad=grid.hrad, **dict(settings)))
        is_assumed, places = placed[0].is_assumed(found[0].simulation.settings), len(placed) // len(ratios)
        for at, ratio in enumerate(ratios):
            own, simulator = found[at * places], simulators[ratio]
            row = rows[question, ratio] = _row(
                own.figures, simulator.alpha, simulator.latency_ratio, is_assumed
            )
            row[EQUAL_HARDWARE] = _on_equal_hardware(found[at * places : (at + 1) * places])
            chosen[ratio].append(own.simulation.settings)
    choices = Choices(hrad=grid.hrad)
    notes = [note for ratio, one in simulators.items() for note in one.notes(chosen[ratio], choices)]
    return [rows[one] for one in asked], notes


def _on_equal_hardware(placed: Sequence[Simulated]) -> float:
    """In the method's better placement, as `predict` ranks it."""
    return 1.0 if placed[0].figures["method"] == "ar" else max(one.figures[EQUAL_HARDWARE] for one in placed)


def _rows_on_gpus(grid: SweepGrid, cells: Sequence[GridCell]) -> tuple[list[_Row], list[Note]]:
    predictor = GpuPredictor(_options(grid, cells[0]), Sources())
    draft = predictor.drafts[0]

    @cache
    def row_of(method: str, settings: _Values) -> _Row:
        if not (placements := predictor.placements(method, draft)):
            raise InputError(f"{predictor.misfits[0]} Try a larger --tp.")
        result = predictor.result(method, placements[0], Choices(**dict(settings)))
        alpha, latency_ratio, _ = predictor.drafting(draft, result)
        row = _row(vars(result), alpha, latency_ratio, method_named(method).replays_passes)
        return row | {EQUAL_HARDWARE: result.speedup_per_device}

    rows = [row_of(*_question(cell)) for cell in cells]
    return rows, with_remedies(predictor.notes, {"imports": None})


def _row(figures: Figures, alpha: float, latency_ratio: float, is_assumed: bool) -> _Row:
    added = {
        "alpha": alpha,
        "latency_ratio": latency_ratio,
        "simulated_alpha": figures["alpha"],
        "assumed": is_assumed,
    }
    return {**figures, **(figures["own"] or {}), **added}
