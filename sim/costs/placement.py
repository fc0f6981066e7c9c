"""The models of one replica, and the room that they leave for requests."""

from typing import Literal, NamedTuple

from .models.architecture import Architecture

Drafter = Literal["model", "mtp", "eagle3", "eagle", "dflash", "dspark", "ngram", "suffix"]
LOOK_UPS: tuple[Drafter, ...] = ("ngram", "suffix")  # they copy text, and have no weights
BLOCK_HEADS: tuple[Drafter, ...] = ("dflash", "dspark")  # they draft a whole block in one pass
TYPICAL_BLOCK_DRAFTS: dict[Drafter | None, int] = {"dflash": 15, "dspark": 7}  # the tokens that they draft
DEFAULT_MEMORY_UTILIZATION = 0.9
ACTIVATION_GIB = 2
_LEAST_SLOT_BYTES = 256  # gives a unit to the cache of a model that has nothing but states


class Placement(NamedTuple):
    """The models, and the GPUs that each is split over."""

    target: Architecture
    tp: int
    draft: Architecture | None = None
    draft_gpus: int = 0  # 0 if it shares the target's
    drafter: Drafter = "model"
    ep: int = 1  # the groups, among the `tp` GPUs, that each hold their own experts


class CacheShape(NamedTuple):
    """The slots that a request holds. A slot is one token in every attention layer."""

    each_token: float = 1.0
    in_window: float = 0.0  # more for each of the last `window` tokens
    window: float = 0.0
    state: float = 0.0


class Memory(NamedTuple):
    kv_cache_tokens: int  # 0 if the weights do not fit
    lane_share: float
    weight_gib: float  # of both models
    shape: CacheShape


def held_slots(shape: CacheShape, tokens: float, shared: float = 0.0) -> float:
    """`shared` of the tokens are a prefix that other requests hold too."""
    return (tokens - shared) * shape.each_token + min(tokens, shape.window) * shape.in_window + shape.state


def memory(placement: Placement, usable_gib: float) -> Memory:
    """What is left for the cache, where the server may use so much of each GPU."""

    def tokens(gpus: int, *models: Architecture) -> int:
        weights = _loaded_bytes(placement, *models) / gpus
        return max(0, int(((usable_gib - ACTIVATION_GIB) * 2**30 - weights) / _slot_bytes(gpus, *models)))

    target, tp, draft, draft_gpus, *_ = placement
    weight_gib = _loaded_bytes(placement, *filter(None, (target, draft))) / 2**30
    if draft is None:
        return Memory(tokens(tp, target), 0.0, weight_gib, _shape(tp, target))
    if not draft_gpus:
        share = _slot_bytes(tp, draft) / _slot_bytes(tp, target, draft)
        return Memory(tokens(tp, target, draft), share, weight_gib, _shape(tp, target, draft))
    in_draft = tokens(draft_gpus, draft)
    in_both = min(tokens(tp, target), in_draft)
    return Memory(in_both, in_both / max(1, in_draft), weight_gib, _shape(tp, target))


def memory_for(placement: Placement, kv_cache_tokens: int) -> float:
    """The GiB of each GPU that give this cache, where any draft shares the target's GPUs."""
    models, tp = [model for model in (placement.target, placement.draft) if model], placement.tp
    used = _loaded_bytes(placement, *models) / tp + kv_cache_tokens * _slot_bytes(tp, *models)
    return used / 2**30 + ACTIVATION_GIB


def tokens_in(placement: Placement, cache_gib: float) -> int:
    """The slots in so much of each of the target's GPUs."""
    drafts = [placement.draft] if placement.draft and not placement.draft_gpus else []
    return int(cache_gib * 2**30 / _slot_bytes(placement.tp, placement.target, *drafts))


def _loaded_bytes(placement: Placement, *models: Architecture) -> float:
    """Expert parallelism hands out whole experts, and tensor parallelism cuts each."""
    shards = max(1, placement.tp // placement.ep)
    return sum(
        model.loaded_bytes((model is placement.draft and placement.draft_gpus) or shards) for model in models
    )


def _slot_bytes(gpus: int, *models: Architecture) -> float:
    sizes = ((one.kv_values + one.window_values) * one.value_bytes_per_gpu(gpus) for one in models)
    return sum(sizes) or _LEAST_SLOT_BYTES


def _shape(gpus: int, target: Architecture, *drafts: Architecture) -> CacheShape:
    """A draft's window is too small a part to count."""
    slot = _slot_bytes(gpus, target, *drafts)
    in_window = target.window_values * target.value_bytes_per_gpu(gpus) / slot
    each_token = 1 - in_window if any(one.kv_values for one in (target, *drafts)) else 0.0
    state = sum(one.state_bytes for one in (target, *drafts)) / gpus / slot
    return CacheShape(each_token, in_window, float(target.window), state)
