"""The kinds of draft: their names, and the architecture of each."""

import re

from ...sim.costs.model_catalog import short_name
from ...sim.costs.models import heads
from ...sim.costs.models.architecture import Architecture
from ...sim.costs.placement import BLOCK_HEADS, LOOK_UPS, TYPICAL_BLOCK_DRAFTS, Drafter
from ...sim.methods.lookup import method_named
from ...sim.support.errors import InputError
from ..readers.statistics import LOOK_UP, MTP, SUFFIX
from .catalogs import architecture_at_hand, head_at_hand, load_architecture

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
DFLY = "dfly"  # a method of the engines. Its head is a DFlash head with a correction
_BLOCK_LAYERS = 5
_BRIEF, _HUB_NAME = 26, re.compile(r"\w[\w-]*/[\w.-]+")
# By a server's method, a config's kind of head, or a part of a name. Of several parts, the first here counts.
_HEADS: dict[str, Drafter] = {
    "dspark": "dspark",
    DFLY: "dflash",
    "eagle3": "eagle3",
    "dflash": "dflash",
    "assistant": "mtp",
    "eagle": "eagle",
}
_BLOCK_IN_NAME = re.compile(r"(?<![a-z0-9])b(?:lock[-_]?)?([1-9]\d?)(?![a-z0-9])")


def can_run(drafter: Drafter | None, method: str) -> bool:
    """In the simulator. A draft that comes in one piece leaves a method nothing to decide."""
    return drafter not in (*BLOCK_HEADS, *LOOK_UPS) or method_named(method).in_vllm


def draft_label(draft: str) -> str:
    return next((label for name, label in DRAFTER_NAMES.items() if name == draft), short_name(draft))


def brief_label(draft: str, drafter: Drafter | None) -> str:
    """For a table's cell. A head's name repeats its target's, so a long one gives way to its maker's."""
    label, maker = draft_label(draft), draft.rpartition("/")[0]
    if len(label) <= _BRIEF or drafter in (None, "model") or not _HUB_NAME.fullmatch(draft):
        return label
    return f"{DRAFTER_NAMES[drafter or 'model'].partition(' ')[2]} by {maker}"


def drafter_of(method: str | None, draft: str | None) -> Drafter:
    """From a server's name for its method, or else from the draft's config or name."""
    method = (method or "").removeprefix("draft-")
    if draft == MTP or method.endswith(("mtp", "nextn")):
        return "mtp"
    if SUFFIX in (draft, method):
        return "suffix"
    if draft == LOOK_UP or method.startswith(LOOK_UP):
        return "ngram"
    kinds = [
        _HEADS[one] for one in (method, head_at_hand(draft), _head_in_name(draft or "")) if one in _HEADS
    ]
    # Servers and configs call later heads EAGLE too.
    return next((one for one in kinds if one != "eagle"), "eagle" if kinds else "model")


def is_dfly(method: str | None, draft: str) -> bool:
    model = _sized_head(draft)
    codes = {one.code for one in model.simplifications} if model else set()
    return "correction_in_one_pass" in codes or DFLY in (method, _head_in_name(draft))


def longest_draft(drafter: Drafter, draft: str, logged: int | None = None) -> int | None:
    """The most tokens that a block head was trained to draft. None for other drafters.

    It is as its config says, or else its name, or else `logged`, the most that a server has drafted with it.
    """
    if drafter not in BLOCK_HEADS:
        return None
    if (model := _sized_head(draft)) and model.longest_draft:
        return model.longest_draft
    if block := _BLOCK_IN_NAME.search(short_name(draft).lower()):
        return max(1, int(block[1]) - (drafter == "dflash"))
    return logged or TYPICAL_BLOCK_DRAFTS[drafter]


def draft_architecture(
    target: Architecture, drafter: Drafter, draft: str | None, layers: int | None
) -> Architecture | None:
    """A head whose config is not at hand is taken to be a typical one."""
    if draft is None or drafter in LOOK_UPS:
        return None
    if drafter == "model":
        model = load_architecture(draft)
        if model.reads_target_states:
            raise InputError(f"{draft} is a head, and no draft model. Give its kind with --drafter.")
        return model
    if given := _sized_head(draft):
        return given
    if drafter == MTP:
        is_assistant = "assistant" in short_name(draft).lower()
        return heads.assistant_head(target) if is_assistant else heads.mtp_head(target)
    if drafter in BLOCK_HEADS:
        typical = heads.dspark_head if drafter == "dspark" else heads.dflash_head
        return typical(target, layers or _BLOCK_LAYERS)
    # The first EAGLE heads have a Llama's config, which does not tell that they are heads.
    given = None if draft in DRAFTER_NAMES else architecture_at_hand(draft)
    return given or heads.eagle_head(target, reduced=drafter == "eagle3")


def _sized_head(draft: str) -> Architecture | None:
    """A head that ships within its target has the target's name and config, which do not size it."""
    return architecture_at_hand(draft) if draft not in DRAFTER_NAMES and head_at_hand(draft) else None


def _head_in_name(draft: str) -> str | None:
    name = short_name(draft).lower().replace("-", "")
    parts = (part for part in _HEADS if part != "assistant" or "gemma4" in name)  # chat models have it too
    return next((part for part in parts if part in name), None)
