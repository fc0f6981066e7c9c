"""Trees of draft tokens. The tests that go through every method cover `tree` too."""

import numpy as np
import pytest

from specbranch import analysis
from specbranch.engine import Engine
from specbranch.engine.decoding import sequence
from specbranch.engine.decoding.batch import Batch
from specbranch.engine.decoding.script import AcceptanceScript
from specbranch.engine.decoding.sequence import Request, Sequence
from specbranch.engine.measure.recording import record
from specbranch.engine.runners.base import Runner
from specbranch.sim import AlphaModel, Costs, InputError, Sampling, Settings, simulate
from specbranch.sim.acceptance.alpha_model import rank_odds
from specbranch.sim.acceptance.recorded import Trace
from specbranch.sim.acceptance.request_set import RequestSet
from specbranch.sim.methods.tree import Tree
from tests.engine.decoding.test_replay import records
from tests.engine.decoding.test_sampling import SIGNIFICANCE, joint_p_value
from tests.runner_checks import LENGTHS, RAGGED, TIGHT, assert_nothing_is_held, check_trees, decoded
from tests.tiny_models import (
    BUSHY,
    PROMPT,
    as_tuned,
    build,
    in_bfloat16,
    markov,
    perturbed,
    reference,
)


class Fan(Tree):
    """Wide at the root, and a chain below."""

    def level_width(self, depth):
        return self.lanes if depth == 1 else 1


@pytest.fixture(scope="module")
def engine(tiny):
    with Engine(**tiny.saved_pair(), workers="threads") as engine:
        yield engine


@pytest.fixture
def passes(monkeypatch):
    """For each pass, its model's vocabulary and each sequence's tokens."""
    forward, seen = Runner.forward, []

    def watch(runner, feeds, features=False):
        seen.append((len(runner.embedding), [len(feed.tokens) for feed in feeds]))
        return forward(runner, feeds, features)

    monkeypatch.setattr(Runner, "forward", watch)
    return seen


@pytest.mark.parametrize(
    ("family", "options", "backend"),
    [
        ("llama", {}, "lean"),
        ("gpt2", {}, "stock"),
        ("bloom", {}, "stock"),  # ALiBi, which ignores a tree mask
        ("mistral", {"sliding_window": 3}, "stock"),  # shorter than the tree is deep
    ],
)
def test_greedy_text_equals_generate_alone_and_with_preemption(tiny, family, options, backend):
    target = build(family, **options)
    with tiny.engine(target, perturbed(target, 0.04)) as engine:
        assert engine.models.setup.target_backend == backend
        check_trees(engine, target)


def test_and_on_the_tuned_path(tiny):
    target = in_bfloat16(build())
    with tiny.engine(target, perturbed(target, 0.06), dtype="bfloat16") as engine:
        assert engine.models.setup.target_backend.startswith("tuned")
        check_trees(engine, as_tuned(target))


@pytest.mark.parametrize("stock", [False, True])
def test_a_tree_may_have_more_nodes_than_the_context_has_positions(tiny, stock):
    target = build(context=48)
    with tiny.engine(target, perturbed(target, 0.06), stock=stock) as engine:
        result = engine.generate(PROMPT, "tree", 12, gamma=3, lanes=32, epsilon=0)
    assert result.token_ids == reference(target, PROMPT, 12)
    assert {plan.trunk + plan.side_tokens for plan, _, _ in result.run.rounds} == {96}


@pytest.mark.parametrize("draft_context", [256, 32])
def test_sampled_text_never_depends_on_the_neighbours(tiny, draft_context):
    options = BUSHY | {"temperature": 1.0, "top_k": 30}
    with tiny.engine(build(), perturbed(build(context=draft_context), 0.04)) as engine:
        alone = [
            engine.generate(prompt, "tree", length, seed=seed, **options)
            for seed, (prompt, length) in enumerate(zip(RAGGED, LENGTHS, strict=True))
        ]
        together = engine.generate_many(RAGGED, "tree", LENGTHS, seed=range(6), **TIGHT, **options)
    assert [(one.token_ids, records(one.run)) for one in together] == [
        (one.token_ids, records(one.run)) for one in alone
    ]
    assert any(outcome.siblings for one in alone for _, outcome, _ in one.run.rounds)
    assert any(one.preemptions for one in together)


@pytest.mark.parametrize("sampling", [{}, {"temperature": 0.9, "top_p": 0.95}])
@pytest.mark.parametrize("gamma", [1, 4])
def test_with_one_lane_it_is_sps_round_for_round(engine, sampling, gamma):
    chain, tree = (
        engine.generate_many(RAGGED, method, LENGTHS, seed=range(6), gamma=gamma, **settings, **sampling)
        for method, settings in (("sps", {}), ("tree", {"lanes": 1, "epsilon": 0}))
    )
    for one, other in zip(chain, tree, strict=True):
        assert (one.token_ids, records(one.run)) == (other.token_ids, records(other.run))
        assert one.logit_gaps == pytest.approx(other.logit_gaps)
    assert {outcome.rejected for one in tree for _, outcome, _ in one.run.rounds} == {True, False}


@pytest.fixture(scope="module")
def three_tokens(tiny):
    """The draft is sure only after token 2, so a node's chance depends much on the token above it."""
    target = markov([[0.45, 0.35, 0.2], [0.25, 0.25, 0.5], [0.9, 0.05, 0.05]])
    draft = markov([[0.33, 0.35, 0.32], [0.34, 0.01, 0.65], [0.96, 0.02, 0.02]])
    with tiny.engine(target, draft) as engine:
        yield engine, target


def joint_of_a_tree(pair, **settings):
    settings = {"gamma": 3, "lanes": 2, "epsilon": 0} | settings
    return joint_p_value(*pair, "tree", 2000, (2,), settings=settings, temperature=1.0)


@pytest.mark.parametrize("settings", [{}, {"lanes": 5, "epsilon": 0.1}], ids=["full", "cut by chance"])
def test_sampled_answers_have_the_targets_joint_distribution(three_tokens, settings):
    assert joint_of_a_tree(three_tokens, **settings) > SIGNIFICANCE


def test_the_joint_test_fails_if_the_tree_is_pruned_afterwards(three_tokens, monkeypatch):
    monkeypatch.setattr(sequence, "require_lossless", lambda *arguments: None)
    monkeypatch.setattr("specbranch.engine.api.require_lossless", lambda *arguments: None)
    assert joint_of_a_tree(three_tokens, verified_tokens=5) < 1e-6


def test_pruning_narrows_the_pass_and_keeps_the_greedy_text(engine, passes):
    for verified in (1, 2, 7):
        result = engine.generate(PROMPT, "tree", 40, **BUSHY, verified_tokens=verified)
        assert result.token_ids == reference(build(), PROMPT, 40)
        assert {1 + plan.trunk + plan.side_tokens for plan, _, _ in result.run.rounds} == {verified}
        assert passes[-1][1] == [verified]


def test_pruning_is_refused_when_sampling_before_any_pass(tiny, engine, passes):
    pruned = {"verified_tokens": 6, "temperature": 1.0}
    for method in ("tree", "auto"):
        with pytest.raises(InputError, match="would bias a sampled answer"):
            engine.generate(PROMPT, method, 8, **pruned)
    with pytest.raises(InputError, match="would bias a sampled answer"):
        analysis.validate(**tiny.saved_pair(), workers="threads", method="ar,tree", **pruned)
    assert not passes
    found = analysis.check("tree", **BUSHY, verified_tokens=6)
    assert [one.passed for one in found.tests] == [True, False]
    assert "only when greedy" in found.verdict


def test_a_service_that_prunes_refuses_only_the_sampled_requests(engine):
    with engine.serving("tree", **BUSHY, verified_tokens=6) as service:
        neighbour = service.submit(PROMPT, 40)
        with pytest.raises(InputError, match="Use temperature 0"):
            service.submit(PROMPT, 8, Sampling(temperature=1))
        assert neighbour.result().token_ids == reference(build(), PROMPT, 40)
        assert service.unanswered == 0
    assert_nothing_is_held(engine)


def test_a_level_is_one_pass_for_the_batch_and_no_accepted_token_is_read_again(tiny, passes):
    target = build()
    draft = perturbed(target, 0.06)
    draft.resize_token_embeddings(72, mean_resizing=False)  # to tell its passes from the target's
    with tiny.engine(target, draft) as engine:
        passes.clear()
        results = engine.generate_many([PROMPT] * 3, "tree", 40, gamma=3, lanes=4, epsilon=0)
    rounds, expected = records(results[0].run), []
    for before in [None, *(outcome for _, outcome in rounds[:-1])]:
        # The draft never read its last level, so after a whole path it lacks two tokens.
        unread = 2 if before and before.committed == 4 else 1
        expected += [(72, [unread] * 3), (72, [4] * 3), (72, [4] * 3), (64, [13] * 3)]
    assert passes[2:] == expected
    assert any(outcome.siblings and outcome.committed > 2 for _, outcome in rounds)


@pytest.mark.parametrize(("end", "text"), [(1, [0, 1]), (2, [0, 1, 2]), (3, [0, 1, 2] * 3)])
def test_an_end_token_ends_the_answer_on_the_walk_and_nowhere_else(tiny, end, text):
    """The target counts 0, 1, 2, 0. After 0 the draft prefers 3, so the walk goes through a sibling."""
    counting = np.eye(4)[[1, 2, 0, 0]] * 0.96 + 0.01
    target, draft = markov(counting.tolist()), markov([[0.05, 0.4, 0.05, 0.5], *counting[1:].tolist()])
    target.generation_config.eos_token_id = end
    with tiny.engine(target, draft) as engine:
        result = engine.generate([2], "tree", 9, **BUSHY)
    assert (result.token_ids, result.run.tokens) == (text, len(text) - 1)
    assert result.finish_reason == ("max_new_tokens" if end == 3 else "end_token")
    plan, outcome, _ = result.run.rounds[0]
    assert (plan.trunk, outcome.siblings) == (4, 1)


def test_look_ups_take_turns_with_trees(tiny):
    target, kinds = build(vocab_size=4), set()
    with tiny.engine(target, perturbed(target, 0.1), drafter="ngram+model") as engine:
        for prompt in ([0], [1, 2], [3, 3, 1]):
            result = engine.generate(prompt, "tree", 80, **BUSHY)
            assert result.token_ids == reference(target, prompt, 80)
            kinds |= {plan.side_tokens > 0 for plan, _, _ in result.run.rounds}
    assert kinds == {True, False}
    with Engine(tiny.save(target), drafter="ngram", workers="threads") as engine:
        result = engine.generate([0], "tree", 8, **BUSHY)
    assert (result.settings.method, result.notes[0].code) == ("sps", "look_up_has_no_tree")


@pytest.mark.parametrize("workers", ["threads", pytest.param("processes", marks=pytest.mark.slow)])
def test_a_users_own_tree(tiny, workers):
    with Engine(**tiny.saved_pair(), workers=workers) as engine:
        greedy, sampled = (engine.generate(PROMPT, Fan, 40, **BUSHY, temperature=one) for one in (0, 1))
    assert greedy.token_ids == reference(build(), PROMPT, 40)
    for result in (greedy, sampled):
        assert {(plan.trunk, plan.side_tokens) for plan, _, _ in result.run.rounds} == {(4, 3)}
        assert result.notes == []


def test_the_check_passes_a_users_own_tree():
    found = analysis.check(Fan, gamma=2, lanes=3, epsilon=0)
    assert (found.lossless, len(found.tests)) == (True, 3)


def test_a_replay_is_exact_where_no_node_off_the_path_competes(engine):
    """Below a root's children there is nothing, so the trace knows all that the tree depends on."""
    settings, request = (
        Settings(method="tree", gamma=1, lanes=4, epsilon=0.1),
        Request(PROMPT, 60, Sampling(), 0),
    )
    traces = [record(engine.models, [request])[0].trace]
    run = engine.decode(request, settings, odds=rank_odds(traces)).run
    assert records(run) == records(simulate(settings, Costs.unit(5), traces).runs[0])
    assert len({plan.side_tokens for plan, _ in records(run)}) > 1


def test_a_replay_gives_nodes_off_the_path_the_confidences_that_follow_doubt():
    def strays(confidence):
        trace = Trace(prompt_tokens=1, rank=[0] * 6, confidence=confidence, entropy=[0.0] * 6)
        return set(RequestSet([trace], 1, 0).of(Settings(method="tree", **BUSHY)).strays[0])

    assert strays([1, 1, 0.3, 0.6, 1, 0.9]) == {0.6, 1}
    assert strays([1] * 6) == {1}


def scripted_and_simulated(engine, settings, traces, sampling):
    odds, scripted = rank_odds(AlphaModel(alpha=0.6)), []
    for trace in traces:
        request = Request(PROMPT, len(trace), sampling, 0)
        scripted.append(
            decoded(engine.models, request, settings.schedule, odds, AcceptanceScript(trace, 64)).run
        )
    return scripted, simulate(settings, Costs.unit(5), traces, odds=odds).runs


@pytest.mark.parametrize(
    ("verified", "sampling"), [(0, Sampling()), (0, Sampling(temperature=1)), (6, Sampling())]
)
def test_at_one_confidence_a_script_gives_the_simulators_rounds(engine, verified, sampling):
    settings = Settings(method="tree", gamma=5, lanes=4, epsilon=0.06, verified_tokens=verified)
    trace = AlphaModel(alpha=0.6).draw(119, 1, np.random.default_rng(0), len(PROMPT))
    trace = trace.model_copy(update={"confidence": [0.55] * len(trace)})
    (scripted,), (simulated,) = scripted_and_simulated(engine, settings, [trace], sampling)
    assert records(scripted) == records(simulated)
    assert any(outcome.siblings for _, outcome in records(scripted))


def test_at_drawn_confidences_it_gives_as_many_and_as_wide(engine):
    settings, rng = Settings(method="tree", gamma=4, lanes=4, epsilon=0.05), np.random.default_rng(0)
    traces = [AlphaModel(alpha=0.6).draw(200, 1, rng, len(PROMPT)) for _ in range(4)]
    scripted, simulated = (
        np.sum([(1, plan.trunk, plan.side_tokens) for run in runs for plan, _ in records(run)], axis=0)
        for runs in scripted_and_simulated(engine, settings, traces, Sampling())
    )
    assert scripted == pytest.approx(simulated, rel=0.05)


def test_a_draft_that_trusts_no_token_leaves_the_target_a_plain_pass(engine):
    schedule = Settings(method="tree", gamma=3, lanes=2, epsilon=1.0).schedule
    alone = Sequence(engine.models, Request(PROMPT, 9, Sampling(), 0), schedule, rank_odds(AlphaModel()))
    Batch.of(alone).run_to_end()
    assert alone.tokens == reference(build(), PROMPT, 9)
    assert {(plan.trunk, plan.alone_steps) for plan, _ in records(alone.run)} == {(0, 1)}
