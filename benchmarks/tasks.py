"""The prompt files behind the shipped measurements, cut from three public sets.

python benchmarks/tasks.py PUBLIC_FOLDER TASK_FOLDER
"""

import json
import sys
from pathlib import Path

from specbranch.analysis import read_prompts
from specbranch.data import DEFAULT_PROMPTS
from specbranch.sim.profiles.profile import prompt_digest

# Spec-Bench's categories. Its other rows are MT-Bench, filed by topic.
_SPEC_BENCH = {
    "translation": "translation",
    "summarization": "cnn_dm",
    "qa": "qa",
    "math_reasoning": "math_reasoning",
    "rag": "rag",
}
# The mix that trains H-RAD. Long prompts cost much and add no position, so cnn_dm and rag have no part.
_MIXED = {"gsm8k": 200, "mt_bench": 60, "humaneval": 36, "qa": 36, "translation": 24, "default": 60}


def write_tasks(public: Path, folder: Path) -> None:
    """`public` holds humaneval.jsonl, gsm8k.jsonl and spec_bench.jsonl. `folder` gets each task."""
    tasks = {name: read_prompts(public / f"{name}.jsonl") for name in ("humaneval", "gsm8k")}
    for line in (public / "spec_bench.jsonl").read_text(encoding="utf-8").splitlines():
        row = json.loads(line)
        tasks.setdefault(_SPEC_BENCH.get(row["category"], "mt_bench"), []).append(row["turns"][0])
    tasks["default"] = read_prompts(DEFAULT_PROMPTS)
    # A validation takes a file's prompts from the front of this order, so the mix takes them from the back.
    tasks["mixed"] = [
        prompt for name, count in _MIXED.items() for prompt in sorted(tasks[name], key=prompt_digest)[-count:]
    ]
    tasks["gsm8k-trees"] = tasks["gsm8k"]  # a report is named after its file, and trees have their own
    folder.mkdir(parents=True, exist_ok=True)
    for name, prompts in tasks.items():
        (folder / f"{name}.jsonl").write_text("".join(f"{json.dumps(prompt)}\n" for prompt in prompts))


if __name__ == "__main__":
    write_tasks(*map(Path, sys.argv[1:]))
