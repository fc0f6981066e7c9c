"""The shipped measurements are whole, and agree with what today's code makes of them."""

import json
from pathlib import Path

import numpy as np
import pytest

from benchmarks import write_docs
from specbranch.analysis import compare, load_report
from specbranch.analysis.reports.stored import shipped_reports
from specbranch.analysis.validation import accuracy
from specbranch.data import SHIPPED
from specbranch.sim import METHODS, AlphaModel, load_pair
from specbranch.sim.records.rounds import Span, Times
from specbranch.sim.support.files import save
from specbranch.sim.support.notes import remark, warning

ALL_REPORTS = sorted((SHIPPED / "reports").glob("*.json"))
REPORTS = [path for path in ALL_REPORTS if "scripted" not in path.name]


def test_each_shipped_pair_has_a_report():
    pairs = {path.stem for path in (SHIPPED / "pairs").glob("*.json") if load_pair(path).profile.workloads}
    assert {load_report(path).measurement.pair for path in REPORTS} == pairs != set()


def test_the_shipped_data_is_small_and_covers_every_method():
    # The bundle's seven reports are each about as large as one of the CPU's.
    gpus = {path.name.partition("--")[0] for path in SHIPPED.glob("gpu_runs/*.json")}
    assert sum(path.stat().st_size for path in SHIPPED.rglob("*") if path.is_file()) < 20e6 + 8e6 * len(gpus)
    chains = [method for method in METHODS if method != "tree"]
    assert all(
        [one.method for one in report.results if one.method != "tree"] == chains
        for report in shipped_reports()
    )
    timed = {one.method for report in shipped_reports(with_partial=True) for one in report.results}
    assert timed == set(METHODS), "Run benchmarks/rebuild_data.sh FOLDER trees."


def test_the_report_of_trees_has_real_trees_and_predicts_them():
    (report,) = (load_report(path) for path in REPORTS if "trees" in path.name)
    rounds = [one for run in report.measurement.runs("tree") for one in run.rounds]
    assert sum(one.outcome.siblings for one in rounds) > len(rounds) / 20
    assert (
        max(1 + plan.trunk + plan.side_tokens for plan, *_ in rounds)
        <= report.measurement.costs.target.sizes[-1]
    )
    cells = [one for one in accuracy.timed_cells([report]) if one.method == "tree"]
    assert accuracy.errors_of(cells, "replay_speedup").worst <= 0.03
    on_own_cores, on_all = (one[-1] for one in (report.results, report.all_cores_results))
    assert on_own_cores.forecast_speedup == pytest.approx(on_own_cores.measured_speedup, rel=0.06)
    assert on_all.forecast_interval[0] < on_all.measured_speedup < on_all.forecast_interval[1]


@pytest.mark.parametrize("path", ALL_REPORTS, ids=lambda path: path.stem)
def test_a_report_follows_from_its_raw_records(path):
    report = load_report(path)
    again = compare(report.measurement)
    assert again.verdict == report.verdict == json.loads(path.read_bytes())["verdict"]
    for stored, fresh in zip(report.results, again.results, strict=True):
        assert dict(fresh.measured) == pytest.approx(dict(stored.measured))
        # Another numpy may draw other confidences past a rejection.
        assert fresh.forecast_speedup == pytest.approx(stored.forecast_speedup, rel=0.02)
        assert fresh.replay_round_count == stored.replay_round_count
        is_parallel = fresh.family in ("pearl", "specbranch", "hedged")
        if not (is_parallel and report.measurement.costs.take_turns):
            assert (fresh.overlap > 0) == is_parallel, fresh.method
    for stored, fresh in zip(report.under_load, again.under_load, strict=True):
        assert fresh.measured_throughput == pytest.approx(stored.measured_throughput)
        assert fresh.forecast_throughput == pytest.approx(stored.forecast_throughput, rel=0.02)
    assert report.measurement.is_scripted == (path not in REPORTS)
    if path in REPORTS:
        pair = load_pair(report.measurement.pair)
        assert pair.profile.seen_prompts.isdisjoint(report.measurement.prompt_digests)
        assert pair.hrad_weights()


def test_no_prediction_reads_a_timed_runs_times():
    measurement = load_report(REPORTS[0]).measurement
    stopped = Times(*[Span(1.0, 2.0)] * len(Times._fields))

    def retimed(timed):
        run = timed.run._replace(rounds=[one._replace(times=stopped) for one in timed.run.rounds])
        return timed.model_copy(update={"run": run})

    timed = [{name: retimed(one) for name, one in runs.items()} for runs in measurement.timed]
    real, other = (
        compare(one).results for one in (measurement, measurement.model_copy(update={"timed": timed}))
    )
    for name in ("forecast_speedup", "forecast_interval", "replay_speedup", "measured_speedup"):
        same = [getattr(one, name) for one in real] == [getattr(one, name) for one in other]
        assert same == (name != "measured_speedup")


def test_the_accuracy_summary_counts_every_cell_and_every_miss():
    report = load_report(Path(__file__).parents[2] / "formats/v1/report.json")
    results = [one.model_copy(update={"forecast_interval": (0, 1.5)}) for one in report.results]
    exact = [one.model_copy(update={"measured_speedup": one.forecast_speedup}) for one in results]
    exact[1] = exact[1].model_copy(update={"measured_speedup": 2.0})
    report = report.model_copy(update={"results": exact})
    cells = accuracy.timed_cells([report])
    worst = 1 - exact[1].forecast_speedup / 2
    assert accuracy.errors_of(cells, "forecast_speedup") == pytest.approx((6, 0, worst))
    assert sum(map(accuracy.is_covered, cells)) == 5
    assert (report.forecast_recommended, accuracy.regret(report)) == ("ar", pytest.approx(0.5))


def test_a_warning_is_still_one_when_its_report_is_opened(tmp_path):
    measurement = load_report(Path(__file__).parents[2] / "formats/v1/report.json").measurement
    notes = [remark("first", "It was timed anew."), warning("second", "It ran out.", "prompts")]
    report = compare(measurement.model_copy(update={"notes": notes}))
    assert [note.code for note in report.notes] == ["first", "second", "few_prompts"]
    save(report, tmp_path / "report.json")
    opened = load_report(tmp_path / "report.json")
    assert opened.notes == report.notes
    assert [note.severity for note in opened.notes] == ["remark", "warning", "warning"]


def test_the_manual_shows_the_shipped_data():
    pages = write_docs.filled_pages()
    assert {"README.md", "appendix.md"} <= {page.name for page in pages}
    for page, text in pages.items():
        assert page.read_text() == text, "Run python -m benchmarks.write_docs."


def test_the_default_acceptance_model_is_the_fit_to_the_shipped_traces():
    profile = load_pair("smollm2-135m-instruct--smollm2-1.7b-instruct").profile
    fitted = AlphaModel.fit(profile.workloads[0].traces, profile.hrad.gamma)
    for name, default in AlphaModel():
        assert np.array(default) == pytest.approx(np.array(getattr(fitted, name)), abs=0.01), name


def test_the_verdict_names_a_tie_and_only_a_tie():
    measurement = load_report(REPORTS[0]).measurement
    two = {"settings": measurement.settings[:2], "neighbours": [], "all_cores": None}

    def verdict(sps):
        timed = [
            {"ar": runs["ar"], "ar_again": runs["ar_again"], "sps": runs[sps]} for runs in measurement.timed
        ]
        return compare(measurement.model_copy(update=two | {"timed": timed})).verdict

    assert "noise" not in verdict("sps")
    assert verdict("ar").endswith(
        ("no speculation: plain speculation.", "plain speculation: no speculation.")
    )
