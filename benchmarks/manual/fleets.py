"""The manual's figures about fleets and batch jobs."""

from collections.abc import Iterator

from benchmarks.manual.tables import markdown, measured
from specbranch.analysis.evidence.intervals import time_factors

_LINES = {
    "dp tpot": "TPOT with data-parallel attention",
    "dp alone tpot": "of those, in one pool",
    "separate tpot": "TPOT with separate prefill",
    "separate throughput": "throughput for each GPU with separate prefill",
}
_PUBLISHED_GPUS = 68  # for 100 requests/s, at the throughput of InferenceX's run of 44 B200s


def _sizes(size: dict[str, float]) -> str:
    return f"{size['median']:.1%}, {size['90th percentile']:.1%}"


def errors() -> Iterator[str]:
    found = measured("layout_accuracy")
    peer, mtp, coverage = found["peer"], found["mtp"], found["coverage"]
    yield (
        f"`python -m benchmarks.gpu_costs.judge_layouts DATA` compares forecasts with published runs of "
        f"{found['setups']} set-ups on NVIDIA's GPUs, without speculation. Each cell has the median error "
        "and the 90th percentile."
    )
    yield markdown(
        [
            {
                "error of": what,
                "runs": f"{found['errors'][line]['runs']:,}",
                "specbranch": _sizes(found["errors"][line]),
                "without nightly repeats": _sizes(found["without repeats"][line]),
                "runs that aisimulate answers": f"{peer['peer'][line]['runs']:,}",
                "specbranch on those": _sizes(peer["ours"][line]),
                "aisimulate": _sizes(peer["peer"][line]),
            }
            for line, what in _LINES.items()
        ]
    )
    gain, tpot = mtp["errors"]["gain"], mtp["errors"]["separate tpot"]
    yield (
        f"aisimulate {peer['version'].split('.dev')[0]} [replays each run](../benchmarks/gpu_costs/"
        "peer_layouts.py). The largest get fewer requests, which lowers its throughput there. Our 90% "
        "interval is {:.2f}× to {:.2f}× in these layouts, ".format(*time_factors(["layout"]))
        + f"and holds {coverage['held']:.0%} of the held-out results."
    )
    yield (
        f"MTP is forecast at the acceptance that we predict for random prompts, since no run gives its own. "
        f"{gain['runs']} runs have a twin without it. Their median gain in TPOT is {mtp['measured']:.2f}× as "
        f"published and {mtp['predicted']:.2f}× as forecast, with errors of {_sizes(gain)}. On all "
        f"{tpot['runs']} runs with MTP and separate prefill, the errors are {_sizes(tpot)} for TPOT, and "
        f"{_sizes(mtp['errors']['separate throughput'])} for throughput."
    )


def batch_job() -> str:
    found = measured("batch_job")
    ways = "; ".join(
        f"{name}, {one['measured_s']:.1f} s ({one['error']:+.1%})" for name, one in found["ways"].items()
    )
    return (
        f"`{found['command']}` also times one job of {found['sizes']['requests']} requests in our engine, "
        f"with SmolLM2 135M → 360M on two cores of an {found['hardware']}. Measured, with the simulator's "
        f"error: {ways}."
    )


def plans() -> Iterator[str]:
    found = measured("fleet_plans")
    yield (
        f"`python -m benchmarks.fleet_plans MOONCAKE` times [these plans](../benchmarks/fleet_plans.py) on "
        f"two cores of an {found['hardware']}. The GPUs are simulated. For the first, a published run "
        f"implies about {_PUBLISHED_GPUS} without speculation, with prompts of about one length and no "
        "headroom. That run is among those that the costs are fitted to."
    )
    yield markdown(
        [
            {
                "plan": name,
                "seconds": f"{one['seconds']:.0f}",
                "recommended": f"{one['best_in_vllm']} × {one['gpu']}",
                "GPUs without speculation": str(one["without_speculation"]),
            }
            for name, one in found["plans"].items()
        ]
    )
