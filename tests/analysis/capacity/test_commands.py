"""Commands leave out what would keep an engine from starting. benchmarks/launch_check.sh asks the engines."""

import json
import shlex

import pytest

from specbranch.analysis import plan, predict
from tests.analysis.capacity.test_vllm import flag

LLAMA = {"target": "Llama-3.1-8B-Instruct", "gpu": "H100", "method": "sps", "gamma": 3}
HYBRID = {"target": "Qwen3.5-27B", "gpu": "H100", "tp": 1, "method": "ar"}


@pytest.mark.parametrize(
    ("engine", "share", "context"),
    [
        ("vllm", "gpu-memory-utilization", "max-model-len"),
        ("sglang", "mem-fraction-static", "context-length"),
    ],
)
def test_memory_and_context_are_pinned_only_where_they_were_given(engine, share, context):
    left = predict(**LLAMA, engine=engine).command
    assert f"--{share}" not in left and f"--{context}" not in left
    given = predict(**LLAMA, engine=engine, memory_utilization=0.8, max_model_len=8192)
    assert 0.75 < float(flag(given, share)) <= 0.8 and flag(given, context) == "8192"


def test_the_batch_limit_follows_the_load():
    limits = [flag(predict(**LLAMA, drafter="eagle3", concurrency=one), "max-num-seqs") for one in (1, 50)]
    assert limits == ["32", "256"]


def test_a_model_with_states_gets_no_more_sequences_than_it_has_blocks():
    # 18.7 GiB of cache ÷ a block of 784 tokens × 65,536 bytes.
    assert 64 < int(flag(plan(**HYBRID, rate=8, tpot_ms=500).best, "max-num-seqs")) <= 390
    asked = predict(**HYBRID, max_batch=1024)
    assert int(flag(asked, "max-num-seqs")) <= 390 and "batch_lowered" in {one.code for one in asked.caveats}


def test_sglang_may_load_a_head_with_a_short_context_and_another_dtype():
    found = predict(**LLAMA, engine="sglang", drafter="eagle3")
    assert shlex.split(found.command)[:2] == ["SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN=1", "sglang"]
    assert flag(found, "dtype") == "bfloat16"


def test_without_a_ready_checkpoint_the_engine_quantizes_only_the_target():
    asked = LLAMA | {"target": "Qwen2.5-7B-Instruct", "quantization": "fp8", "drafter": "eagle3"}
    assert flag(predict(**asked), "quantization") == "fp8_per_tensor"
    assert flag(predict(**asked, engine="sglang"), "speculative-draft-model-quantization") == "unquant"


def test_look_up_is_simulated_as_its_command_runs():
    asked = LLAMA | {"drafter": "ngram", "alpha": 0.2, "concurrency": 256, "gamma": 7}
    padded, older = (predict(**asked, async_scheduling=one).leader for one in (True, False))
    assert padded.speedup < 0.8 * older.speedup
    config = json.loads(flag(predict(**LLAMA, drafter="ngram", alpha=0.6), "speculative-config"))
    assert (config["prompt_lookup_min"], config["prompt_lookup_max"]) == (2, 4)
