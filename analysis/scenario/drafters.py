"""The kinds of draft: their names, and the architecture of each."""

from ...sim.costs.model_catalog import short_name
from ...sim.costs.models import heads
from ...sim.costs.models.architecture import Architecture
from ...sim.costs.placement import Drafter
from ...sim.support.errors import InputError
from ..readers.statistics import LOOK_UP, MTP
from .catalogs import architecture_at_hand, load_architecture

DRAFTER_NAMES: dict[Drafter, str] = {
    "model": "a draft model",
    "mtp": "an MTP layer",
    "eagle3": "an EAGLE-3 head",
    "eagle": "an EAGLE head",
    "dflash": "a DFlash head",
    "dspark": "a DSpark head",
    "ngram": "n-gram look-up",
    "suffix": "suffix decoding",
}
_DFLASH_LAYERS = 5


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


def draft_architecture(
    target: Architecture, drafter: Drafter, draft: str | None, layers: int | None
) -> Architecture | None:
    """A head whose config is not at hand is taken to be a typical one."""
    if draft is None or drafter == LOOK_UP:
        return None
    if drafter == "model":
        model = load_architecture(draft)
        if model.reads_target_states:
            raise InputError(f"{draft} is a head, and no draft model. Give its kind with --drafter.")
        return model
    if drafter == MTP:
        return heads.mtp_head(target)
    if draft not in DRAFTER_NAMES and (given := architecture_at_hand(draft)):
        return given
    if drafter == "dflash":
        return heads.dflash_head(target, layers or _DFLASH_LAYERS)
    return heads.eagle_head(target, reduced=drafter == "eagle3")
