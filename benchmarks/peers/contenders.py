"""The decoders that speed.py and throughput.py compare. They take token ids, and decode greedily."""

import json
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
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

PAIR = "smollm2-135m-instruct--smollm2-1.7b-instruct"
FOLDER = Path(__file__).parents[2] / "build" / "speed"
THREADS = 2
_SERVER_START_S = 120
_ANSWER_S = 1800


class Timed(NamedTuple):
    token_ids: list[int]
    tokens: int  # decoded after the first that arrived
    seconds: float
    outside_passes_s: float | None = None
    hrad_s: float | None = None


def specbranch(
    engine: Engine,
    drafter: str,
    all_cores: bool,
    settings: Settings,
    odds: RankOdds,
    prompt: list[int],
    tokens: int,
) -> Timed:
    """One loaded pair serves every drafter and placement, since several would not fit in memory."""
    engine.models.drafter = drafter
    with engine.models.on_all_cores(all_cores):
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

    def batch(self, tokens: int, concurrency: int, prompts: list[list[int]]) -> tuple[int, float]:
        """Its continuous batching: the tokens written, and the seconds."""
        ends = self.target.generation_config.eos_token_id
        greedy = transformers.GenerationConfig(max_new_tokens=tokens, do_sample=False, eos_token_id=ends)
        limits = transformers.ContinuousBatchingConfig(
            max_requests_per_batch=concurrency, max_batch_tokens=512, page_size=32, num_blocks=512
        )
        start = time.perf_counter()
        found = self.target.generate_batch(prompts, greedy, limits).values()
        if len(found) != len(prompts) or not all(one.generated_tokens for one in found):
            raise RuntimeError("transformers' continuous batching lost requests.")
        return sum(len(one.generated_tokens) for one in found), time.perf_counter() - start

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


def drafting(draft: Path, length: int | None = None, confidence: float | None = None) -> list[Any]:
    """llama-server's flags for a draft model: its defaults, or a length and a confidence to stop at."""
    flags = ["--model-draft", draft, "--spec-type", "draft-simple"]
    return (
        flags if length is None else [*flags, "--spec-draft-n-max", length, "--spec-draft-p-min", confidence]
    )


def llama_cpp(server: Path, flags: list[Any], prompt: list[int], tokens: int) -> Timed:
    arrivals = _Arrivals()
    with _serving(server, flags, 1) as address, _ask(address, prompt, tokens, stream=True) as lines:
        for line in lines:
            if line.startswith(b"data: ") and not (event := json.loads(line[6:]))["stop"]:
                arrivals.put(event["tokens"])
    if not event["timings"].get("draft_n"):
        raise RuntimeError(f"{server} did not use the draft model.")
    return arrivals.timed()


def llama_cpp_batch(
    server: Path, flags: list[Any], concurrency: int, prompts: list[list[int]], tokens: int
) -> tuple[int, float]:
    """The tokens written, and the seconds. It reuses no prefix, since our engine cannot."""

    def written(prompt: list[int], tokens: int = tokens) -> int:
        with _ask(address, prompt, tokens, cache_prompt=False) as answer:
            return json.load(answer)["tokens_predicted"]

    with _serving(server, flags, concurrency) as address, ThreadPoolExecutor(concurrency) as clients:
        written(prompts[0][-2:], 2)  # which reads the mapped weights in
        start = time.perf_counter()
        return sum(clients.map(written, prompts)), time.perf_counter() - start


def build_of(server: Path) -> str:
    printed = subprocess.run([server, "--version"], capture_output=True, text=True, check=True)
    line = next(line for line in (printed.stdout + printed.stderr).splitlines() if "version" in line)
    return line.removeprefix("version: ")


def _ask(address: str, prompt: list[int], tokens: int, **options: bool) -> Any:
    body = {"prompt": prompt, "n_predict": tokens, "temperature": 0, "return_tokens": True} | options
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{address}/completion", json.dumps(body).encode(), headers)
    return fetch(request, timeout=_ANSWER_S)


fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


@contextmanager
def _serving(server: Path, flags: list[Any], slots: int) -> Iterator[str]:
    flags = [*flags, "--threads", THREADS, "--parallel", slots, "--ctx-size", max(2048, 512 * slots)]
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
    with suppress(OSError), fetch(f"{address}/health", timeout=5):
        return True
    return False
