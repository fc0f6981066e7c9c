"""The release's code blocks, and the files that they take their reader to have."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from specbranch.sim.costs.model_catalog import catalogued_config
from tests import samples

RELEASE = Path(__file__).parent / "286f7f6"
SPECBRANCH = Path(sys.executable).with_name("specbranch")
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
_RUNS_MODELS = re.compile(
    r"specbranch (acceptance|generate|profile|validate|check|serve)\b|specbranch\.engine"
)


class Block(NamedTuple):
    page: str
    kind: str
    text: str

    @property
    def commands(self):
        lines = self.text.replace("\\\n", "").splitlines()
        return [shlex.split(line, comments=True) for line in lines]


def runs_models(text):
    return bool(_RUNS_MODELS.search(text))


def blocks(kind):
    # A comment in a block may begin as a heading does, but is not one word followed by a block.
    _, *parts = re.split(
        r"^# ([\w-]+)\n\n(?=```)", (RELEASE / "manual.md").read_text("utf-8"), flags=re.MULTILINE
    )
    pages = zip(parts[::2], parts[1::2], strict=True)
    return [Block(name, *found) for name, page in pages for found in BLOCK.findall(page) if found[0] == kind]


def examples(with_models):
    paths = sorted((RELEASE / "examples").glob("*.py"))
    return [
        path.name for path in paths if runs_models(path.read_text("utf-8").split('"""')[2]) == with_models
    ]


def recorded(part):
    return json.loads((RELEASE / f"{part}.json").read_text())


def write_users_files(folder):
    """Their figures are made up, and their words are those of the tiny models."""

    def of_llama(text):
        text = text.replace("Qwen/Qwen3-32B,1,", "Qwen/Qwen3-32B,2,")
        text = text.replace("Qwen/Qwen3-32B", "meta-llama/Llama-3.3-70B-Instruct")
        return text.replace("Qwen/Qwen3-0.6B", "meta-llama/Llama-3.2-1B")

    prompts = [f"w{3 + index % 60} w{3 + index // 60} w9" for index in range(200)]
    files = {
        "serve.log": of_llama(samples.VLLM_LOG),
        "vllm.log": of_llama(samples.VLLM_LOG),
        "sglang.log": samples.SGLANG_LOG,
        "runs.csv": of_llama(samples.RUNS),
        "benchmark-results/runs.csv": of_llama(samples.RUNS),
        "new.csv": of_llama("target,tp,method,k,max_concurrency\nQwen/Qwen3-32B,1,none,0,8\n"),
        "trace.csv": samples.TRACES["Vidur trace"],
        "config.json": json.dumps(catalogued_config("meta-llama/Llama-3.2-1B")),
        "prompts.txt": "\n".join(prompts),
        "prompts.jsonl": "\n".join(json.dumps({"prompt": one}) for one in prompts),
        "answers.jsonl": "\n".join(
            json.dumps({"prompt": one, "answer": f"{one} {one}"}) for one in prompts[:8]
        ),
    }
    (folder / "benchmark-results").mkdir()
    for name, text in files.items():
        samples.written(folder, text, name)
    shutil.copytree(RELEASE / "examples", folder / "examples")


def output_of(*command, **options):
    """Of a process of its own, since a method that it loads would stay known to later tests."""
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_script(text, **options):
    Path("script.py").write_text(text, encoding="utf-8")
    return output_of(sys.executable, "script.py", **options)
