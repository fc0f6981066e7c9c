"""A method of the user's own, on real models."""

from pathlib import Path

import pytest

from specbranch import analysis
from specbranch.analysis.reports.library import load_library
from specbranch.engine import Engine
from specbranch.engine.measure import losslessness, profiling, timing
from specbranch.sim import KEEP_DRAFTING, Method
from specbranch.sim.methods import lookup
from tests.sim.methods.own import Forked, Hindsight
from tests.tiny_models import BUSHY, PROMPT, build, reference


@pytest.mark.slow
def test_it_reaches_a_worker_process_wherever_it_was_defined(tiny):
    def one_or_two(tokens):
        class Local(Method):  # which no other process could import
            def trunk_length(self, confidences, entropies, signal):
                return tokens if len(confidences) == tokens else KEEP_DRAFTING

        return Local

    expected = reference(build(), PROMPT, 20)
    with Engine(**tiny.saved_pair()) as engine:
        for tokens in (1, 2):  # the second replaces the first, under the same name
            result = engine.generate(PROMPT, one_or_two(tokens), 20, gamma=4)
            assert (result.token_ids, {plan.trunk for plan, _, _ in result.run.rounds}) == (
                expected,
                {tokens},
            )
        result = engine.generate(PROMPT, Forked, 20, gamma=4, floor=0.1, width=3)
    assert result.token_ids == expected
    assert 3 in {plan.lanes for plan, _, _ in result.run.rounds}


@pytest.mark.slow
def test_validate_times_it_and_the_report_opens_without_its_class(tiny, monkeypatch):
    monkeypatch.setattr(profiling, "full_grid", lambda *size: timing.TimingGrid((1, 4), (1, 3), 1, True))
    size = {"limit": 2, "profile_limit": 2, "max_new_tokens": 12, "hrad": False}
    report = analysis.validate(
        **tiny.saved_pair(), workers="threads", **size, method=["ar", Forked], gamma=3, width=3
    )
    result = report.results[1]
    assert (result.method, result.width, result.identical_to_ar) == ("forked", 3, 2)
    assert "--method ar,own.py:Forked" in report.measurement.command
    assert "--width 3" in report.measurement.command

    monkeypatch.setattr(lookup, "_own", {})
    assert analysis.load_report(report.path).results == report.results
    assert f"forked ({result.describe()})" in analysis.html_report(analysis.load_report(report.path))
    assert load_library().problems == []


@pytest.mark.slow
def test_validate_times_the_example_of_a_tree(tiny, monkeypatch):
    monkeypatch.setattr(profiling, "full_grid", lambda *size: timing.TimingGrid((1, 4), (1, 3), 1, True))
    size = {"limit": 2, "profile_limit": 2, "max_new_tokens": 12}
    example = Path(__file__).parents[3] / "examples/own_tree.py"
    report = analysis.validate(**tiny.saved_pair(), **size, method=f"ar,{example}", **BUSHY, taper=0.5)
    assert (report.results[1].method, report.results[1].identical_to_ar) == ("tapered", 2)
    plans = [plan for run in report.measurement.runs("tapered") for plan, _, _ in run.rounds]
    assert {plan.trunk + plan.side_tokens for plan in plans} == {4 + 2 + 1 + 1}


def test_the_check_passes_a_lossless_method():
    found = analysis.check(Forked, gamma=3, floor=0.1, width=3)
    assert (found.lossless, len(found.tests)) == (True, 3)


def test_the_check_fails_a_biased_method_and_generate_warns(tiny):
    found = analysis.check(Hindsight, gamma=3)
    assert [one.passed for one in found.tests][:2] == [True, False]
    assert "is not lossless" in found.verdict
    with Engine(**tiny.saved_pair(), workers="threads") as engine:
        greedy, sampled = (
            engine.generate(PROMPT, Hindsight, 30, gamma=3, temperature=one).notes for one in (0, 1)
        )
    assert greedy == [] and "this sample is biased" in sampled[0]


@pytest.mark.parametrize(("test", "is_greedy"), [("greedy text", True), ("sampled answers", False)])
def test_each_of_the_checks_other_tests_can_fail(monkeypatch, test, is_greedy):
    """Here the target accepts whatever the draft proposes."""
    monkeypatch.setattr(
        "specbranch.engine.decoding.round_loop.accepted_run", lambda chances, trunk, key: len(trunk)
    )
    monkeypatch.setattr(losslessness, "_sampled" if is_greedy else "_greedy", lambda *arguments: (True, ""))
    assert [one.test for one in analysis.check("sps", gamma=3).tests if not one.passed] == [test]
