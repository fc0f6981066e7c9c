"""`predict` for a target and a GPU: each method with each drafter, on shared GPUs and with more."""

from collections.abc import Sequence
from itertools import compress, groupby

from ...sim.methods.lookup import method_named
from ...sim.methods.settings import Choices
from ...sim.methods.table import ABLATIONS
from ...sim.support.errors import InputError
from ...sim.support.notes import remark
from ..estimate.candidates import suited
from ..launch.flags import Launch
from ..launch.starting import command_notes, command_of
from .answer import GpuPrediction, GpuRanked, GpuResult, judged_of, leader_of
from .drafters import are_named, methods_for
from .on_gpus import GpuPredictor

_ASSUMED_PASSES = (
    "{} has no draft. Its figure assumes the tokens a pass of the shipped SmolLM2 target, so it is not "
    "ranked against the others."
)


def predict_on_gpus(predictor: GpuPredictor, asked: list[str], choices: Choices) -> GpuPrediction:
    """Without its verdict and its basis."""
    drafts, server, workload = predictor.drafts, predictor.server, predictor.workload
    drafters = [one.drafter for one in drafts]
    methods = methods_for(asked, drafters, server.engine, on_gpus=True)
    require_served(methods)
    groups = []  # a method, and one draft's placements
    for method in methods:
        kinds = suited(drafters, method, are_named(asked), server.engine)
        usable = (
            [one for one in drafts if one.drafter in kinds] if method_named(method).uses_draft else drafts[:1]
        )
        groups += [(method, placed) for one in usable if (placed := predictor.placements(method, one))]
    placements = predictor.results([(method, one) for method, placed in groups for one in placed], choices)
    usual = list(compress(placements, (at == 0 for _, placed in groups for at in range(len(placed)))))
    by_method = groupby(usual, lambda one: one.method)
    results = [max(found, key=lambda one: one.expected_gain) for _, found in by_method]
    if not any(one.draft for one in results) and any(method_named(name).uses_draft for name in methods):
        raise InputError(f"{predictor.misfits[0]} Try a larger --tp.")

    ar, judged = predictor.result("ar", predictor.ar.resolved, choices), judged_of(placements)
    best_of_each: dict[str, GpuResult] = {}
    for one in [*judged, ar]:
        best_of_each.setdefault(one.method, one)
    ranked = sorted(best_of_each.values(), key=lambda one: (-one.speedup_per_device, one != ar))
    leader = leader_of(judged) or ar
    recommended = leader if leader.is_advised and not leader.hypothetical else ar
    alpha, c, source = predictor.drafting(
        next((one for one in drafts if one.draft == leader.draft), drafts[0]), leader
    )
    assumed = (one.plain_name for one in map(method_named, methods) if one.replays_passes)
    launch = Launch.of(predictor.chosen[recommended])
    to_start = command_notes(launch)
    # Where the answer is open, the way to settle it needs a server with the draft.
    trial = Launch.of(predictor.chosen[leader]) if leader.answer == "probably not" else None
    to_start += command_notes(trial) if trial else []
    passes = [remark("passes_assumed", _ASSUMED_PASSES.format(name)) for name in assumed]
    return GpuPrediction(
        **server.model_dump(include={"target", "gpu", "tp"}),
        engine=server.runs_in,
        concurrency=predictor.concurrency,
        prompt_tokens=workload.input_tokens,
        output_tokens=workload.output_tokens,
        task=workload.task,
        temperature=workload.temperature,
        cost_source=predictor.ar.resolved.costs.source,
        acceptance_source=source,
        recommended=recommended.method,
        alpha=alpha,
        latency_ratio=c,
        results=results,
        placements=placements,
        ranking=list(map(_ranked, ranked)),
        caveats=predictor.notes_on(leader) + to_start + ([] if leader.is_advised else predictor.misfits),
        notes=predictor.notes + to_start + passes,
        command=None if leader.hypothetical else command_of(launch),
        trial_command=trial and command_of(trial),
    )


def require_served(methods: Sequence[str]) -> None:
    if others := [name for name in methods if name in ABLATIONS]:
        raise InputError(
            f"{others[0]} is an ablation, which --target does not cover. Give the α and c that the methods "
            "report as --alpha and --latency-ratio, in place of --target."
        )


def _ranked(result: GpuResult) -> GpuRanked:
    return GpuRanked(
        **result.model_dump(include=set(GpuRanked.model_fields)),
        needs_extra_device=bool(result.draft_gpus),
    )
