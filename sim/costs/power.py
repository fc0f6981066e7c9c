"""What a working GPU draws."""

from .constants import Power
from .steps import PassCost, cache_time, experts_time


def busy_shares(
    cost: PassCost, seconds: float, tokens: float, cached: float, requests: float
) -> tuple[float, float]:
    """Of a mean step of `seconds`, the shares spent reading memory and computing. They overlap."""
    reading = cost.weights + experts_time(cost, tokens, requests, 0.0) + cache_time(cost, cached, requests)
    return reading / seconds, tokens * (cost.per_token + cost.ranks * cost.per_routed) / seconds


def rated_share(power: Power, reading: float, computing: float) -> float:
    return min(1.0, power.base + power.reading * reading + power.computing * computing)
