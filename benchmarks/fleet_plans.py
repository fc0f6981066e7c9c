"""Time `specbranch plan` on fleets, agents and batch jobs. It writes benchmarks/fleet_plans.json.

    python -m benchmarks.fleet_plans MOONCAKE

Each time is that of the whole command, after the simulator has been compiled.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from specbranch.engine.loading.devices import Device

_QWEN = (
    "--target Qwen3-235B-A22B --gpu H200 --input-tokens 4000 --output-tokens 600 --ttft-ms 3000 --tpot-ms 40"
)
_AGENTS = "--target Qwen3-32B --gpu H100 --rate 10 --input-tokens 12000 --output-tokens 300 --ttft-ms 3000"
QUESTIONS = {
    "DeepSeek-R1 in FP4, 100 requests/s": "--target DeepSeek-R1 --gpu B200 --quantization fp4 "
    "--engine trtllm --kv-dtype fp8 --rate 100 --input-tokens 7372 --output-tokens 921 --ttft-ms 3000 "
    "--tpot-ms 33 --percentile 50",
    "DeepSeek-R1 on any GPU, 20 requests/s": "--target DeepSeek-R1 --rate 20 --input-tokens 2000 "
    "--output-tokens 1000 --ttft-ms 3000 --tpot-ms 50",
    "Qwen3-235B-A22B, 30 requests/s": f"{_QWEN} --rate 30",
    "the same over a day": f"{_QWEN} --rate 5,30",
    "Qwen3-32B, agents of 20 turns": f"{_AGENTS} --turns 20",
    "the same with 512 GiB of host cache": f"{_AGENTS} --turns 20 --cpu-cache-gib 512",
    "Llama-3.3-70B, Mooncake's trace": "--target Llama-3.3-70B --gpu H100 --ttft-ms 15000 --tpot-ms 80 "
    "--percentile 90 --import MOONCAKE",
    "Qwen3-32B, 4,096 rollouts": "--target Qwen3-32B --gpu H100 --requests 4096 --input-tokens 500 "
    "--output-tokens 4000 --max-gpus 32",
    "Qwen3-32B, a million requests in 6 hours": "--target Qwen3-32B --requests 1000000 --input-tokens 500 "
    "--output-tokens 1000 --deadline-hours 6",
}


def timed(flags: str, trace: str) -> dict[str, Any]:
    words = [trace if word == "MOONCAKE" else word for word in flags.split()]
    command, start = (
        [str(Path(sys.executable).with_name("specbranch")), "plan", *words, "--json"],
        time.perf_counter(),
    )
    found = json.loads(subprocess.run(command, capture_output=True, check=True, text=True).stdout)
    seconds = round(time.perf_counter() - start, 1)
    gpus = {name: found[name] and found[name]["gpus"] for name in ("best_in_vllm", "without_speculation")}
    return {"flags": flags, "seconds": seconds, "gpu": found["best_in_vllm"]["gpu"], **gpus}


def main(trace: str) -> None:
    timed("--target Qwen3-8B --gpu H100 --rate 1 --tpot-ms 50", trace)
    plans = {name: timed(flags, trace) for name, flags in QUESTIONS.items()}
    text = json.dumps({"hardware": Device("cpu").hardware(), "plans": plans}, indent=1)
    Path(__file__).with_suffix(".json").write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    main(sys.argv[1])
