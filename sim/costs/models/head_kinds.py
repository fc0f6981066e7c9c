"""Whether a config is that of a head: a drafter that reads its target's hidden states."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from ...support.errors import InputError
from .fields import Fields

HeadKind = Literal["eagle", "eagle3", "dflash", "dspark", "assistant"]

# DFlash and its other descendants, which draft a block of tokens in one pass.
_BLOCK_HEADS = re.compile(r"dflash|dflare|dfly|dspine|xpress|lilicorr")
_OTHER_HEADS = re.compile(r"medusa|mlp_?speculator|assistant|mtp(model)?\b")


def head_kind(config: Mapping[str, Any]) -> HeadKind | None:
    """Among the heads that are sized as such."""
    names = _names(config)
    if "dspark" in names:
        return "dspark"
    if re.search(r"gemma4\w*assistant", f"{names} {config.get('model_type')}"):
        return "assistant"
    if _BLOCK_HEADS.search(names) or config.get("dflash_config") is not None:
        return "dflash"
    if "eagle3" in names or config.get("draft_vocab_size") is not None:
        return "eagle3"
    # NVIDIA's Eagle is also a family of multimodal models.
    if "eagle" in names and "vision_config" not in config:
        return "eagle"
    return "dflash" if config.get("target_layer_ids") else None


def longest_draft(fields: Fields, head: HeadKind | None) -> int | None:
    """Of a head that drafts a block, if its config tells.

    A block starts with the last token committed. That place drafts a token too only in DSpark's own format.
    """
    own = Fields({**fields.given, **fields.section("dflash_config")})
    if head not in ("dflash", "dspark") or not (block := own.size("block_size", 0)):
        return None
    anchor_drafts = own.get("sample_from_anchor")
    if anchor_drafts is None:
        anchor_drafts = head == "dspark" and not own.get("speculators_model_type")
    return block if anchor_drafts else max(1, block - 1)


def has_correction(config: Mapping[str, Any]) -> bool:
    """DFly corrects each position's hidden state by the token before it."""
    return bool(config.get("enable_hidden_correction", "dfly" in _names(config)))


def refuse_head(config: Mapping[str, Any], name: str, remedy: str) -> None:
    # The first EAGLE heads have the config of a Llama with one layer.
    is_early_eagle = (
        "eagle" in name.removesuffix("/config.json").rsplit("/", 1)[-1].lower()
        and config.get("num_hidden_layers") == 1
    )
    if head_kind(config) or _OTHER_HEADS.search(_names(config)) or is_early_eagle:
        raise InputError(
            f"{name} is a head for drafting: it reads another model's hidden states, and cannot run by "
            f"itself. {remedy}"
        )


def _names(config: Mapping[str, Any]) -> str:
    keys = ("architectures", "speculators_model_type", "model_arch")
    return " ".join(str(config.get(key)) for key in keys).lower()
