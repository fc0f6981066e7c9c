"""Curves and short runs at unit costs, quick enough to follow a page's controls."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from ...sim.acceptance.alpha_model import AlphaModel
from ...sim.acceptance.request_set import RequestSet
from ...sim.costs.tables import Costs
from ...sim.methods.settings import Settings
from ...sim.pipeline.simulation import execute
from ...sim.records.rounds import Run

TIMELINE_TOKENS = 48
_TOKENS = 3000
_ALPHAS = np.linspace(0, 1, 21).tolist()


def short_runs(chosen: Sequence[Settings], costs: Costs, alpha: float) -> dict[str, Run]:
    """The same few tokens under each of these settings, so that the shortest timeline is the fastest."""
    request_set, runs = RequestSet(AlphaModel(alpha=alpha), 4 * TIMELINE_TOKENS, 0), {}
    for settings in chosen:
        run = execute(settings, costs, request_set, "simpy").runs[0]
        written = accumulate(one.outcome.committed for one in run.rounds)
        last = next(count for count, tokens in enumerate(written, 1) if tokens >= TIMELINE_TOKENS)
        runs[settings.plain_name] = run._replace(rounds=run.rounds[:last])
    return dict(sorted(runs.items(), key=lambda named: named[1].duration))


def speedups_by_alpha(chosen: Sequence[Settings], costs: Costs) -> dict[str, dict[float, float]]:
    """By method, but for `ar`."""
    request_sets = {alpha: RequestSet(AlphaModel(alpha=alpha), _TOKENS, 0) for alpha in _ALPHAS}
    return {
        settings.method: {alpha: execute(settings, costs, one).speedup for alpha, one in request_sets.items()}
        for settings in chosen
        if settings.method != "ar"
    }
