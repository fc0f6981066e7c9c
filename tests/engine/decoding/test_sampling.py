"""Sampled output has exactly the target's distribution."""

from collections import Counter
from itertools import product
from multiprocessing.connection import Connection

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from specbranch.engine.decoding import round_loop, sequence
from specbranch.engine.decoding.sampling import Scoring, read, sample, score
from specbranch.engine.decoding.verification import Key, Proposal, Role, accepts, corrections, draw
from specbranch.engine.measure import recording
from specbranch.sim import ABLATIONS, Sampling
from tests.tiny_models import METHODS, PROMPT, SETTINGS, build, constant, perturbed, reference

VOCAB, LENGTH, SAMPLES = 3, 4, 600
SIGNIFICANCE = 0.001
FEW = {"gamma": 2, "k_max": 6, "epsilon": 0.45, "stop_threshold": 0.56, "lanes": 3, "restart": 1}


def warped(logits, temperature=1.0, top_k=None, top_p=None):
    """The distribution that transformers would sample from."""
    warpers = [TemperatureLogitsWarper(temperature)]
    warpers += [TopKLogitsWarper(top_k)] if top_k else []
    warpers += [TopPLogitsWarper(top_p)] if top_p else []
    for warper in warpers:
        logits = warper(None, logits)
    return logits.softmax(dim=-1).numpy()


def joint_p_value(
    engine, target, method, samples=SAMPLES, prompt=(1,), on_miss="skip", settings=FEW, **sampling
):
    """Chi-square of whole answers against their exact probabilities under the target."""
    answers = list(product(range(VOCAB), repeat=LENGTH))
    logits = target(torch.tensor([[*prompt, *answer] for answer in answers])).logits[:, len(prompt) - 1 :]
    expected = np.array(
        [
            samples * warped(rows, **sampling)[range(LENGTH), answer].prod()
            for rows, answer in zip(logits, answers, strict=True)
        ]
    )
    results = engine.generate_many(
        [prompt] * samples, method, LENGTH, seed=range(samples), on_miss=on_miss, **settings, **sampling
    )
    counts = Counter(tuple(result.token_ids) for result in results)
    observed = np.array([counts[answer] for answer in answers])
    if observed[expected == 0].any():
        return 0.0
    # Rare answers share one cell, because the test needs about 5 expected in each.
    rare = expected < 5
    cells = [np.append(column[~rare], column[rare].sum()) for column in (observed, expected)]
    return chisquare(*(column[cells[1] > 0] for column in cells)).pvalue


@pytest.fixture(scope="module")
def small(tiny):
    target = build("gpt2", vocab_size=VOCAB, num_hidden_layers=1, initializer_range=0.12)
    with tiny.engine(target, perturbed(target, noise=0.08)) as engine:
        yield engine, target


def p_at(target, cache, row):
    return target.outputs[cache].p[row].tolist()


@pytest.fixture
def biased_branch_rule(monkeypatch):
    """At a branch point, emit the head that the target likes most."""
    emit = round_loop._emit

    def emit_likeliest_head(models, drafter, turns, verdicts):
        emitted = emit(models, drafter, turns, verdicts)
        for at, turn in enumerate(turns):
            if emitted[at].agreed == turn.trunk and len(turn.fork.heads) > 1:
                p = models.target.submit(p_at, turn.sequence.cache, turn.trunk).result()
                emitted[at] = max(turn.fork.heads, key=lambda head: p[head.token])
        return emitted

    monkeypatch.setattr(round_loop, "_emit", emit_likeliest_head)


# The ablations emit pearl's very text for a seed, which a test below checks.
@pytest.mark.parametrize("method", [method for method in METHODS if method not in ABLATIONS])
@pytest.mark.parametrize("on_miss", ["skip", "redraft"])
@pytest.mark.slow
def test_joint_of_several_tokens_in_a_batch(small, method, on_miss):
    assert joint_p_value(*small, method, on_miss=on_miss, temperature=1.0) > SIGNIFICANCE


# It has each of the nine pairs of tokens, so that a look-up always has a match.
REPETITIVE = (0, 0, 1, 0, 2, 1, 1, 2, 2, 0, 0, 1, 0)


@pytest.mark.parametrize("drafter", ["ngram", "ngram+model"])
def test_joint_with_looked_up_tokens(tiny, small, drafter):
    _, target = small
    with tiny.engine(target, perturbed(target, noise=0.08), drafter=drafter) as engine:
        assert joint_p_value(engine, target, "sps", prompt=REPETITIVE, temperature=1.0) > SIGNIFICANCE


def test_the_joint_test_fails_if_a_token_id_is_subtracted_from_p(tiny, small, monkeypatch):
    def subtracting(p, q, certain, keys):
        return corrections(p, p.new_tensor(certain)[:, None].expand_as(p), [None] * len(p), keys)

    monkeypatch.setattr("specbranch.engine.workers.target.corrections", subtracting)
    with tiny.engine(small[1], small[1], drafter="ngram") as engine:
        assert joint_p_value(engine, small[1], "sps", prompt=REPETITIVE, temperature=1.0) < 1e-6


def test_a_looked_up_token_keeps_p():
    p, looked_up = torch.tensor([0.25, 0.25, 0.5], dtype=torch.float64), Proposal(2, 1.0, 1.0, 0.0)
    keys = [Key(0, position) for position in range(2000)]
    rejected = [key for key in keys if not accepts(0.5, looked_up, key)]
    tokens = corrections(p.repeat(len(rejected), 1), None, [2] * len(rejected), rejected)
    tokens += [2] * (len(keys) - len(rejected))
    assert chisquare(np.bincount(tokens), 2000 * p.numpy()).pvalue > SIGNIFICANCE


def test_joint_with_temperature_top_k_and_top_p(small):
    assert joint_p_value(*small, "specbranch", temperature=1.4, top_k=2, top_p=0.7) > SIGNIFICANCE


def test_the_joint_test_fails_for_the_biased_branch_rule(small, biased_branch_rule):
    assert joint_p_value(*small, "specbranch", temperature=1.0) < 1e-9


def test_two_branches_at_51_to_49_stay_51_to_49(tiny):
    model = constant([0.51, 0.49])
    with tiny.engine(model, model) as engine:
        result = engine.generate([0], "specbranch", 1000, gamma=1, k_max=5, epsilon=0, temperature=1)
    assert {plan.lanes for plan, _, _ in result.run.rounds} == {2}
    assert chisquare(np.bincount(result.token_ids), [510, 490]).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("method", ["sps", "adaedl", "pearl", "specbranch", "hedged", "tree"])
def test_the_residual_draw_has_its_own_noise(tiny, method):
    settings = {"gamma": 1, "k_max": 8, "epsilon": 0, "stop_threshold": 0, "lanes": 2, "restart": 0}
    with tiny.engine(constant([0.1, 0.6, 0.3]), constant([0.8, 0.1, 0.1])) as engine:
        result = engine.generate([0], method, 600, **settings, temperature=1, seed=5)
    assert chisquare(np.bincount(result.token_ids), [60, 360, 180]).pvalue > SIGNIFICANCE


def test_parallel_methods_emit_the_same_text_for_a_seed(tiny):
    target = build()
    with tiny.engine(target, perturbed(target)) as engine:

        def text(method, seed, **settings):
            sampling = {"temperature": 0.9, "top_k": 20, "top_p": 0.9, "seed": seed}
            return engine.generate(PROMPT, method, 40, **sampling, **(SETTINGS | settings)).token_ids

        state = torch.get_rng_state()
        assert text("pearl", 1) == text("specbranch", 1) == text("specbranch", 1, gamma=3, k_max=8)
        assert text("pearl", 1) == text("hedged", 1) == text("hedged", 1, lanes=20, epsilon=0, restart=0)
        assert text("pearl", 1) == text("specbranch-no-hrad", 1) == text("specbranch-no-branch", 1)
        assert text("pearl", 1) != text("pearl", 2)
        assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    "options", [{"top_k": 7}, {"top_p": 0.3}, {"top_p": 1e-320}, {"top_p": 0.99}, {"top_k": 40, "top_p": 0.8}]
)
def test_filters_match_transformers(options):
    logits = 2 * torch.randn(4, 1000, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    for rows, tolerance in ((logits, 1e-12), (logits.float(), 1e-4)):
        ours = score(rows, [Scoring(4, Sampling(temperature=0.7, **options), [Key(0, 0)], [1, 2, 3])])[0].p
        np.testing.assert_allclose(ours, warped(logits, 0.7, **options), atol=tolerance)


def test_the_verifier_uses_exactly_the_q_that_was_sampled_from():
    logits = torch.randn(1, 12, generator=torch.Generator().manual_seed(0)).bfloat16().float()
    sampling = Sampling(temperature=0.8, top_k=5, top_p=0.8)
    keys = [Key(0, position) for position in range(1500)]
    drafted = read([sample(logits.expand(1500, 12), 12, sampling, keys, entropy=True)])[0]
    q = drafted[0].q.numpy()
    np.testing.assert_allclose(q, warped(logits, 0.8, 5, 0.8)[0], atol=1e-6)
    assert all(one.proposal.probability == q[one.proposal.token] > 0 for one in drafted)
    counts = np.bincount([one.proposal.token for one in drafted], minlength=12)
    assert chisquare(counts[q > 0], 1500 * q[q > 0]).pvalue > SIGNIFICANCE
    assert {one.proposal.confidence for one in drafted} == {round(logits.softmax(dim=-1).max().item(), 4)}
    entropy = torch.distributions.Categorical(logits=logits).entropy().item()
    assert drafted[0].proposal.entropy == pytest.approx(entropy, abs=1e-4)


def test_equal_distributions_leave_no_nan():
    p = torch.tensor([0.0, 1.0, 0.0], dtype=torch.float64)
    assert corrections(p[None], p[None], [None], [Key(0, 1)]) == [1]


def test_a_uniform_of_zero_never_picks_an_impossible_token(monkeypatch):
    monkeypatch.setattr(Key, "uniform", lambda key, role: 0.0)
    assert not accepts(0.0, Proposal(0, 0.5, 0.5, 0.0), Key(0, 1))
    assert draw(torch.tensor([[0.0, 1.0]], dtype=torch.float64), [Key(0, 1)], Role.DIRECT_DRAW) == 1


@pytest.mark.slow
def test_no_distribution_goes_through_a_pipe_and_processes_sample_as_threads_do(tiny, monkeypatch):
    vocab_size, sizes, receive = 4096, [], Connection._recv_bytes
    target, texts = build(vocab_size=vocab_size), []

    def receive_and_measure(connection, *arguments):
        message = receive(connection, *arguments)
        sizes.append(len(message.getvalue()))
        return message

    for workers in ("threads", "processes"):
        with (
            tiny.engine(target, perturbed(target, 0.1), workers=workers) as engine,
            monkeypatch.context() as patch,
        ):
            patch.setattr(Connection, "_recv_bytes", receive_and_measure)
            results = [
                engine.generate(PROMPT, method, 24, temperature=1, **SETTINGS) for method in ("sps", "hedged")
            ]
            request = sequence.Request(PROMPT, 24, Sampling(temperature=1), 0)
            assert recording.record(engine.models, [request])[0].answer.tokens == results[1].token_ids
        assert all(any(outcome.rejected for _, outcome, _ in one.run.rounds) for one in results)
        texts.append([one.token_ids for one in results])
    assert texts[0] == texts[1]
    assert 0 < max(sizes) < vocab_size


@pytest.mark.parametrize("temperature", [1e-8, 1e-5])
def test_a_tiny_temperature_is_greedy(tiny, temperature):
    target = build()
    with tiny.engine(target, target) as engine:
        for method in METHODS:
            result = engine.generate(PROMPT, method, 20, temperature=temperature, **SETTINGS)
            assert result.token_ids == reference(target, PROMPT, 20)
