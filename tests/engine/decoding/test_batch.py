"""Many requests at once: each gets what it would get alone, and the simulator admits them alike."""

import threading

import numpy as np
import pytest

from specbranch.engine import Engine
from specbranch.engine.decoding.batch import Batch, Batching
from specbranch.engine.decoding.sequence import Request, Sequence
from specbranch.engine.hrad.network import Hrad
from specbranch.engine.runners.base import Runner
from specbranch.sim import InputError, Sampling, Settings
from specbranch.sim.serving import Deployment, PassCost, StepCosts, Traffic, serve
from tests.runner_checks import LENGTHS, RAGGED, TIGHT, assert_nothing_is_held, check_ragged_batches
from tests.tiny_models import METHODS, PROMPT, SETTINGS, as_tuned, build, in_bfloat16, perturbed, reference

MAIN = ["ar", "sps", "adaedl", "lookahead", "pearl", "specbranch", "hedged", "tree"]


@pytest.fixture(scope="module")
def engine(tiny):
    with Engine(**tiny.saved_pair(), workers="threads") as engine:
        hrad = Hrad(engine.models.target_info.feature_size)
        hrad.classes.bias.data.zero_()  # so that its random weights give all three signals
        engine.models.set_hrad(hrad.to_bytes())
        yield engine


def test_greedy_text_equals_generate(engine):
    assert engine.models.setup.target_backend == "lean"
    check_ragged_batches(engine, build(), METHODS)


@pytest.mark.parametrize(
    ("family", "options"), [("llama", {}), ("gpt2", {}), ("bloom", {}), ("mistral", {"sliding_window": 8})]
)
def test_and_on_the_stock_model(tiny, family, options):
    target = build(family, **options)
    with tiny.engine(target, perturbed(target), stock=True) as engine:
        check_ragged_batches(engine, target, MAIN if family == "llama" else ["sps", "hedged", "tree"])


def test_and_on_the_tuned_path(tiny):
    target = in_bfloat16(build())
    with tiny.engine(target, perturbed(target), dtype="bfloat16") as engine:
        assert engine.models.setup.target_backend.startswith("tuned")
        check_ragged_batches(engine, as_tuned(target), MAIN)


@pytest.mark.parametrize("method", MAIN)
@pytest.mark.parametrize("draft_context", [256, 32])
def test_sampled_text_never_depends_on_the_neighbours(tiny, method, draft_context):
    options = SETTINGS | {"temperature": 1.0, "top_k": 30}
    with tiny.engine(build(), perturbed(build(context=draft_context))) as engine:
        alone = [
            engine.generate(prompt, method, length, seed=seed, **options).token_ids
            for seed, (prompt, length) in enumerate(zip(RAGGED, LENGTHS, strict=True))
        ]
        for batching in (TIGHT, {"on_miss": "redraft"}):
            results = engine.generate_many(RAGGED, method, LENGTHS, seed=range(6), **batching, **options)
            assert [one.token_ids for one in results] == alone


def test_more_rejections_in_a_step_than_the_mailbox_takes(tiny):
    options = {"gamma": 2, "temperature": 1.0}
    with tiny.engine(build(), build(seed=1), workers="processes") as engine:
        results = engine.generate_many([PROMPT] * 40, "sps", 3, max_batch=40, seed=range(40), **options)
        assert sum(one.run.rounds[0].outcome.rejected for one in results) > 16
        for seed, result in enumerate(results):
            assert result.token_ids == engine.generate(PROMPT, "sps", 3, seed=seed, **options).token_ids


@pytest.mark.parametrize("method", ["specbranch-no-hrad", "hedged"])
def test_after_a_miss_a_batch_skips_or_redrafts(engine, method):
    def steps_alone(on_miss):
        # The first answer is the shorter, so it is never alone.
        short, _ = engine.generate_many([PROMPT] * 2, method, [30, 90], on_miss=on_miss, **SETTINGS)
        assert any(outcome.missed for _, outcome, _ in short.run.rounds)
        return sum(plan.alone_steps for plan, _, _ in short.run.rounds)

    assert steps_alone("skip") == 0 < steps_alone("redraft")


def test_one_pass_serves_the_whole_batch_and_the_cache_keeps_to_its_budget(tiny, monkeypatch):
    forward, passes = Runner.forward, []

    def watch(runner, feeds, *arguments):
        output = forward(runner, feeds, *arguments)
        passes.append((len(runner.embedding), len(feeds), runner.store.blocks_in_use, runner.store.capacity))
        return output

    with tiny.engine(build(), build(vocab_size=72)) as engine:
        monkeypatch.setattr(Runner, "forward", watch)
        engine.generate_many(RAGGED, "hedged", LENGTHS, **TIGHT, **SETTINGS)
        assert max(blocks for _, _, blocks, _ in passes) * 16 <= max(size for *_, size in passes) <= 144
        passes.clear()
        engine.generate_many([PROMPT] * 5, "pearl", 8, gamma=3)
    assert {sequences for _, sequences, *_ in passes} == {5}
    assert [vocabulary for vocabulary, *_ in passes].count(64) == 8


def test_the_engine_and_the_simulator_take_the_same_steps(engine):
    """With steps of one second, the simulator's times count them."""
    limits = TIGHT | {"kv_cache_tokens": 4096}
    ar, batch = Settings(method="ar"), Batch(engine.models, Batching(**limits))
    requests = [Request(*one, Sampling(), 0) for one in zip(RAGGED, LENGTHS, strict=True)]
    sequences = {Sequence(engine.models, request, ar.schedule): [] for request in requests}
    for sequence in sequences:
        batch.add(sequence)
    with batch.running():
        for step in range(1, 100):
            for sequence in batch.step():
                sequences[sequence].append(step)
    traffic = Traffic(np.zeros(6), np.array(list(map(len, RAGGED))), np.array(LENGTHS))
    simulated = serve(Deployment(settings=ar, costs=StepCosts(PassCost(1.0)), **limits), traffic).requests
    assert [(steps[0], steps[-1]) for steps in sequences.values()] == simulated[
        ["first_token", "finished"]
    ].tolist()
    assert len({steps[0] for steps in sequences.values()}) > 3


@pytest.mark.parametrize("method", ["ar", "sps", "lookahead", "hedged", "tree"])
def test_a_stop_string_ends_the_text_before_it_even_across_tokens(engine, method):
    whole, pieces = engine.generate(PROMPT, "ar", 30), []
    words = whole.text.split()
    stop = f"{words[9][1:]} {words[10]} "
    result = engine.generate(PROMPT, method, 30, stop=["never", stop], on_text=pieces.append, **SETTINGS)
    assert result.text == "".join(pieces) == whole.text[: whole.text.index(stop)]
    assert (result.finish_reason, result.token_ids) == ("stop_string", whole.token_ids[:12])
    assert result.run.tokens == 11


def test_text_that_only_begins_a_stop_string_is_sent_at_the_end(engine):
    whole, pieces = engine.generate(PROMPT, "ar", 5).text, []
    assert engine.generate(PROMPT, "ar", 5, stop=f"{whole[-6:]}!", on_text=pieces.append).text == whole
    assert "".join(pieces) == whole and pieces[-1] == whole[-6:]


def test_cancelling_frees_a_place_and_spoils_no_neighbour(engine):
    cancels, pieces = [threading.Event() for _ in RAGGED], [""] * 6

    def on_text(index, text):
        pieces[index] += text
        if index == 1 and len(pieces[1].split()) > 4:
            cancels[1].set()
            cancels[4].set()  # which is still waiting

    results = engine.generate_many(
        RAGGED, "hedged", 30, max_batch=2, cancel=cancels, on_text=on_text, **SETTINGS
    )
    assert [index for index, one in enumerate(results) if one.finish_reason == "cancelled"] == [1, 4]
    assert 4 < len(results[1].token_ids) < 12 and results[4].token_ids == []
    for prompt, result, text in zip(RAGGED, results, pieces, strict=True):
        assert result.token_ids == reference(build(), prompt, 30)[: len(result.token_ids)]
        assert result.text == text
    assert_nothing_is_held(engine)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompts": "w5 w6"}, "list of prompts"),
        ({"prompts": PROMPT}, "list of prompts"),
        ({"prompts": [{"role": "user", "content": "w5"}]}, "list of prompts"),
        ({"prompts": [PROMPT, []]}, r"prompts\[1\]: The prompt is empty"),
        ({"max_batch": 0}, "max_batch"),
        ({"on_miss": "wait"}, "on_miss"),
        ({"seed": [1]}, "2 prompts, and seed has 1"),
        ({"seed": [1, -1]}, "seed should be"),
        ({"stop": ""}, "stop should be"),
        ({"stop": [3]}, "stop should be"),
        (
            {"kv_cache_tokens": 64},
            r"prompts\[0\] and its answer may take 134 tokens, and the KV cache has room for 63",
        ),
        ({"prompts": [PROMPT, None]}, r"prompts\[1\]: A prompt should be"),
        ({"cancel": True}, "threading.Event"),
    ],
)
def test_bad_input_is_refused_and_the_engine_goes_on(engine, options, message):
    with pytest.raises(InputError, match=message):
        engine.generate_many(**{"prompts": [PROMPT] * 2, "method": "ar"} | options)
    assert engine.generate_many([]) == []
    assert engine.generate_many([PROMPT], "ar", 3)[0].token_ids == reference(build(), PROMPT, 3)
