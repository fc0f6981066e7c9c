"""What one replica is made of, by name."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple, Self, get_args

from ...sim.costs.constants import ServingEngine
from ...sim.costs.model_catalog import short_name
from ...sim.costs.models import heads
from ...sim.costs.models.architecture import Architecture, CacheType, Precision
from ...sim.costs.models.quantization import with_precision
from ...sim.costs.placement import Drafter, Placement
from ...sim.serving import Deployment
from ...sim.support.errors import InputError
from ..readers.statistics import LOOK_UP, MTP, OWN_ENGINE, ServerSetup
from .catalogs import architecture_at_hand, load_architecture, load_target

DRAFTER_NAMES: dict[Drafter, str] = {
    "model": "a draft model",
    "mtp": "an MTP layer",
    "eagle3": "an EAGLE-3 head",
    "eagle": "an EAGLE head",
    "dflash": "a DFlash head",
    "ngram": "n-gram look-up",
}
_DFLASH_LAYERS = 5


class Replica(NamedTuple):
    target: str
    tp: int
    draft: str | None = None  # a model, or a drafter's own name where it is no model or none is named
    draft_gpus: int = 0
    drafter: Drafter = "model"
    ep: int = 1
    engine: ServingEngine = "vllm"
    quantization: Precision | None = None  # None leaves it, and the next, to the config
    kv_dtype: CacheType | None = None
    draft_layers: int | None = None  # of a DFlash head that is derived from the target
    is_async: bool = True
    is_own: bool = False  # our engine serves it, and `engine` only lends its constants

    @classmethod
    def of(cls, setup: ServerSetup, speculates: bool, target: str | None = None) -> Self:
        drafter = drafter_of(setup.method, setup.draft) if speculates else "model"
        return cls(
            target=setup.target or target or "",
            tp=setup.tp or 1,
            draft=setup.draft or (None if drafter == "model" else drafter) if speculates else None,
            draft_gpus=getattr(setup, "draft_gpus", None) or 0 if speculates else 0,
            drafter=drafter,
            ep=setup.ep or 1,
            engine=next((name for name in get_args(ServingEngine) if name == setup.engine), "vllm"),
            quantization=setup.quantization,
            kv_dtype=setup.kv_dtype,
            draft_layers=getattr(setup, "draft_layers", None),
            is_async=setup.async_sched is not False and setup.engine != OWN_ENGINE,  # vLLM's default
            is_own=setup.engine == OWN_ENGINE,
        )

    @property
    def alone(self) -> Self:
        return self._replace(draft=None, draft_gpus=0, drafter="model", draft_layers=None)

    @property
    def is_at_hand(self) -> bool:
        """Whether `placement` needs no network."""
        needs_config = self.draft and self.drafter == "model"
        return bool(
            architecture_at_hand(self.target) and (not needs_config or architecture_at_hand(self.draft))
        )

    @property
    def placement(self) -> Placement:
        target = _stored_as(load_target(self.target), self.quantization, self.kv_dtype)
        if self.tp % self.ep:
            raise InputError(
                f"ep = {self.ep} should divide tp = {self.tp}: the experts are on the same GPUs."
            )
        draft = self._draft(target)
        draft = draft and _stored_as(draft, None, target.kv_dtype)
        return Placement(target, self.tp, draft, self.draft_gpus, self.drafter, self.ep)

    def _draft(self, target: Architecture) -> Architecture | None:
        """A head whose config is not at hand is taken to be a typical one."""
        if self.draft is None or self.drafter == LOOK_UP:
            return None
        if self.drafter == "model":
            model = load_architecture(self.draft)
            if model.reads_target_states:
                raise InputError(f"{self.draft} is a head, and no draft model. Give its kind with --drafter.")
            return model
        if self.drafter == MTP:
            return heads.mtp_head(target)
        if self.draft not in DRAFTER_NAMES and (given := architecture_at_hand(self.draft)):
            return given
        if self.drafter == "dflash":
            return heads.dflash_head(target, self.draft_layers or _DFLASH_LAYERS)
        return heads.eagle_head(target, reduced=self.drafter == "eagle3")


class Launch(NamedTuple):
    """All that a server's command says."""

    parts: Replica
    replica: Deployment
    utilization: float
    memory_gib: float | None  # of one GPU, if that is known
    max_model_len: int | None
    caches_prefixes: bool | None  # None leaves it to the server
    pins_matches: bool = False  # the acceptance of look-up was found with our own lengths of a match

    @property
    def on_cpu(self) -> bool:
        return self.parts.is_own and self.memory_gib is None


def flag_words(flags: Mapping[str, object]) -> list[str]:
    return [word for name, value in flags.items() if value is not None for word in (f"--{name}", str(value))]


def draft_label(draft: str) -> str:
    return next((label for name, label in DRAFTER_NAMES.items() if name == draft), short_name(draft))


def drafter_of(method: str | None, draft: str | None) -> Drafter:
    """From a server's name for its method, or else from the draft's name or config."""
    method = (method or "").removeprefix("draft-")
    if draft == MTP or method.endswith(("mtp", "nextn")):
        return "mtp"
    if draft == LOOK_UP or method.startswith(("ngram", "suffix")):
        return "ngram"
    name = short_name(draft or "").lower().replace("-", "")
    if any(one == method or one in name for one in ("dspark", "dfly")):  # which also draft a block at once
        return "dflash"
    kinds: tuple[Drafter, ...] = ("eagle3", "dflash", "eagle")
    if found := next((kind for kind in kinds if kind == method or kind in name), None):
        return found
    model = architecture_at_hand(draft)
    if model and model.reads_target_states:
        return "eagle3" if model.layers == 1 else "dflash"
    return "model"


_stored_as = lru_cache(maxsize=256)(with_precision)
