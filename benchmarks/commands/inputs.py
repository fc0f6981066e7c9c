"""The files that the commands are timed on. Each is written from a fixed seed."""

import csv
import json
from itertools import cycle, islice
from pathlib import Path
from random import Random
from typing import Any

SMALL_TARGET, SMALL_DRAFT = "openai-community/gpt2", "distilbert/distilgpt2"
_PHRASE, _COPIED_SHARE = 8, 0.2
_RUN = {"target": "Qwen/Qwen3-32B", "gpu": "H100", "tp": 2, "input_tokens": 1000, "output_tokens": 200}
_LOADS = (4, 8, 16, 24, 32, 48, 64, 96)


def trace(path: Path, count: int) -> None:
    """Ten requests a second, in Vidur's format."""
    rng, now, rows = Random(0), 0.0, []
    for _ in range(count):
        now += rng.expovariate(10)
        prompt, answer = (1 + int(rng.lognormvariate(mean, 0.6)) for mean in (6.5, 5))
        rows.append({"arrived_at": round(now, 4), "num_prefill_tokens": prompt, "num_decode_tokens": answer})
    _write_table(path, rows)


def server_log(path: Path, count: int) -> None:
    """As vLLM writes it, with a line of acceptance after every nine requests."""
    rng, lines = Random(0), []
    for number in range(count):
        first = rng.randint(600, 800)
        second = rng.randint(300, first)
        lines.append(
            f'INFO:     127.0.0.1:{rng.randint(1024, 65535)} - "POST /v1/completions HTTP/1.1" 200 OK'
            if number % 10
            else f"INFO SpecDecoding metrics: Mean acceptance length: {1 + (first + second) / 1000:.2f}, "
            f"Accepted: {first + second} tokens, Drafted: 2000 tokens, Per-position acceptance rate: "
            f"{first / 1000}, {second / 1000}, Avg Draft acceptance rate: {(first + second) / 20:.1f}%"
        )
    path.write_text("\n".join(lines) + "\n")


def answers(path: Path, count: int, tokens: int) -> None:
    """Words of one token each, at Zipf's frequencies. A fifth of the phrases repeat an earlier one."""
    from huggingface_hub import hf_hub_download

    ids = json.loads(Path(hf_hub_download(SMALL_TARGET, "tokenizer.json")).read_bytes())["model"]["vocab"]
    words = [one[1:] for one in sorted(ids, key=ids.get) if one[0] == "Ġ" and one[1:].isascii()]
    words, rng = list(filter(str.isalpha, words)), Random(0)

    def text(length: int) -> str:
        chosen = list[str]()
        while len(chosen) < length:
            start = rng.randrange(len(chosen)) if chosen and rng.random() < _COPIED_SHARE else len(chosen)
            fresh = [words[int(len(words) ** rng.random()) - 1] for _ in range(_PHRASE)]
            chosen += chosen[start : start + _PHRASE] or fresh
        return " ".join(chosen[:length])

    records = ({"prompt": text(tokens // 10), "response": text(tokens)} for _ in range(count))
    path.write_text("".join(json.dumps(one) + "\n" for one in records))


def tiny_model(path: Path, layers: int) -> None:
    """With random weights and GPT-2's tokenizer."""
    import transformers

    transformers.set_seed(0)
    config = transformers.GPT2Config(n_layer=layers, n_embd=16, n_head=2)
    transformers.GPT2LMHeadModel(config).save_pretrained(path)
    transformers.AutoTokenizer.from_pretrained(SMALL_TARGET).save_pretrained(path)


def configs(path: Path, count: int) -> None:
    """No two rows are alike, and half of them speculate."""
    kinds = cycle(({"method": "none", "k": 0}, {"method": "eagle3", "k": 3}))
    rows = (
        _RUN | next(kinds) | {"max_concurrency": _LOADS[row // 2 % len(_LOADS)], "input_tokens": 1000 + row}
        for row in range(count)
    )
    _write_table(path, list(rows))


def measured_runs(path: Path, count: int) -> None:
    """Made-up results of a server with a prefill pool, whose step grows with its batch."""
    rows = []
    for row, users in enumerate(islice(cycle((16, 64)), count)):
        step_ms, users = 14 + 0.08 * (users + row), users + row
        results = {"mean_tpot_ms": step_ms, "output_throughput": users / (step_ms / 1000 + 0.001)}
        rows.append(_RUN | {"method": "none", "max_concurrency": users, "prefill_replicas": 1} | results)
    _write_table(path, rows)


def _write_table(path: Path, rows: list[dict[str, Any]]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
