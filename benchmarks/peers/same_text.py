"""SmolLM2 135M → 360M in ragged batches, against transformers in float32: greedy text, and whole samples.

    python benchmarks/peers/same_text.py mt_bench.jsonl

It takes about a quarter of an hour, and resumes if stopped.
"""

import json
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from scipy.stats import chisquare

from specbranch.analysis import read_prompts
from specbranch.engine import Engine
from specbranch.engine.measure.checkpoint import Checkpoint

PAIR = "smollm2-135m-instruct--smollm2-360m-instruct"
# Fixed before any result was seen.
SETTINGS = {"gamma": 3, "k_max": 4, "epsilon": 0.3, "stop_threshold": 0.3, "lanes": 3, "restart": 1}
LENGTHS = [64, 17, 80, 48, 5, 72, 33, 60]
TIGHT = {"max_batch": 6, "max_step_tokens": 64, "kv_cache_tokens": 384}
REPETITIVE, SAMPLES, SAMPLED_TOKENS, TOP_K = "a cat, a dog, a cat, a cow, a cat", 600, 4, 3
CASES = {
    "model": [("ar", "skip"), ("sps", "skip"), ("adaedl", "skip")]
    + [(method, rule) for method in ("pearl", "specbranch", "hedged") for rule in ("skip", "redraft")],
    "ngram": [("sps", "skip")],
}


def chances(model: Any, text: list[int], depth: int) -> dict[tuple[int, ...], float]:
    """Of every answer of up to `depth` tokens under top-k sampling."""
    if not depth or text[-1] == model.generation_config.eos_token_id:
        return {(): 1.0}
    logits, tokens = model(torch.tensor([text])).logits[0, -1].topk(TOP_K)
    return {
        (token, *rest): chance * later
        for token, chance in zip(tokens.tolist(), logits.double().softmax(-1).tolist(), strict=True)
        for rest, later in chances(model, [*text, token], depth - 1).items()
    }


def p_value(counts: Counter[tuple[int, ...]], exact: dict[tuple[int, ...], float]) -> float:
    if counts.keys() - exact.keys():
        return 0.0
    observed, expected = np.array([(counts[answer], SAMPLES * chance) for answer, chance in exact.items()]).T
    rare = expected < 5  # these share one cell
    return float(chisquare(*(np.append(one[~rare], one[rare].sum()) for one in (observed, expected))).pvalue)


@torch.inference_mode()
def main(prompt_file: str) -> None:
    engines = {drafter: Engine(pair=PAIR, drafter=drafter) for drafter in CASES}
    models, rows = engines["model"].models, []
    model = transformers.AutoModelForCausalLM.from_pretrained(models.setup.target, dtype=torch.float32)
    prompts = [models.encode(one, False) for one in read_prompts(prompt_file)[: len(LENGTHS)]]
    expected = [
        model.generate(torch.tensor([one]), max_new_tokens=length, do_sample=False)[0, len(one) :].tolist()
        for one, length in zip(prompts, LENGTHS, strict=True)
    ]
    start = models.encode(REPETITIVE, raw=True)
    exact = chances(model, start, SAMPLED_TOKENS)

    def check(drafter: str, method: str, on_miss: str) -> dict[str, Any]:
        many = partial(engines[drafter].generate_many, on_miss=on_miss, **TIGHT, **SETTINGS)
        greedy = many(prompts, method, LENGTHS)
        sampled = many(
            [start] * SAMPLES, method, SAMPLED_TOKENS, temperature=1.0, top_k=TOP_K, seed=range(SAMPLES)
        )
        return {
            "drafter": drafter,
            "method": method,
            "on_miss": on_miss,
            "prompts": len(prompts),
            "equal": sum(one.token_ids == text for one, text in zip(greedy, expected, strict=True)),
            "preemptions": sum(one.preemptions for one in greedy),
            "p_value": p_value(Counter(tuple(one.token_ids) for one in sampled), exact),
            "rejections": sum(round_.outcome.rejected for one in sampled for round_ in one.run.rounds),
        }

    checkpoint = Checkpoint.of("same-text", models.setup, prompts)
    for case in ((drafter, *one) for drafter, cases in CASES.items() for one in cases):
        rows.append(checkpoint.step("-".join(case), dict, partial(check, *case)))
        print(rows[-1], flush=True)
    checkpoint.discard()
    record = {"hardware": models.setup.hardware, "samples": SAMPLES, "cases": rows}
    Path(__file__).with_suffix(".json").write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
