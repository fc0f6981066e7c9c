"""Serve traffic on a deployment, and say how it went."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..acceptance.recorded import UNLIMITED, Trace
from ..costs.placement import CacheShape
from ..costs.power import busy_shares, rated_share
from ..costs.steps import in_floats
from ..methods.table import BUILT_IN
from ..support.errors import InputError
from ..support.validated import Record, require_seed, require_whole
from .admission import BLOCK_TOKENS, NOBODY, Room
from .deployment import Deployment, Objective
from .draws import draws_for, replayed
from .position_acceptance import PositionAcceptance
from .step_work import FIELDS, empty_work, rows_to_keep
from .traffic import MAX_REQUEST_TOKENS, Traffic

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
    peak_batch: int
    peak_step_tokens: int
    preemptions: int
    target_utilization: float
    draft_utilization: float
    mean_kv_usage: float  # shares of the cache
    peak_kv_usage: float
    joules_per_token: float
    cost_per_million_tokens: float  # of output


@dataclass(frozen=True, eq=False)
class Service:
    """What became of each request, and what each replica did. The fields are those of `batching`."""

    deployment: Deployment
    objective: Objective
    requests: np.ndarray
    replicas: np.ndarray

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
        # A step past an answer's end may outlast the last request.
        target, draft = (min(1.0, replicas[name].mean() / duration) for name in ("target_busy", "draft_busy"))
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
            mean_in_flight=self.latencies_ms["e2e"].sum() / 1000 / duration / len(replicas),
            peak_batch=replicas["peak_batch"].max(),
            peak_step_tokens=replicas["peak_tokens"].max(),
            preemptions=replicas["preemptions"].sum(),
            target_utilization=target,
            draft_utilization=draft,
            mean_kv_usage=replicas["slot_seconds"].mean() / duration / deployment.kv_cache_tokens,
            peak_kv_usage=replicas["peak_slots"].max() / deployment.kv_cache_tokens,
            joules_per_token=self._watts(target, draft) * duration / tokens,
            cost_per_million_tokens=deployment.price_per_hour / 3600 * duration / tokens * 1e6,
        )

    def _watts(self, target: float, draft: float) -> float:
        one = self.deployment
        busy = one.target_gpus * target + one.draft_gpus * draft
        if not one.draft_gpus:
            busy = one.target_gpus * min(1.0, target + draft)
        busy_watts, steps = one.busy_watts, self.replicas["steps"].sum()
        if one.power:
            work = self.replicas["work_done"].sum(axis=0) / steps
            shares = busy_shares(one.costs.target, self.replicas["target_busy"].sum() / steps, *work)
            busy_watts *= rated_share(one.power, *shares)
        return one.gpus * one.idle_watts + one.replicas * busy * (busy_watts - one.idle_watts)

    def _defined(self, latency: str) -> np.ndarray:
        values = self.latencies_ms[latency]
        values = values[~np.isnan(values)]
        return values if len(values) else np.zeros(1)

    def _summary(self, latency: str) -> Latencies:
        p50, p90, p99 = np.percentile(self._defined(latency), (50, 90, 99))
        return Latencies(mean=self.mean_ms(latency), p50=p50, p90=p90, p99=p99)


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
    service = _play(deployment, traffic, acceptance, objective, seed, stride, len(traffic))
    assert service is not None
    return service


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
    return _play(deployment, traffic, acceptance, objective, seed, stride, misses, longest_wait)


def _play(
    deployment: Deployment,
    traffic: Traffic,
    acceptance: PositionAcceptance | Sequence[Trace] | None,
    objective: Objective,
    seed: int,
    stride: int,
    misses: int,
    longest_wait: float = np.inf,
) -> Service | None:
    from ..pipeline.dispatch import packed  # numba is slow to import
    from . import batching

    require_seed(seed)
    require_whole("stride", stride, 1, MAX_REQUEST_TOKENS)
    _require_servable(deployment, traffic, acceptance)
    schedule = deployment.settings.schedule
    requests = np.zeros(len(traffic), batching.REQUEST)
    requests["arrival"] = traffic.arrivals
    requests["input_tokens"], requests["output_tokens"] = traffic.input_tokens, traffic.output_tokens
    requests["cached_tokens"], requests["shared_tokens"] = traffic.prefix_tokens
    requests["reserved_slots"] = deployment.reserved_slots
    replicas = np.zeros(deployment.replicas, batching.REPLICA)
    replicas["first_waiting"] = NOBODY
    batches = np.zeros((len(replicas), min(deployment.max_batch, len(traffic))), np.int64)
    sizes = range(batches.shape[1] + 1) if deployment.gamma_by_batch else ()
    config = batching.SchedulerConfig(
        alone=packed(schedule),
        batched=packed(deployment.batched_schedule),
        costs=in_floats(deployment.costs),
        room=Room(
            deployment.kv_cache_tokens - _shared_slots(deployment, traffic),
            deployment.max_step_tokens,
            CacheShape._make(map(float, deployment.cache_shape)),
        ),
        max_concurrency=traffic.max_concurrency or len(traffic),
        round_robin=deployment.router == "round-robin",
        prefills_first=deployment.prefills_first,
        schedules_ahead=deployment.async_scheduling,
        overshoots_below=(traffic.output_limit or UNLIMITED) if deployment.async_scheduling else 0,
        # A held step is repeated, and a draft catches up only once.
        stride=1 if deployment.lazy_draft and sizes else stride,
        gammas=np.array(list(map(deployment.gamma_at, sizes)), np.int64),
        lazy_draft=deployment.lazy_draft,
    )
    state = batching.State(
        requests,
        replicas,
        batches,
        np.full(len(replicas), np.inf),
        np.zeros(3, np.int64),
        empty_work(schedule.gamma),
        np.zeros((len(replicas), rows_to_keep(schedule.gamma), FIELDS)),
    )
    acceptance = acceptance or PositionAcceptance(alphas=(0.0,))
    if isinstance(acceptance, PositionAcceptance):
        draws = draws_for(deployment.settings, acceptance, traffic, seed)
    else:
        draws = replayed(deployment.settings, acceptance, traffic, seed)
    seconds = (objective.limits.get(name, np.inf) / 1000 for name in ("ttft", "tpot", "e2e"))
    answered = batching.run(
        config, state, draws, batching.Deadlines._make([*seconds, float(longest_wait), misses])
    )
    return Service(deployment, objective, requests, replicas) if answered else None


def _shared_slots(deployment: Deployment, traffic: Traffic) -> int:
    """The one copy of a shared prefix. It never takes the room of the longest request."""
    slots = min(traffic.prefix_tokens[1].mean(), deployment.longest_request - traffic.longest)
    return int(slots * deployment.cache_shape.each_token) // BLOCK_TOKENS * BLOCK_TOKENS


def _require_servable(
    deployment: Deployment, traffic: Traffic, acceptance: PositionAcceptance | Sequence[Trace] | None
) -> None:
    settings = deployment.settings
    if settings.method not in BUILT_IN:
        raise InputError(f"The serving simulator runs the built-in methods alone, and not {settings.method}.")
    if settings.hrad:
        raise InputError("The serving simulator has no H-RAD. Use specbranch with hrad=False.")
    if not acceptance and settings.schedule.uses_draft:
        raise InputError(f"{settings.method} needs the draft's acceptance.")
    if traffic.longest > deployment.longest_request:
        raise InputError(
            f"A request of {traffic.longest:,} tokens does not fit in a KV cache of "
            f"{deployment.kv_cache_tokens:,}. Use more memory, or shorter requests."
        )
