"""Simulate a method, with acceptance from α or from traces."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .acceptance import AlphaModel
from .costs import Costs
from .errors import InputError, require_seed, require_whole
from .metrics import Metrics, measure, token_rate
from .pipeline import Pipeline
from .replay import replay
from .rounds import Run
from .settings import Settings
from .trace import Trace

Acceptance = AlphaModel | Sequence[Trace]

DEFAULT_TOKENS = 20_000
MAX_TOKENS = 5_000_000
_STDERR_BATCHES = 40


@dataclass(frozen=True)
class Simulation:
    settings: Settings
    costs: Costs
    runs: list[Run]

    @cached_property
    def ar_durations(self) -> list[float]:
        """What `ar` takes for each run's tokens: a one-token pass each, with the draft stopped."""
        target, handoff = self.costs.target, self.costs.handoff
        return [
            sum(target.latency(1, run.prompt_tokens + 1 + done).alone + handoff for done in range(run.tokens))
            for run in self.runs
        ]

    @cached_property
    def speedup(self) -> float:
        return token_rate(self.runs) / self._ar_rate

    @cached_property
    def metrics(self) -> Metrics:
        return measure(self.runs, self._ar_rate, self.costs)

    @property
    def _ar_rate(self) -> float:
        if self.settings.method == "ar":
            return token_rate(self.runs)
        return sum(run.tokens for run in self.runs) / sum(self.ar_durations)


def simulate(
    settings: Settings,
    costs: Costs,
    acceptance: Acceptance,
    tokens: int = DEFAULT_TOKENS,
    seed: int = 0,
    like: Sequence[Trace] = (),
) -> Simulation:
    """Run a method through the pipeline.

    Traces are replayed once each. An AlphaModel draws `tokens` tokens: as one long request, or as
    requests with the lengths of the traces in `like`, which matters when costs grow with context.
    """
    require_whole("tokens", tokens, 1, MAX_TOKENS)
    require_seed(seed)
    rng = np.random.default_rng(seed)
    if isinstance(acceptance, AlphaModel):
        shapes = [(len(trace) - 1, trace.prompt_tokens) for trace in like if len(trace) > 1] or [(tokens, 0)]
        shapes *= max(1, tokens // sum(length for length, _ in shapes))
        traces = [acceptance.draw(length, settings.gamma or 1, rng, prompt) for length, prompt in shapes]
        strays = [trace.confidence for trace in traces]  # a position's draws stay fixed across rollbacks
    else:
        traces = list(acceptance)
        if settings.hrad and any(trace.signal is None for trace in traces):
            raise InputError("These traces hold no H-RAD signals. Simulate without H-RAD (--no-hrad).")
        seen = np.array([value for trace in traces for value in trace.confidence[trace.drafted]] or [1.0])
        strays = [rng.choice(seen, len(trace)).tolist() for trace in traces]
    runs = [
        Pipeline(costs, trace.prompt_tokens, settings.hrad).run(replay(settings.schedule, trace, stray))
        for trace, stray in zip(traces, strays, strict=True)
    ]
    token_rate(runs)  # refuses traces with nothing to decode
    return Simulation(settings, costs, runs)


def batch_means_stderr(simulation: Simulation) -> float:
    """Monte Carlo error of a speedup drawn from α. Rounds are correlated, so they are taken in batches."""
    rounds = [round_ for run in simulation.runs for round_ in run.rounds]
    if simulation.settings.method == "ar" or len(rounds) < 2:
        return 0.0
    values = np.array([(round_.outcome.committed, round_.times.whole.duration) for round_ in rounds])
    batches = np.array_split(values, min(_STDERR_BATCHES, len(rounds)))
    tokens, durations = np.array([batch.sum(axis=0) for batch in batches]).T
    residuals = tokens - durations * tokens.sum() / durations.sum()
    return float(simulation.speedup * residuals.std(ddof=1) * np.sqrt(len(batches)) / tokens.sum())
