"""The one order in which evidence of acceptance counts. A given α comes before all of it."""

from functools import lru_cache

from ...sim.acceptance.statistics import trace_alpha
from ...sim.costs.model_catalog import short_name
from ...sim.serving import PositionAcceptance
from ...sim.support.notes import Note, remark, warning
from ..evidence.acceptance import QUOTED_GAMMA, AcceptanceEstimate, case_of, modelled
from ..evidence.acceptance_model import Case
from ..evidence.calibration import Calibration
from ..evidence.own_acceptance import of_answers, of_logs
from ..evidence.tasks import kind_of
from ..readers.observed import Observed, of_trees
from ..readers.statistics import is_random_text
from ..scenario.drafters import DRAFTER_NAMES
from ..scenario.scenario import Scenario, Speculation, Workload
from .sources import Sources

_NOTICEABLE_OCTAVES, _HOTTEST_PUBLISHED = 0.25, 1.0


def acceptance_of(
    scenario: Scenario, sources: Sources, calibration: Calibration | None, key: str | None, notes: list[Note]
) -> tuple[AcceptanceEstimate | None, list[Note]]:
    """None where α is given. Also why it may be beyond its evidence."""
    target, speculation, workload = scenario.server.target or "", scenario.speculation, scenario.workload
    if not (drafter := speculation.drafter):
        return None, []
    if speculation.alpha is not None:
        notes += _unused(workload, "given")
        return None, []
    case = case_of(
        target, drafter, speculation.draft, workload.task, workload.temperature, workload.mean_context
    )
    draft = Speculation(**speculation.model_dump(include={"drafter", "draft", "stated_length"}))
    if speculation.stated_length:  # which may be a tree's
        draft = draft.model_copy(update={"settings": speculation.settings})
    prompts = Workload(task=workload.task, is_benchmark=workload.is_benchmark)
    accepted, caveats = _best(target, draft, prompts, case, sources, calibration, key)
    if accepted.is_modelled:
        notes += _notes(accepted, target, case)
        if not (kind_of(workload.task) or is_random_text(workload.task)):  # a table's dataset has any name
            text = f"{workload.task} is no known kind of traffic, so its acceptance is that of a mix."
            notes.append(warning("unknown_task", text))
    elif not sources.profile:  # whose traces are by task
        notes += _unused(workload, accepted.kind)
    return accepted, caveats


@lru_cache(maxsize=64)  # a search asks again for each GPU
def _best(
    target: str,
    speculation: Speculation,
    workload: Workload,
    case: Case,
    sources: Sources,
    calibration: Calibration | None,
    draft_key: str | None,
) -> tuple[AcceptanceEstimate, list[Note]]:
    draft, task, known = speculation.draft, workload.task, modelled(case, sources.acceptance_model)
    if answered := of_answers(sources.files, target, draft, known):
        return answered, []
    if calibration and draft_key is not None:
        is_real = calibration.on_real_text(draft_key)
        # A row of a table is one more run of the measured benchmark, unless it names other text.
        if is_real or (workload.is_benchmark and (not task or is_random_text(task))):
            fitted = AcceptanceEstimate(
                calibration.acceptance(draft_key, task),
                "fitted to the imported runs",
                trees=calibration.trees(draft_key, task),
            )
            caveat = warning("random_text", "the runs measured the acceptance only on random text")
            return fitted, [] if is_real or task else [caveat]
    if logged := of_logs(sources.files, target, draft, case.drafter, known):
        return logged, []
    if speculation.stated_length:
        gamma, tokens = speculation.stated_length
        observed = Observed.of(gamma, tokens, 1.0, (), None).of_tree(speculation.tree)
        stated, source = PositionAcceptance.of_rates([observed.rates]), f"{tokens:g} tokens a round, as given"
        return AcceptanceEstimate(stated, source, "given", trees=of_trees([observed])), []
    if sources.profile and sources.profile.workloads:
        alpha = trace_alpha(sources.profile.workload(task).traces)
        return AcceptanceEstimate(
            PositionAcceptance.of_alpha(alpha), f"α = {alpha:.2f}, measured by the profile"
        ), []
    caveats = []
    if calibration and draft_key is not None:
        caveats.append(warning("no_real_text", "no run measured the acceptance on real text"))
    if known.kind == "typical":
        caveats.append(warning("typical_acceptance", f"acceptance is {known.source}"))
    return known, caveats


def _notes(accepted: AcceptanceEstimate, target: str, case: Case) -> list[Note]:
    pair, (low, high) = (
        f"{short_name(target)} with {DRAFTER_NAMES[case.drafter]}",
        accepted.range_at(QUOTED_GAMMA),
    )
    figures = f"At a draft length of {QUOTED_GAMMA}, a round should give {low:.1f} to {high:.1f} tokens."
    if accepted.kind == "typical":
        text = f"No acceptance is published for {pair}, so it is fitted to other pairs'. {figures}"
        notes = [warning("typical_acceptance", text, "imports", "alpha")]
    else:
        text = f"The acceptance of {pair} is fitted to published figures. {figures}"
        notes = [remark("published_acceptance", text, "imports", "alpha")]
    if (case.temperature or 0) > _HOTTEST_PUBLISHED:
        text = f"No acceptance is published for a temperature above {_HOTTEST_PUBLISHED:g}, so it is a guess."
        notes.append(warning("past_published_temperature", text, "imports", "alpha"))
    if case.octaves >= _NOTICEABLE_OCTAVES:
        text = (
            f"These requests are longer than {DRAFTER_NAMES[case.drafter]} is usually trained on, so it is "
            "expected to accept much less. One that was trained on long texts may hold up."
        )
        notes.append(warning("past_head_context", text))
    return notes


def _unused(workload: Workload, kind: str) -> list[Note]:
    given = [name for name in ("task", "temperature") if getattr(workload, name) is not None]
    if workload.is_benchmark or not given:
        return []
    text = f"The acceptance is {kind}, so the {' and the '.join(given)} cannot change it."
    return [warning("not_used", text)]
