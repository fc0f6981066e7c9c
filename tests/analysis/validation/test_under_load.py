"""`validate --concurrency`."""

import json
from pathlib import Path

import numpy as np
import pytest

from specbranch import analysis
from specbranch.analysis.validation.load import timing
from specbranch.analysis.validation.load.forecasting import SimulatedLoad, crossing, in_order, lengths_of
from specbranch.app.cli import main
from specbranch.sim import InputError
from specbranch.sim.costs.steps import PassCost, pass_time
from specbranch.sim.costs.timed_steps import Pass, fit_passes
from tests.analysis.validation.test_validation import prompt_file

pytestmark = pytest.mark.slow

FIXED = {"gamma": 3, "k_max": 3, "epsilon": 0.2, "lanes": 3, "restart": 1}
METHODS = ["ar", "sps", "pearl", "specbranch", "hedged", "tree"]


def few_repeats(patch):
    for name in ("_REPEATS_BEFORE", "_REPEATS_BESIDE"):
        patch.setattr(timing, name, 1)


@pytest.fixture(scope="module")
def report(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("under-load")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPECBRANCH_HOME", str(folder))
        few_repeats(patch)
        return analysis.validate(
            **tiny.saved_pair() | FIXED,
            workers="threads",
            prompts=prompt_file(folder / "words.txt", 12),
            max_new_tokens=24,
            limit=3,
            profile_limit=4,
            method=[*METHODS, "lookahead"],
            concurrency="4, 1",
        )


def test_each_method_is_forecast_and_timed_at_each_load(report):
    assert [(one.concurrency, one.method) for one in report.under_load] == [
        (load, name) for load in (1, 4) for name in METHODS
    ]
    assert [(one.requests, one.identical_to_ar) for one in report.under_load] == [(3, 3)] * 6 + [(8, 8)] * 6
    assert [one.method for one in report.break_even_loads] == METHODS[1:]
    assert any("so not Lookahead" in note for note in report.notes)
    assert "--concurrency 1,4" in report.measurement.command
    assert analysis.load_report(report.path) == analysis.compare(report.measurement)
    assert "With several requests at once" in analysis.html_report(report)


def test_the_client_keeps_its_requests_in_flight_and_the_figures_are_theirs(report):
    load = report.measurement.loads[1]
    for run, result in zip(load.runs, report.under_load[6:], strict=True):
        sent, first_token, finished, tokens, _ = np.array(run.requests).T
        assert max(((sent <= moment) & (moment < finished)).sum() for moment in sent) == 4
        assert result.measured_throughput == pytest.approx(8 * 24 / finished.max()) and tokens.sum() == 8 * 24
        assert result.measured_ttft_ms == pytest.approx(1000 * (first_token - sent).mean())


def test_no_forecast_reads_a_timed_run(report):
    def slowed(run):
        requests = [one._replace(finished=2 * one.finished) for one in run.requests]
        return run.model_copy(update={"requests": requests})

    loads = [one.model_copy(update={"runs": list(map(slowed, one.runs))}) for one in report.measurement.loads]
    again = analysis.compare(report.measurement.model_copy(update={"loads": loads}))
    for before, after in zip(report.under_load, again.under_load, strict=True):
        assert after.measured_throughput == pytest.approx(before.measured_throughput / 2)
        assert (after.forecast_throughput, after.replay_throughput) == (
            before.forecast_throughput,
            before.replay_throughput,
        )


def test_the_serving_simulator_replays_the_engines_rounds(report):
    load = report.measurement.loads[1]
    own = in_order(report.measurement.traces, 8)
    client = SimulatedLoad(4, lengths_of(own), load.max_step_tokens, load.kv_cache_tokens)
    for run, result in zip(load.runs[:3], report.under_load[6:], strict=False):
        assert client.simulate(run, load.costs, [own]).tokens_per_round == pytest.approx(
            result.measured_tokens_per_round
        )


def test_the_command_with_scripted_acceptance(tiny, capsys, monkeypatch):
    few_repeats(monkeypatch)
    pair = tiny.saved_pair()
    flags = "--random-weights --alpha 1 --method sps --gamma 3 --limit 2 --profile-limit 2 --max-new-tokens 9"
    with pytest.raises(SystemExit, match="0"):
        main(
            [
                "validate",
                "--target",
                pair["target"],
                "--draft",
                pair["draft"],
                *flags.split(),
                "--concurrency",
                "2",
                "--json",
            ]
        )
    ar, sps = json.loads(capsys.readouterr().out)["under_load"]
    assert (
        ar["measured_tokens_per_round"],
        sps["forecast_tokens_per_round"],
        sps["measured_tokens_per_round"],
    ) == (1, 4, 4)
    assert sps["identical_to_ar"] is None


@pytest.mark.parametrize("given", ["", "0", "4,x", "257", 2.5, [4, -1], "1:4"])
def test_a_bad_concurrency_is_refused_before_any_model_is_loaded(given):
    with pytest.raises(InputError, match="concurrency should be a whole number from 1 to 256"):
        analysis.validate(target="missing", draft="missing", concurrency=given)


def test_where_a_speedup_crosses_one():
    assert crossing([(1, 3.0), (2, 2.0), (8, 0.5), (16, 1.1)]) == pytest.approx(4)
    assert (crossing([(2, 0.9), (4, 1.2)]), crossing([(2, 1.5), (4, 1.2)])) == (0, None)


def test_fitted_costs_carry_over_to_passes_that_were_not_timed():
    true = PassCost(0.1, 0.01, 4.0, per_cached=2e-5)

    def seconds(cost, per_output, one):
        return pass_time(cost, one.tokens, 100 * one.requests, 0) + per_output * one.outputs

    timed = [
        Pass(1, 1),
        Pass(4, 1),
        Pass(4, 3),
        Pass(8, 1),
        Pass(8, 2),
        Pass(8, 6),
        Pass(0, 1, 90),
        Pass(7, 1, 90),
    ]
    fitted = fit_passes({one: seconds(true, 0.001, one) for one in timed}, 100)
    for one in (Pass(2, 5), Pass(6, 4), Pass(3, 1, 40)):
        assert seconds(*fitted, one) == pytest.approx(seconds(true, 0.001, one), rel=0.01)


def test_a_whole_tree_and_a_rule_of_ones_own_are_forecast_as_trees_and_timed(tiny, tmp_path, monkeypatch):
    few_repeats(monkeypatch)
    report = analysis.validate(
        **tiny.saved_pair(),
        workers="threads",
        prompts=prompt_file(tmp_path / "words.txt", 8),
        max_new_tokens=24,
        limit=3,
        profile_limit=4,
        method=["ar", "sps", "tree", Path(__file__).parents[3] / "examples" / "own_tree.py"],
        **{"gamma": 3, "lanes": 4, "epsilon": 0, "taper": 0.5},
        concurrency=2,
    )
    _, chain, whole, tapered = report.under_load
    assert tapered.method == "tapered" and tapered.identical_to_ar == tapered.requests
    for tree in (whole, tapered):
        assert tree.forecast_tokens_per_round > 1.03 * chain.forecast_tokens_per_round
        assert tree.measured_tokens_per_round > chain.measured_tokens_per_round
    assert analysis.load_report(report.path) == analysis.compare(report.measurement)
