"""Files that users may have stored still open. Never change a sample: add a folder for a new version."""

import shutil
from pathlib import Path

import pytest

from specbranch.analysis import compare, load_report, plan, predict, read
from specbranch.analysis.scenario.catalogs import load_gpus
from specbranch.analysis.sweeps.output import read_sweep
from specbranch.engine.hrad.network import Hrad
from specbranch.sim import load_pair

VERSIONS = sorted((Path(__file__).parent / "formats").iterdir())
pytestmark = pytest.mark.parametrize("folder", VERSIONS, ids=lambda path: path.name)


def test_a_profile_and_its_hrad(folder):
    pair = load_pair(folder / "profile.json")
    assert pair.profile.model_dump_json(exclude_unset=True) + "\n" == pair.path.read_text()
    assert Hrad.from_bytes(pair.hrad_weights(), feature_size=128).classes.out_features == 3
    assert predict(pair=pair.path, method="specbranch", gamma=3).results[0].hrad


def test_a_report(folder):
    report = load_report(folder / "report.json")
    assert report.model_dump_json(exclude_unset=True) + "\n" == (folder / "report.json").read_text()
    again = compare(report.measurement).results
    assert [one.measured_speedup for one in again] == pytest.approx(
        [one.measured_speedup for one in report.results]
    )


def test_a_scenario_and_a_gpu_catalog(folder, specbranch_home):
    specbranch_home.mkdir()
    shutil.copy(folder / "gpus.toml", specbranch_home)
    assert load_gpus()["H100"].price == 1.99
    best = plan(folder / "scenario.toml").best
    assert (best.gpu, best.price_per_hour, best.draft) == ("mine", 2.5, "Qwen/Qwen3-0.6B")


@pytest.mark.parametrize("name", ["scenario_with_texts.toml", "scenario_with_extracts.toml"])
def test_a_downloaded_scenario(folder, name):
    found = plan(folder / name)
    assert (found.target, found.load, found.mean_input_tokens) == ("Qwen/Qwen3-32B", pytest.approx(1.2), 200)
    assert read(found.question.imports[0]).alpha == pytest.approx(0.8)


def test_the_acceptance_on_logged_answers(folder):
    found = read(folder / "acceptance.json")
    assert [one.drafter for one in found.drafts] == ["model", "ngram"]
    predicted = predict(imports=folder / "acceptance.json", latency_ratio=8, method="sps", gamma=3)
    assert predicted.alpha == pytest.approx(found.drafts[0].nearest(3).alpha, abs=0.02)


@pytest.mark.parametrize("name", ["sweep.csv", "sweep.parquet"])
def test_a_sweep(folder, name):
    assert read_sweep(folder / name)[["method", "gamma", "speedup"]].values.tolist() == [["sps", 4, 2.5]]
