"""Take the sampling noise out of measured tables.

The search picks whichever width happened to be timed fastest, so noise in a table makes forecasts too high.
Each cell is therefore drawn towards a smooth curve, as far as its repeats say that noise explains the gap.
"""

from collections.abc import Sequence

import numpy as np

from .steps import PassCost, pass_time
from .tables import Costs, LatencyTable

_FEWEST_SWEEPS, _FEWEST_SIZES = 3, 7
_PARAMETERS = 5


def smoothed(costs: Costs, sweeps: Sequence[Costs]) -> Costs:
    """`costs` is the mean of `sweeps`."""
    tables = {name: [getattr(one, name) for one in sweeps] for name in ("target", "draft")}
    return costs.model_copy(update={name: _table(getattr(costs, name), own) for name, own in tables.items()})


def _table(table: LatencyTable, sweeps: Sequence[LatencyTable]) -> LatencyTable:
    if table.padded or len(sweeps) < _FEWEST_SWEEPS or len(table.sizes) < _FEWEST_SIZES:
        return table  # a padded pass's cost has real steps
    cells = {}
    for pace in ("alone", "side_by_side"):
        measured, repeats = np.log(getattr(table, pace)), np.log([getattr(one, pace) for one in sweeps])
        curve = _curve(table, measured)
        gap = np.square(measured - curve).sum() / (measured.size - _PARAMETERS)
        kept = max(0.0, 1 - _noise(repeats) / gap) if gap else 1.0
        cells[pace] = np.exp(curve + kept * (measured - curve)).round(9).tolist()
    return table.model_copy(update=cells)


def _noise(repeats: np.ndarray) -> float:
    """The variance of a cell's mean, from [sweep, context, size]. A row's cells share the machine's drift."""
    within_rows = repeats - repeats.mean(axis=2, keepdims=True)
    sweeps, _, sizes = repeats.shape
    return float(within_rows.var(axis=0, ddof=1).mean()) * sizes / (sizes - 1) / sweeps


def _curve(table: LatencyTable, measured: np.ndarray) -> np.ndarray:
    """The logarithms of a pass that waits for its weights or for arithmetic, and then attends."""
    from scipy.optimize import least_squares  # slow to import

    unit, longest = float(np.exp(measured[0, 0])), table.contexts[-1]

    def fitted(point: np.ndarray) -> np.ndarray:
        weights, per_token, knee, per_cached, per_pair = point.tolist()
        cost = PassCost(
            weights, per_token, knee, per_cached=per_cached / longest, per_pair=per_pair / longest
        )
        times = [
            [pass_time(cost, size, at, (size - 1) * at) for size in table.sizes] for at in table.contexts
        ]
        return np.log(unit * np.array(times))

    bounds = (0.01, 1e-4, 1, 0, 0), (3, 3, 12, np.inf, np.inf)
    start = 1, 0.1, 3, 0.05, 0.01
    return fitted(least_squares(lambda point: (fitted(point) - measured).ravel(), start, bounds=bounds).x)
