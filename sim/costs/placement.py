"""The models of one replica, and the room that they leave for requests."""

from typing import Literal, NamedTuple

from .models.architecture import Architecture

Drafter = Literal["model", "mtp", "eagle3", "eagle", "dflash", "dspark", "ngram", "suffix"]
LOOK_UPS: tuple[Drafter, ...] = ("ngram", "suffix")  # they copy text, and have no weights
STEPWISE_HEADS: tuple[Drafter, ...] = ("eagle3", "eagle", "mtp")  # they draft a token in each step
BLOCK_HEADS: tuple[Drafter, ...] = ("dflash", "dspark")  # they draft a whole block in one pass
TYPICAL_BLOCK_DRAFTS: dict[Drafter | None, int] = {"dflash": 15, "dspark": 7}  # the tokens that they draft
DEFAULT_MEMORY_UTILIZATION = 0.92  # no vLLM since 0.20 takes less
_LEAST_SLOT_BYTES = 256  # gives a unit to the cache of a model that has nothing but states


class Placement(NamedTuple):
    """The models, and the GPUs that each is split over."""

    target: Architecture
    tp: int
    draft: Architecture | None = None
    draft_gpus: int = 0  # 0 if it shares the target's
    drafter: Drafter = "model"
    ep: int = 1  # the groups, among the `tp` GPUs, that each hold their own experts
    ranks: int = 1  # the groups that each hold all but the experts, and attend to their own requests

    @property
    def rank_gpus(self) -> int:
        return self.tp // self.ranks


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


def memory(placement: Placement, free_gib: float) -> Memory:
    """What is left for a rank's cache, where each GPU has so much for it and the weights."""

    def tokens(gpus: int, *models: Architecture) -> int:
        weights = _loaded_bytes(placement, *models) / gpus / placement.ranks
        return max(0, int((free_gib * 2**30 - weights) / _slot_bytes(gpus, *models)))

    (target, _, draft, draft_gpus, *_), tp = placement, placement.rank_gpus
    weight_gib = _loaded_bytes(placement, *filter(None, (target, draft))) / 2**30
    if draft is None:
        return Memory(tokens(tp, target), 0.0, weight_gib, _shape(tp, target))
    if not draft_gpus:
        share = _slot_bytes(tp, draft) / _slot_bytes(tp, target, draft)
        return Memory(tokens(tp, target, draft), share, weight_gib, _shape(tp, target, draft))
    in_draft = tokens(draft_gpus, draft)
    in_both = min(tokens(tp, target), in_draft)
    return Memory(in_both, in_both / max(1, in_draft), weight_gib, _shape(tp, target))


def weights_gib(placement: Placement) -> float:
    """On each of the target's GPUs."""
    return _loaded_bytes(placement, *_together(placement)) / placement.tp / 2**30


def cache_gib(placement: Placement, slots: float) -> float:
    """On each of the target's GPUs."""
    return slots * _slot_bytes(placement.rank_gpus, *_together(placement)) / 2**30


def tokens_in(placement: Placement, gib: float) -> int:
    """The slots in so much of each of the target's GPUs."""
    return int(gib / cache_gib(placement, 1))


def _together(placement: Placement) -> list[Architecture]:
    """The models on the target's GPUs."""
    return [placement.target, *([placement.draft] if placement.draft and not placement.draft_gpus else [])]


def _loaded_bytes(placement: Placement, *models: Architecture) -> float:
    """Expert parallelism hands out whole experts, and tensor parallelism cuts them. Ranks copy the rest."""
    shards = max(1, placement.tp // placement.ep)
    return sum(
        model.loaded_bytes((model is placement.draft and placement.draft_gpus) or shards)
        + (placement.ranks - 1) * (model.stored_bytes - model.expert_parameters * model.expert_bytes)
        for model in models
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
