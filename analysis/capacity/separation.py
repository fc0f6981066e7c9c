"""Whether separate prefill servers are cheaper: the options with two pools, and what they save."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from math import inf

from ...sim.support.progress import Progress
from ...sim.support.threads import side_by_side
from ...sim.support.validated import Record
from ..estimate.resolved import Resolved
from .choice import Choice
from .search import Search
from .space import Family, Layout, SearchSpace
from .trial import Trial

_CHEAPER = 1 - 1e-6
_USUAL_TPOT_MS = 30.0  # it only ranks the layouts of a prefill pool, where users set the pace


class Separation(Record):
    """The cheapest deployments that the engine runs with one pool and with two. Null if none was found."""

    together: Choice | None
    separate: Choice | None  # unless it was asked for, only one that costs less is looked for
    saving: float | None  # of the price of `together`
    sentence: str = ""


def with_two_pools(
    space: SearchSpace, search: Search, rivals: Sequence[Trial], progress: Progress
) -> tuple[list[Family], list[Trial]]:
    """The families that might cost less than their `rivals` with one pool, and the best of them."""
    deployable = [one for one in rivals if one.option.deployable]

    def price_to_beat(option: Resolved) -> float:
        alike = (one.price for one in deployable if option.gamma or not one.speculates)
        return _CHEAPER * min(alike, default=inf)

    @cache
    def layouts(gpu: str | None) -> list[Layout]:
        """Of a prefill replica, the cheapest for these prompts first."""
        pools = {one: found for one in space.layouts(gpu, "prefill") if (found := space.resolved(one))}
        prices = dict(zip(pools, side_by_side(_rated(search).prefill_price, pools.values()), strict=True))
        return sorted((one for one in pools if prices[one] < inf), key=prices.__getitem__)

    families = []
    for family in space.families("decode"):
        options = [one for one in family if search.fits(one)]
        one_gpu = family[0].deployment.price_per_gpu_hour
        if options and search.least_price(options) + one_gpu < price_to_beat(family[0]):
            paired = (space.paired(options, one) for one in layouts(family[0].scenario.server.gpu))
            families.append(next((one for one in paired if one and search.fits(one[-1])), []))
    families = list(filter(None, families))
    return families, search.cheapest(families, progress, price_to_beat, finalists=2)


def _rated(search: Search) -> Search:
    load = search.load
    if not load.is_closed:
        return search
    seconds = load.mean_tokens[1] * (search.objective.tpot_ms or _USUAL_TPOT_MS) / 1000
    return replace(search, load=load.sending(load.level / seconds))
