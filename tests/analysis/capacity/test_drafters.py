"""`plan` with what a target has, and with the server's other settings."""

import shlex

import pytest

from specbranch.analysis import plan
from specbranch.sim import InputError
from tests.analysis.capacity.test_plan import SMALL
from tests.analysis.capacity.test_vllm import flag

ONE = SMALL | {"gamma": 3, "rate": 2}
LARGE = ONE | {"target": "DeepSeek-R1", "gpu": "H200", "tp": 8}
UNPUBLISHED = LARGE | {"target": "DeepSeek-V3"}


def drafters(found):
    return {one.drafter for one in (found.best, *found.runners_up)} - {None}


@pytest.mark.parametrize(
    ("question", "tried"),
    [
        (ONE | {"target": "Llama-3.3-70B", "tp": 4}, {"model", "eagle3", "ngram"}),
        (ONE | {"target": "Qwen3-8B"}, {"model", "eagle3", "dflash", "dspark", "ngram"}),
        (LARGE, {"mtp", "ngram"}),
        (ONE | {"drafter": "eagle3,NGRAM"}, {"eagle3", "ngram"}),
    ],
)
def test_a_plan_tries_what_the_target_has_or_what_is_asked_for(question, tried):
    assert drafters(plan(**question, vllm_only=True)) == tried


def test_a_typical_acceptance_is_named_with_the_one_that_breaks_even():
    found = plan(**UNPUBLISHED, drafter="mtp")
    assert found.best.speculative_config == {"method": "mtp", "num_speculative_tokens": 3}
    assert "a cautious" in found.verdict and "typical_acceptance" in {note.code for note in found.notes}
    length = found.break_even.tokens_per_round

    def gain(tokens):
        alpha = next(a / 100 for a in range(100) if sum((a / 100) ** n for n in range(4)) >= tokens)
        given = plan(**UNPUBLISHED, drafter="mtp", alpha=alpha)
        latencies = {one.method: one.metrics.e2e_ms.mean for one in (given.best, *given.runners_up)}
        return latencies["ar"] / latencies["sps"]

    assert gain(0.85 * length) < 1 < gain(1.15 * length)


def test_a_task_chooses_among_published_acceptance():
    def length(task):
        return plan(
            **ONE | {"target": "Llama-3.1-8B-Instruct"}, drafter="eagle3", task=task
        ).best.metrics.tokens_per_round

    assert length("mtbench") < length("humaneval")
    with pytest.raises(InputError, match=r"kind of traffic from .*chat.*gsm8k"):
        length("poetry")


def test_prefix_caching_saves_gpus():
    long = SMALL | {"method": "ar", "input_tokens": 4000, "rate": 20, "ttft_ms": 3000, "tpot_ms": 80}
    cold, warm = plan(**long).best, plan(**long, prefix_hit_rate=0.8).best
    assert warm.gpus <= cold.gpus / 2
    assert "--enable-prefix-caching" in warm.command


def test_the_command_has_the_precision_and_the_expert_parallelism():
    full = plan(**ONE | {"method": "ar"}).best
    best = plan(**ONE | {"method": "ar"}, quantization="FP8", kv_dtype="fp8").best
    assert (shlex.split(best.command)[2], flag(best, "kv-cache-dtype")) == ("Qwen/Qwen3-32B-FP8", "fp8")
    assert best.weight_gib < 0.55 * full.weight_gib and best.kv_cache_tokens > 4 * full.kv_cache_tokens
    assert "--enable-expert-parallel" in plan(**LARGE | {"method": "ar"}, ep=8).best.command
    found = plan(**ONE | {"method": "ar"}, quantization="int4")
    assert shlex.split(found.best.command)[2].isupper() and any("checkpoint" in note for note in found.notes)
    with pytest.raises(InputError, match="no experts"):
        plan(**ONE, ep=2)


def test_another_engine_gets_its_own_costs_and_command():
    ours, theirs = plan(**ONE).best, plan(**ONE, engine="sglang").best
    assert (theirs.runs_in, theirs.speculative_config) == ("SGLang", None) and theirs.command.startswith(
        "sglang"
    )
    assert theirs.metrics.tpot_ms.mean != ours.metrics.tpot_ms.mean


def test_the_search_moves_a_parallel_methods_other_settings():
    found = plan(**SMALL | {"method": "hedged", "gamma": 6, "tpot_ms": 25, "alpha": 0.85})
    assert found.best.method == "hedged" and found.best.settings != "γ=6, lanes=4, restart=0, ε=0.05"
