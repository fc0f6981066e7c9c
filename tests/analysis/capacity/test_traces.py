import json

import numpy as np
import pytest

from benchmarks.agent_trace import agent_requests
from benchmarks.trace_plans import strains_again
from specbranch.analysis import plan, read
from specbranch.analysis.capacity import load
from specbranch.analysis.readers import block_hashes, request_logs
from tests.samples import PUBLIC, written

ONE_KIND = {"target": "Qwen3-8B", "gpu": "H100", "tp": 1, "method": "ar", "tpot_ms": 100}
LONG_CONTEXT = {"target": "Llama-3.1-8B-Instruct"}
MOONCAKE = PUBLIC / "traces" / "mooncake_conversation_first2000.jsonl"


def vidur(folder, arrivals, inputs, answer=8):
    rows = "".join(f"{at},{tokens},{answer}\n" for at, tokens in zip(arrivals, inputs, strict=True))
    return written(folder, f"arrived_at,num_prefill_tokens,num_decode_tokens\n{rows}", "trace.csv")


def agents(folder, start=0):
    return written(folder, "\n".join(map(json.dumps, agent_requests(30, start, 400))), f"from{start}.jsonl")


@pytest.mark.parametrize("dropped", [0, 1])
def test_long_prompts_count_wherever_they_stand(tmp_path, dropped):
    # One in 50 takes over a second to read, and each has an odd place, which a stride of 2 would skip.
    inputs = np.where(np.arange(1000) % 50 == 1, 35_000, 2000)
    trace = vidur(tmp_path, np.arange(1000)[dropped:] / 100, inputs[dropped:])
    found = plan(**ONE_KIND, ttft_ms=800, imports=trace, separate_prefill=False)
    assert not found.feasible and found.shortfall.binding == "ttft"
    assert "no margin" not in found.verdict
    nearest = found.shortfall.nearest
    assert nearest.replicas > 8 and nearest.metrics.requests == 1000 - dropped


def test_an_excerpt_does_not_decide_that_nothing_meets_the_objective(tmp_path, monkeypatch):
    monkeypatch.setattr(load, "_EXCERPT", 200)
    # The long prompts are 0.6% of the trace, but all lie in its busiest stretch, which every excerpt has.
    inputs = np.where((np.arange(2000) >= 1000) & (np.arange(2000) < 1012), 35_000, 500)
    best = plan(**ONE_KIND, ttft_ms=800, imports=vidur(tmp_path, 4 * np.arange(2000), inputs)).best
    assert (best.replicas, best.metrics.requests) == (1, 2000)


def test_an_excerpt_has_busy_and_quiet_stretches(tmp_path):
    arrivals = np.cumsum(np.where(np.arange(4000) < 2000, 1.0, 0.1))
    traffic = read(vidur(tmp_path, arrivals, np.full(4000, 100))).traffic
    excerpt = traffic.excerpt(400)
    assert len(excerpt) == 400 and excerpt.rate == pytest.approx(traffic.rate, rel=0.05)


def test_less_traffic_needs_what_a_plan_for_it_does(tmp_path):
    rng = np.random.default_rng(0)
    trace = vidur(tmp_path, rng.exponential(1, 1500).cumsum(), rng.lognormal(8, 0.8, 1500).astype(int) + 1)
    question = ONE_KIND | {"ttft_ms": 900, "imports": trace, "separate_prefill": False}
    found = plan(**question, rate=150)
    changed = {one.change: one.cheapest.gpus for one in found.sensitivity}
    assert 8 < changed["traffic -10%"] < found.best.gpus < changed["traffic +10%"]
    for change, rate in (("traffic -10%", 135), ("traffic +10%", 165)):
        assert changed[change] == plan(**question, rate=rate).best.gpus


def test_a_short_trace_at_a_high_rate_needs_what_steady_traffic_does(tmp_path):
    question = ONE_KIND | {"ttft_ms": 2000, "rate": 200}
    short = plan(**question, imports=vidur(tmp_path, range(10), [1000] * 10))
    steady = plan(**question, input_tokens=1000, output_tokens=8, length_spread=0)
    assert steady.best.gpus > 3 and abs(short.best.gpus - steady.best.gpus) <= 1


def test_a_capture_prefills_what_the_running_server_did(tmp_path):
    captured, longer = (read(agents(tmp_path, start)).traffic for start in (0, -600))
    first = slice(len(longer) - len(captured), len(longer) - len(captured) + 40)
    ours, true = (one.input_tokens - one.prefix_tokens[0] for one in (captured, longer))
    assert captured.input_tokens[:40].mean() > 10 * true[first].mean()
    assert ours[:40].mean() == pytest.approx(true[first].mean(), rel=0.3)


def test_prompts_that_never_repeat_are_not_warmed(tmp_path):
    rows = (
        {"timestamp": 2000 * n, "input_length": 2048, "output_length": 9, "hash_ids": [0, n + 1, 1, 2]}
        for n in range(300)
    )
    cached = read(written(tmp_path, "\n".join(map(json.dumps, rows)))).traffic.prefix_tokens[0]
    assert set(cached) == {512}


def test_the_start_of_a_capture_does_not_size_the_fleet(tmp_path, monkeypatch):
    question = ONE_KIND | LONG_CONTEXT | {"ttft_ms": 500, "rate": 30, "imports": agents(tmp_path)}
    warm = plan(**question)
    assert any("start of the trace" in note for note in warm.notes)

    def plan_with(shares):
        monkeypatch.setattr(request_logs, "prefix_shares", lambda arrivals, *_: shares[-len(arrivals) :])
        return plan(**question)

    with monkeypatch.context() as cold:
        cold.setattr(block_hashes, "_FEWEST_SETTLED", 10**6)
        assert not plan(**question).feasible
    true = read(agents(tmp_path, -600)).traffic.prefix_shares
    assert abs(warm.best.gpus - plan_with(true).best.gpus) <= 1


@pytest.mark.slow
@pytest.mark.skipif(not MOONCAKE.exists(), reason="needs the public trace")
@pytest.mark.parametrize("dropped", [0, 1])
def test_mooncake(tmp_path, dropped):
    trace = written(tmp_path, "".join(MOONCAKE.read_text().splitlines(keepends=True)[dropped:]))
    question = LONG_CONTEXT | {"gpu": "H100", "tp": 1, "vllm_only": True, "imports": trace}
    assert not plan(**question, drafter="ngram", ttft_ms=4500, tpot_ms=40).feasible
    # Here one run of 5 replicas passes by the luck of its draws.
    found = plan(**question, rate=5, ttft_ms=19_000, tpot_ms=30, percentile=95)
    assert max(strains_again(found, found.best)) <= 1


@pytest.mark.parametrize(("stray", "line"), [(0, 2), (1e6, 402)])
def test_a_stray_request_does_not_change_a_plan(tmp_path, stray, line):
    arrivals = 3000 + np.random.default_rng(0).exponential(0.25, 400).cumsum()
    clean, found = (
        plan(**ONE_KIND, ttft_ms=300, rate=60, imports=vidur(tmp_path, one, np.full(len(one), 2000)))
        for one in (arrivals, np.sort([*arrivals, stray]))
    )
    assert 1 < clean.best.gpus == pytest.approx(found.best.gpus, abs=1)
    assert found.best.metrics.requests % 401 == 0
    assert any(f"in line {line} lies" in note for note in found.notes)
    assert not any("pause" in note for note in clean.notes)


def test_a_pause_in_the_middle_stays_and_is_named(tmp_path):
    trace = vidur(tmp_path, np.r_[0:100, 900:1000], np.full(200, 100))
    assert read(trace).duration_s == 999
    assert any("One pause takes 80%" in note for note in plan(**ONE_KIND, rate=1, imports=trace).notes)
