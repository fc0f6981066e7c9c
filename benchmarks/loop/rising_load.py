"""The draft lengths that `served` planned, against each fixed length, while the load rises from 1 to 16.

python -m benchmarks.loop.rising_load PROMPTS

All take turns, each with its own batch and clock, on both cores. It takes an hour.
"""

import json
import sys
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

from benchmarks.loop.served import PAIR
from specbranch.analysis import read_prompts
from specbranch.analysis.scenario.scenario import settings_for
from specbranch.engine import Engine
from specbranch.engine.decoding.batch import Batch, Batching
from specbranch.engine.decoding.sequence import Request, Sequence
from specbranch.engine.loading.devices import Device
from specbranch.engine.measure.turns import contender_of, take_turns
from specbranch.sim import Sampling
from specbranch.sim.methods.base import Method
from specbranch.sim.serving import DraftLengths
from specbranch.sim.serving.admission import DEFAULT_STEP_TOKENS

# Fixed before any result was seen. A load lasts until so many more answers have ended.
ANSWERS = {1: 8, 2: 10, 4: 16, 8: 24, 16: 32}
GAMMAS, NEW_TOKENS = (0, 1, 2, 3, 4), 48


def rising(
    batch: Batch, requests: list[Request], schedule: Method, stages: dict[int, list[float]]
) -> Iterator[float]:
    """`stages` gets each load's tokens and seconds."""
    unsent, sent, ended = cycle(requests), list[Sequence](), 0
    tokens, start = 0, 0.0
    for load, answers in ANSWERS.items():
        ended += answers
        while len(sent) - len(batch) < ended:
            while len(batch) < load:
                sent.append(Sequence(batch.models, next(unsent), schedule))
                batch.add(sent[-1])
            batch.step()
            yield sum(one.position for one in sent) / NEW_TOKENS
        written = sum(one.position for one in sent)
        stages[load] = [written - tokens, round(batch.now - start, 3)]
        tokens, start = written, batch.now
    batch.cancel(sent)


def main(prompts: str) -> None:
    planned = json.loads(Path(__file__).with_name("served.json").read_text())
    if planned["hardware"] != Device("cpu").hardware():
        sys.exit(
            f"The lengths were planned for {planned['hardware']}. Run benchmarks.loop.served here first."
        )
    table = DraftLengths.checked(planned["gamma_by_batch"])
    entrants = {"table": (table.longest, table)} | {str(gamma): (gamma, None) for gamma in GAMMAS}
    stages: dict[str, dict[int, list[float]]] = {name: {} for name in entrants}
    with Engine(**PAIR, target_device="cpu:0", draft_device="cpu:1") as engine:
        models = engine.models
        requests = [
            Request(models.encode(one, False), NEW_TOKENS, Sampling(), 0)
            for one in read_prompts(prompts)[1::2]
        ]
        with models.on_all_cores():
            engine.generate_many(["Hello", "Good day"], "sps", 8, gamma=2)  # which may compile
        contenders = {}
        for name, (gamma, lengths) in entrants.items():
            batch = Batch(
                models,
                Batching(max_batch=max(ANSWERS), max_step_tokens=DEFAULT_STEP_TOKENS, gamma_by_batch=lengths),
            )
            schedule = settings_for("sps" if gamma else "ar", gamma).schedule
            contenders[name] = contender_of(batch, rising(batch, requests, schedule, stages[name]), True)
        take_turns(models, contenders)
        record = {
            "hardware": models.setup.hardware,
            "gamma_by_batch": str(table),
            "tokens_and_seconds": stages,
        }
    Path(__file__).with_suffix(".json").write_text(json.dumps(record) + "\n")
    for name, own in stages.items():
        print(name, *(f"{tokens / seconds:.2f}" for tokens, seconds in own.values()), sep="\t")


if __name__ == "__main__":
    main(*sys.argv[1:])
