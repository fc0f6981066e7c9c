"""The reports of GuideLLM and AIPerf, and folders of results.

The reports keep the fields that we read from real ones, by GuideLLM 0.8.1 and AIPerf 0.13 against `serve`.
"""

import json

import pytest

from specbranch.analysis import read
from specbranch.sim import InputError
from tests.samples import RESULT, VLLM_LOG, written


def guidellm(labels=None, successful=24, **strategy):
    def of(mean, total, p99):
        figures = {"mean": mean, "total_sum": total, "percentiles": {"p99": p99}}
        return {"successful": figures, "total": figures}

    metrics = {
        "request_totals": {"successful": successful, "errored": 0, "incomplete": 0, "total": successful},
        "prompt_token_count": of(5.0, 120.0, 5.0),
        "output_token_count": of(48.0, 1152.0, 48.0),
        "time_to_first_token_ms": of(46.11, 1106.72, 66.51),
        "inter_token_latency_ms": of(12.08, 13622.55, 15.41),
        "time_per_output_token_ms": of(12.79, 14729.27, 16.23),
        "output_tokens_per_second": of(294.95, 339787.42, 1032.62),
    }
    config = {
        "strategy": strategy or {"type_": "concurrent", "max_concurrency": 4, "streams": 4},
        "backend": {"model": "Qwen/Qwen3-32B"},
    }
    benchmarks = [{"config": config, "metrics": metrics}]
    return {"metadata": {"version": 2}, "config": {"metadata": {"labels": labels}}, "benchmarks": benchmarks}


AIPERF = {
    "schema_version": "1.4",
    "request_count": {"unit": "requests", "avg": 12.0},
    "time_to_first_token": {"unit": "ms", "avg": 88.11, "p99": 139.09},
    "inter_token_latency": {"unit": "ms", "avg": 26.93, "p99": 40.54},
    "output_token_throughput": {"unit": "tokens/sec", "avg": 62.78},
    "output_sequence_length": {"unit": "tokens", "avg": 16.0},
    "input_sequence_length": {"unit": "tokens", "avg": 20.0},
    "input_config": {
        "models": {"items": [{"name": "Qwen/Qwen3-32B"}]},
        "phases": [{"name": "profiling", "kind": "profiling", "type": "concurrency", "concurrency": 2}],
    },
}
LABELS = {"method": "draft_model", "draft": "Qwen/Qwen3-0.6B", "k": "2", "gpu": "H100", "tp": "2"}


def read_report(folder, report, **options):
    return read(written(folder, json.dumps(report, indent=2), "report.json"), **options)


def figures(run):
    sizes = (run.max_concurrency, run.requests, run.total_input_tokens, run.total_output_tokens)
    return *sizes, run.output_throughput, run.mean_ttft_ms, run.mean_tpot_ms


def test_guidellms_tpot_is_its_latency_between_tokens_and_its_labels_name_the_set_up(tmp_path):
    found = read_report(tmp_path, guidellm(LABELS))
    (run,) = found.runs
    assert figures(run) == (4, 24, 120, 1152, 294.95, 46.11, 12.08)
    assert (run.target, run.draft, run.k, run.gpu, run.tp) == (
        "Qwen/Qwen3-32B",
        LABELS["draft"],
        2,
        "H100",
        2,
    )
    assert not any(note.code == "assumed_gamma" for note in found.notes)


def test_guidellm_at_a_rate(tmp_path):
    (run,) = read_report(tmp_path, guidellm(type_="poisson", rate=2.5)).runs
    assert (run.request_rate, run.max_concurrency) == (2.5, None)


def test_aiperf(tmp_path):
    (run,) = read_report(tmp_path, AIPERF).runs
    assert figures(run) == (2, 12, 240, 192, 62.78, 88.11, 26.93) and run.target == "Qwen/Qwen3-32B"


def test_aiperfs_histogram_gives_the_acceptance_at_each_position(tmp_path):
    counts = {"total_spec_decode_steps": 100, "total_draft_tokens": 200, "total_accepted_draft_tokens": 144}
    report = AIPERF | {name: {"avg": count} for name, count in counts.items()}
    report["pooled_spec_decode_acceptance_histogram"] = {"0": 20, "1": 16, "2": 64}
    found = read_report(tmp_path, report)
    assert (found.gamma, found.tokens_per_round, found.alpha) == pytest.approx((2, 2.44, 0.8))


@pytest.mark.parametrize("report", [guidellm(), AIPERF], ids=["GuideLLM", "AIPerf"])
@pytest.mark.parametrize(("gamma", "taken"), [(None, "none"), (3, "γ = 3")])
def test_a_client_cannot_see_speculation_and_a_note_says_so(tmp_path, report, gamma, taken):
    found = read_report(tmp_path, report, gamma=gamma)
    assert found.runs[0].k == (gamma or 0)
    (note,) = (one for one in found.notes if one.code == "assumed_gamma")
    assert f"taken to be {taken}" in note.text and "--" not in note.text
    assert (note.severity, note.remedy) == (("remark", ()) if gamma else ("warning", ("gamma",)))


@pytest.mark.parametrize(
    ("report", "cause"),
    [
        (guidellm(successful=0), "no request succeeded"),
        ({"benchmarks": [{"config": {}}]}, "report of GuideLLM: it has no 'metrics'"),
        (AIPERF | {"input_config": AIPERF["input_config"] | {"phases": [{}, {}]}}, "sums up 2 phases"),
    ],
)
def test_a_report_that_cannot_be_used_names_the_cause(tmp_path, report, cause):
    with pytest.raises(InputError, match=cause):
        read_report(tmp_path, report)


def test_a_folder_gives_all_its_results_and_names_what_it_left_out(tmp_path):
    (tmp_path / "aiperf").mkdir()
    written(tmp_path / "aiperf", json.dumps(AIPERF), "profile_export_aiperf.json")
    written(tmp_path, json.dumps(guidellm(LABELS)), "guidellm.json")
    written(tmp_path, json.dumps(RESULT), "vllm.json")
    written(tmp_path, json.dumps(RESULT)[:80], "cut.json")
    written(tmp_path, VLLM_LOG, "serve.log")
    written(tmp_path, "Remember the milk.", "todo.txt")
    found = read(tmp_path)
    assert sorted(run.output_throughput for run in found.runs) == [62.78, 200, 294.95]
    assert found.server.kv_cache_tokens == 41_200
    assert any(note.code == "file_left_out" and "cut.json" in note for note in found.notes)
    assert any(note.code == "no_results" and "todo.txt" in note for note in found.notes)


def test_a_folder_without_results_is_refused(tmp_path):
    written(tmp_path, "Remember the milk.", "todo.txt")
    with pytest.raises(InputError, match="has no file that specbranch reads"):
        read(tmp_path)
