"""`resolve`: the one place that fills a scenario's defaults and chooses among its evidence."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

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
from ..evidence.trees import is_fitted
from ..scenario.catalogs import find_gpu, full_name, gpu_choices
from ..scenario.drafters import draft_label
from ..scenario.engines import gpu_obstacle, obstacle, require_ranks, with_defaults
from ..scenario.scenario import Scenario, ServerConfig
from ..scenario.simulation import UNLIMITED_CACHE, longest_request
from .acceptance import acceptance_of
from .checks import (
    DoesNotFitError,
    UnsupportedGpuError,
    rank_gpus,
    require_even,
    require_startable,
    require_suited,
)
from .context import Context, longest_measured, mean_request
from .costs import CostEstimate, by_calibration, by_profile, by_roofline
from .fitting import LEAST_CACHE, Misfit, counts_in_a_node
from .resolved import Resolved
from .server import as_in_files
from .sources import Sources
from .workload import with_workload

UNNAMED_PRICE = 1.0
FULLEST = 0.98  # of a GPU's memory, for a model that the usual share cannot hold
_CACHE_DOUBT = 1.25  # a cache that is given may be this many times the estimate


def resolve(scenario: Scenario, sources: Sources) -> Resolved:
    """With separate prefill servers, it is the pool that decodes, and has the other as its `prefill`."""
    scenario, prefill = scenario.pools
    found = _resolve_pool(scenario, sources)
    if prefill is None:
        return found
    layout = {} if prefill.server.tp else found.scenario.server.model_dump(include={"tp", "ep"})
    try:
        return replace(found, prefill=_resolve_pool(prefill.changed(**layout), sources))
    except InputError as error:
        raise type(error)(f"In the prefill pool: {error}") from None


def _resolve_pool(scenario: Scenario, sources: Sources) -> Resolved:
    """Costs are as timed, or else profiled, or else calibrated on runs, or else fitted to public runs."""
    if sources.timed:
        return _complete(with_defaults(scenario, None), CostEstimate("profile", sources.timed), sources)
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
    target, speculation = scenario.server.target or "", scenario.speculation
    require_suited(speculation, scenario.workload.is_benchmark)

    by_public_runs = gpu and target and not (profile or calibration)
    model = sources.architecture(target, not by_public_runs)
    context = Context.of(scenario.server, model, sources)
    require_ranks(scenario)
    scenario, trace = with_workload(scenario, sources, context, notes, calibration, key)
    scenario = _with_router(scenario, trace, notes)
    same_vocabulary = scenario.workload.is_benchmark or require_startable(
        scenario, model, sources, not by_public_runs, notes
    )
    if profile:  # of our own engine, which has no async scheduling
        scenario = with_defaults(scenario.filled(async_scheduling=False), gpu)
        costs = by_profile(scenario, profile, gpu)
    elif calibration:
        is_open = scenario.workload.is_benchmark and not scenario.server.memory_utilization
        scenario = with_defaults(scenario, gpu)
        costs = by_calibration(scenario, calibration, key, gpu)
        if is_open and not costs.cache.tokens and not (server.kv_cache_tokens or server.kv_cache_gib):
            scenario, costs = _at_the_fullest(
                scenario, lambda one: by_calibration(one, calibration, key, gpu)
            )
    elif gpu and target:
        scenario, costs = _by_public_runs(scenario, sources, gpu, model, trace, context.limit, notes)
    elif scenario.server.is_own and not scenario.workload.is_benchmark:  # good only for choosing what to time
        scenario = with_defaults(scenario, None)
        costs = CostEstimate("roofline", cpu_costs(scenario))
    elif name and target:
        raise InputError(
            f"There is no GPU {name!r}, and no measured run of {target} is on it. {gpu_choices(sources.gpus)}"
        )
    else:
        raise InputError(
            f"No measured run has the target {target or '(none named)'} on this GPU. Measure it, "
            f"or for an estimate name the target and one of the GPUs {', '.join(sources.gpus)}."
        )

    if server.async_scheduling and not scenario.server.async_scheduling:
        text = "Our own engine has no async scheduling."
        notes.append(warning("no_async_scheduling", text))

    if speculation.drafter and not scenario.server.is_own and (cause := obstacle(scenario)):
        text = f"{scenario.server.engine_label} cannot use {draft_label(speculation.draft or '')}: {cause}."
        notes.append(warning("engine_refuses", text))

    accepted, caveats = acceptance_of(scenario, sources, calibration, key, notes)
    costs = costs._replace(caveats=(*costs.caveats, *caveats))
    if not scenario.server.kv_cache_tokens:
        notes += unused_caches(sources.setups_of(target), target)
    for one in model.simplifications if model else ():
        notes.append(warning("model_simplified", f"For {short_name(target)}, {one}."))
    return _complete(
        scenario.filled(price_per_gpu_hour=gpu.price if gpu else UNNAMED_PRICE),
        costs,
        sources,
        gpu=gpu,
        watts=_watts(gpu, sources, is_profiled=bool(profile)),
        calibration=calibration,
        known_acceptance=accepted,
        trace=trace,
        context_limit=context.limit,
        same_vocabulary=same_vocabulary,
        notes=tuple(notes),
    )


def _with_router(scenario: Scenario, trace: Traffic | None, notes: list[Note]) -> Scenario:
    """Conversations go back to where they are cached."""
    server = scenario.server
    if trace.last_blocks is not None if trace else (scenario.workload.turns or 1) > 1:
        return scenario.filled(router="prefix")
    if server.cpu_cache_gib or server.router == "prefix":
        text = (
            "Nothing tells which prompts repeat each other, so a cache in host memory and routing by prefix "
            "change nothing. Import a trace with block hashes, or give the turns of a conversation."
        )
        notes.append(warning("no_prefixes", text, "turns"))
    return scenario


def fewest_gpus_note(server: ServerConfig) -> Note:
    text = f"{short_name(server.target or '')} is put on {server.tp} × {server.gpu}, the fewest that hold it."
    return remark("fewest_gpus", text)


def _complete(scenario: Scenario, costs: CostEstimate, sources: Sources, **chosen: Any) -> Resolved:
    """A cache that is given replaces the estimate. It must hold the weights, and the requests."""
    server, told = scenario.server, scenario.server.kv_cache_tokens
    if server.kv_cache_gib:
        if not scenario.alone.is_at_hand:
            raise InputError("kv_cache_gib needs the target's config.json. Or else give kv_cache_tokens.")
        told = tokens_in((scenario if scenario.is_at_hand else scenario.alone).placement, server.kv_cache_gib)
    chosen["tree_fit"] = sources.tree_fit if is_fitted(scenario) else None
    is_trusted = told and scenario.workload.is_benchmark
    if (told or costs.cache.tokens) < BLOCK_TOKENS or not (costs.cache.tokens or is_trusted):
        cause = (
            f"The weights do not fit on {server.tp} × {server.gpu}, "
            f"in {server.memory_utilization:.0%} of their memory."
        )
        raise _misfit(cause, Resolved(scenario, costs, **chosen), sources)
    if told:
        costs = costs._replace(cache=costs.cache._replace(tokens=told, sure_tokens=told))
    elif costs.cache.tokens == UNLIMITED_CACHE:
        caveat = warning("no_cache_size", "nothing gives the KV cache's size, so it never fills")
        costs = costs._replace(caveats=(*costs.caveats, caveat))
    found = Resolved(scenario.changed(kv_cache_tokens=costs.cache.tokens, kv_cache_gib=None), costs, **chosen)
    if not sources.timed:
        _require_room(found, sources, is_told=bool(told))
    return found


def _require_room(found: Resolved, sources: Sources, is_told: bool) -> None:
    server, needed, held = found.scenario.server, _needed(found), _held(found)
    was_served = found.scenario.workload.is_benchmark and needed <= longest_measured(server.target, sources)
    if needed <= held or was_served:
        return
    what = "the trace's longest request has" if found.trace else "a mean request has"
    what = "--max-model-len asks for" if needed == server.max_model_len else what
    cause = f"holds a request of at most {max(0, held):,} tokens, and {what} {needed:,.0f}."
    if is_told:
        raise DoesNotFitError(f"The given KV cache {cause} Raise --kv-cache-tokens, or leave it out.")
    raise _misfit(f"On {server.tp} × {server.gpu or 'this device'}, the KV cache {cause}", found, sources)


def _needed(found: Resolved) -> float:
    """The tokens of a request that its cache must hold, for the server to be of any use."""
    request = found.trace.longest if found.trace else mean_request(found.scenario.workload)
    return max(request, found.scenario.server.max_model_len or 0)


def _held(found: Resolved) -> int:
    """A row describes a server, and is refused only if even the likely cache is too small."""
    return found.deployment.longest_request if found.scenario.workload.is_benchmark else found.longest_request


def _misfit(cause: str, found: Resolved, sources: Sources) -> DoesNotFitError:
    tokens = max(_needed(found), longest_request(found.traffic, found.context_limit))
    return DoesNotFitError(Misfit(cause, found.scenario, tokens, sources.gpus))


def _by_public_runs(
    scenario: Scenario,
    sources: Sources,
    gpu: Gpu,
    model: Architecture | None,
    trace: Traffic | None,
    context_limit: int,
    notes: list[Note],
) -> tuple[Scenario, CostEstimate]:
    """On the GPUs that are given, or else the fewest that hold it and its requests."""
    server, speculation, is_row = scenario.server, scenario.speculation, scenario.workload.is_benchmark
    require_even(server.target or "", model, rank_gpus(server))
    if cause := gpu_obstacle(server, scenario.alone.changed(ep=1, dp_attention=1).placement.target, gpu):
        raise UnsupportedGpuError(f"{cause}. Choose another --engine.")
    if speculation.drafter and not speculation.draft:
        raise InputError(
            "Name the row's draft, or give a drafter such as mtp, eagle3 or ngram as its method."
        )
    platform, logs = sources.fit.platform(gpu, server.fitted_engine), sources.logs_of(server.target)
    given = server.tp or (server.ranks > 1 and server.ranks)
    for tp in [given] if given else counts_in_a_node(gpu, model, server.ep) or [server.ep or 1]:
        scenario = with_defaults(scenario.changed(tp=tp), gpu)
        costs = by_roofline(scenario, platform, logs, notes)
        tried = Resolved(scenario.alone, costs, trace=trace, context_limit=context_limit)
        has_room = costs.cache.tokens >= LEAST_CACHE and _needed(tried) <= _held(tried)
        if has_room and (server.tp or tried.holds_requests):
            break
    if not given and tp > 1:
        notes.append(fewest_gpus_note(scenario.server))
    if (server.kv_cache_tokens or 0) > _CACHE_DOUBT * costs.cache.tokens and not is_row:
        text = f"the given KV cache is larger than the {costs.cache.tokens:,} tokens that should fit"
        costs = costs._replace(caveats=(*costs.caveats, warning("cache_too_large", text)))
    if has_room or server.kv_cache_tokens or server.kv_cache_gib or server.memory_utilization:
        return scenario, costs
    if is_row:
        return _at_the_fullest(scenario, lambda one: by_roofline(one, platform, [], notes))
    if 0 < costs.cache.tokens < LEAST_CACHE:
        cause = f"On {tp} × {server.gpu}, the weights leave a KV cache of only {costs.cache.tokens:,} tokens."
        raise _misfit(cause, replace(tried, scenario=scenario), sources)
    return scenario, costs


def _at_the_fullest(
    row: Scenario, costs_of: Callable[[Scenario], CostEstimate]
) -> tuple[Scenario, CostEstimate]:
    """A row is compared with nothing, and its server may have had any share of the memory."""
    row = row.changed(memory_utilization=FULLEST)
    costs, text = costs_of(row), f"it fits only if the server may use {FULLEST:.0%} of each GPU's memory"
    return row, costs._replace(caveats=(*costs.caveats, warning("full_memory", text)))


def _watts(gpu: Gpu | None, sources: Sources, is_profiled: bool) -> dict[str, Any]:
    if is_profiled and sources.profile and (footprint := sources.profile.costs.target_footprint):
        return {"busy_watts": footprint.busy_watts, "idle_watts": footprint.idle_watts}
    if gpu is None:
        return {}
    power = None if is_profiled else sources.fit.platform(gpu).power
    return {"busy_watts": gpu.watts, "idle_watts": gpu.idle_watts, "power": power}
