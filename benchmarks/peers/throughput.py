"""Output tokens a second over HTTP, prefills included, against vLLM and llama.cpp on the same two cores.

    python benchmarks/peers/throughput.py gsm8k.jsonl PATH/llama-server --vllm PATH/vllm --long cnn_dm.jsonl

First each server tries its settings. Then each one's best for a load is timed on other prompts, in turns.
It takes about 35 minutes, and resumes if stopped. Run nothing else meanwhile.
"""

import argparse
import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache, partial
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
    long_prompts: bool = False  # which get the settings that were best for short ones


# Fixed before any result was seen.
LOADS = [Load(1, 6), Load(4, 8), Load(16, 16), Load(4, 4, long_prompts=True)]
ROUNDS, NEW_TOKENS, LONGEST_PROMPT = 2, 64, 1400

Prompts = dict[Load, list[list[int]]]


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
        "--method sps": (1, 4, 16),
        "--method sps --gamma 3": (4,),
        "--method sps --drafter ngram+model": (1, 4, 16),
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
    def setting(name: str, kind: str, concurrencies: tuple[int, ...], *rule: Any) -> Setting:
        flags = ["--model", gguf_export.export(target, FOLDER, kind)]
        flags += servers.drafting(gguf_export.export(draft, FOLDER, "q8_0"), *rule) if rule else []
        return Setting("llama.cpp", f"{kind}, {name}", servers.llama_cpp(program, flags), concurrencies)

    yield setting("no speculation", "bf16", (4, 16))
    yield setting("q8_0 draft, γ=3", "bf16", (1, 4), 3, 0)
    yield setting("q8_0 draft, γ=5", "bf16", (1,), 5, 0)
    for kind in ("bf16", "f16"):
        yield setting("q8_0 draft, γ=8 with a confidence stop", kind, (1,), 8, 0.4)


def dealt(short: Path, long: Path | None, target: str) -> Iterator[Prompts]:
    """New prompts for each round."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(target)

    def encoded(path: Path) -> Iterator[list[int]]:
        for text in PromptPool.read(path, Sampling(), False, NEW_TOKENS).prompts:
            chat = [{"role": "user", "content": text}]
            prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
            if len(prompt) <= LONGEST_PROMPT:
                yield prompt

    pools = {is_long: encoded(path) for is_long, path in ((False, short), (True, long)) if path}
    loads = [load for load in LOADS if load.long_prompts in pools]
    while True:
        yield {load: list(islice(pools[load.long_prompts], load.requests)) for load in loads}


def timed(checkpoint: Checkpoint, stage: str, setting: Setting, prompts: Prompts) -> Iterator[dict[str, Any]]:
    """The server starts only if a load is left to time."""
    with ExitStack() as stack:
        address = cache(lambda: stack.enter_context(setting.server.running()))

        def run(load: Load) -> tuple[int, float]:
            # At this width, so that no server is timed while it maps its weights or builds its kernels.
            servers.load(
                address(), load.concurrency, [prompt[:16] for prompt in prompts[load][: load.concurrency]], 6
            )
            return servers.load(address(), load.concurrency, prompts[load], NEW_TOKENS)

        for load in prompts:
            name = f"{stage} {setting.engine} {setting.name} {tuple(load)}"
            tokens, seconds = checkpoint.step(name, tuple[int, float], partial(run, load))
            print(f"{name}: {tokens / seconds:.1f} tokens/s", flush=True)
            yield load._asdict() | {
                "engine": setting.engine,
                "settings": setting.name,
                "prompt_tokens": sum(map(len, prompts[load])),
                "tokens": tokens,
                "seconds": seconds,
            }


def best_of(trials: list[dict[str, Any]], engine: str, load: Load) -> str:
    own = (one for one in trials if (one["engine"], one["concurrency"]) == (engine, load.concurrency))
    return max(own, key=lambda one: one["tokens"] / one["seconds"])["settings"]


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
    checkpoint, rounds = (
        Checkpoint.of("throughput", vars(options)),
        dealt(options.short, options.long, setup.target),
    )

    trials, runs, prompts = [], [], {load: own for load, own in next(rounds).items() if not load.long_prompts}
    for setting in settings:
        tried = {load: own for load, own in prompts.items() if load.concurrency in setting.concurrencies}
        trials += timed(checkpoint, "trial", setting, tried)
    for number, prompts in enumerate(islice(rounds, ROUNDS)):
        # Every other round runs backwards, so that drift in machine speed cancels.
        for setting in settings[:: -1 if number % 2 else 1]:
            won = {
                load: own
                for load, own in prompts.items()
                if best_of(trials, setting.engine, load) == setting.name
            }
            runs += (run | {"round": number} for run in timed(checkpoint, f"round {number}", setting, won))

    versions = {"llama.cpp": servers.build_of(options.llama_server)}
    if options.vllm:
        versions["vLLM"] = subprocess.check_output([options.vllm, "--version"], text=True).split()[-1]
    record = {"hardware": Device("cpu").hardware(), "processor": llvmlite.binding.get_host_cpu_name()}
    record |= {"versions": versions, "trials": trials, "runs": runs}
    Path(__file__).with_suffix(".json").write_text(json.dumps(record, ensure_ascii=False) + "\n")
    checkpoint.discard()


if __name__ == "__main__":
    main()
