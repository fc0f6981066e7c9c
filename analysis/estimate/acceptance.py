"""The one order in which evidence of acceptance counts. A given α comes before all of it."""

from functools import lru_cache

from ...sim.acceptance.statistics import trace_alpha
from ...sim.serving import PositionAcceptance
from ...sim.support.notes import Note, warning
from ..evidence.acceptance import AcceptanceEstimate, known_acceptance, of_answers, of_logs
from ..evidence.calibration import Calibration
from ..readers.observed import Observed
from ..readers.statistics import is_random_text
from ..scenario.scenario import Scenario, Speculation, Workload
from .sources import Sources


def acceptance_of(
    scenario: Scenario, sources: Sources, calibration: Calibration | None, key: str | None, notes: list[Note]
) -> tuple[AcceptanceEstimate | None, list[Note]]:
    target, speculation = scenario.server.target or "", scenario.speculation
    if not speculation.drafter or speculation.alpha is not None:
        return None, []
    draft = Speculation(**speculation.model_dump(include={"drafter", "draft", "stated_length"}))
    prompts = Workload(task=scenario.workload.task, is_benchmark=scenario.workload.is_benchmark)
    accepted, caveats = best_acceptance(target, draft, prompts, sources, calibration, key)
    if accepted.ends:
        notes.append(accepted.note(target, speculation.drafter))
    return accepted, caveats


@lru_cache(maxsize=64)  # a search asks again for each GPU
def best_acceptance(
    target: str,
    speculation: Speculation,
    workload: Workload,
    sources: Sources,
    calibration: Calibration | None,
    draft_key: str | None,
) -> tuple[AcceptanceEstimate, list[Note]]:
    """Also why it may be beyond its evidence."""
    draft, drafter, task = speculation.draft, speculation.drafter or "model", workload.task
    if answered := of_answers(sources.files, target, draft):
        return answered, []
    if calibration and draft_key is not None:
        is_real = calibration.on_real_text(draft_key)
        # A row of a table is one more run of the measured benchmark, unless it names other text.
        if is_real or (workload.is_benchmark and (not task or is_random_text(task))):
            fitted = AcceptanceEstimate(
                calibration.acceptance(draft_key, task), "fitted to the imported runs"
            )
            caveat = warning("random_text", "the runs measured the acceptance only on random text")
            return fitted, [] if is_real or task else [caveat]
    if logged := of_logs(sources.files, target, draft, drafter):
        return logged, []
    if speculation.stated_length:
        gamma, tokens = speculation.stated_length
        stated = PositionAcceptance.of_rates([Observed.of(gamma, tokens, 1.0, (), None).rates])
        return AcceptanceEstimate(stated, f"{tokens:g} tokens a round, as given", "given"), []
    if sources.profile and sources.profile.workloads:
        alpha = trace_alpha(sources.profile.workload(task).traces)
        return AcceptanceEstimate(
            PositionAcceptance.of_alpha(alpha), f"α = {alpha:.2f}, measured by the profile"
        ), []
    known, caveats = known_acceptance(target, drafter, draft, task), []
    if calibration and draft_key is not None:
        caveats.append(warning("no_real_text", "no run measured the acceptance on real text"))
    if known.kind == "typical":
        caveats.append(warning("typical_acceptance", f"acceptance is {known.source}"))
    return known, caveats
