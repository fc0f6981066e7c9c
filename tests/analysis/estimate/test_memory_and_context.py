"""What does not fit gets hardware that holds it, or an error that names some; speculation gets no more."""

import re

import pytest

from specbranch.analysis import forecast, plan, predict
from specbranch.analysis.estimate.drafts import DraftFinder
from specbranch.analysis.estimate.resolving import resolve
from specbranch.analysis.estimate.sources import Sources
from specbranch.analysis.prediction.baseline import baseline
from specbranch.analysis.scenario.catalogs import full_name
from specbranch.analysis.scenario.scenario import Scenario
from specbranch.sim import InputError
from tests.samples import written

SMALL = {"target": "Qwen3-8B", "gpu": "H100", "method": "ar"}
PLANNED = SMALL | {"rate": 1, "tpot_ms": 100, "tp": 1}
_HOLDER = re.compile(r"on (\d+) × ([\w-]+)(?: in \d+ nodes)?(?: with --quantization (\w+))?")


def settled(target, drafts=(), drafters=(), **values):
    """The server, the notes by their codes, and the target resolved alone and with each draft."""
    sources, target = Sources(), full_name(target)
    asked = Scenario().changed(**{"target": target, "gpu": "H100", "max_concurrency": 1} | values)
    found = (
        DraftFinder(target, drafts, drafters, {"*": 0.7}, sources, []).found() if drafts or drafters else []
    )
    scenario, notes = baseline(asked, found, sources)
    resolved = [
        resolve(scenario._replace(speculation=one), sources) for one in (scenario.speculation, *found)
    ]
    return scenario.server, {one.code: one for one in notes}, resolved


def test_what_fits_is_left_as_it_is():
    server, notes, _ = settled("Llama-3.3-70B-Instruct", ["Llama-3.2-1B-Instruct"])
    assert (server.tp, server.quantization, list(notes)) == (2, None, ["fewest_gpus"])
    assert server.memory_utilization is None


def test_a_model_too_large_for_a_node_gets_fp8():
    server, notes, _ = settled("Llama-3.1-405B-Instruct")
    assert (server.tp, server.quantization) == (8, "fp8") and "FP8" in notes["changed_to_fit"]


@pytest.mark.parametrize(
    ("target", "given"), [("DeepSeek-R1", {}), ("Llama-3.1-405B-Instruct", {"quantization": "bf16"})]
)
def test_without_fewer_bits_it_gets_two_nodes_and_pays_for_their_network(target, given):
    server, notes, (alone,) = settled(target, **given)
    assert server.tp == 16 and "two nodes" in notes["changed_to_fit"]
    assert "several_nodes" in [one.code for one in alone.costs.caveats]
    one_node = resolve(alone.scenario, Sources(hardware={"H100": {"max_tp": 16}}))
    assert alone.costs.step.target.fixed > one_node.costs.step.target.fixed


def test_a_draft_without_room_gets_more_gpus_for_both():
    server, notes, resolved = settled("Qwen3-32B", ["Qwen3-8B"], ["model", "ngram"])
    assert server.tp == 2 and [one.scenario.server.tp for one in resolved] == [2, 2, 2]
    assert "alone fits on 1 × H100" in notes["changed_to_fit"]


def test_a_draft_that_needs_all_the_memory_gets_no_more_than_the_target_alone():
    _, notes, resolved = settled("Qwen3-32B", ["Qwen3-4B"], tp=1, input_tokens=4000)
    alone, drafted = (one.scenario.server for one in resolved)
    assert alone.memory_utilization == drafted.memory_utilization == 0.98 and "changed_to_fit" in notes
    assert alone.kv_cache_tokens > drafted.kv_cache_tokens


@pytest.mark.parametrize(
    "given",
    [
        {"target": "Llama-3.3-70B-Instruct", "tp": 1},
        {"target": "DeepSeek-R1", "gpu": "RTX-4090"},
        {"target": "Llama-3.3-70B-Instruct", "tp": 2, "input_tokens": 90_000},
        {"target": "Llama-3.3-70B-Instruct", "tp": 2, "max_model_len": 131_072},
    ],
)
def test_all_that_an_error_names_does_hold_it(given):
    with pytest.raises(InputError, match="It would fit") as error:
        settled(**given)
    named = _HOLDER.findall(str(error.value).partition("It would fit")[2])
    assert len(named) >= 3
    for tp, gpu, precision in named:
        _, notes, (alone,) = settled(**given | {"tp": int(tp), "gpu": gpu, "quantization": precision or None})
        assert alone.holds_requests and not notes


def test_a_plan_names_what_would_hold_the_model():
    found = plan(**PLANNED | {"target": "Llama-3.1-405B-Instruct", "tp": None})
    assert found.shortfall.binding == "memory" and "8 × H100 with --quantization fp8" in found.verdict


def test_the_context_that_the_server_must_accept_decides_the_gpus():
    large = {"target": "Llama-3.3-70B-Instruct", "max_model_len": 131_072}
    server, _, (alone,) = settled(**large)
    assert server.tp == 4 and alone.longest_request >= 131_072
    assert plan(**PLANNED | large | {"tp": "2,4"}).best.tp == 4


def forecast_of(tmp_path, measured=None, **cells):
    row = SMALL | {"method": "none", "k": 0, "max_concurrency": 1, "output_tokens": 100} | cells
    table = written(tmp_path, f"{','.join(row)}\n{','.join(map(str, row.values()))}\n", "rows.csv")
    return forecast(measured, table)


@pytest.mark.parametrize(
    ("tokens", "options", "message"),
    [
        (50_000, {}, "Qwen3-8B's context of 40,960 tokens.*longer context"),
        (5000, {"max_model_len": 4096}, "context of 4,096 tokens.*raise --max-model-len"),
        (500, {"max_model_len": 50_000}, "--max-model-len 50,000 is past"),
    ],
)
def test_requests_past_the_context_are_refused_by_every_command(tmp_path, tokens, options, message):
    for ask in (
        lambda: predict(**SMALL, **options, prompt_tokens=tokens),
        lambda: plan(**PLANNED, **options, input_tokens=tokens),
        lambda: forecast_of(tmp_path, **options, input_tokens=tokens),
    ):
        with pytest.raises(InputError, match=message):
            ask()


def test_a_row_whose_cache_cannot_hold_a_request_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"KV cache holds .* It would fit on 4 × H100"):
        forecast_of(tmp_path, target="Llama-3.3-70B-Instruct", tp=2, input_tokens=90_000)


def test_a_measured_run_shows_that_the_context_was_extended(tmp_path):
    runs = (
        "target,gpu,tp,method,k,max_concurrency,input_tokens,output_tokens,output_throughput,mean_tpot_ms,"
        "mean_ttft_ms\nQwen3-8B,H100,1,none,0,1,60000,100,22,10,3500\n"
    )
    assert len(forecast_of(tmp_path, written(tmp_path, runs, "runs.csv"), input_tokens=50_000)) == 1


def test_a_trace_with_a_request_past_the_context_is_refused(tmp_path):
    rows = "".join(f"{at},{50_000 if at == 7 else 100},50\n" for at in range(40))
    trace = written(tmp_path, "arrived_at,num_prefill_tokens,num_decode_tokens\n" + rows, "trace")
    with pytest.raises(InputError, match="1 of the trace's 40 requests, with up to 50,050 tokens"):
        plan(**PLANNED | {"rate": None}, imports=trace)


def test_a_tail_past_the_context_is_told_with_its_share():
    def told(**values):
        _, _, (alone,) = settled("Qwen3-8B", input_tokens=3000, output_tokens=300, **values)
        return alone, [one for one in alone.notes if one.code == "tail_past_context"]

    alone, (note,) = told(max_model_len=6000)
    drawn = alone.traffic.draw(20_000, 0)
    share = (drawn.input_tokens + drawn.output_tokens > 6000).mean()
    assert float(re.search(r"([\d.]+)%", note)[1]) == pytest.approx(100 * share, rel=0.15)
    assert not told()[1] and not told(max_model_len=6000, length_spread=0)[1]


def test_assumed_lengths_fit_a_short_context():
    _, _, (alone,) = settled("Qwen3-8B", max_model_len=512)
    assert alone.scenario.workload.input_tokens + alone.scenario.workload.output_tokens < 512
