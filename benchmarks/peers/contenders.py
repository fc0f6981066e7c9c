"""The decoders that speed.py compares. Each is a function from a prompt's token ids to a `Timed`."""

import json
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from specbranch.engine import Engine
from specbranch.engine.decoding.sequence import Request
from specbranch.sim import Costs, LatencyTable, Sampling, Settings
from specbranch.sim.methods.base import RankOdds

_SERVER_START_S = 120
_ANSWER_S = 1800


class Timed(NamedTuple):
    token_ids: list[int]
    tokens: int  # decoded after the first that arrived
    seconds: float
    outside_passes_s: float | None = None
    hrad_s: float | None = None


def specbranch(engine: Engine, settings: Settings, odds: RankOdds, prompt: list[int], tokens: int) -> Timed:
    result = engine.decode(Request(prompt, tokens, Sampling(), 0), settings, odds=odds)
    run = result.run
    hrad_s = sum(round_.times.hrad.duration for round_ in run.rounds)
    return Timed(result.token_ids, run.tokens, run.duration, run.duration - result.pass_seconds, hrad_s)


class _Arrivals:
    """Notes when tokens come. The first batch includes the prefill, so the clock starts after it."""

    def __init__(self) -> None:
        self.batches: list[tuple[float, list[int]]] = []

    def put(self, tokens: Any) -> None:
        self.batches.append((time.perf_counter(), torch.as_tensor(tokens).flatten().tolist()))

    def end(self) -> None:
        del self.batches[0]  # transformers streams the prompt first

    def timed(self) -> Timed:
        token_ids = [token for _, batch in self.batches for token in batch]
        (start, first), (end, _) = self.batches[0], self.batches[-1]
        return Timed(token_ids, len(token_ids) - len(first), end - start)


class Transformers:
    def __init__(self, target: str, draft: str) -> None:
        load = partial(transformers.AutoModelForCausalLM.from_pretrained, dtype=torch.bfloat16)
        self.target, self.draft = load(target), load(draft)
        self.draft_defaults = self.draft.generation_config.to_dict()

    def generate(self, prompt: list[int], tokens: int, **options: Any) -> Timed:
        ids, arrivals = torch.tensor([prompt]), _Arrivals()
        options |= {"attention_mask": torch.ones_like(ids), "do_sample": False, "streamer": arrivals}
        self.target.generate(ids, max_new_tokens=tokens, **options)
        return arrivals.timed()

    def assisted(self, length: int | None, prompt: list[int], tokens: int) -> Timed:
        """With its defaults, or with a fixed draft length. It reads both from the draft's config."""
        config = self.draft.generation_config = transformers.GenerationConfig(**self.draft_defaults)
        if length is not None:
            config.num_assistant_tokens, config.num_assistant_tokens_schedule = length, "constant"
            config.assistant_confidence_threshold = 0
        return self.generate(prompt, tokens, assistant_model=self.draft)

    @torch.inference_mode()
    def costs(self) -> Costs:
        """Its own pass times, from which the simulator tunes the fixed length."""

        def table(model: Any, widths: list[int]) -> LatencyTable:
            def seconds(width: int) -> float:
                start = time.perf_counter()
                model(torch.arange(width)[None])
                return time.perf_counter() - start

            sweeps = [[seconds(width) for width in widths] for _ in range(3)]
            row = [min(times) for times in zip(*sweeps, strict=True)]
            return LatencyTable(contexts=[1], sizes=widths, alone=[row], side_by_side=[row])

        return Costs(target=table(self.target, [1, 2, 3, 4, 6, 9]), draft=table(self.draft, [1, 2]))


def llama_cpp(
    server: Path, models: list[Path], threads: int, length: int | None, prompt: list[int], tokens: int
) -> Timed:
    """llama-server with the draft model: with its defaults, or with a fixed draft length."""
    flags = ["--model", models[0], "--model-draft", models[1], "--spec-type", "draft-simple"]
    flags += ["--threads", threads, "--ctx-size", 2048, "--parallel", 1]
    if length is not None:
        flags += ["--spec-draft-n-max", length, "--spec-draft-p-min", 0]
    body = {"prompt": prompt, "n_predict": tokens, "temperature": 0, "stream": True, "return_tokens": True}
    arrivals = _Arrivals()
    with _serving(server, flags) as address:
        request = urllib.request.Request(f"{address}/completion", json.dumps(body).encode())
        request.add_header("Content-Type", "application/json")
        with _open(request, timeout=_ANSWER_S) as lines:
            for line in lines:
                if line.startswith(b"data: ") and not (event := json.loads(line[6:]))["stop"]:
                    arrivals.put(event["tokens"])
    if not event["timings"].get("draft_n"):
        raise RuntimeError(f"{server} did not use the draft model.")
    return arrivals.timed()


_open = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


@contextmanager
def _serving(server: Path, flags: list[Any]) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [str(word) for word in (server, *flags, "--host", "127.0.0.1", "--port", port)]
    address, deadline = f"http://127.0.0.1:{port}", time.monotonic() + _SERVER_START_S
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while not _is_ready(address):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"This did not start: {' '.join(command)}")
                time.sleep(0.2)
            yield address
        finally:
            process.kill()


def _is_ready(address: str) -> bool:
    with suppress(OSError), _open(f"{address}/health", timeout=5):
        return True
    return False
