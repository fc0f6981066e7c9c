"""End tokens, token budgets, context limits and unequal vocabularies."""

import numpy as np
import pytest
from scipy.stats import chisquare

from specbranch.engine import Engine
from specbranch.sim import InputError
from tests.tiny_models import (
    METHODS,
    PROMPT,
    SETTINGS,
    SPECULATIVE,
    WITH_DRAFT,
    build,
    constant,
    perturbed,
    reference,
    resized,
    word_tokenizer,
)


@pytest.mark.parametrize("target_is_larger", [True, False])
def test_embedding_tables_of_64_and_72_rows(tiny, target_is_larger):
    large = build(vocab_size=72)
    large.lm_head.weight[70] = 1.01 * large.lm_head.weight[reference(large, PROMPT, 3)[-1]]
    target, draft = (large, resized(large, 64)) if target_is_larger else (resized(large, 64), large)
    assert 70 in reference(large, PROMPT, 40)[:-5]
    with tiny.engine(target, draft) as engine:
        for method in METHODS:
            assert engine.generate(PROMPT, method, 40, **SETTINGS).token_ids == reference(target, PROMPT, 40)


@pytest.mark.parametrize(("p", "q"), [([0.2, 0.3, 0.5], [0.7, 0.3]), ([0.4, 0.6], [0.3, 0.1, 0.6])])
def test_unequal_tables_sample_the_targets_distribution(tiny, p, q):
    with tiny.engine(constant(p), constant(q)) as engine:
        tokens = engine.generate([0], "specbranch", 400, gamma=2, k_max=8, epsilon=0, temperature=1).token_ids
    assert chisquare(np.bincount(tokens), 400 * np.array(p)).pvalue > 0.001


def test_an_end_token_inside_an_accepted_run_stops_right_there(tiny):
    target = build()
    text = reference(target, PROMPT, 12)
    for index in [index for index, token in enumerate(text) if token not in text[:index]][:6]:
        target.generation_config.eos_token_id = text[index]
        with tiny.engine(target, target) as engine:
            for method in METHODS:
                result = engine.generate(PROMPT, method, 12, **SETTINGS | {"epsilon": 0})
                assert (result.token_ids, result.finish_reason) == (text[: index + 1], "end_token")
                assert result.run.tokens == index


def test_an_end_token_in_a_lost_lane_goes_on(tiny, forks):
    target = constant([0.9, 0.06, 0.04])
    target.generation_config.eos_token_id = 1
    with tiny.engine(target, constant([0.35, 0.4, 0.25])) as engine:
        for method in SPECULATIVE:
            assert engine.generate([0], method, 12, **SETTINGS | {"epsilon": 0.5}).token_ids == [0] * 12
    assert [1, 0] in [[head.token for head in heads] for heads, _ in forks]


def test_every_end_token_of_the_generation_config_counts(tiny):
    target = constant([0.01] * 7 + [0.93])
    target.generation_config.eos_token_id = [2, 7]
    folder = tiny.save(target, word_tokenizer([f"w{index}" for index in range(8)], eos_token="w2"))
    with Engine(folder, folder, workers="threads") as engine:
        assert engine.generate([0], "pearl", 9, gamma=3).token_ids == [7]


def test_exactly_max_new_tokens_and_no_surplus_in_the_speed(tiny):
    target = build()
    text = reference(target, PROMPT, 10)
    with tiny.engine(target, target) as engine:
        for method in METHODS:
            for count in range(1, 11):
                result = engine.generate(PROMPT, method, count, **SETTINGS)
                assert (result.token_ids, result.finish_reason) == (text[:count], "max_new_tokens")
                assert result.tokens_per_second * result.run.duration == pytest.approx(count - 1)


def test_past_the_drafts_context_the_target_goes_on_alone(tiny):
    """GPT-2 has a table of positions, so a single step too far would fail."""
    target = build("gpt2", context=64)
    with tiny.engine(target, build("gpt2", context=32)) as engine:
        for length in (20, 30, 40):
            prompt = list(range(length))
            for method in WITH_DRAFT:
                result = engine.generate(prompt, method, 20, **SETTINGS)
                assert result.token_ids == reference(target, prompt, 20)
                assert "target_went_on_alone" in [note.code for note in result.notes]


def test_the_targets_context_ends_an_answer_and_refuses_a_longer_prompt(tiny):
    target = build("gpt2", context=64)
    with tiny.engine(target, perturbed(target)) as engine:
        for method in METHODS:
            result = engine.generate(list(range(44)), method, 50, **SETTINGS)
            assert (result.token_ids, result.finish_reason) == (
                reference(target, list(range(44)), 20),
                "context_limit",
            )
        with pytest.raises(InputError, match=r"65 tokens.*context of 64"):
            engine.generate([1] * 65)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("mistral", {"sliding_window": 8}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1}),
    ],
)
def test_a_sliding_window_survives_rollbacks_in_a_row(tiny, family, options):
    target = build(family, **options)
    with tiny.engine(target, perturbed(target, noise=0.06)) as engine:
        for method in SPECULATIVE:
            result = engine.generate(PROMPT, method, 40, **SETTINGS | {"stop_threshold": 0})
            assert result.token_ids == reference(target, PROMPT, 40)
            rollbacks = "".join(str(outcome.rejected) for _, outcome, _ in result.run.rounds[4:])
            assert "TrueTrue" in rollbacks or method == "lookahead"  # which rolls its window back every pass
