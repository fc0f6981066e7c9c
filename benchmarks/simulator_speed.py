"""Time the two executors against each other.

    python benchmarks/simulator_speed.py

speed.py runs this too.
"""

import json
import statistics
import time

from specbranch.sim import METHODS, AlphaModel, Choices, Costs, best_settings, load_pair, simulate

PAIR = "smollm2-135m-instruct--smollm2-1.7b-instruct"
TOKENS = 100_000
REPEATS = 3


def executors() -> dict[str, dict[str, list[float]]]:
    """Simulated tokens/s on SimPy and compiled, for whole calls of `simulate`, with their draws."""
    profile = load_pair(PAIR).profile
    traces = profile.workloads[0].traces
    sources = {
        "α, unit costs": (Costs.unit(9), AlphaModel(alpha=0.8)),
        "traces, measured costs": (profile.costs, traces * (TOKENS // sum(map(len, traces)))),
    }
    rates: dict[str, dict[str, list[float]]] = {source: {} for source in sources}
    for source, inputs in sources.items():
        for method in METHODS:
            settings = best_settings(method, Choices(), *inputs)

            def rate(executor: str, arguments: tuple = (settings, *inputs, TOKENS)) -> float:
                start = time.perf_counter()
                simulation = simulate(*arguments, executor=executor)
                assert simulation.metrics.speedup > 0
                return simulation.totals.tokens / (time.perf_counter() - start)

            turns = [(rate("simpy"), rate("compiled")) for _ in range(REPEATS)]
            rates[source][method] = [statistics.median(column) for column in zip(*turns, strict=True)]
    return rates


if __name__ == "__main__":
    print(json.dumps({"executors": executors()}))
