"""The commands of docs/walkthrough.md and what they print, on a published log and published runs.

python -m benchmarks.loop.walkthrough serve.log vllm_runs.csv
"""

import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

QUESTION = (
    "--import serve.log --gpu H100-NVL --tp 2 --max-batch 64 --gamma 3,4,5,6,7,8 --vllm-only "
    "--rate 4,20 --input-tokens 175 --output-tokens 150 --ttft-ms 1000 --tpot-ms 40"
)
DRAFT = "meta-llama/Llama-3.2-1B"


def printed(arguments: str, folder: Path) -> str:
    command = [str(Path(sys.executable).with_name("specbranch")), *shlex.split(arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


def main(log: str, runs: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, table = Path(name), pd.read_csv(runs)
        shutil.copy(log, folder / "serve.log")
        asked = json.loads(printed(f"suggest {QUESTION} --json", folder))
        # The published runs of those very settings stand in for running the script.
        table = table[(table["target"] == asked["target"]) & ((table["draft"] == DRAFT) | (table["k"] == 0))]
        rows = table.set_index(["k", "max_concurrency"]).loc[
            [(one["gamma"], one["concurrency"]) for one in asked["runs"]]
        ]
        (folder / "benchmark-results").mkdir()
        rows.to_csv(folder / "benchmark-results" / "runs.csv")
        steps = {
            "import": "import serve.log",
            "suggest": f"suggest {QUESTION}",
            "plan": f"plan {QUESTION} --import benchmark-results",
        }
        found = {step: [f"specbranch {words}", printed(words, folder)] for step, words in steps.items()}
    Path(__file__).with_suffix(".json").write_text(json.dumps(found, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
