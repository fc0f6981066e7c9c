"""Each answer says what it rests on, and which files it did not use."""

import pandas as pd
import pytest

from specbranch.analysis import forecast, plan, predict
from tests import samples
from tests.analysis.capacity.test_plan import SMALL
from tests.samples import SAVED, written

HEADER, *RUNS = samples.RUNS.splitlines()


def one_speculative_run(folder):
    return written(folder, f"{HEADER}\n{RUNS[2]}\n", "run.csv")


def test_a_target_without_a_known_draft_is_planned_with_a_typical_head():
    found = plan(**SMALL | {"target": "llama-68m"}, alpha=0.8)
    assert found.speculation_evaluated and found.break_even.deployment.drafter == "eagle3"
    assert "head_assumed" in {one.code for one in found.notes}


def test_with_no_method_to_try_speculation_is_not_evaluated():
    found = plan(**SMALL | {"method": "ar"})
    assert not found.speculation_evaluated
    assert found.verdict.startswith("Speculation was not evaluated") and "Do not" not in found.verdict


def test_only_measured_costs_make_a_plan_validated(tmp_path):
    assert not plan(**SMALL).best.validated
    alone = {"tpot_ms": 50, "max_concurrency": 1, "method": "ar", "imports": written(tmp_path, samples.RUNS)}
    assert plan(**alone).best.validated


def test_a_speculative_run_does_not_vouch_for_the_target_alone(tmp_path):
    found = plan(**SMALL | {"gamma": 2, "rate": 40}, imports=one_speculative_run(tmp_path))
    plain = found.without_speculation
    assert (plain.cost_source, plain.validated) == ("scaled", False)
    assert "no run measured the target without speculation" in plain.extrapolations
    assert plain.gpus <= 2 * plan(**SMALL | {"method": "ar", "rate": 40}).best.gpus


def test_a_forecast_that_one_run_cannot_pin_down_stays_near_its_prior_and_says_so(tmp_path):
    configs = written(tmp_path, "k,max_concurrency\n0,1\n2,1\n2,16\n4,1\n")
    found = forecast(one_speculative_run(tmp_path), configs, gpu="H100")
    assert found["extrapolated"].tolist() == [True, False, True, True]
    assert found["source"][0] == "scaled"
    assert found["mean_tpot_ms"][0] == pytest.approx(
        pd.read_csv(written(tmp_path, samples.RUNS))["mean_tpot_ms"][0], rel=0.15
    )


def test_an_mtp_log_is_planned_as_one_more_layer():
    found = plan(imports=SAVED / "vllm-mtp.txt", gpu="H100", max_concurrency=4, tpot_ms=50, tp=1, gamma=3)
    (head,) = (one for one in (found.best, *found.runners_up) if one.draft)
    assert head.speculative_config == {"method": "mtp", "num_speculative_tokens": 3}
    assert head.weight_gib < 1.2 * found.without_speculation.weight_gib
    assert head.metrics.tokens_per_round == pytest.approx(2.5, rel=0.05)


def test_the_acceptance_of_look_up_is_not_a_draft_models(tmp_path):
    log = written(tmp_path, samples.VLLM_LOG.replace("'draft_model', 'model': 'Qwen/Qwen3-0.6B'", "'ngram'"))
    found = plan(**SMALL, draft="Qwen3-0.6B", imports=log)
    sources = {one.acceptance_source for one in (found.best, *found.runners_up) if one.draft}
    assert sources and not any("imported" in source for source in sources)
    assert any("n-gram look-up" in note and "not used" in note for note in found.notes)


def test_a_file_about_another_model_says_that_it_was_not_used(tmp_path):
    log, other = written(tmp_path, samples.VLLM_LOG, "qwen.log"), "Llama-3.1-8B-Instruct"
    configs = written(
        tmp_path,
        f"target,k,max_concurrency,requests,total_input_tokens,total_output_tokens\n{other},0,1,5,50,50\n",
    )
    for notes in (
        plan(**SMALL | {"target": other, "method": "ar"}, imports=log).notes,
        forecast(None, configs, imports=log, gpu="H100").attrs["notes"],
        predict(pair="distilgpt2--gpt2", imports=log, method="sps").notes,
    ):
        assert any("qwen.log" in note and "not used" in note for note in notes)
