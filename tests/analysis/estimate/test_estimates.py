"""What a row of `forecast` says about its set-up must move its estimate as the hardware would."""

import pandas as pd
import pytest

from specbranch.analysis import forecast
from specbranch.sim import InputError

ROW = {"target": "Qwen3-32B", "gpu": "H100", "tp": 2, "method": "none", "max_concurrency": 1}
ROW |= {"input_tokens": 200, "output_tokens": 100}
MIXTURE = {"target": "Qwen3-30B-A3B", "tp": 1}


@pytest.fixture
def estimate(tmp_path):
    def rows(*changes, **shared):
        pd.DataFrame([ROW | shared | one for one in changes]).to_csv(tmp_path / "rows.csv", index=False)
        return forecast(None, tmp_path / "rows.csv")

    return rows


def test_an_estimate_lies_within_its_interval_which_widens_with_what_is_unknown(estimate):
    typical = {"method": "eagle3", "k": 3}
    found = estimate({}, {"target": "Qwen3-14B"}, typical | {"acceptance_length": 2.5}, typical)
    for name in ("mean_tpot_ms", "output_throughput"):
        assert (found[f"{name}_low"] < found[name]).all() and (found[name] < found[f"{name}_high"]).all()
    known, new, given, assumed = found["mean_tpot_ms_high"] / found["mean_tpot_ms_low"]
    assert known < new and given < assumed
    assert "typical of an EAGLE-3 head" in found["why_extrapolated"][3]
    assert "typical_acceptance" in {note.code for note in found.attrs["notes"]}


def test_fewer_bits_are_read_sooner_and_compute_sooner_only_where_the_gpu_can(estimate):
    found = estimate(*({"quantization": name} for name in ("bf16", "fp8", "int4")), tp=1, input_tokens=4000)
    assert found["mean_tpot_ms"].is_monotonic_decreasing
    full, eight, four = found["mean_ttft_ms"]
    assert eight < 0.8 * full < four


def test_a_quantized_cache_helps_long_contexts_alone(estimate):
    short, long = (
        estimate({}, {"kv_dtype": "fp8"}, max_concurrency=8, input_tokens=tokens, output_tokens=2000)[
            "mean_tpot_ms"
        ]
        for tokens in (10, 20_000)
    )
    assert long[1] / long[0] < 0.92 and short[1] / short[0] > 0.96


def test_a_cached_prefix_saves_prefill_but_is_still_read(estimate):
    found = estimate({}, {"prefix_hit_rate": 0.9}, {"input_tokens": 3000}, input_tokens=30_000)
    (cold, warm, _), (slow, same, short) = found["mean_ttft_ms"], found["mean_tpot_ms"]
    assert warm < 0.25 * cold
    assert same == pytest.approx(slow, rel=0.005) and short < 0.95 * same


def test_a_wider_verification_wakes_more_experts(estimate):
    def slowdown(**model):
        rows = ({"k": k, "acceptance_length": 1} for k in (1, 7))
        narrow, wide = estimate(*rows, method="dflash", **model)["mean_tpot_ms"]
        return wide / narrow

    assert slowdown(tp=1) < 1.1 < 1.2 < slowdown(**MIXTURE)


def test_each_drafter_has_its_own_cost(estimate):
    rows = [{"method": name} for name in ("ngram", "dflash", "eagle3")]
    rows.append({"method": "sps", "draft": "Qwen3-1.7B"})
    assert estimate(*rows, k=15, acceptance_length=3, tp=1)["mean_tpot_ms"].is_monotonic_increasing


def test_a_draft_on_its_own_gpu_works_during_the_targets_pass(estimate):
    pearl = {"method": "pearl", "draft": "Qwen3-1.7B", "k": 6, "alpha": 0.9}
    shared, own = estimate({"draft_gpus": 0}, {"draft_gpus": 1}, **pearl)["mean_tpot_ms"]
    assert own < 0.7 * shared


def test_on_miss_reaches_the_simulator(estimate):
    hedged = {"method": "hedged", "draft": "Qwen3-4B", "k": 8, "alpha": 0.6, "lanes": 1, "draft_gpus": 1}
    skip, redraft = estimate({"on_miss": "skip"}, {"on_miss": "Redraft"}, **hedged, max_concurrency=16)[
        "mean_tpot_ms"
    ]
    assert skip != pytest.approx(redraft, rel=0.05)


def test_engines_and_expert_parallelism_have_their_own_costs(estimate):
    rows = {}, {"engine": "SGLang"}, {"engine": "TensorRT-LLM"}, {"ep": 4}, {"engine": "mine"}
    found = estimate(*rows, **MIXTURE | {"tp": 4}, max_concurrency=16)
    assert found["mean_tpot_ms"][:4].is_unique and found["mean_tpot_ms"][4] == found["mean_tpot_ms"][0]
    assert "vLLM stands in" in found["why_extrapolated"][4]


def test_a_larger_batch_draws_more_power_and_less_energy_a_token(estimate):
    found = estimate({}, {"max_concurrency": 128})
    watts = found["joules_per_token"] * found["output_throughput"] / 2
    assert (
        200 < watts[0] < watts[1] <= 720 and found["joules_per_token"][1] < 0.1 * found["joules_per_token"][0]
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ep": 3} | MIXTURE, "should divide"),
        ({"method": "eagle3", "k": 3, "draft_gpus": 1}, "needs a draft model"),
        ({"method": "sps", "k": 3}, "Name the row's draft"),
        ({"target": "DeepSeek-R1"}, "do not fit"),
    ],
)
def test_a_set_up_that_cannot_run_is_refused(estimate, change, message):
    with pytest.raises(InputError, match=message):
        estimate(change)
