import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from specbranch.analysis.scenario.scenario import settings_for
from specbranch.sim import METHODS, InputError, Settings
from specbranch.sim.serving import (
    Deployment,
    Objective,
    PassCost,
    PositionAcceptance,
    StepCosts,
    Traffic,
    TrafficShape,
    draws,
    serve,
)

FLAT = StepCosts(PassCost(1.0), PassCost(0.25))
SURE = PositionAcceptance.of_alpha(1.0)


def served(requests, method="ar", gamma=0, acceptance=SURE, cap=None, limit=None, **fields):
    """`requests` are (arrival, input tokens, output tokens)."""
    arrivals, inputs, outputs = map(np.array, zip(*requests, strict=True))
    fields = {"settings": settings_for(method, gamma), "costs": FLAT, "kv_cache_tokens": 10_000} | fields
    return serve(
        Deployment(**fields), Traffic(arrivals.astype(float), inputs, outputs, cap, limit), acceptance
    )


def times(service):
    return service.requests[["first_token", "finished"]].tolist()


def test_a_request_joins_the_batch_at_the_next_step():
    assert times(served([(0, 4, 5), (1.5, 4, 2)])) == [(1, 5), (3, 4)]


def test_under_async_scheduling_it_joins_a_step_later():
    assert times(served([(0, 4, 5), (1.5, 4, 2)], async_scheduling=True)) == [(1, 5), (4, 5)]


@pytest.mark.parametrize(("limit", "second"), [(None, (4, 5)), (2, (3.5, 4.5))])
def test_async_scheduling_wastes_a_step_only_after_an_unforeseen_end(limit, second):
    assert times(served([(0, 4, 2), (2.5, 4, 2)], async_scheduling=True, limit=limit))[1] == second


def test_a_long_prefill_goes_in_chunks_beside_the_decoding():
    service = served([(0, 1, 6), (0.5, 30, 1)], max_step_tokens=11)
    assert times(service) == [(1, 6), (4, 4)]
    assert service.metrics.peak_step_tokens == 11


def test_where_prefills_come_first_the_decoding_waits_for_them():
    service = served([(0, 1, 6), (0.5, 30, 1)], max_step_tokens=11, prefills_first=True)
    assert times(service) == [(1, 9), (4, 4)]


@pytest.mark.parametrize("cache", [10**6, 6000])
def test_held_requests_wait_for_prefills_too(cache):
    traffic = TrafficShape(max_concurrency=8, input_tokens=300, output_tokens=600).draw(80, 0)
    costs = StepCosts(PassCost(1.0, per_moved=0.05))
    deployment = Deployment(
        settings=settings_for("ar", 0),
        costs=costs,
        kv_cache_tokens=cache,
        max_step_tokens=64,
        prefills_first=True,
    )
    exact, held = (serve(deployment, traffic, None, stride=stride).mean_ms("tpot") for stride in (1, 16))
    mixed = serve(deployment.model_copy(update={"prefills_first": False}), traffic, None).mean_ms("tpot")
    assert held == pytest.approx(exact, rel=0.01) and exact > 1.02 * mixed


def test_a_prompt_waits_until_all_of_it_fits():
    service = served([(0, 40, 20), (0.5, 60, 1)], max_step_tokens=16, kv_cache_tokens=96)
    assert service.metrics.preemptions == 0 and times(service)[1][0] > times(service)[0][1]


def test_the_wait_for_a_concurrency_cap_is_in_no_latency():
    service = served([(0, 4, 3)] * 3, cap=1)
    assert times(service) == [(1, 3), (4, 6), (7, 9)]
    assert service.metrics.ttft_ms.p99 == 1000


def test_a_full_cache_preempts_the_youngest_which_is_prefilled_again():
    service = served([(0, 10, 10)] * 2, kv_cache_tokens=32)
    assert times(service) == [(1, 10), (1, 14)]
    assert (service.metrics.preemptions, service.metrics.peak_step_tokens) == (1, 20)


def test_reserved_slots_and_lanes_shrink_the_batch():
    def batch(method, gamma, **fields):
        return served([(0, 24, 2)] * 40, method, gamma, kv_cache_tokens=960, **fields).metrics.peak_batch

    assert [batch("ar", 0), batch("sps", 8), batch("hedged", 8, lane_share=0.1), batch("hedged", 8)] == [
        30,
        20,
        20,
        15,
    ]


@pytest.mark.parametrize(("contention", "step"), [(0.0, 1.0), (1.0, 2.0)])
def test_lanes_overlap_the_pass_only_on_gpus_of_their_own(contention, step):
    service = served([(0, 4, 4001)], "pearl", 4, costs=FLAT._replace(contention=contention))
    assert service.mean_ms("tpot") == pytest.approx(1000 * step / 4, rel=0.002)


@pytest.mark.parametrize("method", ["specbranch", "hedged"])
def test_above_batch_1_the_draft_never_works_alone(method):
    chosen = settings_for(method, 4).model_copy(update={"epsilon": 0.0, "restart": 3})

    def step(requests):
        fields = {"settings": chosen, "costs": FLAT._replace(contention=0.0)}
        replica = served(
            [(0, 4, 200)] * requests, acceptance=PositionAcceptance.of_alpha(0.3), **fields
        ).replicas[0]
        return replica["busy"] / replica["steps"]

    assert step(1) > 1.2
    assert step(50) < 1.05  # but for the last request's last rounds


def test_routing_to_the_least_loaded_replica_beats_taking_turns():
    traffic = TrafficShape(rate=0.15, input_tokens=4, output_tokens=20, output_spread=1).draw(3000)
    fields = {"settings": Settings(method="ar"), "costs": FLAT, "kv_cache_tokens": 10_000, "max_batch": 1}
    least, turns = (
        serve(Deployment(**fields, replicas=4, router=router), traffic)
        for router in ("least-loaded", "round-robin")
    )
    assert least.mean_ms("ttft") < 0.7 * turns.mean_ms("ttft")


def test_bursts_lengthen_the_tail():
    one = Deployment(settings=Settings(method="ar"), costs=FLAT, kv_cache_tokens=10_000, max_batch=4)
    steady, bursty = (
        serve(one, TrafficShape(rate=0.2, burstiness=shape, input_tokens=4, output_tokens=10).draw(3000))
        for shape in (1.0, 0.1)
    )
    assert bursty.metrics.ttft_ms.p99 > 3 * steady.metrics.ttft_ms.p99


def test_goodput_energy_and_cost():
    one = Deployment(
        settings=Settings(method="ar"),
        costs=FLAT,
        kv_cache_tokens=100,
        max_batch=1,
        target_gpus=2,
        price_per_gpu_hour=1.8,
        busy_watts=300,
        idle_watts=100,
    )
    traffic = Traffic(np.array([10.0, 10.0]), np.array([4, 4]), np.array([5, 5]))
    metrics = serve(one, traffic, objective=Objective(ttft_ms=2000)).metrics
    assert (metrics.request_throughput, metrics.goodput, metrics.target_utilization) == (0.1, 0.05, 0.5)
    assert metrics.joules_per_token == pytest.approx(2 * (10 * 300 + 10 * 100) / 10)
    assert metrics.cost_per_million_tokens == pytest.approx(2 * 1.8 * 20 / 3600 / 10 * 1e6)


def test_what_cannot_be_served_is_refused():
    with pytest.raises(InputError, match="does not fit"):
        served([(0, 30, 30)], kv_cache_tokens=32)
    with pytest.raises(InputError, match="in order"):
        served([(1, 3, 3), (0, 3, 3)])
    with pytest.raises(InputError, match="should be 1 to"):
        served([(0, 3, 0)])
    with pytest.raises(InputError, match="not negative"):
        served([(0, 3, 3)], costs=StepCosts(PassCost(1.0, -1.0)))


@settings(max_examples=150, deadline=None)
@given(
    requests=st.lists(
        st.tuples(st.floats(0, 30), st.integers(1, 40), st.integers(1, 40)), min_size=1, max_size=25
    ),
    method=st.sampled_from(METHODS),
    gamma=st.integers(1, 6),
    alpha=st.floats(0, 1),
    cap=st.none() | st.integers(1, 6),
    fields=st.fixed_dictionaries(
        {
            "kv_cache_tokens": st.integers(112, 400),
            "replicas": st.integers(1, 3),
            "max_batch": st.integers(1, 8),
            "max_step_tokens": st.integers(1, 64),
            "async_scheduling": st.booleans(),
            "router": st.sampled_from(["least-loaded", "round-robin"]),
        }
    ),
)
def test_every_request_gets_its_tokens_within_the_limits(requests, method, gamma, alpha, cap, fields):
    arguments = (
        sorted(requests),
        method,
        0 if method == "ar" else gamma,
        PositionAcceptance.of_alpha(alpha),
        cap,
    )
    service, again = served(*arguments, **fields), served(*arguments, **fields)
    done, replicas = service.requests, service.replicas
    assert (done["emitted"] == done["output_tokens"]).all()
    assert (done["arrival"] <= done["sent"]).all() and (done["sent"] < done["first_token"]).all()
    assert (done["first_token"] <= done["finished"]).all()
    assert replicas["peak_slots"].max() <= fields["kv_cache_tokens"]
    assert replicas["peak_batch"].max() <= fields["max_batch"]
    assert replicas["slots"].sum() == done["slots"].sum()
    in_flight = [((done["sent"] <= sent) & (done["finished"] > sent)).sum() for sent in done["sent"]]
    assert max(in_flight) <= (cap or len(done))
    assert times(service) == times(again)


@pytest.mark.parametrize(
    ("method", "gamma", "lengths"),
    [("ar", 0, None), ("sps", 1, None), ("sps", 7, None), ("sps", 4, "1-3:4,4-6:1,7-:0")],
)
@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize(
    "fields",
    [
        {"costs": FLAT},
        {},
        {"kv_cache_tokens": 400},
        {"max_step_tokens": 12},
        {"async_scheduling": True, "replicas": 2},
        {"prefills_first": True},
        {"lazy_draft": True},
    ],
    ids=" ".join,
)
def test_regular_rounds_are_those_that_the_method_would_decide(
    monkeypatch, method, gamma, lengths, stride, fields
):
    costs = StepCosts(
        PassCost(1.0, 0.03, per_cached=1e-3, per_pair=1e-4), PassCost(0.2, 0.01, per_cached=3e-4)
    )
    fields = {"costs": costs, "kv_cache_tokens": 800, "gamma_by_batch": lengths} | fields
    deployment = Deployment(settings=settings_for(method, gamma), **fields)
    traffic = TrafficShape(max_concurrency=8, input_tokens=30, output_tokens=40).draw(200, 0)
    inputs = deployment, traffic, PositionAcceptance(alphas=(0.8, 0.6), spread=0.5)
    assert draws._is_regular(deployment.settings.schedule)
    regular = serve(*inputs, stride=stride)
    monkeypatch.setattr(draws, "_is_regular", lambda _: False)
    one_by_one = serve(*inputs, stride=stride)
    # Contexts that are summed in another order round differently, and flat costs read none.
    np.testing.assert_allclose(
        times(regular), times(one_by_one), rtol=0 if deployment.costs == FLAT else 1e-9
    )
    counts = ["steps", "rounds", "round_tokens", "preemptions", "peak_slots", "peak_tokens"]
    assert regular.replicas[counts].tolist() == one_by_one.replicas[counts].tolist()
