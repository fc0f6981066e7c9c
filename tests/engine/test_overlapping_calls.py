"""An engine serves one call at a time, and an overlapping call never spoils another."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from specbranch.engine import Engine
from specbranch.engine.decoding.sequence import Request
from specbranch.sim import EngineError, InputError, Sampling, Settings
from tests.tiny_models import build, reference

PROMPT, OTHER, TOKENS = [5, 6], [9, 8, 7], 12
SPS = Settings(method="sps", gamma=3)
# Each takes the engine and an `on_text`, and returns the tokens.
STREAMS = {
    "generate": lambda engine, prompt, on_text=None: engine.generate(
        prompt, "sps", TOKENS, gamma=3, on_text=on_text
    ),
    "generate_many": lambda engine, prompt, on_text=None: engine.generate_many(
        [prompt, OTHER], "sps", TOKENS, gamma=3, on_text=on_text
    )[0],
    "race": lambda engine, prompt, on_text=None: engine.race(
        prompt, ["ar", "lookahead"], TOKENS, on_text=on_text
    )["ar"],
    "decode": lambda engine, prompt, on_text=None: engine.decode(
        Request(prompt, TOKENS, Sampling(), 0), SPS, on_text
    ),
}
CALLS = STREAMS | {
    "use_pair": lambda engine, prompt: engine.use_pair(None),
    "close": lambda engine, prompt: engine.close(),
}


@pytest.fixture(scope="module")
def engine(tiny):
    with Engine(**tiny.saved_pair(), workers="threads") as engine:
        yield engine


@pytest.mark.parametrize("inner", CALLS)
@pytest.mark.parametrize("outer", STREAMS)
def test_a_call_from_on_text_is_refused_and_spoils_nothing(engine, outer, inner):
    refused = []

    def call_and_catch(*text):
        with pytest.raises(InputError, match=f"Engine.{inner} was called while Engine.{outer}") as error:
            CALLS[inner](engine, OTHER)
        refused.append(error)

    expected = reference(build(), PROMPT, TOKENS)
    assert STREAMS[outer](engine, PROMPT, call_and_catch).token_ids == expected and refused
    with pytest.raises(InputError, match="on_text"):
        STREAMS[outer](engine, PROMPT, lambda *text: CALLS[inner](engine, OTHER))
    assert STREAMS[outer](engine, PROMPT).token_ids == expected


def test_threads_wait_for_each_other(engine):
    jobs = [(call, prompt) for call in STREAMS.values() for prompt in (PROMPT, OTHER)] * 2
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda job: job[0](engine, job[1]).token_ids, jobs))
    assert found == [reference(build(), prompt, TOKENS) for _, prompt in jobs]


def test_close_from_another_thread_lets_the_answer_finish(tiny):
    engine = Engine(**tiny.saved_pair(), workers="threads")
    closer = threading.Thread(target=engine.close)
    result = STREAMS["generate"](engine, PROMPT, lambda text: closer.ident or closer.start())
    closer.join()
    assert result.token_ids == reference(build(), PROMPT, TOKENS)
    with pytest.raises(EngineError, match="closed"):
        STREAMS["generate"](engine, PROMPT)
