"""Ask `predict` about every catalogued model on every GPU, with and without α, and check each answer.

    python -m benchmarks.every_model

It prints each fault, and writes the counts to benchmarks/every_model.json.
"""

import json
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

from specbranch.analysis import predict
from specbranch.analysis.launch.checkpoints import placeholders_in
from specbranch.analysis.prediction.answer import GpuPrediction
from specbranch.analysis.scenario.catalogs import load_architecture, load_gpus
from specbranch.sim import InputError
from specbranch.sim.costs.model_catalog import catalogued_models

ANSWERED, REDIRECTED = "answered", "told what would hold it"
FAULTS = ("crash", "dead end", "speedup above the tokens a round", "placeholder not pointed out")
_ALPHAS = (None, 0.7)


def outcome_of(target: str, gpu: str, alpha: float | None) -> tuple[str, str]:
    """With what tells more of it."""
    try:
        return outcome_of_answer(predict(alpha, target=target, gpu=gpu))
    except InputError as error:
        return REDIRECTED if "It would fit on" in str(error) else "dead end", str(error)
    except Exception as error:
        return "crash", repr(error)


def outcome_of_answer(answer: GpuPrediction) -> tuple[str, str]:
    if not (answer.leader and answer.command):
        return "dead end", answer.verdict
    for one in answer.placements:
        # A parallel method's round may be shorter than a plain step, with the draft on more GPUs.
        if one.speedup_per_device > one.tokens_per_round + 1e-9:
            return "speedup above the tokens a round", f"{one.method} with {one.draft}: {one.speedup:.3f}"
    shown = " ".join([answer.verdict, *answer.caveats])
    if any(name not in shown for name in placeholders_in([answer.command])):
        return "placeholder not pointed out", answer.command
    return ANSWERED, answer.verdict


def main() -> bool:
    targets = [one for one in catalogued_models() if not load_architecture(one).reads_target_states]
    questions, counts = list(product(targets, load_gpus(), _ALPHAS)), Counter[str]()
    with ProcessPoolExecutor() as pool:
        outcomes = pool.map(outcome_of, *zip(*questions, strict=True), chunksize=4)
        for question, (outcome, more) in zip(questions, outcomes, strict=True):
            counts[outcome] += 1
            if outcome != ANSWERED:
                print(*question, f"{outcome}: {more}", flush=True)
    summary = {"models": len(targets), "gpus": len(load_gpus()), "questions": len(questions)}
    summary |= {name: counts[name] for name in (ANSWERED, REDIRECTED, *FAULTS)}
    Path(__file__).with_suffix(".json").write_text(json.dumps(summary, indent=1) + "\n")
    print(summary)
    return any(counts[name] for name in FAULTS)


if __name__ == "__main__":
    sys.exit(main())
