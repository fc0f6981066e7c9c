"""Find the fewest replicas of each option that meet an objective, and so the cheapest deployments."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import ceil, inf
from typing import Any

import numpy as np

from ...sim.methods.base import Method
from ...sim.methods.lookup import method_named
from ...sim.serving import Objective, PositionAcceptance, Service
from ...sim.serving.service import replays_surely_meet, serve, serve_unless_hopeless
from ...sim.serving.steady_state import Lengths, SteadyState
from ...sim.support.progress import Progress, silent
from ...sim.support.threads import side_by_side
from ..estimate.candidates import useful_values
from ..estimate.resolved import Resolved
from ..scenario.scenario import settings_for
from .load import IDLE_SHARE, Effort, Load
from .prefill import PrefillPool, after, at_its_rate
from .space import Family
from .trial import Trial, gpus_of

# Runners-up are sought up to this many times the best price.
_RUNNER_UP_PRICE = 2.0
_FINALISTS = 6
_AT_ONCE = 2  # families. It is fixed, so that an answer does not depend on the machine
_NEARLY_FULL = 0.9
_CHEAPER = 1 - 1e-6  # of a price
_MORE_PREFILLS = 3  # sizes of a prefill pool that are tried before the other pool grows
_EVEN_STRIDES = 4
_PATIENCE = 2  # longer γ without a gain
_STANDARD_ERRORS = 3.0  # that the share of requests past a limit must keep from what the objective allows
# Replays of a trace show how much chance changes that share. A close call on a short trace gets more.
_FEWEST_REPLAYS, _MOST_REPLAYS, _REPLAYED_REQUESTS = 3, 10, 50_000
_COUNT_PRECISION = {"quick": 0.04, "thorough": 0.015}  # to which replicas are bisected
_LOWEST_LOAD, _LOAD_STEP, _BISECTIONS, _LOAD_STEPS = 0.02, 1.5, 5, 30


@dataclass(frozen=True)
class Search:
    load: Load
    objective: Objective
    max_gpus: int
    effort: Effort = "quick"
    alpha_factor: float = 1.0
    headroom: float = 0.0
    screens: bool = False  # it only ranks the options, and leaves their capacity unchecked
    is_idle: bool = False  # each request meets an empty server

    @property
    def thorough(self) -> "Search":
        return replace(self, effort="thorough")

    def at(self, factor: float) -> "Search":
        return replace(self, load=self.load.times(factor))

    def fits(self, option: Resolved) -> bool:
        """Whether the cache holds the longest request."""
        return self.load.longest_request <= option.longest_request

    def trial(self, option: Resolved, replicas: int, prefill_replicas: int = 0) -> Trial:
        """A prefill pool whose size is not given gets the fewest replicas that will do."""
        found = self._trial(option, replicas, False, prefill_replicas)
        assert found is not None
        return found

    def steady(self, option: Resolved) -> SteadyState:
        return _steady_state(option, self.alpha_factor, self.load.lengths)

    def most_load(self, option: Resolved, replicas: int) -> float:
        """Past it the queue grows, so there is no need to simulate. It is infinite where it is not known."""
        return replicas * self._capacity(option, overfills=False)

    def least_price(self, options: Sequence[Resolved]) -> float:
        """Of any of them, by their steady state."""
        gpus = min(self._in_steady_state(one) * one.deployment.gpus for one in options)
        return (gpus + self._least_prefill(options[0])) * options[0].deployment.price_per_gpu_hour

    def prefill_price(self, pool: Resolved) -> float:
        """Of the fewest of these prefill replicas that are in time."""
        load, most = self.load.times(1 + self.headroom), self.max_gpus // pool.deployment.gpus
        fits = load.longest_request <= pool.longest_request
        sizes = PrefillPool(pool.deployment, load, self.objective, "quick").sizes(most) if fits else []
        return sizes[0] * pool.deployment.price_per_hour if sizes else inf

    def _least_prefill(self, option: Resolved) -> float:
        """The GPUs that its prompts need at any rate."""
        if not (pool := option.fleet.prefill):
            return 0
        if self.load.is_closed:
            return pool.gpus
        return (
            pool.gpus
            * PrefillPool(pool, self.load.times(1 + self.headroom), self.objective, "quick").carrying
        )

    def passing(self, option: Resolved, replicas: int) -> Trial | None:
        """The trial with the headroom's traffic, if it meets the objective."""
        found = self.at(1 + self.headroom)._trial(option, replicas, gives_up=True)
        return found if found and found.meets else None

    def fewest(self, option: Resolved, guess: int = 1, most_price: float = inf) -> Trial | None:
        return self._fewest(self.passing, option, guess, most_price)

    def _fewest(
        self,
        passing: Callable[[Resolved, int], Trial | None],
        option: Resolved,
        guess: int,
        most_price: float,
    ) -> Trial | None:
        """Steps that double lead away from `guess` until the answer is bracketed, and then it is bisected."""
        most = self._at_most(option, most_price)
        failing = min(self._at_least(option) - 1, most)
        replicas = int(min(max(guess, failing + 1), most))
        best, step = None, 1 + replicas // 16
        while failing < (best.replicas * (1 - _COUNT_PRECISION[self.effort]) - 1 if best else most):
            if found := passing(option, replicas):
                best = found
            else:
                failing = replicas
            if best is None:
                replicas = min(replicas + step, most)
            else:
                replicas = max(best.replicas - step, ceil((failing + best.replicas - 1) / 2))
            step *= 2
        return best if best and best.price <= most_price + 1e-9 else None

    def sized(self, option: Resolved, guess: int = 1, most_price: float = inf) -> Trial | None:
        """At the load itself, with replicas that leave both the headroom and no doubt."""
        if not self.load.is_drawn:
            return self._fewest(self._replayed, option, guess, most_price)
        most = self._at_most(option, most_price)
        if not (least := self.fewest(option, guess, most_price)):
            return None
        replicas, prefills, step = least.replicas, least.prefill_replicas, 1 + least.replicas // 50
        while True:
            for more in range(_MORE_PREFILLS if prefills else 1):
                found = self.trial(
                    option, replicas, prefills + more * (1 + prefills // 25) if prefills else 0
                )
                is_affordable = found.gpus <= self.max_gpus and found.price <= most_price + 1e-9
                if found.meets and is_affordable and found.service.surely_meets_objective(_STANDARD_ERRORS):
                    return found
            if replicas == most:
                return None
            replicas, step = min(replicas + step, most), 2 * step

    def resized(self, planned: Trial, is_harder: bool, guess: int, most_price: float = inf) -> Trial | None:
        """For another load or α. Chance must not make a harder case need fewer replicas than `planned`."""
        is_thorough, is_affordable = self.effort == "thorough", planned.price <= most_price
        if self.alpha_factor != 1 and not planned.option.acceptance:
            return planned if is_affordable else None
        if is_harder and not is_affordable:
            return None
        price = most_price if is_harder else min(most_price, planned.price * _CHEAPER)
        found = (self.sized if is_thorough else self.fewest)(planned.option, guess, price)
        if found is None and (is_harder or not is_affordable):
            return None
        if found is None or (is_harder and found.gpus < planned.gpus):
            return self.trial(planned.option, planned.replicas, planned.prefill_replicas)
        # The trial that `fewest` returns has the headroom's traffic.
        return found if is_thorough else self.trial(planned.option, found.replicas, found.prefill_replicas)

    def cheapest_resized(self, planned: Sequence[Trial], is_harder: bool) -> Trial | None:
        """Each is sized as a plan for this load or α would size it, unless it cannot be the cheapest."""
        best = None
        for one in planned:
            price = best.price * _CHEAPER if best else inf
            screened = self.resized(one, is_harder, one.replicas, price) if best else one
            if screened:
                best = self.thorough.resized(one, is_harder, screened.replicas, price) or best
        return best

    def cheapest(
        self,
        families: Sequence[Family],
        progress: Progress = silent,
        most_price: Callable[[Resolved], float] = lambda _: inf,
        finalists: int = _FINALISTS,
    ) -> list[Trial]:
        """The best few, and the best of each kind, cheapest first. Each has passed a thorough trial."""
        found: list[Trial] = []
        families = [one for one in families if self._prefills_in_time(one[0])]
        # Good answers early let the search pass over the dear ones.
        ordered, screen = sorted(families, key=self._promise), replace(self, screens=True)
        for done in range(0, len(ordered), _AT_ONCE):
            progress("Searching", done, len(families))
            batch = [
                (one, min(most_price(one[0]), _price_to_beat(one[0], found, finalists)))
                for one in ordered[done : done + _AT_ONCE]
            ]
            found += filter(None, side_by_side(lambda one: screen._best_gamma(*one), batch))
        progress("Searching", len(families), len(families))
        found.sort(key=lambda one: one.rank)
        leaders = {one.option.settings.method: one for one in reversed(found)}
        tuned = dict(
            zip(map(id, leaders.values()), side_by_side(screen._tuned, leaders.values()), strict=True)
        )
        found = sorted((tuned.get(id(one), one) for one in found), key=lambda one: one.rank)
        sized = self._sized_best(found, finalists)
        if self.load.is_ranked_on_excerpts:
            # An excerpt may lack the requests that the finalists fail on, or have too many of them.
            for kind in {_kind(one[0]) for one in families} - {_kind(one.option) for one in sized}:
                idle = self._nearest_when_idle([one for one in families if _kind(one[0]) == kind])
                sized += self._sized_each({one.option: 1 for one in idle if one.strain <= 1})
        if not self.load.is_drawn:
            sized.sort(key=lambda one: (not (one.speculates and one.option.deployable), one.rank))
            sized[:_AT_ONCE] = side_by_side(
                lambda one: self.thorough._with_neighbours(one, families), sized[:_AT_ONCE]
            )
        # Two finalists may have become one option.
        return sorted({one.option: one for one in sized}.values(), key=lambda one: one.rank)

    def least_strained(self, families: Sequence[Family]) -> Trial:
        """The option that comes nearest to the objective with no load at all."""
        return min(self._nearest_when_idle(families), key=_strain)

    def may_lack_gpus(self, families: Sequence[Family]) -> bool:
        """Whether even the steady state needs much of `max_gpus`."""
        needed = min(
            self._in_steady_state(one) * one.deployment.gpus for family in families for one in family
        )
        return self.max_gpus / 4 <= needed < inf

    def break_even(self, speculating: Trial, plain: Resolved, plain_replicas: int) -> float | None:
        """The factor on the load past which `plain` answers sooner on average, or None if it never does."""

        def compare(factor: float) -> tuple[bool, bool]:
            search = self.at(factor)
            ours, theirs = (
                search.most_load(speculating.option, speculating.replicas),
                search.most_load(plain, plain_replicas),
            )
            if search.load.level > min(ours, theirs):
                return ours > theirs, True
            one, other = (
                search.trial(speculating.option, speculating.replicas),
                search.trial(plain, plain_replicas),
            )
            full = (
                other.service.metrics.peak_batch == plain.deployment.max_batch
                or other.service.metrics.preemptions
            )
            saturated = bool(full) if self.load.is_closed else not other.carries_load
            return one.service.mean_ms("e2e") < other.service.mean_ms("e2e"), saturated

        low, high = 0.0, 1.0
        for _ in range(_LOAD_STEPS):
            pays, saturated = compare(high)
            if not pays:
                break
            if saturated and low:
                return None
            low, high = high, high * _LOAD_STEP
        else:
            return None
        if not low and not compare(low := _LOWEST_LOAD)[0]:
            return 0.0
        for _ in range(_BISECTIONS):
            middle = (low * high) ** 0.5
            low, high = (middle, high) if compare(middle)[0] else (low, middle)
        return (low * high) ** 0.5

    def _replayed(self, option: Resolved, replicas: int) -> Trial | None:
        """The trace at its own rate, if it passes with the headroom, and chance does not explain that."""
        if not (passed := self.passing(option, replicas)):
            return None
        prefills = passed.prefill_replicas
        sizes = (prefills + more * (1 + prefills // 10) for more in range(_MORE_PREFILLS if prefills else 1))
        return next(filter(None, (self._replays(option, replicas, size) for size in sizes)), None)

    def _replays(self, option: Resolved, replicas: int, prefill_replicas: int) -> Trial | None:
        trials: list[Trial] = []
        for number in range(_MOST_REPLAYS):
            found = replace(self, load=self.load.again(number))._trial(
                option, replicas, True, prefill_replicas
            )
            if not (found and found.meets):
                return None
            trials.append(found)
            services = [one.service for one in trials]
            if len(trials) < _FEWEST_REPLAYS:
                continue
            # A few replays may agree by luck, so they are taken to differ by a request at least.
            is_safe = replays_surely_meet(services, 1.5 * _STANDARD_ERRORS, least_deviation=1)
            is_close = not is_safe and replays_surely_meet(services, _STANDARD_ERRORS / 2)
            if not is_close or len(trials) * len(found.service.requests) >= _REPLAYED_REQUESTS:
                break
        return trials[0] if replays_surely_meet(services, _STANDARD_ERRORS) else None

    def _prefills_in_time(self, option: Resolved) -> bool:
        """If a trace's prompts take too long on an empty server, no γ and no number of replicas can help."""
        if self.load.is_drawn or self.objective.ttft_ms is None:
            return True
        traffic = self.load.idle("thorough").traffic
        prompts = replace(traffic, output_tokens=np.ones_like(traffic.output_tokens))
        service = serve(option.fleet, prompts, _acceptance(option, 1.0))
        return service.percentile_ms("ttft", self.objective.percentile) <= self.objective.ttft_ms

    def _sized_best(self, screened: Sequence[Trial], finalists: int) -> list[Trial]:
        """The finalists, and two of each kind."""
        guesses, reserves = {one.option: one.replicas for one in screened[:finalists]}, list[Trial]()
        for kind in {_kind(one.option) for one in screened}:
            for one in [one for one in screened if _kind(one.option) == kind][:2]:
                if one.option.deployable or not one.speculates or self.load.is_ranked_on_excerpts:
                    guesses[one.option] = one.replicas
                elif one.option not in guesses:
                    reserves.append(one)
        sized = self._sized_each(guesses)
        # What only our engine runs is slow to simulate, so it waits for a finalist to leave it a place.
        prices = sorted(one.price for one in sized)
        is_full = len(sized) >= finalists and any(one.speculates for one in sized)
        bar = prices[finalists - 1] if is_full else inf
        return sized + self._sized_each({one.option: one.replicas for one in reserves if one.price < bar})

    def _sized_each(self, guesses: dict[Resolved, int]) -> list[Trial]:
        return list(filter(None, side_by_side(lambda one: self.thorough.sized(*one), guesses.items())))

    def _with_neighbours(self, best: Trial, families: Sequence[Family]) -> Trial:
        """One replay of a trace ranks near γ by luck, so those beside the best may save a replica."""
        for family in (one for one in families if best.option in one):
            at = family.index(best.option)
            for option in family[max(0, at - _PATIENCE) : at] + family[at + 1 : at + 1 + _PATIENCE]:
                best = self.sized(option, best.replicas, best.price * _CHEAPER) or best
        return best

    def _nearest_when_idle(self, families: Sequence[Family]) -> list[Trial]:
        idle = replace(self, is_idle=True, effort="quick")
        ranked = (_climb(one, lambda option, _: idle.trial(option, 1), _strain) for one in families)
        finalists = sorted(filter(None, ranked), key=_strain)[:_FINALISTS]
        return side_by_side(lambda one: idle.thorough.trial(one.option, 1), finalists)

    def _at_least(self, option: Resolved) -> float:
        """Fewer replicas cannot do. A trace is too short and too uneven for a steady state to tell."""
        if not self.load.is_drawn:
            return 1
        carrying = self.load.level * (1 + self.headroom) / self.most_load(option, 1)
        return max(self._in_steady_state(option), ceil(carrying))

    def _capacity(self, option: Resolved, overfills: bool) -> float:
        """The requests a second that a replica answers with a queue behind it.

        A run of any length can hide a small overload, so this alone shows that a steady state exists.
        """
        if self.screens or self.is_idle or self.load.is_closed or not self.load.is_drawn:
            return inf
        return _saturated_rate(replace(self.load, factor=1.0), option, self.alpha_factor, bool(overfills))

    def _in_steady_state(self, option: Resolved) -> float:
        steady = self.steady(option)
        each = (
            steady.most_users(self.objective)
            if self.load.is_closed
            else steady.most_rate(self.objective, self.load.longest_stay)
        )
        return max(1, ceil(self.load.level * (1 + self.headroom) / each)) if each else inf

    def _at_most(self, option: Resolved, price: float) -> int:
        level, steady = self.load.level * (1 + self.headroom), self.steady(option)
        busy = 1 + level * (steady.answer_seconds[0] + steady.prefill_seconds)
        useful = min(
            ceil(level if self.load.is_closed else busy / IDLE_SHARE),
            self.load.times(1 + self.headroom).most_in_flight,
        )
        gpus = min(self.max_gpus, price / option.deployment.price_per_gpu_hour + 1e-9)
        return max(0, int(min(useful, (gpus - self._least_prefill(option)) / option.deployment.gpus)))

    def _promise(self, family: Family) -> tuple[bool, float]:
        return not family[0].deployable, self.least_price(family)

    def _best_gamma(self, family: Family, most_price: float) -> Trial | None:
        def attempt(option: Resolved, best: Trial | None) -> Trial | None:
            price = best.price if best else most_price
            # Most options are too dear, which one trial at that price shows.
            return self.fewest(option, 1 if price == inf else self.max_gpus, price)

        return _climb(family, attempt, lambda one: one.rank)

    def _tuned(self, best: Trial) -> Trial:
        """Each setting in turn moves for as long as that gains."""
        for index in range(len(list(_variants(best.option)))):
            for option in list(_variants(best.option))[index]:
                found = self.fewest(option, best.replicas, best.price) if self.fits(option) else None
                if not found or found.rank >= best.rank:
                    break
                best = found
        return best

    def _trial(
        self, option: Resolved, replicas: int, gives_up: bool, prefill_replicas: int = 0
    ) -> Trial | None:
        if self.is_idle:
            size, traffic, stride = self.load.idle(self.effort)
        else:
            size, traffic, stride = self.load.cell(
                replicas, self.effort, self.steady(option), option.deployment.prefix_room
            )
        deployment = (option.fleet if self.is_idle else option.deployment).share(size)
        if self.load.is_drawn:
            traffic = traffic.within(option.longest_request)
        acceptance = _acceptance(option, self.alpha_factor)
        inputs = deployment, traffic, acceptance, self.objective, self.load.seed, _stride(option, stride)
        service = (
            serve_unless_hopeless(*inputs, self.load.longest_wait(traffic)) if gives_up else serve(*inputs)
        )
        if service is None:
            return None
        found = self._judged(option, replicas, service)
        if gives_up and found.strain > 1:
            return None
        # A burst that fills the cache sets off preemption, and then only what is left must clear the queue.
        overfills = service.replicas["peak_slots"].max() > _NEARLY_FULL * deployment.kv_cache_tokens
        carries = self.load.is_carried_by(service) and self.load.level < replicas * self._capacity(
            option, overfills
        )
        found = found._replace(carries_load=carries)
        if not option.prefill or self.is_idle:
            return found
        found = self._with_prefill(found, prefill_replicas)
        return None if gives_up and not found.meets else found

    def _judged(self, option: Resolved, replicas: int, service: Service) -> Trial:
        latencies = {
            name: service.percentile_ms(name, self.objective.percentile) for name in service.latencies_ms
        }
        strain = max(latencies[name] / limit for name, limit in self.objective.limits.items())
        return Trial(option, replicas, service, latencies, True, strain)

    def _with_prefill(self, decoding: Trial, given: int) -> Trial:
        """With so many prefill replicas, or else the fewest with which both pools together are in time."""
        option, replicas, service = decoding[:3]
        assert option.fleet.prefill
        pool = PrefillPool(option.fleet.prefill, at_its_rate(self.load, service), self.objective, self.effort)
        for size in [given] if given else pool.sizes(self.max_gpus // pool.replica.gpus) or [pool.carrying]:
            share = size * service.deployment.simulated_replicas / replicas
            both = after(pool.served(size), service, share)
            carries = decoding.carries_load and pool.carries(size) and self.load.is_carried_by(both)
            carries &= gpus_of(option, replicas, size) <= self.max_gpus
            found = self._judged(option, replicas, both)._replace(carries_load=carries, prefill_replicas=size)
            if found.meets or not decoding.meets:
                break
        return found


def _stride(option: Resolved, usual: int) -> int:
    """Without a draft or prompts in between, all of a request's steps are nearly alike."""
    return (
        _EVEN_STRIDES * usual
        if option.deployment.role == "decode" and not option.gamma and usual > 1
        else usual
    )


def _acceptance(option: Resolved, factor: float) -> PositionAcceptance | None:
    acceptance = option.acceptance
    return acceptance.scaled(factor) if acceptance and factor != 1 else acceptance


@lru_cache(maxsize=4096)
def _steady_state(option: Resolved, alpha_factor: float, lengths: Lengths) -> SteadyState:
    return SteadyState.of(option.deployment, _acceptance(option, alpha_factor), lengths)


@lru_cache(maxsize=4096)
def _saturated_rate(load: Load, option: Resolved, alpha_factor: float, overfills: bool) -> float:
    steady, replica = _steady_state(option, alpha_factor, load.lengths), option.deployment
    size, traffic, stride = load.flood("thorough" if alpha_factor == 1 else "quick", steady)
    if not overfills:
        fitting = int(_NEARLY_FULL * replica.most_requests(load.lengths.context, load.lengths.shared))
        if 0 < fitting < replica.max_batch:
            replica = replica.model_copy(update={"max_batch": fitting})
    traffic, acceptance = traffic.within(option.longest_request), _acceptance(option, alpha_factor)
    return (
        serve(
            replica.share(size), traffic, acceptance, seed=load.seed, stride=_stride(option, stride)
        ).saturated_rate
        / size
    )


def _variants(option: Resolved) -> Iterator[list[Resolved]]:
    """Ways to change one setting other than γ. Each is a list of steps that go further and further."""
    method = method_named(option.settings.method)
    chosen = {name: getattr(option.settings, name) for name in method.usual()}

    def changed(values: dict[str, float]) -> Resolved:
        return option.changed(settings=settings_for(method.name, option.gamma, "skip", **chosen | values))

    for name in chosen if method.uses_draft else ():
        now, values = chosen[name], useful_values(option, name)
        for steps in ([one for one in values if one > now], [one for one in values if one < now][::-1]):
            yield [changed({name: value}) for value in steps[1::2] or steps]
    if method.in_a_batch is not Method.in_a_batch:
        yield [
            changed({"restart": option.gamma - 1} if "restart" in chosen else {}).changed(on_miss="redraft")
        ]


def _price_to_beat(option: Resolved, found: Sequence[Trial], finalists: int) -> float:
    """Past it, the option would be neither among the finalists nor near the best of its kind."""
    prices = sorted(one.price for one in found)
    finalist = min([_RUNNER_UP_PRICE * min(prices, default=inf), *prices[finalists - 1 : finalists]])
    own = min((one.price for one in found if _kind(one.option) == _kind(option)), default=inf)
    # Something that only this engine runs is still reported if it is the only way to speculate.
    if not option.deployable and any(one.speculates for one in found):
        return finalist
    return max(finalist, own)


def _strain(trial: Trial) -> float:
    return trial.strain


def _kind(option: Resolved) -> tuple[bool, bool]:
    return option.deployable, option.settings.method == "ar"


def _climb(
    family: Family, attempt: Callable[[Resolved, Trial | None], Trial | None], cost: Callable[[Trial], Any]
) -> Trial | None:
    """The best γ. A short one may fail where a longer one passes, so patience counts from the first pass."""
    best, stale = None, 0
    for option in family:
        found = attempt(option, best)
        if found and (best is None or cost(found) < cost(best)):
            best, stale = found, 0
        elif best and (stale := stale + 1) == _PATIENCE:
            break
    return best
