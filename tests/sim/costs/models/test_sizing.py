import subprocess
import sys

import pytest

from specbranch.sim import InputError
from specbranch.sim.acceptance.recorded import UNLIMITED
from specbranch.sim.costs.model_catalog import catalogued_config
from specbranch.sim.costs.models.sizing import architecture_of

LLAMA = catalogued_config("Llama-3.1-8B")
UNKNOWN = LLAMA | {"model_type": "novel"}


def sized(name):
    return architecture_of(catalogued_config(name))


def test_sizing_needs_neither_torch_nor_transformers():
    code = "import sys, specbranch.sim.costs.models.heads\n"
    code += "assert not {'torch', 'transformers'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("name", "kib", "has_state", "window"),
    [("Qwen3.5-27B", 64, True, 0), ("Qwen3-Next-80B-A3B", 24, True, 0), ("gpt-oss-120b", 36, False, 128)],
)
def test_only_layers_that_keep_every_token_count_for_each_token(name, kib, has_state, window):
    model = sized(name)
    assert (2 * model.kv_values, model.state_bytes > 0, model.window) == (kib * 1024, has_state, window)


def test_blocks_and_layers_are_counted_by_kind():
    model = sized("NVIDIA-Nemotron-3-Nano-30B-A3B-BF16")
    assert (model.layers, model.blocks, model.state_layers, model.expert_layers) == (52, 52, 23, 23)
    model = sized("DeepSeek-R1")
    assert (model.blocks, model.latent_layers, model.expert_layers, model.experts) == (122, 61, 58, 256)
    assert (model.kv_heads, model.mtp_layers, model.expert_share) == (1, 1, 8 / 256)


def test_attention_reads_its_cache_and_multiplies_twice_for_each_head():
    model = architecture_of(LLAMA)
    assert model.read_values == model.kv_values == 32 * 2 * 8 * 128
    assert (model.pair_flops, model.prompt_flops_share) == (32 * 4 * 32 * 128, 1)
    latent = sized("DeepSeek-R1")
    assert latent.pair_flops == 61 * 2 * 128 * (576 + 512)
    assert latent.pair_flops * latent.prompt_flops_share == pytest.approx(61 * 2 * 128 * (192 + 128))


def test_sparse_attention_keeps_every_token_and_reads_an_index_of_them():
    model = sized("GLM-5")
    assert (model.kv_values, model.window_values) == (78 * (576 + 128), 0)
    assert (model.read_values, model.window_read_values, model.window) == (78 * 128, 78 * 576, 2048)


def test_layers_that_borrow_a_cache_read_it_and_keep_none():
    alone, sharing = (
        architecture_of({"model_type": "gemma4_text", "num_kv_shared_layers": n}) for n in (0, 12)
    )
    assert sharing.kv_values == pytest.approx(alone.kv_values * 3 / 5)
    assert sharing.read_values == alone.read_values


def test_a_window_that_no_request_can_fill_is_none():
    config = LLAMA | {"model_type": "mistral"}
    assert architecture_of(config | {"sliding_window": 262144}).kv_values == architecture_of(LLAMA).kv_values
    assert architecture_of(config | {"sliding_window": 4096}).kv_values == 0


def test_a_vision_tower_takes_memory_and_is_no_part_of_the_decoder():
    config = catalogued_config("gemma-3-27b-it")
    model, text = architecture_of(config), architecture_of(config["text_config"])
    assert model.parameters == text.parameters
    assert model.stored_bytes - text.stored_bytes == pytest.approx(2 * 417e6, rel=0.02)
    vague = architecture_of(config | {"vision_config": {"model_type": "siglip"}})
    assert "vision_config gives no sizes" in vague.simplifications[0]


def test_a_wrapper_gives_its_decoder_the_family():
    config = {"model_type": "gemma3", "text_config": {"num_hidden_layers": 12}}
    model = architecture_of(config)
    assert (model.kv_values, model.window) == (2 * 2 * 4 * 256, 4096)


@pytest.mark.parametrize(
    ("changes", "limit"),
    [
        ({"max_position_embeddings": None}, UNLIMITED),
        ({"rope_scaling": {"type": "linear", "factor": 2.0}}, 262144),
        ({"rope_parameters": {"rope_type": "llama3", "factor": 8.0}}, 131072),
        ({"model_type": "gemma3_text", "rope_scaling": {"type": "linear", "factor": 8.0}}, 131072),
    ],
)
def test_the_context_limit_is_vllms(changes, limit):
    assert architecture_of(LLAMA | changes).context_limit == limit


def test_what_is_not_checked_or_not_stated_is_flagged():
    assert architecture_of(LLAMA).simplifications == ()
    (unchecked,) = architecture_of(UNKNOWN).simplifications
    assert (unchecked.code, unchecked.severity) == ("family_not_checked", "warning") and "novel" in unchecked
    assert "leaves out hidden_size" in architecture_of({"model_type": "llama"}).simplifications[0]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (UNKNOWN | {"expert_count": 64}, "experts .* expert_count"),
        (LLAMA | {"ffn_config": {"moe_num_experts": 16}}, "experts .* ffn_config"),
        (UNKNOWN | {"ssm_cfg": {"d_state": 16}}, "state layers .* ssm_cfg"),
        (UNKNOWN | {"layer_types": ["mamba"] * 32}, "state-space layers"),
        (UNKNOWN | {"layer_types": ["indexed_attention"] * 32}, "sparse attention"),
        (LLAMA | {"layer_types": ["novel"] * 32}, "type 'novel'"),
        (LLAMA | {"layer_types": ["full_attention"]}, "lists 1 layers, but it has 32"),
        (LLAMA | {"num_experts": 4, "num_experts_per_tok": 8}, "8 experts, but has only 4"),
        (LLAMA | {"num_experts": 4}, "num_experts_per_tok"),
        (LLAMA | {"hidden_size": "4096"}, "hidden_size should be a positive whole number"),
        (LLAMA | {"num_hidden_layers": 10**8}, "at most"),
        (LLAMA | {"is_encoder_decoder": True}, "encoder-decoder"),
        (LLAMA | {"block_configs": [{}]}, "block_configs"),
        (LLAMA | {"cross_attention_layers": [3]}, "cross-attention"),
        ({"model_type": "bert", "hidden_size": 768}, "encoder"),
        ({"model_type": "novel"}, "num_hidden_layers"),
    ],
)
def test_what_is_not_understood_is_refused_with_the_cause(config, cause):
    with pytest.raises(InputError, match=cause):
        architecture_of(config)


def spoiled(config):
    for name, value in config.items():
        for junk in (None, -1, "x", [], [[1]], {"a": 1}, 1.5, True):
            yield config | {name: junk}
        if isinstance(value, dict):
            yield from (config | {name: one} for one in spoiled(value))


@pytest.mark.parametrize(
    "name", ["Qwen3.5-0.8B", "gpt-oss-20b", "DeepSeek-V4-Flash", "Qwen3-4B-DFlash-b16", "Kimi-K2.5"]
)
def test_a_value_of_the_wrong_kind_never_crashes(name):
    config, refused = catalogued_config(name), 0
    shallow = {"num_hidden_layers": 4}
    config = config | (
        {"text_config": config["text_config"] | shallow} if "text_config" in config else shallow
    )
    for one in spoiled(config):
        try:
            architecture_of(one)
        except InputError:
            refused += 1
    assert refused > 20
