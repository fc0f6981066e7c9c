import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from specbranch.analysis import forecast, plan, predict, read, suggest, sweep
from specbranch.sim import InputError
from tests import samples
from tests.analysis.capacity.test_plan import SMALL
from tests.samples import written

UNSEALED = Path(__file__).parents[2] / "formats" / "v1" / "forecast.csv"
CONFIGS = "target,tp,method,k,max_concurrency\nQwen/Qwen3-32B,1,none,0,8\n"
ONE_RUN = "".join(samples.RUNS.splitlines(keepends=True)[:2])
SAVED_AGAIN = {
    "by pandas": lambda frame: frame.to_csv(),
    "with semicolons": lambda frame: frame.to_csv(sep=";", decimal=",", index=False),
    "under a title": lambda frame: f"My runs\n\n{frame.to_csv(index=False).upper()}",
    "as JSON Lines": lambda frame: frame.to_json(orient="records", lines=True),
    "as indented JSON": lambda frame: frame.to_json(orient="records", indent=1),
    "without some columns": lambda frame: frame.drop(columns=["source", "why_extrapolated"]).to_csv(),
    "cut after its results": lambda frame: frame.loc[:, :"extrapolated"].to_csv(),
    "after measured runs": lambda frame: ONE_RUN + frame.to_csv(index=False),
}


@pytest.fixture
def results(tmp_path):
    (tmp_path / "res").mkdir()
    return written(tmp_path / "res", ONE_RUN, "runs.csv").parent


def test_a_forecast_does_not_replace_the_runs_of_an_imported_folder(tmp_path, results):
    for overwrite in (False, True):
        with pytest.raises(InputError, match="one of the inputs"):
            forecast(results, written(tmp_path, CONFIGS), results / "runs.csv", overwrite=overwrite)
    assert (results / "runs.csv").read_text() == ONE_RUN


def test_a_forecast_in_the_folder_of_runs_does_not_change_the_next(tmp_path, results):
    first, second = (forecast(results, written(tmp_path, CONFIGS), results / "next.csv") for _ in range(2))
    assert second.equals(first) and second["extrapolated"].tolist() == [True]
    assert any("next.csv holds a forecast" in note for note in second.attrs["notes"])
    assert pd.read_csv(results / "next.csv").equals(second)


def test_a_forecast_serves_as_the_configs_of_the_next(tmp_path):
    configs = written(tmp_path, pd.read_csv(UNSEALED).assign(note="=1+1").to_csv(index=False))
    first = forecast(None, configs, tmp_path / "first.csv")
    assert first["max_concurrency"].tolist() == [4, 64]
    assert forecast(None, tmp_path / "first.csv").equals(first)


def test_a_forecast_without_a_seal_is_replaced_only_when_asked(tmp_path):
    written(tmp_path, samples.TRACES["Vidur trace"])
    out = shutil.copy(UNSEALED, tmp_path)
    with pytest.raises(InputError, match=r"another version.*--overwrite"):
        forecast(tmp_path, UNSEALED, out)
    assert forecast(tmp_path, UNSEALED, out, overwrite=True).equals(pd.read_csv(out))


@pytest.mark.parametrize("how", SAVED_AGAIN)
def test_a_forecast_is_no_evidence_however_it_was_saved(tmp_path, results, how):
    for frame in (forecast(None, UNSEALED), pd.read_csv(UNSEALED)):
        path = written(results, SAVED_AGAIN[how](frame), "saved.txt", "utf-16")
        with pytest.raises(InputError, match="holds a forecast"):
            read(path)
        assert len(read(results).runs) == 1


def test_rows_of_a_forecast_are_known_without_its_header(tmp_path):
    frame = forecast(None, UNSEALED)
    header = [*frame.columns[:13], *(f"column {at}" for at in range(13, frame.shape[1]))]
    with pytest.raises(InputError, match="holds a forecast"):
        read(written(tmp_path, frame.to_csv(header=header, index=False)))


def test_measurements_stay_evidence(tmp_path):
    filled_in = pd.read_csv(UNSEALED).loc[:, :"p99_ttft_ms"]  # as the refusal advises
    own = filled_in.assign(source="/tmp/specbranch-forecast-1", sweep_id="a1")
    assert len(read(written(tmp_path, own.to_csv())).runs) == 2


def test_no_other_prediction_is_evidence(results):
    question = SMALL | {"gamma": 2, "draft": "Qwen3-0.6B"}
    suggestion = suggest(**question, runs=1, out=results / "benchmark.sh")
    answers = predict(0.8, 5, method="sps"), plan(**question), suggestion
    for at, answer in enumerate(answers):
        written(results, json.dumps(answer.model_dump(mode="json"), indent=at or None), f"{at}.json")
    table = sweep(target="Qwen3-32B", gpu="H100", drafter="ngram", gamma=2, out=results / "sweep.csv")
    table.rename(columns={"concurrency": "max_concurrency", "gamma": "k"}).to_csv(results / "renamed.csv")
    paths = set(results.iterdir()) - {results / "runs.csv"}
    for path in paths:
        with pytest.raises(InputError, match="that specbranch wrote, and no measurements"):
            read(path, gamma=2)
    found = read(results)
    assert len(paths) == 6 and found.runs == read(results / "runs.csv").runs
