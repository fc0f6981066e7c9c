import json
import os
import socket
import subprocess
import sys

import pytest

from benchmarks.loop import published
from specbranch.analysis import forecast, plan, read, suggest
from specbranch.sim import InputError
from tests.analysis.capacity.test_plan import SMALL
from tests.samples import PUBLIC, needs_public_data, written

QUESTION = SMALL | {"gamma": "1,2,4,6", "draft": "Qwen3-0.6B", "rate": 40}
# It stands in for `vllm serve` and for `vllm bench serve`, and keeps the calls that it got.
FAKE_VLLM = """
import http.server, json, sys
words = sys.argv[1:]
def value(flag): return words[words.index(flag) + 1]
print(json.dumps(words), file=open("calls.jsonl", "a"), flush=True)
class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self): self.send_response(200); self.end_headers()
    do_POST = do_GET
if words[0] == "serve":
    http.server.HTTPServer((value("--host"), int(value("--port"))), Page).serve_forever()
result = dict(pair.split("=", 1) for pair in words[words.index("--metadata") + 1 :])
count = int(value("--num-prompts"))
result |= {"completed": count, "max_concurrency": int(value("--max-concurrency")), "output_throughput": 50}
result |= {"total_input_tokens": 100 * count, "total_output_tokens": 40 * count}
json.dump(result, open(value("--result-filename"), "w"))
"""


@pytest.fixture(scope="module")
def first():
    return suggest(**QUESTION)


def made_up(folder, runs):
    """These runs, with the results that the roofline expects of them."""
    header = "target,gpu,tp,draft,k,alpha,max_concurrency,requests,total_input_tokens,total_output_tokens\n"
    rows = (
        f"Qwen3-32B,H100,1,{one.draft or ''},{one.gamma},{0.7 if one.gamma else ''},"
        f"{one.concurrency},{one.requests},{100 * one.requests},{40 * one.requests}\n"
        for one in runs
    )
    forecast(None, written(folder, header + "".join(rows), "configs.csv"), folder / "runs.csv")
    return folder / "runs.csv"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_the_first_runs_span_the_loads_with_speculation_and_without(first):
    gammas, loads = {one.gamma for one in first.runs}, [one.concurrency for one in first.runs]
    assert len(first.runs) == 5 and 0 in gammas and len(gammas) == first.server_starts > 2
    assert max(loads) >= 8 * min(loads) and first.doubt_after < first.doubt / 3
    assert first.seconds > sum(one.seconds for one in first.runs) and "minutes" in first.verdict
    assert any("acceptance" in one for one in first.settles) and any(
        "random text" in one for one in first.notes
    )


@pytest.mark.slow
def test_given_some_runs_it_names_the_one_that_is_missing_and_at_last_none(first, tmp_path):
    drafting = [one for one in first.runs if one.gamma]
    (added,) = suggest(**QUESTION, imports=made_up(tmp_path, drafting)).runs
    assert added.gamma == 0
    last = suggest(
        **QUESTION, imports=made_up(tmp_path, suggest(**QUESTION, runs=12).runs), out=tmp_path / "more.sh"
    )
    assert last.settled and last.verdict.startswith("More runs would not change the answer")
    assert not last.runs and not (tmp_path / "more.sh").exists()


def test_the_script_restarts_the_server_resumes_and_leaves_what_import_reads(tmp_path):
    (tmp_path / "bin").mkdir()
    written(tmp_path / "bin", f"#!{sys.executable}{FAKE_VLLM}", "vllm").chmod(0o755)
    folder, port = tmp_path / "it's $(here)", free_port()
    prompts = written(tmp_path, "Why?\n`How`?\n", "prompts.txt")
    found = suggest(**QUESTION, out=folder / "-b x.sh", prompts=prompts, port=port)

    def calls():
        (folder / "calls.jsonl").unlink(missing_ok=True)
        path = f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"
        subprocess.run([found.path], check=True, env=os.environ | {"PATH": path}, timeout=120)
        return [json.loads(line)[0] for line in (folder / "calls.jsonl").read_text().splitlines()]

    made = calls()
    assert (made.count("serve"), made.count("bench")) == (found.server_starts, 5)
    runs = read(found.results).runs
    assert sorted((one.k, one.max_concurrency) for one in runs) == [
        (one.gamma, one.concurrency) for one in found.runs
    ]
    assert {(one.target, one.gpu, one.tp, one.engine) for one in runs} == {
        ("Qwen/Qwen3-32B", "H100", 1, "vllm")
    }
    assert (folder / "-b x-prompts.jsonl").read_text().count("`How`?") >= max(
        one.requests for one in found.runs
    ) // 2
    os.remove(found.runs[0].result)  # noqa: PTH107
    assert calls() == ["serve", "bench"]
    with socket.create_server(("127.0.0.1", port)):  # which also shows that the script stopped its own
        os.remove(found.runs[0].result)  # noqa: PTH107
        refused = subprocess.run([found.path], capture_output=True, text=True, timeout=120)
    assert refused.returncode == 1 and "is in use" in refused.stderr


@pytest.mark.parametrize(
    ("options", "words"), [({"engine": "sglang"}, "--tag"), ({"client": "guidellm"}, "--label k=0")]
)
def test_the_other_clients_carry_the_metadata_too(options, words):
    script = suggest(**QUESTION | options).script
    assert words in script and subprocess.run(["bash", "-n"], input=script, text=True).returncode == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"client": "wrk"}, "no client"),
        ({"client": "sglang"}, "own server"),
        ({"engine": "trtllm"}, "can start"),
        ({"runs": 0}, "runs should"),
    ],
)
def test_what_it_cannot_write_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        suggest(**QUESTION | options)


def test_it_replaces_only_its_own_script(tmp_path):
    with pytest.raises(InputError, match="would be lost"):
        suggest(**QUESTION, out=written(tmp_path, "echo mine\n", "mine.sh"))
    assert (tmp_path / "mine.sh").read_text() == "echo mine\n"


@pytest.mark.slow
def test_a_plan_from_random_text_says_so(first, tmp_path):
    runs = made_up(tmp_path, first.runs)
    header, *rows = runs.read_text().splitlines()
    runs.write_text("\n".join([f"{header},dataset", *(f"{row},synthetic" for row in rows)]))
    assert any("random text" in note for note in plan(**QUESTION, imports=runs).notes)


@needs_public_data
@pytest.mark.slow
def test_five_suggested_runs_forecast_the_published_ones_and_choose_their_lengths():
    import pandas as pd

    table = pd.read_csv(PUBLIC / "published" / "vllm_runs.csv")
    found = published.measure(table[table["method"].isin(["none", "eagle3"])])
    assert found["errors"]["output_throughput"]["median"] < 0.03
    assert max(found["pairs"][0]["loss"].values()) < 0.03
