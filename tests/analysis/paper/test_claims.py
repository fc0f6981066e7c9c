"""Each rule behind the claims page, on a made-up case where it holds and on one where it fails."""

from functools import cache

import numpy as np
import pytest

from specbranch.analysis import compare
from specbranch.analysis.paper import claims
from specbranch.analysis.paper.claims import ClaimEvidence
from specbranch.analysis.reports.claims import _claim, check_claims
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


def case(alphas=(0.8,), c=8, prompt_tokens=500, temperature=0, costs=None, swapped=False, **model):
    """Its runs are simulated. Requests take turns at the `alphas`, and `swapped` trades two methods' runs."""
    rng, footprints = np.random.default_rng(0), {"target_footprint": FOOTPRINT, "draft_footprint": FOOTPRINT}
    traces = [
        AlphaModel(alpha=alpha, **model).draw(300, 6, rng, prompt_tokens)
        for alpha in alphas * (6 // len(alphas))
    ]
    costs = Costs.unit(c).model_copy(update=footprints | (costs or {}))
    runs = {one.method: simulate(one, costs, traces).runs for one in SETTINGS}
    runs |= {"ar_again": runs["ar"]} | (
        {"pearl": runs["specbranch"], "specbranch": runs["pearl"]} if swapped else {}
    )
    timed = [
        {name: TimedRun(run=one[at], ttft_s=0, divergence=None) for name, one in runs.items()}
        for at in range(6)
    ]
    task = shipped().task.model_copy(update={"sampling": Sampling(temperature=temperature)})
    made_up = {"task": task, "settings": SETTINGS, "costs": costs, "timed": timed}
    made_up |= {
        "traces": traces,
        "profile_traces": traces,
        "neighbours": [],
        "all_cores": None,
        "cost_sweeps": [],
        "concurrent_costs": [],
    }
    return ClaimEvidence(compare(shipped().model_copy(update=made_up)))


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
    found = claims.temperature([case(), case((sampled_alpha,), temperature=1)])
    assert [(row["result"].plain_name, one) for row, one in found] == [("PEARL", None), ("SpecBranch", holds)]


def test_a_claim_counts_its_findings_and_every_claim_has_cases_here():
    made_up = case()
    found = _claim("", "", "", (({"case": made_up}, holds) for holds in (True, None, False)), {})
    assert found.verdict == "held in part (1 of 2)"
    assert len(check_claims([made_up.report])) == len({rule for rule, _, _ in CASES}) + 1
