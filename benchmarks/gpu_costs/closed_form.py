"""The serving simulator's mean TPOT and TTFT under a closed loop, in closed form and for many runs at once.

The fit needs thousands of evaluations of thousands of runs. Errors are measured with the simulator itself.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numba.np.unsafe.ndarray import to_fixed_tuple

from benchmarks.gpu_costs.runs import run_of
from specbranch.analysis.readers.statistics import Observed
from specbranch.analysis.scenario.catalogs import load_gpus
from specbranch.analysis.scenario.engines import with_defaults
from specbranch.analysis.scenario.rows import scenario_of_run
from specbranch.analysis.scenario.simulation import match_share
from specbranch.sim.costs import roofline
from specbranch.sim.costs.constants import Constants
from specbranch.sim.costs.placement import DEFAULT_MEMORY_UTILIZATION, held_slots, memory
from specbranch.sim.costs.power import busy_shares
from specbranch.sim.costs.roofline import Demand, Matrices
from specbranch.sim.costs.steps import PassCost, StepCosts
from specbranch.sim.serving import PositionAcceptance
from specbranch.sim.serving.mean_step import MeanBatch, MeanRound, step_seconds
from specbranch.sim.serving.step_work import StepWork, empty_work
from specbranch.sim.support.jit import compiled

_FIELDS, _OTHER_FIELDS = len(PassCost._fields), len(StepCosts._fields) - 2
_REQUESTS_PER_PLACE = 10


class Loads(NamedTuple):
    """An array for each field, with an entry for each run."""

    batch: Any
    is_queued: Any  # the cache holds fewer requests than were sent
    input_tokens: Any
    output_tokens: Any
    step_tokens: Any
    gamma: Any
    gained: Any  # tokens a round
    width: Any
    draft_width: Any
    at_once: Any
    looks_up: Any
    is_async: Any


class Runs(NamedTuple):
    target: Demand
    draft: Demand
    loads: Loads

    @classmethod
    def of(cls, rows: pd.DataFrame) -> Self:
        gpus = load_gpus()
        targets, drafts, loads = zip(*(_described(row, gpus) for _, row in rows.iterrows()), strict=True)
        return cls(_stacked(targets), _stacked(drafts), Loads(*np.array(loads, float).T))

    def times(self, constants: Constants) -> tuple[np.ndarray, np.ndarray]:
        """Mean TPOT and TTFT, in seconds."""
        loads = self.loads
        batch, costs, work = loads.batch, self._costs(constants), empty_work(max(1, int(loads.gamma.max())))

        def step(prefilled: np.ndarray, decoding: np.ndarray) -> np.ndarray:
            seconds = np.empty(len(batch))
            _steps(work, costs, loads, prefilled, decoding, seconds)
            return seconds

        # The other requests' prompts arrive as a Poisson stream, and each fills one step or several.
        arrivals = (batch - 1) * loads.gained / loads.output_tokens
        prefill = np.maximum(arrivals * loads.input_tokens, 1e-9)
        chunks = np.ceil(loads.input_tokens / (loads.step_tokens - batch).clip(1))
        share = np.maximum(
            1 - np.exp(-np.maximum(arrivals, 1e-9)), np.minimum(arrivals * chunks * (chunks > 1), 1)
        )
        share = np.maximum(share, np.minimum(prefill / loads.step_tokens, 1))
        decoding = step(0 * batch, batch)
        mixed = step(np.minimum(prefill / share, loads.step_tokens), batch)
        # In the first wave a request sees half of the others' prompts, and in the last the batch runs dry.
        seen = 1 - 1 / _REQUESTS_PER_PLACE
        tpot = (decoding + seen * share * (mixed - decoding)) / loads.gained
        own = chunks * step(loads.input_tokens / chunks, batch - 1)
        full = np.minimum(loads.step_tokens, batch * loads.input_tokens)
        burst = batch * loads.input_tokens / 2 / full * step(full, 0 * batch)
        return tpot, constants.front_end_seconds + 1.5 * decoding + own + burst / _REQUESTS_PER_PLACE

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
                verified_share=(loads.width - 1) / loads.gamma.clip(1),
                draft_width=loads.draft_width,
            )
            return _table([*target, *draft, *others], count)

        plain = roofline.plain_costs(self.target, constants, loads.is_async)
        drafted, looked_up = (table(roofline.with_draft(plain, one, constants)) for one in (self.draft, None))
        return np.where(loads.gamma == 0, table(plain), np.where(loads.looks_up, looked_up, drafted))


def _described(row: pd.Series, gpus: dict[str, Any]) -> tuple[Demand, Demand, Loads]:
    run, gpu = run_of(row), gpus[row["gpu"]]
    scenario = with_defaults(scenario_of_run(run), gpu)
    server, drafter, placement = scenario.server, scenario.speculation.drafter, scenario.placement
    room = memory(placement, DEFAULT_MEMORY_UTILIZATION * gpu.memory_gib)
    context = row["input_tokens"] + row["output_tokens"] / 2
    fitting = max(1.0, room.kv_cache_tokens / held_slots(room.shape, context))
    batch = min(row["max_concurrency"], server.max_batch, fitting)
    gained, width = row["acceptance_length"] if run.k else 1.0, run.verified_tokens or run.k + 1.0
    if drafter == "ngram":
        rates = Observed.of(run.k, gained, 1.0, (), None).rates
        width = 1 + run.k * match_share(PositionAcceptance.of_rates([rates]))
    loads = Loads(
        batch,
        batch < row["max_concurrency"],
        row["input_tokens"],
        row["output_tokens"],
        server.max_step_tokens,
        run.k,
        gained,
        width if run.k else 1.0,
        run.tree_topk or 1,
        drafter in ("dflash", "ngram"),
        drafter == "ngram",
        server.async_scheduling,
    )
    target, draft = roofline.demands(placement, gpu)
    return target, draft or target, loads


def _stacked(demands: Any) -> Demand:
    columns = [np.array(column, float).T for column in zip(*demands, strict=True)]
    return Demand(*(Matrices(*column) if column.ndim > 1 else column for column in columns))


def _table(fields: Sequence[Any], count: int) -> np.ndarray:
    table = np.empty((len(fields), count))
    for row, values in zip(table, fields, strict=True):
        row[:] = values
    return table


@compiled
def _steps(work: StepWork, table: Any, loads: Loads, prefilled: Any, decoding: Any, seconds: Any) -> None:
    """Write each run's `seconds` for a step with so many tokens of prompts, and so many other requests."""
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
