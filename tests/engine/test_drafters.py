"""Look-up and cheaper drafts change the rounds, and never the text."""

import copy
from itertools import pairwise

import pytest
import torch

from specbranch.engine import Engine
from specbranch.engine.runners.cpu.int8 import round_to_int8
from specbranch.engine.runners.cpu.llama import TunedLlama
from specbranch.sim import InputError
from specbranch.sim.acceptance.ngram import NgramIndex
from tests.runner_checks import LENGTHS, RAGGED, TIGHT, check_lanes_and_rollback, check_ragged_batches
from tests.tiny_models import (
    METHODS,
    PROMPT,
    SETTINGS,
    TUNED_TOLERANCE,
    as_tuned,
    build,
    in_bfloat16,
    perturbed,
    reference,
    widened,
)

CPU = {"workers": "threads", "target_device": "cpu"}


def test_the_longest_match_wins_and_then_the_first():
    index, text = NgramIndex(), [1, 2, 7, 3, 1, 2, 8, 1, 2]
    assert index.continuation(text, 3) == [7, 3, 1]
    assert index.continuation([*text, 5], 3) == []
    assert index.continuation([*text, 5, 3, 1, 2], 9) == [8, 1, 2, 5, 3, 1, 2]


def test_ngram_needs_no_second_model_and_runs_every_method(tiny):
    target = build(vocab_size=8)  # whose text soon repeats itself
    prompts = [[token % 8 for token in prompt] for prompt in RAGGED]
    expected = [reference(target, *request) for request in zip(prompts, LENGTHS, strict=True)]
    with Engine(tiny.save(target), drafter="ngram", **CPU) as engine:
        assert len(engine.models.workers) == 1
        for method in [*METHODS, "auto"]:
            results = engine.generate_many(prompts, method, LENGTHS, **TIGHT | {"kv_cache_tokens": 112})
            assert [one.token_ids for one in results] == expected, method
        result = engine.generate(prompts[2], max_new_tokens=60, gamma=3)
        assert engine.race(prompts[2], ["ar", "sps"], 9)["sps"].token_ids == expected[2]
    assert (result.settings.method, result.settings.gamma) == ("sps", 3)
    assert (result.notes[0].code, result.notes[0].severity) == ("look_up_has_no_lanes", "warning")
    assert {plan.trunk for plan, _, _ in result.run.rounds} >= {0, 3}
    assert {outcome.rejected for plan, outcome, _ in result.run.rounds if plan.trunk} == {True, False}


def test_the_model_catches_up_on_what_was_looked_up(tiny):
    """The draft is the target, so any rejection of its own tokens would show a cache that is wrong."""
    target, looked_up = build(vocab_size=4), []
    with tiny.engine(target, target, drafter="ngram+model") as engine:
        for prompt in ([0], [1, 2], [3, 3, 1]):
            result = engine.generate(prompt, "sps", 80, gamma=2)
            assert result.token_ids == reference(target, prompt, 80)
            index, text = NgramIndex(4), prompt + result.token_ids
            for plan, outcome, _ in result.run.rounds:
                looked_up.append(bool(index.continuation(text[: len(prompt) + plan.position], 2)))
                assert looked_up[-1] or not outcome.rejected
    assert (True, False) in pairwise(looked_up)


def rounded(model):
    """What int8 makes of its linear layers, in float64."""
    model = widened(copy.deepcopy(model))
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            weight = layer.weight.float()
            scale = weight.abs().amax(dim=1, keepdim=True) / 127
            layer.weight.data = ((weight / scale).round() * scale).double()
    return model


@pytest.mark.parametrize("threads", [1, 2])
def test_the_int8_kernel_computes_the_rounded_model(threads):
    model = in_bfloat16(build(vocab_size=70))
    oracle = as_tuned(rounded(model), int8=True)
    check_lanes_and_rollback(TunedLlama(model, threads, int8=True), oracle, TUNED_TOLERANCE)


@pytest.mark.parametrize("size", [0.0, 1e-20, 1.0, 1e20])
def test_integer_sums_hold_the_largest_products_at_any_scale(size):
    model = torch.nn.Sequential(torch.nn.Linear(20_000, 3, bias=False)).requires_grad_(False)
    model[0].weight.data = torch.tensor([[1.0], [-1.0], [0.0]]).repeat(1, 20_000)
    round_to_int8(model)
    inputs = torch.tensor([[size], [-size], [torch.nan]]).repeat(1, 20_000)
    expected = 20_000 * inputs[:, :1] * torch.tensor([1.0, -1.0, 0.0])
    torch.testing.assert_close(model(inputs), expected, rtol=1e-3, atol=0, equal_nan=True)


def test_int8_layers_compute_any_other_rounded_model():
    model, text = build("qwen2", hidden_size=40, intermediate_size=50), torch.tensor([PROMPT])
    exact, oracle = model(text).logits, rounded(model)
    round_to_int8(model)
    # The oracle does not round the inputs to 16 bits.
    torch.testing.assert_close(model(text).logits, oracle(text).logits, atol=2e-3, rtol=0)
    assert (model(text).logits - exact).abs().max() > 1e-2


@pytest.mark.parametrize(
    ("family", "dtype", "backend"), [("gpt2", "float64", "stock"), ("llama", "bfloat16", "tuned")]
)
def test_an_int8_draft_keeps_the_text(tiny, family, dtype, backend):
    target = in_bfloat16(build(family)) if dtype == "bfloat16" else build(family)
    with tiny.engine(target, target, dtype=dtype, draft_dtype="int8") as engine:
        setup = engine.models.setup
        assert setup.dtypes == (dtype, "int8")
        assert setup.draft_backend.startswith(backend)
        oracle = as_tuned(target) if backend == "tuned" else target
        check_ragged_batches(engine, oracle, ["sps", "hedged", "tree"])
        assert engine.generate(PROMPT, "sps", 60, **SETTINGS).round_count < 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drafter": "eagle3"}, "drafters are model, ngram"),
        ({"drafter": "ngram", "draft_dtype": "int8"}, "there is none"),
        ({"draft_dtype": "int4"}, "no dtype 'int4'"),
        ({"dtype": "int8"}, "no dtype 'int8'"),
    ],
)
def test_bad_drafters(tiny, options, message):
    with pytest.raises(InputError, match=message):
        tiny.engine(build(), perturbed(build()), **options)
