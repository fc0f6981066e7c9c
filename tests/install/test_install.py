"""The extras, added by the very commands that the refusals name, and the git URL."""

import json
import re
import subprocess

import pytest

from tests.app.server.conftest import client_of
from tests.install import published
from tests.install.conftest import Installation

# The README's measurements take minutes, so here they get fewer prompts and tokens.
SHORTER = {
    "validate": ["--limit", "1", "--profile-limit", "6", "--max-new-tokens", "8"],
    "generate": ["--max-new-tokens", "8"],
}
# With each one's hash. The scripts name their own environment, and direct_url.json names the origin.
OUR_FILES = """
from importlib.metadata import files
for one in sorted(files("specbranch")):
    if one.parts[0] == "specbranch" or one.name in ("METADATA", "entry_points.txt"):
        print(one, one.hash.value)
"""


def test_a_git_url_gives_the_wheels_files_and_its_extra(from_wheel, repository, tmp_path):
    """The same files work the same, so torch is only resolved here, and not installed again."""
    from_git = Installation(tmp_path)
    from_git.install(f"git+{repository.as_uri()}")
    assert from_git("python", "-c", OUR_FILES).stdout == from_wheel("python", "-c", OUR_FILES).stdout != ""
    from_git.install(
        "--dry-run", "--report", tmp_path / "pip.json", *from_git.asked_for("engine", "validate")
    )
    added = {one["metadata"]["name"] for one in json.loads((tmp_path / "pip.json").read_bytes())["install"]}
    assert added >= {"accelerate", "torch", "transformers"}


@pytest.fixture(scope="module")
def with_engine(from_wheel):
    from_wheel.install(*from_wheel.asked_for("engine", "validate"))
    return from_wheel


def test_the_extra_adds_measuring(with_engine, tiny):
    flags = [
        word for name, value in tiny.saved_pair().items() for word in (f"--{name.replace('_', '-')}", value)
    ]
    found = with_engine(
        "specbranch", "validate", *flags, *SHORTER["validate"], "--method", "sps", "--json"
    ).stdout
    assert json.loads(found)["results"][0]["identical_to_ar"] == 1


@pytest.mark.parametrize("example", published.examples(with_engine=True))
def test_an_example_runs(with_engine, example):
    assert with_engine("python", example).stdout.strip()


def test_the_example_method_runs_through_validate(with_engine):
    method = ["--method", "ar,examples/own_method.py"]
    report = json.loads(with_engine("specbranch", "validate", *method, *SHORTER["validate"], "--json").stdout)
    assert report["pair"].startswith("distilgpt2--gpt2")
    assert [(one["method"], one["identical_to_ar"]) for one in report["results"]] == [("ar", 1), ("joint", 1)]


def test_the_readmes_measurements_run(with_engine):
    """`serve` never ends, and has its own test."""
    commands = [words for words in published.COMMANDS if published.EXTRAS.get(words[0]) == "engine"]
    assert commands
    for words in commands:
        assert with_engine("specbranch", *words, *SHORTER[words[0]]).stdout.strip()


def test_serve_names_its_extra_and_then_serves(with_engine, tiny):
    with_engine.install(*with_engine.asked_for("serve", "serve"))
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
