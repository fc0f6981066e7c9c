"""Logs of answers as proxies and APIs write them: all that the server wrote is replayed, and nothing else."""

import json
from pathlib import Path

import pandas as pd
import pytest

from specbranch.analysis import acceptance, plan, predict, read_prompts
from specbranch.analysis.readers.answers.logs import read_exchanges
from specbranch.sim import InputError
from specbranch.sim.acceptance.logged import Exchange
from tests.analysis.capacity.test_plan import SMALL
from tests.notes import kinds
from tests.samples import written
from tests.tiny_models import word_tokenizer

FAULTS = Path(__file__).parents[2] / "faults"
LOGS = {
    "answer-as-json-text/requests.csv": 8.67,
    "reasoning-length/answers.jsonl": 136.67,
    "request-nested/spend.jsonl": 8.67,
}
QUESTIONS = ["Name a river in Africa.", "Why do leaves fall?", "Count to five."]
USER, ANSWER = {"role": "user", "content": "w5 w6"}, {"role": "assistant", "content": "w7 w8"}
SYSTEM = {"role": "system", "content": "w4"}
PLAIN, REASONED = Exchange([USER], "w7 w8"), Exchange([USER], "w7 w8", reasoning="w9 w10 w11")
COMPLETION = {"object": "chat.completion", "choices": [{"message": ANSWER}]}
THINKING = [
    {"type": "thinking", "thinking": "w9 w10 w11", "signature": "x"},
    {"type": "text", "text": "w7 w8"},
]
ITEMS = [
    {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "w9 w10 w11"}]},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "w7 w8"}]},
]
CALL = {"id": "c1", "type": "function", "function": {"name": "w20", "arguments": {"Day": "w21"}}}
CALL_TEXT = '{"name": "w20", "arguments": {"Day": "w21"}}'
WITH_TOOL = [
    USER,
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "w22", "tool_call_id": "c1"},
]
OPENAI_CALL = CALL | {"function": {"name": "w20", "arguments": '{"Day": "w21"}'}}

FORMS = {
    "response object": ({"messages": [USER], "response": COMPLETION}, PLAIN),
    "OpenRouter's reasoning": (
        {"messages": [USER], "response": ANSWER | {"reasoning_details": [{"text": "w9 w10 w11"}]}},
        REASONED,
    ),
    "Langfuse's counts": (
        {"input": [USER], "output": ANSWER, "usage": {"input": 35, "output": 137, "total": 172}},
        PLAIN._replace(input_tokens=35, output_tokens=137),
    ),
    "encoded twice": ({"messages": [USER], "response": json.dumps(json.dumps(COMPLETION))}, PLAIN),
    "message": ({"messages": [USER], "output": ANSWER}, PLAIN),
    "answer also in the messages": ({"messages": [USER, ANSWER], "response": "w7 w8"}, PLAIN),
    "text beside its object": ({"messages": [USER], "response": COMPLETION, "output": "w7 w8"}, PLAIN),
    "JSON that the model wrote": (
        {"messages": [USER], "response": '{"content": "w7", "choices": [{"text": "w8"}]}'},
        Exchange([USER], '{"content": "w7", "choices": [{"text": "w8"}]}'),
    ),
    "LiteLLM": ({"messages": {}, "proxy_server_request": {"messages": [USER]}, "response": "w7 w8"}, PLAIN),
    "older LiteLLM": ({"proxy_server_request": {"body": {"messages": [USER]}}, "response": "w7 w8"}, PLAIN),
    "request under input": ({"input": {"messages": [USER]}, "output": "w7 w8"}, PLAIN),
    "completion under input": ({"input": {"prompt": "w5"}, "output": "w7"}, Exchange("w5", "w7")),
    "messages as input": ({"input": [USER], "output": "w7 w8"}, PLAIN),
    "reference": ({"question": "w5", "answer": "4", "response": "w7 w8"}, Exchange("w5", "w7 w8")),
    "reference beside a conversation": ({"messages": [USER, ANSWER], "answer": "4"}, PLAIN),
    "reasoning beside the output": (
        {"input": {"messages": [USER]}, "output": "w7 w8", "reasoning": "w9 w10 w11", "tool_calls": None},
        REASONED,
    ),
    "cut off while reasoning": (
        {"messages": [USER], "output": "", "reasoning": "w9 w10 w11", "completion_tokens": 4},
        REASONED._replace(answer="", output_tokens=4),
    ),
    "reasoning in the text too": (
        {"messages": [USER], "output": "<think>w9</think>w7", "reasoning": "w9"},
        Exchange([USER], "<think>w9</think>w7"),
    ),
    "reasoning in the last message": ({"messages": [USER, ANSWER | {"reasoning": "w9 w10 w11"}]}, REASONED),
    "thinking in the last message": ({"messages": [USER, ANSWER | {"content": THINKING}]}, REASONED),
    "Anthropic's content alone": ({"messages": [USER], "response": THINKING}, REASONED),
    "Anthropic": (
        {
            "request": {"system": [{"type": "text", "text": "w4"}], "messages": [USER]},
            "response": {
                "role": "assistant",
                "content": [{"type": "redacted_thinking", "data": "x"}, *THINKING],
                "stop_reason": "end_turn",
                "usage": {"input_tokens": 2, "cache_read_input_tokens": 30, "output_tokens": 9},
            },
        },
        Exchange([SYSTEM, USER], "w7 w8", True, "w9 w10 w11", 32, 9),
    ),
    "Responses API": (
        {
            "request": {"instructions": "w4", "input": [USER], "reasoning": {"effort": "low"}},
            "response": {
                "object": "response",
                "status": "completed",
                "text": {"format": {"type": "text"}},
                "reasoning": {"effort": "low"},
                "output": ITEMS,
                "usage": {"input_tokens": 5, "output_tokens": 9},
            },
        },
        Exchange([SYSTEM, USER], "w7 w8", True, "w9 w10 w11", 5, 9),
    ),
    "Responses API's text input": (
        {
            "request": {"input": "w5", "text": {"verbosity": "low"}},
            "response": {"output": ITEMS[1:], "object": "response"},
        },
        Exchange("w5", "w7 w8"),
    ),
    "Responses API's items": ({"input": [USER], "output": ITEMS, "output_text": "w7 w8"}, REASONED),
    "OpenAI's earlier call": (
        {"messages": [USER, ANSWER | {"content": None, "tool_calls": [OPENAI_CALL]}, WITH_TOOL[2], ANSWER]},
        Exchange(WITH_TOOL, "w7 w8"),
    ),
    "Anthropic's earlier call": (
        {
            "messages": [
                USER,
                ANSWER
                | {"content": [{"type": "tool_use", "id": "c1", "name": "w20", "input": {"Day": "w21"}}]},
                USER | {"content": [{"type": "tool_result", "tool_use_id": "c1", "content": "w22"}]},
                ANSWER,
            ]
        },
        Exchange(WITH_TOOL, "w7 w8"),
    ),
    "Responses API's earlier call": (
        {
            "input": [
                USER,
                {"type": "function_call", "call_id": "c1", **OPENAI_CALL["function"]},
                {"type": "function_call_output", "call_id": "c1", "output": "w22"},
            ],
            "output": "w7 w8",
        },
        Exchange(WITH_TOOL, "w7 w8"),
    ),
    "a call for an answer": (
        {"messages": [SYSTEM, USER], "tools": [{"name": "w20"}], "tool_calls": [OPENAI_CALL["function"]]},
        Exchange([SYSTEM | {"content": '{"name": "w20"}\n\nw4'}, USER], CALL_TEXT),
    ),
    "two choices, counted together": (
        {"messages": [USER], "choices": COMPLETION["choices"] * 2, "usage": {"completion_tokens": 6}},
        PLAIN._replace(output_tokens=3),
    ),
    "token ids": ({"prompt_token_ids": [5, 6], "output_ids": [7, 8]}, Exchange([5, 6], [7, 8])),
}


def log_of(folder, *records, form="jsonl"):
    if form == "jsonl":
        return written(folder, "\n".join(map(json.dumps, records)), "log.jsonl")
    frame = pd.DataFrame(records)
    if form == "JSON in cells":
        frame = frame.map(lambda cell: json.dumps(cell) if isinstance(cell, dict | list) else cell)
    return written(folder, frame.to_csv(index=False), "log.csv")


def tokenizer_in(folder, template="{% for one in messages %}{{ one.content }} {% endfor %}"):
    word_tokenizer(chat_template=template).save_pretrained(folder / "tokenizer")
    return folder / "tokenizer"


@pytest.mark.parametrize("form", ["jsonl", "JSON in cells", "as pandas saves it"])
@pytest.mark.parametrize(("record", "expected"), FORMS.values(), ids=FORMS)
def test_each_form_is_read(tmp_path, record, expected, form):
    assert read_exchanges(log_of(tmp_path, record, form=form), []) == [expected]


@pytest.mark.parametrize("log", LOGS)
def test_a_proxys_log_gives_its_prompts_and_the_answers_text(log):
    found = read_exchanges(FAULTS / log, [])
    assert [one.prompt[0]["content"] for one in found] == read_prompts(FAULTS / log) == QUESTIONS
    assert found[0].answer == "The Nile is a river in Africa."
    assert found[0].reasoning.count("Step") == (8 if "reasoning" in log else 0)


@pytest.mark.slow
@pytest.mark.parametrize("has_usage", [True, False])
@pytest.mark.parametrize(("log", "length"), LOGS.items())
def test_the_lengths_in_a_real_tokenizer(tmp_path, log, length, has_usage):
    text = (FAULTS / log).read_text()
    path = written(tmp_path, text if has_usage else text.replace("usage", "other"), Path(log).name)
    found = acceptance(path, "HuggingFaceTB/SmolLM2-135M-Instruct")
    assert (found.requests, round(found.mean_output_tokens, 2)) == (3, length)
    assert found.drafts[0].by_gamma[0].tokens == round(3 * length) - 3  # but for each answer's first


def test_predict_and_plan_simulate_the_length_with_the_reasoning(tmp_path):
    out = tmp_path / "found.json"
    found = acceptance(
        FAULTS / "reasoning-length/answers.jsonl", "Qwen3-32B", out=out, tokenizer=tokenizer_in(tmp_path)
    )
    planned = plan(**SMALL | {"output_tokens": None, "method": "ar", "gamma": None, "rate": 1}, imports=out)
    assert (found.mean_output_tokens, planned.mean_output_tokens) == pytest.approx([136.67] * 2, abs=0.5)
    question = {"imports": out, "gpu": "H100", "drafter": "ngram", "gamma": 3, "method": "sps"}
    predicted, as_logged, without_reasoning = (
        predict(**question, output_tokens=length).results[0].speedup for length in (None, 137, 9)
    )
    assert predicted == pytest.approx(as_logged, rel=0.01) and predicted > 1.05 * without_reasoning


@pytest.mark.parametrize(
    ("counts", "lengths", "is_partial"),
    [
        ({}, (2, 5), False),
        ({"prompt_tokens": 40, "completion_tokens": 500}, (40, 500), True),
        ({"completion_tokens": 2}, (2, 5), False),  # a count without the reasoning
    ],
)
def test_a_length_is_the_servers_count_unless_that_is_of_a_part(tmp_path, counts, lengths, is_partial):
    log = log_of(tmp_path, FORMS["reasoning beside the output"][0] | counts)
    found = acceptance(log, tokenizer_in(tmp_path))
    assert (found.mean_input_tokens, found.mean_output_tokens) == lengths
    assert any("text has 1% of the tokens" in note for note in found.notes) == is_partial


@pytest.mark.parametrize(
    ("for_calls", "tokens"),
    [("{% for call in one.tool_calls or [] %}{{ call.function.name }} {% endfor %}", 1), ("", 5)],
    ids=["by the template", "as text"],
)
def test_earlier_tool_calls_are_in_the_prompt(tmp_path, for_calls, tokens):
    template = f"{{% for one in messages %}}{{{{ one.content }}}} {for_calls}{{% endfor %}}"
    log = log_of(tmp_path, FORMS["OpenAI's earlier call"][0])
    assert acceptance(log, tokenizer_in(tmp_path, template)).mean_input_tokens == 3 + tokens


def test_a_reference_never_stands_in_for_a_missing_response(tmp_path):
    notes, record = [], FORMS["reference"][0]
    log = log_of(tmp_path, {"question": "w6", "answer": "5"}, record)
    assert read_exchanges(log, notes) == [Exchange("w5", "w7 w8")]
    assert kinds(notes) == [("reference_field", "remark"), ("unanswered", "remark")]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"output": "4", "generated_text": "w7"}, "output and generated_text hold different answers"),
        ({"response": json.dumps(COMPLETION)[:-9]}, "cut off"),
        ({"response": f"data: {json.dumps(COMPLETION)}\n\ndata: [DONE]"}, "streamed chunks"),
        ({"response": [{"choices": [{"index": 0, "delta": ANSWER}]}]}, "streamed chunks"),
        ({"response": "ChatCompletion(id='1', choices=[])"}, "unknown form"),
        ({"response": '{"candidates": [{"finishReason": "STOP"}]}'}, "unknown form"),
        ({"response": "w7", "request": '{"messages": [{"role": "us'}, "request looks like a request"),
        ({"response": "w7", "completion_tokens": "1,200"}, "completion_tokens should be a whole number"),
        ({"response": {"response": "w7", "done": True}}, "unknown form"),
        ({"response": ["w7", "w8"]}, "a list of texts"),
        ({"response": "redacted-by-litellm"}, "redacted the answer"),
        ({"response": "w7", "messages": [USER | {"content": None}]}, "there is no prompt"),
        ({"response": "w7", "messages": [USER | {"role": "guest"}]}, "role should be one of"),
        ({"response": "w7", "tool_calls": [{"id": "c1"}]}, "a tool call has no name"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, fields, cause):
    with pytest.raises(InputError, match=f"line 1: .*{cause}"):
        read_exchanges(log_of(tmp_path, {"messages": [USER]} | fields), [])


@pytest.mark.parametrize(
    "body",
    [
        '{"model": "m", "response": "w7", "done": true, "done_reason": "stop", "eval_count": 1}',
        '{"model":"m","created_at":"2025-01-01T00:00:00Z","response":"w7","done":false}\n{"model":"m"}',
        '{"candidates": [{"content": {"parts": [{"text": "w7"}], "role": "model"}}]}',
        '{"content": "w7", "stop": true, "tokens_predicted": 1}',
        '[{"generated_text": "w7"}]',
        'data: {"choices":[{"delta":{"content":"w7"}}]}\n\ndata: [DONE]',
        ': ping\n\nevent: token\ndata:{"token": {"text": "w7"}}',
        '{"choices":[{"delta":{"content":"w7"}}]}',
    ],
)
def test_another_servers_body_is_refused(tmp_path, body):
    with pytest.raises(
        InputError, match=r"line 1: the answer is a server's response.*only the answer's text"
    ):
        read_exchanges(log_of(tmp_path, {"prompt": "w5", "response": body}), [])


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"message": "Slow down", "type": "rate_limit_error", "code": 429}},
        {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
        {"object": "error", "message": "Too long", "type": "BadRequestError", "param": None, "code": 400},
        {"error": "Model is overloaded", "error_type": "overloaded"},
        [{"error": {"code": 503, "message": "Busy", "status": "UNAVAILABLE"}}],
    ],
)
def test_a_servers_error_is_no_answer(tmp_path, body):
    notes, records = [], [{"prompt": "w5", "response": one} for one in ("w7", body, json.dumps(body))]
    assert read_exchanges(log_of(tmp_path, *records), notes) == [Exchange("w5", "w7")]
    assert [note.code for note in notes] == ["server_error", "unanswered"] and "2 requests" in notes[1]


@pytest.mark.parametrize(
    ("text", "is_json"),
    [
        ('{"name": "Ann", "age": 3}', True),
        ('[{"name": "Ann", "role": "model"}, {"na', True),
        ('{"candidates": [{"name": "Ann"}], "done": true}', True),
        ('{"error": "a comma is missing", "line": 3}', True),
        ('{"error": false, "message": "ok"}', True),
        ("[1] is the source", False),
        ("data: the plural of datum", False),
    ],
)
def test_a_models_own_json_is_replayed_with_a_note(tmp_path, text, is_json):
    notes = []
    assert read_exchanges(log_of(tmp_path, {"prompt": "w5", "response": text}), notes) == [
        Exchange("w5", text)
    ]
    assert (("json_answers", "warning") in kinds(notes)) == is_json


@pytest.mark.parametrize("form", ["jsonl", "JSON in cells"])
@pytest.mark.parametrize(
    ("known", "rival", "value"),
    [
        ("answer", "generated_answer", "The Nile is a river."),
        ("answer", "llm_response", "Congo"),
        ("answer", "resps", [["The Nile"]]),
        ("answer", "qwen", "The Nile is a river."),
        ("answer", "text", "The Nile is a river."),
        ("answer", "result", {"text": "The Nile is a river."}),
        ("output", "generated", "The Nile is a river."),
    ],
)
def test_it_asks_which_field_the_model_wrote(tmp_path, known, rival, value, form):
    record = {"question": "w5", known: "Nile", rival: value}
    with pytest.raises(InputError, match=rf"which did the model write, {known} or {rival}\? Rename"):
        read_exchanges(log_of(tmp_path, record, form=form), [])


@pytest.mark.parametrize("form", ["jsonl", "JSON in cells"])
def test_labels_beside_an_answer_raise_no_doubt(tmp_path, form):
    record = {
        "question": "w5",
        "answer": "w7",
        "response_id": "chatcmpl-1",
        "generated": "2025-01-01T00:00:00Z",
        "Created At": "Sat Jan 2 15:58:50 UTC 2027",
        "response_ms": 120,
        "llm": "Qwen/Qwen3-32B",
        "model_name": "Llama 3.1 8B Instruct",
        "category": "Rivers and lakes of Africa",
        "ground_truth": "The Nile is a river.",
        "final_answer": "w7",
        "metadata": {"split": "test"},
    }
    assert read_exchanges(log_of(tmp_path, record, form=form), []) == [Exchange("w5", "w7")]


def test_a_data_sets_input_stays_a_part_of_its_prompt(tmp_path):
    document = '{"prompt": "w6"}'
    assert read_prompts(log_of(tmp_path, {"instruction": "w5", "input": document})) == [f"w5\n\n{document}"]


@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_a_prompt_in_front_of_its_answer_is_not_replayed(tmp_path, form):
    records = [{"prompt": one, "generated_text": f"{one} w7 w8"} for one in QUESTIONS]
    records.append({"prompt": "w5 , w6", "generated_text": "w5, w6 w7"})  # as decoding tidied it
    found = read_exchanges(log_of(tmp_path, *records, form=form), notes := [])
    assert [one.answer for one in found] == [" w7 w8"] * 3 + ["w5, w6 w7"]
    assert ("echoed_prompts", "remark") in kinds(notes)


def test_a_model_may_repeat_its_prompt(tmp_path):
    answers = [f"{QUESTIONS[0]} The Nile.", f"{QUESTIONS[1]}\n", QUESTIONS[2]]  # as in proofreading
    records = [{"prompt": one, "response": answer} for one, answer in zip(QUESTIONS, answers, strict=True)]
    assert [one.answer for one in read_exchanges(log_of(tmp_path, *records), [])] == answers


@pytest.mark.parametrize(
    "decoded",
    [
        "system\nBe brief.\nuser\nw5 w6\nassistant\nw7",
        "user\n\nw5 w6assistant\n\nw7",
        "<|im_start|>user\nw5 w6<|im_end|>\n<|im_start|>assistant\nw7",
        "[INST] w5 w6 [/INST] w7",
    ],
)
def test_a_whole_decoded_chat_is_refused(tmp_path, decoded):
    with pytest.raises(InputError, match="only the new tokens"):
        read_exchanges(log_of(tmp_path, {"messages": [USER], "response": decoded}), [])


@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_a_failed_requests_text_is_no_answer(tmp_path, form):
    bodies = {200: "w7", 429: "Too Many Requests", 500: "Internal Server Error"}
    records = [{"prompt": "w5", "response": body, "status_code": code} for code, body in bodies.items()]
    assert read_exchanges(log_of(tmp_path, *records, form=form), notes := []) == [Exchange("w5", "w7")]
    assert any("2 requests" in note for note in notes)


def test_a_printed_langchain_message_is_refused(tmp_path):
    printed = "content='w7 w8' additional_kwargs={} response_metadata={} id='run-1'"
    with pytest.raises(InputError, match="only the answer's text"):
        read_exchanges(log_of(tmp_path, {"prompt": "w5", "response": printed}), [])
