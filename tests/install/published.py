"""The README's commands and the examples, by whether they need the engine."""

import re
import shlex

from tests.install.conftest import ROOT

USERS_NAMES = {"TARGET": "openai-community/gpt2", "DRAFT": "distilbert/distilgpt2"}
BLOCKS = dict.fromkeys(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL))
SCRIPTS = [block for kind, block in BLOCKS if kind == "python"]
# `make run` starts the app, as the browser's tests do, and `make test` is the tests' own command.
COMMANDS = [
    [USERS_NAMES.get(word, word) for word in shlex.split(line, comments=True)[1:]]
    for kind, block in BLOCKS
    if kind == "sh"
    for line in block.replace("\\\n", "").splitlines()
    if line.startswith("specbranch")
]
EXTRAS = {"validate": "engine", "generate": "engine", "serve": "serve"}


def examples(with_engine):
    paths = sorted((ROOT / "examples").glob("*.py"))
    found = [
        f"examples/{one.name}" for one in paths if ("specbranch.engine" in one.read_text()) == with_engine
    ]
    assert found
    return found
