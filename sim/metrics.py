"""From round records to metrics, for simulated and measured runs alike."""

from collections import Counter
from collections.abc import Sequence

from .costs import Costs
from .errors import InputError, Record
from .rounds import Plan, Run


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


def token_rate(runs: Sequence[Run]) -> float:
    """Decoded tokens per unit of time."""
    if not any(run.rounds for run in runs):
        raise InputError("Every request ended at its first token. Use prompts that get longer answers.")
    return sum(run.tokens for run in runs) / sum(run.duration for run in runs)


def measure(runs: Sequence[Run], ar_rate: float, costs: Costs) -> Metrics:
    """The metrics of `runs`, where `ar` decodes `ar_rate` tokens per unit of time."""
    speedup = token_rate(runs) / ar_rate
    rounds = [round_ for run in runs for round_ in run.rounds]
    outcomes = [round_.outcome for round_ in rounds]
    tokens = sum(outcome.committed for outcome in outcomes)
    accepted = sum(outcome.accepted for outcome in outcomes)
    rejections = sum(outcome.rejected for outcome in outcomes)
    misses = sum(outcome.missed for outcome in outcomes)
    tested = sum(length * count for (length, _), count in accepted_lengths(runs).items())
    drafted = sum(_drafted_tokens(run) for run in runs)
    kept = accepted + rejections - misses  # a rejection that is no miss commits another lane's head

    duration = sum(run.duration for run in runs)
    times = [round_.times for round_ in rounds]
    target_busy = sum(time.target.duration + time.hrad.duration for time in times)
    draft_busy = sum(time.alone.duration + time.lanes.duration for time in times)
    joules = _joules(costs, duration, target_busy, draft_busy)
    return Metrics(
        speedup=speedup,
        speedup_per_device=speedup / (costs.devices if tested else 1),
        alpha=_share(accepted, accepted + rejections),
        draft_acceptance_rate=_share(accepted, tested),
        tokens_per_round=tokens / len(rounds),
        mean_accepted_length=_share(tokens, misses),
        rollback_rate=_share(drafted - kept, drafted),
        target_utilization=target_busy / duration,
        draft_utilization=draft_busy / duration,
        peak_kv_bytes=_peak_kv_bytes(runs, costs),
        joules_per_token=None if joules is None else joules / tokens,
    )


def accepted_lengths(runs: Sequence[Run]) -> Counter[tuple[int, int]]:
    """How many rounds tested and accepted each (tested, accepted) number of draft tokens."""
    counts: Counter[tuple[int, int]] = Counter()
    for run in runs:
        end = run.tokens + 1
        counts.update((min(plan.tested, end - plan.position), done.accepted) for plan, done, _ in run.rounds)
    return counts


def cached_tokens(plan: Plan, prompt_tokens: int) -> tuple[int, int]:
    """Tokens in the target's cache and in the draft's at a round's barrier."""
    shared = prompt_tokens + plan.position + plan.trunk
    if not plan.tested:
        return shared, 0
    # The newest token of a trunk or lane is written but not yet read, so it has no cache entry.
    return shared, shared + plan.lanes * (plan.lane_length - 1) if plan.lanes else shared - 1


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _drafted_tokens(run: Run) -> int:
    """Trunk tokens drafted alone, plus one lane's length for each round with lanes."""
    end = run.tokens + 1
    total = 0
    for plan, _, _ in run.rounds:
        branch_point = plan.position + plan.trunk
        first = plan.position if plan.alone_steps else branch_point
        total += max(0, min(branch_point + plan.lane_length, end) - first)
    return total


def _peak_kv_bytes(runs: Sequence[Run], costs: Costs) -> int | None:
    target, draft = costs.target_footprint, costs.draft_footprint
    if target is None or draft is None:
        return None
    held = (cached_tokens(round_.plan, run.prompt_tokens) for run in runs for round_ in run.rounds)
    return max(one * target.kv_bytes_per_token + other * draft.kv_bytes_per_token for one, other in held)


def _joules(costs: Costs, duration: float, target_busy: float, draft_busy: float) -> float | None:
    target, draft = costs.target_footprint, costs.draft_footprint
    if target is None or draft is None:
        return None
    if costs.devices == 1:
        loads = [(target, min(duration, target_busy + draft_busy))]
    else:
        loads = [(target, target_busy), (draft, draft_busy)] if draft_busy else [(target, target_busy)]
    return sum(power.busy_watts * busy + power.idle_watts * (duration - busy) for power, busy in loads)
