"""What the paper is tested on: a report that we measured, or one of its own pairs and tasks, simulated."""

from abc import ABC, abstractmethod
from typing import Any, Literal, NamedTuple

import numpy as np

from ...sim.acceptance.alpha_model import AlphaModel
from ...sim.acceptance.request_set import RequestSet
from ...sim.costs.tables import Costs, Footprint
from ...sim.methods.settings import Choices, Settings
from ...sim.pipeline.search import SEARCH_TOKENS, search
from ...sim.pipeline.simulation import Simulation, execute
from ...sim.records.metrics import Metrics
from ...sim.records.rounds import Run
from ..prediction.ranking import Hardware
from ..scenario.catalogs import load_architecture, shipped_gpus
from ..validation.report import ValidationReport
from ..validation.results import MethodResult
from .published import ASSUMED_CONTEXT, PublishedPair, at_best, fit_alpha, load_paper


class MethodInCase(NamedTuple):
    settings: Settings
    evidence: Literal["measured", "simulated"]
    metrics: Metrics  # its speedup is as the paper counts
    equal_hardware_speedup: float


class PaperCase(ABC):
    """A pair on a task. Any method can be simulated on it."""

    label: str
    alpha: float
    latency_ratio: float
    hardware: Hardware

    def __init__(self, costs: Costs, request_set: RequestSet) -> None:
        self.costs, self._request_set = costs, request_set
        self._best: dict[tuple[str, bool, Choices], Simulation] = {}

    def best(self, method: str, unit: bool = False, **fixed: Any) -> Simulation:
        """A method at its best settings, at the case's costs or at unit costs."""
        key = method, unit, Choices(**fixed)
        if key not in self._best:
            costs = Costs.unit(self.latency_ratio) if unit else self.costs
            self._best[key] = self._search(method, costs, fixed)
        return self._best[key]

    def varied(self, settings: Settings, **changes: Any) -> Simulation:
        """These settings with some changed, at the case's costs."""
        return execute(settings.model_copy(update=changes), self.costs, self._request_set)

    def simulated(self, method: str) -> MethodInCase:
        best = self.best(method)
        ranked = self.hardware.on_own_devices(best.settings, best.speedup, best.settings.schedule.has_lanes)
        return MethodInCase(best.settings, "simulated", best.metrics, ranked.equal_hardware_speedup)

    def observe(self, method: str) -> MethodInCase:
        """As it was measured, or else simulated."""
        return self.simulated(method)

    def runs(self, method: str) -> list[Run]:
        return self.varied(self.best(method).settings).runs

    @abstractmethod
    def _search(self, method: str, costs: Costs, fixed: dict[str, Any]) -> Simulation: ...


class ClaimEvidence(PaperCase):
    """What a report measured, and what its profile's traces and measured costs can simulate."""

    def __init__(self, report: ValidationReport) -> None:
        self.report, self.measurement = report, report.measurement
        self.label, self.alpha, self.latency_ratio = (
            self.measurement.label,
            report.alpha,
            report.latency_ratio,
        )
        self.hardware = report.leaderboard.hardware("measured")
        traces = self.measurement.profile_traces
        super().__init__(self.measurement.costs, RequestSet(traces, 1, self.measurement.seed))

    def __getitem__(self, method: str) -> MethodResult:
        return next(result for result in self.report.results if result.method == method)

    def has_timed(self, *methods: str) -> bool:
        return self.measurement.line_up.keys() >= set(methods)

    def observe(self, method: str) -> MethodInCase:
        if not self.has_timed(method):
            return self.simulated(method)
        ranked = next(one for one in self.report.leaderboard.ranking("measured") if one.method == method)
        return MethodInCase(self[method], "measured", self[method].measured, ranked.equal_hardware_speedup)

    def runs(self, method: str) -> list[Run]:
        return self.measurement.runs(method) if self.has_timed(method) else super().runs(method)

    def _search(self, method: str, costs: Costs, fixed: dict[str, Any]) -> Simulation:
        return execute(search(method, Choices(**fixed), costs, self._request_set), costs, self._request_set)


class PublishedCase(PaperCase):
    """At unit costs, with the α that gives the published PEARL speedup."""

    def __init__(self, pair: PublishedPair, task: str) -> None:
        self.pair, self.task, self.label = pair, task, f"{pair.short_label}, {task}"
        self.latency_ratio = pair.latency_ratio
        self.alpha = fit_alpha(pair.pearl[task], self.latency_ratio)
        self._model = AlphaModel(alpha=self.alpha)
        costs = Costs.unit(self.latency_ratio).model_copy(
            update={
                "target_footprint": _footprint(pair.target_model),
                "draft_footprint": _footprint(pair.draft_model),
            }
        )
        self.hardware = Hardware.of(costs, None)
        # Memory needs requests that end. Only this one's lengths are read.
        half = ASSUMED_CONTEXT // 2
        request = self._model.draw(half - 1, 1, np.random.default_rng(0), prompt_tokens=half)
        super().__init__(costs, RequestSet(self._model, SEARCH_TOKENS, 0, [request]))

    def _search(self, method: str, costs: Costs, fixed: dict[str, Any]) -> Simulation:
        return at_best(method, self._model, costs, **fixed)


def published_cases() -> list[PublishedCase]:
    return [PublishedCase(pair, task) for pair in load_paper().pairs for task in pair.pearl]


def _footprint(model: str) -> Footprint:
    """On one of the paper's GPUs, which is assumed to draw its rated watts while it works."""
    shape, gpu = load_architecture(model), shipped_gpus()[load_paper().gpu]
    return Footprint(
        kv_bytes_per_token=round(shape.kv_values * shape.value_bytes_per_gpu(1)),
        busy_watts=gpu.watts,
        idle_watts=gpu.idle_watts,
    )
