"""How fast the serving simulator runs. It prints the figures of docs/appendix.md.

python benchmarks/serving_speed.py TRACE
"""

import sys
import time
from statistics import median

import numpy as np

from specbranch.analysis import read
from specbranch.analysis.estimate.resolving import resolve
from specbranch.analysis.estimate.sources import Sources
from specbranch.analysis.scenario.scenario import Scenario, settings_for
from specbranch.sim.serving import Deployment, PositionAcceptance, Traffic, serve

_REPEATS = 3


def repeated(traffic: Traffic, times: int) -> Traffic:
    arrivals = np.concatenate([traffic.arrivals + index * traffic.arrivals[-1] for index in range(times)])
    return Traffic(arrivals, np.tile(traffic.input_tokens, times), np.tile(traffic.output_tokens, times))


def seconds_to_serve(deployment: Deployment, traffic: Traffic) -> float:
    start = time.perf_counter()
    assert serve(deployment, traffic, PositionAcceptance.of_alpha(0.8)).metrics.requests == len(traffic)
    return time.perf_counter() - start


def main(path: str) -> None:
    trace = read(path)
    assert trace.kind == "trace"
    lengths = trace.traffic, repeated(trace.traffic, 10)
    for method, gamma, draft_gpus in (("ar", 0, 0), ("sps", 4, 0), ("hedged", 4, 1)):
        scenario = Scenario().changed(target="Llama-3.3-70B", gpu="H100", tp=4, draft_gpus=draft_gpus)
        scenario = scenario.changed(drafter="model", draft="Llama-3.2-1B") if gamma else scenario
        costs = resolve(scenario, Sources()).costs
        sizes = {"kv_cache_tokens": costs.cache.tokens, "lane_share": costs.cache.lane_share, "replicas": 2}
        deployment = Deployment(settings=settings_for(method, gamma), costs=costs.step, **sizes)
        seconds_to_serve(deployment, trace.traffic.first(10))  # loads the compiled loop
        rounds = [[seconds_to_serve(deployment, traffic) for traffic in lengths] for _ in range(_REPEATS)]
        once, tenfold = map(median, zip(*rounds, strict=True))
        print(
            f"{method}: {once:.2f} s, {trace.duration_s / once:,.0f}× real time; {tenfold / once:.1f}× at 10×"
        )


if __name__ == "__main__":
    main(sys.argv[1])
