"""One request at a time, round by round: acceptance from α or from traces, and unit or measured costs."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...sim.acceptance.alpha_model import Acceptance, AlphaModel
from ...sim.acceptance.recorded import Trace
from ...sim.acceptance.request_set import RequestSet
from ...sim.acceptance.statistics import longest_context, mean_context, recorded_passes, trace_alpha
from ...sim.methods.lookup import method_named
from ...sim.methods.settings import Choices, Settings
from ...sim.pipeline.compiling import compile_notes
from ...sim.pipeline.cost_arrays import CostArrays
from ...sim.pipeline.search import SEARCH_TOKENS, search_each
from ...sim.pipeline.simulation import Simulation, batch_means_stderr, execute, execute_each
from ...sim.profiles.profile import PairProfile, extrapolations
from ...sim.records.rounds import Run
from ...sim.support.errors import InputError
from ...sim.support.notes import Note, remark, warning
from ...sim.support.numbers import rounded
from ..scenario.drafters import DRAFTER_NAMES
from .answer import MethodPrediction
from .closed_forms import Theory
from .drafters import FREE_LATENCY_RATIO, PASSES_A_ROUND, unit_costs
from .options import PredictOptions
from .ranking import Hardware, RankedMethod

_OTHER_DRAWS = 3
# The request that stands in where a pair has costs and no traces.
_ASSUMED_PROMPT_TOKENS, _ASSUMED_ANSWER_TOKENS = 128, 256


Figures = dict[str, Any]  # the fields of a `MethodPrediction`


class Simulated(NamedTuple):
    simulation: Simulation
    figures: Figures

    @property
    def result(self) -> MethodPrediction:
        return MethodPrediction(**self.figures)


class RoundSimulator:
    def __init__(self, options: PredictOptions, profile: PairProfile | None) -> None:
        if len(options.drafter) > 1:
            raise InputError("One α and one c describe one drafter. Give one, or add --target and --gpu.")
        alpha, latency_ratio, drafter = (
            options.alpha,
            options.latency_ratio,
            next(iter(options.drafter), None),
        )
        self.options, self.profile, self.drafter = options, profile, drafter
        self.has_all_cores = False
        if profile and drafter not in (None, "model"):
            raise InputError(
                "A pair's traces and costs are those of its draft model. Leave out --drafter, or --pair."
            )
        if PASSES_A_ROUND.get(drafter) == 0 and latency_ratio is None:
            latency_ratio = FREE_LATENCY_RATIO
        self.has_measured_costs = latency_ratio is None
        if profile is None and (alpha is None or latency_ratio is None):
            raise InputError(
                "Give both --alpha and --latency-ratio, or a profiled pair with --pair, "
                "or a --target and a --gpu."
            )
        if latency_ratio is not None:
            self.costs = unit_costs(drafter, latency_ratio, options.round_overhead, options.shared_device)
        elif options.round_overhead or options.shared_device:
            raise InputError("--round-overhead and --shared-device change unit costs. Add --latency-ratio.")
        elif profile:
            self.costs = profile.costs
        self.cost_arrays, self.workload = CostArrays.of(self.costs), None
        if profile and (profile.workloads or alpha is None or options.task):
            self.workload = profile.workload(options.task, options.sampling)
        self.traces = self._requests()
        self.acceptance: Acceptance = self.traces if alpha is None else AlphaModel.checked(alpha=alpha)
        self.alpha = trace_alpha(self.traces) if alpha is None else alpha
        self.latency_ratio = latency_ratio or self.costs.latency_ratio(mean_context(self.traces))

    @cached_property
    def hardware(self) -> Hardware:
        profile = self.profile
        if profile is None or not self.has_measured_costs:
            return Hardware.of(self.costs, None)
        ar_speedup = profile.timings.ar_all_cores_speedup(mean_context(self.traces))
        return Hardware.of(self.costs, profile.setup, ar_speedup)

    @cached_property
    def on_all_cores(self) -> "RoundSimulator | None":
        """The same requests with both models on all the cores, if the pair was timed so."""
        profile = self.profile
        if profile is None or not self.has_measured_costs or profile.all_cores_costs is None:
            return None
        other = copy(self)
        other.costs, other.hardware, other.has_all_cores = profile.all_cores_costs, self.hardware, True
        other.cost_arrays = CostArrays.of(other.costs)
        other.latency_ratio = other.costs.latency_ratio(mean_context(self.traces))
        return other

    def placements(self, method: str) -> list["RoundSimulator"]:
        """This one, and then that on all the cores if the method can run there."""
        return (
            [self, self.on_all_cores] if self.on_all_cores and not method_named(method).has_lanes else [self]
        )

    def reference_runs(self, settings: Settings) -> list[Run]:
        return execute(settings, self.costs, self._request_set, "simpy").runs

    def ranked(self, simulation: Simulation) -> RankedMethod:
        settings = simulation.settings
        if self.has_all_cores:
            return self.hardware.on_all_cores(settings, simulation.speedup)
        return self.hardware.on_own_devices(settings, simulation.speedup, settings.schedule.has_lanes)

    def figures_of(self, simulation: Simulation, stderr: float) -> Figures:
        settings = simulation.settings
        theory = Theory.of(settings, self.alpha, self.latency_ratio)
        if settings.gamma and self.drafter in PASSES_A_ROUND:  # the closed forms pay for each draft token
            theory = Theory(theory_speedup=None, theorem1_speedup=None)
        if self.has_all_cores:
            equal = self.ranked(simulation).equal_hardware_speedup
        else:
            equal = simulation.speedup / self.hardware.handicap(
                settings, method_named(settings.method).has_lanes
            )
        figures = vars(settings) | vars(simulation.metrics) | vars(theory)
        return figures | {"speedup_stderr": stderr, "equal_hardware_speedup": equal}

    def is_assumed(self, settings: Settings) -> bool:
        """Whether this is lookahead with nothing of its own to replay."""
        return method_named(settings.method).replays_passes and not recorded_passes(
            self.traces, settings.lookahead_shape
        )

    def notes(self, chosen: Sequence[Settings], choices: Choices) -> list[Note]:
        texts, profile, sampling = {}, self.profile, self.options.sampling
        if self.workload and sampling and sampling.describe() != self.workload.task.sampling.describe():
            texts["other_sampling"] = (
                f"The pair has no traces for {sampling.describe()}, so those for "
                f"{self.workload.task.sampling.describe()} stand in. "
                "Run validate with that sampling to add them."
            )
        wanted = sampling or (self.workload.task.sampling if self.workload else None)
        if profile and self.has_measured_costs and wanted and wanted.greedy != profile.cost_sampling.greedy:
            texts["timed_with_other_sampling"] = (
                f"The costs were timed with {profile.cost_sampling.describe()} decoding, not "
                f"{wanted.describe()}. Sampling takes time, so profile the pair as you will run it."
            )
        if self.drafter and self.drafter in PASSES_A_ROUND:
            cost = "takes one pass for a whole draft" if PASSES_A_ROUND[self.drafter] else "costs nothing"
            texts["free_drafts"] = (
                f"At unit costs {DRAFTER_NAMES[self.drafter]} {cost}, so a longer draft is free. "
                "A target and a GPU give it a price."
            )
        if self.latency_ratio < 1:
            texts["slow_draft"] = (
                f"The latency ratio is {rounded(self.latency_ratio)}, so the draft is slower than the "
                "target. It is target time ÷ draft time; Leviathan et al. use the inverse."
            )
        notes = [warning(code, text) for code, text in texts.items()]
        if self.has_measured_costs and chosen:
            notes += extrapolations(self.costs, chosen, longest_context(self.traces))
        if profile and not isinstance(self.acceptance, AlphaModel):
            notes += [note for settings in chosen for note in profile.hrad_caveats(settings, choices)]
        if any(map(self.is_assumed, chosen)):
            text = (
                "Lookahead has no draft, so α says nothing about it. Its figure assumes the tokens per pass "
                "of the shipped SmolLM2 target, so it is not ranked against the others."
            )
            notes.append(remark("passes_assumed", text))
        if isinstance(self.acceptance, AlphaModel) and any(
            method_named(one.method).grows_tree for one in chosen
        ):
            text = (
                "A tree also gains when the draft's second or later choice is right. How often that happens "
                "is fitted to the shipped traces, and assumed for an α below theirs."
            )
            notes.append(remark("ranks_assumed", text))
        return list(dict.fromkeys(notes + compile_notes(chosen)))

    def _stderrs(self, simulations: Sequence[Simulation], costs: Sequence[CostArrays]) -> list[float]:
        """Of one method."""
        chosen = [one.settings for one in simulations]
        method = method_named(chosen[0].method)
        is_drawn = (
            self.is_assumed(chosen[0]) if method.replays_passes else isinstance(self.acceptance, AlphaModel)
        )
        if is_drawn:
            return list(map(batch_means_stderr, simulations))
        # Of traces, only what the draft shows past a rejection is drawn, which the others never read.
        if method.replays_passes or not method.reads_confidence:
            return [0.0] * len(simulations)
        others = (execute_each(chosen, costs, one) for one in self._other_request_sets)
        return [
            float(np.std([one.speedup for one in same], ddof=1))
            for same in zip(simulations, *others, strict=True)
        ]

    def _requests(self) -> list[Trace]:
        prompt_tokens = self.options.prompt_tokens
        if self.workload is None:
            if self.profile is None:
                return []
            zeros, ones = [0] * _ASSUMED_ANSWER_TOKENS, [1.0] * _ASSUMED_ANSWER_TOKENS
            prompt_tokens = prompt_tokens or _ASSUMED_PROMPT_TOKENS
            return [Trace(prompt_tokens=prompt_tokens, rank=zeros, confidence=ones, entropy=ones)]
        if prompt_tokens is None:
            return self.workload.traces
        return [
            trace.model_copy(
                update={
                    "prompt_tokens": prompt_tokens,
                    "room": trace.room + trace.prompt_tokens - prompt_tokens,
                }
            )
            for trace in self.workload.traces
        ]

    @cached_property
    def _request_set(self) -> RequestSet:
        return RequestSet(self.acceptance, self.options.tokens, self.options.seed, self.traces)

    @cached_property
    def _search_request_set(self) -> RequestSet:
        if not isinstance(self.acceptance, AlphaModel):
            return self._request_set
        return RequestSet(self.acceptance, SEARCH_TOKENS, self.options.seed, self.traces)

    @cached_property
    def _other_request_sets(self) -> list[RequestSet]:
        seeds = [self.options.seed ^ number for number in range(1, _OTHER_DRAWS + 1)]
        return [RequestSet(self.acceptance, self.options.tokens, seed, self.traces) for seed in seeds]


def simulate_each(simulators: Sequence[RoundSimulator], method: str, choices: Choices) -> list[Simulated]:
    """A method at its best, for simulators that differ only in their costs. They share each play."""
    first, costs = simulators[0], [one.cost_arrays for one in simulators]
    chosen = search_each(method, choices, costs, first._search_request_set)
    simulations = execute_each(chosen, costs, first._request_set, first.options.executor)
    found = zip(simulators, simulations, first._stderrs(simulations, costs), strict=True)
    return [Simulated(simulation, one.figures_of(simulation, stderr)) for one, simulation, stderr in found]
