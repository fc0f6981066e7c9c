"""The serving simulator's results in closed form, for many runs at once.

The fit needs thousands of evaluations of thousands of runs. Each run is simulated once, with the constants
where the fit starts, and the closed form keeps its ratio to that. Errors are measured by simulation.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numba.np.unsafe.ndarray import to_fixed_tuple

from benchmarks.gpu_costs.estimates import estimate_of
from specbranch.analysis.estimate.resolved import Resolved
from specbranch.analysis.estimate.sources import Sources
from specbranch.sim.costs import roofline
from specbranch.sim.costs.constants import Constants, Fit
from specbranch.sim.costs.demand import Demand
from specbranch.sim.costs.placement import LOOK_UPS, held_slots
from specbranch.sim.costs.power import busy_shares
from specbranch.sim.costs.steps import PassCost, StepCosts
from specbranch.sim.serving.mean_step import MeanBatch, MeanRound, step_seconds
from specbranch.sim.serving.step_work import StepWork, empty_work
from specbranch.sim.support.jit import compiled

_FIELDS, _OTHER_FIELDS = len(PassCost._fields), len(StepCosts._fields) - 2
_REQUESTS_PER_PLACE = 10


class Loads(NamedTuple):
    """An array for each field, with an entry for each run."""

    batch: Any
    is_queued: Any  # the server holds fewer requests than were sent
    is_open: Any  # they came at a rate. Its batch is then the measured one, by Little's law
    input_tokens: Any
    output_tokens: Any
    step_tokens: Any
    gamma: Any
    gained: Any  # tokens a round
    verified_share: Any
    draft_width: Any
    at_once: Any
    looks_up: Any
    is_async: Any
    prefills_first: Any


class Runs(NamedTuple):
    target: Demand
    draft: Demand
    loads: Loads
    ratios: Any = 1.0  # of the simulator's `times` to the closed form's

    @classmethod
    def of(cls, rows: pd.DataFrame, start: Fit) -> tuple[Self, pd.Index]:
        """With the index of those that the product does not refuse."""
        sources, found = Sources(fit=start), {}
        for index, row in rows.iterrows():
            if estimate := estimate_of(row, sources):
                throughput, tpot, _, ttft, _ = estimate.results
                found[index] = (
                    described(row, estimate.resolved, start),
                    (tpot / 1000, ttft / 1000, 1 / throughput),
                )
        parts, times = zip(*found.values(), strict=True)
        runs, simulated = cls.of_parts(parts), np.array(times).T
        ratios = np.where(runs.loads.is_open, 1.0, simulated / runs.times(Constants()))
        return runs._replace(ratios=ratios), pd.Index(found)

    @classmethod
    def of_parts(cls, parts: Iterable[tuple[Demand, Demand, Loads]]) -> Self:
        target, draft, loads = (np.array(part, float).T for part in zip(*parts, strict=True))
        return cls(Demand(*target), Demand(*draft), Loads(*loads))

    def stepper(self, constants: Constants) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """Each run's seconds for a step with so many tokens of prompts, and so many other requests."""
        costs, work = self._costs(constants), empty_work(max(1, int(self.loads.gamma.max())))

        def step(prefilled: np.ndarray, decoding: np.ndarray) -> np.ndarray:
            seconds = np.empty(len(prefilled))
            _steps(work, costs, self.loads, prefilled, decoding, seconds)
            return seconds

        return step

    def times(self, constants: Constants) -> np.ndarray:
        """[3, runs]: mean TPOT, mean TTFT and 1 ÷ throughput, in seconds."""
        loads, batch, step = self.loads, self.loads.batch, self.stepper(constants)
        # The other requests' prompts arrive as a Poisson stream, and each fills one step or several.
        arrivals = (batch - 1) * loads.gained / loads.output_tokens
        prefill = np.maximum(arrivals * loads.input_tokens, 1e-9)
        chunks = np.ceil(loads.input_tokens / (loads.step_tokens - batch).clip(1))
        share = np.maximum(
            1 - np.exp(-np.maximum(arrivals, 1e-9)), np.minimum(arrivals * chunks * (chunks > 1), 1)
        )
        share = np.maximum(share, np.minimum(prefill / loads.step_tokens, 1))
        decoding, mixes = step(0 * batch, batch), 1 - loads.prefills_first
        added = step(np.minimum(prefill / share, loads.step_tokens), mixes * batch) - mixes * decoding
        # In the first wave a request sees half of the others' prompts, and in the last the batch runs dry.
        seen = 1 - (1 - loads.is_open) / _REQUESTS_PER_PLACE
        tpot = (decoding + seen * share * added) / loads.gained
        own = chunks * step(loads.input_tokens / chunks, mixes * (batch - 1))
        full = np.minimum(loads.step_tokens, batch * loads.input_tokens)
        burst = (1 - seen) * (batch - 1) * loads.input_tokens / 2 / full * step(full, 0 * batch)
        ttft = constants.front_end_seconds + (0.5 + loads.is_async) * decoding * (batch > 1) + own + burst
        return self.ratios * np.array([tpot, ttft, (ttft / loads.output_tokens + tpot) / batch])

    def busy_shares(self, constants: Constants, seconds: np.ndarray) -> np.ndarray:
        """[runs, 2]: of steps that take so long."""
        loads = self.loads
        table = _table(roofline.layers_cost(self.target, constants), len(seconds))
        tokens = loads.batch * (1 + loads.input_tokens / loads.output_tokens)
        cached = loads.batch * (loads.input_tokens + loads.output_tokens / 2)
        columns = zip(table.T.tolist(), seconds, tokens, cached, loads.batch, strict=True)
        return np.array([busy_shares(PassCost(*cost), *others) for cost, *others in columns])

    def _costs(self, constants: Constants) -> np.ndarray:
        """[fields, runs]: each run's `StepCosts`, flattened."""
        loads, count = self.loads, len(self.loads.batch)

        def table(costs: StepCosts) -> np.ndarray:
            target, draft, *others = costs._replace(
                drafts_at_once=loads.at_once,
                verified_share=loads.verified_share,
                draft_width=loads.draft_width,
            )
            return _table([*target, *draft, *others], count)

        plain = roofline.plain_costs(self.target, constants, loads.is_async)
        drafted, looked_up = (table(roofline.with_draft(plain, one, constants)) for one in (self.draft, None))
        return np.where(loads.gamma == 0, table(plain), np.where(loads.looks_up, looked_up, drafted))


def described(row: pd.Series, resolved: Resolved, start: Fit) -> tuple[Demand, Demand, Loads]:
    (server, speculation, workload, _), deployment = resolved.scenario, resolved.deployment
    fitting = deployment.kv_cache_tokens / held_slots(deployment.cache_shape, workload.mean_context)
    wanted = row["max_concurrency"]
    if workload.rate:  # a request also meets itself
        wanted = 1 + row["output_throughput"] * row["mean_tpot_ms"] / 1000
    batch = max(1.0, min(wanted, deployment.max_batch, fitting))
    loads = Loads(
        batch,
        batch < wanted,
        bool(workload.rate),
        workload.input_tokens,
        workload.output_tokens,
        deployment.max_step_tokens,
        resolved.gamma,
        row["acceptance_length"] if resolved.gamma else 1.0,
        deployment.costs.verified_share,
        deployment.costs.draft_width,
        deployment.costs.drafts_at_once,
        speculation.drafter in LOOK_UPS,
        deployment.async_scheduling,
        deployment.prefills_first,
    )
    target, draft = roofline.demands(
        resolved.scenario.placement, start.platform(resolved.gpu, server.fitted_engine)
    )
    return target, draft or target, loads


def _table(fields: Sequence[Any], count: int) -> np.ndarray:
    table = np.empty((len(fields), count))
    for row, values in zip(table, fields, strict=True):
        row[:] = values
    return table


@compiled
def _steps(work: StepWork, table: Any, loads: Loads, prefilled: Any, decoding: Any, seconds: Any) -> None:
    for run in range(len(seconds)):
        gamma, prompt = int(loads.gamma[run]), loads.input_tokens[run]
        target = PassCost(*to_fixed_tuple(table[:, run], _FIELDS))
        draft = PassCost(*to_fixed_tuple(table[_FIELDS:, run], _FIELDS))
        costs = StepCosts(target, draft, *to_fixed_tuple(table[2 * _FIELDS :, run], _OTHER_FIELDS))
        # The tokens are whole prompts, or else a chunk from the middle of one.
        chunk = min(max(1.0, prefilled[run]), prompt)
        context = prompt + loads.output_tokens[run] / 2
        batch = MeanBatch(decoding[run], context, prefilled[run] / chunk, chunk, (prompt - chunk) / 2)
        seconds[run] = step_seconds(work, costs, MeanRound(gamma, gamma, False, gamma > 0), batch)
