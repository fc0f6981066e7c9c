"""The target and the set-up that imported files describe, for a `predict` that is given neither."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...sim.costs.model_catalog import short_name
from ...sim.costs.placement import DEFAULT_MEMORY_UTILIZATION
from ...sim.support.errors import InputError
from ..readers.evidence import Evidence
from ..readers.names import model_key, same_model
from ..readers.statistics import ServerSetup
from ..replicas import catalogs
from ..replicas.pricing import implied_gib
from ..replicas.replica import Replica

_USUAL_GPU = "H100"
_SET_UP = ("tp", "engine", "quantization", "kv_dtype", "ep")
_MEMORY_DOUBT = 1.03


def named_target(evidence: Evidence, draft: str | None) -> str | None:
    named = {
        model_key(one.target): one.target
        for _, one in evidence.setups
        if one.target and same_model(one.draft, draft)
    }
    if len(named) > 1:
        raise InputError("The imported files cover several targets. Import those of one.")
    return next(iter(named.values()), None)


def setups_of(evidence: Evidence, target: str) -> list[ServerSetup]:
    return [
        one
        for one in (*evidence.runs, *(server for server, _ in evidence.servers))
        if same_model(one.target, target)
    ]


def agreed(setups: Sequence[ServerSetup], name: str) -> Any:
    values = {getattr(one, name) for one in setups} - {None}
    return values.pop() if len(values) == 1 else None


def served_as(arguments: Mapping[str, Any], evidence: Evidence) -> dict[str, Any]:
    """`predict`'s arguments, with those that it lacks as the files have them. Notes go to the evidence."""
    filled, target = dict(arguments), arguments["target"]
    if target is None and all(arguments[name] is None for name in ("pair", "latency_ratio")):
        target = named_target(evidence, arguments["draft"])
    if target is None:
        return filled
    setups = setups_of(evidence, target)
    told = {name: agreed(setups, name) for name in _SET_UP if arguments[name] is None}
    if arguments["tp"] not in (None, agreed(setups, "tp")):  # the server's experts lie on other GPUs
        told.pop("ep", None)
    told = {name: value for name, value in told.items() if value and value != "specbranch"}
    if arguments["target"] is None:
        told = {"target": target} | told
        if not arguments["gpu"]:
            filled["gpu"] = _gpu(setups, target, evidence.notes)
    if told:
        evidence.notes.append(
            f"From the imported files: {', '.join(f'{name} {told[name]}' for name in told)}."
        )
    return filled | told


def _gpu(setups: Sequence[ServerSetup], target: str, notes: list[str]) -> str:
    """No log names its GPU, but its cache tells how much memory that has."""
    gpus = catalogs.load_gpus()
    if named := catalogs.find_gpu(agreed(setups, "gpu") or "", gpus):
        return named
    used = max(filter(None, (implied_gib(Replica(target, 1), one) for one in setups)), default=None)
    if used is None:
        notes.append(f"The files name no GPU, so an {_USUAL_GPU} is assumed. If yours is another, set --gpu.")
        return _USUAL_GPU
    roomy = [
        name
        for name, gpu in gpus.items()
        if _MEMORY_DOUBT * DEFAULT_MEMORY_UTILIZATION * gpu.memory_gib >= used
    ]
    name = min(roomy or [_USUAL_GPU], key=lambda name: (round(gpus[name].memory_gib), name != _USUAL_GPU))
    notes.append(
        f"The files name no GPU. {short_name(target)} and its cache take {used:.0f} GiB of each, so the "
        f"{name} is assumed. If yours is another, set --gpu."
    )
    return name
