"""The GPU bundle at toy sizes, on a host that has only what the bundle takes as given.

tests/bundle has failures, time limits and resuming, with stand-ins for the stages.
"""

import json
import os
import subprocess
import sys
import tarfile

import pytest

from benchmarks.gpu_bundle.add import BundleRun
from benchmarks.gpu_bundle.pairs import PAIRS
from benchmarks.gpu_bundle.stages import STAGES
from specbranch.analysis import load_report
from specbranch.sim import load_pair
from tests.install.conftest import ROOT, Installation, run

GIVEN = ("torch==2.13.0", "transformers==5.17.*", "numba", "scipy", "pandas", "typer", "rich", "pytest")
LACKING = ("pydantic", "pydantic_core", "platformdirs", "simpy", "plotly", "tomli_w", "specbranch")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle") / "gpu-bundle"
    printed = run("make", "gpu-bundle", f"BUNDLE={folder}", folder=ROOT).stdout
    assert run(sys.executable, folder / "run.py", "--calls", folder=ROOT).stdout in printed
    assert sum(path.stat().st_size for path in folder.rglob("*")) < 50e6
    return folder


@pytest.fixture(scope="module")
def on_host(bundle, tmp_path_factory):
    host = Installation(tmp_path_factory.mktemp("host"))
    host("pip", "install", "--no-compile", *GIVEN)
    host("pip", "uninstall", "--yes", *LACKING, "pip")
    # No make and no other program, and any request goes to a port that nothing listens on.
    environment = {"PATH": os.devnull, "HOME": str(host.folder), "HTTPS_PROXY": "http://127.0.0.1:9"}

    def start(*arguments):
        command = [host.bin / "python", bundle / "run.py", *arguments]
        return subprocess.run(
            command,
            cwd=host.folder,
            env=environment | {"CUDA_VISIBLE_DEVICES": ""},
            capture_output=True,
            text=True,
        )

    return start


def statuses(bundle):
    with tarfile.open(bundle / "gpu-results.tar.gz") as archive:
        return {
            name: one["status"] for name, one in json.load(archive.extractfile("run.json"))["stages"].items()
        }


def add(*arguments):
    return run(sys.executable, ROOT / "benchmarks/gpu_bundle/add.py", *arguments, folder=ROOT, check=False)


def test_without_a_gpu_it_says_so(on_host):
    refused = on_host()
    assert refused.returncode == 2 and "sees no CUDA GPU" in refused.stderr


def test_every_stage_passes_and_leaves_an_archive_for_the_data(bundle, on_host, tmp_path):
    done = on_host("--toy", "--minutes", "120", "--stage-minutes", "30")  # however busy this machine is
    assert statuses(bundle) == dict.fromkeys(STAGES, "passed"), done.stdout
    assert done.returncode == 0, done.stderr
    assert "Measured on a CPU, with random weights at toy sizes" in done.stdout
    assert done.stdout.count("scripted acceptance at α") == len(PAIRS) + 2
    assert done.stdout.count("stalls inside timed work: ") == len(PAIRS) + 2

    archive = bundle / "gpu-results.tar.gz"
    assert "is not shipped" in add(archive).stderr
    assert "Cannot unpack" in add(bundle / "run.py").stderr
    assert add(archive, "--data", tmp_path).stdout == add(archive, "--data", tmp_path).stdout != ""
    reports = [load_report(path).measurement for path in tmp_path.glob("reports/*")]
    assert sorted(one.scripted_alpha for one in reports) == [0.66, 0.66, 0.7, 0.75, 0.8, 0.8, 0.91]
    assert [len(load.runs) for one in reports for load in one.loads] == [7]
    for one in reports:
        assert [each.method for each in one.settings] == [
            "ar",
            "sps",
            "adaedl",
            "pearl",
            "specbranch",
            "hedged",
            "tree",
        ]
        assert load_pair(tmp_path / "pairs" / f"{one.pair}.json").profile.costs == one.costs
    assert len(list(tmp_path.glob("pairs/*"))) == len(PAIRS) + 1

    (path,) = tmp_path.glob("gpu_runs/*")
    figures = BundleRun.model_validate_json(path.read_text()).figures
    assert all(figure for _, figure in figures)
    assert {"generate", "assisted generation", "ar", "hedged"} < {one.name for one in figures.peers.runs}
    assert "over assisted generation" in done.stdout
