from pathlib import Path

import pytest

from specbranch.analysis import plan, predict, sweep
from specbranch.sim import InputError
from tests.sim.methods.own import HedgedAgain, Uncompilable

EXAMPLE = Path(__file__).parents[3] / "examples" / "own_tree.py"
PAIR = {"target": "Llama-3.3-70B-Instruct", "gpu": "H100", "tp": 4, "drafter": "model"}
LOAD = {"rate": 1, "tpot_ms": 12, "separate_prefill": False}


@pytest.mark.slow
def test_a_copy_of_a_built_in_method_gets_its_figures_under_load():
    given = {"gamma": 4, "lanes": 2, "concurrency": 8, "on_miss": "skip"}
    built_in, own = predict(0.8, **PAIR, **given, method=["hedged", HedgedAgain]).results
    assert own.method == "hedged-again" and own.speedup == built_in.speedup != 1


@pytest.mark.slow
def test_the_example_tree_runs_in_a_sweep_on_gpus_and_in_a_plan():
    assert len(EXAMPLE.read_text().splitlines()) < 40
    rows = sweep(0.7, **PAIR, method=["tree", EXAMPLE], gamma=4, lanes=8, taper=[0.5, 1])
    whole, tapered, untapered = rows["tokens_per_round"]
    assert untapered == pytest.approx(whole, rel=0.03) and tapered < 0.95 * untapered
    assert list(rows["taper"][1:]) == [0.5, 1]

    best = plan(**PAIR, **LOAD, alpha=0.8, method=EXAMPLE).best
    assert best.method == "tapered" and "taper=" in best.settings and not best.deployable


def test_a_method_that_numba_cannot_compile_is_predicted_in_python_and_refused_by_a_plan():
    found = predict(0.8, **PAIR, method=Uncompilable, gamma=3, output_tokens=12, shared_device=True)
    assert 1.5 < found.results[0].tokens_per_round < 4
    assert any(one.code == "not_compiled" for one in found.caveats)
    with pytest.raises(InputError, match="numba cannot compile uncompilable"):
        plan(**PAIR, **LOAD, method=Uncompilable)


def test_a_scenario_never_runs_a_file(tmp_path):
    rule, scenario = tmp_path / "rule.py", tmp_path / "scenario.toml"
    rule.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    scenario.write_text(f'method = ["{rule}"]')
    with pytest.raises(InputError, match="runs no file"):
        plan(scenario, **PAIR, **LOAD)
    assert not (tmp_path / "ran").exists()
