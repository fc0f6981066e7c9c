"""What a family's code does that its config does not say. A family is a `model_type`."""

import json
from functools import cache
from typing import Any

from ....data import SHIPPED


def _families(names: str) -> frozenset[str]:
    return frozenset(names.split())


# Those whose parameters and caches the tests compare with transformers' own models.
CHECKED = _families(
    """
    afmoe apertus arcee bailing_hybrid bamba bloom cohere cohere2 cohere2_moe deepseek_v2 deepseek_v3
    deepseek_v32 deepseek_v4 dots1 ernie4_5 ernie4_5_moe exaone4 exaone_moe falcon falcon_h1 falcon_mamba
    gemma gemma2 gemma3_text gemma4_text glm glm4 glm4_moe glm4_moe_lite glm_moe_dsa gpt2 gpt_bigcode
    gpt_neox gpt_oss gptj granite granitemoe granitemoehybrid hunyuan_v1_dense hunyuan_v1_moe hy_v3 jamba
    kimi_linear laguna lfm2 lfm2_moe llama llama4_text longcat_flash mamba mamba2 mimo_v2_flash minicpm3
    minimax minimax_m2 minimax_m3_vl_text ministral ministral3 mistral mixtral nemotron nemotron_h olmo
    olmo2 olmo3 olmo_hybrid olmoe opt phi phi3 phimoe qwen2 qwen2_moe qwen3 qwen3_5_moe_text qwen3_5_text
    qwen3_moe qwen3_next qwen4_exp_text qwen4_moe_text qwen4_text sarvam_moe seed_oss smollm3 solar_open
    stablelm starcoder2
    """
)
# Published under a name of their own, with the code of a checked family.
SAME_CODE = {
    "apertus1p5_text": "apertus",
    "deepseek_ref": "deepseek_v4",
    "gemma4_unified_text": "gemma4_text",
    "kimi_k2": "deepseek_v3",
    "minimax_text_01": "minimax",
    "minimax_m1": "minimax",
    "qwen3_vl_moe_text": "qwen3_moe",
    "qwen3_vl_text": "qwen3",
}
_OWN_DEFAULTS = {"gemma4_unified_text": {"hidden_size_per_layer_input": 0}}

_QWEN_HYBRIDS = _families("qwen3_5_moe_text qwen3_5_text qwen3_next qwen4_exp_text qwen4_moe_text qwen4_text")
# Two matrices in each MLP. The others have a gate as well.
UNGATED = _families(
    """
    apertus arcee biogpt bloom codegen falcon gpt2 gpt_bigcode gpt_neo gpt_neox gptj jais2 mpt
    nanochat nemotron nemotron_h opt persimmon phi starcoder2
    """
)
# A gate on attention's output, as large as the queries.
GATED_ATTENTION = _families("afmoe") | _QWEN_HYBRIDS
LEARNED_POSITIONS = _families("gpt2 gpt_bigcode opt")
# Each layer is one state-space block, with no MLP.
PURE_STATE_SPACE = _families("falcon_mamba mamba mamba2")
FIRST_MAMBA = _families("falcon_mamba jamba mamba")
# Without `layer_types`, every so-manyth layer has full attention, and the others a window or a state.
WINDOW_PERIODS = {
    "afmoe": 4,
    "cohere2": 4,
    "cohere2_moe": 4,
    "exaone4": 4,
    "exaone_moe": 4,
    "gemma2": 2,
    "gemma3_text": 6,
    "gemma3n_text": 5,
    "gemma4_text": 6,
    "gpt_oss": 2,
    "olmo3": 4,
}
STATE_PERIODS = dict.fromkeys(("olmo_hybrid", *_QWEN_HYBRIDS), 4)
# Their first layer has no experts, unless the config says otherwise.
FIRST_LAYER_DENSE = _families("glm4_moe_lite hy_v3 kimi_linear laguna mimo_v2_flash")


def defaults(family: str) -> dict[str, Any]:
    """The values that transformers gives to the fields that a config leaves out."""
    return _shipped()["defaults"].get(SAME_CODE.get(family, family), {}) | _OWN_DEFAULTS.get(family, {})


def text_family(wrapper: str) -> str:
    """The family of a multimodal model's decoder."""
    return _shipped()["decoders"].get(wrapper, wrapper)


@cache
def _shipped() -> dict[str, Any]:
    return json.loads((SHIPPED / "catalog" / "families.json").read_bytes())
