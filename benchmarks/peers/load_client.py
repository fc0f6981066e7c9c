"""GuideLLM's figures for `specbranch serve`, beside the server's own for the same run.

python benchmarks/peers/load_client.py PATH/guidellm
"""

import json
import re
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from prometheus_client.parser import text_string_to_metric_families
from servers import fetch

from specbranch.engine.loading.devices import Device

# Fixed before any result was seen.
SERVE = (
    "serve --pair smollm2-135m-instruct--smollm2-360m-instruct --method specbranch "
    "--gamma 3 --k-max 4 --epsilon 0.4 --target-device cpu:0 --draft-device cpu:1"
)
LOAD = (
    "--profile kind=concurrent,streams=4 --constraint kind=max_requests,count=48 "
    "--data kind=synthetic_text,prompt_tokens=64,output_tokens=64"
)
_POLL_SECONDS = 0.25


def scrape(address: str) -> Counter[str]:
    totals = Counter[str]()
    with fetch(f"{address}/metrics") as page:
        for family in text_string_to_metric_families(page.read().decode()):
            for sample in family.samples:
                totals[sample.name.removeprefix("vllm:")] += sample.value
    return totals


def run_client(guidellm: str, address: str, out: Path) -> float:
    """The seconds for which the server had requests, by its own gauges."""
    command = [guidellm, "run", "--backend", f"kind=openai_http,target={address}", *LOAD.split()]
    busy = []
    with subprocess.Popen([*command, "--output", f"kind=json,path={out}", "--disable-console"]) as client:
        while client.poll() is None:
            found = scrape(address)
            busy += [time.perf_counter()] * bool(
                found["num_requests_running"] + found["num_requests_waiting"]
            )
            time.sleep(_POLL_SECONDS)
    if client.returncode:
        sys.exit("GuideLLM failed.")
    return busy[-1] - busy[0] + _POLL_SECONDS


def main(guidellm: str) -> None:
    command = [str(Path(sys.executable).with_name("specbranch")), *SERVE.split(), "--port", "0"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
        TemporaryDirectory() as folder,
    ):
        try:
            assert server.stdout
            (address,) = re.findall(r"(http://\S+)/v1", server.stdout.readline())
            seconds = run_client(guidellm, address, Path(folder, "run.json"))
            own, report = scrape(address), json.loads(Path(folder, "run.json").read_text())
        finally:
            server.terminate()
    metrics = report["benchmarks"][0]["metrics"]

    def mean_ms(name: str) -> float:
        return 1000 * own[f"{name}_seconds_sum"] / own[f"{name}_seconds_count"]

    def theirs(name: str, statistic: str = "mean") -> float:
        return metrics[name]["successful"][statistic]

    figures = {
        "prompt tokens": (theirs("prompt_token_count", "total_sum"), own["prompt_tokens_total"]),
        "output tokens": (theirs("output_token_count", "total_sum"), own["generation_tokens_total"]),
        "output tokens/s": (theirs("output_tokens_per_second"), own["generation_tokens_total"] / seconds),
        "mean TTFT, ms": (theirs("time_to_first_token_ms"), mean_ms("time_to_first_token")),
        # GuideLLM's own TPOT includes the first token.
        "mean TPOT, ms": (theirs("inter_token_latency_ms"), mean_ms("request_time_per_output_token")),
        "mean latency, ms": (1000 * theirs("request_latency"), mean_ms("e2e_request_latency")),
    }
    record = {
        "hardware": Device("cpu").hardware(),
        "version": subprocess.check_output([guidellm, "--version"], text=True).split()[-1],
        "guidellm": {name: pair[0] for name, pair in figures.items()},
        "ours": {name: pair[1] for name, pair in figures.items()},
    }
    Path(__file__).with_suffix(".json").write_text(json.dumps(record, indent=1) + "\n")
    print(*figures.items(), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
