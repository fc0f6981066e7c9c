"""The parts that make a result readable: numbers, notes, the diagram and the plot of all cases."""

from collections import Counter

import pytest

from benchmarks.manual.tables import measured
from specbranch.analysis.reports import stepped, trust
from specbranch.analysis.reports.glossary import with_terms
from specbranch.analysis.reports.library import load_library
from specbranch.analysis.reports.published_runs import all_runs
from specbranch.analysis.reports.stored import shipped_reports
from specbranch.analysis.reports.tables import comparison_tables, outcome_table
from specbranch.analysis.validation.accuracy import ranked_cells
from specbranch.sim.support.numbers import rounded


@pytest.fixture(scope="module")
def reports():
    return shipped_reports()


def test_numbers_have_no_exponent_and_no_negative_zero():
    values = (1083.2, 12345678.9, 0.000012345, -0.0, 99.96, 100, 2.5)
    assert list(map(rounded, values)) == ["1,083", "12,345,679", "0.0000123", "0", "100", "100", "2.5"]


def test_the_longest_term_is_found_and_none_within_a_name():
    text = "Draft acceptance rates of PEARL, in rounds. --lanes, nano-PEARL and a/forecast or replay.csv"
    pieces = list(with_terms(text))
    assert "".join(words for words, _ in pieces) == text
    assert [term for _, term in pieces if term] == ["draft acceptance rate", "PEARL", "round"]


def test_a_method_has_the_same_two_speedups_in_a_reports_table_as_in_its_data(reports):
    for report in reports:
        rows = {row["method"]: row for row in outcome_table(report)}
        timed = {row["method"]: row for row in next(iter(comparison_tables(report).values()))}
        for one in (one for one in report.results if one.schedule.has_lanes):
            equal = one.measured_speedup / max(1, report.ar_all_cores_speedup)
            assert rows[one.plain_name]["as the paper counts, measured"] == f"{one.measured_speedup:.2f}×"
            assert rows[one.plain_name]["on equal hardware, measured"] == f"{equal:.2f}×"
            assert timed[one.plain_name]["measured, on equal hardware"] == f"{equal:.2f}×"


def test_the_diagram_keeps_just_what_each_round_committed(reports):
    for method in (stepped.SERIAL, stepped.PARALLEL):
        rounds = reports[0].measurement.runs(method)[0].rounds[:-1]
        for round_, step in zip(rounds, list(stepped.steps_of(rounds))[2::3], strict=True):
            kept = [one for one in step.tokens if one.lane == 0 and one.state != "rolled back"]
            assert [one.position for one in kept] == list(range(step.written))
            assert sum(one.state != "written" for one in kept) == round_.outcome.committed
            survivors = {one.lane for one in step.tokens if one.lane and one.state != "rolled back"}
            assert len(survivors) == round_.outcome.hit
    steps = next(filter(None, map(stepped.telling_rounds, reports)))[stepped.PARALLEL]
    assert max(token.lane for step in steps for token in step.tokens) > 1


def test_the_plot_has_every_case_and_each_point_leads_to_its_own():
    library, reports = load_library(), shipped_reports(with_partial=True)
    points = trust.points_of(library)
    counts, loaded = Counter(one.series for one in points), [row for one in reports for row in one.under_load]
    doubtful = sum(run.is_doubtful for run in all_runs())
    assert counts["published, baseline in doubt"] == doubtful > 0
    assert counts["published runs on Pairs, given the acceptance"] == len(all_runs()) - doubtful
    assert counts["measured, on CPUs"] == len(ranked_cells(reports)) + sum(
        one.method != "ar" for one in loaded
    )
    assert points[0].series == "published, asked as you ask" == trust.trust_table(points)[0]["speedups"]
    assert counts[points[0].series] == measured("as_asked")["speedup"]["unflagged"]["told"]["figures"]
    assert {one.link for one in points if one.series != points[0].series} == {
        (pair, case) for pair in library.pairs for case in library.pairs[pair] if "profile only" not in case
    }


def test_a_comparison_is_on_the_hardware_of_the_verdict(reports):
    for report in reports:
        rows = report.leaderboard.on_equal_hardware.values()
        assert [(one.method, one.gamma, one.measured_speedup) for one in rows] == [
            (one.method, one.gamma, one.equal_hardware_speedup)
            for one in report.ranking
            if one.method != "ar"
        ]
        assert all(
            one.measured_interval[0] <= one.measured_speedup <= one.measured_interval[1] for one in rows
        )
        assert max(abs(one.forecast_error) for one in rows) < 0.25
