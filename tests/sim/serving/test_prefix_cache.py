"""The prefix cache, against a plain LRU replay."""

from collections import OrderedDict
from dataclasses import replace

import numpy as np
import pytest

from specbranch.sim import InputError
from specbranch.sim.serving import Deployment, PassCost, StepCosts, Traffic, TrafficShape, serve
from tests.sim.serving.test_queueing import AR, STEP

BLOCK = 64


def server(tokens, **fields):
    return Deployment(settings=AR, costs=StepCosts(PassCost(STEP)), kv_cache_tokens=tokens, **fields)


def branching_prompts(count, seed):
    """Each goes on from some point of an earlier one, and comes after the one before it has been answered."""
    rng, prompts, parents, ends = np.random.default_rng(seed), [[]], [], []
    for _ in range(count):
        earlier = prompts[max(0, len(prompts) - rng.geometric(0.05))]
        prompt = earlier[: min(12, rng.integers(len(earlier) + 2))]
        for _ in range(rng.integers(not prompt, 4)):
            parents.append(prompt[-1] if prompt else -1)
            prompt = [*prompt, len(ends)]
            ends.append(BLOCK * len(prompt))
        prompts.append(prompt)
    last = np.array([one[-1] for one in prompts[1:]])
    blocks = {"last_blocks": last, "block_parents": np.array(parents), "block_ends": np.array(ends)}
    return prompts[1:], Traffic(
        10.0 * np.arange(count), np.array(ends)[last] + 8, np.ones(count, int), **blocks
    )


def lru_hits(prompts, blocks):
    cache, hits = OrderedDict(), []
    for prompt in prompts:
        hits.append(next((at for at, block in enumerate(prompt) if block not in cache), len(prompt)))
        for block in reversed(prompt):
            cache[block] = cache.pop(block, None)
        while len(cache) > blocks:
            cache.popitem(last=False)
    return BLOCK * np.array(hits)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("blocks", [16, 50, 200, 10_000])
def test_every_request_hits_what_a_plain_lru_replay_holds(blocks, seed):
    prompts, traffic = branching_prompts(1500, seed)
    # A request's last few tokens and its answer take 16 slots.
    hits = serve(server(blocks * BLOCK + 16), traffic).requests["cached_tokens"]
    assert hits.tolist() == lru_hits(prompts, blocks).tolist()
    assert (blocks == 10_000) == (hits.sum() == lru_hits(prompts, 2 * blocks).sum())


def test_replicas_in_turn_each_have_their_own():
    prompts, traffic = branching_prompts(1500, 0)
    hits = serve(server(40 * BLOCK + 16, replicas=3, router="round-robin"), traffic).requests["cached_tokens"]
    for replica in range(3):
        assert hits[replica::3].tolist() == lru_hits(prompts[replica::3], 40).tolist()


def test_the_host_keeps_what_the_gpu_forgets_and_takes_time_to_give_it_back():
    prompts, traffic = branching_prompts(1500, 1)
    service = serve(server(20 * BLOCK + 16, host_cache_tokens=150 * BLOCK, loading_seconds=1e-4), traffic)
    on_gpu, on_host = lru_hits(prompts, 20), lru_hits(prompts, 150)
    assert service.requests["cached_tokens"].tolist() == on_host.tolist() != on_gpu.tolist()
    assert service.latencies_ms["ttft"] == pytest.approx(10 + 0.1 * (on_host - on_gpu))


CHATS = TrafficShape(
    rate=10, turn_seconds=20, turns=8, input_tokens=3000, output_tokens=50, shared_prefix_tokens=300
)


def test_conversations_have_the_mean_prompt_and_the_pauses_that_were_asked_for():
    traffic = CHATS.draw(20_000)
    sent = dict(zip(traffic.last_blocks.tolist(), traffic.arrivals, strict=True))
    pauses = [at - sent[one] for block, at in sent.items() if (one := traffic.block_parents[block]) in sent]
    assert (traffic.input_tokens.mean(), np.mean(pauses)) == pytest.approx((3000, 20), rel=0.02)
    assert len(pauses) / len(traffic) == pytest.approx(7 / 8, rel=0.02)
    assert traffic.input_tokens.std() == pytest.approx(CHATS.prompt_deviation, rel=0.05)


def test_hits_need_the_router_and_the_room():
    traffic, working_set = CHATS.draw(5000), 200 * 3000

    def rate(room, router="prefix"):
        return serve(
            server(int(room * working_set / 4), replicas=4, router=router), traffic
        ).metrics.prefix_hit_rate

    repeated = 1 - (3000 - 300) / 4.5 / 3000  # a mean prompt has 4.5 turns, of which one is new
    assert repeated - 0.03 < rate(100) <= repeated + 0.005  # a few go to a replica that is less busy
    assert rate(100) > rate(100, "least-loaded") + 0.2
    assert rate(100) > rate(1) + 0.05 > rate(0.25) + 0.3 and rate(0.25) >= 0.099


def test_a_trace_that_is_played_again_brings_new_prompts():
    _, traffic = branching_prompts(200, 0)
    once, thrice = (
        serve(server(2**30), one).metrics.prefix_hit_rate for one in (traffic, traffic.repeated(3))
    )
    assert once == pytest.approx(thrice)


@pytest.mark.parametrize(
    "damage", [{"last_blocks": np.full(5, 99)}, {"block_ends": None}, {"block_parents": "loop"}]
)
def test_blocks_that_lead_nowhere_are_refused(damage):
    _, traffic = branching_prompts(5, 0)
    if "block_parents" in damage:
        damage = {"block_parents": np.arange(len(traffic.block_ends))}
    with pytest.raises(InputError, match="block"):
        replace(traffic, **damage)
