"""How well α alone gives a tree's gain over its chain, against a replay of the shipped traces. It fits the
two constants of `AlphaModel.for_trees`, prints them, and writes benchmarks/tree_odds.json.

    python -m benchmarks.tree_odds
"""

import json
from pathlib import Path

import numpy as np

from specbranch.data import SHIPPED
from specbranch.sim import AlphaModel, Costs, Settings, Trace, load_pair, simulate
from specbranch.sim.acceptance.alpha_model import Acceptance
from specbranch.sim.acceptance.statistics import trace_alpha

_CHAIN = Settings(method="sps", gamma=6)
_TREES = [Settings.checked(method="tree", gamma=6, lanes=lanes, epsilon=0) for lanes in (2, 4, 8)]
_RUNNERS_UP = np.geomspace(0.03, 0.9, 20)
_TOKENS = 40_000


def gains(acceptance: Acceptance, traces: list[Trace]) -> np.ndarray:
    chain, *trees = (
        simulate(
            one, Costs.unit(1), acceptance, _TOKENS, like=traces, executor="compiled"
        ).metrics.tokens_per_round
        for one in (_CHAIN, *_TREES)
    )
    return np.array(trees) / chain


def main() -> None:
    pairs = sorted((SHIPPED / "pairs").glob("*.json"))
    cases = [(path.stem, one.traces) for path in pairs for one in load_pair(str(path)).profile.workloads]
    names, alphas = np.array([name for name, _ in cases]), np.array([trace_alpha(one) for _, one in cases])

    def misses(case: int, runner_up: float | None) -> np.ndarray:
        traces = cases[case][1]
        model = AlphaModel(alpha=alphas[case], tree_runner_up=runner_up)
        return gains(model, traces) / gains(traces, traces) - 1

    best = np.array(
        [min(_RUNNERS_UP, key=lambda one: abs(misses(case, one).mean())) for case in range(len(cases))]
    )
    # Where α is near 1 a tree gains little, whatever the odds, so those cases say little of them.
    weights = 1 - alphas

    def fit(seen: np.ndarray) -> np.ndarray:
        return np.polyfit(np.log(alphas[seen]), np.log(best[seen]), 1, w=weights[seen])

    def sizes(runners_up: list[float]) -> dict[str, float]:
        found = 100 * np.array([misses(case, one) for case, one in enumerate(runners_up)])
        figures = {"median": np.median(abs(found)), "worst": abs(found).max(), "bias": np.median(found)}
        return {name: round(float(one), 1) for name, one in figures.items()}

    held_out = [
        np.exp(np.polyval(fit(names != name), np.log(alpha)))
        for name, alpha in zip(names, alphas, strict=True)
    ]
    power, factor = fit(names != "")
    summary = {
        "command": "python -m benchmarks.tree_odds",
        "workloads": len(cases),
        "alphas": [round(alphas.min(), 2), round(alphas.max(), 2)],
        "factor": round(float(np.exp(factor)), 2),
        "power": round(float(power), 1),
        "held_out": sizes(held_out),
        "with_the_odds_of_lanes": sizes([AlphaModel().runner_up] * len(cases)),
    }
    Path(__file__).with_suffix(".json").write_text(json.dumps(summary, indent=1) + "\n")
    print(json.dumps(summary, indent=1))


if __name__ == "__main__":
    main()
