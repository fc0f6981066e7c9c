"""The search for the cheapest deployment that meets a latency objective, and for what would change it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from math import ceil, inf
from operator import call
from typing import Any

from ...sim.support.notes import remark, warning
from ...sim.support.progress import Progress
from ...sim.support.threads import side_by_side
from ..estimate.candidates import gammas_of, with_gamma
from ..estimate.resolved import Resolved
from ..scenario.engines import with_widest_batch
from .answer import BreakEven, Change, CurvePoint, Parts, Plan, Shortfall
from .by_load import ByLoad, by_load, can_vary, with_best_lengths
from .choice import Choice
from .day import Day, DayPlanner, hours_of
from .frontier import frontier
from .payoff import least_to_save
from .problem import Problem
from .question import Question
from .search import Search
from .separation import Separation, with_two_pools
from .trial import Trial

_RUNNERS_UP = 5
_ERROR = 0.1
_STAGES = 3  # after the search. A page can cancel between them
_NOTICEABLE = 0.95  # of a latency
_EVEN_CHANCE = 0.5
_DAY_FAMILIES = 2  # whose every γ is tried over the day
_LEAST_SHOWN = 16  # requests in flight
_ANY_NUMBER = 2**40  # of GPUs
_LONGER_GAMMAS = (3, 7)  # that a better head is tried at
_CURVE_LOADS = (0.1, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0, 3.0)
# Any load adds to what an idle server achieves, so the nearest objective is sought at these multiples of it.
_MARGINS = (1.1, 1.25, 1.5, 2.0, 4.0)
_KIND = {"draft", "gpu", "tp", "draft_gpus", "dp_attention", "prefill_tp"}
_LOAD_TEST = (
    "For a fixed number of users, means and throughput are those of a load test that starts on an empty "
    "server with the likely acceptance, as in predict. Percentiles, and so the sizing, are those of the "
    "settled load with the cautious one."
)


class Planner(Problem):
    def __init__(self, question: Question, progress: Progress) -> None:
        super().__init__(question, progress)
        self.require_costs()
        self.hours = hours_of(self.load, question)
        self._choices: dict[tuple[Resolved, int, int], Choice] = {}

    def answer(self, parts: Parts) -> Plan:
        together, separate = self._cheapest(self.search)
        if not (trials := self._allowed(together, separate)):
            return self.plan(feasible=False, shortfall=self._shortfall())
        return self.plan(
            feasible=True, **self._feasible(trials, parts), separation=self._separation(together, separate)
        )

    def _cheapest(self, search: Search) -> tuple[list[Trial], list[Trial]]:
        """With one pool, and with two."""
        together, wanted = search.cheapest(self.families, self.progress), self.question.separate_prefill
        if wanted is False:
            return together, []
        families, separate = with_two_pools(self.space, search, [] if wanted else together, self.progress)
        self.pool_families += families
        return together, separate

    def _allowed(self, together: list[Trial], separate: list[Trial]) -> list[Trial]:
        return sorted(
            separate + ([] if self.question.separate_prefill else together), key=lambda one: one.rank
        )

    def _separation(self, together: list[Trial], separate: list[Trial]) -> Separation | None:
        if self.question.separate_prefill is False or not any(
            self.space.layouts(one, "decode") for one in self.space.gpus
        ):
            return None
        one, two = (
            next((one for one in trials if one.option.deployable), None) for trials in (together, separate)
        )
        return Separation(
            together=one and self._choice(one),
            separate=two and self._choice(two),
            saving=1 - two.price / one.price if one and two else None,
        )

    def _choice(self, trial: Trial) -> Choice:
        if (key := (trial.option, trial.replicas, trial.prefill_replicas)) not in self._choices:
            plain = self.plain_for(trial.option)
            self._choices[key] = Choice.of(trial, plain, self.search, self.load.is_closed)
        return self._choices[key]

    def _feasible(self, trials: Sequence[Trial], parts: Parts) -> dict[str, Any]:
        self.progress("Varying the load", 0, _STAGES)
        plain = next((one for one in trials if not one.speculates), None)
        speculating = next((one for one in trials if one.speculates), None)
        day = self._day(trials)
        lengths, trials = self._by_load(trials, day)
        trials = self._without_needless_risk(trials, plain)
        deployable = next((one for one in trials if one.option.deployable), None)
        named = {"best": trials[0], "without_speculation": plain, "best_in_vllm": deployable}
        named["sooner"] = self._sooner(trials, plain)
        fields: dict[str, Any] = {"runners_up": side_by_side(self._choice, trials[: 1 + _RUNNERS_UP])[1:]}
        fields |= {name: one and self._choice(one) for name, one in named.items()}
        self._note_waits(deployable or trials[0])
        roles = {"without_speculation": plain, "best_in_vllm": deployable, "speculating": speculating}
        drawn = {one.option: (role, one) for role, one in reversed(roles.items()) if one}
        self.progress("Varying the load", 1, _STAGES)
        fields["speculating"] = speculating and self._choice(speculating)
        if parts != "summary":
            fields |= self._what_would_change(trials, speculating, plain)
        self.progress("Varying the load", 2, _STAGES)
        if parts == "all":
            points = product(drawn.values(), _CURVE_LOADS)
            fields["curves"] = side_by_side(lambda one: self._point(*one[0], one[1]), points)
            fields["frontier"] = frontier(trials, self.search, self.family_of)
        self.progress("Varying the load", _STAGES, _STAGES)
        return fields | {"by_load": lengths, "day": day}

    def _what_would_change(
        self, trials: Sequence[Trial], speculating: Trial | None, plain: Trial | None
    ) -> dict[str, Any]:
        # The break-even is a chain of single runs, which would leave the other cores idle.
        changes = product(("α", "traffic"), (-_ERROR, _ERROR))
        tasks: list[Callable[[], Any]] = [lambda: speculating and self._break_even(speculating)]
        tasks.append(partial(self._saving, speculating, plain))
        tasks += [partial(self._change, trials, *one) for one in changes]
        even, saving, *sensitivity = side_by_side(call, tasks)
        return {"break_even": even and even.model_copy(update=saving), "sensitivity": sensitivity}

    def _without_needless_risk(self, trials: Sequence[Trial], plain: Trial | None) -> Sequence[Trial]:
        """Speculation that saves nothing comes after none, unless it is more likely to pay than not."""
        if plain is None:
            return trials
        tied = [one for one in trials[: trials.index(plain)] if one.rank[:2] == plain.rank[:2]]
        risky = {one.option for one in tied if (self._choice(one).chance_it_pays or 0) < _EVEN_CHANCE}
        return sorted(trials, key=lambda one: (*one.rank[:2], one.option in risky))

    def _varied(self, option: Resolved) -> Resolved | None:
        """With its best length at each batch size, unless that is one length, or the user fixed one."""
        if not can_vary(option) or len(set(self.question.gamma)) == 1:
            return None
        varied = with_best_lengths(self.family_of(option), self.load.lengths)
        table = varied and varied.deployment.gamma_by_batch
        return varied if table and len(table.root) > 1 else None

    def _by_load(self, trials: Sequence[Trial], day: Day | None) -> tuple[ByLoad | None, Sequence[Trial]]:
        """Also the trials, with the table's among them if it gains anything here."""
        varying = [one for one in trials if can_vary(one.option)]
        if day and day.by_load:  # so that the whole answer is about one table
            wanted = day.by_load.deployment.model_dump(include=_KIND)
            varying.sort(key=lambda one: self._choice(one).model_dump(include=_KIND) != wanted)
        fixed = next(iter(varying), None)
        if not (fixed and (varied := self._varied(fixed.option))):
            return None, trials
        sized = self.search.thorough.sized(varied, fixed.replicas)
        top = min(varied.deployment.max_batch, max(_LEAST_SHOWN, 2 * fixed.service.metrics.peak_batch))
        found = by_load(
            varied, fixed.option, self.plain_for(varied), self.load, top, sized and self._choice(sized)
        )
        is_advised = bool(day and day.best == day.by_load)
        if sized and (sized.price < fixed.price or (is_advised and sized.price == fixed.price)):
            strain = -inf if is_advised else fixed.strain
            trials = sorted(
                [sized, *trials], key=lambda one: (*one.rank[:2], strain if one is sized else one.strain)
            )
        return found, trials

    def _day(self, trials: Sequence[Trial]) -> Day | None:
        if self.hours is None:
            return None
        self.progress("Sizing the hours", 0, 1)
        options = [one.option for one in trials if one.option.deployable] or [one.option for one in trials]
        leaders = [one for one in options if one.settings.gamma][:_DAY_FAMILIES]
        # What is best at the peak need not be best over the day.
        fixed = [
            kin
            for one in leaders
            for kin in (self.family_of(one) if one.settings.schedule.in_vllm else [one])
        ]
        plain = [one for one in options if one.settings.method == "ar"]
        varied = list(filter(None, map(self._varied, leaders)))
        day = DayPlanner(self.hours, self.search, self.plain_for).day(varied, fixed, plain)
        if day is None:
            text = (
                "No deployment meets the objective in every hour by itself, so there is no plan for the day."
            )
            self.notes.append(warning("no_day", text))
        self.progress("Sizing the hours", 1, 1)
        return day

    def _sooner(self, trials: Sequence[Trial], plain: Trial | None) -> Trial | None:
        if plain is None:
            return None
        for one in trials:
            is_sooner = one.service.mean_ms("e2e") < _NOTICEABLE * plain.service.mean_ms("e2e")
            if one.speculates and one.option.deployable and one.price <= plain.price and is_sooner:
                return one
        return None

    def _note_waits(self, trial: Trial) -> None:
        """A limit on TPOT alone is also met by a small batch behind a long queue."""
        wait, whole = (trial.latencies_ms[name] for name in ("ttft", "e2e"))
        if not {"ttft", "e2e"} & set(self.question.objective.limits) and wait >= whole / 2:
            text = f"Nothing limits the wait for a first token, which reaches {wait / 1000:,.1f} s."
            self.notes.append(warning("unlimited_wait", text, "ttft_ms"))
        if self.load.is_closed and not trial.prefill_replicas:
            self.notes.append(remark("load_test", _LOAD_TEST))

    def _break_even(self, speculating: Trial) -> BreakEven:
        choice, plain = self._choice(speculating), self.plain_for(speculating.option)
        ours, plain = (
            replace(one, scenario=with_widest_batch(one.scenario, one.gpu))
            for one in (speculating.option, plain)
        )
        factor = self.search.break_even(
            speculating._replace(option=ours), plain, speculating.replicas * ours.deployment.gpus // choice.tp
        )
        load, length = factor and factor * self.load.level, choice.break_even_length or 1.0
        return BreakEven(load=load, deployment=choice, tokens_per_round=length)

    def _saving(self, speculating: Trial | None, plain: Trial | None) -> dict[str, float]:
        """For someone who would train a better head, which may also draft further."""
        if not (speculating and plain and (option := speculating.option).accepted):
            return {}
        spare = plain.price - (speculating.price - speculating.replicas * option.deployment.price_per_hour)
        if (replicas := ceil(spare / option.deployment.price_per_hour - 1e-9) - 1) < 1:
            return {}
        speculation = option.scenario.speculation
        possible = gammas_of(type(option.settings.schedule), speculation)
        allowed = self.question.gamma or set(possible) & set(_LONGER_GAMMAS)
        longer = (
            with_gamma(option, option.settings.method, gamma)
            for gamma in sorted(allowed)
            if option.gamma < gamma < option.deployment.max_step_tokens
        )
        options = [option, *(one for one in longer if one.deployable and self.search.fits(one))]
        found = least_to_save(options, replicas, self.search)
        return (
            {"tokens_per_round_to_save": found.tokens_per_round, "gamma_to_save": found.gamma}
            if found
            else {}
        )

    def _change(self, trials: Sequence[Trial], name: str, error: float) -> Change:
        varied = replace(self.search, alpha_factor=1 + error) if name == "α" else self.search.at(1 + error)
        option, replicas = trials[0].option, trials[0].replicas
        # A queue that grows takes long to simulate, and a short run shows it as well.
        is_carried = varied.load.level < varied.most_load(option, replicas)
        same = (varied.thorough if is_carried else varied).trial(option, replicas, trials[0].prefill_replicas)
        cheapest = varied.cheapest_resized(trials, is_harder=(error < 0) == (name == "α"))
        return Change(
            input=name,
            change=f"{name} {error:+z.0%}",
            still_meets=same.meets,
            latencies_ms=same.latencies_ms,
            cheapest=cheapest and Choice.of(cheapest, self.plain_for(cheapest.option), varied),
        )

    def _point(self, role: Any, planned: Trial, factor: float) -> CurvePoint:
        search, same = self.search.at(factor), None
        if search.load.level < search.most_load(planned.option, planned.replicas):
            same = (
                planned
                if factor == 1
                else search.trial(planned.option, planned.replicas, planned.prefill_replicas)
            )
        sized = (
            planned if factor == 1 else search.resized(planned, factor > 1, ceil(planned.replicas * factor))
        )
        return CurvePoint(
            role=role,
            method=planned.option.settings.method,
            load=search.load.level,
            latencies_ms=same.latencies_ms if same and same.carries_load else None,
            price_per_hour=sized and sized.price,
            cost_per_million_tokens=sized and sized.metrics(search.load).cost_per_million_tokens,
        )

    def _shortfall(self) -> Shortfall:
        objective = self.question.objective
        if not self.families:
            return self.out_of_memory()
        idle = cache(lambda: self.search.least_strained(self.families))
        # No number of GPUs helps where an idle server is too slow, and that is quicker to find out.
        may_help = self.search.may_lack_gpus(self.families) or idle().strain <= 1
        unlimited = replace(self.search, max_gpus=_ANY_NUMBER)
        if may_help and (more := self._allowed(*self._cheapest(unlimited))):
            return Shortfall(binding="max_gpus", nearest_objective=objective, nearest=self._choice(more[0]))
        floor = idle().latencies_ms
        binding: Any = max(objective.limits, key=lambda name: floor[name] / objective.limits[name])
        is_met_idle = floor[binding] <= objective.limits[binding]
        if is_met_idle and self.question.max_concurrency and not self.load.is_closed:
            return Shortfall(binding="max_concurrency")
        shortfall = Shortfall(binding=binding, idle_latency_ms=floor[binding])
        for margin in _MARGINS:
            limits = {
                f"{name}_ms": max(limit, float(f"{margin * floor[name]:.3g}"))
                for name, limit in objective.limits.items()
            }
            relaxed = objective.model_copy(update=limits)
            if found := self._allowed(*self._cheapest(replace(self.search, objective=relaxed))):
                return shortfall.model_copy(
                    update={"nearest_objective": relaxed, "nearest": self._choice(found[0])}
                )
        return shortfall
