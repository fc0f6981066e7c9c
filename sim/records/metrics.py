"""From round records to metrics, for simulated and measured runs alike."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ..costs.tables import Costs
from ..support.errors import InputError
from ..support.validated import Record
from ..theory import accepted_length_distribution
from .rounds import Run, tested_tokens
from .totals import Totals, totals_of


class Metrics(Record):
    """None counts the prefill, its token, or tokens past the end. docs/methods.md defines each."""

    speedup: float
    speedup_per_device: float
    alpha: float | None
    draft_acceptance_rate: float | None
    tokens_per_round: float
    mean_accepted_length: float | None
    rollback_rate: float | None
    target_utilization: float
    draft_utilization: float
    peak_kv_bytes: int | None
    joules_per_token: float | None
    energy_source: Literal["modelled", "measured"] = "modelled"


def token_rate(runs: Sequence[Run]) -> float:
    """Decoded tokens per unit of time."""
    if not any(run.rounds for run in runs):
        raise InputError("Every request ended at its first token. Use prompts that get longer answers.")
    return sum(run.tokens for run in runs) / sum(run.duration for run in runs)


def measure(runs: Sequence[Run], ar_rate: float, costs: Costs) -> Metrics:
    """The metrics of `runs`, where `ar` decodes `ar_rate` tokens per unit of time."""
    return metrics_of(totals_of(runs, costs.seconds.kv_bytes), token_rate(runs) / ar_rate, costs)


def metrics_of(totals: Totals, speedup: float, costs: Costs) -> Metrics:
    # A rejection that is no miss commits another lane's head, or a tree's sibling.
    kept = totals.accepted + totals.rejections - totals.misses
    joules = _joules(costs, totals)
    return Metrics(
        speedup=speedup,
        speedup_per_device=speedup / (costs.device_ratio if totals.draft_busy else 1),
        alpha=_share(totals.accepted, totals.accepted + totals.rejections),
        draft_acceptance_rate=_share(totals.accepted, totals.tested),
        tokens_per_round=totals.tokens / totals.rounds,
        mean_accepted_length=_share(totals.tokens, totals.misses),
        rollback_rate=_share(totals.drafted - kept, totals.drafted),
        target_utilization=totals.target_busy / totals.duration,
        draft_utilization=totals.draft_busy / totals.duration,
        peak_kv_bytes=totals.peak_kv_bytes or None,
        joules_per_token=None if joules is None else joules / totals.tokens,
    )


def accepted_lengths(runs: Sequence[Run]) -> Counter[tuple[int, int]]:
    """How many rounds tested and accepted each (tested, accepted) number of draft tokens."""
    counts: Counter[tuple[int, int]] = Counter()
    for run in runs:
        end = run.tokens + 1
        counts.update(
            (min(tested_tokens(plan), end - plan.position), outcome.accepted)
            for plan, outcome, _ in run.rounds
        )
    return counts


def accepted_length_shares(runs: Sequence[Run], alpha: float) -> tuple[np.ndarray, np.ndarray]:
    """The share of rounds that accepted each number of draft tokens, and the truncated geometric's.

    Each round's geometric is truncated at the number of tokens that the round tested.
    """
    counts = accepted_lengths(runs)
    observed, expected = np.zeros((2, max(tested for tested, _ in counts) + 1))
    for (tested, accepted), rounds in counts.items():
        observed[accepted] += rounds
        expected[: tested + 1] += rounds * np.array(accepted_length_distribution(alpha, tested))
    return observed / counts.total(), expected / counts.total()


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _joules(costs: Costs, totals: Totals) -> float | None:
    target, draft = costs.target_footprint, costs.draft_footprint
    if target is None or draft is None:
        return None
    duration, target_busy, draft_busy = totals.duration, totals.target_busy, totals.draft_busy
    if costs.devices == 1:
        loads = [(target, min(duration, target_busy + draft_busy))]
    else:
        loads = [(target, target_busy), (draft, draft_busy)] if draft_busy else [(target, target_busy)]
    return sum(power.busy_watts * busy + power.idle_watts * (duration - busy) for power, busy in loads)
