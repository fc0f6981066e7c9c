import csv
import json
from functools import cache

import pytest

from specbranch.analysis import forecast, predict, sweep
from specbranch.analysis.prediction import on_gpus
from specbranch.analysis.prediction.gpu_search import best_values
from specbranch.app.cli.commands import run
from specbranch.sim import InputError
from specbranch.sim.methods.table import METHODS

LARGE = {"target": "Llama-3.1-70B", "draft": "Llama-3.2-1B", "gpu": "H100"}
SMALL = {"target": "Llama-3.1-8B-Instruct", "gpu": "H100"}


@cache
def large():
    return predict(**LARGE)


def only(**options):
    (result,) = predict(**{"method": "sps", "shared_device": True} | options).results
    return result


def test_each_method_is_estimated_on_shared_gpus_and_with_one_more():
    found = large()
    assert [one.method for one in found.results] == list(METHODS)
    assert found.tp > 1
    assert any("the fewest that hold it" in note for note in found.notes)
    rows = {(one.method, one.placement): one for one in found.placements}
    for method in ("sps", "adaedl", "pearl", "specbranch", "hedged"):
        shared, own = rows[method, "shared"], rows[method, "own"]
        assert (shared.gpus, own.gpus) == (found.tp, found.tp + 1)
        assert shared.speedup_per_device == pytest.approx(shared.speedup)
        assert own.speedup_per_device == pytest.approx(own.speedup * found.tp / own.gpus)
        assert own.speedup_low < own.speedup < own.speedup_high
    assert rows["hedged", "own"].speedup > rows["hedged", "shared"].speedup
    assert [key for key, one in rows.items() if one.deployable] == [("ar", "shared"), ("sps", "shared")]
    gains = [one.equal_hardware_speedup for one in found.ranking]
    assert gains == sorted(gains, reverse=True)


def test_the_verdict_leads_with_what_can_be_deployed_and_says_what_it_rests_on():
    found = large()
    assert found.recommended == "sps"
    assert found.verdict.startswith("Yes, speculation pays in vLLM. With Llama-3.2-1B drafting")
    assert "90% interval" in found.verdict and "It pays above" in found.verdict
    assert "from public runs" in found.basis and "typical of a draft model" in found.basis
    assert found.outside_engine.startswith("Outside vLLM")
    poor = predict(0.02, **LARGE, method="sps")
    assert poor.recommended == "ar"
    assert "does not pay" in poor.verdict
    assert "typical" not in poor.basis
    assert "vLLM does not run that" in predict(**LARGE, method="pearl").verdict


@pytest.mark.parametrize("concurrency", [1, 16])
def test_forecast_repeats_every_row(tmp_path, concurrency):
    rows = predict(
        **SMALL, drafter="model,eagle3,ngram", method="ar,sps,hedged", concurrency=concurrency
    ).placements
    with (tmp_path / "rows.csv").open("w") as file:
        writer = csv.writer(file)
        writer.writerow([*SMALL, "max_concurrency", "method", "draft", "k", "draft_gpus", "lanes", "on_miss"])
        for one in rows:
            method = one.method if one.drafter in (None, "model") else one.drafter
            cells = [method, one.draft, one.gamma or 0, one.draft_gpus, one.lanes, one.on_miss]
            writer.writerow([*SMALL.values(), concurrency, *cells])
    table = forecast(None, tmp_path / "rows.csv")
    assert [one.output_throughput for one in rows] == pytest.approx(list(table.output_throughput), rel=1e-3)
    speeds = 1 / table.mean_tpot_ms if concurrency == 1 else table.output_throughput
    assert [one.speedup for one in rows] == pytest.approx(list(speeds / speeds[0]), rel=1e-3)


@pytest.mark.parametrize("concurrency", [1, 64])
def test_at_the_break_even_length_speculation_is_as_fast_as_ar(concurrency):
    options = SMALL | {"drafter": "model", "gamma": 1, "concurrency": concurrency}
    length = only(**options, alpha=0.9).break_even_length
    assert only(**options, alpha=length - 1).speedup == pytest.approx(1, abs=0.03)


def test_the_search_finds_a_gamma_as_good_as_any():
    best = only(**LARGE)
    assert all(only(**LARGE, gamma=gamma).speedup < 1.02 * best.speedup for gamma in (1, 3, 5, 8, 16))


def test_the_search_climbs_each_way_of_handling_a_miss():
    def speed(values):
        peak, height = (2, 0) if values["on_miss"] == "skip" else (8, 1)
        return height - abs(values["gamma"] - peak) - abs(values["lanes"] - 1)

    candidates = {"gamma": range(1, 10), "lanes": (1, 2, 4, 8), "on_miss": ["skip", "redraft"]}
    assert best_values(candidates, speed) == {"gamma": 8, "lanes": 1, "on_miss": "redraft"}


def test_fixed_settings_reach_the_simulator():
    fixed = LARGE | {"method": "hedged", "gamma": 6, "lanes": 3, "restart": 5}
    eager, shy = only(**fixed), only(**fixed | {"restart": 0, "epsilon": 0.99})
    assert (eager.gamma, eager.lanes, eager.restart, shy.epsilon) == (6, 3, 5, 0.99)
    assert shy.tokens_per_round < 0.8 * eager.tokens_per_round


def test_a_target_tries_what_it_has_and_heads_stay_on_its_gpus():
    found = predict(target="DeepSeek-V3", gpu="H200")
    assert {"mtp", "ngram"} <= {one.drafter for one in found.placements}
    heads = [one for one in found.placements if one.drafter not in (None, "model")]
    assert {(one.method, one.placement) for one in heads} == {("sps", "shared")}


def test_the_set_up_changes_the_costs():
    def tpot(**options):
        return only(**SMALL | options, method="ar").mean_tpot_ms

    plain = tpot()
    assert tpot(quantization="fp8") < plain < tpot(prompt_tokens=50_000)
    assert tpot(tp=2) < plain < tpot(gpu="A100")


def test_imported_runs_calibrate_the_costs(tmp_path):
    path = tmp_path / "runs.csv"
    path.write_text(
        "target,gpu,tp,method,k,max_concurrency,requests,total_input_tokens,total_output_tokens,"
        "output_throughput,mean_tpot_ms,p99_tpot_ms,mean_ttft_ms,p99_ttft_ms\n"
        "Llama-3.1-8B-Instruct,H100,1,none,0,1,50,25600,12800,49.8,20,20.1,40,50\n"
    )
    found = predict(**SMALL, drafter="eagle3", imports=path)
    assert found.results[0].mean_tpot_ms == pytest.approx(20, rel=0.15)
    assert "from the imported runs" in found.basis


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "Llama-3.1-8B"}, "Add --gpu"),
        ({"alpha": 0.8, "latency_ratio": 5, "concurrency": 8}, "Add --target"),
        (SMALL | {"latency_ratio": 5}, "--latency-ratio does not go with --target"),
        (SMALL | {"pair": "any"}, "--pair does not go with --target"),
        (SMALL | {"drafter": "medusa"}, "no drafter 'medusa'"),
        (SMALL | {"drafter": "ngram", "method": "pearl"}, "pearl does not run with n-gram"),
        (LARGE | {"drafter": "eagle3"}, "is a draft model, and not an EAGLE-3 head"),
        (LARGE | {"draft": "Qwen3-0.6B"}, "vocabulary"),
        (LARGE | {"tp": 1}, "do not fit"),
        (SMALL | {"tp": 3}, "cannot run at tp = 3"),
        (SMALL | {"draft": "Llama-3.1-70B", "shared_device": True, "tp": 1}, "larger --tp"),
        (SMALL | {"ep": 2}, "no experts"),
        (SMALL | {"engine": "tgi"}, "no engine"),
        (SMALL | {"concurrency": 0}, "concurrency should be"),
        (SMALL | {"alpha": 1.5}, "alpha"),
        (SMALL | {"on_miss": "wait"}, "on_miss"),
        ({"alpha": 0.8, "latency_ratio": 5, "drafter": "mtp,ngram"}, "one drafter"),
        ({"pair": "smollm2-135m-instruct--smollm2-1.7b-instruct", "drafter": "mtp"}, "Leave out --drafter"),
    ],
)
def test_contradictory_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        predict(**options)


@pytest.mark.parametrize(("drafter", "c", "steps"), [("mtp", 10, 4), ("dflash", 10, 1), ("ngram", None, 0)])
def test_a_drafter_at_unit_costs_pays_for_its_own_passes(drafter, c, steps):
    _, result = predict(0.8, c, drafter=drafter, gamma=4).results
    tokens = sum(0.8**power for power in range(5))
    assert result.speedup_per_device == pytest.approx(tokens / (1 + steps / 10), rel=0.02)


def test_the_command_prints_a_table_or_json(capsys):
    command = ["predict", "--target", "Llama-3.1-70B", "--draft", "Llama-3.2-1B", "--gpu", "h100"]
    for extra in (["--details"], ["--json"]):
        with pytest.raises(SystemExit, match="0"):
            run([*command, "--method", "sps", *extra])
    *text, last = capsys.readouterr().out.splitlines()
    assert any(f"{large().tp} + 1" in line and "plain" in line for line in text)
    answer = json.loads(last)
    assert answer.keys() >= predict(0.8, 5, method="sps").model_dump().keys()
    assert answer["results"][0] == large().results[1].model_dump(mode="json")


def test_a_sweep_over_drafters_and_load_equals_predict_and_resumes(tmp_path):
    options = SMALL | {"drafter": "model,ngram", "concurrency": "1,8", "gamma": "2,3", "method": "sps,pearl"}
    path = tmp_path / "sweep.csv"
    table = sweep(**options, out=path, workers=1)
    assert len(table) == 2 * 2 * 3  # look-up has no row for pearl
    for row in table.iloc[[2, -1]].itertuples():
        cell = {name: getattr(row, name) for name in ("drafter", "concurrency", "gamma", "method")}
        assert row.speedup == predict(**SMALL, **cell).results[0].speedup
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    sweep(**options, out=path, workers=1)
    assert path.read_bytes() == whole
    assert sweep(**options, out=tmp_path / "sweep.parquet", workers=1).equals(table)
    with pytest.raises(InputError, match="something else"):
        sweep(**options | {"gpu": "A100"}, out=path)


def test_a_sweep_at_unit_costs_has_a_drafter_axis():
    table = sweep(0.8, 10, drafter="mtp,dflash", gamma=4, method="sps", workers=1)
    assert list(table.drafter) == ["mtp", "dflash"]
    assert table.speedup[1] / table.speedup[0] == pytest.approx(14 / 11, rel=1e-3)


def test_a_prediction_does_not_depend_on_which_thread_ends_first(monkeypatch):
    asked = {"target": "Qwen3-8B", "gpu": "H100", "concurrency": 300, "method": "ar,sps,pearl", "gamma": 2}
    monkeypatch.setattr(on_gpus, "side_by_side", lambda function, items: list(map(function, items)))
    in_order = predict(**asked)
    monkeypatch.setattr(on_gpus, "side_by_side", lambda function, items: [*map(function, items[::-1])][::-1])
    assert predict(**asked) == in_order
