"""Whether plans hold: each is simulated again on other seeds, for ten times as long. It writes a JSON file.

python -m benchmarks.plan_robustness
"""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.fleets import rebuilt
from specbranch.analysis import Plan, plan
from specbranch.analysis.capacity.choice import Choice
from specbranch.sim.serving import TrafficShape, serve
from specbranch.sim.serving.traffic import MAX_SERVED_TOKENS
from specbranch.sim.support.threads import side_by_side

PLANS, SEEDS, LONGER = 36, range(1, 7), 10
_PAIRS = (("Llama-3.3-70B", "Llama-3.2-1B"), ("Qwen3-32B", "Qwen3-1.7B"), ("Llama-3.1-8B", "Llama-3.2-1B"))
_LENGTHS = ((175, 150), (512, 256), (2000, 100), (300, 800))
_LIMITS = (
    {"ttft_ms": 500, "tpot_ms": 40},
    {"ttft_ms": 1000, "tpot_ms": 25},
    {"ttft_ms": 2000, "tpot_ms": 80},
    {"ttft_ms": 10_000, "tpot_ms": 200},
    {"e2e_ms": 30_000},
)
# Far more rounds are drawn afresh than in a plan, so that what a plan gains by repeating them is tested too.
_FRESH_TOKENS = 2000
REASONING = {"target": "Llama-3.3-70B", "rate": 1, "input_tokens": 1000, "output_tokens": 20_000}
REASONING |= {"ttft_ms": 2000, "tpot_ms": 50}


def questions(seed: int = 0) -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(seed)

    def one_of(*values: Any) -> Any:
        return values[rng.integers(len(values))]

    for _ in range(PLANS):
        (target, draft), (inputs, outputs), limits = one_of(*_PAIRS), one_of(*_LENGTHS), one_of(*_LIMITS)
        question = {"target": target, "draft": draft, "input_tokens": inputs, "output_tokens": outputs}
        question |= {"alpha": one_of(0.6, 0.75, 0.85), "rate": round(3 * 40 ** rng.random(), 1)}
        question |= {"gpu": one_of("H100", "H200", "H100,A100", None), "vllm_only": one_of(True, False)}
        question |= {"burstiness": one_of(1.0, 1.0, 0.5), "percentile": one_of(99, 99, 95)}
        if inputs > 1000 and limits.get("ttft_ms", inputs) < inputs:  # which few GPUs could prefill in time
            limits = limits | {"ttft_ms": inputs}
        yield question | limits


def strain_again(found: Plan, choice: Choice, seed: int) -> float:
    """The largest of the latencies ÷ their limits, on all the replicas and without headroom."""
    question = found.question
    option, fleet = rebuilt(found, choice)
    shape = TrafficShape(
        rate=question.rate,
        burstiness=question.burstiness,
        input_tokens=found.mean_input_tokens,
        output_tokens=found.mean_output_tokens,
    )
    wanted = LONGER * choice.metrics.duration_s * found.load
    traffic = shape.draw(int(min(wanted, MAX_SERVED_TOKENS / found.mean_output_tokens - 1)), seed)
    service = serve(
        fleet,
        traffic.within(min(option.longest_request, option.context_limit)),
        option.acceptance,
        seed=seed,
        stride=max(1, int(found.mean_output_tokens // _FRESH_TOKENS)),
    )
    limits = found.objective.limits.items()
    return max(service.percentile_ms(name, found.objective.percentile) / limit for name, limit in limits)


def case(question: dict[str, Any]) -> dict[str, Any]:
    start = time.perf_counter()
    found = plan(**question)
    seconds = time.perf_counter() - start
    assert found.best, found.verdict
    choices = [found.best, *[found.best_in_vllm] * (found.best_in_vllm not in (None, found.best))]
    runs = [(choice, seed) for choice in choices for seed in SEEDS]
    strains = side_by_side(lambda run: round(strain_again(found, *run), 3), runs)
    return {"seconds": round(seconds, 1), "price_per_hour": found.best.price_per_hour, "strains": strains}


def main() -> None:
    plan(target="Qwen3-32B", gpu="H100", tp=1, rate=1, tpot_ms=100)  # compiles the simulator
    cases = []
    for question in (*questions(), REASONING):
        cases.append(case(question))
        print(question, cases[-1], flush=True)
    strains = np.concatenate([one["strains"] for one in cases])
    found = {"plans": len(cases), "runs": len(strains), "met": int(np.sum(strains <= 1))}
    found |= {"worst_strain": strains.max(), "longest_seconds": max(one["seconds"] for one in cases)}
    found |= {"median_seconds": np.median([one["seconds"] for one in cases])}
    found |= {"reasoning_seconds": cases[-1]["seconds"]}
    print(found)
    Path(__file__).with_suffix(".json").write_text(json.dumps(found, indent=1) + "\n")


if __name__ == "__main__":
    main()
