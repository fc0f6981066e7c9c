"""A replica's costs and memory, from the best source that there is, with how far that source reaches."""

from collections.abc import Sequence
from math import ceil
from typing import Literal, NamedTuple

from ...sim.costs import roofline
from ...sim.costs.constants import Platform, shipped_fit
from ...sim.costs.gpus import Gpu
from ...sim.costs.model_catalog import catalogued_config
from ...sim.costs.placement import CacheShape, memory, memory_for
from ...sim.costs.profiled_steps import profiled_costs
from ...sim.profiles.profile import PairProfile
from ...sim.serving import ServingMetrics, StepCosts
from ...sim.serving.traffic import MAX_REQUESTS
from ..readers.names import same_model
from ..readers.statistics import BenchmarkRun, ServerSetup
from . import own_engine
from .benchmarking import UNLIMITED_CACHE
from .calibration import Calibration, draft_key
from .intervals import Basis
from .logged_cache import cache_tokens, served_replica
from .replica import Replica

# "scaled" is the roofline, corrected as another set-up that was measured corrects it.
CostSource = Literal["roofline", "calibration", "scaled", "profile"]
# A benchmark's mean context says little about a workload with this many times as much, or as little.
_CONTEXT_REACH = 2.0
# What a server takes for activations and graphs is known to about this much, on each GPU.
_MEMORY_DOUBT_GIB = 1.0
# A log names no GPU. One whose cache implies under this share of a GPU's memory is from a smaller GPU.
_SAME_MEMORY = 0.88
NO_MEMORY = "nothing gives the KV cache's size, so it never fills"
ESTIMATED = "costs are fitted to public runs, and no run of yours backs them"


class Reach(NamedTuple):
    """The most that was measured, and the least."""

    batch: float = float("inf")
    step_tokens: float = float("inf")
    context: float = float("inf")
    gamma: float = float("inf")
    least_batch: float = 0.0
    least_gamma: float = 0.0

    def exceeded_by(self, batch: int, step_tokens: int, context: float, gamma: int) -> list[str]:
        asked = (
            ("a batch of {:,.0f} requests", batch, self.least_batch, self.batch),
            ("a step of {:,.0f} tokens", step_tokens, 0, self.step_tokens),
            ("a mean context of {:,.0f} tokens", context, 0, self.context),
            ("γ = {:,.0f}", gamma, self.least_gamma, self.gamma),
        )
        return [
            f"{what.format(value)}, where the measurements support "
            + (f"{most:,.0f}" if value > most else f"no fewer than {least:,.0f}")
            for what, value, least, most in asked
            if not least <= value <= most
        ]

    def exceeded_in(self, metrics: ServingMetrics, context: float, gamma: int) -> list[str]:
        return self.exceeded_by(metrics.peak_batch, metrics.peak_step_tokens, context, gamma)


class Cache(NamedTuple):
    tokens: int
    sure_tokens: int  # that the server will have, even if an estimate is too high
    lane_share: float = 1.0
    weight_gib: float | None = None
    shape: CacheShape = CacheShape()


class Priced(NamedTuple):
    source: CostSource
    costs: StepCosts
    cache: Cache
    reach: Reach
    extrapolations: tuple[str, ...]  # that hold at any load
    basis: Basis  # of its interval


_NO_CACHE = Cache(UNLIMITED_CACHE, UNLIMITED_CACHE)


def by_roofline(
    replica: Replica, platform: Platform, utilization: float, logs: Sequence[ServerSetup] = ()
) -> Priced:
    """The caches in `logs` correct the estimate of memory, where they show less of it."""
    usable = utilization * platform.gpu.memory_gib
    alike = [one for one in logs if _SAME_MEMORY * usable <= (implied_gib(replica, one) or 0) <= usable]
    cache = _measured_cache(replica, bool(replica.draft), alike) or _estimated_cache(replica, usable)
    caveats = [ESTIMATED] + ["no public run is on this kind of GPU"] * (not platform.is_fitted)
    costs = roofline.step_costs(replica.placement, platform, replica.is_async)
    basis: Basis = "speculation"  # the widest
    if replica.is_own:
        costs = own_engine.as_own(costs)
        caveats.append(own_engine.untimed_caveat())
    elif platform.is_fitted and not replica.draft:
        config = catalogued_config(replica.target)
        basis = (
            "known model"
            if config and config in map(catalogued_config, shipped_fit().models)
            else "new model"
        )
    return Priced("roofline", costs, cache, Reach(), tuple(caveats), basis)


def by_guess(replica: Replica) -> Priced:
    """For our engine on a CPU that nothing has timed. It is good only for choosing what to time."""
    costs = own_engine.cpu_costs(replica, bool(replica.draft))
    return Priced("roofline", costs, _NO_CACHE, Reach(), (NO_MEMORY,), "speculation")


def by_profile(profile: PairProfile, replica: Replica, gpu: Gpu | None, utilization: float) -> Priced:
    table = profile.costs.target
    reach = Reach(batch=1, step_tokens=table.sizes[-1], context=table.contexts[-1])
    cache = _estimated_cache(replica, utilization * gpu.memory_gib) if gpu else _NO_CACHE
    return Priced(
        "profile", profiled_costs(profile.costs), cache, reach, () if gpu else (NO_MEMORY,), "speculation"
    )


def measured_draft(calibration: Calibration, draft: str | None) -> str | None:
    """The `draft_key` of this draft among the calibration's runs, if it is there."""
    keys = {draft_key(run): run.draft for run in calibration.runs if run.k}
    fitting = [key for key, name in keys.items() if same_model(name, draft)]
    return next((key for key in fitting if keys[key]), fitting[0] if fitting else None)


def by_calibration(
    calibration: Calibration, replica: Replica, key: str | None, gpu: Gpu | None, utilization: float
) -> Priced:
    """`key` is the draft's `measured_draft`. What was not measured follows from the roofline's ratios."""
    runs, speculates = calibration.runs, bool(key is not None or replica.draft)
    alike = [run for run in runs if (draft_key(run) == key if run.k else not speculates)]
    caveats = []
    if not alike:
        caveats.append(f"no run measured {'this draft' if speculates else 'the target without speculation'}")
    measured = [calibration.replica_of(run, replica) for run in alike or runs]
    for name in ("tp", "draft_gpus", "ep", "engine", "quantization", "kv_dtype"):
        values = [getattr(one, name) for one in measured]
        if getattr(replica, name) not in values:
            caveats.append(f"the runs had {name} = {'as in the config' if values[0] is None else values[0]}")
    spreads = {run.other_parallelism for run in runs if run.other_parallelism}
    caveats += [f"the runs had {spread}" for spread in sorted(spreads)]

    if not (cache := _measured_cache(replica, speculates, [*alike, *sorted(runs, key=lambda run: run.k)])):
        is_known = gpu and replica.is_at_hand
        cache = _estimated_cache(replica, utilization * gpu.memory_gib) if gpu and is_known else _NO_CACHE
    batches = [batch_of(run, run.output_throughput, run.mean_tpot_ms) for run in alike or runs]
    gammas: list[float] = [run.k for run in alike] or [0, float("inf")]
    reach = Reach(
        batch=max(batches),
        context=_CONTEXT_REACH * max(map(mean_context, runs)),
        gamma=max(gammas),
        least_batch=min(batches),
        # One γ cannot tell the draft's time from the target's.
        least_gamma=min(gammas) if len({run.k for run in runs}) == 1 else 0,
    )
    source: CostSource = "scaled" if caveats else "calibration"
    costs = calibration.costs(replica, key)
    basis: Basis = "speculation" if caveats else "one run" if len(runs) < 3 else "three runs"
    return Priced(source, costs, cache, reach, (*caveats, *[NO_MEMORY] * (cache == _NO_CACHE)), basis)


def batch_of(run: BenchmarkRun, output_throughput: float | None, mean_tpot_ms: float | None) -> int:
    """About the largest batch of a run. By Little's law, its mean batch is the product of these results."""
    most = min(run.max_concurrency or MAX_REQUESTS, run.requests or 1)
    if not (run.request_rate and output_throughput and mean_tpot_ms):
        return most
    mean = output_throughput * mean_tpot_ms / 1000
    return min(most, ceil(2 * mean + 2))


def mean_context(run: BenchmarkRun) -> float:
    return ((run.total_input_tokens or 0) + (run.total_output_tokens or 0) / 2) / (run.requests or 1)


def _measured_cache(replica: Replica, speculates: bool, setups: Sequence[ServerSetup]) -> Cache | None:
    """That of this very replica. Or else another's tells how much of a GPU's memory a server really has."""
    for one in setups:
        same_draft = same_model(one.draft, replica.draft) and one.has_drafter == speculates
        theirs = one.tp or replica.tp, getattr(one, "draft_gpus", None) or 0, one.quantization, one.kv_dtype
        ours = replica.tp, replica.draft_gpus, replica.quantization, replica.kv_dtype
        if same_draft and theirs == ours and (tokens := cache_tokens(one, replica.target, replica.tp)):
            sizes = _estimated_cache(replica, 1.0) if replica.is_at_hand else _NO_CACHE
            return sizes._replace(tokens=tokens, sure_tokens=tokens)
    gib = next(filter(None, (implied_gib(replica, one) for one in setups)), None)
    return _estimated_cache(replica, gib) if gib and replica.is_at_hand else None


def implied_gib(wanted: Replica, setup: ServerSetup) -> float | None:
    replica = served_replica(setup, wanted.target)
    is_whole = setup.tp and setup.has_drafter == bool(replica.draft) and not replica.draft_gpus
    if not (is_whole and (tokens := cache_tokens(setup, wanted.target)) and replica.is_at_hand):
        return None
    return memory_for(replica.placement, tokens)


def _estimated_cache(replica: Replica, usable_gib: float) -> Cache:
    likely, least = (memory(replica.placement, gib) for gib in (usable_gib, usable_gib - _MEMORY_DOUBT_GIB))
    return Cache(likely.kv_cache_tokens, least.kv_cache_tokens, *likely[1:])
