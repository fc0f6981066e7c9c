"""Throughput with several requests at once, against llama-server and transformers' continuous batching.

    python benchmarks/peers/throughput.py gsm8k.jsonl PATH/llama-server

It takes about an hour, and resumes if stopped. Run nothing else meanwhile.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import contenders
import gguf_export
import torch
from contenders import FOLDER, PAIR, THREADS

from specbranch.analysis.validation.prompt_pool import PromptPool
from specbranch.engine import Engine
from specbranch.engine.measure.checkpoint import Checkpoint
from specbranch.sim import Sampling

# Fixed before any result was seen. By concurrency, the requests of a round, and both sides' draft length.
LOADS = {4: (8, 2), 16: (16, 1)}
ROUNDS, NEW_TOKENS = 3, 64

# From a concurrency and the prompts, to the tokens written and the seconds that they took.
Server = Callable[[int, list[list[int]]], tuple[int, float]]


def ours(engine: Engine, method: str, concurrency: int, prompts: list[list[int]]) -> tuple[int, float]:
    start = time.perf_counter()
    found = engine.generate_many(
        prompts, method, NEW_TOKENS, max_batch=concurrency, gamma=LOADS[concurrency][1]
    )
    return sum(len(one.token_ids) for one in found), time.perf_counter() - start


def llama(
    server: Path, target: Path, draft: Path | None, concurrency: int, prompts: list[list[int]]
) -> tuple[int, float]:
    flags = ["--model", target, *(contenders.drafting(draft, LOADS[concurrency][1], 0) if draft else ())]
    return contenders.llama_cpp_batch(server, flags, concurrency, prompts, NEW_TOKENS)


def main(prompt_file: str, server: str) -> None:
    os.environ.setdefault("SPECBRANCH_HOME", str(FOLDER))
    torch.set_num_threads(THREADS)
    cores = f"cpu:0-{THREADS - 1}"
    engine = Engine(pair=PAIR, target_device=cores, draft_device=cores, draft_dtype="int8")
    setup, pool = engine.models.setup, PromptPool.read(prompt_file, Sampling(), False, NEW_TOKENS)
    stock, draft = (
        contenders.Transformers(setup.target, setup.draft),
        gguf_export.export(setup.draft, FOLDER, "q8_0"),
    )
    f16, bf16 = (gguf_export.export(setup.target, FOLDER, kind) for kind in ("f16", "bf16"))
    servers: dict[str, Server] = {
        "ours, ar": partial(ours, engine, "ar"),
        "llama-server, bf16": partial(llama, Path(server), bf16, None),
        "ours, sps with an int8 draft": partial(ours, engine, "sps"),
        "llama-server, bf16 with a q8_0 draft": partial(llama, Path(server), bf16, draft),
        "llama-server, f16": partial(llama, Path(server), f16, None),
        "transformers, generate_batch": partial(stock.batch, NEW_TOKENS),
    }
    checkpoint, runs = Checkpoint.of("throughput", pool.task, setup, server), []
    for number in range(ROUNDS):
        for concurrency, (count, _) in LOADS.items():
            prompts = [engine.models.encode(one, False) for one in pool.prompts[number * count :][:count]]
            # Every other round runs backwards, so that drift in machine speed cancels.
            for place, name in list(enumerate(servers))[:: -1 if number % 2 else 1]:
                step = partial(servers[name], concurrency, prompts)
                tokens, seconds = checkpoint.step(f"{number}-{concurrency}-{place}", tuple[int, float], step)
                runs.append(
                    {"contender": name, "concurrency": concurrency, "tokens": tokens, "seconds": seconds}
                )
                print(f"{name} at {concurrency}: {tokens / seconds:.1f} tokens/s", flush=True)
    versions = setup.versions | {"llama.cpp": contenders.build_of(Path(server))}
    record = {"hardware": setup.hardware, "versions": versions, "runs": runs}
    Path(__file__).with_suffix(".json").write_text(json.dumps(record) + "\n")
    checkpoint.discard()


if __name__ == "__main__":
    main(*sys.argv[1:])
