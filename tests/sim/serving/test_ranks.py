"""Data-parallel attention: ranks with their own requests and caches, which step together."""

import numpy as np
import pytest

from specbranch.sim import Settings
from specbranch.sim.serving import (
    Deployment,
    PassCost,
    PositionAcceptance,
    StepCosts,
    Traffic,
    TrafficShape,
    serve,
)
from specbranch.sim.serving.deployment import BALANCING_STEPS
from specbranch.sim.serving.mean_step import SerialReplica
from specbranch.sim.serving.traffic import Lengths
from tests.sim.serving.test_queueing import AR, STEP, deployment

MIXTURE = PassCost(STEP, per_token=2e-5, per_cached=2e-7, experts=0.02, expert_share=0.03, per_routed=1e-6)


def ranked(ranks, **costs):
    return StepCosts(PassCost(STEP, ranks=ranks, **costs))


def test_a_step_lasts_as_long_as_its_slowest_ranks():
    traffic = Traffic(np.zeros(2), np.array([1, 10_000]), np.array([50, 50]))
    fleets = (
        deployment(costs=ranked(2, per_cached=1e-6)),
        deployment(costs=ranked(1, per_cached=1e-6), replicas=2),
    )
    together, apart = (
        serve(one.model_copy(update={"max_step_tokens": 2**14}), traffic).latencies_ms["tpot"]
        for one in fleets
    )
    assert apart == pytest.approx([10, 20], rel=0.01) and together == pytest.approx([20, 20], rel=0.01)


@pytest.mark.parametrize("requests", [1, 4])
def test_the_experts_get_the_tokens_of_all_ranks(requests):
    costs = ranked(4, experts=1e-12, expert_share=0.5, per_routed=1e-3)
    traffic = Traffic(np.zeros(requests), np.ones(requests, int), np.full(requests, 20))
    assert serve(deployment(costs=costs), traffic).metrics.tpot_ms.mean == pytest.approx(10 + requests)


def test_each_rank_has_its_own_cache():
    traffic = Traffic(np.zeros(8), np.full(8, 900), np.full(8, 50))

    def seconds(ranks):
        return serve(Deployment(settings=AR, costs=ranked(ranks), kv_cache_tokens=2000), traffic).duration_s

    assert (seconds(1), seconds(4)) == pytest.approx((4 * 50 * STEP, 50 * STEP))


@pytest.mark.parametrize(("second", "waited"), [(1.105, 11), (9.0, BALANCING_STEPS)])
def test_a_prompt_waits_for_the_other_ranks_to_have_one(second, waited):
    traffic = Traffic(np.array([0, 0.995, second]), np.ones(3, int), np.array([500, 5, 5]))
    ttft = serve(deployment(costs=ranked(2)), traffic).latencies_ms["ttft"][1]
    assert ttft == pytest.approx(5 + 10 * waited + 10)


@pytest.mark.parametrize("gamma", [0, 3])
def test_a_few_ranks_strides_and_the_mean_step_all_give_a_wide_replicas_pace(gamma):
    draft = PassCost(STEP / 10, per_token=2e-6, ranks=32)
    settings, acceptance = Settings(method="sps", gamma=3) if gamma else AR, PositionAcceptance(alphas=(0.7,))
    wide = deployment(settings, StepCosts(MIXTURE._replace(ranks=32), draft), role="decode")

    def tpot(share, stride):
        users = round(32 * 24 * share)
        shape = TrafficShape(max_concurrency=users, input_tokens=1000, output_tokens=300, input_spread=0.2)
        return serve(
            wide.share(share), shape.draw(15 * users), acceptance, stride=stride
        ).metrics.tpot_ms.mean

    mean = SerialReplica(wide.costs, settings.schedule, wide.work_on(Lengths(1000, 300, 1190)))
    seconds = mean.answer_seconds(32 * 24, gamma, acceptance.tokens_per_round(gamma))
    assert [tpot(0.25, 1), tpot(1, 4), 1000 * seconds / 300] == pytest.approx([tpot(1, 1)] * 3, rel=0.04)
