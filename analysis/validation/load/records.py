"""A validation under load: its raw measurement, and its results."""

from typing import NamedTuple

from pydantic import Field

from ....sim.costs.steps import StepCosts
from ....sim.methods.settings import Settings
from ....sim.serving.deployment import OnMiss
from ....sim.support.validated import Record
from ..stalls import Stalls


class BatchCosts(Record):
    """Fitted to passes over random tokens."""

    own_devices: StepCosts
    all_cores: StepCosts | None = None  # where the draft has CPU cores of its own


class MethodSetup(Record):
    settings: Settings
    on_miss: OnMiss = "skip"
    on_all_cores: bool = False


class TimedRequest(NamedTuple):
    """In seconds on its method's clock."""

    sent: float
    first_token: float
    finished: float
    output_tokens: int
    rounds: int


class LoadRun(MethodSetup):
    requests: list[TimedRequest] = Field(min_length=1)
    # In requests. None where the methods draw differently, or a script gives the text.
    identical_to_ar: int | None


class LoadMeasurement(Record):
    """A client keeps `concurrency` requests in flight. They are the timed prompts, in order and again."""

    concurrency: int = Field(ge=1)
    max_step_tokens: int
    kv_cache_tokens: int
    costs: BatchCosts  # timed before the runs, to choose the settings
    concurrent_costs: BatchCosts  # timed in turns with them
    runs: list[LoadRun] = Field(min_length=1)  # `ar` is the first
    stalls: Stalls | None = None  # None in a report from before they were counted


class LoadResult(Settings):
    """One method at one load. Throughput is in output tokens a second, and latencies are means."""

    concurrency: int
    on_miss: OnMiss
    on_all_cores: bool
    requests: int
    identical_to_ar: int | None
    # A machine's speed drifts, which cancels in a speedup but not in a throughput. So these two simulations
    # take the costs that were timed in turns with the runs.
    forecast_throughput: float  # from other prompts' traces
    replay_throughput: float  # from these prompts' own
    forecast_at_earlier_costs: float  # from the other prompts, and the costs timed before the runs
    measured_throughput: float
    # Throughput over `ar`'s at this load, on equal hardware.
    forecast_speedup: float
    measured_speedup: float
    forecast_ttft_ms: float
    measured_ttft_ms: float
    forecast_tpot_ms: float
    measured_tpot_ms: float
    forecast_e2e_ms: float
    measured_e2e_ms: float
    forecast_tokens_per_round: float
    measured_tokens_per_round: float


class BreakEvenConcurrency(Record):
    """The concurrency at which a method stops beating `ar`: 0 if it lost at the lowest, None if at none."""

    method: str
    forecast: float | None
    measured: float | None
