"""Acceptance from logged answers."""

import json
import shutil
from pathlib import Path

import pytest

from benchmarks.loop.logged import compared
from specbranch.analysis import acceptance, plan, predict, read
from specbranch.analysis.readers.answers.logs import read_exchanges
from specbranch.sim import InputError
from specbranch.sim.acceptance.logged import Exchange, of_look_up, of_matches, tally
from tests.analysis.capacity.test_plan import SMALL
from tests.samples import written

USER, ANSWER = {"role": "user", "content": "w5 w6"}, {"role": "assistant", "content": "w7 w8"}
LOOPS = "".join(
    json.dumps({"prompt": f"w{n} w9 w10 w11 w12", "answer": "w9 w10 w11 w12 " * 6}) + "\n"
    for n in range(13, 50)
)


@pytest.mark.parametrize("drafter", ["model", "ngram"])
@pytest.mark.slow
def test_it_equals_what_the_engine_measures(tiny, drafter):
    pair = {name: tiny.saved_pair()[name] for name in ("target", "draft")}
    prompts = [" ".join(f"w{(n * step) % 61 + 3}" for step in range(1, 40)) for n in range(1, 9)]
    for logged, measured in compared(pair, drafter, prompts, 150, 3).values():
        assert logged == pytest.approx(measured) and measured not in (0, 1)


def test_what_lies_past_an_answers_end_counts_neither_way():
    found = tally([of_matches([False, True, False, True, True])], 3)
    assert (found.rounds, found.tokens, found.accepted_tokens, found.alpha) == (2, 4, 3, 0.75)
    assert found.position_rates == (1.0, 0.5, 0.0)


def test_vllms_look_up_takes_the_latest_match():
    prompt, answer = [1, 2, 3, 9, 1, 2, 4, 8, 1], [2, 4, 8]
    assert [of_look_up(prompt, answer, latest)[1].tolist() for latest in (False, True)] == [[8, 0], [16, 2]]


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"Prompt": "w5 w6", "Response": "w7 w8"}, Exchange("w5 w6", "w7 w8")),
        ({"messages": [USER, ANSWER, USER, ANSWER]}, Exchange([USER, ANSWER, USER], "w7 w8")),
        (
            {"conversations": [{"from": "human", "value": "w5 w6"}, {"from": "gpt", "value": "w7 w8"}]},
            Exchange([USER], "w7 w8"),
        ),
        (
            {
                "request": {"messages": [USER]},
                "response": {"choices": [{"message": ANSWER, "finish_reason": "stop"}]},
            },
            Exchange([USER], "w7 w8", True),
        ),
        (
            {
                "body": {"prompt": "w5"},
                "response": {"body": {"choices": [{"text": " w7", "finish_reason": "length"}]}},
            },
            Exchange("w5", " w7"),
        ),
        (
            {"prompt_token_ids": [5, 6], "choices": [{"text": "x", "token_ids": [7, 8]}]},
            Exchange([5, 6], [7, 8]),
        ),
    ],
)
def test_each_form_of_log_is_read(tmp_path, record, expected):
    notes = []
    log = written(tmp_path, f"{json.dumps(record)}\n{json.dumps({'prompt': 'w5', 'answer': ''})}")
    assert read_exchanges(log, notes) == [expected] and "1 requests have no text" in notes[0]


def test_the_target_is_never_loaded_and_no_text_is_stored(tiny, tmp_path):
    folder = shutil.copytree(tiny.saved_pair()["target"], tmp_path / "target")
    (folder / "model.safetensors").unlink()
    found = acceptance(
        written(tmp_path, LOOPS), folder, tiny.saved_pair()["draft"], tmp_path / "found.json", limit=20
    )
    assert [one.drafter for one in found.drafts] == ["model", "ngram"] and found.requests == 20
    assert read(tmp_path / "found.json") == found and "w9" not in (tmp_path / "found.json").read_text()


def test_the_result_feeds_predict_and_plan(tiny, tmp_path):
    out = tmp_path / "found.json"
    found = acceptance(written(tmp_path, LOOPS), "Qwen3-32B", out=out, tokenizer=tiny.saved_pair()["target"])
    lengths = {"input_tokens": None, "output_tokens": None}
    planned = plan(**SMALL | lengths | {"gamma": 3, "tpot_ms": 20}, drafter="ngram", imports=out)
    assert (
        planned.best.acceptance_source.startswith("measured, on your logged answers")
        and planned.mean_output_tokens == 24
    )
    assert planned.best.tokens_per_round_likely == pytest.approx(
        found.drafts[0].nearest(3).tokens_per_round, rel=0.1
    )
    assert planned.best.speculative_config["prompt_lookup_min"] == 2
    predicted = predict(imports=out, gpu="H100", drafter="ngram", gamma=3)
    assert predicted.target == "Qwen/Qwen3-32B" and "your logged answers" in predicted.basis


def test_a_log_is_never_written_over_and_needs_answers(tmp_path):
    log = written(tmp_path, '{"prompt": "w5"}')
    with pytest.raises(InputError, match="holds something else"):
        acceptance(log, "any", out=log)
    with pytest.raises(InputError, match="holds no answers"):
        acceptance(log, "any")
    assert Path(log).read_text() == '{"prompt": "w5"}'
