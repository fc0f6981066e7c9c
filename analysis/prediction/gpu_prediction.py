"""`predict` for a target and a GPU: each method with each drafter, on shared GPUs and with more."""

from collections.abc import Sequence

from ...sim.costs.constants import ENGINE_NAMES
from ...sim.costs.model_catalog import short_name
from ...sim.costs.placement import Drafter
from ...sim.methods.settings import Choices, Settings
from ...sim.methods.table import BUILT_IN
from ...sim.support.errors import InputError
from .answer import GpuPrediction, GpuRanked, GpuResult, Placed
from .drafters import methods_for, suits
from .gpu_inputs import require_served
from .gpu_scenario import Candidate, GpuScenario
from .gpu_verdict import GpuVerdict

_ASSUMED_PASSES = (
    "{} has no draft. Its figure assumes the tokens a pass of the shipped SmolLM2 target, so it is not "
    "ranked against the others."
)


def predict_on_gpus(
    scenario: GpuScenario, draft: str | None, drafters: Sequence[Drafter], asked: list[str], choices: Choices
) -> GpuPrediction:
    drafts = scenario.drafts(draft, drafters)
    methods = methods_for(asked, [one.drafter for one in drafts])
    require_served(methods)
    results, placements = [], []
    for method in methods:
        groups = [[Candidate(method)]]
        if BUILT_IN[method].uses_draft:
            groups = [scenario.candidates(method, one) for one in drafts if suits(one.drafter, method)]
        by_draft = [[scenario.result(one, choices) for one in group] for group in groups if group]
        placements += [one for group in by_draft for one in group]
        if by_draft:
            results.append(max((group[0] for group in by_draft), key=_per_gpu))
    if not any(one.draft for one in results) and any(BUILT_IN[name].uses_draft for name in methods):
        raise InputError(f"{scenario.misfits[0]} Try a larger --tp.")

    assumed = [name for name in methods if BUILT_IN[name].replays_passes]
    judged = [one for one in placements if one.method not in ("ar", *assumed)]
    judged = judged or [one for one in placements if one.method != "ar"]
    ar = scenario.result(Candidate("ar"), choices)
    ranked = sorted([ar, *judged], key=_per_gpu, reverse=True)
    best_of_each = [
        one for at, one in enumerate(ranked) if all(other.method != one.method for other in ranked[:at])
    ]
    run = scenario.run
    engine = next((name for name in ENGINE_NAMES if name == run.engine), "vllm")
    hardware = f"{scenario.tp} × {scenario.inputs.gpu}"
    verdict = GpuVerdict(ranked, hardware, ENGINE_NAMES[engine], scenario.concurrency, scenario.ar.source)
    leader = verdict.leader or ar
    its_draft = next((one for one in drafts if one.name == leader.draft), drafts[0])
    alpha, c = scenario.alpha_and_c(its_draft, leader)
    prompt, answer = (
        (total or 0) / (run.requests or 1) for total in (run.total_input_tokens, run.total_output_tokens)
    )
    return GpuPrediction(
        verdict=verdict.sentence,
        recommended=verdict.recommended,
        alpha=alpha,
        latency_ratio=c,
        basis=(
            f"Simulated for {short_name(scenario.target)} on {hardware} in {ENGINE_NAMES[engine]}, with "
            f"{scenario.concurrency:,} request{'s' * (scenario.concurrency > 1)} at a time, "
            f"prompts of {prompt:,.0f} tokens and answers of {answer:,.0f}. "
            f"Acceptance: {its_draft.accepted.source}."
        ),
        results=results,
        placements=placements,
        ranking=[_ranked(one) for one in best_of_each],
        notes=scenario.notes + [_ASSUMED_PASSES.format(BUILT_IN[name].plain_name) for name in assumed],
        simulations={},
        target=scenario.target,
        gpu=scenario.inputs.gpu,
        tp=scenario.tp,
        engine=engine,
        concurrency=scenario.concurrency,
        command=scenario.command(ar if verdict.recommended == "ar" else leader),
    )


def _per_gpu(result: GpuResult) -> float:
    return result.speedup_per_device


def _ranked(result: GpuResult) -> GpuRanked:
    return GpuRanked(
        **{name: getattr(result, name) for name in (*Settings.model_fields, *Placed.model_fields)},
        speedup=result.speedup,
        equal_hardware_speedup=result.speedup_per_device,
        needs_extra_device=bool(result.draft_gpus),
    )
