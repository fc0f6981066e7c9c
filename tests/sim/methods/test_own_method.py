"""A method of the user's own, in the simulator and the commands that rest on it."""

import inspect
import json
import pydoc
import sys
from pathlib import Path

import pytest

from specbranch.analysis import predict, sweep
from specbranch.analysis.reports import figures, marks
from specbranch.app.cli import main
from specbranch.sim import (
    KEEP_DRAFTING,
    AlphaModel,
    Choices,
    Costs,
    InputError,
    Method,
    Setting,
    Settings,
    best_settings,
    simulate,
)
from specbranch.sim.methods import lookup
from specbranch.sim.methods.lanes import lane_outcomes
from specbranch.sim.methods.sps import Sps
from specbranch.sim.methods.table import SETTINGS
from tests.sim.methods.own import Forked, HedgedAgain, Uncompilable

EXAMPLE = Path(__file__).parents[3] / "examples" / "own_method.py"
INPUTS = Costs.unit(6), AlphaModel(alpha=0.75), 600


def test_it_compiles_with_its_helpers_and_both_executors_agree():
    settings = Settings(method=Forked, gamma=5, floor=0.3, width=4)
    simpy, compiled = (simulate(settings, *INPUTS, executor=name) for name in ("simpy", "compiled"))
    assert simpy.runs == compiled.runs
    assert {plan.lanes for plan, _, _ in simpy.runs[0].rounds} == {2, 4}
    assert (settings.method, settings.width, settings.describe()) == ("forked", 4, "γ=5, floor=0.3, width=4")
    assert predict(0.75, 6, method=Forked, tokens=100).notes == []


def test_the_search_tries_its_candidates_and_keeps_what_is_fixed():
    def speedup(settings):
        return simulate(settings, *INPUTS[:2], 10_000, executor="compiled").speedup

    lookup.register(Forked)
    best = best_settings(Forked, Choices(gamma=6, width=3), *INPUTS[:2])
    tried = [Settings(method=Forked, gamma=6, width=3, floor=floor) for floor in (0.1, 0.3, 0.5)]
    assert best == max(tried, key=speedup)
    assert len(set(map(speedup, tried))) == 3


def test_what_numba_cannot_compile_runs_in_python_with_a_note():
    fixed = {"gamma": 6, "floor": 0.3, "tokens": 600}
    prediction = predict(0.75, 6, method=[Uncompilable, EXAMPLE], **fixed)
    slow, joint = prediction.results
    assert slow.speedup == joint.speedup
    (note,) = prediction.notes
    assert note.startswith("numba cannot compile uncompilable (") and "Python" in note
    assert sweep(0.75, 6, method=Uncompilable, **fixed).attrs["notes"] == [note]
    settings = Settings(method=Uncompilable, gamma=6, floor=0.3)
    assert simulate(settings, *INPUTS, executor="compiled").runs == simulate(settings, *INPUTS).runs
    labels = " ".join(one.text for one in marks.prediction_figure(prediction).layout.annotations)
    assert "uncompilable" in labels and "joint" in labels
    assert figures.timeline_figure(
        {name: runs[0] for name, runs in prediction.runs.items()}, 4, "draft steps"
    ).data


def test_two_methods_with_the_same_settings_each_run_their_own_decisions():
    class OneToken(Method):
        def trunk_length(self, confidences, entropies, signal):
            return 1 if len(confidences) == 1 else KEEP_DRAFTING

    class ThreeTokens(Method):
        def trunk_length(self, confidences, entropies, signal):
            return 3 if len(confidences) == 3 else KEEP_DRAFTING

    for method, gamma in ((OneToken, 1), (ThreeTokens, 3)):
        own = simulate(Settings(method=method, gamma=5), *INPUTS, executor="compiled")
        assert own.totals == simulate(Settings(method="sps", gamma=gamma), *INPUTS).totals


def test_a_subclass_of_a_built_in_method_decides_as_it_does_but_inherits_no_claim():
    class Shorter(Sps):
        def trunk_length(self, confidences, entropies, signal):
            return len(confidences) or -1

    fixed = {"gamma": 5, "lanes": 4, "restart": 2, "epsilon": 0.1}
    ours, theirs = (simulate(Settings(method=one, **fixed), *INPUTS).runs for one in ("hedged", HedgedAgain))
    assert ours == theirs
    assert (Shorter.closed_form, Shorter.in_vllm, Shorter(gamma=2).stops_early(1)) == (None, False, True)


def test_a_sweep_has_an_axis_and_a_column_for_each_setting_in_any_process(tmp_path, monkeypatch):
    for name in ("_CHUNK_CELLS", "_MOST_BLOCK_CELLS"):
        monkeypatch.setattr(f"specbranch.analysis.sweeps.chunks.{name}", 3)
    grid = {"method": ["sps", Uncompilable], "gamma": [3, 6], "floor": "0.2:0.6:0.2", "tokens": 300}
    table = sweep(0.75, 6, **grid, out=tmp_path / "grid.parquet", workers=2)
    assert table.floor.fillna(0).tolist() == [0, 0, 0.2, 0.4, 0.6, 0.2, 0.4, 0.6]
    assert (
        table.speedup.iloc[-1]
        == predict(0.75, 6, method=Uncompilable, gamma=6, floor=0.6, tokens=300).results[0].speedup
    )


def test_a_sweep_does_not_resume_across_an_edit_of_the_method(tmp_path):
    source = (
        "from specbranch.sim import Method\n"
        "class Short(Method):\n"
        "    def trunk_length(self, confidences, entropies, signal): return int({})\n"
    )
    options = {"method": tmp_path / "short.py", "gamma": 3, "tokens": 50, "out": tmp_path / "grid.csv"}
    options["method"].write_text(source.format("'0'"))
    assert sweep(0.8, 4, **options).equals(sweep(0.8, 4, **options))
    options["method"].write_text(source.format("'-1'"))
    with pytest.raises(InputError, match="holds something else"):
        sweep(0.8, 4, **options)


def test_the_command_line_finds_it_by_path_and_gives_its_settings_flags(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(f"predict --alpha 0.8 --latency-ratio 9 --method sps,{EXAMPLE} --floor 0.25 --json".split())
    result = json.loads(capsys.readouterr().out)["results"][1]
    assert (result["method"], result["own"]) == ("joint", {"floor": 0.25})
    with pytest.raises(SystemExit, match="0"):
        main(["sweep", "--method", f"{EXAMPLE}:JointConfidence", "--help"])
    assert "--floor VALUES" in capsys.readouterr().out


def test_an_entry_point_finds_it_by_name(tmp_path, monkeypatch):
    installed = tmp_path / "rules-1.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: rules\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(
        "[specbranch.methods]\nhedged-again = tests.sim.methods.own:HedgedAgain\n"
    )
    monkeypatch.setattr(lookup, "_own", {})
    with pytest.raises(InputError, match="There is no method 'hedged-again'"):
        lookup.parse_methods("hedged-again")
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    assert lookup.parse_methods("sps,Hedged-Again") == ["sps", "hedged-again"]
    assert lookup.installed_methods() == ["hedged-again"]


def test_help_lists_every_setting_and_an_unknown_keyword_is_refused():
    for function in (predict, sweep):
        assert set(SETTINGS) < set(inspect.signature(function).parameters)
        assert "restart: For hedged branching. The trunk after a miss" in pydoc.render_doc(function)
        with pytest.raises(TypeError, match="'floor'"):
            function(0.8, 4, method="sps", floor=0.5)


def test_an_unknown_method_never_acts_as_another():
    with pytest.raises(InputError, match="There is no method 'spz'"):
        Settings.checked(method="spz", gamma=4)
    stored = Settings.model_validate({"method": "gone", "gamma": 4, "own": {"floor": 0.5}})
    assert stored.describe() == "γ=4, floor=0.5"
    with pytest.raises(InputError, match="There is no method 'gone'"):
        simulate(stored, *INPUTS)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"name": "sps"}, "cannot be named 'sps'"),
        ({"name": "<b>"}, "cannot be named"),
        ({"seed": Setting(int, 0, 9)}, "cannot have a setting named seed"),
        ({"epsilon": Setting(float, 0, 5)}, "cannot have a setting named epsilon"),
        ({"uses_draft": False}, "must use the draft"),
        ({"trunk_length": lambda self, confidences, entropies, signal: 3}, "0 to the number of drafted"),
    ],
)
def test_a_mistake_in_the_class_is_named(members, message):
    with pytest.raises(InputError, match=message):
        simulate(Settings.checked(method=type("Mistaken", (Method,), members), gamma=4), *INPUTS)


def test_lanes_that_do_not_match_their_count_are_refused():
    class Greedy(Method):
        def has_lane(self, odds, confidences, agreed, rank, lanes):
            return rank < 3

    with pytest.raises(InputError, match="chose 3 outcomes, and its lane_count gave 1"):
        lane_outcomes(Greedy(), (), [0.5], 1)


def test_compiled_code_raises_where_python_does():
    class Careless(Method):
        def trunk_length(self, confidences, entropies, signal):
            is_unsure = len(confidences) and confidences[-1] < 0.5  # which no rehearsal is
            return 0 if is_unsure and confidences[len(confidences)] else -1

    for executor in ("simpy", "compiled"):
        with pytest.raises(IndexError):
            simulate(Settings(method=Careless, gamma=4), *INPUTS, executor=executor)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("missing.py", {}, "Cannot read the method's file"),
        (f"{EXAMPLE}:Other", {}, "defines no subclass .* named Other"),
        (Forked(), {}, "is not a method"),
        (Forked, {"width": 2.5}, "width should be a whole number from 2 to 5"),
        (Forked, {"floor": -1}, "floor should be a number from 0 to 1"),
    ],
)
def test_bad_input_names_its_cause(method, options, message):
    with pytest.raises(InputError, match=message):
        predict(0.8, 4, method=method, **options)


def test_the_example_is_short():
    assert len(EXAMPLE.read_text().splitlines()) < 40
