"""The size of a server's cache in the simulator's unit, which is one token in every attention layer.

That is what servers log only where all layers are alike. With sliding windows or states, vLLM's figure is
divided by its cache groups before 0.21, and from then on counts requests of the longest length. SGLang's is
that of one of its pools.
"""

from collections.abc import Iterable, Sequence

from ...sim.costs.model_catalog import short_name
from ...sim.costs.placement import DEFAULT_MEMORY_UTILIZATION, Placement, cache_gib, tokens_in, weights_gib
from ...sim.support.notes import Note, warning
from ..readers.names import same_model
from ..readers.statistics import ServerSetup
from ..scenario.engines import memory_share
from ..scenario.memory import estimated_cache, overhead_gib
from ..scenario.rows import scenario_of_setup
from ..scenario.scenario import Scenario, ServerConfig
from ..scenario.simulation import KvCache


def cache_tokens(setup: ServerSetup, target: str | None, tp: int | None = None) -> int | None:
    """None if the file does not tell it. `tp` serves a file that has none."""
    if setup.other_parallelism or not (setup.kv_cache_tokens or setup.kv_cache_gib):
        return None
    served = _served(setup, target, tp)
    if not served.alone.is_at_hand:
        return setup.kv_cache_tokens
    placement = (served if served.is_at_hand else served.alone).placement
    if setup.kv_cache_tokens and (served.server.is_own or not _is_hybrid(placement)):
        return setup.kv_cache_tokens
    return tokens_in(placement, setup.kv_cache_gib or 0) or None


def implied_gib(setup: ServerSetup, server: ServerConfig) -> float | None:
    """How much of each GPU the server had, by its weights, its cache and the likely overhead.

    A batch limit that its file leaves out is taken to be the `server`'s, so that it moves no memory.
    """
    target = server.target
    served = _served(setup, target).filled(max_batch=server.max_batch)
    speculation = served.speculation
    is_whole = (
        setup.tp and bool(speculation.drafter) == bool(speculation.draft) and not speculation.draft_gpus
    )
    if not (is_whole and (tokens := cache_tokens(setup, target)) and served.is_at_hand):
        return None
    return weights_gib(served.placement) + cache_gib(served.placement, tokens) + overhead_gib(served, None)


def measured_cache(scenario: Scenario, setups: Sequence[ServerSetup]) -> KvCache | None:
    """That of this very server. Or else another's tells how much of a GPU's memory a server really has."""
    server, speculation = scenario.server, scenario.speculation
    share = server.memory_utilization
    setups = [one for one in setups if share in _shares(one)]
    for one in setups:
        same_draft = same_model(one.draft, speculation.draft) and one.has_drafter == bool(speculation.drafter)
        theirs = one.tp or server.tp, getattr(one, "draft_gpus", None) or 0, one.quantization, one.kv_dtype
        ours = server.tp, speculation.draft_gpus, server.quantization, server.kv_dtype
        same_draft &= (getattr(one, "dp_attention", None) or 1) == server.ranks
        if same_draft and theirs == ours and (tokens := cache_tokens(one, server.target, server.tp)):
            sizes = estimated_cache(scenario, None) if scenario.is_at_hand else KvCache()
            return sizes._replace(tokens=tokens, sure_tokens=tokens)
    gib = next(filter(None, (implied_gib(one, server) for one in setups)), None)
    return estimated_cache(scenario, None, gib) if gib and scenario.is_at_hand else None


def unused_caches(setups: Iterable[ServerSetup], target: str) -> list[Note]:
    """A note, if the files give this target's cache only in tokens that are not the simulator's."""
    sized = [one for one in setups if one.kv_cache_tokens and not one.other_parallelism]
    if not sized or any(cache_tokens(one, target) for one in sized):
        return []
    text = (
        f"The imported cache size is left out: {short_name(target)} has layers with a window or a state, so "
        "a server's count of tokens does not tell its memory. Import vLLM's log with its line "
        '"Available KV cache memory", or give a run that figure as kv_cache_gib.'
    )
    return [warning("cache_size_left_out", text)]


def _served(setup: ServerSetup, target: str | None, tp: int | None = None) -> Scenario:
    """`target` has the config, which a server's own name for it may not lead to."""
    served = scenario_of_setup(setup).changed(
        target=target, dp_attention=getattr(setup, "dp_attention", None)
    )
    return served.filled(tp=tp or setup.ep or served.server.dp_attention)


def _shares(setup: ServerSetup) -> tuple[float, ...]:
    """A server that was given none stands for a question that gives none."""
    given = setup.memory_utilization
    return (given,) if given else (DEFAULT_MEMORY_UTILIZATION, memory_share(scenario_of_setup(setup).server))


def _is_hybrid(placement: Placement) -> bool:
    return any(one and (one.window_values or one.state_bytes) for one in (placement.target, placement.draft))
