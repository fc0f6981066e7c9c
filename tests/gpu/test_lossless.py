import copy
from contextlib import closing, contextmanager

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from torch.nn.attention import SDPBackend, sdpa_kernel

from specbranch.analysis.validation.timed_runs import first_divergence
from specbranch.engine import Engine
from specbranch.engine.runners.cpu import llama as tuned
from specbranch.engine.runners.cuda.calls import working_on
from specbranch.engine.runners.hooked import HookedRunner
from specbranch.engine.runners.lean.runner import LeanRunner
from specbranch.engine.runners.stalls import STALLS
from specbranch.sim import Sampling
from tests.runner_checks import Lone, check_lanes_and_rollback, check_ragged_batches, check_trees, check_turns
from tests.tiny_models import (
    METHODS,
    PROMPT,
    SETTINGS,
    build,
    constant,
    in_bfloat16,
    perturbed,
    reference,
    widened,
)

LEAN = {"llama": {}, "mistral": {"sliding_window": None}, "qwen2": {}, "qwen3": {"head_dim": 8}}
FAMILIES = LEAN | {"gpt2": {}, "gpt_neox": {"intermediate_size": 48}}
# Family, head size, query heads and key-value heads, as in the models that people serve.
PRODUCTION_SHAPES = [("llama", 64, 8, 2), ("llama", 128, 4, 4), ("qwen2", 128, 7, 1), ("qwen3", 128, 8, 1)]


@contextmanager
def with_graphs(model, device):
    """Left to the garbage collector, its graphs might be destroyed while another's are captured."""
    with working_on([device]), torch.inference_mode():
        is_lean = model.config.model_type in LEAN
        with closing(
            LeanRunner(model, {"": device}) if is_lean else HookedRunner(model.to(device))
        ) as runner:
            runner.capture()
            yield runner


@pytest.mark.parametrize("family", FAMILIES)
def test_graphs_equal_the_plain_model(devices, family):
    with with_graphs(build(family, **FAMILIES[family]), devices["target_device"]) as runner:
        check_lanes_and_rollback(runner, build(family, **FAMILIES[family]), 1e-4)


@pytest.mark.parametrize("attention", ["sdpa", "paged"])
@pytest.mark.parametrize(("family", "head_size", "heads", "kv_heads"), PRODUCTION_SHAPES)
def test_bfloat16_kernels_err_no_more_than_the_stock_models(
    devices, on_gpu, monkeypatch, attention, family, head_size, heads, kv_heads
):
    """float64 never reaches the kernels that serve. On a GPU the fallback attention is off, to prove that."""
    if attention == "sdpa":
        monkeypatch.setenv("SPECBRANCH_ATTENTION", "sdpa")
    elif not on_gpu:
        pytest.skip("too slow in the interpreter; test_paged.py has these shapes")
    shape = {"head_dim": head_size, "num_attention_heads": heads, "num_key_value_heads": kv_heads}
    model = in_bfloat16(build(family, **shape, hidden_size=8 * heads, initializer_range=0.15))
    oracle, device = widened(copy.deepcopy(model)), devices["target_device"]
    text = [token % 61 for token in range(3, 43)]
    stock, exact = (one(torch.tensor([text])).logits[0].double() for one in (model, oracle))
    tolerance = 3 * float((stock - exact).abs().max())
    assert tolerance < float((exact[-1] - oracle(torch.tensor([text[-1:]])).logits).abs().max()) / 3
    fused = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.FLASH_ATTENTION]
    with with_graphs(model, device) as runner, sdpa_kernel(fused):
        assert runner.backend == f"lean {attention} graphs"
        check_lanes_and_rollback(runner, oracle, tolerance, text)
        runner = Lone(runner)
        for width in (1, 2, 3, 7, 16, 17, 32, 33):
            runner.truncate(0)
            runner.forward(text[:-width])
            logits = runner.forward(text[-width:], outputs=width).logits
            torch.testing.assert_close(logits.cpu().double(), exact[-width:], atol=tolerance, rtol=0)


def test_greedy_in_bfloat16_equals_ar_up_to_near_ties(tiny, devices, on_gpu, monkeypatch):
    monkeypatch.setattr(tuned, "covers", lambda model, int8: False)  # which a CPU would take instead
    target = build(head_dim=64 if on_gpu else 32, initializer_range=0.15)
    with tiny.engine(target, perturbed(target, 0.01), dtype="bfloat16", **devices) as engine:
        assert engine.models.setup.target_backend == f"lean {'paged' if on_gpu else 'sdpa'} graphs"
        ar = engine.generate(PROMPT, "ar", 32)
        for method in METHODS:
            other = engine.generate(PROMPT, method, 32, **SETTINGS)
            divergence = first_divergence(ar.token_ids, ar.logit_gaps, other.token_ids)
            # A logit near 2 has steps of 1/64 in bfloat16.
            assert divergence is None or divergence.logit_gap <= 8 / 64, method


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_graphs_outlive_the_caches_growth_and_cover_any_width(devices, family):
    oracle = build(family, context=1024)
    with with_graphs(build(family, context=1024), devices["target_device"]) as runner:
        before = STALLS.copy()
        runner._states = None  # so that only a graph can run a pass
        for length in (22, 600):
            check_lanes_and_rollback(runner, oracle, 1e-4, [token % 61 for token in range(length)])
    assert (STALLS - before).keys() == {"cache_growths"}


@pytest.mark.parametrize("family", ["llama", "gemma"], ids=["lean", "stock"])
def test_a_target_spread_over_two_devices_equals_generate(tiny, devices, family):
    if devices["draft_device"] != "cuda:1":
        pytest.skip("needs two GPUs; tests/engine/test_spreading.py has the rest")
    target = build(family, num_hidden_layers=4, head_dim=8)
    folders = tiny.save(target), tiny.save(perturbed(target))
    with Engine(*folders, target_device="cuda:0-1") as engine:
        assert engine.models.spread == (2, 1)
        for method in METHODS:
            assert engine.generate(PROMPT, method, 24, **SETTINGS).token_ids == reference(target, PROMPT, 24)


def test_greedy_equals_generate_and_sampled_text_agrees(tiny, devices):
    target = build()
    with tiny.engine(target, perturbed(target), **devices) as engine:
        assert {engine.models.setup.target_backend, engine.models.setup.draft_backend} == {"lean sdpa graphs"}
        expected = reference(target, PROMPT, 24)
        for method in METHODS:
            assert engine.generate(PROMPT, method, 24, **SETTINGS).token_ids == expected, method
        sampled = {
            method: engine.generate(
                PROMPT, method, 16, temperature=0.9, top_p=0.9, seed=3, **SETTINGS
            ).token_ids
            for method in ("ar", "lookahead", "pearl", "specbranch", "hedged")
        }
    assert (
        sampled["ar"]
        == sampled["lookahead"]
        != sampled["pearl"]
        == sampled["specbranch"]
        == sampled["hedged"]
    )


@pytest.mark.parametrize(("family", "runner"), [("llama", "lean"), ("gpt2", "hooked")])
def test_full_trees_through_graphs(tiny, devices, family, runner):
    target = build(family)
    with tiny.engine(target, perturbed(target, 0.04), **devices) as engine:
        assert engine.models.setup.target_backend == f"{runner} sdpa graphs"
        check_trees(engine, target)


def test_sampling_has_the_targets_distribution(tiny, devices, on_gpu):
    if not on_gpu:
        pytest.skip("tests/engine/test_sampling.py has this for the CPU")
    with tiny.engine(constant([0.1, 0.6, 0.3]), constant([0.5, 0.2, 0.3]), **devices) as engine:
        for method in METHODS:
            tokens = engine.generate([0], method, 1000, temperature=1, seed=5, **SETTINGS).token_ids
            pairs = np.bincount(3 * np.array(tokens[::2]) + tokens[1::2], minlength=9)
            assert chisquare(pairs, 500 * np.outer(*[[0.1, 0.6, 0.3]] * 2).ravel()).pvalue > 0.001, method


def test_methods_that_take_turns_keep_their_own_cache(tiny, devices, monkeypatch):
    target = build()
    with tiny.engine(target, perturbed(target), **devices) as engine:
        assert engine.models.target_info.backend == "lean sdpa graphs"
        check_turns(engine, monkeypatch, PROMPT, Sampling())


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_ragged_batch_with_preemption_equals_generate(tiny, devices, family):
    target = build(family)
    with tiny.engine(target, perturbed(target), **devices) as engine:
        assert "graphs" in engine.models.target_info.backend
        check_ragged_batches(engine, target, METHODS)


def test_graphs_keep_to_the_caches_budget(devices):
    oracle, budget = build(), 112
    text = [token % 61 for token in range(budget - 12)]
    with with_graphs(build(), devices["target_device"]) as runner:
        runner.store.budget, runner = budget, Lone(runner)
        runner.forward(text[:-1])
        logits = runner.forward(text[-1:]).logits.cpu()
    torch.testing.assert_close(logits[0], oracle(torch.tensor([text])).logits[0, -1], atol=1e-4, rtol=0)
    assert runner.cache.store.capacity == budget
