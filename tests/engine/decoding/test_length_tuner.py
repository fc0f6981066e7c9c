"""A server's draft length, on made-up machines whose best length is known, and then on real models."""

from collections import Counter
from itertools import cycle, pairwise

import numpy as np
import pytest

from specbranch.engine import Engine
from specbranch.engine.decoding import length_tuner
from specbranch.engine.decoding.length_tuner import (
    LONGEST_DRAFT,
    SEEDED_DRAFT,
    Drafting,
    LengthTuner,
    StepLoad,
)
from specbranch.sim import Sampling
from specbranch.sim.costs.steps import PassCost, StepCosts
from specbranch.sim.methods.base import geometric_sum
from tests.runner_checks import LENGTHS, RAGGED, TIGHT, assert_nothing_is_held
from tests.tiny_models import PROMPT, build, reference

TIMED = StepCosts(PassCost(1.0, 0.08), PassCost(0.1, 0.02), draft_rereads=False)


def as_timed(requests, length):
    return np.hypot(1, 0.08 * requests * (1 + length)) + length * np.hypot(0.1, 0.02 * requests)


def new_tuner(costs=TIMED, max_step_tokens=512):
    return LengthTuner(costs, 100, 0.7, max_step_tokens)


def run(tuner, requests, alpha, steps=600, machine=as_timed):
    """The lengths of the second half, and their speed as a share of the best fixed length's."""
    rng, lengths, slowness = np.random.default_rng(0), [], 1.0
    for step in range(steps):
        lengths.append(length := tuner.choose(StepLoad(requests)))
        accepted = np.minimum(rng.geometric(1 - alpha, requests) - 1, length).tolist()
        slowness = rng.uniform(1, 2) if step % 100 == 0 else slowness
        seconds = machine(requests, length) * slowness * rng.lognormal(0, 0.05)
        tuner.record([Drafting(length, length, length, count) for count in accepted], seconds)

    def speed(some):
        return sum(geometric_sum(alpha, one + 1) for one in some) / sum(
            machine(requests, one) for one in some
        )

    late = lengths[steps // 2 :]
    return Counter(late), speed(late) / max(speed([one]) for one in range(LONGEST_DRAFT + 1))


@pytest.mark.parametrize("alpha", [0.05, 0.5, 0.75, 0.92])
@pytest.mark.parametrize("requests", [1, 4, 16])
def test_it_comes_near_the_best_fixed_length(requests, alpha):
    assert run(new_tuner(), requests, alpha)[1] > 0.95


@pytest.mark.parametrize(
    "machine",
    [
        lambda requests, length: as_timed(requests, length) + 0.4 * length,
        lambda requests, length: 1 + 0.03 * length,
        lambda requests, length: as_timed(requests, length) + (length > 2),
    ],
    ids=["dearer drafts", "cheaper drafts", "a step in the kernels"],
)
def test_real_steps_correct_the_costs_of_the_start(machine):
    tuner = new_tuner()
    first = tuner.best(StepLoad(1))
    lengths, share = run(tuner, 1, 0.8, 1500, machine)
    assert share > 0.95 and lengths.most_common(1)[0][0] != first


def test_it_stops_drafting_under_load_and_starts_again():
    tuner = new_tuner()
    busy, quiet = (run(tuner, requests, 0.7, 100)[0] for requests in (32, 1))
    assert busy[0] >= 45 and quiet[0] == 0


def test_it_notices_better_traffic_while_it_is_off():
    tuner = new_tuner()
    poor, good = (run(tuner, 4, alpha)[0] for alpha in (0.02, 0.9))
    assert poor[0] > 250 and good[0] == 0


def test_a_draft_stays_off_for_answers_that_end_before_it_could_catch_up():
    tuner = new_tuner()
    assert tuner.best(StepLoad(1, 1000, 10)) == 0 < tuner.best(StepLoad(1, 1000, 256))


def test_a_step_has_room_for_every_requests_draft():
    free = StepCosts(PassCost(1.0))
    assert [new_tuner(free, 16).best(StepLoad(requests)) for requests in (1, 4, 9, 20)] == [12, 3, 0, 0]


@pytest.fixture
def restless(monkeypatch):
    """Its length changes at each step, whatever the tiny models' passes take."""
    lengths = cycle([0, 0, 3, LONGEST_DRAFT, 0, 1])
    monkeypatch.setattr(LengthTuner, "choose", lambda tuner, load: next(lengths))


@pytest.mark.parametrize("drafter", ["model", "ngram", "ngram+model"])
def test_neither_greedy_text_nor_a_seeded_sample_follows_the_length(tiny, restless, drafter):
    sampling, model = Sampling(temperature=0.8), build()
    with Engine(**tiny.saved_pair(), workers="threads", drafter=drafter) as engine:
        with engine.serving(**TIGHT) as service:
            greedy = [service.submit(*one) for one in zip(RAGGED, LENGTHS, strict=True)]
            seeded, unseeded = (service.submit(PROMPT * 3, 60, sampling, seed) for seed in (7, None))
            greedy, seeded, unseeded = [one.result() for one in greedy], seeded.result(), unseeded.result()
        assert_nothing_is_held(engine)
        alone = engine.generate(PROMPT * 3, "sps", 60, gamma=SEEDED_DRAFT, temperature=0.8, seed=7)
    assert [one.token_ids for one in greedy] == [
        reference(model, *one) for one in zip(RAGGED, LENGTHS, strict=True)
    ]
    assert (seeded.token_ids, seeded.settings) == (alone.token_ids, alone.settings)
    if drafter == "model":
        assert (0, 3) in pairwise(one.plan.trunk for one in unseeded.run.rounds)


@pytest.mark.parametrize("drafts_well", [False, True])
def test_a_server_learns_its_acceptance(tiny, monkeypatch, drafts_well):
    monkeypatch.setattr("specbranch.engine.api.time_steps", lambda *given: (TIMED, 100))
    monkeypatch.setattr(length_tuner._Corrections, "add", lambda *given: None)
    with tiny.engine(build(), build(seed=int(not drafts_well))) as engine, engine.serving() as service:
        trunks = [one.plan.trunk for one in service.submit(PROMPT, 150).result().run.rounds]
    assert 2 <= trunks[0] <= 5 and np.median(trunks[-5:]) == (LONGEST_DRAFT if drafts_well else 0)


def test_a_length_that_is_given_stays_and_so_do_those_of_other_kinds_of_round(tiny):
    cases = [
        ("adaedl", {"stop_threshold": 0.2}, True),
        ("auto", {"gamma": None, "hrad": True}, True),
        ("sps", {"gamma": 3}, False),
        ("auto", {"gamma_by_batch": "1:3,2-:0"}, False),
        ("pearl", {}, False),
        ("ar", {}, False),
    ]
    with Engine(**tiny.saved_pair(), workers="threads") as engine:
        for method, settings, is_tuned in cases:
            with engine.serving(method, max_batch=2, **settings) as service:
                assert (service.batch.tuner is not None) == is_tuned, method
