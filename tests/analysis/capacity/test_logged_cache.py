"""A server's cache has the size that its memory gives, whatever the server counts as a token."""

import json

import pytest

from specbranch.analysis import forecast, plan, predict, read
from specbranch.analysis.evidence.logged_cache import cache_tokens, unused_caches
from tests.samples import FAULTS, written

WINDOW, STATE, PIPELINE = (FAULTS / name for name in ("cache-window", "cache-state", "pipeline"))
PLAIN = {"tp": 1, "method": "ar", "max_concurrency": 200, "ttft_ms": 8000, "tpot_ms": 100}
GEMMA = PLAIN | {"gpu": "H100", "input_tokens": 1000, "output_tokens": 500}
QWEN = PLAIN | {"gpu": "H200", "input_tokens": 300, "output_tokens": 1500}
LLAMA = GEMMA | {"tp": 2, "max_concurrency": 40, "input_tokens": 2000, "ttft_ms": 10_000}


def test_with_sliding_windows():
    best = plan(**GEMMA, imports=WINDOW).best
    assert (best.kv_cache_tokens, best.gpus) == (44 * 2**30 // 393_216, 2)


def test_the_gpu_follows_from_the_caches_memory():
    found = predict(imports=WINDOW / "server.log", drafter="ngram", alpha=0.3, gamma=3)
    (looked_up,) = (one for one in found.results if one.draft)
    assert found.gpu == "H100" and looked_up.speedup == pytest.approx(1.4, abs=0.1)


def test_with_states():
    best = plan(**QWEN, imports=[STATE / "server.log", STATE / "result.json"]).best
    assert (best.kv_cache_tokens, best.gpus) == (70 * 2**30 // 65_536, 1)


def test_the_metrics_of_a_model_with_states_give_no_size():
    found = plan(**QWEN, imports=[STATE / "metrics.txt", STATE / "result.json"])
    assert found.best.gpus == 1 and found.best.kv_cache_tokens == pytest.approx(1_146_880, rel=0.05)
    assert any("do not tell the cache's size" in note for note in found.notes)


@pytest.mark.parametrize(
    "text",
    [
        "GPU KV cache size: 433,055 tokens",
        'vllm:cache_config_info{block_size="16",num_gpu_blocks="45000"} 1.0',
        "max_total_num_tokens=433055, chunked_prefill_size=8192",
    ],
    ids=["vLLM", "metrics", "SGLang"],
)
def test_tokens_alone_do_not_size_a_hybrid_models_cache(tmp_path, text):
    server = read(written(tmp_path, text)).server
    assert cache_tokens(server, "Qwen3-8B") == server.kv_cache_tokens > 400_000
    assert cache_tokens(server, "gemma-3-12b-it") is None
    assert "cache size is left out" in unused_caches([server], "gemma-3-12b-it")[0]


def test_a_forecast_takes_the_logs_cache_as_a_plan_does(tmp_path):
    rows = "target,k,max_concurrency,input_tokens,output_tokens,kv_cache_tokens,kv_cache_gib\n" + "".join(
        f"google/gemma-3-12b-it,0,200,1000,500,{size}\n" for size in (",", "120149,", ",44", "433055,")
    )
    *same, roomy = forecast(WINDOW, written(tmp_path, rows), gpu="H100")["mean_ttft_ms"]
    assert len(set(same)) == 1 and same[0] > 2 * roomy


def test_the_cache_of_a_pipeline_is_not_that_of_its_first_stage():
    found = plan(**LLAMA, imports=PIPELINE)
    assert found.best.kv_cache_tokens == pytest.approx(25_000, rel=0.1)
    assert any("pipeline parallelism of 2" in note for note in found.notes)
    assert "the runs had pipeline parallelism of 2" in found.best.extrapolations


@pytest.mark.parametrize(("argument", "kind"), [("pp_size", "pipeline"), ("dp_size", "data")])
def test_sglangs_other_parallelism(tmp_path, argument, kind):
    info = {"model_path": "Qwen/Qwen3-8B", "tp_size": 2, argument: 2}
    log = read(written(tmp_path, f"server_args={info}\nmax_total_num_tokens=458752, context_len=4096\n"))
    assert log.server.kv_cache_tokens is None and f"{kind} parallelism of 2" in log.notes[0]
    result = json.loads((PIPELINE / "result.json").read_text())
    found = read(written(tmp_path, json.dumps(result | {"server_info": info})))
    assert found.runs[0].other_parallelism == f"{kind} parallelism of 2" and found.notes == log.notes


def test_each_gpu_may_log_its_own_memory(tmp_path):
    lines = "".join(f"Available KV cache memory: {gib} GiB\n" for gib in (44.12, 43.9))
    assert read(written(tmp_path, lines)).server.kv_cache_gib == 43.9
