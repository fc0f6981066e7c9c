"""`Costs`, made ready once for the many plays that are priced at them."""

from typing import Any, NamedTuple, Self

from ..costs.tables import Costs


class CostArrays(NamedTuple):
    costs: Costs
    # `Seconds` in plain tuples. numba would take longer to check their names than to price a play.
    seconds: tuple[Any, ...]
    by_context: bool  # whether a round's time or memory depends on the length of its text

    @classmethod
    def of(cls, costs: Costs) -> Self:
        seconds = costs.seconds_as_arrays
        plain = tuple(seconds.target), tuple(seconds.draft), *seconds[2:]
        contexts = max(len(costs.target.contexts), len(costs.draft.contexts))
        return cls(costs, plain, contexts > 1 or any(seconds.kv_bytes))
