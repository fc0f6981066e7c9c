"""The rows behind the paper's theory figures, at unit costs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ...sim import theory
from ...sim.acceptance.alpha_model import AlphaModel
from ...sim.costs.tables import Costs
from ...sim.methods.settings import Settings
from ...sim.methods.table import BUILT_IN
from ...sim.pipeline.simulation import simulate
from ...sim.records.metrics import accepted_length_shares
from .cases import ClaimEvidence
from .claims import GEOMETRIC_GAMMA
from .published import at_best

DataRow = dict[str, Any]
PAPER_SPEEDUP, EQUAL_SPEEDUP = "speedup_as_the_paper_counts", "speedup_on_equal_hardware"
THEOREM, IDEAL = "theorem1", "ideal-parallel"
LATENCY_RATIO = 8
ALPHAS = (0.5, 0.7, 0.9)
_GAMMAS = range(1, 2 * LATENCY_RATIO + 1)
_SEARCHED_GAMMAS = range(1, 4 * LATENCY_RATIO + 1)
_SWEPT_ALPHAS = [step / 20 for step in range(6, 20)]


class _ClosedForm(NamedTuple):
    speedup: Callable[[float, int, float], float]
    is_parallel: bool = True
    exact_at: dict[str, Any] | None = None  # the settings, beside γ, at which a simulation must agree


_FORMS = {
    IDEAL: _ClosedForm(lambda alpha, gamma, c: theory.ideal_parallel_speedup(gamma, c)),
    THEOREM: _ClosedForm(theory.theorem1_speedup),
    "sps": _ClosedForm(theory.sps_speedup, False, {}),
    "pearl": _ClosedForm(theory.pearl_speedup, True, {}),
    "specbranch-no-branch": _ClosedForm(theory.specbranch_speedup, True, {"k_max": 1, "epsilon": 0}),
}


def accepted_lengths(cases: Sequence[ClaimEvidence]) -> Iterator[DataRow]:
    """The truncated geometric, and what each report's recorded traces give."""
    for case in cases:
        simulation = case.best("sps", gamma=GEOMETRIC_GAMMA)
        alpha = simulation.metrics.alpha or 0.0
        observed, expected = accepted_length_shares(simulation.runs, alpha)
        for evidence, shares in (("measured", observed), ("closed form", expected)):
            inputs = {"case": case.label, "evidence": evidence, "alpha": alpha, "gamma": GEOMETRIC_GAMMA}
            yield from (inputs | {"accepted": at, "share": share} for at, share in enumerate(shares))


def truncated_geometric() -> Iterator[DataRow]:
    for alpha in ALPHAS:
        for accepted, share in enumerate(theory.accepted_length_distribution(alpha, LATENCY_RATIO)):
            inputs = {"evidence": "closed form", "alpha": alpha, "gamma": LATENCY_RATIO}
            yield inputs | {"accepted": accepted, "share": share}


def latency_by_gamma() -> Iterator[DataRow]:
    """Each closed form, and a simulation at every other γ of those that are exact."""
    for alpha in ALPHAS:
        for name, form in _FORMS.items():
            for gamma in _GAMMAS:
                speedup = form.speedup(alpha, gamma, LATENCY_RATIO)
                yield _row(name, "closed form", alpha, gamma, speedup, form.is_parallel)
                if form.exact_at is not None and gamma % 2 == 0:
                    settings = Settings.checked(method=name, gamma=gamma, **form.exact_at)
                    costs, model = Costs.unit(LATENCY_RATIO), AlphaModel(alpha=alpha)
                    speedup = simulate(settings, costs, model, executor="compiled").speedup
                    yield _row(name, "simulated", alpha, gamma, speedup, form.is_parallel)


def best_by_alpha() -> Iterator[DataRow]:
    """Each form at its best γ. The whole of SpecBranch and trees have none, and are simulated."""
    for alpha in _SWEPT_ALPHAS:
        for name, form in _FORMS.items():
            if name != IDEAL:
                speedups = {gamma: form.speedup(alpha, gamma, LATENCY_RATIO) for gamma in _SEARCHED_GAMMAS}
                gamma = max(speedups, key=lambda gamma: round(speedups[gamma], 9))
                yield _row(name, "closed form", alpha, gamma, speedups[gamma], form.is_parallel)
        for name in ("specbranch", "tree"):
            best = at_best(name, AlphaModel(alpha=alpha), Costs.unit(LATENCY_RATIO))
            yield _row(name, "simulated", alpha, best.settings.gamma, best.speedup, BUILT_IN[name].has_lanes)


def _row(
    method: str, evidence: str, alpha: float, gamma: int | None, speedup: float, is_parallel: bool
) -> DataRow:
    devices = Costs.unit(LATENCY_RATIO).device_ratio if is_parallel else 1
    return {
        "method": method,
        "evidence": evidence,
        "alpha": alpha,
        "latency_ratio": LATENCY_RATIO,
        "gamma": gamma,
        "draft_steps_per_token": LATENCY_RATIO / speedup,
        PAPER_SPEEDUP: speedup,
        EQUAL_SPEEDUP: speedup / devices,
    }
