"""Which method gains most for each GPU, over α and c, where passes cost what they do on real GPUs."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ...sim.acceptance.alpha_model import AlphaModel
from ...sim.acceptance.request_set import RequestSet
from ...sim.costs import roofline
from ...sim.costs.constants import shipped_fit
from ...sim.costs.steps import PassCost, pass_time
from ...sim.costs.tables import Costs, LatencyTable
from ...sim.methods.lookup import method_named
from ...sim.methods.settings import Choices, Settings
from ...sim.pipeline.simulation import execute
from ...sim.support.errors import InputError
from ..scenario.catalogs import load_gpus
from ..scenario.scenario import Scenario

_TOKENS, _CONTEXT = 3000, 512
ALPHAS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
RATIOS = (1, 2, 4, 8, 16, 32)
_GAMMAS = (1, 2, 3, 4, 6, 8, 16, 32)
_WIDTHS = [1, 2, 4, 8, 16, 32, 64, 128, 256]
# A search in every cell would be too slow, so a setting that is open takes one of these, or its first start.
_USUAL = {"stop_threshold": 0.4, "restart": 0, "epsilon": 0.0, "lanes": 8, "k_max": 6}
# A tree's width costs the target time, so no one shape suits every cell.
_USUAL_TREES = ({"lanes": 2, "epsilon": 0.05}, {"lanes": 8, "epsilon": 0.02})
# A simpler method, which comes earlier, keeps a cell unless it is beaten by this factor.
_CLEAR_LEAD = 1.03


class ReferenceServer(NamedTuple):
    target: str
    draft: str  # whose shape gives the cost of more lanes. Its speed is the cell's
    gpus: int
    gpu: str = "H100"

    def __str__(self) -> str:
        return f"{self.target} on {self.gpus} × {self.gpu}"


SERVERS = (
    ReferenceServer("Llama-3.1-70B", "Llama-3.2-1B", 4),
    ReferenceServer("Llama-3.1-8B", "Llama-3.2-1B", 1),
    ReferenceServer("Qwen3-32B", "Qwen3-0.6B", 2),
    ReferenceServer("Llama-3.1-70B", "Llama-3.2-1B", 8, "A100"),
)


class MapCell(NamedTuple):
    alpha: float
    latency_ratio: float
    settings: Settings
    speedup: float  # that which the map ranks by, and so one of these two
    as_the_paper_counts: float
    equal_hardware_speedup: float

    @property
    def has_two_speedups(self) -> bool:
        return self.as_the_paper_counts != self.equal_hardware_speedup


class MethodMap:
    def __init__(
        self,
        methods: Sequence[str],
        choices: Choices,
        server: ReferenceServer,
        round_overhead: float = 0.0,
        shared_device: bool = False,
        per_gpu: bool = True,
    ) -> None:
        """With `per_gpu`, a method whose draft works beside the target pays for one more GPU."""
        self.round_overhead, self.shared_device = round_overhead, shared_device
        self.per_gpu, self.gpu_ratio = per_gpu, 1.0 if shared_device else 1 + 1 / server.gpus
        found = (
            _settings(method, choices, _USUAL | shape | {"gamma": gamma})
            for method, gamma in product(methods, _GAMMAS)
            for shape in (_USUAL_TREES if method_named(method).grows_tree else [{}])
        )
        self.candidates = [one for one in found if one and one.gamma]
        placement = (
            Scenario()
            .changed(target=server.target, tp=server.gpus, draft=server.draft, draft_gpus=1)
            .placement
        )
        self.steps = roofline.step_costs(placement, shipped_fit().platform(load_gpus()[server.gpu]))

    def cells(self) -> list[MapCell]:
        return [best for alpha in ALPHAS for best in self.best(alpha, RATIOS)]

    def best(self, alpha: float, ratios: Sequence[float]) -> list[MapCell]:
        """At each c, and at the best of a few γ."""
        request_set, found = RequestSet(AlphaModel(alpha=alpha), _TOKENS, 0), []
        for ratio in ratios:
            costs, best = self._costs(ratio), MapCell(alpha, ratio, Settings(method="ar"), 1.0, 1.0, 1.0)
            for settings in (one for one in self.candidates if (one.gamma or 0) <= 2 * ratio):
                free = execute(settings, costs, request_set).speedup
                equal = free / self.gpu_ratio if method_named(settings.method).has_lanes else free
                speedup = equal if self.per_gpu else free
                if speedup > best.speedup * (1 if settings.method == best.settings.method else _CLEAR_LEAD):
                    best = MapCell(alpha, ratio, settings, speedup, free, equal)
            found.append(best)
        return found

    def _costs(self, ratio: float) -> Costs:
        """The server's, in draft steps, for a draft that is `ratio` times as fast as its target."""
        steps, unit = self.steps, Costs.unit(ratio, self.round_overhead, self.shared_device)
        target, draft = (_seconds(one, steps.per_output) for one in (steps.target, steps.draft))
        return unit.model_copy(
            update={
                "target": _table(ratio * target / target[0]),
                "draft": _table(draft / draft[0]),
                "rollback": unit.rollback + ratio * steps.per_round / target[0],
            }
        )


def _seconds(cost: PassCost, per_output: float) -> np.ndarray:
    return np.array(
        [pass_time(cost, one, _CONTEXT, (one - 1) * _CONTEXT) + one * per_output for one in _WIDTHS]
    )


def _table(times: np.ndarray) -> LatencyTable:
    return LatencyTable(contexts=[1], sizes=_WIDTHS, alone=[times.tolist()], side_by_side=[times.tolist()])


def _settings(method: str, choices: Choices, usual: dict[str, Any]) -> Settings | None:
    found = method_named(method)
    given = usual | {
        name: one for name, one in choices.keywords.items() if one is not None and name != "gamma"
    }
    values = {
        name: given.get(name, one.starts[0] if one.default is None else one.default)
        for name, one in found.settings.items()
    }
    try:
        return Settings.checked(method=method, hrad=choices.hrad and found.takes_hrad(), **values)
    except InputError:  # not every γ goes with the other settings
        return None
