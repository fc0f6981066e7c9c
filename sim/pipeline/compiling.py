"""Whether numba can compile a method of the user's own. If not, the simulators run it in Python."""

from collections.abc import Iterable

from ..acceptance.alpha_model import AlphaModel
from ..acceptance.request_set import Columns, RequestSet
from ..methods.base import Method
from ..methods.settings import Settings
from ..methods.table import BUILT_IN
from ..support.notes import Note, remark
from .replay import Scratch, next_round, scratch_for

ADVICE = "Loops over numbers compile; lists, other objects and calls to most libraries do not."
_obstacles: dict[type[Method], str | None] = {}


def obstacle(schedule: Method) -> str | None:
    method = type(schedule)
    if method.name not in BUILT_IN and method not in _obstacles:
        _obstacles[method] = _tried(schedule)
    return _obstacles.get(method)


def compile_notes(chosen: Iterable[Settings]) -> list[Note]:
    return [
        remark(
            "not_compiled",
            f"numba cannot compile {one.method} ({cause}), so Python simulates it, far more slowly. {ADVICE}",
        )
        for one in chosen
        if one.method not in BUILT_IN and (cause := obstacle(one.schedule))
    ]


def _tried(schedule: Method) -> str | None:
    """Every decision is asked within a round, and both loops reuse what is compiled here."""
    from numba import typeof  # slow to import

    from ..support.jit import compiled, first_cause
    from .dispatch import packed

    columns = RequestSet(AlphaModel(), 1, 0).of(Settings(method="ar"))
    try:
        arguments = packed(schedule), columns, 0, 1, 0, scratch_for(schedule)
        compiled(_one_round).compile(tuple(map(typeof, arguments)))
    except Exception as error:  # numba's own, and whatever its passes raise on code that they do not know
        return first_cause(error)
    return None


def _one_round(
    schedule: Method, columns: Columns, request: int, position: int, carried: int, scratch: Scratch
) -> int:
    return next_round(schedule, columns, request, position, carried, scratch)[1].committed
