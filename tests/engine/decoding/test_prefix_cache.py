"""A server reads a prefix once, and writes the text that it would without the cache."""

import threading

import pytest
import torch

from specbranch.engine import Engine
from specbranch.engine.decoding.batch import Batch, Batching
from specbranch.engine.decoding.sequence import Request, Sequence
from specbranch.engine.hrad.network import Hrad
from specbranch.engine.runners.base import Runner
from specbranch.sim import EngineError, InputError, Sampling
from specbranch.sim.methods.ar import Autoregressive
from tests.runner_checks import assert_nothing_is_held
from tests.tiny_models import BUSHY, SETTINGS, build, in_bfloat16, perturbed, reference

MODEL = build()
PREFIX = [(7 * at + at // 9) % 60 for at in range(50)]


def other(number, length=40):
    return [(number + 11 * at) % 60 for at in range(length)]


def answer(service, prompt, tokens=4, **options):
    return service.submit(prompt, tokens, **options).result()


@pytest.fixture(scope="module")
def engine(tiny):
    with Engine(**tiny.saved_pair(), workers="threads") as engine:
        yield engine


@pytest.fixture
def tokens_read(monkeypatch):
    """By each pass of either model."""
    counts, forward = [], Runner.forward

    def count(runner, feeds, *more):
        counts.append(sum(len(feed.tokens) for feed in feeds))
        return forward(runner, feeds, *more)

    monkeypatch.setattr(Runner, "forward", count)
    return counts


def test_neither_model_reads_a_prefix_twice(engine, tokens_read):
    with engine.serving("sps", gamma=2) as service:
        assert answer(service, PREFIX).cached_tokens == 0
        tokens_read.clear()
        assert answer(service, [*PREFIX, 1, 2, 3], 1).cached_tokens == 48
        assert tokens_read == [5, 5]
        # The last token is always read, and a page that differs ends the match.
        prompts = PREFIX[:48], [*PREFIX[:20], 63, *PREFIX[21:]], [63, *PREFIX[1:]], PREFIX[16:]
        assert [answer(service, one).cached_tokens for one in prompts] == [32, 16, 0, 0]
    assert_nothing_is_held(engine)


def test_it_can_be_turned_off(engine):
    with engine.serving("ar", enable_prefix_caching=False) as service:
        assert [answer(service, PREFIX).cached_tokens for _ in range(2)] == [0, 0]


def test_only_requests_with_one_salt_share(engine):
    with engine.serving("ar") as service:
        salts = [None, "a", "b", "a", None]
        assert [answer(service, PREFIX, cache_salt=one).cached_tokens for one in salts] == [0, 0, 0, 48, 48]
        with pytest.raises(InputError, match="not empty"):
            answer(service, PREFIX, cache_salt="")


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("sps", {}),
        ("sps", {"gamma_by_batch": "1:3,2:0,3-:2"}),
        ("hedged", SETTINGS),
        ("pearl", SETTINGS),
        ("tree", BUSHY),
        ("lookahead", {"window": 3, "ngram": 3, "guesses": 2}),
    ],
)
def test_conversations_keep_their_text_through_preemption_and_eviction(engine, method, settings):
    """Each turn's prompt is the turn before with its answer, so it reuses entries that rounds wrote."""
    prompts, results = [[*PREFIX[:18], number] for number in range(4)], []
    with engine.serving(method, kv_cache_tokens=224, max_step_tokens=40, **settings) as service:
        for tokens in (30, 17, 16):
            futures = [service.submit(one, tokens) for one in prompts]
            results += [future.result() for future in futures]
            assert [one.token_ids for one in results[-4:]] == [
                reference(MODEL, one, tokens) for one in prompts
            ]
            prompts = [
                [*one, *result.token_ids, 5] for one, result in zip(prompts, results[-4:], strict=True)
            ]
            prompts.reverse()  # so that the newest answer's pages are still there
    assert any(one.preemptions for one in results) and max(one.cached_tokens for one in results) >= 32
    assert_nothing_is_held(engine)


@pytest.mark.parametrize(("method", "settings"), [("sps", SETTINGS), ("hedged", SETTINGS), ("tree", BUSHY)])
def test_an_answer_that_ends_anywhere_leaves_both_models_right_entries(engine, method, settings):
    """A wrong entry in the draft's cache would change a sample, and one in the target's the logits."""
    sampling, found = Sampling(temperature=1), {}
    for caches in (False, True):
        with engine.serving(method, enable_prefix_caching=caches, **settings) as service:
            for seed in range(8):
                prompt = other(seed, 10)
                prompt += answer(service, prompt, 22 + seed % 4).token_ids
                found[caches, seed] = answer(service, [*prompt, 5], 6, sampling=sampling, seed=seed)
    for seed in range(8):
        assert found[True, seed].token_ids == found[False, seed].token_ids
        assert found[True, seed].logit_gaps == pytest.approx(found[False, seed].logit_gaps)
    assert {found[True, seed].cached_tokens for seed in range(8)} == {16, 32}


def test_hrad_has_its_features_after_a_hit(tiny):
    with Engine(**tiny.saved_pair(), workers="threads") as engine:
        torch.manual_seed(0)
        engine.models.set_hrad(Hrad(engine.models.target_info.feature_size).to_bytes())
        with engine.serving("specbranch", kv_cache_tokens=128, on_miss="redraft", **SETTINGS) as service:
            assert service.choice.settings.hrad
            answer(service, PREFIX[:33])
            results = [one.result() for one in [service.submit(PREFIX[:size], 40) for size in (32, 33)]]
    assert [one.token_ids for one in results] == [reference(MODEL, PREFIX[:size], 40) for size in (32, 33)]
    assert [one.cached_tokens for one in results] == [16, 32] and results[1].preemptions


def test_a_preempted_sequence_always_has_a_token_left_to_prefill(engine):
    """Its next round may ask H-RAD, which needs a pass before it."""
    batch = Batch(engine.models, Batching(max_batch=2, enable_prefix_caching=True))
    first, preempted = (
        Sequence(engine.models, Request(PREFIX[:size], 2, Sampling(), 0), Autoregressive())
        for size in (40, 32)
    )
    preempted.commit([PREFIX[32]], [0.0])
    preempted.forget_caches()
    with batch.running():
        batch.add(first)
        batch.step()
        batch.add(preempted)
        batch.step()
        assert (preempted.cached_tokens, preempted.prefilled) == (16, 32)
        batch.cancel([preempted])
    assert_nothing_is_held(engine)


def test_a_running_request_shares_its_prompt_and_may_be_cancelled(engine):
    cancel, later = threading.Event(), []

    def join_and_then_cancel(text):
        if not later:
            later.append(service.submit([*PREFIX, 9], 30, on_text=lambda text: cancel.set()))

    with engine.serving("sps", gamma=3) as service:
        first = answer(service, PREFIX, 200, on_text=join_and_then_cancel, cancel=cancel)
        second = later[0].result()
    assert (first.finish_reason, second.cached_tokens) == ("cancelled", 48)
    assert second.token_ids == reference(MODEL, [*PREFIX, 9], 30)
    assert_nothing_is_held(engine)


def blocks_ever_used(model):
    return len(model.runner.store.holders)


def test_the_least_recently_used_goes_first_and_the_budget_holds(tiny):
    with Engine(**tiny.saved_pair(), workers="threads") as engine:
        with engine.serving("sps", gamma=1, kv_cache_tokens=128) as service:
            order = [0, 1, 2, 0, 3, 0, 1]
            cached = [answer(service, other(number)).cached_tokens for number in order]
            for number in range(4, 12):
                answer(service, other(number))
        assert cached == [0, 0, 0, 32, 0, 32, 16]
        assert [call.value for call in engine.models.call_both(blocks_ever_used)] == [8, 8]


def test_entries_with_nan_are_not_reused_once_they_are_scrubbed(tiny):
    target = build()
    target.model.embed_tokens.weight[62] = float("nan")
    with tiny.engine(target, build()) as engine:
        with engine.serving("ar", max_step_tokens=16) as service:
            for _ in range(2):
                with pytest.raises(EngineError, match="NaN"):
                    answer(service, [62, *PREFIX])
            results = [answer(service, PREFIX) for _ in range(2)]
        assert_nothing_is_held(engine)
    assert [one.token_ids for one in results] == [reference(MODEL, PREFIX, 4)] * 2
    assert results[1].cached_tokens == 48


def test_it_is_off_where_entries_depend_on_the_prompts_length(tiny):
    model = build(context=32, rope_parameters={"rope_type": "dynamic", "factor": 4.0, "rope_theta": 1e4})
    with tiny.engine(model, perturbed(model)) as engine, engine.serving() as service:
        answer(service, PREFIX[:20])
        result = answer(service, PREFIX, 8)
    assert (result.cached_tokens, result.token_ids) == (0, reference(model, PREFIX, 8))


def test_models_with_blocks_of_different_sizes_share_pages(tiny):
    target = in_bfloat16(build(hidden_size=64, intermediate_size=64))
    with tiny.engine(target, build(), draft_dtype="float32") as engine:
        assert engine.models.target_info.backend.startswith("tuned")
        with engine.serving("sps", gamma=2) as service:
            first, second = (answer(service, PREFIX, 20) for _ in range(2))
        size = engine.models.target_info.block_size
        assert_nothing_is_held(engine)
    assert second.cached_tokens == 48 // size * size and second.token_ids == first.token_ids
    assert [one.outcome for one in second.run.rounds] == [one.outcome for one in first.run.rounds]
