"""The product as a user installs it."""

import json
import re
import shlex
import shutil
import subprocess

import pytest

from tests import samples
from tests.app.server.conftest import client_of
from tests.install.conftest import ROOT
from tests.served_app import served_app

EVERY_PAGE = """
from importlib.util import find_spec
from streamlit.testing.v1 import AppTest
assert not find_spec("torch")
for page in ("pairs", "what_if", "measure"):
    app = AppTest.from_string(f"from specbranch.app.views import {page}; {page}.show()").run(timeout=300)
    assert not app.exception, app.exception
    print(next(one.value for one in app.markdown if one.value.startswith("####")))
"""
# The README's measurements take minutes, so here they get fewer prompts and tokens.
SHORTER = {
    "validate": ["--limit", "1", "--profile-limit", "6", "--max-new-tokens", "8"],
    "generate": ["--max-new-tokens", "8"],
}
USERS_NAMES = {"TARGET": "openai-community/gpt2", "DRAFT": "distilbert/distilgpt2"}


def add_engine(installation):
    """By the very command that the refusal names."""
    refused = installation("specbranch", "validate", check=False)
    if refused.returncode:
        assert refused.returncode == 2 and "Traceback" not in refused.stderr
        pip, install, *requirements = shlex.split(refused.stderr.split("Run: ")[1])
        assert (pip, install) == ("pip", "install")
        installation.install(*requirements)


@pytest.mark.parametrize("origin", ["from_wheel", "from_git"])
def test_all_but_measuring_works_without_torch_and_the_extra_adds_that(origin, request, tiny):
    installed = request.getfixturevalue(origin)
    where = installed("python", "-c", "import specbranch.sim; print(specbranch.sim.__file__)").stdout
    assert where.startswith(str(installed.bin.parent))
    assert "Speculation" in installed("specbranch", "predict", "--pair", "distilgpt2--gpt2").stdout
    sweep = "sweep --alpha 0.5,0.9 --latency-ratio 4 --gamma 1:3 --method sps --out small.parquet"
    assert "6 simulated rows" in installed("specbranch", *sweep.split()).stdout
    plan = "plan --target Qwen3-32B --gpu H100 --rate 5 --tpot-ms 40 --vllm-only --json"
    assert json.loads(installed("specbranch", *plan.split()).stdout)["feasible"]
    pairs, what_if, measure = installed("python", "-c", EVERY_PAGE).stdout.splitlines()
    assert "(measured)" in pairs and "at most" in what_if and "not installed" in measure
    with served_app(installed.bin / "specbranch", installed.folder) as (_, server):
        assert server.poll() is None

    add_engine(installed)
    flags = [
        word for name, value in tiny.saved_pair().items() for word in (f"--{name.replace('_', '-')}", value)
    ]
    found = installed(
        "specbranch", "validate", *flags, *SHORTER["validate"], "--method", "sps", "--json"
    ).stdout
    assert json.loads(found)["results"][0]["identical_to_ar"] == 1


@pytest.fixture(scope="module")
def with_engine(from_wheel):
    if from_wheel("python", "-c", "import torch", check=False).returncode:
        add_engine(from_wheel)
    shutil.copytree(ROOT / "examples", from_wheel.folder / "examples")
    return from_wheel


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_the_examples_run(with_engine, example):
    assert with_engine("python", f"examples/{example.name}").stdout.strip()


def test_the_example_method_runs_through_sweep_and_validate(with_engine):
    method = ["--method", "ar,examples/own_method.py"]
    sweep = "sweep --pair distilgpt2--gpt2 --gamma 2,4 --floor 0.2,0.5 --out own.csv"
    assert "6 simulated rows" in with_engine("specbranch", *sweep.split(), *method).stdout
    report = json.loads(with_engine("specbranch", "validate", *method, *SHORTER["validate"], "--json").stdout)
    assert report["pair"].startswith("distilgpt2--gpt2")
    assert [(one["method"], one["identical_to_ar"]) for one in report["results"]] == [("ar", 1), ("joint", 1)]


def test_the_readmes_commands_run(with_engine):
    """`make run` starts the app, as the browser's tests do, and `make test` is these tests' own command."""
    samples.written(
        with_engine.folder, "".join(f"The number after {n} is\n" for n in range(12)), "prompts.txt"
    )
    samples.written(with_engine.folder, samples.VLLM_LOG, "vllm.log")
    blocks = dict.fromkeys(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL))
    lines = [
        line for kind, block in blocks if kind == "sh" for line in block.replace("\\\n", "").splitlines()
    ]
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("specbranch")]
    commands = [words for words in commands if words[1] != "serve"]  # which never ends, and has its own test
    assert len(commands) >= 5
    for program, name, *arguments in commands:
        arguments = [USERS_NAMES.get(word, word) for word in arguments]
        assert with_engine(program, name, *arguments, *SHORTER.get(name, ())).stdout.strip()
    for script in (block for kind, block in blocks if kind == "python"):
        assert with_engine("python", "-c", script).stdout.strip()


def test_serve_names_its_extra_and_then_serves(with_engine, tiny):
    refused = with_engine("specbranch", "serve", check=False)
    assert refused.returncode == 2 and "[serve]" in refused.stderr
    with_engine.install(*shlex.split(refused.stderr.split("Run: ")[1])[2:])
    command = [
        with_engine.bin / "specbranch",
        "serve",
        "--target",
        tiny.saved_pair()["target"],
        "--port",
        "0",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=with_engine.folder) as server:
        try:
            with client_of(re.search(r":(\d+)/v1", server.stdout.readline())[1]) as client:
                (model,) = client.models.list()
                chat = [{"role": "user", "content": "w5"}]
                answer = client.chat.completions.create(model=model.id, messages=chat, max_tokens=5)
        finally:
            server.terminate()
    assert answer.usage.completion_tokens == 5
