"""Greedy output equals transformers' `generate`, token for token."""

import pytest
import torch
import transformers

from specbranch.engine import Engine
from specbranch.engine.hrad.network import Hrad
from tests.tiny_models import METHODS, PROMPT, SETTINGS, build, perturbed, reference

FAMILIES = {
    "llama": {},
    "qwen2": {},
    "qwen3": {"head_dim": 8},
    "gemma": {"head_dim": 8},  # grouped heads on the stock runner
    "gpt2": {},
    "gpt_neox": {"intermediate_size": 48},
    "bloom": {},  # ALiBi, which ignores a tree mask
}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_method_on_tiny_models_in_float64(tiny, family):
    target = build(family, **FAMILIES[family])
    outcomes, signals = [], set()
    with tiny.engine(target, perturbed(target)) as engine:
        # Random weights give all three signals, and no signal may change the text.
        hrad = Hrad(engine.models.target_info.feature_size)
        hrad.classes.bias.data.zero_()
        engine.models.set_hrad(hrad.to_bytes())
        for prompt, gamma, uses_hrad in [(PROMPT, 4, False), ([7], 1, False), (PROMPT[::-1], 3, True)]:
            expected = reference(target, prompt, 48)
            for method in METHODS:
                changes = {"gamma": gamma, "restart": gamma // 2, "k_max": 5, "hrad": uses_hrad}
                result = engine.generate(prompt, method, 48, **SETTINGS | changes)
                assert result.token_ids == expected, (method, gamma)
                outcomes += [outcome for _, outcome, _ in result.run.rounds]
                signals |= {plan.signal for plan, _, _ in result.run.rounds}
    assert {(outcome.rejected, outcome.hit) for outcome in outcomes} == {
        (False, False),
        (False, True),
        (True, False),
        (True, True),
    }
    assert len(signals) > 1


@pytest.mark.slow
def test_distilgpt2_drafting_for_gpt2_in_float32():
    """Through worker processes and the shipped H-RAD, as a user would run it."""
    name, prompt = "openai-community/gpt2", "The old map showed a road that"
    target = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    expected = reference(target, tokenizer.encode(prompt), 32)
    results = {}
    with Engine(target=name, draft="distilbert/distilgpt2", dtype="float32") as engine:
        for method in METHODS:
            result = results[method] = engine.generate(prompt, method, 32, **SETTINGS)
            assert result.token_ids == expected, method
            assert result.text == tokenizer.decode(expected, clean_up_tokenization_spaces=False)
    assert [method for method in METHODS if results[method].settings.hrad] == [
        "specbranch",
        "specbranch-no-branch",
    ]
    assert {plan.lanes for plan, _, _ in results["specbranch-no-branch"].run.rounds} == {1}
    assert results["hedged"].round_count < 31


@pytest.mark.parametrize(
    ("family", "dtype", "options"),
    [
        ("qwen3_moe", "float64", {"head_dim": 8, "num_experts": 4, "moe_intermediate_size": 16}),
        ("mixtral", "float64", {"num_local_experts": 4}),
        ("mixtral", "float32", {"num_local_experts": 4, "intermediate_size": 18}),  # rows of 72 bytes
    ],
)
def test_experts_that_the_default_kernel_cannot_run(tiny, family, dtype, options):
    target = build(family, num_experts_per_tok=2, **options).to(getattr(torch, dtype))
    with tiny.engine(target, perturbed(target), dtype=dtype) as engine:
        target.set_experts_implementation("eager")
        expected = reference(target, PROMPT, 16)
        for method in METHODS:
            assert engine.generate(PROMPT, method, 16, **SETTINGS).token_ids == expected, method
