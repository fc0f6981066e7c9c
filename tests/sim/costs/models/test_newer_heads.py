"""DSpark, Gemma's assistant, and weights that grow as they are loaded."""

import json

import pytest

from specbranch.sim.costs.model_catalog import catalogued_config
from specbranch.sim.costs.models import heads
from specbranch.sim.costs.models.quantization import with_precision
from specbranch.sim.costs.models.sizing import architecture_of
from specbranch.sim.costs.placement import Placement, cache_gib, memory, weights_gib
from tests.samples import FAULTS

DSPARK = json.loads((FAULTS / "block-length/head/config.json").read_text())
ASSISTANT = json.loads((FAULTS / "assistant/head/config.json").read_text())


def sized(name):
    return architecture_of(catalogued_config(name))


@pytest.mark.parametrize(
    ("changes", "longest"),
    [
        ({}, 7),
        ({"architectures": ["DFlashDraftModel"]}, 6),
        ({"architectures": ["DFlashDraftModel"], "sample_from_anchor": True}, 7),
        (
            {"architectures": ["DFlashDraftModel"], "block_size": None, "dflash_config": {"block_size": 16}},
            15,
        ),
        ({"speculators_model_type": "dspark"}, 6),
        ({"block_size": None}, None),
    ],
)
def test_a_config_tells_the_longest_draft(changes, longest):
    assert architecture_of(DSPARK | changes).longest_draft == longest


def test_dspark_is_dflash_with_two_narrow_tables():
    dspark, dflash = architecture_of(DSPARK), sized("Qwen3-8B-DFlash-b16")
    assert dspark.parameters == dflash.parameters + 2 * 256 * 151_936
    assert heads.dspark_head(sized("Qwen3-8B")).parameters == dspark.parameters


def test_an_assistant_reads_the_targets_cache_and_keeps_none():
    head = architecture_of(ASSISTANT)
    assert head.reads_target_states and head.kv_values == head.window_values == 0
    assert (head.read_values, head.window_read_values) == (2 * 4 * 512, 3 * 2 * 16 * 256)
    attention, mlps = 2 * 1024 * 32 * (3 * 256 + 512), 4 * 3 * 1024 * 8192
    assert head.parameters == pytest.approx(attention + mlps + 3 * 4096 * 1024 + 1024 * 262_144, rel=1e-4)


def test_an_assistant_with_clusters_stores_its_whole_head_and_scores_a_part():
    whole, clustered = (
        architecture_of(ASSISTANT),
        architecture_of(ASSISTANT | {"use_ordered_embeddings": True}),
    )
    assert clustered.stored_bytes == whole.stored_bytes
    assert clustered.head_parameters == 1024 * (2048 + 32 * 128)


@pytest.mark.parametrize("name", ["gemma-4-12B-it", "gemma-4-26B-A4B-it", "gemma-4-31B-it"])
def test_a_typical_assistant_is_as_large_as_the_real_one(name):
    typical, real = heads.assistant_head(sized(name)), sized(f"{name}-assistant")
    assert (typical.parameters, typical.read_values) == (real.parameters, real.read_values)


@pytest.mark.parametrize(
    ("name", "tp", "least", "most"),  # GiB on each GPU, as vLLM has logged them
    [("gpt-oss-120b", 1, 64.4, 66.0), ("gpt-oss-120b", 4, 17.0, 17.3), ("gpt-oss-20b", 1, 13.6, 13.8)],
)
def test_mxfp4_experts_are_padded_as_they_are_loaded(name, tp, least, most):
    placement = Placement(sized(name), tp)
    found = memory(placement, 72)
    assert least <= found.weight_gib / tp <= most
    assert weights_gib(placement) + cache_gib(placement, found.kv_cache_tokens) == pytest.approx(
        72, abs=0.001
    )


def test_whole_experts_are_padded_less_and_other_formats_not_at_all():
    model = sized("gpt-oss-120b")
    assert memory(Placement(model, 4, ep=4), 72).weight_gib == memory(Placement(model, 1), 72).weight_gib
    for other in (with_precision(model, "fp8", None), sized("Qwen3-30B-A3B"), sized("DeepSeek-V4-Flash")):
        assert other.loaded_bytes(8) == other.stored_bytes
