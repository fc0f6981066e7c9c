"""A server's set-up: as given, or else as in the nearest measured run, or else as the files agree."""

from collections.abc import Sequence
from typing import Any

from ...sim.costs.model_catalog import short_name
from ...sim.costs.overhead import shipped_overhead
from ...sim.costs.placement import DEFAULT_MEMORY_UTILIZATION
from ...sim.support.notes import Note, remark, warning
from ..evidence.calibration import Calibration
from ..evidence.logged_cache import implied_gib
from ..options import COLUMNS, BatchOptions, ServerOptions
from ..readers.names import same_model
from ..readers.statistics import ServerSetup
from ..scenario.catalogs import find_gpu
from ..scenario.scenario import Scenario, ServerConfig
from .known_drafts import known_head
from .sources import Sources

_USUAL_GPU = "H100"
# A cache's size holds only for the same models on the same GPUs, so `costs` decides on it.
_INHERITED = [
    name
    for name in ("tp", "engine_version", *ServerOptions.model_fields, *BatchOptions.model_fields)
    if name != "kv_cache_tokens"
]


def as_in_files(
    scenario: Scenario,
    sources: Sources,
    calibration: Calibration | None = None,
    draft_key: str | None = None,
) -> Scenario:
    server, speculation = scenario.server, scenario.speculation
    setups = sources.logs_of(server.target) if calibration else sources.setups_of(server.target)
    setups = [one for one in setups if None in (one.engine, server.engine) or one.engine == server.engine]
    told = {name: agreed(setups, COLUMNS.get(name, name)) for name in _INHERITED}
    # Some servers turn async scheduling off for some drafters.
    alike = [
        one
        for one in setups
        if one.has_drafter == bool(speculation.drafter) and same_model(one.draft, speculation.draft)
    ]
    told["async_scheduling"] = agreed(alike, "async_sched")
    if calibration:
        runs = calibration.runs_with(draft_key) if draft_key is not None or not speculation.drafter else []
        nearest = (runs or calibration.runs)[0]
        names = (name for name in _INHERITED if runs or name != "async_scheduling")
        told |= {
            name: value for name in names if (value := getattr(nearest, COLUMNS.get(name, name))) is not None
        }
        scenario = scenario.filled(target=nearest.target)
        if runs and draft_key is not None:
            measured = calibration.scenario_of(nearest).speculation
            scenario = scenario.filled(draft=measured.draft, draft_gpus=measured.draft_gpus)
            scenario = scenario if speculation.draft else scenario.changed(drafter=measured.drafter)
    is_a_kind = speculation.draft == speculation.drafter and draft_key is None
    if speculation.drafter and is_a_kind and not sources.files.has_draft(speculation.drafter):
        head = known_head(server.target or "", speculation.drafter, server.engine or told["engine"])
        scenario = scenario.changed(draft=head or speculation.draft)
    if server.tp not in (None, told["tp"]):  # the server's experts lie on other GPUs
        told["ep"] = None
    return scenario.filled(**told)


def set_up_notes(asked: Scenario, sources: Sources) -> list[Note]:
    """What the files add to the set-up."""
    given, found = asked.server.set_up, as_in_files(asked, sources).server.set_up
    taken = ", ".join(f"{name} {value}" for name, value in found.items() if value != given[name])
    return [remark("set_up_from_files", f"From the imported files: {taken}.")] if taken else []


def agreed(setups: Sequence[ServerSetup], name: str) -> Any:
    values = {getattr(one, name) for one in setups} - {None}
    return values.pop() if len(values) == 1 else None


def gpu_in_files(target: str, sources: Sources, notes: list[Note]) -> str:
    """No log names its GPU, but its cache tells how much memory that has."""
    gpus, setups = sources.gpus, sources.setups_of(target)
    if named := find_gpu(agreed(setups, "gpu") or "", gpus):
        return named
    name, reason = _USUAL_GPU, ""
    if used := max(
        filter(None, (implied_gib(one, ServerConfig(target=target)) for one in setups)), default=None
    ):
        least = (used - shipped_overhead().doubt_gib) / DEFAULT_MEMORY_UTILIZATION
        roomy = [one for one, gpu in gpus.items() if gpu.searched and gpu.memory_gib >= least]
        name = min(roomy or [name], key=lambda one: (round(gpus[one].memory_gib), one != _USUAL_GPU))
        reason = f", and {short_name(target)} and its cache take {used:.0f} GiB of each"
    notes.append(warning("gpu_assumed", f"The files name no GPU{reason}, so the {name} is assumed.", "gpu"))
    return name
