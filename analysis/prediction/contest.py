"""Parallel against serial drafting for one pair, when both sides get the same GPUs and the same requests.

Each side cuts its GPUs into replicas as suits it best, and they share the requests evenly. A target takes up
to a node, and its draft may be in another. The fleet is so large that no GPU is left over, which would count
against replicas of 3, 5 or 9.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from math import ceil, hypot, inf
from typing import Any, Literal, NamedTuple

from ...sim.costs.model_catalog import short_name
from ...sim.costs.placement import Drafter
from ...sim.methods.keywords import choices_for
from ...sim.methods.lookup import method_named
from ...sim.methods.specbranch import SpecBranch
from ...sim.methods.table import METHODS
from ...sim.support.errors import InputError
from ...sim.support.validated import Record, require_whole
from ..estimate.checks import DoesNotFitError
from ..estimate.drafts import TYPICAL_HEAD, DraftFinder
from ..estimate.evaluation import Estimate
from ..estimate.fitting import counts_in_a_node
from ..estimate.known_drafts import known_sibling
from ..estimate.resolved import Resolved
from ..estimate.sources import Sources
from ..readers.evidence import Evidence
from ..scenario.catalogs import full_name, gpu_name
from ..scenario.drafters import can_run
from ..scenario.scenario import Speculation
from .answer import GpuResult
from .on_gpus import GpuPredictor
from .options import PredictOptions

NODE = 8  # GPUs. A load is the requests at once for each so many
LOADS = (1, 4, 16, 128)
STANDARD_ERRORS = 2  # that a lead must exceed
# They leave out that another seed may find other settings. That moves about one lead in 20 by more than this.
LEAST_MARGIN = 0.02
_MOST_LOAD = 4096

Challenger = Literal["specbranch", "parallel"]
# With the pair's draft model, without trees and with them; with any drafter that the target has.
Rival = Literal["chains", "trees", "any"]
Side = Challenger | Rival
Outcome = Literal["win", "tie", "loss"]


class Entry(NamedTuple):
    """A method on one kind of replica. The last four are what `predict` says of the busiest such replica."""

    method: str
    drafter: Drafter | None
    draft: str | None
    tp: int
    draft_gpus: int
    speed: float  # the fleet's tokens a second ÷ its requests, prefill included
    noise: float  # the standard error of that, as a share of it
    concurrency: int
    gamma: int | None
    speedup: float
    speedup_per_device: float

    @property
    def gpus(self) -> int:
        return self.tp + self.draft_gpus


class Match(NamedTuple):
    cell: "ContestCell"
    parallel: Entry
    serial: Entry

    @property
    def lead(self) -> float:
        return self.parallel.speed / self.serial.speed - 1

    @property
    def margin(self) -> float:
        """The lead that the simulation's noise could explain."""
        return max(LEAST_MARGIN, STANDARD_ERRORS * hypot(self.parallel.noise, self.serial.noise))

    @property
    def outcome(self) -> Outcome:
        return "tie" if abs(self.lead) <= self.margin else "win" if self.lead > 0 else "loss"


class ContestCell(Record):
    target: str
    draft: str
    gpu: str
    load: int
    alpha: float
    best: dict[Side, Entry]

    def match(self, challenger: Challenger = "specbranch", rival: Rival = "trees") -> Match:
        return Match(self, self.best[challenger], self.best[rival])


def contest(
    target: str,
    gpu: str,
    loads: Sequence[int] = LOADS,
    *,
    draft: str | None = None,
    alpha: float | None = None,
    task: str | None = None,
    prompt_tokens: int | None = None,
    output_tokens: int | None = None,
) -> list[ContestCell]:
    """A cell for each load, rising. `alpha` is the draft model's: other drafters keep their estimates."""
    if not loads:
        raise InputError(f"Give at least one load, in requests for each {NODE} GPUs.")
    for load in loads:
        require_whole("A load", load, 1, _MOST_LOAD)
    traffic = {"task": task, "prompt_tokens": prompt_tokens, "output_tokens": output_tokens}
    return list(map(_Contest(target, gpu, draft, alpha, traffic).cell, sorted(set(loads))))


def _sides_of(method: str, drafter: Drafter | None) -> tuple[Side, ...]:
    found = method_named(method)
    if found.has_lanes:
        return ("specbranch", "parallel") if found is SpecBranch else ("parallel",)
    if drafter not in (None, "model"):
        return ("any",)
    return ("trees", "any") if found.grows_tree else ("chains", "trees", "any")


def shared_out(requests: float, throughput: Callable[[int], float]) -> float:
    """Tokens a second for each request, where replicas have so many on average. Some get one more."""
    more = ceil(requests)
    fuller = requests - (more - 1)
    of_the_rest = (1 - fuller) * throughput(more - 1) if more > 1 and fuller < 1 else 0.0
    return (fuller * throughput(more) + of_the_rest) / requests


class _Layout(NamedTuple):
    method: str
    drafter: Drafter | None
    draft: str
    tp: int
    draft_gpus: int


class _Predictor(GpuPredictor):
    def _break_even(self, estimate: Estimate) -> None:
        """It is of no use here, and would take a fifth of the time."""


class _Contest:
    def __init__(
        self, target: str, gpu: str, draft: str | None, alpha: float | None, traffic: dict[str, Any]
    ) -> None:
        PredictOptions.checked(
            target=target, gpu=gpu, draft=draft, alpha=alpha, **traffic
        ).require_consistent()
        self.sources = Sources(Evidence.read(None))
        self.target, self.gpu = full_name(target), gpu_name(gpu, self.sources.gpus)
        model = self.sources.architecture(self.target, False)
        if not (draft := draft or known_sibling(self.target, None)):
            raise InputError(f"No draft model is known for {short_name(self.target)}. Give a draft.")
        (own,) = self._drafts([draft])
        if own.drafter != "model":
            raise InputError(f"{short_name(draft)} cannot draft beside its target. Give a draft model.")
        self.draft, self.alpha, self.traffic = own.draft or draft, alpha, traffic
        self._predictor, self._result = cache(self._new_predictor), cache(self._simulate)
        # A head that is only assumed has its kind for a name.
        others = [one for one in self._drafts([]) if one.drafter != "model" and one.draft != TYPICAL_HEAD]
        sizes = [tp for tp in counts_in_a_node(self.sources.gpus[self.gpu], model, None) if tp <= NODE]
        layouts = [one for tp in sizes for each in (own, *others) for one in self._layouts(each, tp)]
        self.ceilings = dict.fromkeys(layouts, inf)  # of their speeds
        if not any(method_named(one.method).has_lanes for one in layouts):
            raise DoesNotFitError(
                f"{short_name(self.target)} does not fit on a node of {self.gpu}. Choose a larger GPU."
            )

    def cell(self, load: int) -> ContestCell:
        """Loads must rise: a layout is passed over if it was too slow even under a lighter one."""
        best: dict[Side, Entry] = {}
        for layout, ceiling in sorted(self.ceilings.items(), key=lambda one: -one[1]):
            sides = _sides_of(layout.method, layout.drafter)
            if all(side in best and best[side].speed >= ceiling for side in sides):
                continue
            entry = self._entry(layout, load)
            self.ceilings[layout] = entry.speed
            best |= {side: entry for side in sides if side not in best or entry.speed > best[side].speed}
        one = best["specbranch"]
        result = self._result(
            _Layout(one.method, "model", self.draft, one.tp, one.draft_gpus), one.concurrency
        )
        alpha = round(result.alpha or 0.0, 2)
        return ContestCell(
            target=self.target, draft=self.draft, gpu=self.gpu, load=load, alpha=alpha, best=best
        )

    def _drafts(self, names: list[str]) -> list[Speculation]:
        return DraftFinder(self.target, names, (), {}, self.sources, []).found()

    def _layouts(self, draft: Speculation, tp: int) -> Iterator[_Layout]:
        name, is_model = draft.draft or "", draft.drafter == "model"
        try:
            self._predictor(name, tp, 1)
        except DoesNotFitError:
            return
        for method in map(method_named, METHODS):
            # Other drafters get what an engine runs: chains, and a head's trees.
            is_served = method.uses_draft and (method.in_vllm or method.grows_tree)
            if method.replays_passes or not (is_model or (is_served and can_run(draft.drafter, method.name))):
                continue
            for own, placed in self._placements(method.name, name, tp, 1).items():
                # On shared GPUs the models take turns, so nothing is drafted in parallel.
                if placed.holds_requests and (own or not method.has_lanes):
                    yield _Layout(method.name, draft.drafter, name, tp, own)

    def _entry(self, layout: _Layout, load: int) -> Entry:
        requests = load * (layout.tp + layout.draft_gpus) / NODE
        speed = shared_out(requests, lambda count: self._result(layout, count).output_throughput)
        busiest = self._result(layout, ceil(requests))
        return Entry(
            layout.method,
            busiest.drafter,
            busiest.draft,
            layout.tp,
            layout.draft_gpus,
            round(speed, 2),
            round(busiest.speedup_stderr / busiest.speedup, 4),
            ceil(requests),
            busiest.gamma,
            round(busiest.speedup, 4),
            round(busiest.speedup_per_device, 4),
        )

    def _new_predictor(self, draft: str, tp: int, concurrency: int) -> GpuPredictor:
        server = {"target": self.target, "gpu": self.gpu, "tp": tp, "concurrency": concurrency}
        alpha = self.alpha if draft == self.draft else None
        options = PredictOptions.checked(**server, **self.traffic, draft=draft, alpha=alpha)
        return _Predictor(options, self.sources)

    def _placements(self, method: str, draft: str, tp: int, concurrency: int) -> dict[int, Resolved]:
        """By the draft's own GPUs."""
        predictor = self._predictor(draft, tp, concurrency)
        return {one.deployment.gpus - tp: one for one in predictor.placements(method, predictor.drafts[0])}

    def _simulate(self, layout: _Layout, concurrency: int) -> GpuResult:
        method, _, draft, tp, own = layout
        placed = self._placements(method, draft, tp, concurrency)[own]
        return self._predictor(draft, tp, concurrency).result(method, placed, choices_for({}, [method]))
