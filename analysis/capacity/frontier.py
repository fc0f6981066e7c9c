"""Cost against each user's speed: fuller batches make a token cheaper, and slower."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import inf

from ...sim.serving import serve
from ...sim.support.threads import side_by_side
from ...sim.support.validated import Record
from ..estimate.resolved import Resolved
from .by_load import answer_seconds
from .load import Load
from .search import Search
from .space import Family
from .trial import Trial

_LAYOUTS = 3  # with speculation, and as many without
_FEWEST_REQUESTS, _TURNOVERS = 48, 3
_STEP = 2  # between two loads


class FrontierPoint(Record):
    """One replica with so many users who never pause, and its share of any prefill pool as it was planned."""

    speculates: bool
    gpu: str | None
    tp: int
    dp_attention: int
    separate_prefill: bool
    draft: str | None
    gamma: int | None
    users: int
    tokens_per_second_per_user: float  # 1 ÷ the mean TPOT
    cost_per_million_tokens: float  # of output
    cost_per_million_all_tokens: float


def frontier(
    trials: Sequence[Trial], search: Search, family_of: Callable[[Resolved], Family]
) -> list[FrontierPoint]:
    """Of the first few layouts that can be deployed, the points that no other beats in both respects."""
    found = []
    for speculates in (True, False):
        own = [one for one in trials if one.speculates == speculates and one.option.deployable]
        layouts = {id(one.option.costs): one for one in reversed(own)}
        chosen = [one for one in own if layouts[id(one.option.costs)] is one][:_LAYOUTS]
        jobs = [(one, users) for one in chosen for users in _loads(one.option, search)]
        points = side_by_side(lambda job: _point(*job, family_of(job[0].option), search), jobs)
        cheapest = inf
        for point in sorted(points, key=lambda one: -one.tokens_per_second_per_user):
            if point.cost_per_million_tokens < cheapest:
                cheapest = point.cost_per_million_tokens
                found.append(point)
    return found


def _loads(option: Resolved, search: Search) -> Iterator[int]:
    """Up to the batch that a replica holds, which nearly fills its cache."""
    users, most = option.deployment.ranks, int(0.9 * search.steady(option).batch[-1])
    while users * _STEP**0.5 < most:
        yield users
        users *= _STEP
    yield max(1, most)


def _point(planned: Trial, users: int, family: Family, search: Search) -> FrontierPoint:
    load, metrics = search.load, planned.metrics(search.load)
    options = [one for one in family if one.deployable] or [planned.option]
    option = min(options, key=lambda one: answer_seconds(one, load.lengths, users, one.gamma))
    tpot, rate = _steady_run(option, load, users, metrics.prefix_hit_rate)
    price = option.deployment.price_per_hour / 3600 / rate  # of a request
    pool_price = planned.price - planned.replicas * option.deployment.price_per_hour
    price += pool_price / 3600 / metrics.request_throughput
    server, speculation, *_ = option.scenario
    return FrontierPoint(
        speculates=planned.speculates,
        gpu=server.gpu,
        tp=server.tp or 1,
        dp_attention=server.ranks,
        separate_prefill=bool(option.prefill),
        draft=speculation.draft,
        gamma=option.settings.gamma,
        users=users,
        tokens_per_second_per_user=1 / tpot,
        cost_per_million_tokens=price / load.mean_tokens[1] * 1e6,
        cost_per_million_all_tokens=price / sum(load.mean_tokens) * 1e6,
    )


def _steady_run(option: Resolved, load: Load, users: int, hit_rate: float) -> tuple[float, float]:
    """A token's mean seconds, and the requests that a replica answers in a second."""
    replica = option.deployment
    share = load.share_of_ranks(replica.ranks, users)
    own = max(1, round(users * share))
    _, traffic, stride = load.users(own, max(_FEWEST_REQUESTS, _TURNOVERS * own))
    if load.has_blocks:
        traffic = traffic.with_hit_rate(hit_rate, int(load.lengths.shared))
    # Users who all began at once would wait for each other's prompts.
    seconds = answer_seconds(option, load.lengths, users, option.gamma)
    traffic = replace(traffic, arrivals=load.staggered(len(traffic), own) * seconds)
    traffic = traffic.within(option.longest_request)
    service = serve(replica.share(share), traffic, option.acceptance, seed=load.seed, stride=2 * stride)
    tokens = service.requests["output_tokens"].mean() / load.mean_tokens[1]
    return max(service.mean_ms("tpot") / 1000, 1e-9), tokens * own / share / service.mean_ms("e2e") * 1000
