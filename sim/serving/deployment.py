"""What serves the traffic, and what is asked of it."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from ..acceptance.recorded import UNLIMITED
from ..costs.constants import Power
from ..costs.placement import CacheShape, held_slots
from ..costs.steps import StepCosts
from ..methods.base import Method
from ..methods.settings import Settings
from ..support.validated import Record
from .admission import BLOCK_TOKENS, reserved_slots
from .draft_lengths import DraftLengths
from .traffic import Lengths

MAX_REPLICAS = 4096
OnMiss = Literal["skip", "redraft"]
Router = Literal["least-loaded", "round-robin", "prefix"]
Role = Literal["both", "prefill", "decode"]  # what a replica does of a request
# A step waits for its slowest rank, so prompts are held until every rank has one, or for this many steps.
BALANCING_STEPS = 50
HANDOVER_SECONDS = 0.01  # assumed, for the router and the two servers to agree on a transfer


class Deployment(Record):
    """Equal replicas behind a router. All but `replicas`, `router` and `prefill` describe one replica.

    With data-parallel attention, the caches and the batch's limits are those of each of its `ranks`.
    """

    settings: Settings
    costs: StepCosts
    # The tokens that the cache can hold, each for both models, after the weights have taken their room.
    kv_cache_tokens: int = Field(ge=BLOCK_TOKENS, le=2**40)
    # A lane's token is in the draft's cache alone, so it takes only this much of a token's room.
    lane_share: float = Field(default=1.0, ge=0, le=1)
    target_gpus: int = Field(default=1, ge=1, le=1024)
    draft_gpus: int = Field(default=0, ge=0, le=1024)  # 0 if the draft shares the target's
    replicas: int = Field(default=1, ge=1, le=MAX_REPLICAS)
    router: Router = "least-loaded"
    max_batch: int = Field(default=256, ge=1, le=65_536)
    max_step_tokens: int = Field(default=8192, ge=1, le=2**24)  # a longer prefill goes in chunks
    # Each step is scheduled while the one before it runs, so news reaches the batch a step late.
    async_scheduling: bool = False
    price_per_gpu_hour: NonNegativeFloat = 0.0
    busy_watts: NonNegativeFloat = 0.0  # of one GPU
    idle_watts: NonNegativeFloat = 0.0
    power: Power | None = None  # with it, `busy_watts` is the rating, and the draw depends on the work
    cache_shape: CacheShape = CacheShape()
    # After a miss above batch 1, a parallel method goes on with an empty trunk, or all wait for a new one.
    on_miss: OnMiss = "skip"
    gamma_by_batch: DraftLengths | None = None  # the settings then have its longest γ
    # While it is off, vLLM's draft still reads every token. Ours rests, and reads them once it is on again.
    lazy_draft: bool = False
    prefills_first: bool = False  # as in SGLang, a step that reads prompts decodes nothing
    # Without the other pool, one that decodes finds its prompts read, and one that prefills ends there.
    role: Role = "both"
    # The ranks of a wide replica are alike, so a few with their share of the traffic can stand for all.
    sampled_ranks: int | None = Field(default=None, ge=1)
    prefill: "Deployment | None" = None  # the pool that reads the prompts of one that decodes
    transfer_seconds: NonNegativeFloat = 0.0  # of one slot, from a prefill replica to one that decodes
    host_cache_tokens: int = Field(default=0, ge=0)
    loading_seconds: NonNegativeFloat = 0.0  # of one slot, from the host's cache

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.gamma_by_batch:
            self.gamma_by_batch.require_suited(self.settings.schedule, self.settings.gamma)
        if self.prefill and (self.role, self.prefill.role) != ("decode", "prefill"):
            raise ValueError("Of two pools, one should have the role decode and the other prefill.")
        if self.ranks > 1 and self.settings.schedule.has_lanes:
            raise ValueError("Data-parallel attention needs a draft that takes turns with the target.")
        return self

    @property
    def ranks(self) -> int:
        return round(self.costs.target.ranks)

    @property
    def simulated_replicas(self) -> float:
        return self.replicas * (self.sampled_ranks or self.ranks) / self.ranks

    def share(self, replicas: float) -> Self:
        """With so many replicas, or with this share of one replica's ranks."""
        sampled = max(1, round(replicas * self.ranks)) if replicas < 1 else None
        return self.model_copy(update={"replicas": max(1, round(replicas)), "sampled_ranks": sampled})

    @property
    def prefix_room(self) -> int:
        """The most tokens of prefixes that one replica can hold."""
        return 0 if self.role == "decode" else self.ranks * max(self.kv_cache_tokens, self.host_cache_tokens)

    def work_on(self, lengths: Lengths) -> Lengths:
        """Those that it has to read. A replica that only decodes finds each prompt cached."""
        return lengths._replace(cached=lengths.input) if self.role == "decode" else lengths

    def gamma_at(self, batch: float) -> int:
        return self.gamma_by_batch.at(batch) if self.gamma_by_batch else self.settings.gamma or 0

    @property
    def gpus(self) -> int:
        own = self.replicas * (self.target_gpus + self.draft_gpus)
        return own + (self.prefill.gpus if self.prefill else 0)

    @property
    def price_per_hour(self) -> float:
        return self.gpus * self.price_per_gpu_hour

    @property
    def reserved_slots(self) -> int:
        schedule = self.settings.schedule
        if self.costs.verified_share > 1:  # the chain stands for a tree
            schedule = schedule.with_values(gamma=round(schedule.gamma * self.costs.verified_share))
        return reserved_slots(schedule, self.lane_share, self.cache_shape.state)

    @property
    def batched_schedule(self) -> Method:
        schedule = self.settings.schedule
        return schedule.in_a_batch() if self.on_miss == "skip" else schedule

    def most_requests(self, context: float, shared: float = 0.0) -> float:
        """That a rank's cache holds at once."""
        each = held_slots(self.cache_shape, context, shared) + self.reserved_slots
        return (self.kv_cache_tokens - shared * self.cache_shape.each_token) / each

    @property
    def longest_request(self) -> int:
        own = self._longest_held
        return min(own, self.prefill.longest_request) if self.prefill else own

    @property
    def _longest_held(self) -> int:
        each_token, in_window, window, state = self.cache_shape
        room = self.kv_cache_tokens // BLOCK_TOKENS * BLOCK_TOKENS - self.reserved_slots - state
        if room < window * (each_token + in_window) or room < 0:
            return int(room / max(each_token + in_window, 1))
        return int((room - window * in_window) / each_token) if each_token else UNLIMITED


class Objective(Record):
    """Limits on a percentile of the requests' latencies. One that is left out does not bind."""

    ttft_ms: PositiveFloat | None = None
    tpot_ms: PositiveFloat | None = None
    e2e_ms: PositiveFloat | None = None
    percentile: float = Field(default=99.0, ge=1, le=99.9)

    @property
    def limits(self) -> dict[str, float]:
        """By "ttft", "tpot" and "e2e", in milliseconds."""
        given = {"ttft": self.ttft_ms, "tpot": self.tpot_ms, "e2e": self.e2e_ms}
        return {name: limit for name, limit in given.items() if limit is not None}
