"""One timed setting: its theory, forecast, replay and measurement."""

from ...sim.methods.settings import Settings
from ...sim.records.metrics import Metrics
from ..prediction.closed_forms import Theory
from .measurement import Divergence

# A 90% bootstrap interval over prompts.
Interval = tuple[float, float]


class MethodResult(Theory, Settings):
    forecast_speedup: float  # simulated from the profile, which never saw these prompts
    forecast_interval: Interval
    replay_speedup: float  # simulated from these prompts' own traces, at the concurrent costs
    replay_interval: Interval
    replay_at_profile_costs: float | None = None  # the same traces, at the forecast's costs
    measured_speedup: float
    measured_interval: Interval
    tokens_per_second: float
    ttft_s: float
    round_count: int
    replay_round_count: int
    overlap: float  # share of the decode time in which both models ran
    peak_memory_bytes: int | None = None
    # In prompts. None where the methods draw differently, or a script gives the text.
    identical_to_ar: int | None
    divergences: list[Divergence]
    forecast: Metrics
    replay: Metrics
    measured: Metrics

    @property
    def forecast_error(self) -> float:
        return self.forecast_speedup / self.measured_speedup - 1
