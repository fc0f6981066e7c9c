"""How a simulated speedup may turn out, given the doubt about acceptance and about costs."""

from typing import NamedTuple

import numpy as np

from ...sim.costs.placement import LOOK_UPS
from ...sim.serving.mean_step import SerialReplica
from ...sim.serving.traffic import Lengths, normal_quantiles
from ..evidence.acceptance import NINETY
from ..evidence.intervals import SpeedupDoubts, shipped_speedup_doubts, time_factors
from .resolved import Resolved

LIKELY = 0.9  # the chance of a gain from which the answer is "Yes"
_SCORES = normal_quantiles(64)


class Outlook(NamedTuple):
    low: float  # the ends of a 90% interval
    high: float
    expected: float  # the speedup of the mean time, over what the acceptance may be
    chance_it_pays: float  # that it is faster for each GPU than no speculation


def outlook(
    resolved: Resolved, plain: Resolved, batch: float, speedup: float, doubts: SpeedupDoubts | None = None
) -> Outlook:
    """With `batch` requests on a replica. `speedup` is as simulated for `resolved`."""
    tokens, times = _by_acceptance(resolved, batch)
    faster, slower = np.log(_cost_factors(resolved, batch, doubts or shipped_speedup_doubts()))
    by_costs = np.exp(np.where(_SCORES < 0, -faster, slower) * _SCORES / NINETY)
    speedups = speedup / np.outer(times, by_costs)
    if resolved.scenario.speculation.is_serial:  # whose round takes no less time than a plain step
        speedups = np.minimum(speedups, np.maximum(tokens, speedup / times)[:, None])
    low, high = np.quantile(speedups, (0.05, 0.95)).tolist()
    chance = float(np.mean(speedups > resolved.deployment.gpus / plain.deployment.gpus))
    return Outlook(min(low, speedup), max(high, speedup), speedup / float(times.mean()), round(chance, 3))


def expected_time(resolved: Resolved, batch: float) -> float:
    """A token's mean time over what the acceptance may be, ÷ its simulated time."""
    return float(_by_acceptance(resolved, batch)[1].mean())


def _by_acceptance(resolved: Resolved, batch: float) -> tuple[np.ndarray, np.ndarray]:
    """At equally likely acceptances: the tokens a round, and a token's time ÷ its simulated time."""
    simulated, accepted = resolved.tokens_per_round(), resolved.accepted
    if not (accepted and any(accepted.deviations)):
        return np.full(1, simulated), np.ones(1)
    tokens, in_rounds = accepted.tokens_at(resolved.gamma, _SCORES), 1.0
    if batch > 1:  # others' prefills then take a share of the time, which no acceptance shortens
        now, slower = (_answer_seconds(resolved, batch, one) for one in (simulated, simulated / 2))
        in_rounds = min(1.0, max(0.0, slower / now - 1))
    return tokens, 1 + in_rounds * (simulated / tokens - 1)


def _answer_seconds(resolved: Resolved, batch: float, tokens_per_round: float) -> float:
    workload = resolved.scenario.workload
    lengths = Lengths(workload.input_tokens or 1, workload.output_tokens or 1, workload.mean_context)
    replica = SerialReplica(
        resolved.deployment.costs, resolved.settings.schedule, resolved.deployment.work_on(lengths)
    )
    return replica.answer_seconds(batch, resolved.gamma, tokens_per_round)


def round_seconds(resolved: Resolved, batch: float) -> float:
    """With its share of the prefills."""
    tokens = resolved.tokens_per_round()
    return (
        _answer_seconds(resolved, batch, tokens)
        * tokens
        / max(tokens, resolved.scenario.workload.output_tokens or 1)
    )


def _cost_factors(resolved: Resolved, batch: float, doubts: SpeedupDoubts) -> tuple[float, float]:
    if resolved.costs.source == "calibration":
        return time_factors(resolved.costs.bases)
    kinds = [doubts.mixture if resolved.costs.step.target.experts else doubts.dense]
    kinds += [doubts.look_up] if resolved.scenario.speculation.drafter in LOOK_UPS else []
    kinds += [doubts.amd] if "amd" in resolved.costs.bases else []
    if "other gpu" in resolved.costs.bases:
        # Few speedups were published on those. The doubt is assumed to grow as that about a time does.
        other, usual = (np.ptp(np.log(time_factors([one]))) for one in ("other gpu", "new model"))
        kinds = [one.model_copy(update={"factor": one.factor ** (other / usual)}) for one in kinds]
    lows, highs = zip(*(one.time_factors(round_seconds(resolved, batch)) for one in kinds), strict=True)
    return min(lows), max(highs)
