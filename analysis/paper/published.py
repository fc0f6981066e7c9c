"""The paper's own pairs: fit α to each published PEARL speedup, and predict the SpecBranch one.

The paper gives neither α nor c, so c is estimated from the models' shapes. The published SpecBranch figures
are never read by the fit.
"""

from math import ceil, floor
from typing import Any, NamedTuple

from ...data import SHIPPED
from ...sim.acceptance.alpha_model import AlphaModel
from ...sim.acceptance.request_set import RequestSet
from ...sim.costs import roofline
from ...sim.costs.constants import shipped_fit
from ...sim.costs.steps import pass_time
from ...sim.costs.tables import Costs
from ...sim.methods.pearl import pearl_speedup
from ...sim.methods.settings import Choices
from ...sim.pipeline.search import best_settings
from ...sim.pipeline.simulation import Simulation, execute
from ...sim.support.errors import InputError
from ...sim.support.validated import Record
from ..jobs.command_line import command_line
from ..scenario.catalogs import load_gpus
from ..scenario.scenario import Scenario

# At unit costs lanes are free, so a search would take all that it may.
ASSUMED_K_MAX = 6
ASSUMED_CONTEXT = 512
_TOKENS = 50_000
_SIMULATED: dict[str, Any] = {"method": "specbranch", "k_max": ASSUMED_K_MAX, "tokens": _TOKENS}


class PublishedPair(Record):
    draft: str
    target: str
    draft_model: str  # their names in the catalog
    target_model: str
    pearl: dict[str, float]  # speedup over `ar`, by task
    specbranch: dict[str, float]

    @property
    def label(self) -> str:
        return f"{self.draft} → {self.target}"

    @property
    def short_label(self) -> str:
        return f"{self.draft} → {self.target.split()[-1]}"

    @property
    def latency_ratio(self) -> float:
        """c, estimated. A model that is spread over GPUs by layers takes as long as on one."""
        placement = (
            Scenario().changed(target=self.target_model, draft=self.draft_model, draft_gpus=1).placement
        )
        platform = shipped_fit().platform(load_gpus()[load_paper().gpu])
        costs, host = roofline.step_costs(placement, platform), platform.constants.waiting_step_seconds
        # Research code has no CUDA graphs, so a pass takes at least as long as Python needs to launch it.
        target, draft = (
            host + max(pass_time(one, 1, ASSUMED_CONTEXT, 0), one.eager)
            for one in (costs.target, costs.draft)
        )
        return round(target / draft, 1)

    @property
    def lowest_latency_ratio(self) -> float:
        """PEARL cannot be more than c times as fast, on any task."""
        return max(self.pearl.values())


class QuotedFigures(Record):
    """All that published summaries give of the paper's results, beyond its main table."""

    pearl_rollback: tuple[float, float]  # the range, on poorly aligned pairs
    specbranch_rollback: float  # at most, on those pairs
    ablated_target: str
    with_hrad: float  # that pair's speedups
    without_hrad: float
    epsilon_fall_with_hrad: float  # of the speed, over the ε tried
    epsilon_fall_without: float
    memory_growth: float  # at most, as branches are added
    energy_saving: float  # against PEARL


class Paper(Record):
    source: str
    hardware: str
    gpu: str  # in the catalog
    quoted: QuotedFigures
    pairs: list[PublishedPair]


class Reproduction(NamedTuple):
    task: str
    latency_ratio: float  # estimated, or given
    pearl: float  # published
    alpha: float  # fitted
    predicted: float  # simulated
    specbranch: float  # published

    @property
    def error(self) -> float:
        return self.predicted / self.specbranch - 1

    @property
    def command(self) -> str:
        return command_line(
            "predict", {"alpha": self.alpha, "latency_ratio": self.latency_ratio} | _SIMULATED
        )


def load_paper() -> Paper:
    return Paper.model_validate_json((SHIPPED / "published" / "specbranch_paper.json").read_bytes())


def fit_alpha(speedup: float, latency_ratio: float) -> float:
    """The α at which PEARL, at its best γ and at unit costs, has this speedup."""
    if not 1 <= speedup <= latency_ratio < float("inf"):
        raise InputError(
            f"PEARL's speedup lies between 1 and c, so no α gives {speedup:g}× at c = {latency_ratio:g}. "
            f"Assume a c of at least {speedup:g}."
        )
    from scipy.optimize import brentq  # slow to import

    def excess(alpha: float) -> float:
        return (
            max(pearl_speedup(alpha, round_(latency_ratio), latency_ratio) for round_ in (floor, ceil))
            - speedup
        )

    # At either end of the range, rounding may leave no change of sign.
    return 0.0 if excess(0) >= 0 else 1.0 if excess(1) <= 0 else brentq(excess, 0, 1)


def at_best(method: str, model: AlphaModel, costs: Costs, **fixed: Any) -> Simulation:
    """A method at the settings that are best at unit costs. Every method gets as many lanes as SpecBranch."""
    choices = Choices.checked(**{"k_max": ASSUMED_K_MAX, "lanes": ASSUMED_K_MAX} | fixed)
    settings = best_settings(method, choices, Costs.unit(costs.latency_ratio()), model)
    return execute(settings, costs, RequestSet(model, _TOKENS, 0))


def reproduce(pair: PublishedPair, latency_ratio: float | None = None) -> list[Reproduction]:
    """Each task of a pair, at its estimated c or at this one."""
    c = pair.latency_ratio if latency_ratio is None else latency_ratio
    fit_alpha(pair.lowest_latency_ratio, c)  # so that an error names a c which suits every task
    found = []
    for task, pearl in pair.pearl.items():
        model = AlphaModel(alpha=fit_alpha(pearl, c))
        predicted = at_best(_SIMULATED["method"], model, Costs.unit(c)).speedup
        found.append(Reproduction(task, c, pearl, model.alpha, predicted, pair.specbranch[task]))
    return found
