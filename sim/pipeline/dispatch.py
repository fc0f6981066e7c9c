"""How compiled code calls a method: a schedule becomes a tuple of numbers, whose type knows its decisions.

The built-in methods share one type and are told apart by a number, so they compile once for all. A user's
own method gets a type, and so a compilation, of its own.
"""

import inspect
from collections import namedtuple
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from numba import types
from numba.extending import overload_method

from ..methods.base import Method
from ..methods.table import BUILT_IN, METHODS, SETTINGS
from ..support.jit import OPTIONS, jitable

_TRAITS = (
    "uses_draft",
    "has_lanes",
    "grows_tree",
    "replays_passes",
    "reads_confidence",
    "reads_entropy",
    "reach",
)
_NUMBERED = [BUILT_IN[name] for name in METHODS]  # an ablation decides as the whole method does

Packed = namedtuple("Packed", ["number", *_TRAITS, *SETTINGS])  # type: ignore[misc]
_own_methods: dict[type, type[Method]] = {}  # by their tuple's type

_tuple_method = partial(
    overload_method, types.BaseNamedTuple, strict=False, jit_options={"forceinline": True, **OPTIONS}
)


def packed(schedule: Method) -> Any:
    method: Any = type(schedule)
    if method.name not in BUILT_IN:
        own = _own_tuple(method)
        return own._make(getattr(schedule, name) for name in own._fields)
    settings = (one.kind(getattr(schedule, name, 0)) for name, one in SETTINGS.items())
    number = next(number for number, one in enumerate(_NUMBERED) if isinstance(schedule, one))
    return Packed._make([number, *(getattr(schedule, name) for name in _TRAITS), *settings])


@cache
def _own_tuple(method: Any) -> Any:
    members = {name: one for name, one in inspect.getmembers(method) if not name.startswith("_")}
    constants = [name for name, one in members.items() if isinstance(one, int | float)]
    fields = list(dict.fromkeys([*_TRAITS, *method.settings, "hrad", *constants]))
    # numba's dispatch takes two tuples with the same name and fields for one type.
    own = namedtuple(f"Own{len(_own_methods)}", fields)  # type: ignore[misc]
    _own_methods[own] = method
    for name, _ in inspect.getmembers(method, inspect.isfunction):
        if not hasattr(Method, name):
            _allow_helper(name)
    return own


@_tuple_method("trunk_length")
def _trunk_length(self: Any, confidences: Any, entropies: Any, signal: Any) -> Any:
    return _decision(self.instance_class, "trunk_length")


@_tuple_method("lane_count")
def _lane_count(self: Any, confidence: Any) -> Any:
    return _decision(self.instance_class, "lane_count")


@_tuple_method("has_lane")
def _has_lane(self: Any, odds: Any, confidences: Any, agreed: Any, rank: Any, lanes: Any) -> Any:
    return _decision(self.instance_class, "has_lane")


@_tuple_method("level_width")
def _level_width(self: Any, depth: Any) -> Any:
    return _decision(self.instance_class, "level_width")


@_tuple_method("node_score")
def _node_score(self: Any, chance: Any, depth: Any, rank: Any) -> Any:
    return _decision(self.instance_class, "node_score")


@cache
def _decision(packing: Any, name: str) -> Callable[..., Any]:
    """A function that calls the right method's decision, for a tuple of this type.

    It is written as source, because a chain of closures would compile a second more slowly.
    """
    default = getattr(_own_methods.get(packing, Method), name)
    numbered = enumerate(getattr(one, name) for one in _NUMBERED if packing is Packed)
    others = {number: function for number, function in numbered if function is not default}
    call = f"({', '.join(inspect.signature(getattr(Method, name)).parameters)})"
    lines = [f"    if self.number == {number}: return decide_{number}{call}" for number in others]
    scope: dict[str, Any] = {f"decide_{number}": jitable(function) for number, function in others.items()}
    scope |= {"default": jitable(default), "__name__": __name__}
    exec("\n".join([f"def decide{call}:", *lines, f"    return default{call}"]), scope)
    return scope["decide"]


@cache
def _allow_helper(name: str) -> None:
    """Let a user's decision call another function of its class."""

    @_tuple_method(name)
    def helper(self: Any, *arguments: Any) -> Any:
        if function := getattr(_own_methods.get(self.instance_class), name, None):
            jitable(function)
            return lambda self, *arguments: function(self, *arguments)
        return None
