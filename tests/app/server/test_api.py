"""OpenAI's own client against the server."""

import re
from itertools import cycle
from operator import truediv
from urllib.error import HTTPError
from urllib.request import Request

import openai
import pytest

from specbranch import analysis
from specbranch.app.server.protocol import MAX_BODY_BYTES
from specbranch.app.server.running import describe_service
from specbranch.engine import Engine
from specbranch.engine.decoding import sequence
from specbranch.engine.decoding.length_tuner import LengthTuner
from specbranch.engine.measure.recording import record
from specbranch.sim import Sampling
from specbranch.sim.acceptance.statistics import trace_alpha
from tests.app.server.conftest import (
    KEY,
    MODEL,
    ask,
    client_of,
    fetch,
    metric,
    paused,
    post_and_wait,
    scrape,
    served,
    wait_until,
)
from tests.runner_checks import assert_nothing_is_held
from tests.tiny_models import BUSHY, PROMPT, build, reference

GREEDY = {"model": MODEL, "temperature": 0}
CHAT = [{"role": "user", "content": "w5 w9"}]


def words(prompt, count):
    return " ".join(f"w{token}" for token in reference(build(), prompt, count))


@pytest.fixture(scope="module")
def server(tiny):
    settings = {"gamma": 3, "lanes": 3, "restart": 1, "epsilon": 0}
    with (
        Engine(**tiny.saved_pair(), workers="threads") as engine,
        served(engine, "hedged", **settings) as server,
    ):
        yield server


def test_a_completion_whole_and_streamed(server):
    whole = server.client.completions.create(prompt="w5 w9 w3", **GREEDY)
    assert (whole.choices[0].text, whole.choices[0].finish_reason) == (words([5, 9, 3], 16), "length")
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens, whole.usage.total_tokens) == (3, 16, 19)
    *chunks, last = server.client.completions.create(
        prompt=[5, 9, 3], stream=True, stream_options={"include_usage": True}, **GREEDY
    )
    assert "".join(one.choices[0].text for one in chunks) == whole.choices[0].text
    assert [one.choices[0].finish_reason for one in chunks] == [None] * (len(chunks) - 1) + ["length"]
    assert len(chunks) > 3 and (last.choices, last.usage) == ([], whole.usage)


def test_a_chat_whole_and_streamed(server):
    whole = server.client.chat.completions.create(messages=CHAT, max_completion_tokens=9, **GREEDY)
    assert (whole.choices[0].message.role, whole.choices[0].message.content) == (
        "assistant",
        words([1, 5, 9, 2], 9),
    )
    parts = [{"role": "user", "content": [{"type": "text", "text": "w5"}, {"type": "text", "text": "w9"}]}]
    chunks = list(server.client.chat.completions.create(messages=parts, max_tokens=9, stream=True, **GREEDY))
    assert "".join(one.choices[0].delta.content for one in chunks) == whole.choices[0].message.content
    assert [one.choices[0].delta.role for one in chunks] == ["assistant"] + [None] * (len(chunks) - 1)
    assert chunks[0].choices[0].delta.content and chunks[0].object == "chat.completion.chunk"
    assert server.client.chat.completions.create(messages=CHAT, **GREEDY).usage.total_tokens == 256


def test_stop_seed_and_several_choices(server):
    create, text = server.client.completions.create, words(PROMPT, 16)
    (stopped,) = create(prompt=PROMPT, stop=["w44"], **GREEDY).choices
    assert (stopped.text, stopped.finish_reason) == (text[: text.index("w44")], "stop")
    first, again, unseeded = (
        create(model=MODEL, prompt=["w1", "w2 w3"], n=2, seed=seed) for seed in (-7, -7, None)
    )
    assert [one.index for one in first.choices] == [0, 1, 2, 3]
    assert len({one.text for one in first.choices}) == 4
    assert first.choices == again.choices != unseeded.choices
    assert (first.usage.prompt_tokens, first.usage.completion_tokens) == (3, 64)


def test_samples_are_independent_across_seeds_and_copies(server):
    def texts(seed, n):
        return [
            one.text
            for one in server.client.completions.create(model=MODEL, prompt="w1", seed=seed, n=n).choices
        ]

    assert len({text for seed in (1, 2, 3) for text in texts(seed, 3)}) == 9
    assert texts(1, 1) == texts(1, 2)[:1]


def test_each_chunk_can_have_the_usage_so_far(server):
    options = {"include_usage": True, "continuous_usage_stats": True}
    *chunks, last = server.client.completions.create(
        prompt=[[5], [5, 9]], stream=True, stream_options=options, **GREEDY
    )
    texts = ["", ""]
    for chunk in chunks:
        index = chunk.choices[0].index
        texts[index] += chunk.choices[0].text
        assert (chunk.usage.prompt_tokens, chunk.usage.completion_tokens) == (
            index + 1,
            len(texts[index].split()),
        )
    assert (last.usage.prompt_tokens, last.usage.completion_tokens) == (3, 32)


def test_the_models_length_is_what_a_small_cache_holds(server, engine):
    assert server.client.models.retrieve(MODEL).max_model_len == 256
    with served(engine, "sps", gamma=3, kv_cache_tokens=64) as small:
        longest, create = small.client.models.retrieve(MODEL).max_model_len, small.client.completions.create
        assert 48 < longest < 64
        assert create(prompt=[5], max_tokens=longest - 1, **GREEDY).usage.total_tokens == longest
        assert small.client.chat.completions.create(messages=CHAT, **GREEDY).usage.total_tokens == longest
        with pytest.raises(openai.BadRequestError, match=f"KV cache has room for {longest}") as error:
            create(prompt=[5], max_tokens=longest, **GREEDY)
    assert error.value.code == "context_length_exceeded"


def test_an_end_token_stops_unless_it_is_ignored(tiny):
    end = reference(build(), PROMPT, 10)[-1]
    with tiny.engine(build(eos_token_id=end), build()) as engine, served(engine, "sps", gamma=3) as server:
        ended, ignored = (
            server.client.completions.create(prompt=PROMPT, extra_body={"ignore_eos": one}, **GREEDY)
            for one in (False, True)
        )
    assert (ended.choices[0].finish_reason, ended.usage.completion_tokens) == ("stop", 10)
    assert (ignored.choices[0].finish_reason, ignored.usage.completion_tokens) == ("length", 16)


def test_models_health_and_the_key(server):
    assert (
        [one.id for one in server.client.models.list()]
        == [server.client.models.retrieve(MODEL).id]
        == [MODEL]
    )
    with fetch(f"http://127.0.0.1:{server.port}/health") as page:
        assert page.status == 200
    with client_of(server.port, key="guess") as stranger:
        for call in (stranger.models.list, lambda: stranger.completions.create(prompt="w1", **GREEDY)):
            with pytest.raises(openai.AuthenticationError) as error:
                call()
            assert error.value.code == "invalid_api_key"


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("completions", b"{", 400, "Invalid JSON"),
        ("completions", b"[]", 400, "object"),
        ("completions", b'{"prompt": "\\ud800"}', 400, "Invalid JSON"),
        ("completions", b'{"prompt": "w1", "temperature": NaN}', 400, "temperature"),
        ("completions", {}, 400, "prompt: Field required"),
        ("completions", {"prompt": ""}, 400, "empty"),
        ("completions", {"prompt": []}, 400, "empty"),
        ("completions", {"prompt": [[1], [64]]}, 400, "token id 64"),
        ("completions", {"prompt": "w1", "model": "other"}, 404, MODEL),
        ("completions", {"prompt": "w1", "max_tokens": 0}, 400, "max_tokens"),
        ("completions", {"prompt": "w1", "max_tokens": 256}, 400, "context is 256"),
        ("completions", {"prompt": "w1 " * 999}, 400, "far past"),
        ("completions", {"prompt": 5}, 400, "prompt should be text or token ids"),
        ("completions", {"prompt": "w1", "guided_choice": ["a"]}, 400, "no guided_choice"),
        ("completions", {"prompt": "w1", "top_p": 0}, 400, "top_p"),
        ("completions", {"prompt": "w1", "logprobs": 0}, 400, "no logprobs"),
        ("completions", {"prompt": "w1", "frequency_penalty": 0.5}, 400, "no frequency_penalty"),
        ("completions", {"prompt": "w1", "stop": ["a", ""]}, 400, "stop should be"),
        ("completions", {"prompt": ["w1"] * 65, "n": 2}, 400, "128 answers"),
        ("completions", {"prompt": "w" * MAX_BODY_BYTES}, 413, "4 MiB"),
        ("chat/completions", {"messages": []}, 400, "messages"),
        (
            "chat/completions",
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            400,
            "text",
        ),
        ("chat/completions", {"messages": CHAT, "tools": [{"type": "function"}]}, 400, "no tools"),
        ("embeddings", {}, 404, "/v1/embeddings"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request_gets_the_error_object(server, path, body, status, message):
    got, answer = ask(server.port, f"/v1/{path}", body)
    found = answer["error"]
    assert (got, set(found)) == (status, {"message", "type", "param", "code"})
    assert message in found["message"]
    assert server.client.completions.create(prompt=PROMPT, **GREEDY).choices[0].text == words(PROMPT, 16)


def test_a_web_pages_form_is_refused(server):
    request = Request(f"http://127.0.0.1:{server.port}/v1/completions", b'{"prompt": "w1"}')
    request.add_header("Authorization", f"Bearer {KEY}")
    with pytest.raises(HTTPError, match="415"):
        fetch(request)


@pytest.mark.parametrize("stream", [True, False])
def test_a_full_queue_refuses_and_clients_that_hang_up_free_their_places(engine, stream, monkeypatch):
    with served(engine, "sps", gamma=2, max_batch=1, max_queue=1) as server:
        submit, cancels = server.service.submit, []

        def submit_and_note(*arguments, **named):
            future = submit(*arguments, **named)
            cancels.append(named["cancel"])
            return future

        monkeypatch.setattr(server.service, "submit", submit_and_note)
        with paused(server.service):
            connections = [
                post_and_wait(server.port, prompt=PROMPT, max_tokens=200, stream=stream) for _ in "ab"
            ]
            wait_until(lambda: len(cancels) == 2 and metric(server.port, "generation_tokens_total"))
            assert [metric(server.port, f"num_requests_{state}") for state in ("running", "waiting")] == [
                1,
                1,
            ]
            assert metric(server.port, "kv_cache_usage_perc") > 0
            with pytest.raises(openai.RateLimitError):
                server.client.completions.create(prompt=PROMPT, **GREEDY)
            for connection in connections:
                connection.close()
            wait_until(lambda: all(cancel.is_set() for cancel in cancels))
        wait_until(lambda: metric(server.port, "request_success_total", finished_reason="abort") == 2)
        assert (
            metric(server.port, "generation_tokens_total"),
            metric(server.port, "kv_cache_usage_perc"),
        ) == (1, 0)
    assert_nothing_is_held(engine)


@pytest.mark.parametrize("method", ["sps", "pearl", "specbranch"])
def test_import_reads_the_drafts_acceptance_from_the_metrics(engine, method, tmp_path):
    prompts = [[token] for token in range(16)]
    traces = [
        one.trace
        for one in record(engine.models, [sequence.Request(one, 200, Sampling(), 0) for one in prompts])
    ]
    with served(engine, method, gamma=3, k_max=2, epsilon=0.2, kv_cache_tokens=8192) as server:
        server.client.completions.create(prompt=prompts, max_tokens=200, **GREEDY)
        assert metric(server.port, "generation_tokens_total") == 3200
        assert metric(server.port, "e2e_request_latency_seconds_count") == 16
        (tmp_path / "metrics.txt").write_text(scrape(server.port))
    found = analysis.read(tmp_path / "metrics.txt")
    assert (found.gamma, found.server.kv_cache_tokens, found.server.target) == (3, 8192, MODEL)
    assert found.alpha == pytest.approx(trace_alpha(traces), abs=0.03)


def test_a_server_of_pruned_trees_counts_its_walks_and_refuses_only_sampling(engine):
    with served(engine, "tree", **BUSHY, verified_tokens=9) as server:
        for stream in (False, True):
            with pytest.raises(openai.BadRequestError, match="Use temperature 0"):
                server.client.completions.create(prompt=PROMPT, model=MODEL, temperature=1, stream=stream)
        answer = server.client.completions.create(prompt=PROMPT, max_tokens=60, **GREEDY)
        drafts, accepted = (
            metric(server.port, f"spec_decode_num_{name}_total") for name in ("drafts", "accepted_tokens")
        )
    assert answer.choices[0].text == words(PROMPT, 60)
    # Each round adds one token to its walk. Only the last may be cut short, and go uncounted.
    assert 59 - BUSHY["gamma"] <= drafts + accepted <= 60


def test_a_server_whose_length_follows_the_batch_keeps_the_text_and_tells_import(engine, tmp_path):
    prompts, texts = [[token] for token in range(6)], []
    for method, options in (("ar", {}), ("sps", {"gamma_by_batch": "1-2:4,3-:2"})):
        with served(engine, method, **options) as server:
            for some in (prompts, prompts[:1]):
                answers = server.client.completions.create(prompt=some, max_tokens=60, **GREEDY)
                texts.append([one.text for one in answers.choices])
            (tmp_path / "metrics.txt").write_text(scrape(server.port))
    found = analysis.read(tmp_path / "metrics.txt")
    assert texts[:2] == texts[2:] and (found.gamma, found.server.engine) == (2, "specbranch")


def test_a_server_that_tunes_its_length_says_so_and_tells_import(engine, tmp_path, monkeypatch):
    prompts, lengths = [[token] for token in range(4)], cycle([0, 1, 3, 3, 3, 5])
    monkeypatch.setattr(LengthTuner, "choose", lambda tuner, load: next(lengths))
    with served(engine, "auto") as server:
        assert re.fullmatch(
            r"sps \(draft length by load, at first .+\) and prefix caching", describe_service(server.service)
        )
        server.client.completions.create(prompt=prompts, max_tokens=200, **GREEDY)
        (tmp_path / "metrics.txt").write_text(scrape(server.port))
        accepted, verified = (
            [metric(server.port, f"spec_decode_num_{kind}_tokens_per_pos_total", position=at) for at in "012"]
            for kind in ("accepted", "verified")
        )
    # A position's rate is a share of only those drafts that had it.
    found, rates = analysis.read(tmp_path / "metrics.txt"), map(truediv, accepted, verified)
    assert verified[0] > verified[1] == verified[2]
    assert (found.gamma, found.tokens_per_round) == (3, pytest.approx(1 + sum(rates)))


@pytest.mark.parametrize("caches", [True, False])
def test_cached_tokens_are_reported_as_vllm_does(engine, caches):
    asked = {"prompt": list(range(40)), "max_tokens": 3, **GREEDY}
    with served(engine, "ar", enable_prefix_caching=caches) as server:
        create = server.client.completions.create
        answers = [create(**asked), create(**asked, n=2), create(**asked, extra_body={"cache_salt": "mine"})]
        *_, last = create(**asked, stream=True, stream_options={"include_usage": True})
        counts = [metric(server.port, f"prefix_cache_{name}_total") for name in ("hits", "queries")]
    cached = [one.usage.prompt_tokens_details.cached_tokens for one in (*answers, last)]
    assert (cached, counts) == (([0, 32, 0, 32], [96, 200]) if caches else ([0] * 4, [0, 0]))
