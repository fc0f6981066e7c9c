"""Refuse a method of the user's own that has a decision which no loop would ever ask."""

import inspect
from difflib import get_close_matches

from ..support.errors import InputError
from .base import CHAIN_DECISIONS, LANE_DECISIONS, TREE_DECISIONS, Method
from .table import BUILT_IN

_OF_A_ROUND = (*CHAIN_DECISIONS, *LANE_DECISIONS, *TREE_DECISIONS)
_DECISIONS = (*_OF_A_ROUND, "stops_early", "in_a_batch")


def require_effective(method: type[Method]) -> None:
    """Otherwise it would silently run as the method that it extends."""
    name, built_in = method.name, (Method, *BUILT_IN.values(), object)
    own = {key: one for cls in method.__mro__[::-1] if cls not in built_in for key, one in vars(cls).items()}
    if method.has_lanes and method.grows_tree:
        raise InputError(f"{name} cannot both have lanes and grow a tree: a tree is drafted before the pass.")
    for key in own.keys() & _DECISIONS:
        if not callable(getattr(method, key)):
            hint = " The switch for lanes is has_lanes." if key == "has_lane" else ""
            raise InputError(f"{name}'s {key} should be a function.{hint}")
    unasked = (
        (LANE_DECISIONS, not method.has_lanes, "it has no lanes. Set has_lanes = True"),
        (TREE_DECISIONS, not method.grows_tree, "it drafts a chain. Extend specbranch.sim.methods.Tree"),
        (CHAIN_DECISIONS, method.grows_tree, "a tree has no trunk. End a path by a node_score of 0"),
    )
    called = {used for one in own.values() if inspect.isfunction(one) for used in one.__code__.co_names}
    for decisions, is_unasked, reason in unasked:
        if is_unasked and (found := [key for key in decisions if key in own and key not in called]):
            raise InputError(f"{name}'s {found[0]} would never be asked, since {reason}, or remove it.")
    if not method.grows_tree and "verified_tokens" in own:
        raise InputError(f"{name}'s verified_tokens would prune nothing, since it drafts a chain. Remove it.")
    for key, one in own.items():
        is_stray = not (
            key.startswith("_") or key in called or key in method.settings or hasattr(Method, key)
        )
        meant = _DECISIONS if inspect.isfunction(one) else ("has_lanes", "grows_tree")
        if is_stray and (close := get_close_matches(key, meant, 1, 0.75)):
            raise InputError(f"Nothing reads {name}'s {key}. Did you mean {close[0]}?")
        if is_stray and inspect.isfunction(one) and not own.keys() & _OF_A_ROUND:
            raise InputError(
                f"Nothing calls {name}'s {key}, and it overrides no decision. Name it after one: "
                f"{', '.join(_OF_A_ROUND)}."
            )
