"""Decode speed against transformers and llama.cpp, and the simulator's speed, side by side in one run.

    python benchmarks/speed.py humaneval.jsonl gsm8k.jsonl mt_bench.jsonl --llama-server NAME=PATH

Run nothing else meanwhile. If it is stopped, the same command goes on. speed_tables.py prints the result.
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

import speed_tables
import torch
from peers import contenders, gguf_export
from peers.contenders import Timed

from specbranch.analysis.validation.profiling import Profiler, fitting
from specbranch.analysis.validation.prompt_pool import PromptPool
from specbranch.engine import Engine
from specbranch.engine.measure.checkpoint import Checkpoint
from specbranch.engine.measure.timing import full_grid, measure_costs
from specbranch.sim import Choices, Costs, Sampling, Trace, best_settings
from specbranch.sim.acceptance.alpha_model import rank_odds
from specbranch.sim.profiles.profile import Timings
from specbranch.sim.support.files import now
from specbranch.sim.support.progress import silent

PAIR = "smollm2-135m-instruct--smollm2-1.7b-instruct"
FOLDER = Path(__file__).parents[1] / "build" / "speed"
# A core for each model, and both cores for both.
PLACEMENTS = {"1+1": ("cpu:0", "cpu:1"), "2": ("cpu:0-1", "cpu:0-1")}
OURS = {"1+1": ("ar", "sps", "specbranch", "hedged"), "2": ("ar", "sps", "adaedl")}
THREADS = 2
TRACED_PROMPTS = 24
TIMED_CONTEXT = 160

Contender = Callable[[list[int], int], Timed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="+", type=Path, help="prompt files")
    parser.add_argument("--llama-server", action="append", default=[], metavar="NAME=PATH")
    parser.add_argument("--limit", type=int, default=4, help="prompts from each file")
    parser.add_argument("--max-new-tokens", type=int, default=64)
    parser.add_argument(
        "--patience", type=float, default=80, help="a rival's seconds for a file, then it rests"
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
    speed_tables.show(record)


def time_simulator() -> dict[str, Any]:
    script = Path(__file__).with_name("simulator_speed.py")
    # A shell forks it afresh, so that it does not inherit this process's peak memory.
    return json.loads(subprocess.check_output(["sh", "-c", '"$@"; exit', "sh", sys.executable, script]))


def time_decoders(
    pools: list[PromptPool], options: argparse.Namespace, checkpoint: Checkpoint
) -> dict[str, Any]:
    engines = {
        name: Engine(pair=PAIR, target_device=target, draft_device=draft)
        for name, (target, draft) in PLACEMENTS.items()
    }
    engine, setup = engines["1+1"], engines["1+1"].models.setup
    traces = {pool.task.name: traces_of(engine, pool) for pool in pools}
    stock = contenders.Transformers(setup.target, setup.draft)
    servers = {name: Path(path) for name, path in (entry.split("=", 1) for entry in options.llama_server)}
    files = [gguf_export.export(name, FOLDER) for name in (setup.target, setup.draft) if servers]

    costs = {"transformers": checkpoint.step("costs-transformers", Costs, stock.costs)}
    for name, one in engines.items():
        grid = full_grid(0)._replace(side_by_side=name == "1+1", all_cores=False)
        timing = partial(measure_costs, one.models, [TIMED_CONTEXT], Sampling(), grid)
        costs[name] = checkpoint.step(f"costs-{name}", Timings, timing).costs

    def line_up(task: str) -> dict[str, tuple[str, Contender]]:
        """Each contender with its settings, which come from other prompts than the timed ones."""
        chosen = partial(best_settings, choices=Choices(), acceptance=traces[task])
        entries: dict[str, tuple[str, Contender]] = {}
        for name, methods in OURS.items():
            for settings in (chosen(method, costs=costs[name]) for method in methods):
                decode = partial(contenders.specbranch, engines[name], settings, rank_odds(traces[task]))
                entries[f"{settings.method} on {name}"] = settings.describe(), decode
        entries["transformers generate"] = "", stock.generate
        for label, length in (
            ("defaults", None),
            ("fixed", chosen("sps", costs=costs["transformers"]).gamma),
        ):
            entries[f"transformers assisted, {label}"] = describe(length), partial(stock.assisted, length)
        for name, server in servers.items():
            for label, length in (("defaults", None), ("fixed", chosen("sps", costs=costs["2"]).gamma)):
                decode = partial(contenders.llama_cpp, server, files, THREADS, length)
                entries[f"llama.cpp {name}, {label}"] = describe(length), decode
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
                if spent < options.patience or " on " in name:
                    timing = partial(time_once, decode, prompt, options.max_new_tokens)
                    timed = checkpoint.step(f"{task}-{index}-{place}", dict, timing)
                    runs.append(
                        {"task": task, "prompt": index, "contender": name, "settings": settings} | timed
                    )
                    print(
                        f"{task} {index}, {name}: {timed['tokens'] / timed['seconds']:.2f} tokens/s",
                        flush=True,
                    )

    versions = (
        setup.versions
        | {"numba": version("numba")}
        | {name: build_of(path) for name, path in servers.items()}
    )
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


def build_of(server: Path) -> str:
    printed = subprocess.run([server, "--version"], capture_output=True, text=True, check=True)
    return next(line for line in (printed.stdout + printed.stderr).splitlines() if "version" in line)


if __name__ == "__main__":
    main()
