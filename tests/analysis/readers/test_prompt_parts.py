"""No part of a prompt is dropped, and nothing else is taken for one."""

import json
import pickle

import pandas as pd
import pytest

from specbranch.analysis import read_prompts
from specbranch.analysis.jobs.uploads import keep_upload
from specbranch.analysis.validation.prompt_pool import PromptPool
from specbranch.sim import Sampling
from specbranch.sim.chat_prompt import ChatPrompt
from tests.notes import kinds
from tests.samples import SAVED, written

NOTICES = [
    "The ferry leaves at nine.",
    "Rain is due on Friday.",
    "The shop shuts at noon.",
    "Bring a warm coat.",
]
SYSTEM, USER = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}
ANSWER = {"role": "assistant", "content": "Because."}


@pytest.mark.parametrize(
    ("name", "prompts"),
    [
        ("prompts-input.json", [f"Put this into Dutch.\n\n{notice}" for notice in NOTICES]),
        (
            "prompts-system.jsonl",
            [f"Answer only from this notice: {notice}\n\nWhat should I know?" for notice in NOTICES[:3]],
        ),
        ("prompts-parts.jsonl", ["List three uses of zinc."]),
        ("prompts-sharegpt.json", ["How deep is a fathom?"]),
        ("prompts-parquet.parquet", NOTICES),
        ("stray_quote.tsv", ['"To be or not to be', "Second prompt", 'A 5" nail', "Fourth"]),
        ("list.txt", ["a", "b"]),
        ("joined.csv", ["a", "b"]),
    ],
)
def test_saved_files_also_as_the_app_keeps_them(name, prompts):
    notes = []
    assert read_prompts(SAVED / name, notes) == prompts
    assert read_prompts(keep_upload(name, (SAVED / name).read_bytes())) == prompts
    assert notes == []


@pytest.mark.parametrize("ending", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize(
    ("record", "system", "user"),
    [
        ({"instruction": "Add 1.", "input": "1", "text": "### Add 1. ### 1 ### 2"}, None, "Add 1.\n\n1"),
        ({"instruction": "Why?", "input": "", "output": "Because it is so, and always was."}, None, "Why?"),
        ({"question": "Why?", "context": "It rained."}, None, "Why?\n\nIt rained."),
        ({"prompt": "It rained. Why?", "context": "It rained."}, None, "It rained. Why?"),
        ({"system_prompt": "Be brief.", "question": "Why?"}, "Be brief.", "Why?"),
        ({"messages": [SYSTEM, USER, ANSWER, USER]}, "Be brief.", "Why?"),
        ({"prompt": [SYSTEM | {"role": "developer"}, USER, USER]}, "Be brief.", "Why?\n\nWhy?"),
        ({"prompt": "Why?", "messages": [SYSTEM, USER, ANSWER]}, "Be brief.", "Why?"),
        (
            {"conversations": [{"from": who, "value": who.title()} for who in ("system", "gpt", "human")]},
            "System",
            "Human",
        ),
    ],
)
def test_each_part_is_kept_in_each_format(tmp_path, ending, record, system, user):
    path, frame, notes = tmp_path / f"a.{ending}", pd.DataFrame([record]), []
    if ending == "jsonl":
        path.write_text(json.dumps(record))
    else:
        getattr(frame, f"to_{ending}")(path, index=False)
    (prompt,) = read_prompts(path, notes)
    assert (getattr(prompt, "system", None), getattr(prompt, "user", prompt), notes) == (system, user, [])


def test_choices_are_part_of_their_question(tmp_path):
    path = written(tmp_path, json.dumps({"question": "Which?", "choices": ["tea", "milk"], "answer": 1}))
    assert read_prompts(path) == ["Which?\n\ntea\nmilk"]


def test_what_may_be_a_part_and_is_not_read_gets_a_warning(tmp_path):
    record = {"id": "a1", "question": "Why?", "story": NOTICES[0], "tools": [{"name": "clock"}]}
    notes = []
    assert read_prompts(written(tmp_path, json.dumps(record), "a.jsonl"), notes) == ["Why?"]
    assert kinds(notes) == [("unread_fields", "warning")]
    assert notes[0].startswith("a.jsonl: ") and "story, tools" in notes[0]


def test_a_pool_tells_prompts_apart_by_their_system_messages():
    pool = PromptPool.read(SAVED / "prompts-system.jsonl", Sampling(), False, 8)
    prompts = pickle.loads(pickle.dumps(pool.for_validation(9, (), bool)))
    assert ([type(prompt) for prompt in prompts], pool.notes) == ([ChatPrompt] * 3, [])
    assert {prompt.messages[0]["content"].partition(": ")[2] for prompt in prompts} == set(NOTICES[:3])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "id,prompt\n1,a\n\ufeffID,Prompt\n2,b\n"),
        ("a.csv", "id,prompt\n1,a\nprompt,id\nb,2\n"),
        ("a.jsonl", '{"prompt": "a"}\n\ufeff{"prompt": "b"}\n'),
        ("a.txt", "a\n\ufeffb\n"),
    ],
)
def test_files_that_were_joined(tmp_path, name, text):
    assert read_prompts(written(tmp_path, text, name)) == ["a", "b"]


def test_text_that_only_starts_like_a_list_or_a_header(tmp_path):
    for first in ('["a", "b"] is a list. Sort it.', "[Draft] Write a memo.", "Question, then answer it."):
        assert read_prompts(written(tmp_path, f"{first}\nYes, go on.\n")) == [first, "Yes, go on."]


def test_two_stray_quotes_that_make_a_valid_cell_get_a_warning(tmp_path):
    notes = []
    assert len(read_prompts(written(tmp_path, 'id,prompt\n1,"To be\n2,A nail of 5"\n', "a.csv"), notes)) == 1
    assert kinds(notes) == [("rows_in_cell", "warning")]
    assert notes[0].startswith("a.csv: ") and "line 2" in notes[0]


def test_a_file_in_two_encodings_names_the_one_taken():
    pool = PromptPool.read(SAVED / "mixed_encoding.txt", Sampling(), False, 8)
    assert "was read as windows-1252" in pool.notes[0]
