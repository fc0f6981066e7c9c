"""Size a separate prefill pool.

At a given rate of requests, nothing in the pool that decodes reaches back to the one that reads prompts. So a
search simulates each by itself, and one run of this pool serves every number of replicas in the other.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from math import ceil, log2

import numpy as np

from ...sim.serving import Deployment, Objective, PositionAcceptance, Service, TrafficShape, serve
from ...sim.serving.service import PrefillShare
from .load import IDLE_SHARE, Effort, Load

_FULLEST = 0.95  # of what the pool can read. Nearer to that, no short run shows how long its queue gets
_CELL_REPLICAS = 16
_LARGER = (1.0, 1.05, 1.1, 1.25, 1.5, 2.0)  # than the least pool, to leave the other time for its part
_RATE_STEPS = 32  # in a doubling
_NO_DRAFTING = PositionAcceptance(alphas=(0.0,))  # no round is played here


@dataclass(frozen=True)
class PrefillPool:
    replica: Deployment
    load: Load  # which has a rate
    objective: Objective
    effort: Effort

    def sizes(self, most: int) -> list[int]:
        """Those worth trying, from the fewest replicas that are in time by themselves. Empty if none are."""
        least = _fewest(self, most)
        return sorted({min(most, ceil(least * one)) for one in _LARGER}) if least else []

    @property
    def carrying(self) -> int:
        """With fewer replicas, the queue grows. A trace may be over before that matters."""
        if not self.load.is_drawn:
            return 1
        return ceil(
            self.load.level / (_FULLEST * _saturated_rate(self.replica, replace(self.load, factor=1.0)))
        )

    def carries(self, replicas: int) -> bool:
        return replicas >= self.carrying and self.load.keeps_up(self.served(replicas))

    def utilization(self, replicas: int) -> float:
        return self.served(replicas).metrics.target_utilization

    def served(self, replicas: int) -> Service:
        return _served(self.replica, self.load, self.effort, replicas)


def at_its_rate(load: Load, decoding: Service) -> Load:
    """Users send as often as the decoding pool answers them. It is rounded up, for trials to share runs."""
    if not (load.is_closed and isinstance(load.requests, TrafficShape)):
        return load
    rate = load.level / decoding.mean_ms("e2e") * 1000
    return load.sending(2 ** (ceil(_RATE_STEPS * log2(rate)) / _RATE_STEPS))


def after(prefilling: Service, decoding: Service, replicas: float) -> Service:
    """Each request first waits as long as one with a prompt of its length did in the prefill pool.

    `replicas` of that pool serve as many requests as were decoded.
    """
    prompts, requests = prefilling.requests, decoding.requests.copy()
    shortest_first = np.argsort(requests["input_tokens"], kind="stable")
    places = ((np.arange(len(requests)) + 0.5) * len(prompts) / len(requests)).astype(int)
    alike = np.empty(len(requests), int)
    alike[shortest_first] = np.argsort(prompts["input_tokens"], kind="stable")[places]
    for name in ("first_token", "finished"):
        requests[name] += (prompts["first_token"] - prompts["sent"])[alike]
    hits = prompts["cached_tokens"] / prompts["input_tokens"]
    requests["cached_tokens"] = np.rint(hits[alike] * requests["input_tokens"])
    share = PrefillShare.of(prefilling.deployment, prefilling.replicas, prefilling.duration_s)
    return replace(
        decoding, requests=requests, prefill=share.times(replicas / prefilling.deployment.replicas)
    )


@lru_cache(maxsize=1024)
def _fewest(pool: PrefillPool, most: int) -> int | None:
    limits = pool.objective.limits
    limit = min(limits.get("ttft", np.inf), limits.get("e2e", np.inf))

    def is_in_time(replicas: int) -> bool:
        return (
            pool.carries(replicas)
            and pool.served(replicas).percentile_ms("ttft", pool.objective.percentile) <= limit
        )

    failing, replicas, step = pool.carrying - 1, pool.carrying, 1 + pool.carrying // 8
    while replicas > most or not is_in_time(replicas):
        if replicas >= most or pool.utilization(replicas) < IDLE_SHARE:
            return None
        failing, replicas, step = replicas, min(most, replicas + step), 2 * step
    while replicas - failing > 1 + replicas // 64:
        middle = (failing + replicas) // 2
        failing, replicas = (failing, middle) if is_in_time(middle) else (middle, replicas)
    return replicas


@lru_cache(maxsize=128)
def _served(replica: Deployment, load: Load, effort: Effort, replicas: int) -> Service:
    size = min(replicas, _CELL_REPLICAS) if load.is_drawn else replicas
    traffic = load.prompts(effort, size / replicas, size * replica.prefix_room).within(
        replica.longest_request
    )
    return serve(replica.share(size), traffic, _NO_DRAFTING, seed=load.seed)


@lru_cache(maxsize=1024)
def _saturated_rate(replica: Deployment, load: Load) -> float:
    traffic = load.prompts("quick", 1.0).without_blocks.within(replica.longest_request)
    traffic = replace(traffic, arrivals=np.zeros(len(traffic)))
    share = min(1.0, _CELL_REPLICAS / replica.ranks)
    return serve(replica.share(share), traffic, _NO_DRAFTING).saturated_rate / share
