"""Checks that every runner must pass, on a CPU and on a GPU."""

import torch

from specbranch.engine.decoding.batch import Batch
from specbranch.engine.decoding.sequence import Request, Sequence
from specbranch.engine.measure import turns
from specbranch.engine.measure.timing import Bench, grid_up_to
from specbranch.engine.runners.base import Feed
from specbranch.engine.runners.paging import keep_paths
from specbranch.sim import METHODS, AlphaModel, Choices, Settings
from specbranch.sim.acceptance.alpha_model import rank_odds
from tests.tiny_models import BUSHY, PROMPT, SETTINGS, reference

CHOICES = Choices(**SETTINGS, hrad=False, window=3, ngram=3, guesses=2)


class Lone:
    """A runner with one cache."""

    def __init__(self, runner, prompt_tokens=0):
        self.runner, self.cache = runner, runner.open(prompt_tokens)
        self.truncate = self.cache.truncate

    def keep_path(self, slot):
        keep_paths([(self.cache, slot)])

    def __len__(self):
        return len(self.cache)

    def forward(self, tokens, parents=None, outputs=1, features=False):
        return self.runner.forward([Feed(self.cache, tokens, parents, outputs)], features)


def decoded(*arguments):
    sequence = Sequence(*arguments)
    Batch.of(sequence).run_to_end()
    return sequence


def in_turns(models, sequences, *benches):
    turns.share_prompt(models, sequences.values(), *(bench.cache for bench in benches))
    batches = {name: Batch.of(one) for name, one in sequences.items()}
    contenders = {
        name: turns.contender_of(one, turns.lone_steps(one, 14), False) for name, one in batches.items()
    }
    turns.take_turns(models, contenders | {one: turns.Contender(one.steps(), [one.cache]) for one in benches})


def blocks_in_use(model):
    return model.runner.store.blocks_in_use + len(model.caches) + len(model.outputs)


def assert_nothing_is_held(engine):
    assert {call.value for call in engine.models.call_both(blocks_in_use)} == {0}


def counts(sequence):
    return sequence.tokens, [(plan, outcome) for plan, outcome, _ in sequence.run.rounds]


def check_turns(engine, monkeypatch, prompt, sampling):
    monkeypatch.setattr(turns, "_TURN_SECONDS", 0)
    models, request, odds = engine.models, Request(prompt, 14, sampling, 3), rank_odds(AlphaModel())
    chosen = {method: Settings(method=method, **CHOICES.for_method(method)).schedule for method in METHODS}
    alone = {name: decoded(models, request, one, odds) for name, one in chosen.items()}
    together = {name: Sequence(models, request, one, odds) for name, one in chosen.items()}
    bench = Bench(models, [len(prompt) + 7], sampling, grid_up_to(2, 2, 1))
    in_turns(models, together, bench)
    assert_nothing_is_held(engine)
    assert {name: counts(one) for name, one in together.items()} == {
        name: counts(one) for name, one in alone.items()
    }
    assert bench.costs(models.footprints).target.sizes == [1, 2]


# Prompts and answers of many lengths, in a cache that cannot hold four of them to their ends.
RAGGED = [[(5 * length + 7 * at) % 64 for at in range(length)] for length in (19, 1, 41, 6, 12, 3)]
LENGTHS = [30, 41, 9, 1, 38, 24]
TIGHT = {"max_batch": 4, "max_step_tokens": 36, "kv_cache_tokens": 144}


def check_ragged_batches(engine, oracle, methods):
    expected = [reference(oracle, *request) for request in zip(RAGGED, LENGTHS, strict=True)]
    preempted = set()
    for method in methods:
        has_lanes = Settings(method=method, **CHOICES.for_method(method)).schedule.has_lanes
        for on_miss in ["skip", "redraft"][: 1 + has_lanes]:
            results = engine.generate_many(RAGGED, method, LENGTHS, **TIGHT, on_miss=on_miss, **SETTINGS)
            assert [one.token_ids for one in results] == expected, (method, on_miss)
            preempted |= {method for one in results if one.preemptions}
    assert preempted
    assert_nothing_is_held(engine)


def check_trees(engine, oracle):
    """Alone, and then in a batch whose cache is too small. The walks must leave the trees' first paths."""
    expected = [reference(oracle, *request) for request in zip(RAGGED, LENGTHS, strict=True)]
    alone = engine.generate(RAGGED[0], "tree", LENGTHS[0], **BUSHY)
    together = engine.generate_many(RAGGED, "tree", LENGTHS, **TIGHT, **BUSHY)
    assert [one.token_ids for one in (alone, *together)] == [expected[0], *expected]
    assert any(
        outcome.siblings and outcome.committed > 2 for one in together for _, outcome, _ in one.run.rounds
    )
    assert any(one.preemptions for one in together)
    assert_nothing_is_held(engine)


def check_lanes_and_rollback(runner, oracle, tolerance, prefix=PROMPT):
    """For one sequence, and then for a ragged batch whose blocks are interleaved."""
    for prefixes in ([prefix], [prefix[:4], prefix, prefix[1:]]):
        _check_batch(runner, oracle, tolerance, prefixes)
        assert runner.store.blocks_in_use == 0


def _check_batch(runner, oracle, tolerance, prefixes):
    def expect(feeds, texts):
        logits = runner.forward(feeds).logits
        plain = torch.stack([oracle(torch.tensor([text])).logits[0, -1] for text in texts])
        torch.testing.assert_close(logits.cpu(), plain.to(logits.dtype), atol=tolerance, rtol=0)

    caches = [runner.open() for _ in prefixes]
    expect(list(map(Feed, caches, prefixes)), prefixes)
    # The sequences have 3, 2 and 4 lanes.
    lanes = [[list(prefix)] * count for prefix, count in zip(prefixes, (3, 2, 4), strict=False)]
    tips = [[len(prefix) - 1] * len(own) for prefix, own in zip(prefixes, lanes, strict=True)]
    for depth in range(5):
        lanes = [[[*lane, 10 * at + 10 + depth] for at, lane in enumerate(own)] for own in lanes]
        feeds = [
            Feed(cache, [lane[-1] for lane in own], parents, len(own))
            for cache, own, parents in zip(caches, lanes, tips, strict=True)
        ]
        expect(feeds, [lane for own in lanes for lane in own])
        tips = [list(range(len(feed.cache) - feed.outputs, len(feed.cache))) for feed in feeds]
    assert len(caches[0]) == len(prefixes[0]) + 15
    keep_paths([(cache, own[1]) for cache, own in zip(caches, tips, strict=True)])
    expect(
        [Feed(cache, [1, 2], outputs=2) for cache in caches],
        [[*own[1], *more] for own in lanes for more in ([1], [1, 2])],
    )
    for cache in caches:
        cache.truncate(3)
    expect([Feed(cache, [4]) for cache in caches], [[*prefix[:3], 4] for prefix in prefixes])
    for cache in caches:
        cache.truncate(0)
