"""Plans and forecasts with data-parallel attention, separate prefill servers and conversations."""

import json

import pytest

from specbranch.analysis import forecast, plan, suggest
from specbranch.analysis.capacity.question import Question
from specbranch.analysis.capacity.saved import command_for, save_scenario
from specbranch.analysis.capacity.space import Layout, SearchSpace
from specbranch.analysis.reports import fleet_figures
from specbranch.analysis.scenario.simulation import joined
from specbranch.app.cli import main
from specbranch.sim import InputError
from specbranch.sim.serving import TrafficShape, serve
from tests.samples import written

LONG_PROMPTS = {"target": "Qwen3-32B", "gpu": "H100", "tp": "2,4", "method": "ar", "rate": 12}
LONG_PROMPTS |= {"input_tokens": 4000, "output_tokens": 100, "ttft_ms": 3000, "tpot_ms": 25, "percentile": 90}
MIXTURE = {
    "target": "DeepSeek-R1",
    "gpu": "B200",
    "tp": 8,
    "rate": 6,
    "input_tokens": 500,
    "output_tokens": 100,
}
MIXTURE |= {"tpot_ms": 60, "ttft_ms": 4000, "drafter": "mtp", "gamma": 1}
AGENTS = {"target": "Qwen3-32B", "gpu": "H100", "tp": 2, "method": "ar", "rate": 4, "turns": 12}
AGENTS |= {
    "input_tokens": 8000,
    "output_tokens": 40,
    "ttft_ms": 2000,
    "percentile": 90,
    "separate_prefill": False,
}
DEEPSEEK = (
    "target,quantization,kv_dtype,gpu,engine,k,input_tokens,output_tokens,max_concurrency,tp,ep,dp_attention"
)


def forecast_of(tmp_path, header, *rows, measured=None):
    return forecast(measured, written(tmp_path, "\n".join([header, *rows]), "configs.csv"))


@pytest.fixture(scope="module")
def two_pools():
    return plan(**LONG_PROMPTS)


def test_long_prompts_get_their_own_pool_and_the_plan_says_what_that_saves(two_pools):
    best, together = two_pools.best, plan(**LONG_PROMPTS, separate_prefill=False)
    assert (
        best.prefill_replicas
        and best.gpus == best.replicas * best.tp + best.prefill_replicas * best.prefill_tp
    )
    assert together.separation is None and together.best == two_pools.separation.together
    assert two_pools.separation.saving == pytest.approx(1 - best.gpus / together.best.gpus)
    assert f"Separate prefill servers save {two_pools.separation.saving:.0%}" in two_pools.verdict
    assert "kv_producer" in best.prefill_command and "kv_consumer" in best.command and best.router_command
    assert best.metrics.cost_per_million_tokens == pytest.approx(
        best.price_per_hour / (12 * 100 * 3600) * 1e6
    )
    assert best.metrics.cost_per_million_all_tokens == pytest.approx(
        best.metrics.cost_per_million_tokens / 41
    )


def test_the_pools_that_were_sized_apart_hold_when_simulated_together(two_pools):
    best, space = two_pools.best, SearchSpace(two_pools.question)
    decode, prefill = (
        space.resolved(Layout("H100", tp, role=role)).deployment
        for tp, role in ((best.tp, "decode"), (best.prefill_tp, "prefill"))
    )
    traffic = TrafficShape(rate=12, input_tokens=4000, output_tokens=100).draw(30_000, seed=7)

    def latencies(fewer):
        fleet = joined(decode.share(best.replicas), prefill.share(best.prefill_replicas - fewer))
        return {name: serve(fleet, traffic).percentile_ms(name, 90) for name in ("ttft", "tpot")}

    assert latencies(0)["tpot"] == pytest.approx(best.latencies_ms["tpot"], rel=0.03)
    assert latencies(0)["ttft"] == pytest.approx(best.latencies_ms["ttft"], rel=0.15)
    assert latencies(0)["ttft"] <= 3000 < latencies(1)["ttft"]


def test_short_prompts_stay_in_one_pool_unless_two_are_asked_for():
    question = LONG_PROMPTS | {"input_tokens": 100}
    found, forced = plan(**question), plan(**question, separate_prefill=True)
    assert not found.best.prefill_replicas and found.separation.sentence.endswith("would save nothing.")
    assert all(one.prefill_replicas for one in (forced.best, *forced.runners_up))
    assert forced.separation.saving < 0 and "% more: one pool would take" in forced.verdict


def test_users_a_day_and_a_limit_on_gpus_all_count_both_pools(two_pools):
    users = plan(**LONG_PROMPTS | {"rate": None, "max_concurrency": 40, "separate_prefill": True}).best
    assert users.metrics.request_throughput * users.metrics.e2e_ms.mean / 1000 == pytest.approx(40)
    daily = plan(**LONG_PROMPTS | {"rate": "2,12"})
    day = daily.day.best
    assert f"output tokens cost ${day.cost_per_day / (7 * 86_400 * 100) * 1e6:.2f}," in daily.verdict
    assert min(day.prefill_replicas_by_hour) < max(day.prefill_replicas_by_hour)
    assert max(day.gpus_by_hour) == two_pools.best.gpus
    assert day.cost_per_day == pytest.approx(sum(day.gpus_by_hour) * 2.7)
    tight = plan(**LONG_PROMPTS, max_gpus=two_pools.best.gpus - 1)
    assert (tight.shortfall.binding, tight.shortfall.nearest.gpus) == ("max_gpus", two_pools.best.gpus)


def test_a_fuller_batch_is_cheaper_and_slower_and_the_fleet_has_a_square_for_each_gpu(two_pools):
    speeds, costs = zip(
        *((one.tokens_per_second_per_user, one.cost_per_million_tokens) for one in two_pools.frontier),
        strict=True,
    )
    assert len(speeds) > 3 and all(list(one) == sorted(one, reverse=True) for one in (speeds, costs))
    squares = [one for one in fleet_figures.fleet_figure(two_pools.best).layout.shapes if one.fillcolor]
    assert len(squares) == two_pools.best.gpus and len({one.fillcolor for one in squares}) == 2


@pytest.mark.parametrize(("engine", "flag"), [("vllm", "data-parallel-size 8"), ("sglang", "dp-size 8")])
def test_data_parallel_attention_is_planned_with_its_draft_and_its_command(engine, flag):
    found = plan(**MIXTURE, engine=engine, dp_attention=True, separate_prefill=False)
    choices = [found.best, *found.runners_up]
    assert {(one.dp_attention, one.ep) for one in choices} == {(8, 8)}
    assert {one.draft for one in choices} == {"mtp", None} == {one.draft for one in found.frontier}
    assert all(flag in one.command for one in choices)
    assert "--dp-attention --no-separate-prefill" in command_for(found.question)


@pytest.mark.slow
def test_deepseek_needs_about_as_many_gpus_as_a_published_run_implies(capsys):
    flags = "--target DeepSeek-R1 --gpu B200 --quantization fp4 --engine trtllm --kv-dtype fp8 --rate 100 "
    flags += "--input-tokens 7372 --output-tokens 921 --ttft-ms 3000 --tpot-ms 33 --percentile 50 --json"
    with pytest.raises(SystemExit, match="0"):
        main(["plan", *flags.split()])
    plain = json.loads(capsys.readouterr().out)["without_speculation"]
    assert (
        plain["gpus"] == pytest.approx(68, rel=0.3)
        and plain["dp_attention"] > 1
        and plain["prefill_replicas"]
    )


def test_conversations_that_outgrow_the_cache_lose_hits_and_host_memory_brings_them_back():
    small, large, quick = (plan(**AGENTS | one) for one in ({}, {"cpu_cache_gib": 1000}, {"turn_seconds": 2}))
    assert (
        small.best.metrics.prefix_hit_rate < small.repeated_share - 0.1 and "--cpu-cache-gib" in small.verdict
    )
    for found in (large, quick):
        assert found.best.metrics.prefix_hit_rate == pytest.approx(found.repeated_share, abs=0.03)
        assert found.best.gpus < small.best.gpus
    assert "--kv-offloading-size" in large.best.command and large.best.router == "prefix"


def test_a_drafts_memory_costs_hits(tmp_path):
    header = "target,gpu,tp,method,k,draft,alpha,request_rate,input_tokens,output_tokens,turns,turn_seconds"
    rows = [f"Qwen3-32B,H100,2,{one},1,6000,40,12,30" for one in ("none,0,,", "draft_model,3,Qwen3-4B,0.7")]
    plain, drafting = forecast_of(tmp_path, header, *rows)["simulated_hit_rate"]
    assert plain > drafting + 0.1 > 0.1


def test_a_typed_hit_rate_saves_no_memory_unless_the_prefix_is_shared():
    question = AGENTS | {"turns": None, "prefix_hit_rate": 0.9, "rate": 2, "max_gpus": 2}
    own, shared = (plan(**question, shared_prefix_tokens=one).best.metrics for one in (None, 7200))
    assert own.mean_kv_usage > 4 * shared.mean_kv_usage


def test_a_traces_blocks_are_evicted_and_survive_in_a_saved_scenario(tmp_path):
    rows = [
        {
            "timestamp": 500 * at,
            "input_length": 4096,
            "output_length": 5,
            "hash_ids": [at % 40 * 8 + one for one in range(8)],
        }
        for at in range(400)
    ]
    trace = written(tmp_path, "\n".join(map(json.dumps, rows)), "trace.jsonl")
    options = {
        "target": "Qwen3-8B",
        "gpu": "H100",
        "tp": 1,
        "method": "ar",
        "ttft_ms": 2000,
        "imports": trace,
    }
    saved = save_scenario(Question.of(None, options | {"name": "agents"}))
    roomy, small = (
        plan(saved, kv_cache_tokens=one).best.metrics.prefix_hit_rate for one in (200_000, 80_000)
    )
    assert roomy > 0.89 and small < 0.06
    with pytest.raises(InputError, match="Leave out --shared-prefix-tokens"):
        plan(saved, shared_prefix_tokens=512)


def test_a_row_at_a_rate_has_about_that_rates_price(tmp_path):
    header = "target,gpu,tp,k,input_tokens,output_tokens,request_rate,decode_replicas"
    (price,) = forecast_of(tmp_path, header, "Qwen3-32B,H100,2,0,100,500,20,4")["cost_per_million_tokens"]
    assert price == pytest.approx(8 * 2.7 / (20 * 500 * 3600) * 1e6, rel=0.06)


def test_a_row_with_ranks_has_more_weights_and_more_cache(tmp_path):
    rows = [
        f"DeepSeek-R1,fp4,fp8,B200,trtllm,0,8000,50,{users},8,8,{ranks}"
        for users in (1, 800)
        for ranks in (1, 8, "true")
    ]
    found = forecast_of(tmp_path, f"{DEEPSEEK}", *rows)
    tpot, weights, throughput = (
        found[name].tolist() for name in ("mean_tpot_ms", "weights_gib", "output_throughput")
    )
    assert tpot[0] < tpot[1] == tpot[2] and weights[0] < weights[1] and throughput[3] < throughput[4]


def test_experts_across_a_network_are_slower_than_within_a_rack(tmp_path):
    header = f"{DEEPSEEK},prefill_replicas,prefill_tp"
    rows = [
        f"DeepSeek-R1,fp4,fp8,{gpu},trtllm,0,10,100,{64 * tp},{tp},{tp},{tp},4,8"
        for gpu in ("B200", "GB200")
        for tp in (8, 16)
    ]
    node, network, rack, wider = forecast_of(tmp_path, header, *rows)["mean_tpot_ms"]
    assert network / node > 1.15 * wider / rack


def test_a_row_with_two_pools_is_held_back_by_the_smaller_and_calibrates_the_others(tmp_path):
    header = "target,gpu,tp,k,input_tokens,output_tokens,max_concurrency,"
    header += "decode_replicas,prefill_replicas,prefill_tp"
    rows = [f"Qwen3-8B,H100,1,0,8000,30,64,2,{count},1" for count in (1, 2)]
    one, two = (row for _, row in forecast_of(tmp_path, header, *rows).iterrows())
    assert two["output_throughput"] / one["output_throughput"] == pytest.approx(2, rel=0.05)
    assert one["cost_per_million_tokens"] == pytest.approx(
        3 * 2.7 / 3600 / one["output_throughput"] * 1e6, rel=1e-3
    )
    slower = f"{rows[0]},{one['output_throughput'] / 1.2},{one['mean_tpot_ms'] * 1.2}"
    measured = written(tmp_path, f"{header},output_throughput,mean_tpot_ms\n{slower}", "runs.csv")
    calibrated = forecast_of(tmp_path, header, rows[1], measured=measured).iloc[0]
    assert calibrated["source"] == "calibration"
    assert calibrated["output_throughput"] == pytest.approx(two["output_throughput"] / 1.2, rel=0.05)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("Qwen3-32B,bf16,bf16,H100,vllm,0,100,10,4,4,1,4,0,", "has no experts"),
        ("DeepSeek-R1,fp4,fp8,B200,sglang,0,100,10,4,8,8,3,0,", "should divide tp"),
        (
            "DeepSeek-R1,fp4,fp8,B200,sglang,0,100,10,4,8,8,8,1,1",
            "In the prefill pool: The weights do not fit",
        ),
    ],
)
def test_a_layout_that_cannot_start_is_refused(tmp_path, row, cause):
    with pytest.raises(InputError, match=cause):
        forecast_of(tmp_path, f"{DEEPSEEK},prefill_replicas,prefill_tp", row)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dp_attention": True}, "has no experts"),
        ({"target": "Qwen3-30B-A3B", "dp_attention": True, "tp": 1}, "two or more"),
        ({"separate_prefill": True, "engine": "specbranch", "tp": 1}, "needs vLLM, SGLang or TensorRT-LLM"),
        ({"target": "Qwen3-30B-A3B", "dp_attention": True, "ep": 2}, "leave out --ep"),
        ({"turns": 4, "prefix_hit_rate": 0.5}, "Leave out --prefix-hit-rate"),
        ({"shared_prefix_tokens": 4000}, "include the shared prefix"),
    ],
)
def test_options_that_contradict_each_other_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        plan(**LONG_PROMPTS | options)


def test_suggest_says_that_its_runs_are_of_one_replica():
    with pytest.raises(InputError, match="one replica"):
        suggest(**LONG_PROMPTS, separate_prefill=True)
