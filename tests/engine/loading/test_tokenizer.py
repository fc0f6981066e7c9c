"""System messages reach the model, and a stream never takes back what it has sent."""

import json

import pytest
import tokenizers
from hypothesis import example, given, settings
from hypothesis import strategies as st
from transformers import PreTrainedTokenizerFast

from specbranch import analysis
from specbranch.engine.loading.sources import ModelSource
from specbranch.engine.loading.streaming import TextStream
from specbranch.engine.loading.tokenizer import Tokenizer
from specbranch.engine.measure import profiling, timing
from specbranch.sim import InputError
from specbranch.sim.chat_prompt import ChatPrompt
from tests.tiny_models import build, word_tokenizer

WITH_ROLES = (
    "{% for one in messages %}{{ 'w1' if one.role == 'system' else 'w2' }} {{ one.content }} {% endfor %}"
)
REFUSING = "{% if messages[0].role != 'user' %}{{ raise_exception('Users first') }}{% endif %}" + WITH_ROLES
IGNORING = "{% for one in messages if one.role == 'user' %}w2 {{ one.content }} {% endfor %}"


def loaded(tokenizer, folder):
    tokenizer.save_pretrained(folder)
    return Tokenizer(ModelSource.parse(folder), None)


@pytest.mark.parametrize(
    ("template", "ids"),
    [(WITH_ROLES, [1, 4, 2, 5]), (REFUSING, [2, 4, 5]), (IGNORING, [2, 4, 5]), (None, [4, 5])],
    ids=["with roles", "refusing", "ignoring", "none"],
)
def test_a_system_message_is_kept_whatever_the_template(tmp_path, template, ids):
    tokenizer, prompt = loaded(word_tokenizer(chat_template=template), tmp_path), ChatPrompt("w4", "w5")
    assert (tokenizer.encode(prompt, raw=False), tokenizer.encode(prompt, raw=True)) == (ids, [4, 5])
    if template:
        assert tokenizer.encode(prompt.messages, raw=False) == ids


def test_messages_that_a_template_refuses_get_its_reason(tmp_path):
    with pytest.raises(InputError, match="refuses these messages: Users first"):
        loaded(word_tokenizer(chat_template=REFUSING), tmp_path).encode(
            [{"role": "assistant", "content": "w4"}], raw=False
        )


def with_calls(calls="one.tool_calls", roles="'user', 'assistant', 'tool'"):
    call = "{{ call.function.name }} {{ call.function.arguments.city or call.function.arguments }} "
    turn = "{{ one.content }} {% for call in " + calls + " %}" + call + "{% endfor %}"
    return "{% for one in messages if one.role in [" + roles + "] %}" + turn + "{% endfor %}"


HISTORY = [
    {"role": "user", "content": "w4"},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [
            {"function": {"name": "w5", "arguments": '{"city": "w6"}'}},
            {"function": {"name": "w7", "arguments": "w8"}},
        ],
    },
    {"role": "tool", "content": "w9"},
]


def test_tool_calls_reach_the_template_with_their_arguments_parsed(tmp_path):
    tokenizer = loaded(word_tokenizer(chat_template=with_calls()), tmp_path)
    assert tokenizer.encode(HISTORY, raw=False) == [4, 5, 6, 7, 8, 9]


def test_a_template_that_needs_the_arguments_as_text_gets_them_so(tmp_path):
    template = with_calls().replace("call.function.arguments.city or", "'w1 ' +")
    tokenizer = loaded(word_tokenizer(chat_template=template), tmp_path)
    assert tokenizer.encode(HISTORY, raw=False) == [4, 5, 1, 0, 0, 7, 1, 8, 9]  # 0: the JSON's words


@pytest.mark.parametrize(
    "template",
    [WITH_ROLES, with_calls(calls="(one.tool_calls or [])[:1]"), with_calls(roles="'user', 'assistant'")],
    ids=["no calls", "only the first call", "no results"],
)
def test_tool_calls_that_a_template_would_drop_are_refused(tmp_path, template):
    with pytest.raises(InputError, match="would leave out these messages' tool calls"):
        loaded(word_tokenizer(chat_template=template), tmp_path).encode(HISTORY, raw=False)


def test_a_files_system_messages_reach_the_profile(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(profiling, "full_grid", lambda *size: timing.TimingGrid((1, 4), (1, 3), 1, True))
    path, model = tmp_path / "chat.jsonl", tiny.save(build(), word_tokenizer(chat_template=WITH_ROLES))
    path.write_text(json.dumps([{"system": f"w{4 + n} w9", "prompt": "w5"} for n in range(4)]))
    devices = {"target_device": "cpu", "draft_device": "cpu", "workers": "threads"}
    made = analysis.profile(target=model, draft=model, prompts=path, max_new_tokens=8, **devices)
    (workload,) = made.profile.workloads
    assert {trace.prompt_tokens for trace in workload.traces} == {5}  # two roles, and three words


@pytest.fixture(scope="module")
def byte_fallback(tmp_path_factory):
    vocabulary = {"<unk>": 0, "▁go": 1} | {f"<0x{byte:02X}>": 2 + byte for byte in range(256)}
    words = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], unk_token="<unk>", byte_fallback=True))
    steps = tokenizers.decoders
    words.decoder = steps.Sequence([steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse()])
    return loaded(PreTrainedTokenizerFast(tokenizer_object=words), tmp_path_factory.mktemp("bytes"))


@settings(max_examples=100, deadline=None)
@example(pieces=[b" go", "語".encode(), "🙂".encode()[:2]])
@given(
    pieces=st.lists(
        st.sampled_from([b" go", b"\n", b"\xff", "語".encode(), "🙂".encode(), "🙂".encode()[:2]])
    )
)
def test_a_broken_character_costs_no_other(byte_fallback, pieces):
    ids = [token for piece in pieces for token in ([1] if piece == b" go" else [2 + byte for byte in piece])]
    sent = []
    stream = TextStream(byte_fallback, sent.append)
    for token in ids:
        stream.add([token])
    stream.add([], final=True)
    assert "".join(sent) == byte_fallback.decode(ids) == b"".join(pieces).decode(errors="replace")
