import numpy as np
import pytest

from specbranch.analysis.scenario.scenario import settings_for
from specbranch.sim import InputError
from specbranch.sim.serving import (
    Deployment,
    DraftLengths,
    PassCost,
    PositionAcceptance,
    StepCosts,
    TrafficShape,
    serve,
)
from specbranch.sim.serving.mean_step import SerialReplica
from specbranch.sim.serving.traffic import Lengths
from tests.sim.serving.test_batching import served, times

COSTS = StepCosts(PassCost(0.02, 2e-4, per_cached=1e-7), PassCost(0.002, 2e-5), per_round=0.001)
USUAL = PositionAcceptance.of_alpha(0.75)


def metrics(users, method="sps", gamma=6, **fields):
    deployment = Deployment(
        settings=settings_for(method, gamma), costs=COSTS, kv_cache_tokens=10**6, **fields
    )
    traffic = TrafficShape(max_concurrency=users, input_tokens=100, output_tokens=120).draw(60 * users + 400)
    return serve(deployment, traffic, USUAL).metrics


@pytest.mark.parametrize(
    "given",
    [
        "1-4:5,5-16:2,17-:0",
        " 1-4:5; 5:2 17-64:0",
        "[[1, 4, 5], [5, 16, 2], [17, 64, 0]]",
        [(1, 2, 5), (5, 16, 2), (17, 20, 0)],
    ],
)
def test_a_row_holds_up_to_the_next_as_in_vllm(given):
    lengths = DraftLengths.checked(given)
    assert [lengths.at(batch) for batch in (0, 1, 4, 5, 16, 17, 999)] == [5, 5, 5, 2, 2, 0, 0]
    assert lengths.describe() == "draft length 5 up to 4 requests, 2 up to 16, then off"
    assert DraftLengths.checked(str(lengths)).at(16) == 2


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("2-4:3", "start at a batch of 1"),
        ("1-4:3,4-8:2", "overlap"),
        ("1-:0", "above 0"),
        ("3", "such as"),
        ("", "such as"),
        ("1-:999", "256"),
        ([], "start"),
    ],
)
def test_a_bad_table_names_its_fault(given, cause):
    with pytest.raises(InputError, match=cause):
        DraftLengths.checked(given)


@pytest.mark.parametrize(
    ("method", "gamma", "cause"),
    [("pearl", 3, "such as sps"), ("ar", 0, "such as sps"), ("sps", 4, "longest")],
)
def test_the_settings_must_suit_the_table(method, gamma, cause):
    with pytest.raises(InputError, match=cause):
        Deployment.checked(
            settings=settings_for(method, gamma), costs=COSTS, kv_cache_tokens=64, gamma_by_batch="1-:3"
        )


@pytest.mark.parametrize("method", ["sps", "adaedl"])
def test_a_shortened_draft_plays_the_rounds_of_that_length(method):
    varied, fixed = metrics(8, method, gamma_by_batch="1-100:2,101-:6"), metrics(8, method, 2)
    assert varied.tokens_per_round == fixed.tokens_per_round != metrics(8, method).tokens_per_round
    assert varied.duration_s == pytest.approx(fixed.duration_s)


def test_a_draft_that_is_off_costs_its_upkeep_unless_it_rests():
    both = [(0, 4, 4)] * 2
    # The first step follows none, and so has the draft of a lone request.
    assert times(served(both, "sps", 2, gamma_by_batch="1:2,2-:0"))[0] == (1.5, 1.5 + 3 * 1.25)
    assert times(served(both, "sps", 2, gamma_by_batch="1:2,2-:0", lazy_draft=True))[0] == (1.5, 1.5 + 3)


def test_a_draft_that_rested_reads_what_it_missed():
    costs = StepCosts(PassCost(1.0), PassCost(0.0, 0.01), draft_rereads=False)
    late = served(
        [(0, 1, 6), (0, 1, 4), (0.5, 100, 10)],
        "sps",
        1,
        gamma_by_batch="1:1,2-:0",
        lazy_draft=True,
        costs=costs,
    )
    # Two prompts of a token; the third's 100 tokens and the 5 that it wrote meanwhile; and then 3 rounds.
    assert late.replicas["draft_busy"][0] == pytest.approx(0.01 * (2 + 105 + 2))


def test_the_drafts_room_in_the_cache_stays_while_it_is_off():
    crowded = {"kv_cache_tokens": 160, "requests": [(0, 8, 6)] * 10}
    off = served(method="sps", gamma=16, gamma_by_batch="1:16,2-:0", **crowded)
    assert off.metrics.peak_batch == 5 < served(**crowded).metrics.peak_batch


@pytest.mark.parametrize(("users", "gamma"), [(1, 4), (16, 3), (64, 1), (64, 0)])
def test_the_mean_step_agrees_with_the_simulation(users, gamma):
    found = metrics(users, gamma_by_batch=[(1, 1000, gamma), (1001, 1001, 6)])
    lengths = Lengths(100, 120, 175)
    replica = SerialReplica(COSTS, settings_for("sps", 6).schedule, lengths)
    seconds = replica.answer_seconds(users, gamma, 1 + np.sum(USUAL.rates(gamma)))
    assert 1000 * seconds == pytest.approx(found.e2e_ms.mean, rel=0.03)
