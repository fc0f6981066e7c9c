from itertools import product

import numpy as np
import pytest

from specbranch.sim import (
    AlphaModel,
    Choices,
    Costs,
    InputError,
    Settings,
    best_settings,
    load_pair,
    simulate,
    theory,
)
from specbranch.sim.acceptance.request_set import RequestSet
from specbranch.sim.acceptance.signals import hrad_labels
from specbranch.sim.methods.table import BUILT_IN
from specbranch.sim.pipeline.simulation import execute
from tests.sim.made_up import play, scripted


def test_hrad_labels_look_at_the_next_gamma_minus_one_tokens():
    assert hrad_labels([0, 0, 0, 1, 0, 2, 0], gamma=3).tolist() == [2, 1, 0, 1, 0, 2, 2]


def test_fitting_drawn_traces_recovers_the_model():
    confusion = ((0.7, 0.2, 0.1), (0.3, 0.4, 0.3), (0.0, 0.1, 0.9))
    model = AlphaModel(alpha=0.7, concentration=3, runner_up=0.4, entropy_slope=2, hrad_confusion=confusion)
    fitted = AlphaModel.fit([model.draw(60_000, 5, np.random.default_rng(0))], hrad_gamma=5)
    for name in AlphaModel.model_fields.keys() - {"lookahead_accepts", "tree_runner_up"}:
        assert np.array(getattr(fitted, name)) == pytest.approx(
            np.array(getattr(model, name)), rel=0.05, abs=0.01
        )


def test_confidence_past_a_rejection_changes_time_but_not_what_is_committed():
    trace = AlphaModel(alpha=0.7).draw(400, 6, np.random.default_rng(0))
    settings = Settings(method="specbranch", gamma=6, k_max=4, epsilon=0.4)
    one, other = (simulate(settings, Costs.unit(5), [trace], seed=seed).runs[0] for seed in (1, 2))
    assert [round_.outcome for round_ in one.rounds] == [round_.outcome for round_ in other.rounds]
    assert [round_.times for round_ in one.rounds] != [round_.times for round_ in other.rounds]


def test_hrad_needs_signals_in_the_trace():
    with pytest.raises(InputError, match="no H-RAD signals"):
        play(scripted([0, 0]), method="specbranch", gamma=2, k_max=1, epsilon=0, hrad=True)


def test_search_on_traces_finds_a_gamma_as_good_as_the_closed_forms():
    traces = [AlphaModel(alpha=0.85).draw(6000, 1, np.random.default_rng(0))]
    found = best_settings("sps", Choices(), Costs.unit(12), traces)
    best = max(theory.sps_speedup(0.85, gamma, 12) for gamma in range(1, 30))
    assert theory.sps_speedup(0.85, found.gamma, 12) > 0.98 * best


def test_search_keeps_what_the_user_fixed():
    choices = Choices(gamma=3, epsilon=0.15, hrad=False)
    found = best_settings("specbranch", choices, Costs.unit(6), AlphaModel(alpha=0.6))
    assert (found.gamma, found.epsilon, found.hrad) == (3, 0.15, False)
    assert found.k_max >= 6  # lanes are free at unit costs


@pytest.mark.parametrize("method", ["adaedl", "specbranch", "hedged"])
def test_search_comes_close_to_trying_everything(method):
    profile = load_pair("smollm2-135m-instruct--smollm2-1.7b-instruct").profile
    costs, traces = profile.costs, profile.workloads[0].traces
    request_set, tenths = RequestSet(traces, 1, 0), [0, 0.2, 0.3, 0.4, 0.6]
    axes = {"gamma": range(3, 10), "k_max": [1, 4, 8], "lanes": [2, 4, 8], "restart": range(3)}
    axes = {name: axes.get(name, tenths) for name in BUILT_IN[method].settings}
    grid = [Settings(method=method, **dict(zip(axes, cell, strict=True))) for cell in product(*axes.values())]
    found = best_settings(method, Choices(hrad=False), costs, traces)
    assert execute(found, costs, request_set).speedup > 0.99 * max(
        execute(one, costs, request_set).speedup for one in grid
    )


def test_search_fits_gamma_and_restart_to_each_other_and_keeps_an_ablation():
    inputs = Costs.unit(3), AlphaModel()
    assert best_settings("hedged", Choices(restart=20), *inputs).gamma == 21
    assert best_settings("hedged", Choices(gamma=1), *inputs).restart == 0
    assert best_settings("specbranch-no-branch", Choices(k_max=5), *inputs).k_max == 1
    assert not best_settings("specbranch-no-hrad", Choices(), *inputs).hrad
