import pytest

from specbranch.sim import InputError
from specbranch.sim.costs.model_catalog import catalogued_config
from specbranch.sim.costs.models.quantization import with_precision
from specbranch.sim.costs.models.sizing import architecture_of

DENSE, MIXTURE = catalogued_config("Llama-3.1-8B"), catalogued_config("Qwen3-30B-A3B")
ATTENTION_SHARE = 2 * (4096 + 1024) / (2 * (4096 + 1024) + 3 * 14336)


def quantized(config, **quantization):
    return architecture_of(config | {"quantization_config": quantization})


def groups(targets=("Linear",), **weights):
    return {"config_groups": {"group_0": {"targets": list(targets), "weights": weights}}}


@pytest.mark.parametrize(
    ("quantization", "precision", "bits"),
    [
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, "fp8", 8),
        ({"quant_method": "modelopt", "quant_algo": "W4A8_NVFP4_FP8"}, "fp4", 4.5),
        ({"quant_method": "awq", "bits": 4, "group_size": 128}, "int4", 4.156),
        ({"quant_method": "gptq", "bits": 8, "group_size": -1}, "int8", 8),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "int4", 4.5),
        ({"quant_method": "quark", "global_quant_config": {"weight": {"dtype": "fp4"}}}, "fp4", 4.25),
        (groups(num_bits=4, type="float", group_size=16), "fp4", 4.5),
        (groups(num_bits=4, type="int", group_size=32), "int4", 4.5),
        (groups(num_bits=8, type="float", strategy="channel"), "fp8", 8),
    ],
)
def test_weights_count_with_their_scales(quantization, precision, bits):
    model = quantized(DENSE, **quantization)
    assert (model.dense_precision, 8 * model.dense_bytes) == (precision, pytest.approx(bits, abs=0.002))
    assert model.parameters == architecture_of(DENSE).parameters


@pytest.mark.parametrize(
    ("ignored", "share"),
    [
        ({"ignore": ["lm_head", "re:.*mlp.gate$", "model.visual.blocks.0.attn.qkv", "mtp.layers.0*"]}, 0),
        ({"ignore": ["re:.*self_attn.*"]}, ATTENTION_SHARE),
        ({"modules_to_not_convert": ["self_attn"]}, ATTENTION_SHARE),
        ({"exclude_modules": ["model.layers.*.self_attn*"]}, ATTENTION_SHARE),
        ({"dynamic": {"-:.*attn.*": {}}}, ATTENTION_SHARE),
        ({"ignored_layers": ["model.layers.1"]}, 1 / 32),
        ({"ignore": ["model.language_model.layers.3.mlp.down_proj"]}, (1 - ATTENTION_SHARE) / 96),
    ],
)
def test_ignored_modules_stay_in_16_bits(ignored, share):
    assert quantized(DENSE, quant_method="fp8", **ignored).dense_bytes == pytest.approx(1 + share, abs=1e-4)


@pytest.mark.parametrize(
    "quantization",
    [
        groups(["re:.*experts.*"], num_bits=4, type="float", group_size=16),
        {"quant_algo": "NVFP4", "exclude_modules": ["*self_attn*"]},
        {
            "quant_algo": "MIXED_PRECISION",
            "quantized_layers": {f"model.layers.{n}.mlp.experts": {"quant_algo": "NVFP4"} for n in range(48)},
        },
    ],
)
def test_experts_may_be_all_that_is_quantized(quantization):
    model = quantized(MIXTURE, **quantization)
    assert (model.dense_precision, model.dense_bytes) == ("bf16", 2)
    assert (model.expert_precision, model.expert_bytes) == ("fp4", 4.5 / 8)


@pytest.mark.parametrize(
    "quantization",
    [
        {"quant_method": "modelopt", "quant_algo": None, "kv_cache_quant_algo": "FP8"},
        {"quant_method": "compressed-tensors", "kv_cache_scheme": {"num_bits": 8, "type": "float"}},
    ],
)
def test_the_cache_may_be_all_that_is_quantized(quantization):
    model = quantized(DENSE, **quantization)
    assert (model.kv_dtype, model.dense_bytes) == ("fp8", 2)


@pytest.mark.parametrize(
    ("quantization", "cause"),
    [
        ({"quant_method": "novel"}, "how many bits"),
        ({"quant_method": "fp8", "ignore": ["re:("]}, "faulty pattern"),
        ({"quant_method": "fp8", "ignore": "lm_head"}, "list modules by name"),
        ({"quant_method": "fp8", "expert_dtype": "fp6"}, "expert_dtype"),
        ({"quant_algo": "FP8", "kv_cache_quant_algo": "NVFP4"}, "only 8 or 16 bits"),
        (groups(["NovelExperts"], num_bits=4), "applies to none"),
    ],
)
def test_unknown_quantization_is_refused(quantization, cause):
    with pytest.raises(InputError, match=cause):
        quantized(DENSE, **quantization)


@pytest.mark.parametrize(
    ("name", "chosen", "dense_bits", "expert_bits"),
    [
        ("Qwen3-30B-A3B", "fp8", 8, 8),
        ("Qwen3-30B-A3B", "int4", 4.156, 4.156),
        ("DeepSeek-R1", "fp4", 16, 4.5),
        ("DeepSeek-R1", "bf16", 16, 16),
        ("Llama-3.1-8B", "fp4", 4.5, 16),
        ("gpt-oss-120b", "fp4", 16, 4.25),
        ("gpt-oss-120b", None, 16, 4.25),
        ("Kimi-K2.5", "int4", 16, 4.5),
    ],
)
def test_a_chosen_precision_overrides_the_configs_unless_it_is_the_same(
    name, chosen, dense_bits, expert_bits
):
    model = with_precision(architecture_of(catalogued_config(name)), chosen, None)
    assert (8 * model.dense_bytes, 8 * model.expert_bytes) == pytest.approx(
        (dense_bits, expert_bits), abs=0.002
    )
    assert model.precision == (chosen or "fp4")


def test_a_chosen_cache_type_overrides_the_configs():
    model = quantized(DENSE, quant_algo="FP8", kv_cache_quant_algo="FP8")
    assert [with_precision(model, None, one).kv_dtype for one in (None, "bf16")] == ["fp8", "bf16"]
    with pytest.raises(InputError, match="quantization should be"):
        with_precision(model, "fp6", None)
    with pytest.raises(InputError, match="kv_dtype should be"):
        with_precision(model, None, "fp4")
