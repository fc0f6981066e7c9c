"""Time `plan` beside aisimulate's search, in turns. It writes benchmarks/plan_peer.json.

    python -m benchmarks.plan_peer ENVIRONMENT

ENVIRONMENT is a virtual environment that holds aisimulate. Both sides seek the fewest GPUs for a rate, within
limits on TTFT and TPOT, with and without separate prefill servers. aisimulate's search tries no drafts, so
`plan` is timed both with `--method ar` and as it comes. Each time is that of the whole command.
"""

import argparse
import json
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.commands.processes import PROGRAM, hardware, usage_of

_SYSTEMS = {"H100": "h100_sxm", "H200": "h200_sxm", "B200": "b200_sxm"}
_OFFLINE = {"HF_HUB_OFFLINE": "1"}


class Question(NamedTuple):
    target: str
    gpu: str
    rate: int
    input_tokens: int
    output_tokens: int
    ttft_ms: int
    tpot_ms: int

    def commands(self, peer: Path) -> dict[str, list[str]]:
        ours = [
            PROGRAM,
            "plan",
            *(f"--{name.replace('_', '-')}={one}" for name, one in self._asdict().items()),
        ]
        theirs = (
            f"cli default --model {self.target} --system {_SYSTEMS[self.gpu]} --backend vllm "
            f"--target-request-rate {self.rate} --isl {self.input_tokens} --osl {self.output_tokens} "
            f"--ttft {self.ttft_ms} --tpot {self.tpot_ms}"
        )
        return {
            "aisimulate": [str(peer / "bin" / "aiconfigurator"), *theirs.split()],
            "without drafts": [*ours, "--method=ar"],
            "with drafts": ours,
        }


# Fixed before they were timed, but for the second, on which `plan` was profiled.
QUESTIONS = (
    Question("Qwen/Qwen3-8B", "H100", 30, 1000, 200, 1000, 25),
    Question("Qwen/Qwen3-32B", "H200", 20, 4000, 500, 2000, 30),
    Question("Qwen/Qwen3-235B-A22B", "B200", 10, 2000, 300, 2000, 40),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("environment", type=lambda path: Path(path).absolute())
    parser.add_argument("--turns", type=int, default=3)
    given, rows = parser.parse_args(), []
    asking = "from importlib.metadata import version; print(version('aisimulate'))"
    version = usage_of([str(given.environment / "bin" / "python"), "-c", asking]).output.strip()
    usage_of(QUESTIONS[0].commands(given.environment)["without drafts"], _OFFLINE)  # compiles
    for question in QUESTIONS:
        commands = question.commands(given.environment)
        turns = [
            {side: usage_of(one, _OFFLINE) for side, one in commands.items()} for _ in range(given.turns)
        ]
        times = {
            name: {side: round(median(getattr(one[side], name) for one in turns), 2) for side in commands}
            for name in ("seconds", "cpu_seconds")
        }
        rows.append(question._asdict() | times)
        print(rows[-1], flush=True)
    found = {**hardware(), "version": version, "turns": given.turns, "questions": rows}
    Path(__file__).with_suffix(".json").write_text(json.dumps(found, indent=1) + "\n")


if __name__ == "__main__":
    main()
