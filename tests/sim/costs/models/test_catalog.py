import csv

import pytest

from specbranch.engine.loading.sources import ModelSource
from specbranch.sim import InputError
from specbranch.sim.costs.model_catalog import (
    catalogued_config,
    catalogued_models,
    catalogued_name,
    fp8_checkpoint,
    heads_of,
    loads_in,
    needs_remote_code,
    smaller_siblings,
    unquantized_name,
)
from specbranch.sim.costs.models.sizing import architecture_of
from tests.samples import PUBLIC, needs_public_data

# Billions of parameters in all, and active ones where the model's card counts them as we do.
PUBLISHED = {
    "Llama-2-7b-hf": (6.74, None),
    "Llama-2-13b-hf": (13.0, None),
    "Llama-2-70b-hf": (69.0, None),
    "TinyLlama-1.1B-Chat-v1.0": (1.1, None),
    "Llama-3.1-405B": (405.9, None),
    "Llama-4-Scout-17B-16E": (109, 17),
    "Llama-4-Maverick-17B-128E": (400, 17),
    "Qwen2.5-0.5B": (0.494, None),
    "Qwen2.5-72B": (72.7, None),
    "Qwen3-30B-A3B": (30.5, 3.3),
    "Qwen3-235B-A22B": (235, 22),
    "Qwen3-Coder-480B-A35B": (480, 35),
    "Qwen3-Next-80B-A3B": (80, None),
    "Qwen3.5-4B": (4.2, None),
    "Qwen3.5-27B": (27, None),
    "Qwen3.5-122B-A10B": (122, 10),
    "Qwen3.5-397B-A17B": (397, 17),
    "DeepSeek-R1-0528": (671, 37),
    "DeepSeek-V4-Pro": (1600, 49),
    "DeepSeek-V4-Flash": (284, None),
    "GLM-5": (744, 40),
    "MiniMax-M2.5": (229, None),
    "MiniMax-M3": (428, None),
    "Kimi-K2.5": (1026, 32),
    "Kimi-K3": (2780, 104),
    "Ling-flash-2.0": (103, 6.1),
    "gpt-oss-120b": (116.8, None),
    "gpt-oss-20b": (20.9, None),
    "gemma-3-1b-it": (1.0, None),
    "gemma-3-27b-it": (27.0, None),
    "gemma-4-12B-it": (11.9, None),
    "gemma-4-26B-A4B-it": (25.2, 3.8),
    "gemma-4-31B-it": (30.7, None),
    "Qwen3.6-27B": (27, None),
    "Hy3": (295, 21),
    "NVIDIA-Nemotron-Nano-9B-v2": (8.89, None),
    "NVIDIA-Nemotron-Nano-12B-v2": (12.3, None),
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": (31.6, 3.6),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_totals_are_the_published_ones(name):
    model, (total, active) = architecture_of(catalogued_config(name)), PUBLISHED[name]
    assert model.parameters / 1e9 == pytest.approx(total, rel=0.02)
    assert active is None or model.active_parameters / 1e9 == pytest.approx(active, rel=0.05)


def test_every_entry_is_sized_from_its_own_fields_and_gives_the_engine_a_config():
    refused = []
    for name in catalogued_models():
        assert not any(
            "leaves out" in one for one in architecture_of(catalogued_config(name)).simplifications
        )
        try:
            ModelSource.of_config(name).config()
        except InputError:
            refused.append(name)
    assert set(refused) <= {"inclusionAI/Ling-flash-2.0", "moonshotai/Kimi-K3"}  # they bring their own code


@needs_public_data
def test_the_models_of_the_public_runs_are_catalogued():
    names = set()
    for path in (PUBLIC / "gpu_runs").glob("*.csv"):
        for row in csv.DictReader(path.read_text(encoding="utf-8").splitlines()):
            # A draft without a publisher is a label, such as "EAGLE-3 head".
            names |= {row["target"], *(one for one in [row.get("draft") or ""] if "/" in one)}
    assert len(names) > 50
    assert [name for name in names if not catalogued_name(name)] == []


@pytest.mark.parametrize(
    ("target", "drafts"),
    [
        ("Llama-3.3-70B-Instruct", ["Llama-3.2-1B-Instruct", "Llama-3.2-3B-Instruct"]),
        ("meta-llama/Llama-3.1-8B", ["Llama-3.2-1B"]),
        ("Qwen2.5-72B", ["Qwen2.5-1.5B-Instruct", "Qwen2.5-3B-Instruct"]),
        ("Qwen3-32B", ["Qwen3-0.6B", "Qwen3-1.7B"]),
        ("Qwen3-1.7B", []),
        ("Qwen3.5-397B-A17B", []),
        ("DeepSeek-R1", []),
        ("no/such-model", []),
    ],
)
def test_smaller_siblings_are_the_usual_drafts(target, drafts):
    assert [name.split("/")[1] for name in smaller_siblings(target)] == drafts


def test_every_sibling_has_only_attention_and_its_targets_tokenizer():
    pairs = [(target, draft) for target in catalogued_models() for draft in smaller_siblings(target)]
    assert len(pairs) > 40
    for pair in pairs:
        target, draft = (architecture_of(catalogued_config(name)) for name in pair)
        assert not draft.state_layers and not draft.reads_target_states
        assert abs(target.vocab_size - draft.vocab_size) <= 128, pair  # tables are padded


def test_a_sibling_with_the_targets_own_table_is_found_where_there_is_one():
    assert smaller_siblings("Qwen2.5-72B", same_table=True) == ["Qwen/Qwen2.5-7B-Instruct"]
    assert smaller_siblings("Qwen2.5-7B", same_table=True) == []


@pytest.mark.parametrize(
    ("name", "original"),
    [
        ("nvidia/Llama-3.3-70B-Instruct-FP8", "meta-llama/Llama-3.3-70B-Instruct"),
        ("RedHatAI/Qwen3-32B-quantized.w4a16", "Qwen/Qwen3-32B"),
        ("cyankiwi/Qwen3.6-35B-A3B-AWQ-4bit", "Qwen/Qwen3.6-35B-A3B"),
        ("nvidia/Kimi-K2.5-NVFP4", "moonshotai/Kimi-K2.5"),
        ("someone/Qwen3-8B-medical", None),
    ],
)
def test_a_quantized_checkpoint_is_told_by_its_name(name, original):
    assert unquantized_name(name) == original


def test_a_checkpoint_or_a_twin_has_its_originals_heads():
    assert heads_of("Qwen3-32B-FP8", "eagle3") == heads_of("Qwen3-32B", "eagle3") != []
    assert heads_of("Llama-3.1-8B", "eagle3") == heads_of("Llama-3.1-8B-Instruct", "eagle3") != []
    assert heads_of("gemma-4-31B-it", "mtp") == ["google/gemma-4-31B-it-assistant"]
    assert heads_of("Qwen3-32B", "dspark") == heads_of("no/such-model", "eagle3") == []


def test_what_an_engine_needs_to_load_a_checkpoint():
    assert fp8_checkpoint("Llama-3.3-70B") == "nvidia/Llama-3.3-70B-Instruct-FP8"
    assert fp8_checkpoint("Qwen3-32B-FP8") is fp8_checkpoint("no/such-model") is None
    assert needs_remote_code("nvidia/Kimi-K2.5-NVFP4") and not needs_remote_code("Qwen3-8B")
    head = "RedHatAI/gpt-oss-20b-speculator.eagle3"
    assert loads_in(head, "vllm") and not loads_in(head, "sglang") and loads_in("someone/head", "sglang")
