"""Whether plans from traces hold, and stay the same when one line is dropped. It writes a JSON file.

python -m benchmarks.trace_plans MOONCAKE AZURE VIDUR

Each finished plan is kept in build/trace-plans, so a second run goes on. Delete that folder to start afresh.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from specbranch.analysis import Plan, plan, read
from specbranch.analysis.capacity.choice import Choice
from specbranch.sim.serving import serve

from .agent_trace import agent_requests
from .fleets import rebuilt

PLANS, SEEDS = 20, (101, 102, 103)
_FOLDER = Path(__file__).parents[1] / "build" / "trace-plans"
_TARGETS = (("Qwen3-8B", 1), ("Llama-3.1-8B", 1), ("Qwen3-32B", 2), ("Llama-3.3-70B", 4))
# These traces pass Qwen3's context, so they get the Llama that follows it.
_LONG_REQUESTS = ("mooncake", "agents")
# For each trace, the range of its rates, and of the limit on the first token.
_RANGES = {
    "mooncake": ((2, 12), (6000, 20_000)),
    "azure": ((20, 300), (600, 3000)),
    "vidur": ((5, 60), (800, 4000)),
    "agents": ((7, 60), (500, 3000)),
}


def questions(seed: int) -> Iterator[tuple[str, dict[str, Any]]]:
    rng = np.random.default_rng(seed)
    for number in range(PLANS):
        trace = list(_RANGES)[number % len(_RANGES)]
        rate, ttft = (float(f"{low * (high / low) ** rng.random():.2g}") for low, high in _RANGES[trace])
        target, tp = _TARGETS[rng.integers(len(_TARGETS)) | (trace in _LONG_REQUESTS)]
        question = {"target": target, "tp": tp, "gpu": "H100", "vllm_only": True, "rate": rate}
        question |= {"ttft_ms": ttft, "tpot_ms": int(rng.choice([30, 50, 100]))}
        yield trace, question | {"percentile": int(rng.choice([99, 99, 95]))}


def without_a_line(path: Path) -> Iterator[Path]:
    """The first request, the second, the middle one, the last, and one with the longest prompt."""
    lines = path.read_text().splitlines(keepends=True)
    first = 0 if lines[0].startswith("{") else 1
    prompts = [
        int(line.split(",")[1]) if first else json.loads(line)["input_length"] for line in lines[first:]
    ]
    longest = first + int(np.argmax(prompts))
    for dropped in (first, first + 1, len(lines) // 2, len(lines) - 1, longest):
        copy = _FOLDER / f"{path.stem}-without-{dropped + 1}"
        copy.write_text("".join(lines[:dropped] + lines[dropped + 1 :]))
        yield copy


def strains_again(found: Plan, choice: Choice) -> list[float]:
    """The largest of the latencies ÷ their limits, of the whole trace on all replicas, for each seed."""
    option, fleet = rebuilt(found, choice)
    traffic = read(found.question.imports[0]).traffic.at_rate(found.question.rate)
    services = (serve(fleet, traffic, option.acceptance, seed=one) for one in SEEDS)
    percentile, limits = found.objective.percentile, found.objective.limits.items()
    return [max(one.percentile_ms(name, percentile) / limit for name, limit in limits) for one in services]


def outcome(question: dict[str, Any], trace: Path) -> dict[str, Any]:
    found = plan(**question, imports=trace)
    gpus, strains = (found.best.gpus, strains_again(found, found.best)) if found.best else (None, [])
    return {"gpus": gpus, "strains": [round(one, 3) for one in strains]}


def is_steady(gpus: int | None, other: int | None, of_a_replica: int) -> bool:
    if gpus is None or other is None:
        return gpus == other
    return abs(other - gpus) <= max(of_a_replica, 0.1 * gpus)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("mooncake", "azure", "vidur"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--seed", type=int, default=0, help="Draws other questions, and writes no JSON file.")
    given = parser.parse_args()
    _FOLDER.mkdir(parents=True, exist_ok=True)
    traces = vars(given) | {"agents": _FOLDER / "agents.jsonl"}
    traces["agents"].write_text("".join(f"{json.dumps(row)}\n" for row in agent_requests(150, 0, 600)))
    cases = []
    for number, (name, question) in enumerate(questions(given.seed)):
        kept = _FOLDER / f"{given.seed}-{number}.json"
        if not kept.exists():
            files = [traces[name], *without_a_line(traces[name])]
            kept.write_text(json.dumps([outcome(question, one) for one in files]))
        whole, *others = outcomes = json.loads(kept.read_text())
        steady = all(is_steady(whole["gpus"], one["gpus"], question["tp"]) for one in others)
        strains = [strain for one in outcomes for strain in one["strains"]]
        case = {"trace": name, "question": question, "gpus": [one["gpus"] for one in outcomes]}
        case |= {"steady": steady, "replays": len(strains), "met": sum(one <= 1 for one in strains)}
        cases.append(case | {"worst_strain": max(strains, default=None)})
        print(cases[-1], flush=True)
    if not given.seed:
        Path(__file__).with_suffix(".json").write_text(json.dumps({"cases": cases}, indent=1) + "\n")


if __name__ == "__main__":
    main()
