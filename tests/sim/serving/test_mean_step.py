"""Where nothing is left to chance, the mean step must take just as long as the simulator's."""

import numpy as np
import pytest

from specbranch.sim.methods.settings import Settings
from specbranch.sim.records.rounds import RoundPlan
from specbranch.sim.serving import Deployment, PassCost, PositionAcceptance, StepCosts, Traffic, serve
from specbranch.sim.serving.mean_step import MeanBatch, MeanRound, seconds_with_whole_prompts, step_seconds
from specbranch.sim.serving.step_work import add_prefill, add_round, empty_work, no_widths_known, take_times

# Every term has a cost, so that a mistake in any count shows.
PASS = PassCost(
    0.01,
    1e-4,
    per_cached=1e-6,
    per_pair=1e-8,
    experts=0.02,
    expert_share=0.01,
    expert_spread=0.7,
    per_request=1e-4,
)
COSTS = StepCosts(PASS, PASS._replace(weights=0.001, experts=0.004), per_output=2e-4, per_round=1e-3)
GAMMA, PROMPT, DECODES, PREFILLS = 4, 40, 5, 3
OFF = {"gamma_by_batch": [(1, 100, 0), (101, 101, GAMMA)]}
CASES = {
    "no draft": ("ar", 0, {}, {}),
    "chain": ("sps", GAMMA, {}, {}),
    "tree": ("sps", GAMMA, {"verified_share": 2.5, "draft_width": 3.0}, {}),
    "block": ("sps", GAMMA, {"drafts_at_once": True}, {}),
    "part of a block": ("sps", 2, {"drafts_at_once": True}, {"gamma_by_batch": "1-100:2,101-:4"}),
    "our engine": ("sps", GAMMA, {"draft_rereads": False, "prefills_beside": True, "contention": 0.3}, {}),
    "draft off": ("sps", 0, {}, OFF),
    "lazy draft off": ("sps", 0, {}, OFF | {"lazy_draft": True}),
}


@pytest.mark.parametrize(("method", "trunk", "costs", "fields"), CASES.values(), ids=CASES)
def test_the_mean_step_takes_as_long_as_the_simulators_steps(method, trunk, costs, fields):
    settings = Settings(method=method, gamma=GAMMA if method == "sps" else None)
    costs = COSTS._replace(**costs)
    deployment = Deployment(settings=settings, costs=costs, kv_cache_tokens=10**6, **fields)
    # The first requests are prefilled, decode while the later ones are prefilled, and then decode alone.
    arrivals = np.repeat([0, 1e-6], [DECODES, PREFILLS])
    outputs = np.repeat([1 + 2 * (trunk + 1), 1], [DECODES, PREFILLS])
    traffic = Traffic(arrivals, np.full(len(outputs), PROMPT), outputs)
    requests = serve(deployment, traffic, PositionAcceptance(alphas=(1.0,))).requests
    ends = [0, requests["first_token"][0], requests["first_token"][-1], requests["finished"][0]]

    round_ = MeanRound.of(settings.schedule, costs, trunk, deployment.lazy_draft)
    batches = [
        MeanBatch(0, 0, DECODES, PROMPT, 0),
        MeanBatch(DECODES, PROMPT + 1, PREFILLS, PROMPT, 0),
        MeanBatch(DECODES, PROMPT + 2 + trunk, 0, PROMPT, 0),
    ]
    means = [step_seconds(empty_work(GAMMA), costs, round_, batch) for batch in batches]
    assert means == pytest.approx(np.diff(ends), rel=1e-9)


def test_a_quarter_of_a_prompt_is_a_whole_one_in_every_fourth_step():
    work, round_ = empty_work(GAMMA), MeanRound(GAMMA, GAMMA, has_lanes=False, draft_reads=True)
    without, with_one = (
        step_seconds(work, COSTS, round_, MeanBatch(8 - prefills, 100, prefills, PROMPT, 0))
        for prefills in (0, 1)
    )
    mean = seconds_with_whole_prompts(work, COSTS, round_, MeanBatch(7.75, 100, 0.25, PROMPT, 0))
    assert mean == pytest.approx(0.75 * without + 0.25 * with_one)


def test_a_step_takes_as_long_whatever_widths_were_timed_before():
    known, rng = no_widths_known(3), np.random.default_rng(0)
    for requests, trunk, prompts, context, ranks in rng.integers(1, [6, 4, 3, 900, 3], (500, 5)):
        times = []
        for kept in (None, known):
            work = empty_work(GAMMA)
            add_round(work, COSTS, RoundPlan(0, 0, trunk, trunk, 0, 0, 0, 0, 0), context, requests)
            add_prefill(work, COSTS, False, trunk, PROMPT, 0, prompts - 1)
            times.append(take_times(work, COSTS, 1 / ranks, kept))
        assert times[0] == times[1]
    assert known["seconds"][1:].all()
