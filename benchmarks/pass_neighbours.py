"""How a target's pass depends on what ran just before it. It is why a bench must time passes as rounds do.

python benchmarks/pass_neighbours.py     # writes pass_neighbours.json beside this file
"""

import json
import random
import time
from pathlib import Path
from statistics import fmean

from specbranch.engine import Engine
from specbranch.engine.measure.stand_ins import StandIns
from specbranch.engine.workers.target import TargetModel
from specbranch.engine.workers.worker import finish
from specbranch.sim import Sampling

PAIRS = ("distilgpt2--gpt2", "smollm2-135m-instruct--smollm2-360m-instruct")
REPEATS, CONTEXT, WIDTH = 100, 128, 3


def time_pair(engine: Engine) -> dict[str, float]:
    """Mean seconds of the same pass, by what came before it. The cases take turns in a shuffled order."""
    stand_ins, rng = StandIns(engine.models, Sampling()), random.Random(0)
    stand_ins.move_to(CONTEXT)

    def verify(features: bool = False) -> float:
        call = engine.models.target.submit(TargetModel.verify, stand_ins.checks(WIDTH), features)
        finish(call)
        return call.span.duration

    def draft() -> float:
        call = stand_ins.lanes(1)
        finish(call)
        return call.span.duration

    drafting = fmean(draft() for _ in range(10))
    cases = {
        "after the same pass": verify,
        "after the draft's steps": lambda: (draft(), verify())[1],
        "after a pause as long": lambda: (time.sleep(drafting), verify())[1],  # type: ignore[func-returns-value]
        "with hidden states for H-RAD": lambda: verify(features=True),
    }
    samples: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(REPEATS):
        for name in rng.sample(list(cases), len(cases)):
            verify()
            samples[name].append(cases[name]())
    return {name: round(fmean(seconds), 6) for name, seconds in samples.items()}


if __name__ == "__main__":
    found = {}
    for pair in PAIRS:
        with Engine(pair=pair, target_device="cpu:0", draft_device="cpu:1") as engine:
            setup = engine.models.setup
            found[setup.short_label] = time_pair(engine)
    record = {"hardware": setup.hardware, "repeats": REPEATS, "width": WIDTH, "seconds": found}
    Path(__file__).with_suffix(".json").write_text(json.dumps(record, indent=1, ensure_ascii=False) + "\n")
    print(*found.items(), sep="\n")
