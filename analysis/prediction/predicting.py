"""`predict`: each method's speedup, from α and c, from a pair's profile, or from a target and a GPU."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...sim.acceptance.alpha_model import AlphaModel
from ...sim.methods.keywords import choices_for, only_settings, takes_settings
from ...sim.methods.lookup import Methods, method_named, parse_methods
from ...sim.pipeline.simulation import DEFAULT_TOKENS, Simulation, batch_means_stderr, require_executor
from ...sim.profiles.store import load_pair
from ...sim.support.errors import InputError
from ..readers.evidence import Evidence, Files
from ..readers.observed import Observed
from ..readers.statistics import LOOK_UP
from .answer import MethodPrediction, Prediction
from .closed_forms import Theory
from .drafters import PASSES_A_ROUND, Drafters, methods_for, parse_drafters
from .from_files import named_target, served_as
from .gpu_inputs import GpuInputs
from .gpu_prediction import predict_on_gpus
from .gpu_scenario import GpuScenario
from .scenario import Scenario, ScenarioInputs
from .verdict import CEILING, Verdict


@takes_settings()
def predict(
    alpha: float | None = None,
    latency_ratio: float | None = None,
    *,
    pair: str | Path | None = None,
    task: str | None = None,
    imports: Files = None,
    draft: str | None = None,
    target: str | None = None,
    drafter: Drafters = None,
    gpu: str | None = None,
    tp: int | None = None,
    concurrency: int | None = None,
    engine: str | None = None,
    quantization: str | None = None,
    kv_dtype: str | None = None,
    ep: int | None = None,
    output_tokens: int | None = None,
    on_miss: str | None = None,
    method: Methods = None,
    tokens: int = DEFAULT_TOKENS,
    seed: int = 0,
    executor: str = "compiled",
    round_overhead: float = 0.0,
    shared_device: bool = False,
    prompt_tokens: int | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    **settings: Any,
) -> Prediction:
    """Simulate each method: by name, or the class or file of your own. Settings left out are optimized.

    The verdict ranks them on equal hardware. At unit costs, every speedup is a ceiling.

    A `pair` supplies traces and measured costs. Beside it, `alpha` replaces the traces and `latency_ratio`
    replaces the costs; `task` and the sampling options choose among its traces, and `prompt_tokens` asks
    about prompts of another length. `round_overhead` (in draft steps) and `shared_device` add to unit costs.

    `imports` are files that `read` reads, with `gamma` for a log that needs it. Statistics give α, of
    `draft` if they cover several, and a trace gives a pair's `prompt_tokens`. With no `pair` and no
    `latency_ratio`, they also give the target and its set-up.

    With a `target` and a `gpu`, the costs follow from the models' shapes, for `concurrency` requests at a
    time, and the answer is a `GpuPrediction`. It tries `draft` or `drafter`, or else what the target has.
    Acceptance comes from `alpha`, from `imports`, or as published for `task`.
    """
    methods = parse_methods(method)
    choices = choices_for(only_settings(settings, methods), methods)
    drafters = parse_drafters(drafter)
    evidence = Evidence.read(imports, choices.gamma)
    if inputs := GpuInputs.among(served_as(locals(), evidence)):
        on_gpus = GpuScenario(inputs, evidence, alpha, 1 if concurrency is None else concurrency)
        return predict_on_gpus(on_gpus, draft, drafters, methods, choices)
    if len(drafters) > 1:
        raise InputError("One α and one c describe one drafter. Give one, or add --target and --gpu.")
    methods = methods_for(methods, drafters)
    is_given = alpha is not None
    draft = draft or (LOOK_UP if LOOK_UP in drafters and evidence.answers else None)
    alpha, prompt_tokens, imported = _with_imports(evidence, draft, choices.gamma, alpha, prompt_tokens, pair)
    if alpha is not None and not is_given and pair is latency_ratio is None and LOOK_UP not in drafters:
        raise InputError(
            f"The files give α = {alpha:.3f}, but name no model, so the draft's cost is unknown. Add "
            "--target and --gpu, or --latency-ratio."
        )
    source = ScenarioInputs.among(locals())
    require_executor(executor)
    scenario = Scenario(source, alpha, latency_ratio, *drafters)
    simulations = [scenario.simulate(name, choices, executor) for name in methods]
    all_cores = scenario.on_all_cores
    serial = [name for name in methods if not method_named(name).has_lanes]
    on_all_cores = [all_cores.simulate(name, choices, executor) for name in serial] if all_cores else []
    verdict = _verdict(scenario, simulations, on_all_cores)
    notes = scenario.notes([one.settings for one in simulations], choices)
    notes += all_cores.notes([one.settings for one in on_all_cores], choices) if all_cores else []
    return Prediction(
        verdict=verdict.sentence,
        recommended=verdict.recommended,
        alpha=scenario.alpha,
        latency_ratio=scenario.latency_ratio,
        basis=scenario.basis,
        results=[result_of(one, scenario) for one in simulations],
        notes=imported + list(dict.fromkeys(notes)),
        ranking=list(verdict.ranking),
        is_ceiling=not scenario.has_measured_costs,
        ar_all_cores_speedup=scenario.hardware.ar_all_cores_speedup,
        all_cores_results=[result_of(one, all_cores) for one in on_all_cores] if all_cores else [],
        simulations={
            one.settings.method: replace(one, make_runs=partial(scenario.reference_runs, one.settings))
            for one in simulations
        },
    )


def _with_imports(
    evidence: Evidence,
    draft: str | None,
    gamma: int | None,
    alpha: float | None,
    prompt_tokens: int | None,
    pair: str | Path | None,
) -> tuple[float | None, int | None, list[str]]:
    """α and the prompt's length, from the files where they were not given, and notes that say so."""
    notes, has_pair, target = evidence.notes, pair is not None, None
    if pair is not None and evidence.setups:
        setup = load_pair(pair).profile.setup
        target, draft = setup.target, draft or setup.draft
    else:
        named_target(evidence, draft)
    notes += evidence.unused([(target, draft)]) if draft else []
    observed = evidence.acceptance_of(target, draft) if alpha is None else []
    answered = evidence.answered_by(target, draft) if draft else evidence.answered(target)
    if alpha is None and answered and (draft or answered[0].drafter == "model"):
        tally = answered[0].nearest(gamma)
        # As for a log, it is the one α at every position that gives these tokens a round.
        observed = [Observed.of(tally.gamma, 1 + sum(tally.position_rates), tally.rounds, (), draft)]
    if observed:
        nearest = min(observed, key=lambda one: (abs(one.gamma - (gamma or one.gamma)), -one.rounds))
        alpha = nearest.alpha
        notes.append(
            f"α = {alpha:.3f} is imported: {nearest.tokens_per_round:.2f} tokens a round at γ = "
            f"{nearest.gamma}."
        )
    elif evidence.setups or draft:
        if alpha is None and not has_pair:
            raise InputError(f"No imported file gives the acceptance of {draft or 'a draft'}. Give --alpha.")
        notes.append("No acceptance was taken from the imported statistics.")
    if evidence.trace and has_pair and prompt_tokens is None:
        prompt_tokens = round(evidence.trace.mean_input_tokens)
        notes.append(
            f"Prompts have the trace's mean of {prompt_tokens:,} tokens. `plan` also takes its load."
        )
    elif evidence.trace:
        notes.append(
            "A trace sets only the prompt length of a --pair, so it changed nothing. `plan` takes its load."
        )
    return alpha, prompt_tokens, notes


def _verdict(scenario: Scenario, simulations: list[Simulation], on_all_cores: list[Simulation]) -> Verdict:
    hardware = scenario.hardware
    entries = [
        hardware.on_own_devices(one.settings, one.speedup, one.settings.schedule.has_lanes)
        for one in simulations
    ]
    entries += [hardware.on_all_cores(one.settings, one.speedup) for one in on_all_cores]
    grounded = [one for one in entries if not scenario.is_assumed(one)]
    judged = grounded if any(one.method != "ar" for one in grounded) else entries
    untimed = ""
    if hardware.cores and hardware.ar_all_cores_speedup is None:
        untimed = (
            f"This profile did not time the target alone or the serial methods on {hardware.all_cores}; "
            "profile --retime adds that."
        )
    evidence = "simulated" if scenario.has_measured_costs else CEILING
    return Verdict(hardware.rank(judged), hardware, evidence, untimed)


def result_of(simulation: Simulation, scenario: Scenario) -> MethodPrediction:
    settings = simulation.settings
    theory = Theory.of(settings, scenario.alpha, scenario.latency_ratio)
    if settings.gamma and scenario.drafter in PASSES_A_ROUND:  # the closed forms pay for each draft token
        theory = Theory(theory_speedup=None, theorem1_speedup=None)
    return MethodPrediction(
        **vars(settings),
        **vars(simulation.metrics),
        **vars(theory),
        speedup_stderr=_stderr(simulation, scenario),
    )


def _stderr(simulation: Simulation, scenario: Scenario) -> float:
    settings = simulation.settings
    method = method_named(settings.method)
    if method.replays_passes:
        return batch_means_stderr(simulation) if scenario.is_assumed(settings) else 0.0
    if isinstance(scenario.acceptance, AlphaModel):
        return batch_means_stderr(simulation)
    # With traces, only what the draft shows past a rejection is drawn, and the other methods never read it.
    if not method.reads_confidence:
        return 0.0
    return float(np.std([simulation.speedup, *scenario.speedups_with_other_draws(settings)], ddof=1))
