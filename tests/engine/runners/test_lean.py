"""The lean decoder against the stock model, and what makes it lean."""

import copy

import pytest
import torch
import transformers

from benchmarks.operation_counts import FAMILIES, Work, decoding_pass, per_layer
from specbranch.engine.runners import attending
from specbranch.engine.runners.lean import runner as lean
from specbranch.engine.runners.stock import StockRunner
from tests.runner_checks import Lone, check_lanes_and_rollback
from tests.tiny_models import PROMPT, build

LLAMA3 = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
}
CASES = {
    "llama": ("llama", {}),
    "no groups, tied": ("llama", {"num_key_value_heads": 4, "tie_word_embeddings": True}),
    "every bias, gelu": ("llama", {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu"}),
    "llama 3": ("llama", {"rope_parameters": {"rope_type": "llama3", "rope_theta": 5e5, **LLAMA3}}),
    "mistral": ("mistral", {"sliding_window": None, "head_dim": 16}),
    "qwen2": ("qwen2", {"num_hidden_layers": 5}),
    "qwen3, yarn": ("qwen3", {"head_dim": 16, "rope_parameters": {"rope_type": "yarn", "factor": 4.0}}),
}


def exact_norm(norm, hidden):
    """transformers' own goes through float32, even in a float64 model."""
    return norm.weight * hidden / (hidden.pow(2).mean(-1, keepdim=True) + norm.variance_epsilon).sqrt()


@pytest.mark.parametrize("case", CASES)
def test_it_equals_the_stock_model_in_float64(case, monkeypatch):
    monkeypatch.setattr(attending, "WIDEST", 7)
    family, options = CASES[case]
    model = build(family, **options)
    for weight in model.parameters():
        weight += 0.05 * torch.randn_like(weight)  # biases and norms matter too
    assert lean.covers(model.config)
    runner, text = lean.LeanRunner(copy.deepcopy(model), {"": "cpu"}), list(range(3, 33))
    check_lanes_and_rollback(runner, model, 1e-4, text)

    monkeypatch.setattr(type(model.model.norm), "forward", exact_norm)
    check_lanes_and_rollback(runner, model, 1e-11, text)
    stock = StockRunner(model, case)
    torch.testing.assert_close(
        *(Lone(one).forward(text, outputs=9, features=True) for one in (runner, stock))
    )
    assert runner.kv_bytes_per_token == stock.kv_bytes_per_token


@pytest.mark.parametrize(
    "options",
    [
        {"sliding_window": 8},
        {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}},
        {"quantization_config": {"quant_method": "fp8"}},
    ],
)
def test_other_models_keep_the_stock_path(options):
    assert not lean.covers(transformers.MistralConfig(**{"sliding_window": None} | options))


@pytest.mark.parametrize(("stock", "backend"), [(False, "lean"), (True, "stock")])
def test_a_cpu_takes_it_unless_asked_not_to(tiny, stock, backend):
    with tiny.engine(build(), build(), stock=stock) as engine:
        assert engine.models.setup.target_backend == backend


@pytest.mark.parametrize("family", FAMILIES)
def test_a_layer_has_at_most_20_operations(family):
    biases = {"attention_bias": True, "mlp_bias": True}
    assert (
        per_layer(family, True, 1) <= per_layer(family, True, 8, **biases) <= 20 < per_layer(family, False, 1)
    )


def copies_the_cache(work, slots, kv_heads=2, head_size=16):
    return max(size for _, size in work.operations) >= slots * kv_heads * head_size


@pytest.mark.parametrize("width", [1, 2, 8])
def test_a_lone_requests_pass_never_copies_the_cache(width):
    assert not copies_the_cache(decoding_pass("llama", True, width), 512)
    assert copies_the_cache(decoding_pass("llama", False, 8), 512)


def test_nor_does_a_wide_one():
    runner = Lone(lean.LeanRunner(build(context=4096, head_dim=128), {"": "cpu"}))
    runner.runner.reserve([2048])
    runner.forward(PROMPT * 200)
    with torch.inference_mode(), Work() as work:
        runner.forward(PROMPT * 7)
    assert not copies_the_cache(work, 1200, head_size=128)
