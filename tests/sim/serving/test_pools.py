"""A separate prefill pool, against tandem queues."""

import numpy as np
import pytest

from specbranch.sim import InputError
from specbranch.sim.serving import Deployment, PassCost, StepCosts, Traffic, TrafficShape, serve
from specbranch.sim.serving.deployment import HANDOVER_SECONDS
from tests.sim.serving.test_queueing import AR, STEP, deployment

A_TOKEN = 1e-3  # of a prompt
READING = StepCosts(PassCost(1e-9, per_moved=A_TOKEN))


def pools(decode=(), **prefill):
    first = deployment(costs=READING, role="prefill", max_batch=1, **prefill)
    return deployment(role="decode", prefill=first, **dict(decode))


def exponential(rate, prompt, answer, count=200_000):
    rng = np.random.default_rng(0)
    lengths = (rng.geometric(1 / mean, count) for mean in (prompt, answer))
    return Traffic(rng.exponential(1 / rate, count).cumsum(), *lengths)


@pytest.mark.parametrize(("first", "second"), [(0.3, 0.7), (0.7, 0.3), (0.6, 0.6)])
def test_two_pools_wait_as_jacksons_tandem_of_two_mm1_queues(first, second):
    traffic = exponential(1.0, first / A_TOKEN, second / STEP)
    metrics = serve(pools({"max_batch": 1}), traffic).metrics
    stays = [seconds / (1 - seconds) for seconds in (first, second)]
    assert metrics.e2e_ms.mean / 1000 == pytest.approx(sum(stays) + HANDOVER_SECONDS, rel=0.03)
    # The first token also waits for a place in the second pool.
    assert metrics.ttft_ms.mean / 1000 == pytest.approx(
        sum(stays) - second + STEP + HANDOVER_SECONDS, rel=0.03
    )
    assert (metrics.prefill_utilization, metrics.target_utilization) == pytest.approx(
        (first, second), rel=0.02
    )


def test_users_circulate_as_in_a_closed_tandem():
    users, traffic = 4, exponential(1.0, 400, 40, 50_000)
    traffic = Traffic(0 * traffic.arrivals, traffic.input_tokens, traffic.output_tokens, users)
    metrics = serve(pools({"max_batch": 1}), traffic).metrics
    # With two equal servers, each split of the users between them is as likely as any other.
    assert metrics.request_throughput == pytest.approx(users / (users + 1) / 0.4, rel=0.02)


def test_prompts_no_longer_slow_the_answers():
    costs = StepCosts(PassCost(STEP, per_prefilled=A_TOKEN))
    traffic = TrafficShape(rate=2, input_tokens=300, output_tokens=200).draw(2000)
    together, separate = (
        serve(one, traffic).metrics for one in (deployment(costs=costs), pools({"costs": costs}))
    )
    assert together.tpot_ms.mean > 20 and separate.tpot_ms.mean == pytest.approx(10, rel=0.01)


def test_caches_cross_the_link_one_after_another():
    traffic = Traffic(np.zeros(3), np.full(3, 100), np.full(3, 2))
    service = serve(pools(transfer_seconds=0.01), traffic)
    read_and_sent = 0.1 + np.array([1.0, 2.0, 3.0])
    assert service.requests["first_token"] == pytest.approx(read_and_sent + HANDOVER_SECONDS + STEP)


def test_both_pools_are_paid_for():
    fleet = pools({"price_per_gpu_hour": 2.0, "replicas": 2}, price_per_gpu_hour=2.0, target_gpus=4)
    metrics = serve(fleet, Traffic(np.zeros(1), np.array([900]), np.array([100]))).metrics
    assert fleet.gpus == 6
    assert metrics.cost_per_million_tokens == pytest.approx(12 / 3600 * metrics.duration_s / 100 * 1e6)
    assert metrics.cost_per_million_all_tokens == pytest.approx(metrics.cost_per_million_tokens / 10)


def test_a_prompt_must_fit_in_the_prefill_pool_too():
    small = Deployment(settings=AR, costs=READING, kv_cache_tokens=64, role="prefill")
    with pytest.raises(InputError, match="does not fit"):
        serve(deployment(role="decode", prefill=small), Traffic(np.zeros(1), np.array([100]), np.array([1])))
