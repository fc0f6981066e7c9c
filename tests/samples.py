"""Small files in the formats that `import` reads. Their figures are made up."""

import json
from pathlib import Path

import pytest

# Inputs in the forms that servers, data sets and spreadsheets give them.
SAVED = Path(__file__).parent / "analysis" / "readers" / "files"
# Inputs that were once misread, a folder for each kind.
FAULTS = Path(__file__).parent / "faults"
# Public files that are not part of the project. The tests that need them skip where they are absent.
PUBLIC = Path(__file__).parents[2] / "shared" / "data"
needs_public_data = pytest.mark.skipif(
    not PUBLIC.is_dir(), reason="the public data is not beside the checkout"
)

RESULT = {
    "model_id": "Qwen/Qwen3-32B",
    "request_rate": "inf",
    "max_concurrency": 4,
    "completed": 40,
    "failed": 0,
    "total_input_tokens": 4000,
    "total_output_tokens": 8000,
    "output_throughput": 200.0,
    "mean_ttft_ms": 100.0,
    "mean_tpot_ms": 19.0,
    "spec_decode_acceptance_rate": 72.0,
    "spec_decode_num_drafts": 1000,
    "spec_decode_draft_tokens": 2000,
    "spec_decode_accepted_tokens": 1440,
    "spec_decode_per_position_acceptance_rates": [0.8, 0.64],
}
PRINTED = """Traffic request rate: inf
============ Serving Benchmark Result ============
Successful requests:                     40
Maximum request concurrency:             4
Total input tokens:                      4000
Total generated tokens:                  8000
Output token throughput (tok/s):         200.00
Peak output token throughput (tok/s):    90.00
Mean TTFT (ms):                          100.00
Mean TPOT (ms):                          19.00
Acceptance rate (%):                     72.00
Acceptance length:                       2.44
Drafts:                                  1000
Draft tokens:                            2000
Accepted tokens:                         1440
Per-position acceptance (%):
  Position 0:                            80.00
  Position 1:                            64.00
==================================================
"""
VLLM_LOG = (
    "\x1b[0;36m(APIServer pid=1)\x1b[0;0m INFO non-default args: {'model_tag': 'Qwen/Qwen3-32B', "
    "'tensor_parallel_size': 2, 'speculative_config': {'method': 'draft_model', 'model': 'Qwen/Qwen3-0.6B', "
    "'draft_tensor_parallel_size': 1}}\n"
    "INFO GPU KV cache size: 41,200 tokens\n"
    "INFO SpecDecoding metrics: Mean acceptance length: 3.00, Accepted: 200 tokens, Drafted: 200 tokens, "
    "Per-position acceptance rate: 1.000, 1.000, Avg Draft acceptance rate: 100.0%\n"
    "INFO SpecDecoding metrics: Mean acceptance length: 2.38, Accepted: 1240 tokens, Drafted: 1800 tokens, "
    "Per-position acceptance rate: 0.778, 0.600, Avg Draft acceptance rate: 68.9%\n"
)
PROMETHEUS = "# TYPE vllm:spec_decode_num_drafts_total counter\n" + "".join(
    f'vllm:spec_decode_num_{name}{{engine="{engine}",model_name="Qwen/Qwen3-32B"{labels}}} {share * count}\n'
    for engine, share in ((0, 0.75), (1, 0.25))
    for name, labels, count in (
        ("drafts_total", "", 1000),
        ("drafts_created", "", 1.7e9),
        ("draft_tokens_total", "", 2000),
        ("accepted_tokens_total", "", 1440),
        ("accepted_tokens_per_pos_total", ',position="0"', 800),
        ("accepted_tokens_per_pos_total", ',position="1"', 640),
        ("accepted_tokens_per_pos_created", ',position="1"', 1.7e9),
    )
)
SGLANG_LOG = (
    "[2026-01-02 10:00:00] Decode batch, #running-req: 1, #token: 90, accept len: 2.80, #queue-req: 0\n"
    "[2026-01-02 10:00:01] Decode batch, #running-req: 9, #token: 900, accept len: 2.40, #queue-req: 0\n"
)
LLAMA_CPP_LOG = (
    "draft acceptance rate = 1.00000 (   20 accepted /    20 generated)\n"
    "draft acceptance rate = 0.68889 (  124 accepted /   180 generated)\n"
)
# All tell of γ = 2 and α = 0.8.
STATISTICS = {
    "vLLM result JSON": json.dumps(RESULT),
    "vLLM benchmark output": PRINTED,
    "vLLM server log": VLLM_LOG,
    "Prometheus text": PROMETHEUS,
    "SGLang log": SGLANG_LOG,
    "llama.cpp log": LLAMA_CPP_LOG,
}
# All have three requests in 2.5 s, with 200 input and 20 output tokens on average.
TRACES = {
    "Azure trace": "TIMESTAMP,ContextTokens,GeneratedTokens\r\n2024-03-09 23:59:59.1234567,100,10\r\n"
    "2024-03-10 00:00:00.1234567,200,20\r\n2024-03-10 00:00:01.6234567,300,30",
    "BurstGPT trace": "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
    "5,GPT-4,100,10,110,API log\n6,GPT-4,200,20,220,API log\n7,GPT-4,900,0,900,API "
    "log\n7.5,GPT-4,300,30,330,API log\n",
    "Mooncake trace": "".join(
        json.dumps({"timestamp": ms, "input_length": 100 * n, "output_length": 10 * n, "hash_ids": [0, n]})
        + "\n"
        for n, ms in enumerate((0, 1000, 2500), 1)
    ),
    "Vidur trace": "arrived_at,num_prefill_tokens,num_decode_tokens\n0.0,100,10\n1.0,200,20\n2.5,300,30\n",
}
RUNS = """target,tp,method,draft,k,kv_cache_tokens,max_concurrency,request_rate,requests,total_input_tokens,\
total_output_tokens,output_throughput,mean_ttft_ms,mean_tpot_ms,per_position_pct
Qwen/Qwen3-32B,1,none,,0,60000,1,inf,20,2000,1000,32.5,45.5,30.5,
Qwen/Qwen3-32B,1,none,,0,60000,16,16.0,80,8000,4000,420.25,110.5,33.25,
Qwen/Qwen3-32B,1,draft_model,Qwen/Qwen3-0.6B,2,40000,1,inf,20,2000,1000,64.5,50.5,14.75,80.5 64.25
"""


def written(folder, text, name="file.txt", encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return folder / name
