"""Every command gives one question the same answer, and takes the same options."""

import inspect

import pandas as pd
import pytest
import typer
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from specbranch.analysis import forecast, plan, predict, sweep
from specbranch.analysis.options import COLUMNS, ServingOptions, declared
from specbranch.app.cli.commands import commands_for
from specbranch.sim.support.notes import flag_of
from tests import samples
from tests.samples import written

SERVERS = [
    {"target": "Llama-3.3-70B-Instruct", "gpu": "H100", "tp": 4},
    {"target": "Qwen3-32B", "gpu": "H200", "tp": 1},
    {"target": "Qwen3-30B-A3B", "gpu": "H100", "tp": 2, "ep": 2},
    {"target": "Llama-3.1-8B", "gpu": "L40S", "tp": 1},
]
DRAFTS = {"Llama": "meta-llama/Llama-3.2-1B", "Qwen3": "Qwen/Qwen3-0.6B"}
OPTIONS = {
    "alpha": st.floats(0.3, 0.95),
    "input_tokens": st.integers(50, 1500),
    "output_tokens": st.integers(20, 300),
    "length_spread": st.floats(0, 1),
    "prefix_hit_rate": st.floats(0, 0.9),
    "engine": st.sampled_from(["vllm", "sglang", "trtllm"]),
    "quantization": st.just("fp8"),
    "kv_dtype": st.just("fp8"),
    "memory_utilization": st.floats(0.85, 0.95),
    "kv_cache_tokens": st.integers(40_000, 100_000),
    "max_batch": st.integers(8, 64),
    "max_step_tokens": st.integers(512, 8192),
    "async_scheduling": st.just(False),
    "seed": st.integers(0, 1000),
}
FIGURES = ["output_throughput", "mean_tpot_ms", "mean_ttft_ms", "tokens_per_round"]


def answers(folder, shared, users, drafter, draft, gamma, **imported):
    """Each command's figures for plain speculation on one replica."""
    asked = shared | {"drafter": drafter, "draft": draft, "gamma": gamma, "method": "sps"}
    one = {"prompt_tokens" if name == "input_tokens" else name: value for name, value in asked.items()}
    one |= {"concurrency": users, "shared_device": True}
    found = {"predict": dict(predict(**one, **imported).results[0])}
    if not imported:
        found["sweep"] = sweep(**one).iloc[0]

    row = {COLUMNS.get(name, name): value for name, value in shared.items() if name != "seed"}
    row |= {"method": "sps" if draft else drafter, "draft": draft, "k": gamma, "max_concurrency": users}
    pd.DataFrame([row]).to_csv(folder / "row.csv", index=False)
    found["forecast"] = forecast(None, folder / "row.csv", seed=shared.get("seed", 0), **imported).iloc[0]

    limits = {"max_gpus": shared["tp"], "tpot_ms": 1e4, "placement": "shared"}
    planned = plan(**asked, **limits, **imported, max_concurrency=users)
    metrics = planned.break_even.deployment.metrics
    figures = metrics.output_throughput, metrics.tpot_ms.mean, metrics.ttft_ms.mean, metrics.tokens_per_round
    found["plan"] = dict(zip(FIGURES, figures, strict=True))
    return {command: [one[name] for name in FIGURES] for command, one in found.items()}


# Shrinking a failure would take minutes.
@settings(
    max_examples=12,
    deadline=None,
    derandomize=True,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    server=st.sampled_from(SERVERS),
    options=st.fixed_dictionaries({}, optional=OPTIONS),
    users=st.integers(1, 32),
    drafter=st.sampled_from(["model", "eagle3", "ngram"]),
    gamma=st.integers(1, 12),
)
def test_four_commands_give_one_answer(tmp_path, server, options, users, drafter, gamma):
    draft = DRAFTS[server["target"][:5]] if drafter == "model" else None
    found = answers(tmp_path, server | options, users, drafter, draft, gamma)
    assert list(found) == ["predict", "sweep", "forecast", "plan"]
    assert found == dict.fromkeys(found, pytest.approx(found["predict"], rel=0.01))


def test_they_read_a_log_alike(tmp_path):
    server, log = {"target": "Qwen/Qwen3-32B", "gpu": "H100", "tp": 2}, written(tmp_path, samples.VLLM_LOG)
    found = answers(tmp_path, server, 8, "model", "Qwen/Qwen3-0.6B", 3, imports=log)
    assert found == dict.fromkeys(["predict", "forecast", "plan"], pytest.approx(found["predict"], rel=0.01))
    assert found["predict"] != pytest.approx(
        answers(tmp_path, server, 8, "model", "Qwen/Qwen3-0.6B", 3)["plan"]
    )


def test_a_plan_tries_the_draft_length_that_predict_recommends():
    server = SERVERS[0] | {"method": "sps", "drafter": "model", "alpha": 0.93}
    best = predict(**server, shared_device=True).results[0].gamma
    table = plan(**server, max_concurrency=1, tpot_ms=50, vllm_only=True).by_load.gamma_by_batch
    assert best > 8 and table.at(1) > 8


@pytest.mark.parametrize("name", declared(ServingOptions))
def test_a_declared_option_is_a_keyword_and_a_flag(name):
    commands = typer.main.get_command(commands_for()).commands
    for command in ("predict", "sweep", "plan", "suggest"):
        assert flag_of(name) in [flag for one in commands[command].params for flag in one.opts]
    assert all(name in inspect.signature(function).parameters for function in (predict, sweep))


ONE_GPU = {"target": "Qwen3-32B", "gpu": "H100", "method": "sps", "gamma": 3, "shared_device": True}


def codes(answer):
    return {note.code for note in answer.notes}


def test_long_requests_get_enough_gpus_or_a_warning():
    assert predict(**ONE_GPU).tp == 1
    roomy, tight = (predict(**ONE_GPU, prompt_tokens=12_000, tp=tp) for tp in (None, 1))
    assert roomy.tp == 2 and "requests_cut" in codes(tight) - codes(roomy)


def test_a_draft_that_takes_the_room_of_the_requests_is_not_evaluated():
    found = predict(**ONE_GPU, prompt_tokens=7000, drafter="model,ngram")
    assert [one.drafter for one in found.placements] == ["ngram"] and "not_evaluated" in codes(found)


def test_a_logs_cache_holds_only_at_its_share_of_the_memory(tmp_path):
    log = samples.VLLM_LOG.replace("41,200", "110,000").replace(
        "{'model_tag", "{'gpu_memory_utilization': 0.7, 'model_tag"
    )
    asked = {
        "imports": written(tmp_path, log),
        "gpu": "H100",
        "method": "sps",
        "gamma": 2,
        "rate": 1,
        "tpot_ms": 50,
    }
    logged, larger = (
        plan(**asked, tp=2, placement="shared", memory_utilization=one).break_even.deployment
        for one in (None, 0.75)
    )
    assert (logged.memory_utilization, logged.kv_cache_tokens) == (0.7, 110_000)
    assert larger.kv_cache_tokens > 1.2 * logged.kv_cache_tokens


def test_an_option_that_cannot_apply_gets_a_warning():
    own = plan(
        target="Qwen3-8B",
        gpu="H100",
        method="ar",
        engine="specbranch",
        async_scheduling=True,
        max_concurrency=1,
        tpot_ms=1000,
    )
    assert "no_async_scheduling" in codes(own)
    assert "cache_too_large" in codes(predict(**ONE_GPU, kv_cache_tokens=200_000))


def test_a_column_may_have_its_options_name(tmp_path):
    row = "Qwen3-8B,H100,0,16,4,off"
    found = [
        forecast(None, written(tmp_path, f"target,gpu,k,max_concurrency,{names}\n{row}"))["mean_ttft_ms"][0]
        for names in ("max_num_seqs,async_sched", "max_batch,async_scheduling", "other,columns")
    ]
    assert found[0] == found[1] > 2 * found[2]


def test_a_plan_takes_the_acceptance_of_a_pairs_task():
    asked = {"pair": "smollm2-135m-instruct--smollm2-1.7b-instruct", "method": "sps", "gamma": 3}
    found = (plan(**asked, rate=0.01, tpot_ms=2000, task=task) for task in ("gsm8k", "humaneval"))
    assert len({one.break_even.deployment.acceptance_source for one in found}) == 2
