"""Results beside the files of their servers, and results that are no evidence of what they seem to be."""

import json
import re

import pytest

from specbranch.analysis import plan, predict, read
from specbranch.analysis.capacity.problem import Problem
from specbranch.analysis.capacity.question import Question
from specbranch.analysis.estimate.drafts import DraftFinder
from specbranch.analysis.estimate.sources import Sources
from specbranch.analysis.readers.answers.summary import AnswerAcceptance, DraftAcceptance
from specbranch.analysis.readers.evidence import Evidence
from specbranch.app.cli.capacity_console import show_import
from specbranch.sim import InputError
from specbranch.sim.acceptance.logged import GAMMAS, tally
from specbranch.sim.support.progress import silent
from tests.analysis.readers.test_clients import AIPERF, LABELS, guidellm
from tests.samples import FAULTS, PRINTED, PROMETHEUS, RESULT, RUNS, VLLM_LOG, written

PLAIN_LOG = "non-default args: {'model_tag': 'Qwen/Qwen3-32B', 'tensor_parallel_size': 2}\n"
ALONE = {"gpu": "H100", "tpot_ms": 50, "max_concurrency": 1}


def folder_of(folder, **files):
    for name, content in files.items():
        written(folder, content if isinstance(content, str) else json.dumps(content), f"{name}.json")
    return folder


def test_a_log_its_metrics_and_its_results_count_each_round_once(tmp_path):
    result = RESULT | {"spec_decode_num_drafts": 700, "spec_decode_draft_tokens": 1400}
    folder_of(tmp_path, log=VLLM_LOG, metrics=PROMETHEUS, result=result)
    for (one,) in (read(tmp_path).acceptance, Evidence.read(tmp_path).acceptance()):
        assert (one.draft, one.gamma, one.rounds) == ("Qwen/Qwen3-0.6B", 2, pytest.approx(1000))


def test_the_rounds_of_several_runs_add_up(tmp_path):
    (one,) = read(folder_of(tmp_path, log=VLLM_LOG, first=RESULT, second=RESULT)).acceptance
    assert one.rounds == 2000


@pytest.mark.parametrize("report", [guidellm(), AIPERF], ids=["GuideLLM", "AIPerf"])
def test_an_unlabelled_report_has_the_speculation_of_its_servers_log(tmp_path, report):
    folder_of(tmp_path, log=VLLM_LOG, report=report)
    for found in (read(tmp_path), Evidence.read(sorted(tmp_path.glob("*.json")))):
        assert [(run.k, run.draft, run.tp) for run in found.runs] == [(2, "Qwen/Qwen3-0.6B", 2)]
        assert not any(note.code == "assumed_gamma" for note in found.notes)


@pytest.mark.parametrize("other", [PLAIN_LOG, guidellm(), RESULT], ids=["log", "report", "result"])
def test_a_report_that_may_be_of_either_server_is_refused(tmp_path, other):
    with pytest.raises(InputError, match="does not say whether its server speculated"):
        Evidence.read(folder_of(tmp_path, log=VLLM_LOG, report=guidellm(), other=other))


def test_beside_a_labelled_report_an_unlabelled_one_is_the_baseline(tmp_path):
    folder_of(tmp_path, log=VLLM_LOG, off=guidellm(), on=guidellm(LABELS))
    assert [run.k for run in Evidence.read(tmp_path).runs] == [0, 2]


def test_a_run_in_which_most_requests_failed_is_left_out(tmp_path):
    plain = {name: value for name, value in RESULT.items() if not name.startswith("spec")}
    path = written(tmp_path, json.dumps(plain | {"completed": 24, "max_concurrency": 1, "failed": 976}))
    found = plan(**ALONE, tp=1, method="ar", imports=path)
    assert (found.best.cost_source, found.best.validated) == ("roofline", False)
    assert any(note.code == "run_left_out" and "976 of 1,000" in note for note in found.notes)


def test_an_older_result_has_only_the_requests_that_were_sent(tmp_path):
    found = read(written(tmp_path, json.dumps(RESULT | {"failed": None, "num_prompts": 1000})))
    assert (found.runs, found.failed_runs) == ([], 1)


@pytest.mark.parametrize(
    "text",
    [
        "Namespace(num_prompts=1000)\n" + PRINTED,
        "$ vllm bench serve --num-prompts 1000\n" + PRINTED,
        "k,max_concurrency,requests,failed,output_throughput\n0,8,40,960,200\n",
        "k,max_concurrency,requests,num_prompts,output_throughput\n0,8,40,1000,200\n",
    ],
    ids=["arguments", "command", "failed", "num_prompts"],
)
def test_failures_count_in_printed_output_and_in_tables(tmp_path, capsys, text):
    found = read(written(tmp_path, text))
    assert (found.runs, found.failed_runs) == ([], 1) and "960 of 1,000" in found.notes[0]
    show_import(found, as_json=False)
    assert "Give it to" not in capsys.readouterr().out


def test_a_log_of_starts_with_different_parallelism_gives_no_cache(tmp_path):
    spread = (FAULTS / "pipeline/server.log").read_text()
    whole = re.sub(r"(pipeline_parallel_size\W+)2", r"\g<1>1", spread)
    assert read(written(tmp_path, whole)).server.kv_cache_tokens
    server = read(written(tmp_path, whole + spread)).server
    assert (server.kv_cache_tokens, server.kv_cache_gib) == (None, None)


@pytest.mark.parametrize("alphas", [{}, {"eagle3": 0.6}], ids=str)
def test_a_run_that_names_only_its_kind_of_head_takes_the_name_in_the_log(tmp_path, alphas):
    head = "RedHatAI/Qwen3-32B-speculator.eagle3"
    log = VLLM_LOG.replace("draft_model", "eagle3").replace("Qwen/Qwen3-0.6B", head)
    result = RESULT | {"method": "eagle3", "draft": "eagle3"}
    folder_of(tmp_path, result=result, log=log, metrics=PROMETHEUS)
    assert [one.draft for one in read(tmp_path).acceptance] == [head]
    evidence = Evidence.read(tmp_path)
    (draft,) = DraftFinder("Qwen/Qwen3-32B", (), (), alphas, Sources(evidence), []).found()
    assert draft.draft == evidence.runs[0].draft == head


@pytest.mark.parametrize(("target", "is_used"), [("Qwen3-8B", True), ("Qwen3-4B", False)])
def test_only_the_targets_own_answers_give_its_lengths(tmp_path, target, is_used):
    curve = DraftAcceptance(
        drafter="ngram", draft="ngram", by_gamma=[tally([[(32, 0)] * 40], one) for one in GAMMAS]
    )
    lengths = {"mean_input_tokens": 77, "mean_output_tokens": 33}
    answers = AnswerAcceptance(
        target="Qwen/Qwen3-8B", engine="vllm", requests=9, drafts=[curve], notes=[], **lengths
    )
    path = written(tmp_path, answers.model_dump_json())
    found = Problem(Question.of(None, ALONE | {"target": target, "method": "ar", "imports": path}), silent)
    assert any("33 output tokens" in note for note in found.notes) == is_used


def test_a_few_failures_only_get_a_note(tmp_path):
    found = read(written(tmp_path, json.dumps(RESULT | {"failed": 2})))
    assert len(found.runs) == 1 and "2 requests failed" in found.notes[0]


@pytest.mark.parametrize(
    "result",
    [
        RESULT | {"dataset": "synthetic"},
        RESULT | {"dataset_name": "random-ids"},
        guidellm() | {"config": {"spec": {"data": [{"kind": "synthetic_text", "prompt_tokens": 256}]}}},
        AIPERF | {"input_config": AIPERF["input_config"] | {"datasets": [{"type": "synthetic"}]}},
        "Namespace(dataset_name='random', model='Qwen/Qwen3-32B')\n" + PRINTED,
    ],
    ids=["suggested", "SGLang", "GuideLLM", "AIPerf", "printed"],
)
def test_random_text_gives_no_acceptance_and_nor_does_its_servers_log(tmp_path, result):
    evidence = Evidence.read(folder_of(tmp_path, result=result, log=VLLM_LOG, metrics=PROMETHEUS))
    assert len(evidence.runs) == 1 and evidence.acceptance() == []
    assert [note.split()[3] for note in evidence.notes if note.code == "acceptance_set_aside"] == [
        "log.json",
        "metrics.json",
    ]


def test_a_log_of_other_traffic_still_gives_the_acceptance(tmp_path):
    poor = {"dataset": "random", "spec_decode_per_position_acceptance_rates": [0.2, 0.1]}
    (one,) = Evidence.read(folder_of(tmp_path, result=RESULT | poor, log=VLLM_LOG)).acceptance()
    assert one.tokens_per_round == pytest.approx(2.44)


def test_runs_on_random_text_give_costs_only(tmp_path):
    header, *_, row = RUNS.splitlines()
    path = written(tmp_path, f"{header},dataset\n{row},random\n")
    asked = {"imports": path, "method": "sps", "gamma": 2}
    found = plan(**ALONE, **asked, tp=1)
    planned, *_ = (one for one in (found.best, *found.runners_up) if one.draft)
    assert (planned.cost_source, planned.validated) == ("calibration", False)
    for one in (planned, predict(**asked, gpu="H100").results[-1]):
        assert one.acceptance_source.startswith("fitted to published figures")


@pytest.mark.parametrize("config", [{"theme": "dark"}, {"model_type": "chat"}, [1], "{"], ids=str)
def test_an_unrelated_config_among_results_is_passed_over(tmp_path, config):
    folder_of(tmp_path, result=RESULT, config=config)
    for found in (read(tmp_path), Evidence.read(tmp_path)):
        assert len(found.runs) == 1 and any("config.json" in note for note in found.notes)
