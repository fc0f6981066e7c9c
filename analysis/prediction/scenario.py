"""What a prediction is about: acceptance from α or from traces, and unit or measured costs."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

from ...sim.acceptance.alpha_model import Acceptance, AlphaModel
from ...sim.acceptance.recorded import Trace
from ...sim.acceptance.request_set import MAX_TOKENS, RequestSet
from ...sim.acceptance.statistics import longest_context, mean_context, recorded_passes, trace_alpha
from ...sim.costs.placement import Drafter
from ...sim.methods.lookup import method_named
from ...sim.methods.settings import Choices, Settings
from ...sim.pipeline.search import SEARCH_TOKENS, search
from ...sim.pipeline.simulation import Simulation, compile_notes, execute
from ...sim.profiles.profile import PairProfile, extrapolations
from ...sim.profiles.store import load_pair
from ...sim.records.rounds import Run
from ...sim.sampling import Sampling
from ...sim.support.errors import InputError
from ...sim.support.numbers import rounded
from ...sim.support.validated import require_seed, require_whole
from ..replicas.replica import DRAFTER_NAMES
from .drafters import FREE_LATENCY_RATIO, PASSES_A_ROUND, unit_costs
from .ranking import Hardware

_OTHER_DRAWS = 3
# The request that stands in where a pair has costs and no traces.
_ASSUMED_PROMPT_TOKENS, _ASSUMED_ANSWER_TOKENS = 128, 256


class ScenarioInputs(NamedTuple):
    """All of a prediction's inputs but α, c and the methods."""

    profile: PairProfile | None
    task: str | None
    sampling: Sampling | None
    prompt_tokens: int | None
    round_overhead: float
    shared_device: bool
    tokens: int
    seed: int

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "ScenarioInputs":
        """From the arguments of `predict` or `sweep`."""
        require_whole("tokens", arguments["tokens"], 1, MAX_TOKENS)
        require_seed(arguments["seed"])
        given = {name: arguments[name] for name in Sampling.model_fields if arguments[name] is not None}
        sampling = Sampling.checked(**given) if given else None
        pair, task, prompt_tokens = (arguments[name] for name in ("pair", "task", "prompt_tokens"))
        if pair is None and (task or sampling or prompt_tokens is not None):
            raise InputError(
                "--task, --prompt-tokens and the sampling options choose a pair's traces. Add --pair."
            )
        if prompt_tokens is not None:
            require_whole("prompt_tokens", prompt_tokens, 1, 10_000_000)
        profile = None if pair is None else load_pair(pair).profile
        return cls(profile, task, sampling, prompt_tokens, *(arguments[name] for name in cls._fields[4:]))


class Scenario:
    def __init__(
        self,
        source: ScenarioInputs,
        alpha: float | None,
        latency_ratio: float | None,
        drafter: Drafter | None = None,
    ) -> None:
        self.source, self.drafter, profile = source, drafter, source.profile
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
            self.costs = unit_costs(drafter, latency_ratio, source.round_overhead, source.shared_device)
        elif source.round_overhead or source.shared_device:
            raise InputError("--round-overhead and --shared-device change unit costs. Add --latency-ratio.")
        elif profile:
            self.costs = profile.costs
        self.workload = None
        if profile and (profile.workloads or alpha is None or source.task):
            self.workload = profile.workload(source.task, source.sampling)
        self.traces = self._requests()
        self.acceptance: Acceptance = self.traces if alpha is None else AlphaModel.checked(alpha=alpha)
        self.alpha = trace_alpha(self.traces) if alpha is None else alpha
        self.latency_ratio = latency_ratio or self.costs.latency_ratio(mean_context(self.traces))

    @cached_property
    def hardware(self) -> Hardware:
        profile = self.source.profile
        if profile is None or not self.has_measured_costs:
            return Hardware.of(self.costs, None)
        ar_speedup = profile.timings.ar_all_cores_speedup(mean_context(self.traces))
        return Hardware.of(self.costs, profile.setup, ar_speedup)

    @cached_property
    def on_all_cores(self) -> "Scenario | None":
        """The same requests with both models on all the cores, if the pair was timed so."""
        profile = self.source.profile
        if profile is None or not self.has_measured_costs or profile.all_cores_costs is None:
            return None
        other = copy(self)
        other.costs = profile.all_cores_costs
        other.latency_ratio = other.costs.latency_ratio(mean_context(self.traces))
        return other

    def simulate(self, method: str, choices: Choices, executor: str) -> Simulation:
        settings = search(method, choices, self.costs, self._search_request_set)
        return execute(settings, self.costs, self._request_set, executor)

    def reference_runs(self, settings: Settings) -> list[Run]:
        return execute(settings, self.costs, self._request_set, "simpy").runs

    def speedups_with_other_draws(self, settings: Settings) -> list[float]:
        return [
            execute(settings, self.costs, request_set).speedup for request_set in self._other_request_sets
        ]

    def is_assumed(self, settings: Settings) -> bool:
        """Whether this is lookahead with nothing of its own to replay."""
        return method_named(settings.method).replays_passes and not recorded_passes(
            self.traces, settings.lookahead_shape
        )

    @property
    def basis(self) -> str:
        acceptance, costs = "acceptance drawn from α", "unit costs"
        if self.workload and not isinstance(self.acceptance, AlphaModel):
            acceptance = f"{len(self.traces)} traces of {self.workload.task.name}"
        if self.source.profile and self.has_measured_costs:
            costs = f"costs measured on {self.source.profile.setup.describe()}"
            if not self.workload:
                costs += (
                    f", with random weights. Requests are assumed to have {self.traces[0].prompt_tokens} "
                    f"prompt tokens and {_ASSUMED_ANSWER_TOKENS} new ones"
                )
        return f"Simulated with {acceptance} and {costs}."

    def notes(self, chosen: Sequence[Settings], choices: Choices) -> list[str]:
        notes, profile, sampling = [], self.source.profile, self.source.sampling
        if self.workload and sampling and sampling.describe() != self.workload.task.sampling.describe():
            notes.append(
                f"The pair has no traces for {sampling.describe()}, so those for "
                f"{self.workload.task.sampling.describe()} stand in. "
                "Run validate with that sampling to add them."
            )
        wanted = sampling or (self.workload.task.sampling if self.workload else None)
        if profile and self.has_measured_costs and wanted and wanted.greedy != profile.cost_sampling.greedy:
            notes.append(
                f"The costs were timed with {profile.cost_sampling.describe()} decoding, not "
                f"{wanted.describe()}. Sampling takes time, so profile the pair as you will run it."
            )
        if self.drafter and self.drafter in PASSES_A_ROUND:
            cost = "takes one pass for a whole draft" if PASSES_A_ROUND[self.drafter] else "costs nothing"
            notes.append(
                f"At unit costs {DRAFTER_NAMES[self.drafter]} {cost}, so a longer draft is free. "
                "--target and --gpu give it a price."
            )
        if self.latency_ratio < 1:
            notes.append(
                f"The latency ratio is {rounded(self.latency_ratio)}, so the draft is slower than the "
                "target. It is target time ÷ draft time; Leviathan et al. use the inverse."
            )
        if self.has_measured_costs and chosen:
            notes += extrapolations(self.costs, chosen, longest_context(self.traces))
        if profile and not isinstance(self.acceptance, AlphaModel):
            notes += [note for settings in chosen for note in profile.hrad_caveats(settings, choices)]
        if any(map(self.is_assumed, chosen)):
            notes.append(
                "Lookahead has no draft, so α says nothing about it. Its figure assumes the tokens per pass "
                "of the shipped SmolLM2 target, so it is not ranked against the others."
            )
        return list(dict.fromkeys(notes + compile_notes(chosen)))

    def _requests(self) -> list[Trace]:
        prompt_tokens = self.source.prompt_tokens
        if self.workload is None:
            if self.source.profile is None:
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
        return RequestSet(self.acceptance, self.source.tokens, self.source.seed, self.traces)

    @cached_property
    def _search_request_set(self) -> RequestSet:
        return RequestSet(self.acceptance, SEARCH_TOKENS, self.source.seed, self.traces)

    @cached_property
    def _other_request_sets(self) -> list[RequestSet]:
        seeds = [self.source.seed ^ number for number in range(1, _OTHER_DRAWS + 1)]
        return [RequestSet(self.acceptance, self.source.tokens, seed, self.traces) for seed in seeds]
