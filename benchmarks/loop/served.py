"""The whole loop against `specbranch serve`: suggest, GuideLLM, import, plan, and the plan's command.

PATH=.venv/bin:GUIDELLM/bin:$PATH python -m benchmarks.loop.served PROMPTS FOLDER

It takes half an hour on two cores, and goes on from the results that FOLDER has. Run nothing else meanwhile.
"""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from specbranch.analysis import Plan, plan, read, read_prompts, suggest
from specbranch.analysis.suggestion.clients import CLIENTS, Order
from specbranch.engine.loading.devices import Device

# Fixed before any result was seen.
PAIR = {"target": "HuggingFaceTB/SmolLM2-1.7B-Instruct", "draft": "HuggingFaceTB/SmolLM2-135M-Instruct"}
LOAD = {"max_concurrency": 4, "max_gpus": 1, "tpot_ms": 5000, "gamma": "1,2,3,4,5", "engine": "specbranch"}
MEAN_ANSWER, FEWEST_REQUESTS, CHECKING_REQUESTS = 24, 16, 48  # answers are cut at twice the first


def loop(
    folder: Path, prompts: Path, question: dict[str, Any], port: int, requests: tuple[int, int]
) -> dict[str, Any]:
    """The plan is checked on prompts that none of its runs sent."""
    texts, halves = read_prompts(prompts), [folder / "calibration.jsonl", folder / "checking.jsonl"]
    for path, half in zip(halves, (texts[::2], texts[1::2]), strict=True):
        path.write_bytes(CLIENTS["guidellm"].data_set(half, requests[1]))
    first = suggest(
        **question,
        output_tokens=MEAN_ANSWER,
        input_tokens=80,
        out=folder / "benchmark.sh",
        prompts=halves[0],
        requests=requests[0],
        port=port,
    )
    subprocess.run([str(first.path)], check=True)
    found = plan(**question, imports=first.results)
    choice = (found.by_load and found.by_load.deployment) or found.best
    assert choice and choice.command
    result = folder / "checked.json"
    if not result.exists():
        _serve(choice.command, found, halves[1], requests[1], result)
    (run,) = read(result).runs
    return {
        "runs": [(one.gamma, one.concurrency, one.requests) for one in first.runs],
        "next": suggest(**question, imports=first.results).verdict,
        "command": choice.command,
        "gamma_by_batch": found.by_load and str(found.by_load.gamma_by_batch),
        "concurrency": run.max_concurrency,
        "requests": run.requests,
        "forecast": {
            "output_throughput": choice.metrics.output_throughput,
            "mean_tpot_ms": choice.metrics.tpot_ms.mean,
        },
        "measured": {"output_throughput": run.output_throughput, "mean_tpot_ms": run.mean_tpot_ms},
    }


def _serve(command: str, found: Plan, prompts: Path, requests: int, result: Path) -> None:
    # The plan counts on no cached prefix, and a chat template gives all the prompts one.
    words = [*shlex.split(command), "--port", "0", "--no-enable-prefix-caching"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            (url,) = re.findall(r"(http://\S+)/v1", server.stdout.readline())
            order = Order(
                url,
                found.target,
                round(found.load),
                requests,
                0,
                MEAN_ANSWER,
                0.0,
                str(prompts),
                str(result),
                {"k": 0},
            )
            subprocess.run(shlex.split(CLIENTS["guidellm"].command(order)), check=True)
        finally:
            server.terminate()


if __name__ == "__main__":
    (results := Path(sys.argv[2]).resolve()).mkdir(parents=True, exist_ok=True)
    record = loop(results, Path(sys.argv[1]), PAIR | LOAD, 8100, (FEWEST_REQUESTS, CHECKING_REQUESTS))
    text = json.dumps({"hardware": Device("cpu").hardware()} | record, indent=1)
    Path(__file__).with_suffix(".json").write_text(text + "\n")
    print(text)
