"""What the installed version offers on its command line."""

import json
import re
import shlex
from contextlib import chdir, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import pandas as pd

from specbranch.app.cli import main

_SMALL_PLAN = "--target Qwen3-32B --gpu H100 --tp 1 --gamma 2,4 --rate 1,4 --tpot-ms 60 --vllm-only"
# Quick ones, which between them fill the parts of each answer.
QUESTIONS = [
    "predict --pair distilgpt2--gpt2 --method sps --gamma 3 --json",
    "predict --target Llama-3.1-8B-Instruct --gpu H100 --method sps --gamma 3 --json",
    "import serve.log --json",
    "import trace.csv --json",
    f"plan {_SMALL_PLAN} --json",
    f"suggest {_SMALL_PLAN} --json",
    "sweep --alpha 0.8 --latency-ratio 4 --method sps --gamma 3 --out table.csv",
    "sweep --target Llama-3.1-8B-Instruct --gpu H100 --method sps --gamma 3 --out table.csv",
    "forecast --measured runs.csv --configs new.csv --gpu H100 --out table.csv",
]
# The parts of an answer whose own keys the manual lists.
_DESCRIBED = {"results", "ranking", "placements", "server", "best", "by_load", "day"}


def printed(words):
    """What `specbranch WORDS` prints, once it has succeeded."""
    with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as errors:
        try:
            main(words)
        except SystemExit as stop:
            assert not stop.code, errors.getvalue()
    return out.getvalue()


def commands():
    """The empty one is the program itself."""
    listed = printed(["--help"]).partition("Commands:")[2]
    return ["", *re.findall(r"^  (\w+)", listed, re.MULTILINE)]


def flags_of(command):
    """Those that its help lists, and not those that a description mentions."""
    lines = printed([*command.split(), "--help"]).splitlines()
    listed = (line.split("  ")[1] for line in lines if line.startswith("  -"))
    return set(re.findall(r"--[\w-]+", " ".join(listed)))


def answer_to(question, folder):
    """Its JSON, or the rows of the table that it writes."""
    with chdir(folder):
        text = printed(shlex.split(question))
        if question.endswith("--json"):
            return json.loads(text)
        rows = pd.read_csv("table.csv").to_dict("records")
        Path("table.csv").unlink()
    return rows


def keys_in(answer, shown, described=_DESCRIBED):
    """Paths such as "best.metrics", of the keys among `shown`."""
    if isinstance(answer, list):
        return sorted({path for one in answer for path in keys_in(one, shown, described)})
    keys = sorted(shown & answer.keys()) if isinstance(answer, dict) else []
    inner = (f"{key}.{one}" for key in keys if key in described for one in keys_in(answer[key], shown, ()))
    return [*keys, *inner]


def has_key(answer, path):
    """A part that is null or empty lacks nothing: whether it is filled depends on the figures."""
    if answer in (None, []) or not path:
        return True
    if isinstance(answer, list):
        return any(has_key(one, path) for one in answer)
    key, _, rest = path.partition(".")
    return isinstance(answer, dict) and key in answer and has_key(answer[key], rest)
