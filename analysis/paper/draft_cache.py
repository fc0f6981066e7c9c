"""The KV cache that guesses take beyond the committed text: for lanes, dense trees and pruned ones."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...sim.methods.settings import Settings
from ...sim.records.rounds import Run
from ...sim.records.totals import cached_tokens
from .cases import PaperCase

Entries = tuple[int, int]  # in the target's cache, and in the draft's


@dataclass(frozen=True)
class HeldEntries:
    """At the round that holds the most."""

    entries: int  # in both models
    share: float  # of the bytes of both whole caches, at the end of the longest request
    evidence: str
    settings: str


class TreeComparison(NamedTuple):
    depth: int  # SpecBranch's γ
    width: int  # the most lanes that it forked
    branches: HeldEntries
    dense: HeldEntries  # every node has `width` children
    pruned: HeldEntries  # every level has `width` nodes
    tuned: HeldEntries  # `tree` at its own best settings


def compare_with_trees(case: PaperCase) -> TreeComparison:
    branches, tuned, runs = case.observe("specbranch"), case.observe("tree"), case.runs("specbranch")
    depth, width = branches.settings.gamma or 0, max(one.plan.lanes for run in runs for one in run.rounds)
    pruned = Settings.checked(method="tree", gamma=depth, lanes=width, epsilon=0)
    in_target, in_draft = case.costs.seconds.kv_bytes
    text = max(run.prompt_tokens + run.tokens + 1 for run in runs) * (in_target + in_draft)

    def peak(rounds: Collection[Entries], evidence: str, settings: str) -> HeldEntries:
        entries = max(map(sum, rounds))
        size = max(target * in_target + draft * in_draft for target, draft in rounds)
        return HeldEntries(entries, size / (size + text), evidence, settings)

    return TreeComparison(
        depth,
        width,
        peak(entries_beyond_text(runs), branches.evidence, branches.settings.describe()),
        peak([dense_tree(depth, width)], "counted", f"γ={depth}, k={width}"),
        peak(entries_beyond_text(case.varied(pruned).runs), "simulated", pruned.describe()),
        peak(entries_beyond_text(case.runs("tree")), tuned.evidence, tuned.settings.describe()),
    )


def entries_beyond_text(runs: Sequence[Run]) -> set[Entries]:
    """What any of their rounds held at its barrier."""
    return {
        (max(0, target - plan.position), max(0, draft - plan.position))
        for run in runs
        for plan, _, _ in run.rounds
        for target, draft in [cached_tokens(plan, 0)]
    }


def dense_tree(depth: int, width: int) -> Entries:
    """The target reads every node, and the draft all but the leaves."""
    levels = [width**level for level in range(1, depth + 1)]
    return sum(levels), sum(levels[:-1])
