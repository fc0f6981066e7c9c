"""A wheel in a new environment, without torch."""

import json
import zipfile

import pytest

from tests.install import published
from tests.install.conftest import run
from tests.served_app import served_app
from tests.test_layout import LAYERS

EVERY_PAGE = """
from importlib.util import find_spec
from streamlit.testing.v1 import AppTest
assert not find_spec("torch")
for page in ("pairs", "what_if", "measure"):
    app = AppTest.from_string(f"from specbranch.app.views import {page}; {page}.show()").run(timeout=300)
    assert not app.exception, app.exception
    print(next(one.value for one in app.markdown if one.value.startswith("####")))
"""


def test_it_holds_every_file_of_the_packages_and_no_other(wheel, repository):
    tracked = run("git", "ls-files", "-z", *LAYERS, folder=repository).stdout.split("\0")[:-1]
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert held == {f"specbranch/{name}" for name in tracked}


def test_all_but_measuring_works(from_wheel):
    where = from_wheel("python", "-c", "import specbranch.sim; print(specbranch.sim.__file__)").stdout
    assert where.startswith(str(from_wheel.bin.parent))
    assert "Speculation" in from_wheel("specbranch", "predict", "--pair", "distilgpt2--gpt2").stdout
    sweep = "sweep --alpha 0.5,0.9 --latency-ratio 4 --gamma 1:3 --method sps --out small.parquet"
    assert "6 simulated rows" in from_wheel("specbranch", *sweep.split()).stdout
    plan = "plan --target Qwen3-32B --gpu H100 --rate 5 --tpot-ms 40 --vllm-only --json"
    assert json.loads(from_wheel("specbranch", *plan.split()).stdout)["feasible"]
    pairs, what_if, measure = from_wheel("python", "-c", EVERY_PAGE).stdout.splitlines()
    assert "(measured" in pairs and "at most" in what_if and "not installed" in measure
    with served_app(from_wheel.bin / "specbranch", from_wheel.folder) as (_, server):
        assert server.poll() is None


@pytest.mark.parametrize("example", published.examples(with_engine=False))
def test_an_example_runs(from_wheel, example):
    assert from_wheel("python", example).stdout.strip()


def test_the_example_method_runs_through_sweep(from_wheel):
    sweep = "sweep --pair distilgpt2--gpt2 --gamma 2,4 --floor 0.2,0.5 --out own.csv"
    method = ["--method", "ar,examples/own_method.py"]
    assert "6 simulated rows" in from_wheel("specbranch", *sweep.split(), *method).stdout


def test_the_readmes_commands_run_or_lack_only_their_extra(from_wheel):
    assert sum(name not in published.EXTRAS for name, *_ in published.COMMANDS) >= 5
    for words in published.COMMANDS:
        if words[0] in published.EXTRAS:
            assert from_wheel.asked_for(published.EXTRAS[words[0]], *words)
        else:
            assert from_wheel("specbranch", *words).stdout.strip()
    for script in published.SCRIPTS:
        assert from_wheel("python", "-c", script).stdout.strip()
