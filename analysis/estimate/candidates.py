"""Where a draft may run, and how long its drafts may be. Every search tries these."""

from typing import Literal

from ...sim.costs.placement import TYPICAL_BLOCK_DRAFTS, Drafter
from ...sim.methods.lookup import method_named
from ...sim.serving.mean_step import SerialReplica
from ...sim.serving.traffic import Lengths
from ..scenario.engines import GPU_COUNTS, splits
from ..scenario.scenario import Scenario
from .evaluation import latency_ratio
from .resolved import Resolved
from .sources import Sources

Placing = Literal["shared", "own"]
_GAMMAS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20, 24, 32)
_ALWAYS_TRIED = 8
_BLOCK_GAMMAS = (1, 3, 5, 7, 11, 15)


def gammas_for(drafter: Drafter | None, longest: int | None = None) -> tuple[int, ...]:
    """A block head stops at its `longest` draft, or at a typical one."""
    if not (longest := longest or TYPICAL_BLOCK_DRAFTS.get(drafter)):
        return _GAMMAS
    return (*(one for one in _BLOCK_GAMMAS if one < longest), min(longest, _GAMMAS[-1]))


def useful_gammas(resolved: Resolved, method: str) -> list[int]:
    """Those that may be best at some load. No batch gains from a longer draft than a lone request does."""
    speculation, workload = resolved.scenario.speculation, resolved.scenario.workload
    gammas = gammas_for(speculation.drafter, speculation.longest_draft)
    if not (method_named(method).in_vllm and resolved.acceptance):
        # Past c, a draft that works beside the target holds it up.
        return [one for one in gammas if one <= max(_ALWAYS_TRIED, 2 * (latency_ratio(resolved) or 0))]
    lengths = Lengths(workload.input_tokens or 1, workload.output_tokens or 1, workload.mean_context)
    alone = SerialReplica(resolved.deployment.costs, resolved.settings.schedule, lengths)
    seconds = [alone.answer_seconds(1, one, resolved.acceptance.tokens_per_round(one)) for one in gammas]
    return list(gammas[: seconds.index(min(seconds)) + 2])  # one more, since a mean step is not exact


def suits(drafter: Drafter | None, method: str) -> bool:
    """A head or look-up waits for the target's pass, so it serves only plain speculation."""
    return drafter in (None, "model") or method_named(method).in_vllm


def own_gpus(scenario: Scenario, sources: Sources) -> int | None:
    """For a draft model: the fewest that leave at least as much memory for its cache as its weights take."""
    server, speculation = scenario.server, scenario.speculation
    if speculation.drafter != "model":
        return None
    has_run = bool(sources.runs_of(server.target)) or not server.gpu
    if not (model := sources.architecture(speculation.draft or "", has_run)):
        return None
    gpu = sources.gpus.get(server.gpu or "")
    roomy = (
        count for count in GPU_COUNTS if not gpu or 2 * model.stored_bytes <= count * gpu.memory_gib * 2**30
    )
    return next((count for count in roomy if splits(model, count)), None)
