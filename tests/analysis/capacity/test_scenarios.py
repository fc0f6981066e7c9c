import json
import shlex
from pathlib import Path

import pytest

from specbranch.analysis import plan
from specbranch.analysis.capacity import scenarios
from specbranch.analysis.capacity.question import Question
from specbranch.app.cli import main
from specbranch.sim import InputError
from tests import samples
from tests.analysis.capacity.test_plan import SMALL
from tests.samples import written


def texts(question):
    return [Path(name).read_text() for name in question.imports]


@pytest.fixture
def question(tmp_path):
    return Question.of(None, SMALL | {"name": "one", "imports": written(tmp_path, samples.VLLM_LOG, "a.log")})


def test_a_scenario_can_be_replaced_by_one_that_uses_its_own_copies(question, tmp_path):
    path = scenarios.save_scenario(question)
    scenarios.replace_scenario(path, Question.of(path, {"rate": 7}))
    assert Question.of(path, {}).rate == 7 and texts(Question.of(path, {})) == [samples.VLLM_LOG]
    scenarios.replace_scenario(path, Question.of(path, {"imports": written(tmp_path, samples.RUNS, "b.csv")}))
    assert [one.name for one in path.with_suffix(".files").glob("*/*")] == ["b.csv"]


def test_renaming_keeps_the_files_and_never_takes_anothers_name(question):
    first, second = scenarios.save_scenario(question), scenarios.save_scenario(question)
    with pytest.raises(InputError, match="named one already"):
        scenarios.rename_scenario(second, "One")
    renamed = Question.of(scenarios.rename_scenario(first, "Peak 1.5"), {})
    assert (renamed.name, texts(renamed)) == ("Peak 1.5", [samples.VLLM_LOG])
    scenarios.delete_scenario(second)
    assert sorted(one.name for one in first.parent.iterdir()) == ["peak-1.5.files", "peak-1.5.toml"]


def test_a_download_opens_anywhere_with_its_files(tmp_path):
    for name in ("x", "y", "elsewhere"):
        (tmp_path / name).mkdir()
    logs = [written(tmp_path / name, f"{samples.VLLM_LOG}{name}", "a.log") for name in "xy"]
    config = written(tmp_path, '{"n_embd": 64}', "config.json")
    question = Question.of(None, SMALL | {"target": str(config), "imports": [*logs, tmp_path / "x"]})
    download = written(tmp_path / "elsewhere", scenarios.with_its_files(question), "scenario.toml")
    assert str(tmp_path) not in download.read_text()
    again = Question.of(download, {})
    *files, folder = again.imports
    assert [
        text[-1] for text in texts(again.model_copy(update={"imports": [*files, f"{folder}/a.log"]}))
    ] == list("xyx")
    assert texts(again.model_copy(update={"imports": [again.target]})) == [config.read_text()]


def test_a_scenarios_files_stay_among_the_uploads(tmp_path, specbranch_home):
    Question.of(written(tmp_path, 'tpot_ms = 9\n[files]\n"../../../out.txt" = "a"\n', "s.toml"), {})
    (kept,) = tmp_path.rglob("out.txt")
    assert kept.is_relative_to(specbranch_home / "uploads")


def test_the_command_gives_the_same_plan(question, tmp_path, monkeypatch, capsys):
    changes = {"rate": [2, 4], "price": {"H100": 2.5}, "async_scheduling": False, "alpha": 0.6, "gamma": 2}
    question = Question.of(question, changes)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="0"):
        main([*shlex.split(scenarios.command_for(question))[1:], "--json"])
    assert json.loads(capsys.readouterr().out)["day"] == plan(question).day.model_dump(mode="json")
