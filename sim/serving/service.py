"""Serve traffic on a deployment, and say how it went."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ..acceptance.recorded import Trace
from ..costs.power import busy_shares, rated_share
from ..support.validated import Record
from .deployment import Deployment, Objective
from .loop_state import Deadlines
from .playing import LoopResult, play
from .position_acceptance import PositionAcceptance
from .traffic import Traffic

_NO_OBJECTIVE = Objective()
_STRETCHES = 16


class Latencies(Record):
    """In milliseconds, over requests."""

    mean: float
    p50: float
    p90: float
    p99: float


class ServingMetrics(Record):
    requests: int
    duration_s: float
    output_throughput: float  # tokens a second
    request_throughput: float
    goodput: float  # requests a second that met every limit of the objective
    ttft_ms: Latencies
    tpot_ms: Latencies
    e2e_ms: Latencies
    tokens_per_round: float
    mean_in_flight: float  # requests on one replica
    peak_batch: int  # on one rank
    peak_step_tokens: int
    preemptions: int
    target_utilization: float
    draft_utilization: float
    prefill_utilization: float | None  # of a separate pool
    mean_kv_usage: float  # shares of the cache
    peak_kv_usage: float
    joules_per_token: float
    cost_per_million_tokens: float  # of output
    cost_per_million_all_tokens: float  # of prompts and answers
    prefix_hit_rate: float  # of the prompts' tokens


class PrefillShare(NamedTuple):
    """What a separate prefill pool adds."""

    price_per_hour: float
    watts: float
    utilization: float

    @classmethod
    def of(cls, pool: Deployment, ranks: np.ndarray, duration: float) -> Self:
        return cls(_price(pool), _watts(pool, ranks, duration), min(1.0, ranks["busy"].mean() / duration))

    def times(self, factor: float) -> Self:
        return self._replace(price_per_hour=factor * self.price_per_hour, watts=factor * self.watts)


@dataclass(frozen=True, eq=False)
class Service:
    """What became of each request, and what each rank did. The fields are those of `loop_state`."""

    deployment: Deployment
    objective: Objective
    requests: np.ndarray
    replicas: np.ndarray  # a row for each rank
    prefill: PrefillShare | None = None

    @classmethod
    def of(cls, deployment: Deployment, objective: Objective, played: LoopResult) -> Self:
        duration, pool = float(played.requests["finished"].max()), deployment.prefill
        share = PrefillShare.of(pool, played.prefill_ranks, duration) if pool else None
        return cls(deployment, objective, played.requests, played.ranks, share)

    @property
    def duration_s(self) -> float:
        return float(self.requests["finished"].max())

    @cached_property
    def latencies_ms(self) -> dict[str, np.ndarray]:
        """Each request's "ttft", "tpot" and "e2e". An answer of one token has no TPOT, which is NaN."""
        sent, first, finished = (1000 * self.requests[name] for name in ("sent", "first_token", "finished"))
        later_tokens = self.requests["output_tokens"] - 1.0
        tpot = (finished - first) / np.where(later_tokens > 0, later_tokens, np.nan)
        return {"ttft": first - sent, "tpot": tpot, "e2e": finished - sent}

    def percentile_ms(self, latency: str, percentile: float) -> float:
        return float(np.percentile(self._defined(latency), percentile))

    def mean_ms(self, latency: str) -> float:
        return float(self._defined(latency).mean())

    def misses(self, latency: str) -> np.ndarray:
        """Whether each request that has this latency is past its limit."""
        return self._defined(latency) > self.objective.limits[latency]

    def surely_meets_objective(self, errors: float) -> bool:
        """Whether each limit holds even if its share of misses is this many standard errors too low.

        Misses come in bursts, so the error is that of the means of long stretches of the run.
        """
        for name in self.objective.limits:
            missed = self.misses(name)
            shares = [stretch.mean() for stretch in _stretches(missed)]
            error = np.std(shares) / np.sqrt(max(1, len(shares) - 1))
            if missed.mean() + errors * error > 1 - self.objective.percentile / 100:
                return False
        return True

    @property
    def saturated_rate(self) -> float:
        """Of requests that all arrive at once: those answered a second while others wait, once settled."""
        requests = self.requests[np.argsort(self.requests["finished"])]
        steady = requests[requests["finished"] <= requests["first_token"].max()]
        steady = steady[len(steady) // 4 :]
        if len(steady) < _STRETCHES or not np.ptp(steady["finished"]):
            return len(requests) / self.duration_s
        # Counted in tokens, the rate does not depend on which lengths fell into that stretch.
        tokens, mean = (one["input_tokens"] + one["output_tokens"] for one in (steady[1:], requests))
        return float(tokens.sum() / mean.mean() / np.ptp(steady["finished"]))

    @cached_property
    def metrics(self) -> ServingMetrics:
        deployment, replicas, duration = self.deployment, self.replicas, self.duration_s
        count, tokens = len(self.requests), int(self.requests["output_tokens"].sum())
        good = np.ones(count, bool)
        for name, limit in self.objective.limits.items():
            good &= ~(self.latencies_ms[name] > limit)
        target, draft = _utilizations(replicas, duration)
        pool, prompts = self.prefill or PrefillShare(0.0, 0.0, 0.0), int(self.requests["input_tokens"].sum())
        watts = _watts(deployment, replicas, duration) + pool.watts
        cost = (_price(deployment) + pool.price_per_hour) / 3600 * duration
        return ServingMetrics(
            requests=count,
            duration_s=duration,
            output_throughput=tokens / duration,
            request_throughput=count / duration,
            goodput=good.sum() / duration,
            ttft_ms=self._summary("ttft"),
            tpot_ms=self._summary("tpot"),
            e2e_ms=self._summary("e2e"),
            tokens_per_round=replicas["round_tokens"].sum() / max(1, replicas["rounds"].sum()),
            mean_in_flight=self.latencies_ms["e2e"].sum() / 1000 / duration / deployment.simulated_replicas,
            peak_batch=replicas["peak_batch"].max(),
            peak_step_tokens=replicas["peak_tokens"].max(),
            preemptions=replicas["preemptions"].sum(),
            target_utilization=target,
            draft_utilization=draft,
            prefill_utilization=self.prefill and self.prefill.utilization,
            mean_kv_usage=replicas["slot_seconds"].mean() / duration / deployment.kv_cache_tokens,
            peak_kv_usage=replicas["peak_slots"].max() / deployment.kv_cache_tokens,
            joules_per_token=watts * duration / tokens,
            cost_per_million_tokens=cost / tokens * 1e6,
            cost_per_million_all_tokens=cost / (prompts + tokens) * 1e6,
            prefix_hit_rate=self.requests["cached_tokens"].sum() / prompts,
        )

    def _defined(self, latency: str) -> np.ndarray:
        values = self.latencies_ms[latency]
        values = values[~np.isnan(values)]
        return values if len(values) else np.zeros(1)

    def _summary(self, latency: str) -> Latencies:
        p50, p90, p99 = np.percentile(self._defined(latency), (50, 90, 99))
        return Latencies(mean=self.mean_ms(latency), p50=p50, p90=p90, p99=p99)


def _utilizations(ranks: np.ndarray, duration: float) -> list[float]:
    """The target's and the draft's. A step past an answer's end may outlast the last request."""
    return [min(1.0, ranks[name].mean() / duration) for name in ("target_busy", "draft_busy")]


def _price(pool: Deployment) -> float:
    return pool.simulated_replicas * (pool.target_gpus + pool.draft_gpus) * pool.price_per_gpu_hour


def _watts(pool: Deployment, ranks: np.ndarray, duration: float) -> float:
    target, draft = _utilizations(ranks, duration)
    busy = pool.target_gpus * target + pool.draft_gpus * draft
    if not pool.draft_gpus:
        busy = pool.target_gpus * min(1.0, target + draft)
    busy_watts, steps = pool.busy_watts, ranks["steps"].sum()
    if pool.power:
        work = ranks["work_done"].sum(axis=0) / steps
        busy_watts *= rated_share(
            pool.power, *busy_shares(pool.costs.target, ranks["target_busy"].sum() / steps, *work)
        )
    idle = (pool.target_gpus + pool.draft_gpus) * pool.idle_watts
    return pool.simulated_replicas * (idle + busy * (busy_watts - pool.idle_watts))


def replays_surely_meet(replays: Sequence[Service], errors: float, least_deviation: float = 0) -> bool:
    """Whether one more run of the same requests meets each limit, even if it is this many deviations worse.

    A request that misses in every run adds no doubt, where in a sample of drawn requests it would.
    """
    objective = replays[0].objective
    for name in objective.limits:
        missed = [one.misses(name) for one in replays]
        counts = np.array([[stretch.sum() for stretch in _stretches(one)] for one in missed])
        deviation = max(least_deviation, np.sqrt(counts.var(axis=0, ddof=1).sum() * (1 + 1 / len(replays))))
        allowed = (1 - objective.percentile / 100) * len(missed[0])
        if deviation and counts.mean(axis=0).sum() + errors * deviation > allowed:
            return False
    return True


def _stretches(values: np.ndarray) -> list[np.ndarray]:
    return np.array_split(values, min(_STRETCHES, len(values)))


def serve(
    deployment: Deployment,
    traffic: Traffic,
    acceptance: PositionAcceptance | Sequence[Trace] | None = None,
    objective: Objective = _NO_OBJECTIVE,
    seed: int = 0,
    stride: int = 1,
) -> Service:
    """Simulate until every request is answered. The `objective` decides only what counts as goodput.

    `acceptance` may be traces, which the requests take in turn.
    With a `stride`, a round is drawn once for up to that many steps. It is for answers far longer than that.
    """
    played = play(deployment, traffic, acceptance, seed, stride, _deadlines(objective, len(traffic)))
    assert played is not None
    return Service.of(deployment, objective, played)


def serve_unless_hopeless(
    deployment: Deployment,
    traffic: Traffic,
    acceptance: PositionAcceptance | None,
    objective: Objective,
    seed: int,
    stride: int = 1,
    longest_wait: float = np.inf,
) -> Service | None:
    """As `serve`, but it gives None once too many requests have missed the objective or waited longer."""
    misses = int(len(traffic) * (1 - objective.percentile / 100)) + 1
    played = play(deployment, traffic, acceptance, seed, stride, _deadlines(objective, misses, longest_wait))
    return played and Service.of(deployment, objective, played)


def _deadlines(objective: Objective, misses: int, longest_wait: float = np.inf) -> Deadlines:
    seconds = (objective.limits.get(name, np.inf) / 1000 for name in ("ttft", "tpot", "e2e"))
    return Deadlines._make([*seconds, float(longest_wait), misses])
