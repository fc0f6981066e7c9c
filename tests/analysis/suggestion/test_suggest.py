import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.loop import published
from specbranch.analysis import forecast, plan, read, suggest
from specbranch.sim import InputError
from tests.analysis.capacity.test_plan import SMALL
from tests.samples import PUBLIC, needs_public_data, written

QUESTION = SMALL | {"gamma": "1,2,4,6", "draft": "Qwen3-0.6B", "rate": 40}
ONE_RUN = QUESTION | {"gamma": 2, "rate": 2, "runs": 1}
# It stands in for `vllm serve` and for `vllm bench serve`, and keeps the calls that it got.
FAKE_VLLM = """
import http.server, json, os, sys
words = sys.argv[1:]
def value(flag): return words[words.index(flag) + 1]
print(json.dumps(words), file=open("calls.jsonl", "a"), flush=True)
class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self): self.send_response(200); self.end_headers()
    do_POST = do_GET
if words[0] == "serve":
    http.server.HTTPServer((value("--host"), int(value("--port"))), Page).serve_forever()
result = dict(pair.split("=", 1) for pair in words[words.index("--metadata") + 1 :])
count = int(os.environ.get("COMPLETED", value("--num-prompts")))
result |= {"completed": count, "max_concurrency": int(value("--max-concurrency")), "output_throughput": 50}
result |= {"total_input_tokens": 100 * count, "total_output_tokens": 40 * count}
json.dump(result, open(value("--result-filename"), "w"))
sys.exit(int(os.environ.get("STATUS", 0)))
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
    table = forecast(None, written(folder, header + "".join(rows), "configs.csv"))
    table.loc[:, :"p99_ttft_ms"].to_csv(folder / "runs.csv", index=False)
    return folder / "runs.csv"


@pytest.fixture
def run_script(tmp_path):
    """It gives the finished process, and the subcommands of vLLM that the script called."""
    (tmp_path / "bin").mkdir()
    written(tmp_path / "bin", f"#!{sys.executable}{FAKE_VLLM}", "vllm").chmod(0o755)
    written(tmp_path / "bin", f"#!/bin/sh\nexec {shutil.which('sleep')} 0.05\n", "sleep").chmod(0o755)

    def run(script, **variables):
        calls = written(Path(script).parent, "", "calls.jsonl")
        variables["PATH"] = f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            [script], env=os.environ | variables, capture_output=True, text=True, timeout=120
        )
        return done, [json.loads(line)[0] for line in calls.read_text().splitlines()]

    return run


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_the_first_runs_span_the_loads_with_speculation_and_without(first):
    gammas, loads = {one.gamma for one in first.runs}, [one.concurrency for one in first.runs]
    assert len(first.runs) == 5 and 0 in gammas and len(gammas) == first.server_starts > 2
    assert max(loads) >= 8 * min(loads) and first.doubt_after < first.doubt / 3
    assert first.seconds > sum(one.seconds for one in first.runs) and "minutes" in first.verdict
    assert not any("acceptance" in one for one in first.settles)
    assert any("random text" in one for one in first.notes)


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


def test_runs_on_random_text_leave_the_acceptance_open(tmp_path):
    header = (
        "target,gpu,tp,draft,k,alpha,max_concurrency,input_tokens,output_tokens,output_throughput,dataset\n"
    )
    rows = (
        f"Qwen3-32B,H100,1,{draft},{k},{0.3 if k else ''},{load},100,40,{35 * load},synthetic\n"
        for draft, k in (("", 0), ("Qwen3-0.6B", 2))
        for load in (1, 4, 16)
    )
    found = suggest(**ONE_RUN | {"runs": None}, imports=written(tmp_path, header + "".join(rows)))
    assert found.settled and "the acceptance of Qwen3-0.6B is still not measured" in found.verdict


def test_the_script_restarts_the_server_resumes_and_leaves_what_import_reads(tmp_path, run_script):
    folder, port = tmp_path / "it's $(here)", free_port()
    prompts = written(tmp_path, "Why?\n`How`?\n", "prompts.txt")
    found = suggest(**QUESTION, out=folder / "-b x.sh", prompts=prompts, port=port)
    assert any("acceptance" in one for one in found.settles)

    done, made = run_script(found.path)
    assert done.returncode == 0 and done.stdout.startswith("Done")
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
    assert run_script(found.path)[0].stdout.startswith("No run was made")
    second = Path(found.runs[1].result)  # of the first server, whose first log is kept
    second.unlink()
    assert run_script(found.path)[1] == ["serve", "bench"]
    assert len(list(second.parent.glob("*.log"))) == found.server_starts + 1
    with socket.create_server(("127.0.0.1", port)):  # which also shows that the script stopped its own
        os.remove(found.runs[0].result)  # noqa: PTH107
        refused = subprocess.run([found.path], capture_output=True, text=True, timeout=120)
    assert refused.returncode == 1 and "is in use" in refused.stderr


def test_another_model_or_other_prompts_get_runs_of_their_own(tmp_path, run_script):
    question = ONE_RUN | {"out": tmp_path / "benchmark.sh", "port": free_port()}
    prompts = written(tmp_path, "Why?\n", "prompts.txt")
    for count, change in enumerate(({}, {"target": "Qwen3-14B"}, {"prompts": prompts}), 1):
        found = suggest(**question | change)
        done, calls = run_script(found.path)
        assert calls == ["serve", "bench"] and done.stdout.startswith("Done")
        assert len(read(found.results).runs) == count
        assert any("results of other runs" in note for note in found.notes) == (count > 1)


def test_a_result_is_named_by_all_that_it_depends_on(tmp_path):
    def name(**change):
        (run,) = suggest(**ONE_RUN | {"out": tmp_path / "b.sh"} | change).runs
        return run.result.rpartition("-")[2]

    changes = [
        {"target": "Qwen3-14B"},
        {"gpu": "H200"},
        {"input_tokens": 101},
        {"output_tokens": 41},
        {"quantization": "fp8"},
        {"max_step_tokens": 4096},
        {"temperature": 0.7},
        {"requests": 9999},
        {"client": "guidellm"},
        {"prompts": written(tmp_path, "Why?\n", "one.txt")},
        {"prompts": written(tmp_path, "How?\n", "other.txt")},
    ]
    assert len({name(), *(name(**change) for change in changes)}) == len(changes) + 1
    assert name(port=9000, temperature=0) == name()


@pytest.mark.parametrize("failure", [{"COMPLETED": "0"}, {"STATUS": "1"}])
def test_a_run_that_failed_is_not_done_and_is_made_again(tmp_path, run_script, failure):
    found = suggest(**ONE_RUN, out=tmp_path / "benchmark.sh", port=free_port())
    done, _ = run_script(found.path, **failure)
    assert done.returncode == 1 and "Done" not in done.stdout
    assert run_script(found.path)[1] == ["serve", "bench"]


def test_a_copy_of_a_script_does_not_send_a_later_scripts_prompts(tmp_path, run_script):
    question = ONE_RUN | {"out": tmp_path / "benchmark.sh", "port": free_port()}
    copy = shutil.copy(suggest(**question, prompts=written(tmp_path, "Why?\n")).path, tmp_path / "copy.sh")
    suggest(**question, prompts=written(tmp_path, "How?\n"))
    done, calls = run_script(copy)
    assert (done.returncode, calls) == (1, []) and "for another script" in done.stderr


def test_a_script_whose_placeholder_was_filled_in_is_kept(tmp_path):
    script = tmp_path / "benchmark.sh"
    question = ONE_RUN | {"draft": None, "target": "Qwen3-14B", "drafter": "dflash", "out": script}
    as_written = suggest(**question).script
    assert "NAME_OF_THE_HEAD" in as_written
    script.write_text(filled := as_written.replace("NAME_OF_THE_HEAD", "me/head"))
    with pytest.raises(InputError, match=r"edits.*--overwrite"):
        suggest(**question)
    assert script.read_text() == filled
    suggest(**question, overwrite=True)
    assert script.read_text() == as_written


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
    (added,) = suggest(
        **QUESTION, imports=runs, prompts=written(tmp_path, "Why?"), out=tmp_path / "b.sh"
    ).runs
    assert added.gamma


@needs_public_data
@pytest.mark.slow
def test_five_suggested_runs_forecast_the_published_ones_and_choose_their_lengths():
    import pandas as pd

    table = pd.read_csv(PUBLIC / "published" / "vllm_runs.csv")
    found = published.measure(table[table["method"].isin(["none", "eagle3"])])
    assert found["errors"]["output_throughput"]["median"] < 0.03
    assert max(found["pairs"][0]["loss"].values()) < 0.03
