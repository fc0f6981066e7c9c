"""From the models, devices and dtypes that a user names to running workers."""

from pathlib import Path

import torch

from ..sim.profiles.profile import NO_DRAFT
from ..sim.profiles.store import StoredPair
from ..sim.support.errors import InputError
from .decoding.batch import DRAFTERS
from .loading.devices import Device, place
from .loading.loader import INT8, ModelSpec, bytes_of, parse_dtype
from .loading.sources import ModelSource
from .loading.spreading import gpus_needed
from .runners.attention.choosing import sdpa_is_forced
from .workers.pair import WorkerPair

_WORKERS = ("auto", "processes", "threads")

Name = str | Path | None
Dtype = str | torch.dtype | None


def start_workers(
    names: tuple[Name, Name],
    stored: StoredPair | None,
    devices: tuple[str, str],
    dtypes: tuple[Dtype, Dtype],
    *,
    drafter: str,
    workers: str,
    stock: bool,
    random_weights: bool,
    trust_remote_code: bool,
) -> WorkerPair:
    """Each pair of arguments is the target's and the draft's. The others are `Engine`'s."""
    if drafter not in DRAFTERS:
        raise InputError(f"The engine's drafters are {', '.join(DRAFTERS)}, and not {drafter!r}.")
    sdpa_is_forced()  # a bad value is refused before any model loads
    target, draft = names
    if stored:
        setup = stored.profile.setup
        target, draft = target or setup.target, draft or setup.draft
    target_dtype, draft_dtype, int8 = _dtypes(*dtypes, stored)
    if target is None:
        raise InputError("The engine needs a target model. Give --target and --draft, or --pair.")
    parse = ModelSource.of_config if random_weights else ModelSource.parse
    sources = [parse(name, trust_remote_code) for name in (target, draft) if name is not None]
    if stored and [source.name for source in sources] != [setup.target, setup.draft]:
        raise InputError(
            f"The pair {stored.profile.name} is {setup.draft} → {setup.target}. "
            "Leave out --pair, or leave out --target and --draft."
        )
    if drafter == "ngram":
        del sources[1:]
    has_draft = len(sources) > 1
    if not has_draft and dtypes[1] is not None:
        raise InputError("--draft-dtype is for a draft model, and there is none. Leave it out.")
    if not has_draft and drafter == "ngram+model":
        raise InputError(NO_DRAFT)
    placed = place(*devices, has_draft, lambda: gpus_needed(bytes_of(sources[0], target_dtype)))
    in_process, (target_device, draft_device) = _arrange(workers, *placed)
    target_spec = ModelSpec(sources[0], target_device, target_dtype, stock, random_weights)
    if not has_draft:
        return WorkerPair(_as_target(target_spec), None, in_process, drafter)
    if int8 and not draft_device.is_cpu:
        raise InputError(f"Only a CPU runs an int8 draft, and this one is on {draft_device}. Use bfloat16.")
    draft_spec = ModelSpec(sources[1], draft_device, draft_dtype, stock, random_weights, int8)
    return WorkerPair(_as_target(target_spec, draft_spec), draft_spec, in_process, drafter)


def _dtypes(dtype: Dtype, draft_dtype: Dtype, stored: StoredPair | None) -> tuple[str, str, bool]:
    """What to load the target and the draft in, and whether the draft is then rounded to 8 bits."""
    target, draft = stored.profile.setup.dtypes if stored and not dtype else (dtype or "auto",) * 2
    draft = draft_dtype or draft
    int8 = str(draft).lower().removeprefix("torch.") == INT8
    return parse_dtype(target), parse_dtype(target if int8 else draft), int8


def _as_target(target: ModelSpec, draft: ModelSpec | None = None) -> ModelSpec:
    """Every round waits for the target, so it goes first. If it is spread, it leaves room for the draft."""
    if draft and target.device.more_gpus and target.device.shares_with(draft.device):
        gpus = draft.device.torch_names
        share = bytes_of(draft.source, draft.dtype) // len(gpus)
        target = target._replace(taken=tuple((gpu, share) for gpu in gpus))
    return target._replace(urgent=True)


def _arrange(workers: str, target: Device, draft: Device) -> tuple[bool, list[Device]]:
    """Whether the workers are threads of this process, and the devices that they then really have."""
    if workers not in _WORKERS:
        raise InputError(f"workers should be one of {', '.join(_WORKERS)}, but is {workers!r}")
    # Two processes would take turns on one GPU, where two streams of one process overlap.
    in_process = workers == "threads" or (
        workers == "auto" and target.shares_with(draft) and not target.is_cpu
    )
    return in_process, [device._replace(cores=()) if in_process else device for device in (target, draft)]
