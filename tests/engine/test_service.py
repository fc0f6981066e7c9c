"""A batch in its own thread: one request's trouble stays its own."""

import time

import pytest
import tokenizers

from specbranch.engine import Engine
from specbranch.sim import EngineError, InputError
from tests.runner_checks import assert_nothing_is_held
from tests.tiny_models import PROMPT, SETTINGS, build, perturbed, reference, word_tokenizer

EXPECTED = reference(build(), PROMPT, 20)


@pytest.mark.parametrize("method", ["sps", "hedged", "tree"])
def test_it_outlives_a_request_that_fills_the_cache_with_nan(tiny, method, caplog):
    target = build()
    target.model.embed_tokens.weight[62] = float("nan")
    with tiny.engine(target, perturbed(build())) as engine:
        with engine.serving(method, **SETTINGS) as service:
            with pytest.raises(EngineError, match="NaN"):
                service.submit([62] * 40, 20).result()
            assert service.submit(PROMPT, 3).result().token_ids == EXPECTED[:3]
        with pytest.raises(EngineError, match="closed"):
            service.submit(PROMPT, 20)
        assert_nothing_is_held(engine)
    assert "NaN" in caplog.text


def test_a_callers_mistake_fails_only_its_request(tiny):
    def hang_up(text):
        raise BrokenPipeError

    with Engine(**tiny.saved_pair(), workers="threads") as engine:
        with engine.serving("sps", gamma=2) as service:
            neighbour = service.submit(PROMPT, 20)
            for tokens in (1, 20):
                with pytest.raises(BrokenPipeError):
                    service.submit(PROMPT, tokens, on_text=hang_up).result()
            for bad in ({"sampling": None}, {"cancel": True}):
                with pytest.raises(InputError, match=next(iter(bad))):
                    service.submit(PROMPT, 5, **bad)
            assert neighbour.result().token_ids == service.submit(PROMPT, 20).result().token_ids == EXPECTED
            assert service.unanswered == 0
        assert_nothing_is_held(engine)
        with pytest.raises(InputError, match="Even a prompt of one token"):
            engine.serving("sps", gamma=20, kv_cache_tokens=16).__enter__()


def test_a_continuation_keeps_the_space_that_sentencepiece_drops(tiny):
    tokenizer, pieces = word_tokenizer(["w0", *(f"▁w{index}" for index in range(1, 64))]), []
    tokenizer.backend_tokenizer.decoder = tokenizers.decoders.Metaspace()
    with Engine(tiny.save(build(), tokenizer), workers="threads") as engine, engine.serving() as service:
        assert service.submit(PROMPT, 2).result().text == "w18 w18"
        joined = service.submit(PROMPT, 2, continues_text=True, on_text=pieces.append).result()
    assert joined.text == "".join(pieces) == " w18 w18"


def test_the_wait_for_a_step_to_end_counts_towards_the_first_token(tiny, monkeypatch):
    clock, skipped, later = time.perf_counter, [0], []
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + skipped[0])

    def submit_and_take_a_day(text):
        later.append(service.submit(PROMPT, 1))
        skipped[0] += 86_400

    with Engine(**tiny.saved_pair(), workers="threads") as engine, engine.serving("ar") as service:
        assert service.submit(PROMPT, 1, on_text=submit_and_take_a_day).result().ttft_s < 86_400
        assert later[0].result().ttft_s > 86_400
