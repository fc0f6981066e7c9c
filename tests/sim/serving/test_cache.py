"""What a request holds in the cache, and what a miss does to a batch."""

import numpy as np
import pytest

from specbranch.analysis.scenario.scenario import settings_for
from specbranch.sim.costs.placement import CacheShape
from specbranch.sim.serving import Deployment, PassCost, PositionAcceptance, StepCosts, Traffic, serve

COSTS = StepCosts(PassCost(1.0), PassCost(0.25))


def at_once(count, inputs, outputs):
    return Traffic(np.zeros(count), np.full(count, inputs), np.full(count, outputs))


def batch(traffic, **fields):
    deployment = Deployment(settings=settings_for("ar", 0), costs=COSTS, kv_cache_tokens=4096, **fields)
    return serve(deployment, traffic).metrics.peak_batch


def test_a_shared_prefix_is_held_once():
    traffic = at_once(100, 1000, 4)
    # 992 tokens are shared, and each request has one block of its own.
    assert (batch(traffic), batch(traffic.with_hit_rate(0.992))) == (4, 100)


@pytest.mark.parametrize(
    ("shape", "held"),
    [(CacheShape(0.5, 0.5, 8), 8), (CacheShape(1.0, state=1040), 2), (CacheShape(0.0, state=120), 32)],
)
def test_windows_and_states_take_their_own_room(shape, held):
    assert batch(at_once(100, 1000, 4), cache_shape=shape) == held


def test_the_longest_request_just_fits():
    shape = CacheShape(0.25, 0.75, 128, 300)
    deployment = Deployment(
        settings=settings_for("ar", 0), costs=COSTS, kv_cache_tokens=4096, cache_shape=shape
    )
    service = serve(deployment, at_once(1, deployment.longest_request - 5, 5))
    assert service.metrics.peak_kv_usage == 1


@pytest.mark.parametrize(("on_miss", "seconds"), [("skip", 1.0), ("redraft", 1.75)])
def test_after_a_miss_a_batch_goes_on_or_waits_for_a_new_trunk(on_miss, seconds):
    settings = settings_for("hedged", 4, lanes=1, restart=3)
    deployment = Deployment(
        settings=settings, costs=COSTS._replace(contention=0.0), kv_cache_tokens=10**5, on_miss=on_miss
    )
    service = serve(deployment, at_once(32, 1, 200), PositionAcceptance.of_alpha(0.0))
    # A round is the target's pass of 1 s, beside four draft steps, and perhaps three more before it.
    assert service.mean_ms("tpot") / 1000 == pytest.approx(seconds, rel=0.02)
