"""How a tree grows, a level for each draft step. The simulators and the engine all call this.

Node 0 is the root, the newest committed token, and each level's nodes follow those of the level before.
A level is chosen from its parents' confidences before any of its tokens is drawn, so whether a token is
verified never depends on its own value. Only `prune` breaks that.
"""

from typing import Any

from ..records.rounds import Outcome, RoundPlan
from ..sampling import Sampling
from ..support.errors import InputError
from .base import MAX_LANES, USE_CONFIDENCE, Method, RankOdds, level_width
from .lanes import band_of

# A tree is [field][node], in floats: an array for compiled code, and otherwise lists.
# The caller writes CONFIDENCE: the draft's, about the token after that node.
FIELDS = 7
PARENT, RANK, CHANCE, CONFIDENCE, VERIFIED, _CHILDREN, _NEXT_SCORE = range(FIELDS)
_LEAST_CHANCE = 1e-300  # so that a long chain never ends by underflow


def tree_dimensions(schedule: Method) -> tuple[int, int]:
    """Room for any tree of this schedule. It can be used again for each round."""
    return FIELDS, 1 + schedule.most_nodes


def empty_tree(schedule: Method) -> list[list[float]]:
    fields, nodes = tree_dimensions(schedule)
    return [[0.0] * nodes for _ in range(fields)]


def grow_level(schedule: Method, odds: RankOdds, tree: Any, depth: int, first: int, end: int) -> int:
    """Give the nodes from `first` up to `end` their children, which have this depth. Tell where those end.

    A node's children come in the order of their ranks, so one that has any has the draft's own sample.
    """
    if depth == 1:
        tree[CHANCE][0] = tree[VERIFIED][0] = 1.0
    full = end + level_width(schedule, depth)
    for parent in range(first, end):
        tree[_CHILDREN][parent] = 0
        tree[_NEXT_SCORE][parent] = _score(schedule, odds, tree, depth, parent, full - end)
    for node in range(end, full):
        best = first
        for parent in range(first, end):
            if node == full - 1 and node > end and not tree[_CHILDREN][parent]:
                tree[_NEXT_SCORE][parent] = _score(schedule, odds, tree, depth, parent, 1)
            if tree[_NEXT_SCORE][parent] > tree[_NEXT_SCORE][best]:
                best = parent
        if not tree[_NEXT_SCORE][best] > 0:
            return node
        rank = int(tree[_CHILDREN][best])
        tree[PARENT][node], tree[RANK][node], tree[VERIFIED][node] = best, rank, 1.0
        tree[CHANCE][node] = _chance(odds, tree, best, rank)
        tree[_CHILDREN][best] = rank + 1
        tree[_NEXT_SCORE][best] = _score(schedule, odds, tree, depth, best, 1)
    return full


def _score(schedule: Method, odds: RankOdds, tree: Any, depth: int, parent: int, room: int) -> float:
    """Of a node's next child. Where there is room for two, rank 0 may come along for the sake of rank 1."""
    next_rank, score = int(tree[_CHILDREN][parent]), 0.0
    for rank in range(next_rank, min(next_rank + min(room, 2), MAX_LANES)):
        score = max(score, schedule.node_score(_chance(odds, tree, parent, rank), depth, rank))
    return score


def _chance(odds: RankOdds, tree: Any, parent: int, rank: int) -> float:
    return max(tree[CHANCE][parent] * odds[band_of(tree[CONFIDENCE][parent])][rank], _LEAST_CHANCE)


def prune(schedule: Method, tree: Any, end: int) -> None:
    """Leave only the likeliest `verified_tokens` nodes to verify. When sampling, this biases the text."""
    if not 0 < schedule.verified_tokens < end:
        return
    for node in range(1, end):
        tree[VERIFIED][node] = 0.0
    for _ in range(schedule.verified_tokens - 1):
        best, highest = 0, 0.0
        for node in range(1, end):  # a parent comes first, and is no less likely than its child
            if tree[CHANCE][node] > highest and not tree[VERIFIED][node]:
                best, highest = node, tree[CHANCE][node]
        tree[VERIFIED][best] = 1.0


def require_lossless(verified_tokens: int | None, sampling: Sampling) -> None:
    if verified_tokens and not sampling.greedy:
        raise InputError(
            "verified_tokens prunes a tree after its tokens are drawn, which would bias a sampled answer. "
            "Use temperature 0, or leave verified_tokens out and limit the tree with lanes and epsilon."
        )


def plan_tree(position: int, tree: Any, steps: int, read: int, end: int) -> RoundPlan:
    """The work of a round whose `steps` draft steps read the first `read` nodes, the root included."""
    nodes = last = depth = 0
    for node in range(1, end):
        if tree[VERIFIED][node]:
            nodes, last = nodes + 1, node
    while last:
        depth, last = depth + 1, int(tree[PARENT][last])
    return RoundPlan(position, USE_CONFIDENCE, depth, steps, 0, 0, 0, nodes - depth, read - steps)


def settle_tree(tree: Any, end: int, reached: int, remaining: int) -> Outcome:
    """What a round commits, whose walk down the tree came to this node and then emitted another token.

    The request ends after `remaining` more tokens.
    """
    depth, node = 0, reached
    while node:
        depth, node = depth + 1, int(tree[PARENT][node])
    siblings, node = 0, reached
    for at in range(depth, 0, -1):
        siblings += at <= remaining and tree[RANK][node] > 0
        node = int(tree[PARENT][node])
    rejected = False
    for node in range(reached + 1, end):
        rejected |= depth < remaining and tree[PARENT][node] == reached and tree[VERIFIED][node] > 0
    return Outcome(min(depth, remaining) - siblings, min(depth + 1, remaining), rejected, False, siblings)
