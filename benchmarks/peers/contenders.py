"""The decoders that speed.py compares. They take token ids, and decode greedily."""

import json
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from specbranch.engine import Engine
from specbranch.engine.decoding.sequence import Request
from specbranch.sim import Costs, LatencyTable, Sampling, Settings
from specbranch.sim.methods.base import RankOdds

from . import servers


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


def llama_cpp(server: Path, flags: list[Any], prompt: list[int], tokens: int) -> Timed:
    arrivals = _Arrivals()
    body = {"prompt": prompt, "n_predict": tokens, "temperature": 0, "return_tokens": True, "stream": True}
    with (
        servers.llama_cpp(server, flags, slots=1).running() as running,
        servers.post(f"{running.address}/completion", body) as lines,
    ):
        for line in lines:
            if line.startswith(b"data: ") and not (event := json.loads(line[6:]))["stop"]:
                arrivals.put(event["tokens"])
    if not event["timings"].get("draft_n"):
        raise RuntimeError(f"{server} did not use the draft model.")
    return arrivals.timed()
