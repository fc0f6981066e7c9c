"""Simulate a method, with acceptance from α or from traces, on either executor."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from ..acceptance.alpha_model import Acceptance
from ..acceptance.recorded import Trace
from ..acceptance.request_set import Columns, RequestSet
from ..costs.rounds import ar_duration
from ..costs.tables import Costs
from ..methods.base import RankOdds
from ..methods.settings import Settings
from ..records.metrics import Metrics, metrics_of
from ..records.rounds import Outcome, RoundPlan, Run
from ..records.totals import Totals, totals_of
from ..support.errors import InputError
from .compiling import obstacle
from .replay import replay
from .simpy_executor import Pipeline

EXECUTORS = ("simpy", "compiled")
DEFAULT_TOKENS = 20_000
_STDERR_BATCHES = 40


@dataclass(frozen=True)
class Simulation:
    settings: Settings
    costs: Costs
    totals: Totals
    ar_durations: list[float]  # what `ar` takes for each run's tokens
    pace: np.ndarray = field(compare=False, repr=False)  # [rounds, 2]: tokens committed, and time taken
    # Making records takes far longer than a compiled simulation, so they are made on demand.
    make_runs: Callable[[], list[Run]] = field(compare=False, repr=False)

    @cached_property
    def runs(self) -> list[Run]:
        return self.make_runs()

    @property
    def speedup(self) -> float:
        return 1.0 if self.settings.method == "ar" else sum(self.ar_durations) / self.totals.duration

    @cached_property
    def metrics(self) -> Metrics:
        return metrics_of(self.totals, self.speedup, self.costs)


def simulate(
    settings: Settings,
    costs: Costs,
    acceptance: Acceptance,
    tokens: int = DEFAULT_TOKENS,
    seed: int = 0,
    like: Sequence[Trace] = (),
    *,
    odds: RankOdds | None = None,
    executor: str = "simpy",
) -> Simulation:
    """Run a method through the pipeline. `RequestSet` explains the arguments that describe the requests."""
    return execute(settings, costs, RequestSet(acceptance, tokens, seed, like, odds), executor)


def execute(
    settings: Settings, costs: Costs, request_set: RequestSet, executor: str = "compiled"
) -> Simulation:
    require_executor(executor)
    on_simpy = executor == "simpy" or obstacle(settings.schedule)
    return (_on_simpy if on_simpy else _compiled)(settings, costs, request_set.of(settings))


def reprice(settings: Settings, runs: Sequence[Run], costs: Sequence[Costs]) -> Simulation:
    """The rounds of these runs through the pipeline, each run at its own costs. Their times are not read."""
    requests = [
        (one, run.prompt_tokens, [(plan, outcome) for plan, outcome, _ in run.rounds])
        for one, run in zip(costs, runs, strict=True)
    ]
    return _on_the_clock(settings, requests)


def require_executor(executor: str) -> None:
    if executor not in EXECUTORS:
        raise InputError(f"There is no executor {executor!r}. Choose {' or '.join(EXECUTORS)}.")


def batch_means_stderr(simulation: Simulation) -> float:
    """Monte Carlo error of a speedup drawn from α. Rounds are correlated, so they are taken in batches."""
    rounds = len(simulation.pace)
    if simulation.settings.method == "ar" or rounds < 2:
        return 0.0
    batches = min(_STDERR_BATCHES, rounds)
    tokens, durations = np.add.reduceat(simulation.pace, np.arange(batches) * rounds // batches).T
    residuals = tokens - durations * tokens.sum() / durations.sum()
    return float(simulation.speedup * residuals.std(ddof=1) * np.sqrt(batches) / tokens.sum())


def _on_simpy(settings: Settings, costs: Costs, columns: Columns) -> Simulation:
    columns = columns.as_lists()
    requests = [
        (costs, prompt_tokens, replay(settings.schedule, columns, request))
        for request, prompt_tokens in enumerate(columns.prompt_tokens)
    ]
    return _on_the_clock(settings, requests)


def _on_the_clock(
    settings: Settings, requests: Sequence[tuple[Costs, int, Iterable[tuple[RoundPlan, Outcome]]]]
) -> Simulation:
    runs, ar_durations = [], []
    for costs, prompt_tokens, rounds in requests:
        runs.append(Pipeline(costs.seconds, prompt_tokens, settings.hrad).run(rounds))
        ar_durations.append(ar_duration(costs.seconds, prompt_tokens, runs[-1].tokens))
    pace = np.array([(one.outcome.committed, one.times.whole.duration) for run in runs for one in run.rounds])
    return Simulation(settings, costs, totals_of(runs, costs.seconds.kv_bytes), ar_durations, pace, runs.copy)


def _compiled(settings: Settings, costs: Costs, columns: Columns) -> Simulation:
    from . import compiled_executor  # numba is slow to import

    inputs = settings.schedule, columns, costs.seconds_as_arrays
    totals, ar_durations, pace, _ = compiled_executor.play(*inputs)
    return Simulation(
        settings, costs, totals, ar_durations.tolist(), pace, partial(compiled_executor.runs_of, *inputs)
    )
