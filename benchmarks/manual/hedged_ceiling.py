"""How far `hedged` can lead `specbranch`: simulated on the shipped GSM8K traces, as costs are taken away."""

from specbranch.analysis.reports.tables import Row
from specbranch.data import SHIPPED
from specbranch.sim import Choices, Costs, LatencyTable, Sampling, best_settings, load_pair, simulate


def rows() -> list[Row]:
    profile = load_pair(SHIPPED / "pairs" / "smollm2-135m-instruct--smollm2-1.7b-instruct.json").profile
    measured, traces = profile.costs, profile.workload("gsm8k", Sampling()).traces
    free_draft = measured.model_copy(update={"draft": LatencyTable.flat(1e-9)})
    unit = Costs.unit(measured.latency_ratio())

    def speedup(method: str, costs: Costs, **fixed: float) -> float:
        settings = best_settings(method, Choices(**fixed), costs, traces)
        return simulate(settings, costs, traces, executor="compiled").speedup

    specbranch = speedup("specbranch", measured)
    cases = {
        "measured, with ε = 0 for `hedged`": (specbranch, speedup("hedged", measured, epsilon=0)),
        "measured": (specbranch, speedup("hedged", measured)),
        "measured, but `hedged` gets 32 lanes from a draft that takes no time and never slows the target": (
            specbranch,
            speedup("hedged", free_draft, lanes=32),
        ),
        "unit costs, where width and lanes are free": (speedup("specbranch", unit), speedup("hedged", unit)),
    }
    return [
        {
            "costs": case,
            "`specbranch`": f"{base:.2f}×",
            "`hedged`": f"{ours:.2f}×",
            "ratio": f"{ours / base:.2f}",
        }
        for case, (base, ours) in cases.items()
    ]
