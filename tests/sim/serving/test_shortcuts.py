"""What makes a plan quick must agree with the simulation that it stands in for."""

import pytest

from specbranch.analysis.scenario.scenario import settings_for
from specbranch.sim.serving import (
    Deployment,
    Objective,
    PassCost,
    PositionAcceptance,
    StepCosts,
    TrafficShape,
    serve,
)
from specbranch.sim.serving.steady_state import SteadyState
from specbranch.sim.serving.traffic import Lengths

COSTS = StepCosts(PassCost(0.02, 1e-4, per_cached=3e-8), PassCost(0.002, 1e-5, per_cached=3e-9), 1e-5, 1e-3)
EXPERTS = PassCost(0.002, 5e-6, experts=0.05, expert_share=1 / 32)
ACCEPTANCE = PositionAcceptance.of_alpha(0.7)
METHODS = [("ar", 0), ("sps", 3), ("adaedl", 5), ("pearl", 4), ("hedged", 4)]


def replica(method, gamma, cache=10**6, **fields):
    usual = {"costs": COSTS, "max_batch": 64}
    return Deployment(settings=settings_for(method, gamma), kv_cache_tokens=cache, **usual | fields)


@pytest.mark.parametrize("cache", [10**6, 60_000])
@pytest.mark.parametrize(("method", "gamma"), METHODS[:3])
def test_repeated_rounds_give_the_latencies_of_rounds_drawn_one_by_one(method, gamma, cache):
    traffic = TrafficShape(rate=0.15, input_tokens=500, output_tokens=3000).draw(1500, 0)
    exact, quick = (serve(replica(method, gamma, cache), traffic, ACCEPTANCE, stride=one) for one in (1, 8))
    for latency in ("ttft", "tpot", "e2e"):
        assert quick.percentile_ms(latency, 50) == pytest.approx(exact.percentile_ms(latency, 50), rel=0.04)
    assert quick.percentile_ms("tpot", 99) == pytest.approx(exact.percentile_ms("tpot", 99), rel=0.06)
    assert quick.metrics.tokens_per_round == pytest.approx(exact.metrics.tokens_per_round, rel=0.03)


@pytest.mark.parametrize(("method", "gamma"), METHODS)
def test_no_replica_carries_more_than_its_bound(method, gamma):
    traffic = TrafficShape(input_tokens=300, output_tokens=200).draw(3000, 0)
    carried = serve(replica(method, gamma), traffic, ACCEPTANCE).saturated_rate
    steady = SteadyState.of(replica(method, gamma), ACCEPTANCE if gamma else None, Lengths.of(traffic))
    bound = steady.most_rate(Objective())
    assert carried <= bound <= (1.3 if method in ("ar", "sps") else 3) * carried


@pytest.mark.parametrize(
    ("fields", "input_tokens"),
    [
        ({"costs": COSTS._replace(target=EXPERTS), "max_batch": 4}, 4000),
        ({"gamma_by_batch": "1-4:3,5-:0"}, 300),
        ({"gamma_by_batch": "1-4:3,5-:0", "lazy_draft": True}, 300),
    ],
    ids=["experts", "draft off", "lazy draft"],
)
def test_the_bound_holds_and_is_close_for_other_costs(fields, input_tokens):
    shape = TrafficShape(input_tokens=input_tokens, output_tokens=100, output_spread=0)
    traffic, deployment = shape.draw(2000, 0), replica("sps", 3, **fields)
    carried = serve(deployment, traffic, ACCEPTANCE).saturated_rate
    bound = SteadyState.of(deployment, ACCEPTANCE, Lengths.of(traffic)).most_rate(Objective())
    assert carried <= bound <= 1.5 * carried


def test_the_bound_holds_where_prompts_arrive_together_and_share_a_slow_launch():
    traffic = TrafficShape(input_tokens=600, output_tokens=50, output_spread=0).draw(2000, 0)
    deployment = replica("ar", 0, costs=StepCosts(PassCost(0.002, 1e-6, eager=0.2)))
    at_full_batch = SteadyState.of(deployment, None, Lengths.of(traffic)).rate[-1]
    assert serve(deployment, traffic).saturated_rate <= at_full_batch


def test_a_long_prompt_does_not_rule_out_the_time_per_token_that_a_lone_user_gets():
    traffic = TrafficShape(max_concurrency=1, input_tokens=8000, output_tokens=20).draw(200, 0)
    met = Objective(tpot_ms=serve(replica("ar", 0), traffic).percentile_ms("tpot", 99))
    steady = SteadyState.of(replica("ar", 0), None, Lengths.of(traffic))
    assert steady.most_users(met) >= 1
    assert steady.most_users(Objective(tpot_ms=0.1)) < 2
