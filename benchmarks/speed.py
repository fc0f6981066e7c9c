"""Decode speed against transformers and llama.cpp, and the simulator's speed, side by side in one run.

    python benchmarks/speed.py humaneval.jsonl gsm8k.jsonl mt_bench.jsonl --llama-server PATH

Run nothing else meanwhile. If it is stopped, the same command goes on.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from peers import contenders, gguf_export, servers
from peers.contenders import Timed
from peers.servers import FOLDER, PAIR, THREADS

from specbranch.analysis.validation.profiling import Profiler, fitting
from specbranch.analysis.validation.prompt_pool import PromptPool
from specbranch.engine import Engine
from specbranch.engine.measure.checkpoint import Checkpoint
from specbranch.engine.measure.timing import full_grid, measure_costs
from specbranch.sim import Choices, Costs, Sampling, Settings, Trace, best_settings
from specbranch.sim.acceptance.alpha_model import rank_odds
from specbranch.sim.profiles.profile import Timings
from specbranch.sim.support.files import now
from specbranch.sim.support.progress import silent

# By the draft's dtype: the method, whether both models have both cores or one each, and the drafter.
OURS = {
    "bfloat16": [
        *((method, False, "model") for method in ("ar", "sps", "specbranch", "hedged")),
        *((method, True, "model") for method in ("ar", "sps", "adaedl")),
        ("sps", True, "ngram"),
    ],
    "int8": [("hedged", False, "model"), ("adaedl", True, "model"), ("adaedl", True, "ngram+model")],
}
# llama.cpp's target and draft, and its draft length: its defaults, our `sps`'s, or 8 with a confidence stop.
LLAMA_CPP = [
    ("f16", "f16", "fixed"),
    ("f16", "q8_0", "confidence stop"),
    ("bf16", "q8_0", "defaults"),
    ("bf16", "q8_0", "fixed"),
    ("bf16", "q8_0", "confidence stop"),
    ("bf16", "q4_0", "confidence stop"),
]
LOOK_UP = Settings(method="sps", gamma=4)
TRACED_PROMPTS = 24
TIMED_CONTEXT = 160

Contender = Callable[[list[int], int], Timed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="+", type=Path, help="prompt files")
    parser.add_argument("--llama-server", required=True, metavar="PATH")
    parser.add_argument("--limit", type=int, default=5, help="prompts from each file")
    parser.add_argument("--max-new-tokens", type=int, default=64)
    parser.add_argument(
        "--patience", type=float, default=30, help="transformers' seconds for a file, then it rests"
    )
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("speed.json"))
    options = parser.parse_args()
    os.environ.setdefault("SPECBRANCH_HOME", str(FOLDER))
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, range(THREADS))
    torch.set_num_threads(THREADS)

    pools = [PromptPool.read(path, Sampling(), False, options.max_new_tokens) for path in options.tasks]
    checkpoint = Checkpoint.of("speed", [pool.task for pool in pools], options.llama_server, options.patience)
    simulator = checkpoint.step("simulator", dict, time_simulator)
    record = time_decoders(pools, options, checkpoint) | {"simulator": simulator}
    options.out.write_text(json.dumps(record, ensure_ascii=False, separators=(",", ":")) + "\n")
    checkpoint.discard()


def time_simulator() -> dict[str, Any]:
    script = Path(__file__).with_name("simulator_speed.py")
    # A shell forks it afresh, so that it does not inherit this process's peak memory.
    return json.loads(subprocess.check_output(["sh", "-c", '"$@"; exit', "sh", sys.executable, script]))


def time_decoders(
    pools: list[PromptPool], options: argparse.Namespace, checkpoint: Checkpoint
) -> dict[str, Any]:
    engines = {
        one: Engine(pair=PAIR, target_device="cpu:0", draft_device="cpu:1", draft_dtype=one) for one in OURS
    }
    engine, server = engines["bfloat16"], Path(options.llama_server)
    setup = engine.models.setup
    traces = {pool.task.name: traces_of(engine, pool) for pool in pools}
    stock = contenders.Transformers(setup.target, setup.draft)

    costs = {"transformers on 2": checkpoint.step("costs-transformers", Costs, stock.costs)}
    for dtype, one in engines.items():
        timing = partial(measure_costs, one.models, [TIMED_CONTEXT], Sampling(), full_grid(0))
        timings = checkpoint.step(f"costs-{dtype}", Timings, timing)
        assert timings.all_cores_costs
        costs |= {placed(dtype, False): timings.costs, placed(dtype, True): timings.all_cores_costs}

    def line_up(task: str) -> dict[str, tuple[str, Contender]]:
        """Each contender with its settings, which come from other prompts than the timed ones."""
        chosen, odds = (
            partial(best_settings, choices=Choices(), acceptance=traces[task]),
            rank_odds(traces[task]),
        )
        entries: dict[str, tuple[str, Contender]] = {}
        for dtype, cases in OURS.items():
            for method, all_cores, drafter in cases:
                place = placed(dtype, all_cores)
                settings = LOOK_UP if drafter == "ngram" else chosen(method, costs=costs[place])
                decode = partial(contenders.specbranch, engines[dtype], drafter, all_cores, settings, odds)
                entries[f"{method} {place}" + f", {drafter}" * (drafter != "model")] = (
                    settings.describe(),
                    decode,
                )
        for target, draft, label in LLAMA_CPP:
            fixed = chosen("sps", costs=costs[placed("bfloat16" if draft == "f16" else "int8", True)]).gamma
            rule = {"defaults": (None, None), "fixed": (fixed, 0), "confidence stop": (8, 0.4)}[label]
            flags = ["--model", gguf_export.export(setup.target, FOLDER, target)]
            flags += servers.drafting(gguf_export.export(setup.draft, FOLDER, draft), *rule)
            decode = partial(contenders.llama_cpp, server, flags)
            entries[f"llama.cpp {target}, {draft} draft, {label}"] = describe(rule[0]), decode
        entries["transformers generate"] = "", stock.generate
        for label, length in (
            ("defaults", None),
            ("fixed", chosen("sps", costs=costs["transformers on 2"]).gamma),
        ):
            entries[f"transformers assisted, {label}"] = describe(length), partial(stock.assisted, length)
        return entries

    assert engine.pair
    seen, runs = engine.pair.profile.seen_prompts, []
    line_ups = {task: line_up(task) for task in traces}
    prompts = {
        pool.task.name: pool.for_validation(options.limit, seen, fitting(engine, pool)) for pool in pools
    }
    for index in range(options.limit):
        for task, entries in line_ups.items():
            prompt = engine.models.encode(prompts[task][index], raw=False)
            # Every other prompt runs the contenders backwards, so that drift in machine speed cancels.
            for place, (name, (settings, decode)) in list(enumerate(entries.items()))[
                :: -1 if index % 2 else 1
            ]:
                spent = sum(run["wall_s"] for run in runs if (run["task"], run["contender"]) == (task, name))
                if spent < options.patience or not name.startswith("transformers"):
                    timing = partial(time_once, decode, prompt, options.max_new_tokens)
                    timed = checkpoint.step(f"{task}-{index}-{place}", dict, timing)
                    runs.append(
                        {"task": task, "prompt": index, "contender": name, "settings": settings} | timed
                    )
                    print(
                        f"{task} {index}, {name}: {timed['tokens'] / timed['seconds']:.2f} tokens/s",
                        flush=True,
                    )

    versions = setup.versions | {"numba": version("numba"), "llama.cpp": servers.build_of(server)}
    return {
        "created": now(),
        "hardware": setup.hardware,
        "versions": versions,
        "max_new_tokens": options.max_new_tokens,
        "costs": {name: one.model_dump() for name, one in costs.items()},
        "runs": compared_with_ar(runs),
    }


def traces_of(engine: Engine, pool: PromptPool) -> list[Trace]:
    """The pair's traces of this task, recorded now if it has none."""
    assert engine.pair
    if not any(workload.task.covers(pool.task) for workload in engine.pair.profile.workloads):
        trained_on = engine.pair.profile.seen_prompts
        Profiler(engine, Choices(), 0, "", None, silent).measure(
            engine.pair, pool, TRACED_PROMPTS, trained_on
        )
    workload = next(one for one in engine.pair.profile.workloads if one.task.covers(pool.task))
    return [trace.first(pool.task.max_new_tokens) for trace in workload.traces]


def time_once(decode: Contender, prompt: list[int], tokens: int) -> dict[str, Any]:
    start = time.perf_counter()
    return decode(prompt, tokens)._asdict() | {"wall_s": time.perf_counter() - start}


def compared_with_ar(runs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The runs without their text, but with whether it is `ar`'s."""
    texts = [run.pop("token_ids") for run in runs]
    pairs = list(zip(runs, texts, strict=True))
    of_ar = {(run["task"], run["prompt"]): text for run, text in pairs if run["contender"] == "ar on 1+1"}
    return [run | {"same_text": text == of_ar[run["task"], run["prompt"]]} for run, text in pairs]


def describe(length: int | None) -> str:
    return "" if length is None else f"γ={length}"


def placed(dtype: str, all_cores: bool) -> str:
    return f"on {'2' if all_cores else '1+1'}" + ", int8" * (dtype == "int8")


if __name__ == "__main__":
    main()
