"""The GPUs and the precisions that would hold a scenario's models and its requests."""

from collections.abc import Iterable, Mapping
from math import ceil
from typing import NamedTuple

from ...sim.costs.gpus import Gpu
from ...sim.costs.models.architecture import Architecture
from ...sim.costs.models.quantization import Quantization
from ...sim.costs.placement import held_slots
from ...sim.serving.admission import BLOCK_TOKENS
from ..scenario.engines import GPU_COUNTS, moved_to, splits
from ..scenario.memory import estimated_cache
from ..scenario.scenario import Scenario

LEAST_CACHE = 4096  # tokens, with fewer of which nobody would serve
_NODE_GPUS = 8
_SPARE_SLOTS = 4 * BLOCK_TOKENS  # for a draft's tokens, and for what rounding to blocks takes
_MANY_NODES = (32, 64, 128)
_NAMED_GPUS = 3


def counts_in_a_node(gpu: Gpu, model: Architecture | None, ep: int | None) -> list[int]:
    """The sizes of a replica that its heads, its experts and the GPUs' links allow."""
    return _even([tp for tp in GPU_COUNTS if tp <= gpu.max_tp], model, ep)


def counts_on_two_nodes(gpu: Gpu, model: Architecture | None, ep: int | None) -> list[int]:
    return _even([2 * _NODE_GPUS], model, ep) if gpu.has_network else []


def _even(counts: Iterable[int], model: Architecture | None, ep: int | None) -> list[int]:
    return [tp for tp in counts if tp % (ep or 1) == 0 and splits(model, tp)]


class _Holder(NamedTuple):
    gpu: str
    tp: int
    precision: Quantization | None  # None is the one that was asked for
    price: float
    nodes: int

    def __str__(self) -> str:
        precision = f" with --quantization {self.precision}" if self.precision else ""
        nodes = f" in {self.nodes} nodes" if self.nodes > 1 else ""
        return f"{self.tp} × {self.gpu}{nodes}{precision}"


class Misfit(NamedTuple):
    """An error's message. A plan passes over many and reads none, so the remedy is sought only when read."""

    cause: str
    scenario: Scenario
    tokens: float
    gpus: Mapping[str, Gpu]

    def __str__(self) -> str:
        remedy = what_would_hold(self.scenario, self.tokens, self.gpus) or "Try a larger --tp or --gpu."
        return f"{self.cause} {remedy}"

    def __repr__(self) -> str:
        return repr(str(self))


def what_would_hold(scenario: Scenario, tokens: float, gpus: Mapping[str, Gpu]) -> str:
    """A sentence with the fewest GPUs at each precision, and other GPUs, for a request of so many tokens.

    It is empty where no config tells the models' size.
    """
    if not scenario.is_at_hand:
        return ""
    own, placement = scenario.server.gpu, scenario.placement
    stored, has_ranks = placement.target.precision, placement.ranks > 1
    # These spread the experts over all of a replica's GPUs, however many it has.
    spreads = has_ranks or (placement.ep > 1 and scenario.server.runs_in == "vllm")
    ep = None if spreads else scenario.server.ep
    drafts = [placement.draft] if placement.drafter == "model" and not placement.draft_gpus else []

    def fewest(name: str, precision: Quantization | None, more: Iterable[int] = ()) -> _Holder | None:
        gpu, model = gpus[name], placement.target
        counts = [*counts_in_a_node(gpu, model, ep), *counts_on_two_nodes(gpu, model, ep)]
        changed = scenario.changed(quantization=precision or scenario.server.quantization)
        for tp in counts + (_even(more, model, ep) if gpu.max_tp >= _NODE_GPUS else []):
            tried = changed.changed(tp=tp, ep=tp if spreads else ep, dp_attention=tp if has_ranks else None)
            if all(splits(one, tp) for one in drafts) and _holds(tried, gpu, tokens):
                return _Holder(name, tp, precision, tp * gpu.price, ceil(tp / gpu.in_a_node))
        return None

    def precisions(name: str) -> list[Quantization | None]:
        fewer_bits: list[Quantization | None] = ["fp8"] if stored == "bf16" else []
        if stored not in ("fp4", "int4"):
            fewer_bits.append("fp4" if gpus[name].fp4_tflops else "int4")
        return [None, *fewer_bits]

    def best_on(name: str, more: Iterable[int] = ()) -> _Holder | None:
        return next(filter(None, (fewest(name, one, more) for one in precisions(name))), None)

    here: dict[int, _Holder] = {}  # fewer bits are named only where they save GPUs
    for found in filter(None, (fewest(own, one) for one in precisions(own)) if own and own in gpus else ()):
        here.setdefault(found.tp, found)
    usual = [name for name, gpu in gpus.items() if gpu.searched or name == own]
    others = list(filter(None, (best_on(name) for name in usual if name != own)))
    if not (here or others):
        others = list(filter(None, (best_on(name, _MANY_NODES) for name in usual)))
    others.sort(key=lambda one: (bool(one.precision), one.nodes > 1, one.tp, one.price))
    if not (named := [*here.values(), *others[:_NAMED_GPUS]]):
        return "No GPUs of the catalog would hold it. Shorten the requests, or add a GPU of your own."
    *first, last = map(str, named)
    listed = f"{', on '.join(first)}, or on {last}" if first else last
    return f"It would fit on {listed}. Set --tp and --gpu for one of those."


def _holds(scenario: Scenario, gpu: Gpu, tokens: float) -> bool:
    cache = estimated_cache(moved_to(scenario, gpu), gpu)
    return cache.tokens >= LEAST_CACHE and cache.sure_tokens >= held_slots(cache.shape, tokens) + _SPARE_SLOTS
