"""A row of a benchmark table, resolved. If it repeats a measured run, no model knows better than that run."""

from functools import lru_cache

import numpy as np

from ..evidence.logged_cache import cache_tokens
from ..readers.names import same_model
from ..readers.statistics import CACHE_SIZES, BenchmarkRun
from ..scenario.rows import scenario_of_run
from ..scenario.scenario import Scenario
from ..scenario.simulation import Results, requests_of
from .resolved import Resolved
from .resolving import resolve
from .server import agreed
from .sources import Sources


def resolve_row(
    row: BenchmarkRun, sources: Sources, gpu: str | None = None, seed: int = 0, length: float | None = None
) -> Resolved:
    """`gpu` serves a row that names none, and `length` is its own tokens a round."""
    run = sources.files.completed(row)
    if run.k and not run.method:
        alike = [one for one in sources.runs_of(run.target) if one.k and same_model(one.draft, run.draft)]
        run = run.model_copy(update={"method": agreed(alike, "method")})
    # A log's cache is left to `resolve`: it has another unit, and may be that of another GPU.
    scenario = scenario_of_run(run).changed(
        **row.model_dump(include=set(CACHE_SIZES)), stated_length=(run.k, length) if length else None
    )
    return resolve(scenario.filled(gpu=gpu)._replace(seed=seed), sources)


def measurement_of(row: Resolved, sources: Sources) -> Results | None:
    if row.trace or not row.calibration:
        return None
    wanted, task = _essence(row), row.scenario.workload.task
    repeated = [
        [getattr(run, name) for name in Results._fields]
        for run in row.calibration.runs
        if (run.max_concurrency, run.request_rate) == (wanted.workload.max_concurrency, wanted.workload.rate)
        and task in (None, run.dataset)
        and _essence_of_run(run, sources, row.scenario.server.gpu) == wanted
    ]
    return Results(*np.mean(repeated, axis=0).tolist()) if repeated and all(map(all, repeated)) else None


@lru_cache(maxsize=256)
def _essence_of_run(run: BenchmarkRun, sources: Sources, gpu: str | None) -> Scenario:
    tokens = cache_tokens(run, run.target)
    return _essence(resolve(scenario_of_run(run).changed(kv_cache_tokens=tokens, gpu=gpu), sources))


def _essence(resolved: Resolved) -> Scenario:
    """Without what two descriptions of one run may differ in."""
    scenario, calibration = resolved.scenario._replace(seed=0), resolved.calibration
    draft = calibration.key_of(scenario.speculation) if calibration and scenario.speculation.drafter else None
    names: dict[str, object] = dict.fromkeys(
        ("target", "drafter", "task", "stated_length", "has_totals", "length_spread")
    )
    if resolved.prefill:
        pool = resolved.prefill.scenario.server
        names |= {f"prefill_{name}": getattr(pool, name) for name in ("tp", "ep", "dp_attention")}
        names["prefill_replicas"] = pool.decode_replicas
    return scenario.changed(**names, draft=draft, requests=requests_of(scenario.workload))
