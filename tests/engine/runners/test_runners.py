"""Every runner against the plain model, on lanes and after rollbacks."""

import copy
import os
import platform
import subprocess
import sys

import pytest
import torch

from specbranch.analysis.validation.timed_runs import first_divergence
from specbranch.engine.runners.base import Feed
from specbranch.engine.runners.cpu.decoder import compile_decoder
from specbranch.engine.runners.cpu.llama import TunedLlama, covers
from specbranch.engine.runners.cpu.packing import pack
from specbranch.engine.runners.cpu.tiles import BFLOAT16_DOTS
from specbranch.engine.runners.stock import StockRunner
from tests.runner_checks import Lone, check_lanes_and_rollback
from tests.tiny_models import (
    PROMPT,
    SETTINGS,
    SPECULATIVE,
    TUNED_TOLERANCE,
    as_tuned,
    build,
    in_bfloat16,
    perturbed,
    widened,
)

STOCK = {
    "llama": ("llama", {}, True),
    "gpt2": ("gpt2", {}, True),
    "sliding": ("mistral", {"sliding_window": 4}, True),
    "mixed windows": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
        True,
    ),
    "local by slot": ("gpt_neo", {"window_size": 4, "attention_types": [[["global", "local"], 1]]}, False),
    "alibi": ("bloom", {}, False),
}


@pytest.mark.parametrize("case", STOCK)
def test_stock_lanes_equal_separate_passes(case):
    family, options, one_pass = STOCK[case]
    model = build(family, **options)
    runner = StockRunner(model, case)
    assert (runner.tree_span > 21) == one_pass
    check_lanes_and_rollback(runner, model, 1e-4)


def test_a_pass_and_a_rollback_leave_the_prefix_where_it_is():
    runner = Lone(StockRunner(build(), "llama"))
    runner.forward(PROMPT)
    address = runner.cache.store.tensors[0].data_ptr()
    runner.forward([1, 2], [5, 5], outputs=2)
    runner.keep_path(7)
    assert runner.cache.store.tensors[0].data_ptr() == address


@pytest.mark.parametrize(
    ("family", "layers", "threads", "head_size"),
    [("llama", 2, 1, 8), ("qwen2", 5, 1, 8), ("llama", 2, 2, 40)],
)
def test_the_tuned_path_equals_the_stock_model(family, layers, threads, head_size):
    model = in_bfloat16(build(family, vocab_size=70, num_hidden_layers=layers, head_dim=head_size))
    assert covers(model)
    tuned = TunedLlama(model, threads)
    oracle = as_tuned(model)
    long_prompt = [token % 70 for token in range(5, 105)]  # more than one chunk
    check_lanes_and_rollback(tuned, oracle, layers / 2 * TUNED_TOLERANCE, long_prompt)
    features = [
        Lone(runner).forward(PROMPT, outputs=2, features=True).features
        for runner in (tuned, StockRunner(oracle, family))
    ]
    torch.testing.assert_close(*features, atol=TUNED_TOLERANCE, rtol=2**-7 if BFLOAT16_DOTS else 1e-4)


@pytest.mark.parametrize("rows", [1, 8, 19])
def test_the_tuned_product_is_exact_but_for_its_inputs_rounding(rows):
    torch.manual_seed(rows)
    weight, inputs = torch.randn(70, 96).bfloat16(), torch.randn(rows, 96)
    inputs[0, :2] = torch.tensor([1 + 2**-8, 1 + 3 * 2**-8])  # ties, which go to the even neighbour
    inputs[1:2, 5] = torch.nan
    found = compile_decoder(threaded=False)[1](inputs.numpy(), pack([weight.split(30)]), 1)[:, :70]
    expected = (inputs.bfloat16() if BFLOAT16_DOTS else inputs).double() @ weight.double().T
    torch.testing.assert_close(torch.from_numpy(found), expected.float(), atol=1e-4, rtol=0, equal_nan=True)


@pytest.mark.parametrize("binades", [4, 60])
def test_the_tuned_product_loses_no_weight_however_widely_they_range(binades):
    torch.manual_seed(binades)
    weight = (torch.randn(70, 96) * 2.0 ** torch.randint(-binades, 1, (70, 96))).bfloat16()
    weight[::3, ::5], weight[40, 7] = 0, 1e4
    found = compile_decoder(threaded=False)[1](torch.eye(96).numpy(), pack([[weight]]), 1)[:, :70]
    assert torch.equal(torch.from_numpy(found).T, weight.float())


def test_the_tuned_path_is_nearer_to_exact_arithmetic_than_the_stock_model_in_bfloat16():
    model, text = in_bfloat16(build()), [token % 64 for token in range(5, 105)]
    exact = widened(copy.deepcopy(model))(torch.tensor([text])).logits[0]
    tuned = Lone(TunedLlama(model, threads=1)).forward(text, outputs=len(text)).logits
    assert (tuned - exact).abs().mean() < (model(torch.tensor([text])).logits[0] - exact).abs().mean()


def test_the_tuned_path_gives_the_same_bits_beside_a_prefill():
    runner, text = TunedLlama(in_bfloat16(build()), threads=1), [token % 64 for token in range(5, 155)]
    alone = Lone(runner).forward(text, outputs=len(text), features=True)
    # Some chunks of this pass have no output, and some have one among other rows.
    feeds = [Feed(runner.open(), text[:length]) for length in (150, 3, 70)]
    for together, own in zip(runner.forward(feeds, features=True), alone, strict=True):
        assert torch.equal(together, own[[149, 2, 69]])


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86 processors")
@pytest.mark.parametrize(
    "processor",
    [
        pytest.param({"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}, id="AVX2"),
        pytest.param(
            {"NUMBA_CPU_NAME": "znver4"},
            id="Zen 4",
            marks=pytest.mark.skipif(not BFLOAT16_DOTS, reason="it needs bfloat16 dot products"),
        ),
    ],
)
def test_the_kernels_for_older_processors_pass_too(tmp_path, processor):
    # These tests need no plugin, and with the oldest transformers one of them cannot be loaded.
    older = processor | {"NUMBA_CACHE_DIR": str(tmp_path), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", __file__, "-k", "test_the_tuned", "-p", "no:cacheprovider"]
    result = subprocess.run(command, env=os.environ | older, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_tuned_path_gives_the_same_bits_at_any_width():
    runner = Lone(TunedLlama(in_bfloat16(build()), threads=1))
    tokens = list(range(300))  # enough to outgrow the cache
    singly = torch.cat([runner.forward([token]).logits for token in tokens])
    for width in (2, 3, 4, 5, 6, 7, 8, 13, 20):
        runner.truncate(280)
        assert torch.equal(
            runner.forward(tokens[280 : 280 + width], outputs=width).logits, singly[280 : 280 + width]
        )
    # The same holds for a lane whose slots alternate with another's.
    runner.truncate(280)
    tips = [279, 279]
    for position in range(280, 299):
        assert torch.equal(runner.forward([7, tokens[position]], tips, outputs=2).logits[1], singly[position])
        tips = [len(runner) - 2, len(runner) - 1]


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gpt2", {}),
        ("mistral", {"sliding_window": 8}),
        ("llama", {"mlp_bias": True}),
        ("llama", {"hidden_act": "gelu"}),
    ],
)
def test_the_tuned_path_leaves_other_models_to_the_stock_one(family, options):
    assert not covers(build(family, **options).bfloat16())


@pytest.mark.parametrize("stock", [True, False])
def test_greedy_in_bfloat16_equals_ar_up_to_near_ties(tiny, stock):
    target = build()
    with tiny.engine(target, perturbed(target), dtype="bf16", stock=stock) as engine:
        assert engine.models.setup.target_backend.startswith("stock" if stock else "tuned")
        ar = engine.generate(PROMPT, "ar", 60)
        for method in SPECULATIVE:
            other = engine.generate(PROMPT, method, 60, **SETTINGS)
            divergence = first_divergence(ar.token_ids, ar.logit_gaps, other.token_ids)
            # A logit near 4 has steps of 1/32 in bfloat16.
            assert divergence is None or (stock and divergence.logit_gap <= 4 / 32)


def test_a_divergence_reports_the_logit_gap(tiny):
    target = build()
    with tiny.engine(target, target) as engine:
        ar, sampled = (engine.generate(PROMPT, "ar", 30, temperature=temperature) for temperature in (0, 0.3))
    divergence = first_divergence(ar.token_ids, ar.logit_gaps, sampled.token_ids)
    position = divergence.position
    assert ar.token_ids[:position] == sampled.token_ids[:position]
    best, second = target(torch.tensor([PROMPT + ar.token_ids[:position]])).logits[0, -1].topk(2).values
    assert divergence.logit_gap == pytest.approx(float(best - second), abs=1e-5)
