"""Results beside the files of their servers, and results that are no evidence of what they seem to be."""

import json

import pytest

from specbranch.analysis import plan, predict, read
from specbranch.analysis.readers.evidence import Evidence
from specbranch.sim import InputError
from tests.analysis.readers.test_clients import AIPERF, LABELS, guidellm
from tests.samples import PRINTED, PROMETHEUS, RESULT, RUNS, VLLM_LOG, written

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
        assert not any("taken to be none" in note for note in found.notes)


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
    assert any("976 of 1,000 requests failed, so that run is left out" in note for note in found.notes)


def test_an_older_result_has_only_the_requests_that_were_sent(tmp_path):
    found = read(written(tmp_path, json.dumps(RESULT | {"failed": None, "num_prompts": 1000})))
    assert (found.runs, found.failed_runs) == ([], 1)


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
        assert one.acceptance_source.startswith(("published", "α = 0.7, assumed"))


@pytest.mark.parametrize("config", [{"theme": "dark"}, {"model_type": "chat"}, [1], "{"], ids=str)
def test_an_unrelated_config_among_results_is_passed_over(tmp_path, config):
    folder_of(tmp_path, result=RESULT, config=config)
    for found in (read(tmp_path), Evidence.read(tmp_path)):
        assert len(found.runs) == 1 and any("config.json" in note for note in found.notes)
