import pandas as pd
import pytest

from benchmarks import serving_accuracy
from specbranch.analysis import forecast
from specbranch.analysis.readers.statistics import BenchmarkRun
from specbranch.analysis.scenario import simulation
from specbranch.analysis.scenario.engines import with_defaults
from specbranch.analysis.scenario.rows import scenario_of_run
from specbranch.sim import InputError
from specbranch.sim.serving import PassCost, PositionAcceptance, StepCosts
from tests import samples
from tests.samples import PUBLIC, needs_public_data, written

# The median and the 90th percentile that the errors must stay within.
BOUNDS = {
    "output_throughput": (0.025, 0.07),
    "mean_tpot_ms": (0.02, 0.06),
    "p99_tpot_ms": (0.04, 0.10),
    "mean_ttft_ms": (0.06, 0.15),
}

RESULTS = ["output_throughput", "mean_tpot_ms", "p99_tpot_ms", "mean_ttft_ms", "p99_ttft_ms"]


def rows_of_a_known_server():
    costs = StepCosts(PassCost(0.02, 2e-4, 3.0, per_cached=2e-7), PassCost(0.003, 1e-5), 1e-5, 2e-3, 4e-3)
    acceptance = PositionAcceptance(alphas=(0.7, 0.75, 0.8), spread=0.4)
    for k in (0, 2, 4, 6):
        for cap in (1, 4, 16, 32, 64):
            count = max(40, 5 * cap)
            fields = {
                "target": "mine/big",
                "method": "draft_model" if k else "none",
                "draft": "mine/small" if k else None,
            }
            fields |= {
                "k": k,
                "kv_cache_tokens": 9000 if k else 14_000,
                "max_concurrency": cap,
                "requests": count,
            }
            fields |= {
                "request_rate": cap,
                "total_input_tokens": 100 * count,
                "total_output_tokens": 61 * count - cap,
            }
            scenario = with_defaults(scenario_of_run(BenchmarkRun(**fields)), None)._replace(seed=99)
            cache = simulation.KvCache(fields.get("kv_cache_tokens", simulation.UNLIMITED_CACHE))
            deployment = simulation.deployment_of(scenario, costs, cache, acceptance)
            shape = simulation.shape_of(scenario.workload, simulation.AnswerLengths(0.4))
            services = simulation.load_test(scenario, deployment, acceptance, shape, 1500)
            results = simulation.results_of(scenario.workload, services)
            percentages = " ".join(f"{100 * rate:.2f}" for rate in acceptance.rates(k))
            yield fields | results._asdict() | {"per_position_pct": percentages}


@pytest.mark.slow
def test_seven_runs_of_an_unknown_server_predict_its_others(tmp_path):
    table = pd.DataFrame(rows_of_a_known_server())
    is_measured = serving_accuracy.calibration_rows(table)
    table[is_measured].to_csv(tmp_path / "runs.csv", index=False)
    # The results that a table of configurations still holds must not be read.
    table[~is_measured].assign(output_throughput=-1, per_position_pct="?").to_csv(
        tmp_path / "new.csv", index=False
    )
    found = forecast(tmp_path / "runs.csv", tmp_path / "new.csv", tmp_path / "out.csv")
    truth = table[~is_measured].reset_index(drop=True)
    assert is_measured.sum() == 7
    assert found[["k", "max_concurrency"]].equals(truth[["k", "max_concurrency"]])
    assert (found[RESULTS[:2]] / truth[RESULTS[:2]] - 1).abs().max().max() < 0.07
    assert found["extrapolated"].tolist() == (truth["k"] > 4).tolist()
    assert set(found["source"]) == {"calibration"}
    assert pd.read_csv(tmp_path / "out.csv").equals(found)


def test_a_row_that_was_measured_gets_its_measurement(tmp_path):
    runs = pd.read_csv(written(tmp_path, samples.RUNS))[:1].assign(p99_tpot_ms=31.0, p99_ttft_ms=99.0)
    runs.to_csv(tmp_path / "runs.csv", index=False)
    pd.concat([runs, runs.assign(max_concurrency=2)]).to_csv(tmp_path / "new.csv", index=False)
    found = forecast(tmp_path / "runs.csv", tmp_path / "new.csv")
    assert found["source"].tolist() == ["measured", "calibration"]
    assert found[RESULTS][:1].equals(runs[RESULTS])


def test_what_was_not_measured_is_scaled_by_the_roofline_and_flagged(tmp_path):
    configs = """target,tp,gpu,method,draft,k,alpha,max_concurrency,note
Qwen/Qwen3-32B,1,,draft_model,Qwen/Qwen3-0.6B,2,,1,=1+1
Qwen/Qwen3-32B,2,,draft_model,Qwen/Qwen3-0.6B,2,,1,
Qwen/Qwen3-32B,1,,sps,Qwen/Qwen3-4B,2,0.8,1,
Qwen/Qwen3-32B,1,,pearl,Qwen/Qwen3-0.6B,2,,1,
"""
    found = forecast(written(tmp_path, samples.RUNS, "runs"), written(tmp_path, configs))
    measured, split, larger_draft, _ = found["mean_tpot_ms"]
    assert measured == pytest.approx(14.75, rel=0.04)
    assert 0.5 * measured < split < 0.85 * measured < measured < larger_draft
    assert found["extrapolated"].tolist() == [False, True, True, True]
    assert "not yet validated" in found["why_extrapolated"][3]
    assert found["note"][0] == "'=1+1"


def test_a_catalogued_model_needs_no_runs_and_no_cache_size(tmp_path):
    configs = written(
        tmp_path, "target,tp,method,max_concurrency\nLlama-3.3-70B,2,none,2\nLlama-3.3-70B,4,none,2\n"
    )
    found = forecast(
        None, configs, imports=written(tmp_path, samples.TRACES["Vidur trace"], "trace"), gpu="h100"
    )
    # Each GPU reads 70 GB at 3.35 TB/s at best.
    assert 21 < found["mean_tpot_ms"][0] < 35
    assert found["mean_tpot_ms"][1] < 0.7 * found["mean_tpot_ms"][0]
    assert set(found["source"]) == {"roofline"} and found["extrapolated"].all()


def test_printed_results_and_a_log_calibrate_too(tmp_path):
    files = [written(tmp_path, samples.PRINTED, "a"), written(tmp_path, samples.VLLM_LOG, "b")]
    found = forecast(files, written(tmp_path, "k,max_concurrency\n2,4\n0,4\n"))
    assert found["mean_tpot_ms"][0] == pytest.approx(19, rel=0.04)
    assert found["extrapolated"].tolist() == [False, True]
    assert "few_loads" in [note.code for note in found.attrs["notes"]]


@pytest.mark.parametrize(
    ("configs", "message"),
    [
        ("target,k,max_concurrency\nother/model,0,1\n", "line 2: No measured run"),
        ("method,k,max_concurrency\nmagic,2,1\n", "line 2: method should be one of"),
        ("method,k,max_concurrency\nnone,0,0\n", "line 2: max_concurrency"),
        ("a,b\n1,2\n", "no header"),
    ],
)
def test_a_row_that_cannot_be_forecast_is_named_and_nothing_is_written(tmp_path, configs, message):
    with pytest.raises(InputError, match=message):
        forecast(written(tmp_path, samples.RUNS, "runs"), written(tmp_path, configs), tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()


def test_an_input_is_never_overwritten(tmp_path):
    runs = written(tmp_path, samples.RUNS)
    with pytest.raises(InputError, match="would be lost"):
        forecast(runs, runs, runs)


@needs_public_data
@pytest.mark.slow
def test_the_published_vllm_runs_are_predicted_within_the_stated_errors():
    rows = serving_accuracy.calibrated(pd.read_csv(PUBLIC / "published" / "vllm_runs.csv"))
    errors = serving_accuracy.errors(rows[~rows["calibrates"]])
    for name, (median, high) in BOUNDS.items():
        assert errors[name].median() <= median and errors[name].quantile(0.9) <= high
    assert errors["output_throughput"].max() <= 0.12
    picks = serving_accuracy.picks(rows)
    assert picks["loss"].max() <= 0.03
    assert picks.query("max_concurrency == 256")["k"].tolist() == [0]
