"""Output tokens a second over HTTP, prefills included, against vLLM and llama.cpp on the same two cores.

    python benchmarks/peers/throughput.py gsm8k.jsonl PATH/llama-server --vllm PATH/vllm --long cnn_dm.jsonl

First each server tries its settings. Then each one's best for a load is timed on other prompts, in turns.
Memory bandwidth on a shared machine drifts within minutes, so all four stay loaded and turns are short.
It takes about 40 minutes and 20 GiB, and resumes if stopped. Run nothing else meanwhile.
"""

import argparse
import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import gguf_export
import llvmlite.binding
import servers
import transformers
from servers import CORES, FOLDER, PAIR, THREADS, Server

from specbranch.analysis.validation.prompt_pool import PromptPool
from specbranch.engine.loading.devices import Device
from specbranch.engine.measure.checkpoint import Checkpoint
from specbranch.sim import Sampling, load_pair


class Load(NamedTuple):
    concurrency: int
    requests: int  # of a round
    rounds: int
    long_prompts: bool = False  # which get the settings that were best for short ones


# Fixed before any result was seen.
TRIALS = [Load(1, 6, 1), Load(4, 8, 1), Load(16, 16, 1)]
LOADS = [Load(1, 2, 10), Load(4, 8, 3), Load(4, 4, 2, long_prompts=True), Load(16, 16, 3)]
NEW_TOKENS, LONGEST_PROMPT = 64, 1400


class Setting(NamedTuple):
    engine: str
    name: str
    server: Server
    concurrencies: tuple[int, ...] = (1, 4, 16)  # at which it is tried


def our_settings() -> Iterator[Setting]:
    shared = f"--pair {PAIR} --target-device cpu:{CORES} --draft-device cpu:{CORES} --draft-dtype int8"
    yield Setting("ours, by default", "no settings", servers.ours(f"--pair {PAIR}"))
    for flags, concurrencies in {
        "--method ar": (16,),
        "--method sps": (4, 16),
        "--method sps --gamma 3": (4,),
        "--method sps --drafter ngram+model": (4, 16),
        "--method tree --gamma 6 --lanes 3 --epsilon 0.2": (1,),
        "--method tree --gamma 6 --lanes 3 --epsilon 0.1 --verified-tokens 12": (1,),
    }.items():
        yield Setting("ours", flags, servers.ours(f"{shared} {flags}"), concurrencies)


def vllm_settings(program: Path, target: str, draft: str) -> Iterator[Setting]:
    yield Setting("vLLM", "no speculation", servers.vllm(program, target), (4, 16))
    look_up = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 2, "prompt_lookup_max": 4}
    yield Setting("vLLM", "n-gram, γ=3", servers.vllm(program, target, look_up))
    for gamma, concurrencies in {1: (4, 16), 2: (1, 4, 16), 3: (1, 4), 5: (1, 4)}.items():
        drafting = {"method": "draft_model", "model": draft, "num_speculative_tokens": gamma}
        yield Setting("vLLM", f"draft, γ={gamma}", servers.vllm(program, target, drafting), concurrencies)


def llama_cpp_settings(program: Path, target: str, draft: str) -> Iterator[Setting]:
    def settings(name: str, kind: str, concurrencies: tuple[int, ...], *rule: Any) -> Iterator[Setting]:
        flags = ["--model", gguf_export.export(target, FOLDER, kind)]
        flags += servers.drafting(gguf_export.export(draft, FOLDER, "q8_0"), *rule) if rule else []
        for slots in concurrencies:
            yield Setting("llama.cpp", f"{kind}, {name}", servers.llama_cpp(program, flags, slots), (slots,))

    yield from settings("no speculation", "bf16", (4, 16))
    yield from settings("q8_0 draft, γ=3", "bf16", (1, 4), 3, 0)
    for kind in ("bf16", "f16"):
        yield from settings("q8_0 draft, γ=8 with a confidence stop", kind, (1,), 8, 0.4)


def encoded(path: Path, target: str) -> Iterator[list[int]]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(target)
    for text in PromptPool.read(path, Sampling(), False, NEW_TOKENS).prompts:
        chat = [{"role": "user", "content": text}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        if len(prompt) <= LONGEST_PROMPT:
            yield prompt


class Bench:
    """A server starts when it first has something to time. It is paused between its turns."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.started: dict[str, tuple[ExitStack, servers.Running]] = {}
        self.warm: set[tuple[servers.Running, int]] = set()

    def keep_only(self, settings: list[Setting]) -> None:
        for command in self.started.keys() - {str(one.server) for one in settings}:
            self.started.pop(command)[0].close()

    def timed(self, stage: str, setting: Setting, load: Load, prompts: list[list[int]]) -> dict[str, Any]:
        name = f"{stage} {setting.engine} {setting.name} {load.concurrency, load.requests, load.long_prompts}"
        run = partial(self._run, setting.server, load.concurrency, prompts)
        tokens, seconds = self.checkpoint.step(name, tuple[int, float], run)
        print(f"{name}: {tokens / seconds:.1f} tokens/s", flush=True)
        return {
            "engine": setting.engine,
            "settings": setting.name,
            "concurrency": load.concurrency,
            "long_prompts": load.long_prompts,
            "prompt_tokens": sum(map(len, prompts)),
            "tokens": tokens,
            "seconds": seconds,
        }

    def _run(self, server: Server, concurrency: int, prompts: list[list[int]]) -> tuple[int, float]:
        if str(server) not in self.started:
            stack = ExitStack()
            self.started[str(server)] = stack, stack.enter_context(server.running())
        running = self.started[str(server)][1]
        running.resume()
        if (running, concurrency) not in self.warm:  # it may yet map its weights, or build kernels
            servers.load(running.address, concurrency, [one[:16] for one in prompts[:concurrency]], 6)
            self.warm.add((running, concurrency))
        found = servers.load(running.address, concurrency, prompts, NEW_TOKENS)
        running.pause()
        return found


def winners(settings: list[Setting], trials: list[dict[str, Any]], load: Load) -> list[Setting]:
    own = (one for one in trials if one["concurrency"] == load.concurrency)
    best = {
        one["engine"]: one["settings"] for one in sorted(own, key=lambda one: one["tokens"] / one["seconds"])
    }
    return [one for one in settings if best[one.engine] == one.name and load.concurrency in one.concurrencies]


def measure(
    bench: Bench, settings: list[Setting], short: Iterator[list[int]], long: Iterator[list[int]] | None
) -> dict[str, Any]:
    trials, runs, dealt = [], [], {load: list(islice(short, load.requests)) for load in TRIALS}
    for setting in settings:
        bench.keep_only([])
        tried = (load for load in TRIALS if load.concurrency in setting.concurrencies)
        trials += (bench.timed("trial", setting, load, dealt[load]) for load in tried)
    for load in LOADS:
        if pool := long if load.long_prompts else short:
            bench.keep_only(best := winners(settings, trials, load))
            for number in range(load.rounds):
                prompts = list(islice(pool, load.requests))
                # Every other round runs backwards, so that drift in machine speed cancels.
                turns = best[:: -1 if number % 2 else 1]
                runs += (
                    bench.timed(f"round {number}", one, load, prompts) | {"round": number} for one in turns
                )
    return {"trials": trials, "runs": runs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("short", type=Path, help="a file of short prompts")
    parser.add_argument("llama_server", type=Path)
    parser.add_argument("--vllm", type=Path, help="its program, in the environment of a CPU build")
    parser.add_argument("--long", type=Path, help="a file of long prompts, for one more load")
    options = parser.parse_args()
    os.environ.setdefault("SPECBRANCH_HOME", str(FOLDER))
    os.sched_setaffinity(0, range(THREADS))
    setup = load_pair(PAIR).profile.setup
    settings = [
        *(vllm_settings(options.vllm, setup.target, setup.draft) if options.vllm else ()),
        *our_settings(),
        *llama_cpp_settings(options.llama_server, setup.target, setup.draft),
    ]
    bench, long = (
        Bench(Checkpoint.of("throughput", vars(options))),
        options.long and encoded(options.long, setup.target),
    )
    try:
        found = measure(bench, settings, encoded(options.short, setup.target), long)
    finally:
        bench.keep_only([])
    versions = {"llama.cpp": servers.build_of(options.llama_server)}
    if options.vllm:
        versions["vLLM"] = subprocess.check_output([options.vllm, "--version"], text=True).split()[-1]
    record = {"hardware": Device("cpu").hardware(), "processor": llvmlite.binding.get_host_cpu_name()}
    record |= {"versions": versions} | found
    Path(__file__).with_suffix(".json").write_text(json.dumps(record, ensure_ascii=False) + "\n")
    bench.checkpoint.discard()


if __name__ == "__main__":
    main()
