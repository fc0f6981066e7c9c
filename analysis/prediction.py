"""`predict`: each method's speedup, from α and c or from a pair's profile."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import Field, SkipValidation

from ..sim.acceptance import AlphaModel
from ..sim.costs import Costs
from ..sim.errors import InputError, Record, require_seed, require_whole
from ..sim.metrics import Metrics
from ..sim.optimize import best_settings
from ..sim.pair import PairProfile, extrapolations
from ..sim.pair_store import load_pair
from ..sim.rounds import Run
from ..sim.settings import Choices, Sampling, Settings, parse_methods
from ..sim.simulation import DEFAULT_TOKENS, MAX_TOKENS, Acceptance, Simulation, batch_means_stderr, simulate
from ..sim.trace import Trace, longest_context, mean_context, trace_alpha
from .closed_forms import Theory
from .verdict import Verdict

_REPLICATES = 4


class MethodPrediction(Theory, Metrics, Settings):
    speedup_stderr: float  # Monte Carlo noise only


class Prediction(Record):
    verdict: str
    recommended: str
    alpha: float
    latency_ratio: float
    basis: str  # where the acceptance and the costs come from
    results: list[MethodPrediction]
    notes: list[str]
    runs: SkipValidation[dict[str, list[Run]]] = Field(exclude=True, repr=False)  # by method, for timelines


def predict(
    alpha: float | None = None,
    latency_ratio: float | None = None,
    *,
    pair: str | Path | None = None,
    task: str | None = None,
    method: str | Sequence[str] | None = None,
    gamma: int | None = None,
    k_max: int | None = None,
    epsilon: float | None = None,
    hrad: bool = True,
    tokens: int = DEFAULT_TOKENS,
    seed: int = 0,
    round_overhead: float = 0.0,
    shared_device: bool = False,
    prompt_tokens: int | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
) -> Prediction:
    """Simulate each method. Settings that are left out are optimized.

    A `pair` supplies traces and measured costs. Beside it, `alpha` replaces the traces and `latency_ratio`
    replaces the costs; `task` and the sampling options choose among its traces, and `prompt_tokens` asks
    about prompts of another length. `round_overhead` (in draft steps) and `shared_device` add to unit costs.
    """
    methods = parse_methods(method)
    choices = Choices.checked(gamma=gamma, k_max=k_max, epsilon=epsilon, hrad=hrad)
    require_whole("tokens", tokens, 1, MAX_TOKENS)
    require_seed(seed)
    sampling = None
    if (temperature, top_k, top_p) != (None, None, None):
        sampling = Sampling.checked(temperature=temperature or 0.0, top_k=top_k, top_p=top_p)
    if pair is None and (alpha is None or latency_ratio is None):
        raise InputError("Give both --alpha and --latency-ratio, or a profiled pair with --pair.")
    if pair is None and (task or sampling or prompt_tokens is not None):
        raise InputError(
            "--task, --prompt-tokens and the sampling options choose a pair's traces. Add --pair."
        )
    if latency_ratio is None and (round_overhead or shared_device):
        raise InputError("--round-overhead and --shared-device change unit costs. Add --latency-ratio.")

    notes: list[str] = []
    traces: list[Trace] = []
    profile = None if pair is None else load_pair(pair).profile
    if profile:
        traces = _traces(profile, task, sampling, prompt_tokens, notes)
        costs, cost_basis = profile.costs, f"costs measured on {profile.setup.describe()}"
        acceptance_basis = f"{len(traces)} traces of {profile.workload(task, sampling).task.name}"
    if latency_ratio is not None:
        costs, cost_basis = Costs.unit(latency_ratio, round_overhead, shared_device), "unit costs"
    acceptance: Acceptance = traces
    if alpha is not None:
        acceptance, acceptance_basis = AlphaModel.checked(alpha=alpha), "acceptance drawn from α"
    traced = profile if alpha is None else None

    chosen = [
        best_settings(
            name, traced.choices_for(name, choices) if traced else choices, costs, acceptance, seed, traces
        )
        for name in methods
    ]
    simulations = [simulate(settings, costs, acceptance, tokens, seed, traces) for settings in chosen]
    alpha = trace_alpha(traces) if alpha is None else alpha
    c = costs.latency_ratio(mean_context(traces))
    if c < 1:
        notes.append(
            f"The latency ratio is {c:.3g}, so the draft is slower than the target. "
            "It is target time ÷ draft time; Leviathan et al. use the inverse."
        )
    if latency_ratio is None:
        notes += extrapolations(costs, chosen, longest_context(traces))
    if traced:
        notes += [note for settings in chosen for note in traced.hrad_caveats(settings, choices)]
    verdict = Verdict.of({one.settings: one.speedup for one in simulations}, "simulated")
    return Prediction(
        verdict=verdict.sentence,
        recommended=verdict.recommended,
        alpha=alpha,
        latency_ratio=c,
        basis=f"Simulated with {acceptance_basis} and {cost_basis}.",
        results=[
            MethodPrediction(
                **dict(one.settings),
                **dict(one.metrics),
                **dict(Theory.of(one.settings, alpha, c)),
                speedup_stderr=_stderr(one, acceptance, seed),
            )
            for one in simulations
        ],
        notes=notes,
        runs={one.settings.method: one.runs for one in simulations},
    )


def _traces(
    profile: PairProfile,
    task: str | None,
    sampling: Sampling | None,
    prompt_tokens: int | None,
    notes: list[str],
) -> list[Trace]:
    workload = profile.workload(task, sampling)
    traced = workload.task.sampling.describe()
    if sampling and sampling.describe() != traced:
        notes.append(
            f"The pair has no traces for {sampling.describe()}, so those for {traced} stand in. "
            "Run validate with that sampling to add them."
        )
    if prompt_tokens is None:
        return workload.traces
    require_whole("prompt_tokens", prompt_tokens, 1, 10_000_000)
    return [
        trace.model_copy(
            update={"prompt_tokens": prompt_tokens, "room": trace.room + trace.prompt_tokens - prompt_tokens}
        )
        for trace in workload.traces
    ]


def _stderr(simulation: Simulation, acceptance: Acceptance, seed: int) -> float:
    if isinstance(acceptance, AlphaModel):
        return batch_means_stderr(simulation)
    if simulation.settings.method != "specbranch":
        return 0.0  # with traces, only the confidence past a rejection is drawn, and only specbranch reads it
    others = [
        simulate(simulation.settings, simulation.costs, acceptance, seed=seed ^ replicate).speedup
        for replicate in range(1, _REPLICATES)
    ]
    return float(np.std([simulation.speedup, *others], ddof=1))
