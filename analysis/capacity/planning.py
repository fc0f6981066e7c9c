"""`plan`: the cheapest deployment that meets a latency objective."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from math import ceil, inf
from pathlib import Path
from typing import Any

from ...sim.costs.model_catalog import short_name
from ...sim.support.numbers import rounded
from ...sim.support.progress import Progress, silent
from ..readers.evidence import LOOK_UP
from .answer import (
    LATENCY_NAMES,
    BreakEven,
    Change,
    CurvePoint,
    Plan,
    Shortfall,
    day_verdict,
    describe_objective,
    verdict_of,
)
from .by_load import ByLoad, by_load, can_vary, with_best_lengths
from .choice import Choice
from .day import Day, DayPlanner, hours_of
from .options import Option
from .problem import Problem
from .question import Question
from .search import Trial, side_by_side

_RUNNERS_UP = 5
_ERROR = 0.1
_STAGES = 4  # after the search. A page can cancel between them
_NOTICEABLE = 0.95  # of a latency
_DAY_FAMILIES = 2  # whose every γ is tried over the day
_LEAST_SHOWN = 16  # requests in flight
_ANY_NUMBER = 2**40  # of GPUs
_CURVE_LOADS = (0.1, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0, 3.0)
# Any load adds to what an idle server achieves, so the nearest objective is sought at these multiples of it.
_MARGINS = (1.1, 1.25, 1.5, 2.0, 4.0)


def plan(
    scenario: str | Path | Question | None = None, *, progress: Progress = silent, **options: Any
) -> Plan:
    """`scenario` is a TOML file. `options` are the fields of `Question`, and replace the file's."""
    notes: list[str] = []
    answer = _Planner(Question.of(scenario, options, notes), progress).answer()
    return answer.model_copy(update={"notes": notes + answer.notes})


def _kind(choice: Choice) -> tuple[object, ...]:
    return choice.draft, choice.gpu, choice.tp, choice.draft_gpus


class _Planner(Problem):
    def __init__(self, question: Question, progress: Progress) -> None:
        super().__init__(question, progress)
        self.untried = self._why_untried()
        self.hours = hours_of(self.load, question)

    def answer(self) -> Plan:
        trials = self.search.cheapest(self.families, self.progress)
        fields = self._feasible(trials) if trials else self._infeasible()
        if not trials and self.families and self.untried:
            fields["verdict"] += f" Speculation was not evaluated: {self.untried}."
        return Plan(
            feasible=bool(trials),
            speculation_evaluated=self.untried is None,
            target=self.space.target,
            objective=self.question.objective,
            load=self.load.level,
            load_unit=self.load.unit,
            headroom=self.question.headroom,
            mean_input_tokens=self.load.mean_tokens[0],
            mean_output_tokens=self.load.mean_tokens[1],
            files_used=self.files_used,
            notes=list(dict.fromkeys(self.notes)),
            question=self.question,
            **fields,
        )

    def _why_untried(self) -> str | None:
        if any(family[0].replica.settings.method != "ar" for family in self.families):
            return None
        if self.space.methods == ["ar"]:
            return "no other method was asked for"
        if not self.space.drafts:
            return "no draft is known for this target"
        return "no draft can run beside the target on these GPUs with these methods"

    def _choice(self, trial: Trial) -> Choice:
        return Choice.of(trial, self.load, self.question)

    def _feasible(self, trials: Sequence[Trial]) -> dict[str, Any]:
        self.progress("Varying the load", 0, _STAGES)
        plain = next((one for one in trials if not one.speculates), None)
        speculating = next((one for one in trials if one.speculates), None)
        day = self._day(trials)
        lengths, trials = self._by_load(trials, day)
        in_vllm = next((one for one in trials if one.option.in_vllm), None)
        best, without, deployable = (
            self._choice(trials[0]),
            *(one and self._choice(one) for one in (plain, in_vllm)),
        )
        self.notes += self._unbounded_waits(deployable or best)
        drawn = {one.option: one for one in (speculating, in_vllm, plain) if one}
        only_look_up = [one.drafter for one in self.space.drafts] == [LOOK_UP] and not self.question.drafter
        fields: dict[str, Any] = {
            "verdict": verdict_of(
                best,
                without,
                deployable,
                self.question.headroom,
                self.untried,
                only_look_up,
                self._sooner(trials, plain),
            ),
            "best": best,
            "runners_up": list(map(self._choice, trials[1 : 1 + _RUNNERS_UP])),
            "without_speculation": without,
            "best_in_vllm": deployable,
        }
        self.progress("Varying the load", 1, _STAGES)
        fields["break_even"] = speculating and self._break_even(speculating)
        self.progress("Varying the load", 2, _STAGES)
        changes = product(("α", "traffic"), (-_ERROR, _ERROR))
        fields["sensitivity"] = side_by_side(lambda one: self._change(trials, *one), changes)
        self.progress("Varying the load", 3, _STAGES)
        fields["curves"] = side_by_side(lambda one: self._point(*one), product(drawn.values(), _CURVE_LOADS))
        fields |= {"by_load": lengths, "day": day}
        if day:
            fields["verdict"] = day_verdict(day, self.question.headroom, self.untried)
        self.progress("Varying the load", _STAGES, _STAGES)
        return fields

    def _varied(self, option: Option) -> Option | None:
        """With its best length at each batch size, unless that is one length, or the user fixed one."""
        if not can_vary(option) or len(set(self.question.gamma)) == 1:
            return None
        varied = with_best_lengths(self.family_of(option), self.load.lengths)
        table = varied and varied.replica.gamma_by_batch
        return varied if table and len(table.root) > 1 else None

    def _by_load(self, trials: Sequence[Trial], day: Day | None) -> tuple[ByLoad | None, Sequence[Trial]]:
        """Also the trials, with the table's among them if it gains anything here."""
        varying = [one for one in trials if can_vary(one.option)]
        if day and day.by_load:  # so that the whole answer is about one table
            wanted = _kind(day.by_load.deployment)
            varying.sort(key=lambda one: _kind(self._choice(one)) != wanted)
        fixed = next(iter(varying), None)
        if not (fixed and (varied := self._varied(fixed.option))):
            return None, trials
        sized = self.search.thorough.sized(varied, fixed.replicas)
        top = min(varied.replica.max_batch, max(_LEAST_SHOWN, 2 * fixed.service.metrics.peak_batch))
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
        options = [one.option for one in trials if one.option.in_vllm] or [one.option for one in trials]
        leaders = [one for one in options if one.replica.settings.gamma][:_DAY_FAMILIES]
        # What is best at the peak need not be best over the day.
        fixed = [
            kin
            for one in leaders
            for kin in (self.family_of(one) if one.replica.settings.schedule.in_vllm else [one])
        ]
        plain = [one for one in options if one.replica.settings.method == "ar"]
        varied = list(filter(None, map(self._varied, leaders)))
        day = DayPlanner(self.hours, self.search, self.question).day(varied, fixed, plain)
        if day is None:
            self.notes.append(
                "No deployment meets the objective in every hour by itself, so there is no plan for the day."
            )
        self.progress("Sizing the hours", 1, 1)
        return day

    def _sooner(self, trials: Sequence[Trial], plain: Trial | None) -> Choice | None:
        if plain is None:
            return None
        for one in trials:
            is_sooner = one.service.mean_ms("e2e") < _NOTICEABLE * plain.service.mean_ms("e2e")
            if one.speculates and one.option.in_vllm and one.price <= plain.price and is_sooner:
                return self._choice(one)
        return None

    def _unbounded_waits(self, choice: Choice) -> list[str]:
        """A limit on TPOT alone is also met by a small batch behind a long queue."""
        wait, whole = (choice.latencies_ms[name] for name in ("ttft", "e2e"))
        if {"ttft", "e2e"} & set(self.question.objective.limits) or wait < whole / 2:
            return []
        return [
            f"Nothing limits the wait for a first token, which reaches {wait / 1000:,.1f} s. Set --ttft-ms."
        ]

    def _break_even(self, speculating: Trial) -> BreakEven:
        option, choice = speculating.option, self._choice(speculating)
        plain = self.plain_for(option)
        factor = self.search.break_even(speculating, plain, choice.gpus // choice.tp)
        load = factor and factor * self.load.level
        sentence = f"On the same {choice.gpus} × {choice.gpu}, {choice.decoding} "
        if load is None:
            sentence += "is faster than no speculation at every load that it can carry."
        elif load:
            sentence += (
                f"stops paying at {rounded(load)} {self.load.unit}. Switch speculation off above that."
            )
        else:
            sentence += "is slower than no speculation at every load."
        length = self.search.break_even_length(speculating, plain, choice.gpus // choice.tp)
        sentence += (
            f" At this load it breaks even at {length:.2f} tokens a round, and is taken to give "
            f"{choice.metrics.tokens_per_round:.2f}."
        )
        return BreakEven(load=load, sentence=sentence, tokens_per_round=length)

    def _change(self, trials: Sequence[Trial], name: str, error: float) -> Change:
        varied = replace(self.search, alpha_factor=1 + error) if name == "α" else self.search.at(1 + error)
        option, replicas = trials[0].option, trials[0].replicas
        # A queue that grows takes long to simulate, and a short run shows it as well.
        is_carried = varied.load.level < varied.most_load(option, replicas)
        same = (varied.thorough if is_carried else varied).trial(option, replicas)
        cheapest = varied.cheapest_resized(trials, is_harder=(error < 0) == (name == "α"))
        return Change(
            change=f"{name} {error:+z.0%}",
            still_meets=same.meets,
            latencies_ms=same.latencies_ms,
            cheapest=cheapest and self._choice(cheapest),
        )

    def _point(self, planned: Trial, factor: float) -> CurvePoint:
        search, choice = self.search.at(factor), self._choice(planned)
        same = None
        if search.load.level < search.most_load(planned.option, planned.replicas):
            same = planned if factor == 1 else search.trial(planned.option, planned.replicas)
        sized = (
            planned if factor == 1 else search.resized(planned, factor > 1, ceil(planned.replicas * factor))
        )
        return CurvePoint(
            deployment=f"{choice.decoding}; {choice.hardware}",
            method=choice.method,
            load=search.load.level,
            latencies_ms=same.latencies_ms if same and same.carries_load else None,
            price_per_hour=sized and sized.price,
            cost_per_million_tokens=sized and sized.service.metrics.cost_per_million_tokens,
        )

    def _infeasible(self) -> dict[str, Any]:
        question, objective = self.question, self.question.objective
        if not self.families:
            sentence = (
                "Memory binds: none of these GPUs, at the tensor parallelism allowed, holds "
                f"{short_name(self.space.target)} "
                "and its longest request. Allow a larger --tp or GPU, or use a quantized config."
            )
            return {
                "verdict": sentence,
                "shortfall": Shortfall(binding="memory", nearest_objective=None, nearest=None),
            }
        if more := replace(self.search, max_gpus=_ANY_NUMBER).cheapest(self.families, self.progress):
            nearest = self._choice(more[0])
            sentence = (
                f"The limit of {question.max_gpus:,} GPUs binds. The objective is met by "
                f"{nearest.decoding} on {nearest.offer}."
            )
            return {
                "verdict": sentence,
                "shortfall": Shortfall(binding="max_gpus", nearest_objective=objective, nearest=nearest),
            }

        floor = self.search.least_strained(self.families).latencies_ms
        binding = max(objective.limits, key=lambda name: floor[name] / objective.limits[name])
        is_met_idle = floor[binding] <= objective.limits[binding]
        if is_met_idle and question.max_concurrency and not self.load.is_closed:
            sentence = (
                f"The cap of {question.max_concurrency:,} requests in flight binds: no deployment "
                "answers fast enough to carry the load under it. Raise --max-concurrency, or leave it out."
            )
            shortfall = Shortfall(binding="max_concurrency", nearest_objective=None, nearest=None)
            return {"verdict": sentence, "shortfall": shortfall}
        sentence = (
            f"No deployment meets the objective: p{objective.percentile:g} {LATENCY_NAMES[binding]} binds. "
            "Even with no "
            f"load, the nearest takes {rounded(floor[binding])} ms against a limit of "
            f"{rounded(objective.limits[binding], 6)}{', which leaves no margin' * is_met_idle}."
        )
        fields: dict[str, Any] = {"binding": binding, "nearest_objective": None, "nearest": None}
        for margin in _MARGINS:
            limits = {
                f"{name}_ms": max(limit, float(f"{margin * floor[name]:.3g}"))
                for name, limit in objective.limits.items()
            }
            relaxed = objective.model_copy(update=limits)
            if found := replace(self.search, objective=relaxed).cheapest(self.families, self.progress):
                nearest = self._choice(found[0])
                fields |= {"nearest_objective": relaxed, "nearest": nearest}
                sentence += (
                    f" The nearest objective that can be met is {describe_objective(relaxed)}, by "
                    f"{nearest.decoding} on {nearest.hardware}."
                )
                break
        return {"verdict": sentence, "shortfall": Shortfall(**fields)}
