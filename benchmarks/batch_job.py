"""Does a simulated batch job end when the engine's does, by the wall clock? SmolLM2 135M → 360M on two cores.

    python benchmarks/batch_job.py     # writes batch_job.json beside this file

All requests come at once, and their answers' lengths are log-normal, so the batch drains and a few end the
job. Acceptance comes from other prompts, and costs from passes over random tokens, which take turns with the
jobs. It takes under five minutes. Run nothing else meanwhile: a pass on two cores waits for both, so
one busy process can make it ten times slower.
"""

import argparse
import json
import shlex
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

import numpy as np

from specbranch.analysis.validation.prompt_pool import PromptPool
from specbranch.analysis.validation.stalls import Stalls
from specbranch.engine import Engine
from specbranch.engine.decoding.batch import Batch, Batching
from specbranch.engine.decoding.sequence import Request, Sequence
from specbranch.engine.measure.batch_timing import BatchBench
from specbranch.engine.measure.turns import Contender, contender_of, places_needed, take_turns
from specbranch.engine.workers.pair import WorkerPair
from specbranch.sim import Sampling, Settings
from specbranch.sim.serving import Deployment, PositionAcceptance, StepCosts, Traffic, TrafficShape, serve
from specbranch.sim.serving.admission import DEFAULT_STEP_TOKENS
from specbranch.sim.serving.position_acceptance import Rates
from specbranch.sim.serving.traffic import Lengths
from specbranch.sim.support.files import now


class Sizes(NamedTuple):
    requests: int
    mean_answer: int
    max_batch: int
    gamma_by_batch: str
    bench_repeats: int


class Way(NamedTuple):
    settings: Settings
    batching: Batching


# Fixed before any run at the full sizes. The job and its acceptance take half of the default prompts each.
TARGET, DRAFT = "HuggingFaceTB/SmolLM2-360M-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"
GAMMA, SPREAD, TOLERANCE, DRAWS = 3, 1.0, 0.08, 64
FULL = Sizes(requests=30, mean_answer=80, max_batch=8, gamma_by_batch="1-2:3,3-4:1,5-:0", bench_repeats=12)
TOY = Sizes(requests=3, mean_answer=8, max_batch=2, gamma_by_batch="1:3,2-:0", bench_repeats=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--toy", action="store_true", help="only see that it runs. It needs --out")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    if options.toy and not options.out:
        parser.error("--toy needs --out, so that it does not replace the real figures")
    sizes = TOY if options.toy else FULL
    with Engine(TARGET, DRAFT, target_device="cpu:0", draft_device="cpu:1", dtype="bfloat16") as engine:
        setup, found = engine.models.setup, measure(engine.models, sizes)
    record = {
        "command": shlex.join(["python", "benchmarks/batch_job.py", *sys.argv[1:]]),
        "created": now(),
        "hardware": setup.hardware,
        "versions": setup.versions,
        "target": TARGET,
        "draft": DRAFT,
        "sizes": sizes._asdict() | {"gamma": GAMMA, "spread": SPREAD},
        "tolerance": TOLERANCE,
    } | found
    out = options.out or Path(__file__).with_suffix(".json")
    out.write_text(json.dumps(record, indent=1, ensure_ascii=False) + "\n")
    for name, one in found["ways"].items():
        verdict = "within" if abs(one["error"]) <= TOLERANCE else "NOT within"
        print(
            f"{name}: measured {one['measured_s']:.1f} s, simulated {one['simulated_s']:.1f} s, "
            f"error {one['error']:+.1%}, {verdict} {TOLERANCE:.0%}"
        )
    for note in Stalls(**found["stalls"]).notes:
        print(note.text)


def measure(models: WorkerPair, sizes: Sizes) -> dict[str, Any]:
    ways, (requests, others) = ways_of(models, sizes), requests_of(models, sizes)
    inputs, outputs = np.array([(len(one.prompt), one.max_new_tokens) for one in requests]).T
    traffic = Traffic(np.zeros(len(requests)), inputs, outputs)
    acceptance = acceptance_of(models, ways["fixed draft length"], others)  # which also warms up

    lengths, schedules = Lengths.of(traffic), [way.settings.schedule for way in ways.values()]
    bench = BatchBench(
        models, Sampling(), sizes.max_batch, round(lengths.context), round(lengths.input), schedules
    )
    jobs = {name: submitted(models, way, requests) for name, way in ways.items()}
    needs = [sorted(places_needed(one, one.budget) for one in own) for _, own in jobs.values()]
    models.reserve([*(sum(places[-sizes.max_batch :]) for places in needs), bench.places])
    # Serial methods get both cores, as in `validate`.
    contenders = {name: contender_of(batch, steps(batch, own), True) for name, (batch, own) in jobs.items()}
    contenders["bench"] = Contender(bench.steps(sizes.bench_repeats), bench.caches, warms_up=True)
    stalls = take_turns(models, contenders)

    costs = bench.costs(all_cores=True)
    return {
        "input_tokens": inputs.tolist(),
        "output_tokens": outputs.tolist(),
        "acceptance": acceptance.model_dump(),
        "costs": costs,
        "stalls": Stalls(**stalls).model_dump(),
        "ways": {
            name: compared(way, jobs[name][1], traffic, costs, acceptance) for name, way in ways.items()
        },
    }


def ways_of(models: WorkerPair, sizes: Sizes) -> dict[str, Way]:
    limits = {
        "max_batch": sizes.max_batch,
        "max_step_tokens": DEFAULT_STEP_TOKENS,
        "kv_cache_tokens": models.affordable_cache_tokens(),
    }
    sps, batching = Settings(method="sps", gamma=GAMMA), Batching.checked(**limits)
    return {
        "no speculation": Way(Settings(method="ar"), batching),
        "fixed draft length": Way(sps, batching),
        "by batch size": Way(sps, Batching.checked(**limits, gamma_by_batch=sizes.gamma_by_batch)),
    }


def requests_of(models: WorkerPair, sizes: Sizes) -> tuple[list[Request], list[Request]]:
    """The job's, and as many with other prompts and the same lengths of answers."""
    shape = TrafficShape(input_tokens=1, output_tokens=sizes.mean_answer, output_spread=SPREAD)
    answers = shape.draw(sizes.requests).output_tokens.tolist()
    prompts = PromptPool.read(None, Sampling(), False, max(answers)).prompts
    requests = [
        Request(models.encode(prompt, False), tokens, Sampling(), 0)
        for prompt, tokens in zip(prompts[: 2 * sizes.requests], 2 * answers, strict=True)
    ]
    return requests[: sizes.requests], requests[sizes.requests :]


def submitted(models: WorkerPair, way: Way, requests: list[Request]) -> tuple[Batch, list[Sequence]]:
    """Answers go on past an end token, so that each has the length that was drawn."""
    batch = Batch(models, way.batching)
    sequences = [Sequence(models, one, way.settings.schedule, ignore_eos=True) for one in requests]
    for sequence in sequences:
        batch.add(sequence)
    return batch, sequences


def steps(batch: Batch, sequences: list[Sequence]) -> Iterator[float]:
    total = sum(len(one.request.prompt) + one.budget for one in sequences)
    while batch:
        batch.step()
        yield sum(one.prefilled + one.position for one in sequences) / total


def acceptance_of(models: WorkerPair, way: Way, requests: list[Request]) -> PositionAcceptance:
    """By position, as a server reports it."""
    batch, sequences = submitted(models, way, requests)
    with models.on_all_cores():
        batch.run_to_end()
    # An answer's end cuts its last round short, which says nothing of the draft.
    accepted = [round_.outcome.accepted for one in sequences for round_ in one.run.rounds[:-1]]
    rates = tuple(fmean(count > position for count in accepted) for position in range(GAMMA))
    return PositionAcceptance.of_rates([Rates(rates)])


def compared(
    way: Way, sequences: list[Sequence], traffic: Traffic, costs: StepCosts, acceptance: PositionAcceptance
) -> dict[str, float]:
    deployment = Deployment(settings=way.settings, costs=costs, lazy_draft=True, **dict(way.batching))
    equal = replace(traffic, output_tokens=np.full(len(traffic), round(traffic.output_tokens.mean())))
    drawn, of_equal = (
        [serve(deployment, one, acceptance, seed=seed).metrics for seed in range(DRAWS)]
        for one in (traffic, equal)
    )
    measured = max(one.first_token_at + one.run.duration for one in sequences)
    simulated = fmean(one.duration_s for one in drawn)
    committed = [round_.outcome.committed for one in sequences for round_ in one.run.rounds]
    figures = {
        "measured_s": measured,
        "simulated_s": simulated,
        "error": simulated / measured - 1,
        # The rest help to read an error: one job's luck, a wrong acceptance, and what the long tail adds.
        "simulated_deviation_s": stdev(one.duration_s for one in drawn),
        "measured_tokens_per_round": fmean(committed),
        "simulated_tokens_per_round": fmean(one.tokens_per_round for one in drawn),
        "error_with_equal_answers": fmean(one.duration_s for one in of_equal) / measured - 1,
    }
    return {name: round(value, 4) for name, value in figures.items()}


if __name__ == "__main__":
    main()
