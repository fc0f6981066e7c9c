"""The size of a server's cache in the simulator's unit, which is one token in every attention layer.

That is what servers log only where all layers are alike. With sliding windows or states, vLLM's figure is
divided by its cache groups before 0.21, and from then on counts requests of the longest length. SGLang's is
that of one of its pools.
"""

from collections.abc import Iterable

from ...sim.costs.model_catalog import short_name
from ...sim.costs.placement import Placement, tokens_in
from ..readers.names import same_model
from ..readers.statistics import ServerSetup
from .replica import Replica


def served_replica(setup: ServerSetup, target: str, tp: int = 1) -> Replica:
    """`target` has the config, which a server's own name for it may not lead to."""
    return Replica.of(setup, setup.has_drafter)._replace(target=target, tp=setup.tp or tp)


def cache_tokens(setup: ServerSetup, target: str, tp: int = 1) -> int | None:
    """None if the file does not tell it. `tp` serves a file that has none."""
    if setup.other_parallelism or not (setup.kv_cache_tokens or setup.kv_cache_gib):
        return None
    replica = served_replica(setup, target, tp)
    if not replica.alone.is_at_hand:
        return setup.kv_cache_tokens
    placement = (replica if replica.is_at_hand else replica.alone).placement
    if setup.kv_cache_tokens and (replica.is_own or not _is_hybrid(placement)):
        return setup.kv_cache_tokens
    return tokens_in(placement, setup.kv_cache_gib or 0) or None


def unused_caches(setups: Iterable[ServerSetup], target: str) -> list[str]:
    """A note, if the files give this target's cache only in tokens that are not the simulator's."""
    sized = [
        one
        for one in setups
        if same_model(one.target, target) and one.kv_cache_tokens and not one.other_parallelism
    ]
    if not sized or any(cache_tokens(one, target, one.ep or 1) for one in sized):
        return []
    return [
        f"The imported cache size is left out: {short_name(target)} has layers with a window or a state, so "
        "a server's count of tokens does not tell its memory. Import vLLM's log with its line "
        '"Available KV cache memory", or give a run that figure as kv_cache_gib.'
    ]


def _is_hybrid(placement: Placement) -> bool:
    return any(one and (one.window_values or one.state_bytes) for one in (placement.target, placement.draft))
