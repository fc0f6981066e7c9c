"""GPUs with few public runs or none, and the memory that a server takes for itself."""

import os
from pathlib import Path

import pandas as pd
import pytest

from benchmarks.gpu_costs import memory
from specbranch.analysis import forecast, plan, predict
from specbranch.analysis.scenario.catalogs import shipped_gpus
from specbranch.sim import InputError
from tests.samples import written

RUNS = Path(__file__).with_name("runs")
ROW = {"target": "Qwen3-4B", "gpu": "H100", "tp": 1, "method": "none", "max_concurrency": 4}
ROW |= {"input_tokens": 200, "output_tokens": 50}
SHEET = "memory_gib = 80\nbandwidth_gb_s = 2000\ntflops = 756\nfp8_tflops = 1513\nwatts = 350\nprice = 2\n"


def table(tmp_path, rows, name="rows.csv"):
    return written(tmp_path, pd.DataFrame([ROW | row for row in rows]).to_csv(index=False), name)


def forecasts(tmp_path, *rows, measured=None):
    return forecast(measured, table(tmp_path, rows))


def widths(found):
    return found["mean_tpot_ms_high"] / found["mean_tpot_ms_low"]


@pytest.fixture
def own_gpus(tmp_path, monkeypatch):
    monkeypatch.setenv("SPECBRANCH_HOME", str(tmp_path))
    return tmp_path / "gpus.toml"


def test_no_gpu_beats_its_bandwidth_and_those_with_few_runs_are_less_sure(tmp_path):
    found = forecasts(tmp_path, *({"gpu": name} for name in shipped_gpus())).set_index("gpu")
    least_ms = found["weights_gib"] * 2**30 / [gpu.bandwidth_gb_s * 1e6 for gpu in shipped_gpus().values()]
    assert (found["mean_tpot_ms"] > least_ms).all()
    known = ["H100", "H200", "B200", "B300"]
    assert widths(found).drop(known).min() > 1.1 * widths(found)[known].max()


def test_an_unknown_gpu_is_told_where_to_describe_it_and_then_gets_the_wide_interval(tmp_path, own_gpus):
    for ask in (lambda: predict(target="Qwen3-4B", gpu="mine"), lambda: forecasts(tmp_path, {"gpu": "mine"})):
        with pytest.raises(InputError, match="bandwidth_gb_s") as error:
            ask()
        assert os.fspath(own_gpus) in str(error.value)
    own_gpus.write_text(f"[mine]\n{SHEET}[H200]\nbandwidth_gb_s = 3000\n[H100]\nprice = 1\n")
    mine, changed, other, priced = widths(
        forecasts(tmp_path, *({"gpu": one} for one in ("mine", "H200", "L4", "H100")))
    )
    assert [mine, changed] == pytest.approx([other, other], rel=0.01) and priced < 0.9 * other


def test_amd_gets_its_own_kernels_and_no_engine_of_nvidias():
    asked = {"target": "Qwen3-8B", "gpu": "MI300X", "drafter": "eagle3", "gamma": 3}
    assert predict(**asked).command.startswith("VLLM_ROCM_USE_AITER=1 vllm serve")
    with pytest.raises(InputError, match="does not run on the MI300X"):
        predict(**asked, engine="trtllm")
    with pytest.raises(InputError, match="needs FP8 arithmetic"):
        predict(**asked | {"gpu": "A100"}, engine="trtllm", quantization="fp8")


def test_a_plan_says_which_gpus_its_engine_cannot_use():
    asked = {"target": "Qwen3-4B", "method": "ar", "rate": 1, "tpot_ms": 200, "engine": "trtllm"}
    with pytest.raises(InputError, match="does not run on the MI355X"):
        plan(**asked, gpu=["MI300X", "MI355X"])
    found = plan(**asked, gpu=["MI300X", "H100"])
    assert found.best.gpu == "H100" and any("does not run on the MI300X" in note for note in found.notes)


def test_a_data_sheet_in_other_units_is_pointed_out(own_gpus):
    def doubts():
        notes = predict(0.7, target="Qwen3-4B", gpu="H100", drafter="eagle3", gamma=3).notes
        return [note for note in notes if note.code == "gpu_unit"]

    assert not doubts()
    own_gpus.write_text("[H100]\nbandwidth_gb_s = 3.35\n")
    assert doubts() == ["The GPU H100 has bandwidth_gb_s = 3.35, unlike any other. Is that in GB/s?"]


def test_a_plan_searches_a_rare_gpu_once_it_has_a_price():
    asked = {"target": "Qwen3-4B", "method": "ar", "rate": 1, "tpot_ms": 200, "tp": 1}
    assert shipped_gpus()[plan(**asked).best.gpu].searched
    assert plan(**asked, price={"MI300X": 0.01}).best.gpu == "MI300X"


def test_a_small_mixtures_interval_allows_for_a_slow_host():
    asked = {"gpu": "H100", "tp": 2, "engine": "sglang", "drafter": "eagle3", "gamma": 3, "method": "sps"}
    mixture, dense = (predict(0.495, target=one, **asked).leader for one in ("Qwen3-30B-A3B", "Qwen3-32B"))
    assert mixture.speedup_low < 1 < mixture.speedup and mixture.answer != "yes"
    assert 0.95 * dense.speedup_low / dense.speedup > mixture.speedup_low / mixture.speedup


def test_the_cache_is_near_that_of_published_logs(tmp_path):
    logs = pd.read_csv(RUNS / "deployments" / "memory.csv")
    told = ["target", "tp", "engine_version", "memory_utilization", "max_model_len"]
    found = forecasts(tmp_path, *logs[told].to_dict("records"))
    assert (found["cache_gib"] - logs["cache_gib"]).between(-1.2, 0.5).all()
    assert found["weights_gib"].tolist() == pytest.approx(logs["weights_gib"].tolist(), abs=0.15)


@pytest.mark.parametrize(
    "more",
    [
        {"max_num_seqs": 1024},
        {"tp": 2},
        {"engine_version": "0.11.2"},
        {"method": "eagle3", "k": 3, "alpha": 0.7},
    ],
    ids=str,
)
def test_the_overhead_grows(tmp_path, more):
    usual = {"max_num_seqs": 512, "memory_utilization": 0.9, "k": 0}
    found = forecasts(tmp_path, usual, usual | more)
    before, after = found["weights_gib"] + found["cache_gib"]
    assert after < before - 0.5


def test_the_overheads_fit_follows_the_logs():
    logs = memory.read_starts(RUNS)
    terms = logs[list(memory.Overhead._fields)].to_numpy(float)
    usual, larger = (
        terms @ memory.fitted(logs.assign(cache_gib=logs["cache_gib"] - more)) for more in (0, 2)
    )
    assert usual == pytest.approx(logs["usable"] - logs["our_weights"] - logs["cache_gib"], abs=0.5)
    assert larger - usual == pytest.approx(2, abs=0.4)


def test_a_row_that_cannot_be_forecast_leaves_the_others_answered(tmp_path):
    too_large = {"target": "Llama-3.3-70B", "gpu": "L4"}
    found = forecasts(tmp_path, too_large, {})
    assert (
        "It would fit on" in found["error"][0] and found[["mean_tpot_ms", "cache_gib"]].iloc[0].isna().all()
    )
    assert pd.isna(found["error"][1]) and found["mean_tpot_ms"][1] > 0
    assert "rows_refused" in {note.code for note in found.attrs["notes"]}
    with pytest.raises(InputError, match="do not fit"):
        forecasts(tmp_path, too_large)


def test_a_large_model_on_small_gpus_keeps_room_for_its_requests(tmp_path):
    found = forecasts(
        tmp_path, {"target": "Llama-3.3-70B", "quantization": "int4", "gpu": "RTX-3090", "tp": None}
    )
    assert found["simulated_tp"][0] == 2 and "cut to" not in found["why_extrapolated"][0]


def test_a_speedup_is_less_sure_on_a_gpu_with_few_runs():
    asked = {"target": "Qwen3-32B", "drafter": "eagle3", "gamma": 3}
    known, other = (predict(0.5, gpu=gpu, **asked).leader for gpu in ("H200", "GH200"))
    assert other.speedup_low / other.speedup < 0.97 * known.speedup_low / known.speedup


def test_runs_of_a_rows_own_engine_version_calibrate_it(tmp_path):
    runs = [
        {"engine_version": version, "mean_tpot_ms": ms} for version, ms in (("0.21.0", 6.0), ("0.24.0", 4.5))
    ]
    rows = ({"engine_version": one, "max_concurrency": 5} for one in ("0.21.0", "0.24.0", "0.30.0"))
    found = forecasts(tmp_path, *rows, measured=table(tmp_path, runs, "runs.csv"))
    assert found["mean_tpot_ms"][:2].tolist() == pytest.approx([6.0, 4.5], rel=0.08)
    assert found["source"].tolist() == ["calibration", "calibration", "scaled"]
