"""A plan must hold in its steady state, on other seeds, and for any ordinary load."""

import numpy as np
import pytest

from benchmarks.plan_robustness import strain_again
from specbranch.analysis import plan
from specbranch.sim import InputError
from tests.analysis.capacity.test_plan import SMALL
from tests.samples import SAVED

CHAT = {"target": "Llama-3.3-70B", "gpu": "H100", "input_tokens": 175, "output_tokens": 150}
LOOSE = CHAT | {"tp": 4, "method": "ar", "ttft_ms": 10_000, "tpot_ms": 200, "max_batch": 256}


def test_a_load_just_past_what_one_replica_carries_gets_two():
    # So many users that the replica is always full give the most that it carries.
    full = plan(**LOOSE | {"ttft_ms": None}, max_concurrency=1000, max_gpus=4).best.metrics.request_throughput
    assert plan(**LOOSE, rate=0.85 * full).best.replicas == 1
    assert plan(**LOOSE, rate=1.02 * full, headroom=0).best.replicas == 2


def test_a_plan_holds_on_other_seeds_for_ten_times_as_long():
    options = {"draft": "Llama-3.2-1B", "alpha": 0.75, "vllm_only": True, "ttft_ms": 500, "tpot_ms": 40}
    found = plan(**CHAT, **options, rate=100)
    strains = [strain_again(found, found.best, seed) for seed in (1, 2)]
    assert max(strains) <= 1
    assert found.best.margin == pytest.approx(1 - np.mean(strains), abs=0.1)
    assert f"{found.best.margin:.0%} under the tightest limit" in found.verdict
    assert "3% more traffic" in found.verdict


def test_headroom_buys_room_for_that_much_more_traffic():
    busy = SMALL | {"method": "ar", "rate": 200, "separate_prefill": False}
    roomy, grown = plan(**busy, headroom=0.5), plan(**busy | {"rate": 300}, headroom=0)
    assert plan(**busy, headroom=0).best.replicas < roomy.best.replicas
    assert abs(roomy.best.replicas - grown.best.replicas) <= 1


@pytest.mark.parametrize("tokens", [8000, 21_000])
def test_long_answers_are_planned(tokens):
    found = plan(**SMALL | {"output_tokens": tokens, "rate": 0.2, "tp": 2, "gamma": 3, "ttft_ms": 2000})
    assert found.best.meets_objective
    assert found.best.metrics.output_throughput == pytest.approx(0.2 * tokens, rel=0.1)


def test_a_huge_rate_is_held_back_by_the_gpus_allowed():
    found = plan(**SMALL | {"rate": 1e7})
    assert found.shortfall.binding == "max_gpus" and found.shortfall.nearest.gpus > 100_000


def test_a_cap_that_is_too_low_for_the_rate_is_named():
    assert plan(**SMALL | {"rate": 100, "max_concurrency": 2}).shortfall.binding == "max_concurrency"


def test_numpys_numbers_and_ranges_are_taken():
    given = {"rate": np.float64(10), "tp": np.int64(1), "gamma": np.array([2, 4]), "seed": np.int32(0)}
    assert plan(**SMALL | given).best == plan(**SMALL | {"gamma": range(2, 5, 2)}).best == plan(**SMALL).best


@pytest.mark.parametrize(
    ("scenario", "options", "message"),
    [
        (SAVED / "dup.toml", {}, "(?i)rate"),
        (SAVED / "price_comma.toml", {}, r"Write 2\.10"),
        (None, SMALL | {"price": "H100=2,10"}, r"Write 2\.10"),
        (None, SMALL | {"alpha": "0,1"}, r"Write 0\.1"),
    ],
)
def test_a_value_that_could_be_read_two_ways_is_refused(scenario, options, message):
    with pytest.raises(InputError, match=message):
        plan(scenario, **options)
