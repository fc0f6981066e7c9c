"""What `plan` answers. Every figure in it is simulated, and `reports/plan_words.py` adds its sentences."""

from typing import Literal

from pydantic import Field

from ...sim.serving import Objective
from ...sim.support.notes import Note
from ...sim.support.validated import Record
from .by_load import ByLoad
from .choice import Choice
from .day import Day
from .frontier import FrontierPoint
from .question import Question
from .separation import Separation

Parts = Literal["summary", "tables", "all"]  # of a plan, each with those before it


class BreakEven(Record):
    """On the GPUs of the best speculative deployment, by mean end-to-end latency."""

    load: float | None  # past which `ar` is faster; null if it never is, and 0 if it always is
    deployment: Choice
    sentence: str = ""
    tokens_per_round: float  # below which `ar` is faster at the load that was planned
    # From which it costs less than the cheapest without speculation, and the draft length for that.
    # They are null if no acceptance would save a replica, or if nothing meets the objective without it.
    tokens_per_round_to_save: float | None = None
    gamma_to_save: int | None = None


class Change(Record):
    """What follows if an input is 10% off."""

    input: str  # "α" or "traffic"
    change: str
    still_meets: bool  # the best deployment, as it is
    latencies_ms: dict[str, float]
    cheapest: Choice | None  # among the finalists


class CurvePoint(Record):
    role: Literal["speculating", "best_in_vllm", "without_speculation"]
    deployment: str = ""
    method: str
    load: float
    latencies_ms: dict[str, float] | None  # of the deployment as planned; null where it cannot carry the load
    # With as many replicas as this load needs. They are null past `max_gpus`.
    price_per_hour: float | None
    cost_per_million_tokens: float | None


class Drain(Record):
    """A batch job's requests that are not yet answered, over time."""

    speculates: bool
    hours: list[float]
    unfinished: list[float]


class Shortfall(Record):
    binding: Literal["memory", "max_gpus", "max_concurrency", "ttft", "tpot", "e2e", "deadline"]
    nearest_objective: Objective | None = None
    nearest: Choice | None = None
    idle_latency_ms: float | None = None  # the least that the latency which binds can be
    # Where memory binds: the longest request's tokens, and the GPUs and precisions that would hold it.
    longest_request: int | None = None
    would_hold: str | None = None


class Plan(Record):
    verdict: str = ""
    feasible: bool
    speculation_evaluated: bool
    # What kept speculation from being tried, or all but look-up.
    untried: Literal["no_method", "no_room", "only_look_up"] | None = None
    target: str
    objective: Objective
    load: float
    load_unit: str
    headroom: float  # each deployment also meets the objective with this share more traffic
    mean_input_tokens: float
    mean_output_tokens: float
    repeated_share: float | None = None  # of the prompts' tokens, where a cache that may forget is simulated
    best: Choice | None = None
    runners_up: list[Choice] = Field(default_factory=list)
    without_speculation: Choice | None = None
    best_in_vllm: Choice | None = None
    sooner: Choice | None = None  # it speculates for the price of none, and has a lower mean latency
    fixed_length: Choice | None = None  # a batch job's best with one draft length
    drain: list[Drain] = Field(default_factory=list)
    separation: Separation | None = None  # null if separate prefill servers were not tried
    frontier: list[FrontierPoint] = Field(default_factory=list)
    by_load: ByLoad | None = None
    day: Day | None = None
    break_even: BreakEven | None = None
    sensitivity: list[Change] = Field(default_factory=list)
    curves: list[CurvePoint] = Field(default_factory=list)
    shortfall: Shortfall | None = None
    files_used: list[str] = Field(default_factory=list)  # the imported ones that tell of this target
    notes: list[Note]
    question: Question

    @property
    def leader(self) -> Choice | None:
        """The deployment that the verdict is about."""
        nearest = self.shortfall.nearest if self.shortfall else None
        return (self.day.best.deployment if self.day else None) or self.best_in_vllm or self.best or nearest
