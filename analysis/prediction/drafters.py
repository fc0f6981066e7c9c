"""What a drafter's kind alone decides: the methods that it can serve, and its unit costs."""

from collections.abc import Iterable, Sequence

from ...sim.costs.placement import BLOCK_HEADS, LOOK_UPS, Drafter
from ...sim.costs.tables import Costs, LatencyTable
from ...sim.methods.table import METHODS
from ...sim.support.errors import InputError
from ..estimate.candidates import suited
from ..scenario.drafters import DRAFTER_NAMES

# The passes that draft a whole trunk, where that is not one for each token.
PASSES_A_ROUND: dict[Drafter | None, int] = {**dict.fromkeys(BLOCK_HEADS, 1), **dict.fromkeys(LOOK_UPS, 0)}
# c where drafting is free. A draft step of no time would make it infinite.
FREE_LATENCY_RATIO = 1e5


def parse_drafters(given: str | Iterable[str]) -> list[Drafter]:
    known = {str(name): name for name in DRAFTER_NAMES}
    names = [str(name).strip().lower() for name in (given.split(",") if isinstance(given, str) else given)]
    if unknown := [name for name in names or [""] if name not in known]:
        raise InputError(f"There is no drafter {unknown[0]!r}. Choose from {', '.join(known)}.")
    return [known[name] for name in dict.fromkeys(names)]


def are_named(methods: Sequence[str]) -> bool:
    return set(methods) != set(METHODS)


def methods_for(
    methods: list[str], drafters: Sequence[Drafter | None], engine: str | None = None
) -> list[str]:
    """Of all the methods, those that one of the drafters suits. One that was named must suit."""
    usable = [name for name in methods if suited(drafters or [None], name, are_named(methods), engine)]
    if usable != methods and are_named(methods):
        unusable = next(name for name in methods if name not in usable)
        raise InputError(
            f"{unusable} does not run with {DRAFTER_NAMES[drafters[0] or 'model']}. "
            "Use --method sps, or a draft model."
        )
    return usable


def unit_costs(drafter: Drafter | None, latency_ratio: float, round_overhead: float, shares: bool) -> Costs:
    costs = Costs.unit(latency_ratio, round_overhead, shares or drafter not in (None, "model"))
    if drafter not in PASSES_A_ROUND:
        return costs
    once = round_overhead + PASSES_A_ROUND[drafter]
    free = LatencyTable.flat(latency_ratio / FREE_LATENCY_RATIO)
    return costs.model_copy(update={"draft": free, "rollback": once})
