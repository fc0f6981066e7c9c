"""A pair profile's latency tables, which were timed one request at a time, as costs for a batch."""

import numpy as np

from .steps import PassCost, StepCosts, pass_time
from .tables import Costs, LatencyTable

# A profile's passes may be too narrow to show arithmetic. On no current GPU do this many tokens come free.
_MOST_FREE_TOKENS = 400
_PAIRS_PER_TOKEN = 50_000  # attention pairs that take as long as a token's other arithmetic, typically


def profiled_costs(costs: Costs) -> StepCosts:
    target, draft = costs.target, costs.draft
    slowed, slower_draft = (np.mean(np.divide(table.side_by_side, table.alone)) for table in (target, draft))
    return StepCosts(
        target=_fitted(target)._replace(fixed=costs.handoff),
        draft=_fitted(draft),
        per_round=costs.rollback + 2 * costs.handoff,
        contention=1.0 if costs.take_turns else float(np.clip((1 - 1 / slowed) * slower_draft, 0, 1)),
        draft_rereads=False,
    )


def _fitted(table: LatencyTable) -> PassCost:
    from scipy.optimize import least_squares  # slow to import

    unit = table.alone[0][0]

    def cost(point: np.ndarray) -> PassCost:
        weights, per_token, knee, per_cached = point.tolist()
        return PassCost(
            unit * weights,
            unit * per_token,
            knee,
            per_cached=unit * per_cached / table.contexts[-1],
            per_pair=unit * per_token / _PAIRS_PER_TOKEN,
            padded=float(table.padded),
        )

    def misses(point: np.ndarray) -> np.ndarray:
        fitted = [
            [pass_time(cost(point), size, context, 0) for size in table.sizes] for context in table.contexts
        ]
        return np.log(np.divide(fitted, table.alone)).ravel()

    bounds = (0.01, 1 / _MOST_FREE_TOKENS, 1, 0), (2, 2, 10, np.inf)
    return cost(least_squares(misses, (1, 0.1, 2, 0.01), bounds=bounds).x)
