"""Which method gains most for each GPU, over α and c, where passes cost what they do on real GPUs."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import plotly.graph_objects as go
from plotly.colors import hex_to_rgb

from ...sim.acceptance.alpha_model import AlphaModel
from ...sim.acceptance.request_set import RequestSet
from ...sim.costs import roofline
from ...sim.costs.constants import shipped_fit
from ...sim.costs.steps import PassCost, pass_time
from ...sim.costs.tables import Costs, LatencyTable
from ...sim.methods.lookup import method_named, plain_name
from ...sim.methods.settings import Choices, Settings
from ...sim.pipeline.simulation import execute
from ...sim.support.errors import InputError
from ..replicas.catalogs import load_gpus
from ..replicas.replica import Replica
from ..reports.figures import GREY, blank_figure, colours_of

_TOKENS, _CONTEXT = 3000, 512
_ALPHAS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_RATIOS = (1, 2, 4, 8, 16, 32)
_GAMMAS = (1, 2, 3, 4, 6, 8, 16, 32)
_WIDTHS = [1, 2, 4, 8, 16, 32, 64]
# A search in every cell would be too slow, so a setting that is open takes one of these, or its first start.
_USUAL = {"stop_threshold": 0.4, "restart": 0, "epsilon": 0.0, "lanes": 8, "k_max": 6}
# A simpler method, which comes earlier, keeps a cell unless it is beaten by this factor.
_CLEAR_LEAD = 1.03
_LIGHT = 150  # a brightness above which black text reads better than white


class Server(NamedTuple):
    target: str
    draft: str  # whose shape gives the cost of more lanes. Its speed is the cell's
    gpus: int
    gpu: str = "H100"

    def __str__(self) -> str:
        return f"{self.target} on {self.gpus} × {self.gpu}"


SERVERS = (
    Server("Llama-3.1-70B", "Llama-3.2-1B", 4),
    Server("Llama-3.1-8B", "Llama-3.2-1B", 1),
    Server("Qwen3-32B", "Qwen3-0.6B", 2),
    Server("Llama-3.1-70B", "Llama-3.2-1B", 8, "A100"),
)


class Best(NamedTuple):
    alpha: float
    latency_ratio: float
    settings: Settings
    speedup: float


class MethodMap:
    def __init__(
        self,
        methods: Sequence[str],
        choices: Choices,
        server: Server,
        round_overhead: float = 0.0,
        shared_device: bool = False,
        per_gpu: bool = True,
    ) -> None:
        """With `per_gpu`, a method whose draft works beside the target pays for one more GPU."""
        self.round_overhead, self.shared_device = round_overhead, shared_device
        self.gpu_ratio = 1 + 1 / server.gpus if per_gpu and not shared_device else 1.0
        found = (_settings(method, choices, gamma) for method, gamma in product(methods, _GAMMAS))
        self.candidates = [one for one in found if one and one.gamma]
        placement = Replica(server.target, server.gpus, server.draft, draft_gpus=1).placement
        self.steps = roofline.step_costs(placement, shipped_fit().platform(load_gpus()[server.gpu]))

    def cells(self) -> list[Best]:
        return [best for alpha in _ALPHAS for best in self.best(alpha, _RATIOS)]

    def best(self, alpha: float, ratios: Sequence[float]) -> list[Best]:
        """At each c, and at the best of a few γ."""
        request_set, found = RequestSet(AlphaModel(alpha=alpha), _TOKENS, 0), []
        for ratio in ratios:
            costs, best = self._costs(ratio), Best(alpha, ratio, Settings(method="ar"), 1.0)
            for settings in (one for one in self.candidates if (one.gamma or 0) <= 2 * ratio):
                speedup = execute(settings, costs, request_set).speedup
                speedup /= self.gpu_ratio if method_named(settings.method).has_lanes else 1
                if speedup > best.speedup * (1 if settings.method == best.settings.method else _CLEAR_LEAD):
                    best = Best(alpha, ratio, settings, speedup)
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


def _settings(method: str, choices: Choices, gamma: int) -> Settings | None:
    found = method_named(method)
    given = (
        _USUAL | {name: one for name, one in choices.keywords.items() if one is not None} | {"gamma": gamma}
    )
    values = {name: given.get(name, one.starts[0]) for name, one in found.settings.items()}
    try:
        return Settings.checked(method=method, hrad=choices.hrad and found.takes_hrad(), **values)
    except InputError:  # not every γ goes with the other settings
        return None


def map_figure(cells: Sequence[Best], alpha: float, latency_ratio: float) -> go.Figure:
    """With a ring at this α and c."""
    figure = blank_figure("acceptance (α)", "how much faster the draft is (c)")
    for method, colour in colours_of(cell.settings.method for cell in cells).items():
        if own := [cell for cell in cells if cell.settings.method == method]:
            is_light = colour.startswith("#") and np.dot(hex_to_rgb(colour), (0.3, 0.6, 0.1)) > _LIGHT
            figure.add_scatter(
                x=[_ALPHAS.index(cell.alpha) for cell in own],
                y=[cell.latency_ratio for cell in own],
                text=[f"{cell.speedup:.1f}×" for cell in own],
                hovertext=[cell.settings.in_words for cell in own],
                hoverinfo="text",
                name=plain_name(method),
                mode="markers+text",
                marker={"symbol": "square", "size": 42, "color": colour},
                textfont={"color": "black" if is_light else "white", "size": 12},
            )
    places = list(range(len(_ALPHAS)))
    ring = {"symbol": "circle-open", "size": 62, "color": GREY, "line": {"width": 3}}
    here = {"x": [np.interp(alpha, _ALPHAS, places)], "y": [np.clip(latency_ratio, _RATIOS[0], _RATIOS[-1])]}
    figure.add_scatter(**here, mode="markers", marker=ring, name="yours", showlegend=False, hoverinfo="skip")
    figure.update_xaxes(tickvals=places, ticktext=list(map(str, _ALPHAS)), showgrid=False, zeroline=False)
    figure.update_yaxes(type="log", tickvals=_RATIOS, showgrid=False, range=[-0.2, 1.72])
    return figure.update_layout(showlegend=True, height=440)
