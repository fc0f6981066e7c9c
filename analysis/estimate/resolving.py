"""`resolve`: the one place that fills a scenario's defaults and chooses among its evidence."""

from typing import Any

from ...sim.acceptance.recorded import UNLIMITED
from ...sim.costs.gpus import Gpu
from ...sim.costs.model_catalog import short_name
from ...sim.costs.models.architecture import Architecture
from ...sim.costs.placement import tokens_in
from ...sim.serving import Traffic
from ...sim.serving.admission import BLOCK_TOKENS
from ...sim.support.errors import InputError
from ...sim.support.notes import Note, remark, warning
from ..evidence.logged_cache import unused_caches
from ..evidence.priors import cpu_costs
from ..scenario.catalogs import find_gpu, full_name
from ..scenario.engines import GPU_COUNTS, splits, with_defaults
from ..scenario.scenario import Scenario
from ..scenario.simulation import UNLIMITED_CACHE
from .acceptance import acceptance_of
from .checks import DoesNotFitError, require_startable, require_suited
from .costs import CostEstimate, by_calibration, by_profile, by_roofline
from .resolved import Resolved
from .server import as_in_files
from .sources import Sources
from .workload import with_workload

UNNAMED_PRICE = 1.0
_FULLEST = 0.98  # of a GPU's memory, for a model that the usual share cannot hold
_LEAST_CACHE = 4096  # tokens, with fewer of which nobody would serve
_CACHE_DOUBT = 1.25  # a cache that is given may be this many times the estimate


def resolve(scenario: Scenario, sources: Sources) -> Resolved:
    """Costs are as timed, or else profiled, or else calibrated on runs, or else fitted to public runs."""
    if sources.timed:
        return _complete(with_defaults(scenario, None), CostEstimate("profile", sources.timed))
    notes: list[Note] = []
    server = scenario.server
    name = server.gpu and (find_gpu(server.gpu, sources.gpus) or server.gpu)
    scenario = scenario.changed(target=server.target and full_name(server.target, notes), gpu=name)
    is_measured = sources.measured_gpus is None or name in sources.measured_gpus
    profile = sources.profile if is_measured else None
    calibration = sources.calibrations.nearest(scenario.server) if is_measured else None
    key = calibration.key_of(scenario.speculation) if calibration and scenario.speculation.drafter else None
    gpu = sources.gpus.get(name or "") or (calibration.gpu if calibration else None)
    scenario = as_in_files(scenario, sources, calibration, key)
    scenario, trace = with_workload(scenario, sources, notes, calibration, key)
    target, speculation = scenario.server.target or "", scenario.speculation
    require_suited(speculation)

    by_public_runs = gpu and target and not (profile or calibration)
    model = sources.architecture(target, not by_public_runs)
    same_vocabulary = scenario.workload.is_benchmark or require_startable(
        scenario, model, sources, not by_public_runs, notes
    )
    if profile:  # of our own engine, which has no async scheduling
        scenario = with_defaults(scenario.filled(async_scheduling=False), gpu)
        costs = by_profile(scenario, profile, gpu)
    elif calibration:
        scenario = with_defaults(scenario, gpu)
        costs = by_calibration(scenario, calibration, key, gpu)
    elif gpu and target:
        scenario, costs = _by_public_runs(scenario, sources, gpu, model, trace, notes)
    elif scenario.server.is_own and not scenario.workload.is_benchmark:  # good only for choosing what to time
        scenario = with_defaults(scenario, None)
        costs = CostEstimate("roofline", cpu_costs(scenario))
    else:
        raise InputError(
            f"No measured run has the target {target or '(none named)'} on this GPU. Measure it, "
            f"or for an estimate name the target and one of the GPUs {', '.join(sources.gpus)}."
        )

    if server.async_scheduling and not scenario.server.async_scheduling:
        text = "Async scheduling stays off with n-gram look-up in vLLM, and in our own engine."
        notes.append(warning("no_async_scheduling", text))

    accepted, caveats = acceptance_of(scenario, sources, calibration, key, notes)
    costs = costs._replace(caveats=(*costs.caveats, *caveats))
    if not scenario.server.kv_cache_tokens:
        notes += unused_caches(sources.setups_of(target), target)
    for one in model.simplifications if model else ():
        notes.append(warning("model_simplified", f"For {short_name(target)}, {one}."))
    return _complete(
        scenario.filled(price_per_gpu_hour=gpu.price if gpu else UNNAMED_PRICE),
        costs,
        gpu=gpu,
        watts=_watts(gpu, sources, is_profiled=bool(profile)),
        calibration=calibration,
        known_acceptance=accepted,
        trace=trace,
        context_limit=model.context_limit if model else UNLIMITED,
        same_vocabulary=same_vocabulary,
        notes=tuple(notes),
    )


def _complete(scenario: Scenario, costs: CostEstimate, **chosen: Any) -> Resolved:
    """A cache that is given replaces the estimate."""
    server, told = scenario.server, scenario.server.kv_cache_tokens
    if server.kv_cache_gib:
        if not scenario.alone.is_at_hand:
            raise InputError("kv_cache_gib needs the target's config.json. Or else give kv_cache_tokens.")
        told = tokens_in((scenario if scenario.is_at_hand else scenario.alone).placement, server.kv_cache_gib)
    is_trusted = told and scenario.workload.is_benchmark
    if (told or costs.cache.tokens) < BLOCK_TOKENS or not (costs.cache.tokens or is_trusted):
        raise DoesNotFitError(
            f"The weights do not fit on {server.tp} of these GPUs, "
            f"in {server.memory_utilization:.0%} of their memory."
        )
    if told:
        costs = costs._replace(cache=costs.cache._replace(tokens=told, sure_tokens=told))
    elif costs.cache.tokens == UNLIMITED_CACHE:
        caveat = warning("no_cache_size", "nothing gives the KV cache's size, so it never fills")
        costs = costs._replace(caveats=(*costs.caveats, caveat))
    return Resolved(scenario.changed(kv_cache_tokens=costs.cache.tokens, kv_cache_gib=None), costs, **chosen)


def _by_public_runs(
    scenario: Scenario,
    sources: Sources,
    gpu: Gpu,
    model: Architecture | None,
    trace: Traffic | None,
    notes: list[Note],
) -> tuple[Scenario, CostEstimate]:
    """On the GPUs that are given, or else the fewest that hold it and its requests."""
    server, speculation = scenario.server, scenario.speculation
    if speculation.drafter and not speculation.draft:
        raise InputError(
            "Name the row's draft, or give a drafter such as mtp, eagle3 or ngram as its method."
        )
    platform, logs = sources.fit.platform(gpu, server.fitted_engine), sources.logs_of(server.target)
    context_limit = model.context_limit if model else UNLIMITED
    even = [tp for tp in GPU_COUNTS if tp % (server.ep or 1) == 0 and tp <= gpu.max_tp and splits(model, tp)]
    for tp in [server.tp] if server.tp else even or [server.ep or 1]:
        scenario = with_defaults(scenario.changed(tp=tp), gpu)
        costs = by_roofline(scenario, platform, logs, notes)
        tried = Resolved(scenario.alone, costs, trace=trace, context_limit=context_limit)
        if costs.cache.tokens >= _LEAST_CACHE and (server.tp or tried.holds_requests):
            break
    if not server.tp and tp > 1:
        text = f"{short_name(server.target or '')} is put on {tp} × {server.gpu}, the fewest that hold it."
        notes.append(remark("fewest_gpus", text))
    is_too_large = (server.kv_cache_tokens or 0) > _CACHE_DOUBT * costs.cache.tokens
    if is_too_large and not scenario.workload.is_benchmark:
        text = f"the given KV cache is larger than the {costs.cache.tokens:,} tokens that should fit"
        costs = costs._replace(caveats=(*costs.caveats, warning("cache_too_large", text)))
    is_told = server.kv_cache_tokens or server.kv_cache_gib or server.memory_utilization
    if costs.cache.tokens < _LEAST_CACHE and not is_told:
        scenario = scenario.changed(memory_utilization=_FULLEST)
        costs = by_roofline(scenario, platform, [], notes)
        text = f"it fits only if the server may use {_FULLEST:.0%} of each GPU's memory"
        costs = costs._replace(caveats=(*costs.caveats, warning("full_memory", text)))
    return scenario, costs


def _watts(gpu: Gpu | None, sources: Sources, is_profiled: bool) -> dict[str, Any]:
    if is_profiled and sources.profile and (footprint := sources.profile.costs.target_footprint):
        return {"busy_watts": footprint.busy_watts, "idle_watts": footprint.idle_watts}
    if gpu is None:
        return {}
    power = None if is_profiled else sources.fit.platform(gpu).power
    return {"busy_watts": gpu.watts, "idle_watts": gpu.idle_watts, "power": power}
