"""Where a draft may run, and how long its drafts may be. Every search tries these."""

from collections.abc import Collection
from typing import Literal

from ...sim.costs.placement import TYPICAL_BLOCK_DRAFTS, Drafter
from ...sim.methods.base import Method
from ...sim.methods.lookup import method_named
from ...sim.methods.tree import Tree
from ...sim.serving.mean_step import SerialReplica
from ...sim.serving.traffic import Lengths
from ..scenario.drafters import can_run
from ..scenario.engines import GPU_COUNTS, splits
from ..scenario.scenario import Scenario, Speculation, settings_for
from .evaluation import latency_ratio
from .resolved import Resolved
from .sources import Sources

Placing = Literal["shared", "own"]
_GAMMAS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20, 24, 32)
_ALWAYS_TRIED = 8
_SMALLEST_TREE = 3  # a root and two children
_BLOCK_GAMMAS = (1, 3, 5, 7, 11, 15)


def gammas_for(drafter: Drafter | None, longest: int | None = None) -> tuple[int, ...]:
    """A block head stops at its `longest` draft, or at a typical one."""
    if not (longest := longest or TYPICAL_BLOCK_DRAFTS.get(drafter)):
        return _GAMMAS
    return (*(one for one in _BLOCK_GAMMAS if one < longest), min(longest, _GAMMAS[-1]))


def gammas_of(method: type[Method], speculation: Speculation) -> list[int]:
    """A method of the user's own may allow fewer."""
    low, high = method.gamma.low, method.gamma.high
    possible = gammas_for(speculation.drafter, speculation.longest_draft)
    return [one for one in possible if low <= one <= high] or [int(low)]


def useful_gammas(resolved: Resolved, method: str) -> list[int]:
    """Those that may be best at some load. No batch gains from a longer draft than a lone request does."""
    speculation, workload = resolved.scenario.speculation, resolved.scenario.workload
    found = method_named(method)
    gammas = gammas_of(found, speculation)
    if not (resolved.acceptance and (found.in_vllm or found.grows_tree)):
        # Past c, a draft that works beside the target holds it up.
        return [one for one in gammas if one <= max(_ALWAYS_TRIED, 2 * (latency_ratio(resolved) or 0))]
    lengths = Lengths(workload.input_tokens or 1, workload.output_tokens or 1, workload.mean_context)
    alone = SerialReplica(resolved.deployment.costs, resolved.settings.schedule, lengths)
    seconds = [alone.answer_seconds(1, one, resolved.acceptance.tokens_per_round(one)) for one in gammas]
    # One more, since a mean step is not exact, and another for what a tree catches.
    return list(gammas[: seconds.index(min(seconds)) + 2 + found.grows_tree])


def suited(
    drafters: Collection[Drafter | None], method: str, is_named: bool, engine: str | None = None
) -> list[Drafter | None]:
    """Those to try it with. A head gets what its engine runs, and a method by name if nothing else would."""
    found = method_named(method)
    takes_heads = found.in_vllm or (found.is_sglangs_tree and engine == "sglang")
    possible = [one for one in drafters if can_run(one, method)]
    return [one for one in possible if takes_heads or one in (None, "model")] or (
        possible if is_named else []
    )


def tree_sizes(gamma: int, lanes: int) -> list[int]:
    """The tokens that SGLang might verify of such a tree. With fewer, it would draft a level in vain."""
    least, most = max(gamma + 1, _SMALLEST_TREE), 1 + gamma * lanes
    sizes = {least, *Tree.verified_tokens.candidates, min(most, Tree.verified_tokens.candidates[-1])}
    return sorted(one for one in sizes if least <= one <= most) or [most]


def useful_values(option: Resolved, name: str) -> list[float]:
    """For one of its settings other than γ, while the others stay."""
    given, tree = option.settings.keywords, option.scenario.speculation.tree
    setting = method_named(option.settings.method).settings[name]
    if tree and option.tree_fit and name == "verified_tokens":
        return list(tree_sizes(tree.gamma, tree.lanes))
    if setting.default is not None or (tree and option.tree_fit and name == "epsilon"):  # which SGLang lacks
        return []
    if tree and name == "lanes":  # with one it is a chain
        return [
            one for one in setting.candidates if one > 1 and given["verified_tokens"] <= 1 + tree.gamma * one
        ]
    return [one for one in setting.candidates if not setting.below or one < given[setting.below]]


def with_gamma(option: Resolved, method: str, gamma: int) -> Resolved:
    """With the method's usual settings. SGLang's tree starts as the smallest that reaches this depth."""
    pruned = (
        {"verified_tokens": max(gamma + 1, _SMALLEST_TREE)}
        if method_named(method).is_sglangs_tree and option.tree_fit
        else {}
    )
    return option.changed(settings=settings_for(method, gamma, "skip", **pruned))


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
