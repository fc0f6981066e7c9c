"""The traffic that a deployment is tried on."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import ceil, inf, log2
from typing import Literal, NamedTuple, Self

import numpy as np

from ...sim.serving import Service, Traffic, TrafficShape
from ...sim.serving.steady_state import Lengths, SteadyState
from ...sim.serving.traffic import MAX_SERVED_TOKENS
from ...sim.support.errors import InputError
from ...sim.support.notes import Note, remark, warning
from ...sim.support.numbers import rounded
from ..estimate.context import Context
from ..estimate.sources import Sources
from ..estimate.workload import with_workload
from ..readers.block_hashes import FIRST_TOKEN_SECONDS, SECONDS_PER_TOKEN
from ..readers.request_logs import FEWEST_FOR_PAUSES
from ..scenario.scenario import Scenario
from ..scenario.simulation import SETTLING_TURNS, AnswerLengths, longest_request, shape_of

# Under drawn traffic, a larger deployment is simulated as a cell of so many replicas with their share of it.
# That gives up a little of a large pool's advantage, so it errs on the safe side.
_CELL_REPLICAS = 8
# So many ranks stand for all of a wider replica, once each has enough requests for them to be alike.
_CELL_RANKS, _EVEN_BATCH = 8, 8
_FLOODED_RANKS = 2
_FILLINGS = 30
IDLE_SHARE = 1 / 32  # once replicas are busy for no more of the time, more of them gain nothing
_IDLE_GAP_SECONDS = 1e4
_LONG_ANSWER = 4000  # tokens. Each such request takes many steps, so fewer are screened
_HOPELESS_WAIT = 0.1
_SAMPLE, _MOST_REQUESTS = 10_000, 100_000
_SHORTEST_TRACE, _FEWEST_TURNOVERS = 60.0, 5  # seconds, and answers in a row, at a rate that is given
_NUDGE = 0.0005
_NOTED_PAUSE = 0.3  # of a trace's time
_EXCERPT = 4000  # requests of a longer trace, on which options are ranked


class _Length(NamedTuple):
    requests: int  # at least
    turnovers: int  # how often the requests in flight are replaced, so that batches reach their size
    fresh_tokens: int  # of a short answer, that come from rounds drawn afresh and not from repeated ones
    in_flight: int  # a cell has no more replicas than hold so many requests, or else two


# A quick run only ranks the options. A thorough one has every request of a trace.
Effort = Literal["quick", "thorough"]
_LENGTHS = {"quick": _Length(1200, 6, 60, 256), "thorough": _Length(10_000, 22, 150, 720)}
_IDLE_REQUESTS = {"quick": 200, "thorough": 2000}
_IDLE_FRESH_TOKENS = 400


class Cell(NamedTuple):
    """What is simulated of a deployment."""

    replicas: float  # under 1, a share of one replica's ranks
    traffic: Traffic
    stride: int


@dataclass(frozen=True)
class Load:
    requests: TrafficShape | Traffic
    longest: int  # drawn requests are cut to this many tokens
    seed: int
    factor: float = 1.0

    def times(self, factor: float) -> Self:
        return replace(self, factor=self.factor * factor)

    def again(self, number: int) -> Self:
        """With other draws, and so slightly faster that only the router's choices change."""
        return replace(self.times(1 + number * _NUDGE), seed=self.seed + number)

    def sending(self, rate: float) -> Self:
        """Its users' requests, as arrivals at this rate."""
        assert isinstance(self.requests, TrafficShape)
        changed = {"rate": rate, "max_concurrency": None, "turn_seconds": self.level / rate}
        return replace(self, requests=self.requests.model_copy(update=changed), factor=1.0)

    @property
    def has_blocks(self) -> bool:
        """Whether its hits depend on what the caches hold."""
        requests = self.requests
        return requests.turns > 1 if isinstance(requests, TrafficShape) else requests.last_blocks is not None

    @property
    def is_drawn(self) -> bool:
        return isinstance(self.requests, TrafficShape)

    @property
    def is_ranked_on_excerpts(self) -> bool:
        return isinstance(self.requests, Traffic) and len(self.requests) > _EXCERPT

    @property
    def is_closed(self) -> bool:
        """Whether a fixed number of users each send their next request as soon as they have an answer."""
        return self.is_drawn and self.requests.rate is None

    @property
    def level(self) -> float:
        return self.factor * float(
            (self.requests.max_concurrency if self.is_closed else self.requests.rate) or 0
        )

    @property
    def unit(self) -> str:
        return "concurrent requests" if self.is_closed else "requests/s"

    @cached_property
    def mean_tokens(self) -> tuple[float, float]:
        return float(np.mean(self.requests.input_tokens)), float(np.mean(self.requests.output_tokens))

    @property
    def lengths(self) -> Lengths:
        return _lengths(self._sample)

    @cached_property
    def longest_request(self) -> int:
        return longest_request(self.requests, self.longest)

    def cell(self, replicas: int, effort: Effort, steady: SteadyState, prefix_room: float) -> Cell:
        """A run that is long enough for this many replicas, and their caches, to reach their steady state."""
        length, each = _LENGTHS[effort], self.level / replicas
        batch = min(each, steady.batch[-1]) if self.is_closed else steady.batch_at(each)
        if not self.is_drawn:
            # A share of a trace would lack some of its long prompts and bursts, so all replicas take part.
            count = self._count(_EXCERPT, length.turnovers * replicas * batch)
            traffic = self._some(count) if effort == "quick" else self._sample
            return Cell(replicas, traffic.faster(self.factor), self._stride(effort))
        size: float = min(replicas, _CELL_REPLICAS, max(2, int(length.in_flight / max(batch, 1))))
        if steady.ranks >= _CELL_RANKS and batch >= _EVEN_BATCH * steady.ranks:
            size = self.share_of_ranks(steady.ranks, batch)
        fewest = length.requests
        if effort == "quick" and self.mean_tokens[1] > _LONG_ANSWER:
            fewest //= 2
        in_flight = size * (each if self.is_closed else batch)
        # So many requests leave little to chance, and need only the time to settle.
        wanted = length.turnovers * max(min(in_flight, length.in_flight), in_flight / 2)
        count = self._count(fewest, wanted if steady.ranks > 1 else length.turnovers * in_flight)
        traffic = self._at_pace(count, self.factor * size / replicas, size * prefix_room)
        if self.is_closed:
            # Users who all began at once would make the first prefill the worst by far.
            share = self.staggered(len(traffic), traffic.max_concurrency or 1)
            traffic = replace(traffic, arrivals=share * np.interp(batch, steady.batch, steady.answer_seconds))
        return Cell(size, traffic, self._stride(effort))

    def prompts(self, effort: Effort, share: float, prefix_room: float = 0) -> Traffic:
        """For this share of a prefill pool, which no cap on the requests in flight holds back."""
        if self.is_drawn:
            traffic = self._at_pace(_LENGTHS[effort].requests, self.factor * share, prefix_room)
        else:
            traffic = (self._some(_EXCERPT) if effort == "quick" else self._sample).faster(self.factor)
        return replace(traffic, max_concurrency=None)

    @staticmethod
    def share_of_ranks(ranks: int, batch: float) -> float:
        return min(1.0, _CELL_RANKS / ranks) if batch >= _EVEN_BATCH * ranks else 1.0

    @staticmethod
    def staggered(requests: int, users: int) -> np.ndarray:
        """When each is sent at the earliest, as a share of an answer's time."""
        return np.minimum(np.arange(requests) / users, 1)

    def idle(self, effort: Effort) -> Cell:
        """Each request meets an empty server."""
        if isinstance(self.requests, TrafficShape):
            traffic = self._some(self._count(_IDLE_REQUESTS[effort], 1))
        else:
            traffic = self.requests.quantiles(_IDLE_REQUESTS[effort]) if effort == "quick" else self.requests
        traffic = traffic.without_blocks
        traffic = replace(traffic, arrivals=_IDLE_GAP_SECONDS * np.arange(len(traffic)), max_concurrency=None)
        return Cell(1, traffic, max(1, _short_answer(self._sample) // _IDLE_FRESH_TOKENS))

    @property
    def most_in_flight(self) -> float:
        cap = self.requests.max_concurrency
        return ceil(cap * self.factor) if cap else inf

    @property
    def longest_stay(self) -> float:
        """By Little's law, a cap on the requests in flight limits their mean seconds."""
        return inf if self.is_closed else self.most_in_flight / self.level

    def longest_wait(self, traffic: Traffic) -> float:
        """Under steady arrivals, only a queue that grows makes requests wait for so much of a run."""
        return _HOPELESS_WAIT * float(traffic.arrivals[-1]) if self.is_drawn and not self.is_closed else inf

    def flood(self, effort: Effort, steady: SteadyState) -> Cell:
        """Requests that keep one replica full, with a queue behind it."""
        length, size = _LENGTHS[effort], min(1.0, _FLOODED_RANKS / steady.ranks)
        count = self._count(length.requests // 3, length.turnovers * 0.7 * size * steady.batch[-1])
        traffic = replace(self._some(count).without_blocks, arrivals=np.zeros(count), max_concurrency=None)
        return Cell(size, traffic, self._stride(effort))

    def users(self, concurrency: int, count: int) -> Cell:
        """About `count` requests for one replica, from so many users who never pause."""
        traffic = self._some(self._count(count, 1)).without_blocks
        traffic = replace(traffic, arrivals=np.zeros(len(traffic)), max_concurrency=concurrency)
        return Cell(1, traffic, self._stride("quick"))

    def is_carried_by(self, service: Service) -> bool:
        """Whether the requests keep up with their arrivals, as far as this one run shows."""
        is_under_cap = not self.is_drawn or service.mean_ms("e2e") / 1000 < self.longest_stay
        return is_under_cap and self.keeps_up(service)

    def keeps_up(self, service: Service) -> bool:
        """For loads whose capacity is not known: a trace's rate may rise, and a full cache loses hits."""
        if self.is_closed or (self.is_drawn and not self.has_blocks):
            return True
        # If the queue grows, late requests wait four times as long as early ones.
        requests = service.requests
        waits = requests["first_token"] - requests["arrival"]
        early, late = np.median(waits[: len(waits) // 2 + 1]), np.median(waits[len(waits) * 9 // 10 :])
        return bool(late <= 2 * early + 0.01 * requests["arrival"][-1])

    def _count(self, fewest: int, wanted: float) -> int:
        """A few counts serve all the options, so that they meet the same requests."""
        count = max(fewest, round(2 ** (ceil(2 * log2(max(wanted, 1))) / 2)))
        return min(count, _MOST_REQUESTS, int(MAX_SERVED_TOKENS / 2 / self.mean_tokens[1]))

    def _at_pace(self, count: int, factor: float, prefix_room: float) -> Traffic:
        """More traffic is more conversations at once, and not quicker turns."""
        shape = self.requests
        if not (isinstance(shape, TrafficShape) and self.has_blocks):
            return self._some(count).faster(factor)
        users = shape.max_concurrency and max(1, round(shape.max_concurrency * factor))
        shape = shape.model_copy(
            update={"rate": shape.rate and shape.rate * factor, "max_concurrency": users}
        )
        # A cache has settled after several turns, or sooner if it has been filled many times by then.
        settled = min(SETTLING_TURNS * shape.open_conversations, _FILLINGS * prefix_room / shape.input_tokens)
        count = self._count(count, settled)
        return _some(shape, count, self.seed, self.longest)

    def _stride(self, effort: Effort) -> int:
        return max(1, _short_answer(self._sample) // _LENGTHS[effort].fresh_tokens)

    @property
    def _sample(self) -> Traffic:
        return self.requests if isinstance(self.requests, Traffic) else self._some(_SAMPLE)

    def _some(self, count: int) -> Traffic:
        return _some(self.requests, count, self.seed, self.longest)


def load_of(asked: Scenario, sources: Sources, context: Context, notes: list[Note]) -> Load:
    """The workload that `resolve` gives it, for as long as a deployment needs to settle."""
    given, trace = asked.workload, sources.files.trace
    if trace and (given.input_tokens or given.output_tokens):
        raise InputError("The trace gives the lengths. Leave out --input-tokens and --output-tokens.")
    scenario, traffic = with_workload(asked, sources, context, notes)
    if not (trace and traffic):
        if given.rate is None and given.max_concurrency is None:
            raise InputError("A plan needs traffic. Give --rate or --max-concurrency, or import a trace.")
        shape = shape_of(scenario.workload, AnswerLengths())
        if shape.turns > 1:
            text = (
                "Conversations differ in length and also grow, so the prompts' spread is "
                f"{shape.prompt_deviation / shape.input_tokens:.2f}. A long one that misses the cache is "
                "slow."
            )
            notes.append(remark("prompts_grow", text, "length_spread"))
        return Load(shape, context.limit, asked.seed)
    if not np.isfinite(traffic.rate):
        raise InputError("All of the trace's requests arrive at once. Give --rate.")
    if given.prefix_hit_rate is None and trace.traffic.prefix_shares is not None:
        text = (
            f"By the trace's block hashes, about {trace.prefix_hit_rate or 0:.0%} of the prompts repeat "
            "recent ones. The server is taken to hold earlier turns at the start of the trace, until its "
            "cache is full."
        )
        notes.append(remark("prefix_hit_rate", text))
    if given.rate and (silent := _longest_pause(traffic)) > _NOTED_PAUSE:
        text = (
            f"One pause takes {silent:.0%} of the trace's time, and the rate is the mean over all of it, "
            "so the requests arrive faster than that. If the file joins two captures, give one of them."
        )
        notes.append(warning("long_pause", text))
    if given.rate and (times := _repeats(traffic)) > 1:
        text = (
            f"At this rate the trace lasts {rounded(traffic.arrivals[-1])} s, too short for its load to "
            f"build up. It is played {times:,} times in a row."
        )
        notes.append(remark("trace_repeated", text))
        traffic = traffic.repeated(times)
    return Load(traffic, context.limit, asked.seed)


def _longest_pause(traffic: Traffic) -> float:
    """As a share of the trace's time."""
    if len(traffic) < FEWEST_FOR_PAUSES:
        return 0.0
    return float(np.diff(traffic.arrivals).max() / traffic.arrivals[-1])


def _repeats(traffic: Traffic) -> int:
    answer = float(np.mean(traffic.output_tokens))
    seconds = max(_SHORTEST_TRACE, _FEWEST_TURNOVERS * (FIRST_TOKEN_SECONDS + SECONDS_PER_TOKEN * answer))
    most = min(_MOST_REQUESTS, MAX_SERVED_TOKENS / 2 / answer) // len(traffic)
    return int(min(ceil(seconds / traffic.arrivals[-1]), most))


@lru_cache(maxsize=64)
def _some(requests: TrafficShape | Traffic, count: int, seed: int, longest: int) -> Traffic:
    if isinstance(requests, Traffic):
        return requests.excerpt(count)
    return requests.draw(count, seed).within(longest)


# A search asks for these at every level of the load.
_lengths = lru_cache(maxsize=64)(Lengths.of)


@lru_cache(maxsize=64)
def _short_answer(traffic: Traffic) -> int:
    return int(np.percentile(traffic.output_tokens, 5))
