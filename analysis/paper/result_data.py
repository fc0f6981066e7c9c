"""The rows behind the paper's results, as we reproduce them. Each says what its figures rest on."""

from collections.abc import Iterator, Sequence

from ...sim.methods.table import ABLATIONS
from . import claims
from .cases import ClaimEvidence, MethodInCase, PaperCase, PublishedCase
from .draft_cache import compare_with_trees
from .published import load_paper
from .theory_data import EQUAL_SPEEDUP, PAPER_SPEEDUP, DataRow

PAPERS_PAIRS, OUR_PAIRS = "the paper's", "ours"
PUBLISHED = "published"
# The paper's baselines, and trees. Lookahead has no draft, so a fitted α says nothing about it.
_SIMULATED = ("sps", "adaedl", "tree", "pearl", "specbranch")
COMPARED = ("lookahead", *_SIMULATED)


def speedups(cases: Sequence[PaperCase]) -> Iterator[DataRow]:
    for case in cases:
        yield from (_about(case, one) | _speedups(one) for one in _methods(case))
        if isinstance(case, PublishedCase):
            for method, by_task in (("pearl", case.pair.pearl), ("specbranch", case.pair.specbranch)):
                yield _case(case) | _published(method) | {PAPER_SPEEDUP: by_task[case.task]}


def rollback(cases: Sequence[PaperCase]) -> Iterator[DataRow]:
    for case in cases:
        drafting = (one for one in _methods(case) if one.settings.gamma)
        yield from (_about(case, one) | {"rollback_rate": one.metrics.rollback_rate} for one in drafting)
    quoted = load_paper().quoted
    for method, bound, rate in (
        ("pearl", "at least", quoted.pearl_rollback[0]),
        ("pearl", "at most", quoted.pearl_rollback[1]),
        ("specbranch", "under", quoted.specbranch_rollback),
    ):
        yield _published(method) | {"rollback_rate": rate, "note": f"{bound}, on poorly aligned pairs"}


def ablations(cases: Sequence[PaperCase]) -> Iterator[DataRow]:
    """All are simulated, so that a change never compares a simulation with a measurement."""
    quoted = load_paper().quoted
    for case in cases:
        whole = case.simulated("specbranch")
        for one in (whole, *map(case.simulated, ABLATIONS)):
            change = one.metrics.speedup / whole.metrics.speedup - 1
            yield _about(case, one) | _speedups(one) | {"change": change}
        # The summaries name no task, but only one has this speedup in the main table.
        if isinstance(case, PublishedCase) and (
            (case.pair.target, case.pair.specbranch[case.task]) == (quoted.ablated_target, quoted.with_hrad)
        ):
            figures = {
                PAPER_SPEEDUP: quoted.without_hrad,
                "change": quoted.without_hrad / quoted.with_hrad - 1,
            }
            yield _case(case) | _published("specbranch-no-hrad") | figures


def epsilon(cases: Sequence[PaperCase]) -> Iterator[DataRow]:
    for case in cases:
        falls, _ = claims.epsilon(case)
        for method, name in (("specbranch", "with_hrad"), ("specbranch-no-hrad", "without")):
            yield _case(case) | {"method": method, "evidence": "simulated", "fall": falls[name]}
    quoted = load_paper().quoted
    yield _published("specbranch") | {"fall": quoted.epsilon_fall_with_hrad}
    yield _published("specbranch-no-hrad") | {"fall": quoted.epsilon_fall_without}


def memory_growth(cases: Sequence[PaperCase]) -> Iterator[DataRow]:
    for case in cases:
        figures, _ = claims.memory(case)
        for k_max, growth in figures["growth"].items():
            yield _case(case) | {
                "method": "specbranch",
                "evidence": "simulated",
                "k_max": k_max,
                "growth": growth,
            }
    yield _published("specbranch") | {"growth": load_paper().quoted.memory_growth, "note": "at most"}


def tree_memory(cases: Sequence[PaperCase]) -> Iterator[DataRow]:
    for case in cases:
        found = compare_with_trees(case)
        for shape in ("branches", "dense", "pruned", "tuned"):
            held = getattr(found, shape)
            yield _case(case) | {
                "shape": shape,
                "evidence": held.evidence,
                "settings": held.settings,
                "entries": held.entries,
                "share_of_cache": held.share,
            }


def energy(cases: Sequence[PaperCase]) -> Iterator[DataRow]:
    """Each model is on its own device. Unit costs have no seconds, so there only the ratio means anything."""
    for case in cases:
        rival = case.observe("pearl")
        for one in (case.observe("ar"), *_methods(case)):
            joules, base = one.metrics.joules_per_token, rival.metrics.joules_per_token
            if joules and base and one.evidence == rival.evidence:
                yield _about(case, one) | {
                    "energy_source": one.metrics.energy_source,
                    "joules_per_token": joules if isinstance(case, ClaimEvidence) else None,
                    "relative_to_pearl": joules / base,
                }
    yield _published("specbranch") | {"relative_to_pearl": 1 - load_paper().quoted.energy_saving}


def _methods(case: PaperCase) -> list[MethodInCase]:
    """Of a report, only those that it timed."""
    names = filter(case.has_timed, COMPARED) if isinstance(case, ClaimEvidence) else _SIMULATED
    return list(map(case.observe, names))


def _case(case: PaperCase) -> DataRow:
    pairs = PAPERS_PAIRS if isinstance(case, PublishedCase) else OUR_PAIRS
    return {"pairs": pairs, "case": case.label, "alpha": case.alpha, "latency_ratio": case.latency_ratio}


def _about(case: PaperCase, one: MethodInCase) -> DataRow:
    about = {"method": one.settings.method, "evidence": one.evidence, "settings": one.settings.describe()}
    return _case(case) | about


def _speedups(one: MethodInCase) -> DataRow:
    return {PAPER_SPEEDUP: one.metrics.speedup, EQUAL_SPEEDUP: one.equal_hardware_speedup}


def _published(method: str) -> DataRow:
    return {"method": method, "evidence": PUBLISHED}
