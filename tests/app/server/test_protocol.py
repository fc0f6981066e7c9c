"""Whatever a request says is used or refused."""

import json
from pathlib import Path

import pytest

from specbranch.app.server.protocol import MAX_BODY_BYTES, ApiError, ChatCompletion, Completion
from specbranch.app.server.routes import build_app
from specbranch.engine import Engine
from specbranch.sim import InputError
from tests.app.server.conftest import MODEL, ask, served
from tests.tiny_models import build, reference, word_tokenizer

CHAT = [{"role": "user", "content": "w5 w9"}]
PROMPTS = {"/v1/completions": {"prompt": "w5 w9"}, "/v1/chat/completions": {"messages": CHAT}}
CALL = {"id": "w10", "type": "function", "function": {"name": "w11", "arguments": '{"city": "w12"}'}}
HISTORY = [
    {"role": "user", "name": "w4", "content": "w5"},
    {"role": "assistant", "content": None, "reasoning": "w6", "refusal": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "w10", "content": "w13"},
]
WITH_TOOLS = (
    "{% for one in messages %}{{ one.name }} {{ one.tool_call_id }} {{ one.reasoning_content }} "
    "{{ one.content }} {% for call in one.tool_calls %}"
    "{{ call.id }} {{ call.function.name }} {{ call.function.arguments.city }} {% endfor %}{% endfor %}"
)


@pytest.fixture(scope="module")
def server(engine):
    with served(engine, "ar") as server:
        yield server


def engine_of(tiny, template, **generation_config):
    folder = tiny.save(build(), word_tokenizer(chat_template=template))
    Path(folder, "generation_config.json").write_text(json.dumps(generation_config))
    return Engine(folder, workers="threads", target_device="cpu")


@pytest.mark.parametrize("path", PROMPTS)
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("tool_choice", "required"),
        ("tool_choice", "auto"),
        ("json_schema", {"type": "object"}),
        ("grammar", 'root ::= "a"'),
        ("regex", "a+"),
        ("allowed_token_ids", [1]),
        ("prompt_logprobs", 0),
        ("repeat_penalty", 1.1),
        ("reasoning_effort", "low"),
        ("skip_special_tokens", False),
        ("temprature", 0),
    ],
)
def test_an_option_that_is_not_listed_is_refused(server, path, name, value):
    status, answer = ask(server.port, path, PROMPTS[path] | {name: value})
    assert (status, answer["error"]["param"], answer["error"]["code"]) == (400, name, "unsupported_parameter")
    assert ask(server.port, path, PROMPTS[path] | {name: None, "max_tokens": 1})[0] == 200


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("prompt", {"prompt": "w1"}),
        ("include_obfuscation", {"stream_options": {"include_obfuscation": True}}),
        ("function_call", {"messages": [{"role": "assistant", "function_call": CALL["function"]}]}),
        ("image_url", {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]}),
    ],
)
def test_so_is_a_field_in_the_wrong_place_or_inside_another(server, name, fields):
    status, answer = ask(server.port, "/v1/chat/completions", {"messages": CHAT} | fields)
    assert (status, answer["error"]["param"]) == (400, name)


@pytest.mark.parametrize("path", PROMPTS)
@pytest.mark.parametrize(
    "fields",
    [
        {"repetition_penalty": 1.0, "logprobs": None, "stream_options": {"include_usage": True}},
        {"best_of": 1, "ignore_eos": True},
        {"stop": None, "stream_options": {"include_usage": True, "continuous_usage_stats": True}},
        {"frequency_penalty": 0.0, "logprobs": False, "tools": [], "tool_choice": "none", "user": "me"},
    ],
    ids=["vllm bench serve", "SGLang", "GuideLLM and AIPerf", "neutral values"],
)
def test_what_clients_send_by_default_changes_nothing(server, path, fields):
    plain = PROMPTS[path] | {"temperature": 0, "max_tokens": 4}
    assert ask(server.port, path, plain | fields)[1]["choices"] == ask(server.port, path, plain)[1]["choices"]


@pytest.mark.parametrize("path", PROMPTS)
@pytest.mark.parametrize(("old", "new"), [(None, 3), (9, 3), (3, 9)])
def test_both_limits_on_tokens_hold(server, path, old, new):
    _, answer = ask(server.port, path, PROMPTS[path] | {"max_tokens": old, "max_completion_tokens": new})
    assert answer["usage"]["completion_tokens"] == 3


def test_tool_calls_in_the_history_reach_the_template_or_are_refused(tiny, server):
    fields = {"messages": HISTORY, "temperature": 0, "max_tokens": 8}
    with engine_of(tiny, WITH_TOOLS) as engine, served(engine, "ar") as with_tools:
        answer = with_tools.client.chat.completions.create(model=MODEL, **fields)
    expected = reference(build(), [4, 5, 6, 10, 11, 12, 10, 13], 8)
    assert answer.usage.prompt_tokens == 8
    assert answer.choices[0].message.content.split() == [f"w{token}" for token in expected]
    status, refusal = ask(server.port, "/v1/chat/completions", fields)
    assert status == 400 and "would leave out these messages' tool calls" in refusal["error"]["message"]


def test_a_request_gets_the_models_own_settings_unless_it_has_some(tiny, server):
    def text(server, **fields):
        body = {"prompt": "w5", "seed": 1, "max_tokens": 40} | fields
        return ask(server.port, "/v1/completions", body)[1]["choices"][0]["text"]

    own, neutral = {"temperature": 0.7, "top_k": 9, "top_p": 0.8}, {"temperature": 1, "top_k": -1, "top_p": 1}
    assert text(server) == text(server, **neutral)
    with engine_of(tiny, WITH_TOOLS, **own, max_new_tokens=5) as engine, served(engine, "ar") as tuned:
        assert text(tuned) == text(server, **own)
        for name, value in neutral.items():
            assert text(tuned, **{name: value}) == text(server, **own | {name: value}) != text(tuned)
        assert tuned.client.chat.completions.create(model=MODEL, messages=CHAT).usage.completion_tokens == 5


def test_a_bad_setting_of_the_model_is_refused_at_the_start(tiny):
    with (
        engine_of(tiny, None, top_p=0) as engine,
        engine.serving("ar") as service,
        pytest.raises(InputError, match=r"generation_config\.json, top_p should be greater than 0"),
    ):
        build_app(service, MODEL)


@pytest.mark.parametrize(
    ("kind", "name", "item", "count", "message"),
    [
        (Completion, "prompt", [1], 1_000_000, "128 prompts, and this has 1,000,000"),
        (Completion, "prompt", "a", 1_000_000, "128 prompts"),
        (ChatCompletion, "messages", {"role": "user"}, 250_000, "2,048 messages, and this has 250,000"),
        (ChatCompletion, "messages", {"role": "user", "content": [0] * 5}, 2048, "8,192 text parts"),
        (ChatCompletion, "messages", {"role": "user", "tool_calls": [0] * 5}, 2048, "8,192 text parts"),
    ],
    ids=["prompts of ids", "prompts of text", "messages", "parts", "tool calls"],
)
def test_too_many_items_are_refused_at_a_stated_count(kind, name, item, count, message):
    body = json.dumps({name: [item] * count}, separators=(",", ":")).encode()
    assert len(body) < MAX_BODY_BYTES
    with pytest.raises(ApiError, match=message):
        kind.parse(body)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('\ufeff{"temperature": 0.6}', "not a valid JSON"),
        ('{"max_new_tokens": "2048"}', "a number in quotes"),
        ('{"max_new_tokens": -1}', "max_new_tokens"),
        ('{"watermarking_config": 3}', "wrong type"),
    ],
)
def test_settings_that_transformers_cannot_read_are_not_taken_for_none(tiny, text, cause):
    folder = tiny.save(build())
    Path(folder, "generation_config.json").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=rf"generation_config\.json.*{cause}"):
        Engine(folder, workers="threads", target_device="cpu")
