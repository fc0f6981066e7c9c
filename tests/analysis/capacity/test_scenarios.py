import json
import shlex

import pytest

from specbranch.analysis import plan, read
from specbranch.analysis.capacity import saved as scenarios
from specbranch.analysis.capacity.question import Question
from specbranch.app.cli import main
from specbranch.sim import InputError
from tests import samples
from tests.analysis.capacity.test_plan import SMALL
from tests.samples import written


def figures(question):
    return [read(name) for name in question.imports]


@pytest.fixture
def question(tmp_path):
    return Question.of(None, SMALL | {"name": "one", "imports": written(tmp_path, samples.VLLM_LOG, "a.log")})


def test_a_scenario_can_be_replaced_by_one_that_uses_its_own_copies(question, tmp_path):
    path = scenarios.save_scenario(question)
    scenarios.replace_scenario(path, Question.of(path, {"rate": 7}))
    assert Question.of(path, {}).rate == 7 and figures(Question.of(path, {})) == figures(question)
    scenarios.replace_scenario(path, Question.of(path, {"imports": written(tmp_path, samples.RUNS, "b.csv")}))
    assert [one.name for one in path.with_suffix(".files").glob("*/*")] == ["b.csv"]


def test_renaming_keeps_the_files_and_never_takes_anothers_name(question):
    first, second = scenarios.save_scenario(question), scenarios.save_scenario(question)
    with pytest.raises(InputError, match="named one already"):
        scenarios.rename_scenario(second, "One")
    renamed = Question.of(scenarios.rename_scenario(first, "Peak 1.5"), {})
    assert (renamed.name, figures(renamed)) == ("Peak 1.5", figures(question))
    scenarios.delete_scenario(second)
    assert sorted(one.name for one in first.parent.iterdir()) == ["peak-1.5.files", "peak-1.5.toml"]


def test_names_in_any_script_stay_apart(question):
    names = ["夜間", "昼間", "Ночь", "Ночь", "पिक", "पीक", "長" * 100]
    paths = [scenarios.save_scenario(question.model_copy(update={"name": name})) for name in names]
    shown = scenarios.scenario_names()
    assert [shown[path.stem] for path in paths] == [*names[:3], "Ночь (2)", *names[4:]]
    assert scenarios.replace_scenario(paths[3], Question.of(paths[3], {"rate": 7})) == paths[3]
    assert scenarios.rename_scenario(paths[0], "День").stem == "день"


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
