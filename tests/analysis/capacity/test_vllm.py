"""What a plan calls deployable, vLLM would start."""

import json
import shlex

import pytest

from specbranch.analysis import plan
from specbranch.sim import InputError
from specbranch.sim.costs.model_catalog import catalogued_config
from tests.analysis.capacity.test_plan import SMALL
from tests.samples import written

PLAIN = SMALL | {"method": "ar"}


def flag(choice, name):
    words = shlex.split(choice.command)
    return words[words.index(f"--{name}") + 1]


def changed(folder, model, name="config.json", **fields):
    return str(written(folder, json.dumps(catalogued_config(model) | fields), name))


def test_a_draft_with_another_tokenizer_is_refused():
    with pytest.raises(InputError, match="vocabulary of 128,256"):
        plan(**SMALL, draft="Llama-3.2-1B")


def test_a_draft_whose_table_is_padded_otherwise_is_not_offered_for_vllm(tmp_path):
    found = plan(**SMALL, draft=changed(tmp_path, "Qwen3-0.6B", vocab_size=152_064), alpha=0.9)
    assert found.best_in_vllm.method == "ar"
    assert any(note.code == "padded_vocabulary" for note in found.notes)


def test_tensor_parallelism_divides_the_targets_heads():
    with pytest.raises(InputError, match=r"cannot run at tp = 3.*Choose --tp from 1, 2, 4, 8"):
        plan(**SMALL | {"tp": 3})


def test_tensor_parallelism_divides_the_heads_of_a_draft_on_the_same_gpus(tmp_path):
    draft = changed(tmp_path, "Qwen3-0.6B", num_attention_heads=14, num_key_value_heads=2)
    assert plan(**SMALL | {"tp": 2}, draft=draft, vllm_only=True).speculation_evaluated
    found = plan(**SMALL | {"tp": 4}, draft=draft, vllm_only=True)
    assert not found.speculation_evaluated and any("14 heads" in note for note in found.notes)


def test_there_are_never_more_sequences_than_tokens_in_a_step():
    with pytest.raises(InputError, match="more sequences"):
        plan(**PLAIN, max_batch=512, max_step_tokens=256)
    assert flag(plan(**PLAIN, max_step_tokens=128).best, "max-num-seqs") == "128"


@pytest.mark.parametrize(("gpu", "limits"), [("H100", ("1024", "8192")), ("A100", ("256", "2048"))])
def test_the_command_of_a_busy_server_has_vllms_limits_for_that_gpu(gpu, limits):
    best = plan(**PLAIN | {"gpu": gpu, "tp": 2, "rate": 100}, separate_prefill=False).best
    assert (flag(best, "max-num-seqs"), flag(best, "max-num-batched-tokens")) == limits
    assert best.command.endswith(" --async-scheduling") and "gpu-memory-utilization" not in best.command
    assert plan(**PLAIN | {"gpu": gpu, "tp": 2}, async_scheduling=False).best.command.endswith(
        "--no-async-scheduling"
    )


def test_a_config_file_is_never_given_as_the_model(tmp_path):
    found = plan(**PLAIN | {"target": changed(tmp_path, "Qwen3-32B")})
    assert shlex.split(found.best.command)[2] == str(tmp_path)
    assert any("has no weights" in note for note in found.notes)
    found = plan(**PLAIN | {"target": changed(tmp_path, "Qwen3-32B", "other.json")})
    assert ".json" not in found.best.command and any("only a config" in note for note in found.notes)


def test_vllm_fits_the_context_to_a_cache_that_cannot_hold_all_of_it():
    # The published runs of this pair on two H100s report a cache of 14,864 tokens.
    options = {"target": "Llama-3.3-70B", "draft": "Llama-3.2-1B", "tp": 2, "rate": 1, "tpot_ms": 25}
    best = plan(**SMALL | options, alpha=0.8, vllm_only=True).best
    assert best.method == "sps" and flag(best, "max-model-len") == "auto"


def test_a_base_model_and_its_instruct_version_keep_their_names():
    for name in ("meta-llama/Llama-3.1-8B", "meta-llama/Llama-3.1-8B-Instruct"):
        assert shlex.split(plan(**PLAIN | {"target": name}).best.command)[2] == name
    found = plan(**PLAIN | {"target": "Llama-3.3-70B", "tp": 4})
    assert any("taken to mean meta-llama/Llama-3.3-70B-Instruct" in note for note in found.notes)
