"""transformers on scripted random weights: it must meet the very acceptance that our engine meets."""

import numpy as np
import pytest
import transformers

from benchmarks.gpu_bundle.jobs import peers
from benchmarks.gpu_bundle.jobs.scripted_transformers import Assistance, ScriptedTransformers
from specbranch.engine.decoding.script import AcceptanceScript
from specbranch.engine.decoding.sequence import Request
from specbranch.sim import AlphaModel, Sampling, Settings
from tests.runner_checks import decoded
from tests.tiny_models import PROMPT, build

TOKENS = 40
REQUEST = Request(PROMPT, TOKENS, Sampling(), 0)
SCRIPT = AcceptanceScript(AlphaModel(alpha=0.7).draw(TOKENS - 1, 1, np.random.default_rng(1)), 64)
ANSWER = [SCRIPT.answer(position) for position in range(TOKENS)]


@pytest.fixture(scope="module")
def models(tiny):
    shape = {"num_hidden_layers": 1, "eos_token_id": ANSWER[3]}
    with tiny.engine(build(**shape), build(**shape), random_weights=True, dtype="float32") as engine:
        yield engine.models


def watched(models, script=SCRIPT):
    """A peer, and the positions that each pass of its target and of its draft really computed."""
    peer = ScriptedTransformers(models.target_spec, models.draft_spec, len(PROMPT) + TOKENS)
    peer.follow(REQUEST, script)
    passes = [], []
    for one, own in zip((peer.target, peer.draft), passes, strict=True):
        one.model.model.layers[-1].register_forward_hook(
            lambda _, __, keywords, ___, own=own: own.append(keywords["position_ids"][0].tolist()),
            with_kwargs=True,
        )
    return peer, *passes


def rounds_of(passes):
    """Each round's first output position and its draft tokens."""
    read = [[at for at in positions if at >= len(PROMPT) - 1] for positions in passes]
    return [(own[0] - len(PROMPT) + 1, len(own) - 1) for own in read]


@pytest.mark.parametrize("gamma", [1, 4])
def test_assisted_generation_plays_the_rounds_of_our_sps(models, gamma):
    # Its prefill already tests a draft, which ours does not. A rejection there gives both the same start.
    script = SCRIPT._replace(trace=SCRIPT.trace.model_copy(update={"rank": [1, *SCRIPT.trace.rank[1:]]}))
    ours = decoded(models, REQUEST, Settings(method="sps", gamma=gamma).schedule, (), script)
    peer, target, draft = watched(models, script)
    tokens, passes = peer.generate(REQUEST, Assistance(gamma))
    theirs = rounds_of(target)
    assert tokens == ours.tokens
    assert [start for start, _ in theirs[1:]] == [one.plan.position for one in ours.run.rounds]
    assert passes == len(target) == 1 + len(ours.run.rounds) < 0.7 * TOKENS
    assert [drafted for _, drafted in theirs] == [min(gamma, TOKENS - 1 - start) for start, _ in theirs]
    assert len(draft) == sum(drafted for _, drafted in theirs)


def test_its_stop_rule_reads_the_scripts_confidence(models, monkeypatch):
    # With scikit-learn it would move its threshold between rounds.
    monkeypatch.setattr(transformers.generation.candidate_generator, "is_sklearn_available", lambda: False)
    peer, target, _ = watched(models)
    assert peer.generate(REQUEST, Assistance(20, 0.4))[0] == ANSWER
    trace, start, expected = SCRIPT.trace, 0, []
    while start < TOKENS:
        most = min(20, TOKENS - 1 - start)
        drafted = next((n + 1 for n in range(most) if trace.confidence[start + n] < 0.4), most)
        expected.append((start, drafted))
        start += 1 + next((n for n in range(drafted) if trace.rank[start + n]), drafted)
    assert rounds_of(target) == expected
    assert len({drafted for _, drafted in expected}) > 3


def test_a_compiled_pass_follows_each_new_script_and_keeps_all_its_work(models):
    graphs = []

    def backend(graph, inputs):
        graphs.append(
            [node.meta["example_value"].shape for node in graph.graph.output_node().all_input_nodes]
        )
        return graph.forward

    peer = ScriptedTransformers(models.target_spec, models.draft_spec, len(PROMPT) + TOKENS)
    config = transformers.CompileConfig(backend=backend, mode=None)
    config._compile_all_devices = True
    peer.target.model.generation_config.compile_config = config
    short = REQUEST._replace(max_new_tokens=5)
    for script in (SCRIPT, SCRIPT._replace(vocab_size=61)):
        peer.follow(short, script)
        assert peer.generate(short, static=True) == ([script.answer(at) for at in range(5)], 5)
    (outputs,) = graphs
    assert (1, 1, 64) in outputs  # the logits


def test_a_race_reports_before_it_compiles_and_outlives_a_compiler_that_fails(models, monkeypatch):
    real = ScriptedTransformers.generate

    def generate(peer, request, assistance=None, static=False):
        if static and assistance:
            raise RuntimeError("no\ncompiler")
        return real(peer, request, assistance, static)

    monkeypatch.setattr(ScriptedTransformers, "generate", generate)
    race, reports = peers.Race(models, [REQUEST._replace(max_new_tokens=6)] * 3, [SCRIPT] * 3, (), 0.7), []
    ours = [Settings(method="ar"), Settings(method="pearl", gamma=2)]
    race.run(ours, peers.ASSISTANCES[:3], reports.append)
    first, *_, last = reports
    assert [one.name for one in first.runs] == ["ar", "pearl", "generate", *["assisted generation"] * 2]
    assert "generate was not timed" in first.notes[0]
    assert last.runs[:-1] == first.runs and last.runs[-1].settings == "static cache"
    assert last.notes == ["With a static cache, assisted generation did not run (RuntimeError: no compiler)."]
    assert all(one.tokens == 18 and (one.passes < 18) == one.speculates for one in last.runs)
