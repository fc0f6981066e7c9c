"""Each rule behind the claims page, on a made-up case where it holds and on one where it fails."""

from functools import cache

import numpy as np
import pytest

from specbranch.analysis import compare
from specbranch.analysis.paper import claims
from specbranch.analysis.paper.cases import ClaimEvidence
from specbranch.analysis.paper.draft_cache import compare_with_trees, dense_tree, entries_beyond_text
from specbranch.analysis.reports.claims import TREE_MEMORY, _claim, check_claims
from specbranch.analysis.reports.stored import shipped_reports
from specbranch.analysis.validation.measurement import TimedRun
from specbranch.sim import AlphaModel, Costs, Footprint, Sampling, Settings, simulate

SETTINGS = [
    Settings(method="ar"),
    Settings(method="pearl", gamma=6),
    Settings(method="specbranch", gamma=6, k_max=4, epsilon=0.3, hrad=True),
]
FOOTPRINT = Footprint(kv_bytes_per_token=1, busy_watts=5, idle_watts=1)
ALWAYS_UNSURE, ALWAYS_ACCEPT = ((0, 1, 0),) * 3, ((0, 0, 1),) * 3
ORACLE = ((1, 0, 0), (0, 1, 0), (0, 0, 1))


@cache
def shipped():
    return shipped_reports()[0].measurement


def case(
    alphas=(0.8,), c=8, prompt_tokens=500, temperature=0, costs=None, swapped=False, timed=SETTINGS, **model
):
    """Its runs are simulated. Requests take turns at the `alphas`, and `swapped` trades two methods' runs."""
    rng, footprints = np.random.default_rng(0), {"target_footprint": FOOTPRINT, "draft_footprint": FOOTPRINT}
    traces = [
        AlphaModel(alpha=alpha, **model).draw(300, 6, rng, prompt_tokens)
        for alpha in alphas * (6 // len(alphas))
    ]
    costs = Costs.unit(c).model_copy(update=footprints | (costs or {}))
    runs = {one.method: simulate(one, costs, traces).runs for one in timed}
    runs |= {"ar_again": runs["ar"]} | (
        {"pearl": runs["specbranch"], "specbranch": runs["pearl"]} if swapped else {}
    )
    by_prompt = [
        {name: TimedRun(run=one[at], ttft_s=0, divergence=None) for name, one in runs.items()}
        for at in range(6)
    ]
    task = shipped().task.model_copy(update={"sampling": Sampling(temperature=temperature)})
    made_up = {"task": task, "settings": timed, "costs": costs, "timed": by_prompt}
    made_up |= {
        "traces": traces,
        "profile_traces": traces,
        "neighbours": [],
        "all_cores": None,
        "cost_sweeps": [],
        "concurrent_costs": [],
    }
    return ClaimEvidence(compare(shipped().model_copy(update=made_up)))


def with_specbranch(**changes):
    return [*SETTINGS[:2], SETTINGS[2].model_copy(update=changes)]


CASES = [
    ("geometric", {}, True),
    ("geometric", {"alphas": (0.3, 0.97)}, False),  # acceptance in bursts
    ("best_gamma", {"alphas": (0.6,), "c": 12}, True),
    ("best_gamma", {"alphas": (0.95,), "c": 2, "costs": {"rollback": 10}}, False),
    ("speedup_range", {}, True),
    ("speedup_range", {"alphas": (0.3,)}, False),
    ("speedup_range", {"alphas": (0.99,)}, False),
    ("lead_over_pearl", {}, True),
    ("lead_over_pearl", {"swapped": True}, False),
    ("rollback", {"alphas": (0.5,), "rollback": 0.4}, True),
    ("rollback", {"alphas": (0.5,)}, False),
    ("rollback", {"alphas": (0.8,)}, None),
    ("ablations", {"alphas": (0.9,), "hrad_confusion": ALWAYS_UNSURE}, True),
    ("ablations", {"alphas": (0.5,), "hrad_confusion": ALWAYS_UNSURE}, False),
    (
        "ablations",
        {"alphas": (0.5,), "hrad_confusion": ORACLE, "runner_up": 0.001, "concentration": 99},
        True,
    ),
    (
        "ablations",
        {"alphas": (0.9,), "hrad_confusion": ORACLE, "runner_up": 0.001, "concentration": 99},
        False,
    ),
    ("ablations", {"alphas": (0.75,)}, None),
    ("epsilon", {"hrad_confusion": ALWAYS_ACCEPT}, True),
    ("epsilon", {"hrad_confusion": ALWAYS_UNSURE}, False),
    ("hrad_cost", {"costs": {"hrad": 0.05}}, True),
    ("hrad_cost", {"costs": {"hrad": 0.2}}, False),
    ("memory", {}, True),
    ("memory", {"prompt_tokens": 1, "alphas": (0.9,), "c": 40}, False),
    ("tree_memory", {}, True),
    ("tree_memory", {"timed": with_specbranch(gamma=2, k_max=3)}, False),
    ("tree_memory", {"timed": with_specbranch(k_max=1)}, None),
    ("energy", {"energy": 0.6}, True),
    ("energy", {}, False),
]


@pytest.mark.parametrize(("rule", "options", "holds"), CASES)
def test_a_rule_decides_by_the_figures(rule, options, holds):
    options = dict(options)
    shares = {"rollback_rate": options.pop("rollback", None), "joules_per_token": options.pop("energy", None)}
    made_up = case(**options)
    pearl, specbranch = made_up.report.results[1:]
    for metric, share in shares.items():
        if share:  # of pearl's, since no simulated case comes near what the paper claims
            measured = specbranch.measured.model_copy(
                update={metric: share * getattr(pearl.measured, metric)}
            )
            made_up.report.results[2] = specbranch.model_copy(update={"measured": measured})
    row, found = getattr(claims, rule)(made_up)
    assert found is holds, row


@pytest.mark.parametrize(("sampled_alpha", "holds"), [(0.8, True), (0.6, False)])
def test_the_rule_for_temperature_compares_a_sampled_case_with_its_greedy_one(sampled_alpha, holds):
    # A second greedy report is no sampled one, and a method that only one side timed has no change.
    with_more = [*SETTINGS, Settings(method="sps", gamma=3)]
    found = claims.temperature([case(), case(), case((sampled_alpha,), temperature=1, timed=with_more)])
    assert [(row["result"].plain_name, one) for row, one in found] == [("PEARL", None), ("SpecBranch", holds)]


def test_a_claim_counts_its_findings_and_every_claim_has_cases_here():
    made_up = case()
    found = _claim("", "", "", (({"case": made_up}, holds) for holds in (True, None, False)), {})
    assert found.verdict == "held in part (1 of 2)"
    assert len(check_claims([made_up.report])) == len({rule for rule, _, _ in CASES}) + 1


def test_entries_are_those_counted_by_hand():
    # At α = 0 SpecBranch is never sure, so it forks ⌊4 × (1 − almost 0)⌋ = 3 lanes, after 3 trunk tokens.
    settings = with_specbranch(gamma=4, epsilon=0, hrad=False)
    found = compare_with_trees(case((0.0,), timed=settings))
    assert (found.depth, found.width) == (4, 3)
    assert found.branches.entries == 3 + (3 + 3 * 3)
    assert found.dense.entries == (3 + 9 + 27 + 81) + (3 + 9 + 27)
    assert found.pruned.entries == 4 * 3 + 3 * 3
    assert found.dense.share == pytest.approx(159 / (159 + 2 * 801))


@pytest.mark.parametrize(("depth", "width"), [(5, 1), (1, 4), (2, 1)])
def test_a_tree_with_nothing_to_prune_is_the_dense_one(depth, width):
    settings = Settings(method="tree", gamma=depth, lanes=width, epsilon=0)
    runs = simulate(settings, Costs.unit(8), AlphaModel(alpha=0.6), 300).runs
    assert max(entries_beyond_text(runs)) == dense_tree(depth, width)


def test_a_timed_tree_takes_the_place_of_the_simulated_one():
    tree = Settings(method="tree", gamma=3, lanes=2, epsilon=0)
    reports = [case(timed=one).report for one in (SETTINGS, [*SETTINGS, tree], [SETTINGS[0], tree])]
    found = {claim.title: claim.rows for claim in check_claims(reports)}
    without, both, alone = (row["pruned at its best settings"] for row in found[TREE_MEMORY])
    assert without.endswith("simulated") and both == alone == "10 (0.6%), measured"
    assert found[TREE_MEMORY][2]["SpecBranch"].endswith("simulated")
    assert len(found["SpecBranch leads PEARL"]) == 2


def test_the_speedup_claim_has_both_speedups_as_the_report_has_them():
    reports = shipped_reports()
    rows = next(claim.rows for claim in check_claims(reports) if "1.8–4.5×" in claim.title)
    ranked = [one for report in reports for one in report.ranking if one.method == "specbranch"]
    assert [
        (row["as the paper counts, measured"][:5], row["on equal hardware, measured"][:5]) for row in rows
    ] == [(f"{one.speedup:.2f}×", f"{one.equal_hardware_speedup:.2f}×") for one in ranked]
