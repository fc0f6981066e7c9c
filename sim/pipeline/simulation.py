"""Simulate a method, with acceptance from α or from traces, on either executor."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING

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
from .cost_arrays import CostArrays
from .replay import replay
from .simpy_executor import Pipeline

if TYPE_CHECKING:
    from .counting import RoundCounts

EXECUTORS = ("simpy", "compiled")
DEFAULT_TOKENS = 20_000
_STDERR_BATCHES = 40


@dataclass(frozen=True)
class Simulation:
    settings: Settings
    costs: Costs
    totals: Totals
    ar_durations: list[float]  # what `ar` takes for each run's tokens
    # The tokens that each round committed, and the time that it took.
    pace: Callable[[], tuple[np.ndarray, np.ndarray]] = field(compare=False, repr=False)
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
    return execute_each([settings], [CostArrays.of(costs)], request_set, executor)[0]


def execute_each(
    chosen: Sequence[Settings],
    costs: Sequence[CostArrays],
    request_set: RequestSet,
    executor: str = "compiled",
) -> list[Simulation]:
    """Each of `chosen` at its own costs. The compiled executor plays equal settings only once."""
    require_executor(executor)
    pairs = zip(chosen, costs, strict=True)
    if executor == "simpy":
        return [_on_simpy(settings, one.costs, request_set.of(settings)) for settings, one in pairs]
    # A report's results are settings too, and cannot be hashed.
    keys = [(one.method, one.hrad, frozenset(one.keywords.items())) for one in chosen]
    plays = {
        key: counts_of(one, request_set, costs) for key, one in dict(zip(keys, chosen, strict=True)).items()
    }
    return [_priced(settings, plays[key], one) for key, (settings, one) in zip(keys, pairs, strict=True)]


def counts_of(settings: Settings, request_set: RequestSet, costs: Sequence[CostArrays]) -> "RoundCounts":
    """The rounds of these settings, in shapes that are fine enough for any of these costs."""
    from .counting import count_rounds  # numba is slow to import

    return count_rounds(settings.schedule, request_set.of(settings), any(one.by_context for one in costs))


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
    rounds = simulation.totals.rounds
    if simulation.settings.method == "ar" or rounds < 2:
        return 0.0
    batches = min(_STDERR_BATCHES, rounds)
    starts = np.arange(0, batches * rounds, rounds) // batches
    tokens, durations = (np.add.reduceat(one, starts) for one in simulation.pace())
    totals = simulation.totals
    residuals = tokens - durations * (totals.tokens / totals.duration)  # whose mean is 0
    return simulation.speedup * math.sqrt(residuals @ residuals * batches / (batches - 1)) / totals.tokens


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
    totals = totals_of(runs, costs.seconds.kv_bytes)
    return Simulation(settings, costs, totals, ar_durations, partial(_pace_of_runs, runs), runs.copy)


def _pace_of_runs(runs: Sequence[Run]) -> tuple[np.ndarray, np.ndarray]:
    pace = np.array([(one.outcome.committed, one.times.whole.duration) for run in runs for one in run.rounds])
    return pace[:, 0], pace[:, 1]


def _priced(settings: Settings, counts: "RoundCounts", costs: CostArrays) -> Simulation:
    from .compiled_executor import price

    totals, ar_durations, durations = price(counts, costs)
    pace = partial(_pace_of_shapes, counts.committed, counts.order, durations)
    runs = partial(_runs, settings, counts.columns, costs)
    return Simulation(settings, costs.costs, totals, ar_durations.tolist(), pace, runs)


def _pace_of_shapes(
    committed: np.ndarray, order: np.ndarray, durations: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    return committed, durations[order]


def _runs(settings: Settings, columns: Columns, costs: CostArrays) -> list[Run]:
    from .compiled_executor import runs_of

    if obstacle(settings.schedule):
        return _on_simpy(settings, costs.costs, columns).runs
    return runs_of(settings.schedule, columns, costs.costs.seconds_as_arrays)
