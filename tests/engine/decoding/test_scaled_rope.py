"""Rotary angles that change with the length of the text give the tokens of transformers' `generate`."""

import copy
import inspect

import pytest
import transformers

from specbranch.engine.decoding.sequence import Request, Sequence
from specbranch.engine.measure import turns
from specbranch.engine.measure.recording import record
from specbranch.engine.measure.timing import PROBE, measure_costs
from specbranch.engine.runners.scaled_rope import stock_runner
from specbranch.sim.sampling import Sampling
from tests.runner_checks import Lone, check_lanes_and_rollback, in_turns
from tests.tiny_models import BUSHY, METHODS, SETTINGS, WITH_DRAFT, build, perturbed, reference

SWITCH = 16
DYNAMIC = {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 8.0}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "original_max_position_embeddings": SWITCH,
    "short_factor": [1.0, 1.1, 1.2, 1.3],
    "long_factor": [1.5, 4.0, 16.0, 40.0],
}
REREADS = {"original_max_position_embeddings": SWITCH}
PHIMOE = {
    "rope_parameters": LONGROPE | {"short_mscale": 1.0, "long_mscale": 1.5},
    "num_local_experts": 4,
    "experts_implementation": "eager",
}


def by_layer_type(rope):
    return {
        "head_dim": 8,
        "sliding_window": 8,
        "layer_types": ["full_attention", "sliding_attention"],
        "rope_parameters": {"full_attention": rope, "sliding_attention": {"rope_type": "default"}},
    }


MODELS = {
    "phi3": ("phi3", {"rope_parameters": LONGROPE, **REREADS}),
    "phimoe": ("phimoe", PHIMOE | REREADS),
    "longrope": ("llama", {"rope_parameters": LONGROPE}),
    "dynamic": ("llama", {"rope_parameters": DYNAMIC, "context": SWITCH}),
    "longrope by layer type": ("olmo3", by_layer_type(LONGROPE)),
    "dynamic by layer type": ("olmo3", by_layer_type(DYNAMIC) | {"context": SWITCH}),
}
MAIN = ["phi3", "longrope", "dynamic"]


def model_of(case):
    family, options = MODELS[case]
    return build(family, **copy.deepcopy(options))


def prompt_of(length):
    return [(7 * index + length) % 64 for index in range(length)]


def loses_the_text_at_the_switch(model):
    """Phi's `generate` in transformers 5.17 drops its cache there, and then reads only the newest token."""
    source = inspect.getsource(model.prepare_inputs_for_generation)
    return "original_max_position_embeddings" in source and "next_sequence_length" not in source


def expected(model, prompt, count):
    """From a copy, because dynamic scaling remembers the longest text so far."""
    model = copy.deepcopy(model)
    if not loses_the_text_at_the_switch(model) or len(prompt) > SWITCH:
        return reference(model, prompt, count)
    # A second call reads the text again, as a single one does in later releases.
    before = reference(model, prompt, min(count, SWITCH + 1 - len(prompt)))
    return before + (reference(model, prompt + before, count - len(before)) if count > len(before) else [])


@pytest.mark.parametrize("case", MODELS)
def test_every_method_before_across_and_past_the_switch(tiny, case):
    """The longest goes first, so that it could leave its angles behind. Only guesses cross in the last."""
    rope_update = inspect.getsource(transformers.modeling_rope_utils.dynamic_rope_update)
    if case == "longrope by layer type" and 'if not hasattr(self, f"{layer_type}_long' in rope_update:
        pytest.skip("this transformers fails on its own second pass past the switch")
    target = model_of(case)
    with tiny.engine(target, perturbed(target)) as engine:
        for length, count in [(24, 12), (SWITCH + 1, 6), (SWITCH, 6), (6, 22), (9, 8)]:
            text = expected(target, prompt_of(length), count)
            for method in METHODS if case in MAIN else ("specbranch", "lookahead"):
                result = engine.generate(prompt_of(length), method, count, **SETTINGS)
                assert result.token_ids == text, (method, length)


@pytest.mark.parametrize("case", MAIN)
def test_a_full_tree_across_the_switch(tiny, case):
    target, prompts = model_of(case), [prompt_of(length) for length in (24, 6, SWITCH - 1, 9, 12)]
    with tiny.engine(target, perturbed(target, 0.04)) as engine:
        results = engine.generate_many(prompts, "tree", 20, **BUSHY)
    assert [one.token_ids for one in results] == [expected(target, prompt, 20) for prompt in prompts]
    assert any(outcome.siblings for one in results for _, outcome, _ in one.run.rounds)


@pytest.mark.parametrize("case", MAIN)
def test_a_draft_that_equals_the_target_is_never_rejected(tiny, case):
    target = model_of(case)
    with tiny.engine(target, target) as engine:
        for method in WITH_DRAFT:
            rounds = engine.generate(prompt_of(6), method, 22, **SETTINGS).run.rounds
            assert not any(outcome.rejected for _, outcome, _ in rounds), method


@pytest.mark.parametrize("case", MAIN)
def test_methods_that_take_turns_on_a_shared_prompt(tiny, case, monkeypatch):
    monkeypatch.setattr(turns, "_TURN_SECONDS", 0)
    target = model_of(case)
    with tiny.engine(target, perturbed(target)) as engine:
        models = engine.models
        methods = ("ar", "sps", "specbranch", "lookahead")
        schedules = {one: engine.generate([1], one, 1, **SETTINGS).settings.schedule for one in methods}
        for length in (24, SWITCH + 1, SWITCH, 9, 1):
            request = Request(prompt_of(length), 18, Sampling(), 0)
            decodings = {name: Sequence(models, request, one, ()) for name, one in schedules.items()}
            in_turns(models, decodings)
            text = expected(target, request.prompt, 18)
            assert {name: one.tokens for name, one in decodings.items()} == dict.fromkeys(methods, text)


@pytest.mark.parametrize("case", MAIN)
def test_a_batch_with_chunked_prompts_and_preemption(tiny, case):
    target, prompts = model_of(case), [prompt_of(length) for length in (24, 6, SWITCH, 9)]
    with tiny.engine(target, perturbed(target)) as engine:
        limits = {"max_step_tokens": 11, "kv_cache_tokens": 112}
        results = engine.generate_many(prompts, "specbranch", 30, **limits, **SETTINGS)
    assert [one.token_ids for one in results] == [expected(target, prompt, 30) for prompt in prompts]
    assert any(one.preemptions for one in results)


@pytest.mark.parametrize("case", MAIN)
def test_recording_short_and_long_prompts_in_one_batch_after_timing(tiny, case):
    target = model_of(case)
    with tiny.engine(target, target) as engine:
        measure_costs(engine.models, [8, SWITCH, 40], Sampling(), PROBE)
        requests = [Request(prompt_of(length), 14, Sampling(), 0) for length in (20, 2, 9)]
        for request, (trace, answer) in zip(requests, record(engine.models, requests), strict=True):
            assert answer.tokens == expected(target, request.prompt, 14)
            assert set(trace.rank) == {0}


def test_lanes_and_rollbacks_at_the_switch_equal_passes_without_a_cache():
    model = model_of("phi3")
    for length in range(SWITCH - 5, SWITCH + 2):
        check_lanes_and_rollback(stock_runner(model, "phi3"), model, 1e-4, prompt_of(length))


def tokens_read(model):
    counts = []
    model.get_input_embeddings().register_forward_hook(lambda _, ids, __: counts.append(ids[0].numel()))
    return counts


def test_each_request_reads_its_text_again_once_however_often_it_crosses():
    model = model_of("phi3")
    runner = Lone(stock_runner(model, "phi3"))
    runner.forward(prompt_of(12))
    prefix = runner.cache
    counts = tokens_read(model)
    for _request in range(2):
        runner.cache = prefix.fork()
        runner.cache.put_back()
        for length in (12, 13, 14):
            runner.cache.truncate(length)
            runner.forward([1] * 6, outputs=6)
    assert counts == [6, 18, 6, 6, 6, 6] * 2


def test_a_timed_pass_never_reads_the_text():
    model = model_of("phi3")
    runner = Lone(stock_runner(model, "phi3"))
    counts = tokens_read(model)
    for length in (8, 40, 12, 30):
        runner.cache.resize_for_timing(length)
        counts.clear()
        runner.forward([1, 2], outputs=2)
        assert counts == [2]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_faster_runners_leave_these_models_to_the_stock_one(tiny, dtype):
    with tiny.engine(model_of("dynamic"), model_of("longrope"), dtype=dtype) as engine:
        assert (engine.models.setup.target_backend, engine.models.setup.draft_backend) == ("stock", "stock")


def test_an_unknown_rotary_module_stops_at_the_switch():
    model = model_of("dynamic")
    del model.model.rotary_emb.original_max_seq_len
    model.model.rotary_emb.rope_type = "default"
    assert stock_runner(model, "own code").context_limit == SWITCH
