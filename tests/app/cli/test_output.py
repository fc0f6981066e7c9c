"""What a person sees in a terminal."""

import re
import sys
from contextlib import suppress
from importlib import metadata

import pytest

from specbranch.app.cli import main

PLAN = "plan --target Qwen3-8B --gpu H100 --tp 1 --rate 2 --tpot-ms 40 --vllm-only"


@pytest.fixture
def printed(capsys, monkeypatch):
    """Both streams in their order, at a terminal's usual width."""

    def printed(command):
        monkeypatch.setenv("COLUMNS", "80")
        monkeypatch.setattr(sys, "stderr", sys.stdout)
        with suppress(SystemExit):
            main(command.split())
        return capsys.readouterr().out

    return printed


def tables_in(text):
    return [block.splitlines() for block in text.split("\n\n") if "───" in block]


@pytest.mark.parametrize(
    ("command", "best"),
    [
        ("predict --alpha 0.8 --latency-ratio 9 --tokens 2000", "tree drafting"),
        ("predict --target Qwen3-8B --gpu H100 --method ar,sps,pearl --gamma 3 --drafter model", "plain"),
        (f"{PLAN} --gamma 2,4 --tpot-ms 6", "dspark"),
    ],
)
def test_the_answer_and_its_caveats_come_before_one_narrow_table(printed, command, best):
    text = printed(command)
    (table,) = tables_in(text)
    rule = next(at for at, line in enumerate(table) if "───" in line)
    assert re.match("Speculat|Yes", text) and re.match(best, table[rule + 1])
    assert max(map(len, table)) <= 80 and "…" not in text
    assert max(text.rfind("Warning: "), text.rfind("Note: ")) < text.index("───")
    assert not re.search(r"\d/\d|\de[+-]\d", text)
    assert len(tables_in(printed(f"{command} --details"))) > 1


@pytest.mark.parametrize("target", ["Llama-3.3-70B", "Qwen3-8B"])
def test_a_prediction_is_brief_and_keeps_to_what_the_engine_runs(printed, target):
    brief, whole = (printed(f"predict --target {target} --gpu H100 {more}") for more in ("", "--details"))
    assert len(brief.split()) < 200 < len(whole.split())
    assert "vllm serve" in brief and "Lookahead" not in brief and "Lookahead" in whole


def test_a_plan_has_the_typical_latency_and_no_alpha_without_a_draft(printed):
    without, drafting = (
        printed(f"{PLAN} --details {one}") for one in ("--method ar", "--gamma 2 --tpot-ms 6")
    )
    assert "typical" in without and "traffic +10%" in without and "α" not in without
    assert "α +10%" in drafting


def test_version(printed):
    assert printed("--version") == f"specbranch {metadata.version('specbranch')}\n"
