"""Verdicts rank on equal hardware, and say what they rest on. The costs here are made up."""

from pathlib import Path

import pytest

from specbranch.analysis import predict
from specbranch.analysis.prediction.method_map import SERVERS, MethodMap
from specbranch.analysis.reports import tables
from specbranch.sim import Choices, Costs, load_pair
from specbranch.sim.support.files import save

FIXED = {"method": "ar,sps,hedged", "tokens": 3000}
EQUAL = {"equal_hardware_speedup"}


@pytest.fixture
def predict_on(tmp_path):
    """At α = 0.8 and c = 10, for a profile of these devices."""
    profile = load_pair(Path(__file__).parents[2] / "formats/v1/profile.json").profile

    def predicted(target, draft, spread=(1, 1), all_cores_costs=None, **options):
        setup = profile.setup.model_copy(update={"target_device": target, "draft_device": draft})
        costs = Costs.unit(10).model_copy(update={"spread": spread})
        changes = {"setup": setup, "costs": costs, "all_cores_costs": all_cores_costs, "workloads": []}
        save(profile.model_copy(update=changes), tmp_path / "pair.json")
        return predict(0.8, pair=tmp_path / "pair.json", **FIXED | options)

    return predicted


def speedups(prediction):
    return {one.method: one.speedup for one in prediction.results}


@pytest.mark.parametrize("shared_device", [False, True])
@pytest.mark.parametrize("alpha", [0.05, 0.2, 0.8])
def test_at_unit_costs_every_figure_of_the_verdict_is_a_ceiling(alpha, shared_device):
    prediction = predict(alpha, 10.7, shared_device=shared_device, **FIXED)
    assert prediction.is_ceiling and "a ceiling" in prediction.verdict
    assert prediction.verdict.count("at most") == prediction.verdict.count("×") > 0
    heading = "speedup, at most" if shared_device else "as the paper counts, at most"
    assert (
        heading in tables.prediction_table(prediction)[0] and heading in tables.ranking_table(prediction)[0]
    )
    assert ("another device" in prediction.verdict) != shared_device


def test_a_pairs_traces_at_unit_costs_are_a_ceiling_and_its_own_costs_are_not(predict_on):
    assert "at most" in predict_on("cuda:0", "cuda:1", latency_ratio=9).verdict
    assert "at most" not in predict_on("cuda:0", "cuda:1").verdict


def test_a_method_that_takes_a_second_gpu_is_ranked_by_its_gain_per_gpu(predict_on):
    prediction = predict_on("cuda:0", "cuda:1")
    hedged, sps = (speedups(prediction)[name] for name in ("hedged", "sps"))
    assert hedged > sps > hedged / 2
    assert prediction.recommended == "sps"
    assert "It needs no extra GPU" in prediction.verdict
    both = f"{hedged:.2f}× as the paper counts and {hedged / 2:.2f}× on equal hardware"
    assert f"needs another GPU for the draft, and gives {both}" in prediction.verdict
    assert [one.equal_hardware_speedup for one in prediction.results] == [1, sps, hedged / 2]


def test_beside_a_target_on_four_gpus_one_more_can_pay(predict_on):
    prediction = predict_on("cuda:0,1,2,3", "cuda:4", spread=(4, 1))
    assert prediction.recommended == "hedged"
    assert f"{speedups(prediction)['hedged'] / 1.25:.2f}× on equal hardware" in prediction.verdict
    assert "The best method that needs no extra GPU is plain speculation" in prediction.verdict


def test_a_draft_on_the_gpus_host_takes_no_extra_gpu(predict_on):
    prediction = predict_on("cuda:0", "cpu:0,1")
    assert prediction.recommended == "hedged" and "runs on" not in tables.ranking_table(prediction)[0]


def test_a_gain_that_is_smaller_than_its_extra_gpu_does_not_pay(predict_on):
    prediction = predict_on("cuda:0", "cuda:1", method="pearl", gamma=1)
    assert prediction.recommended == "ar"
    assert "speculation that was evaluated needs the extra GPU" in prediction.verdict


@pytest.mark.parametrize(("pass_time", "winner"), [(3, "sps"), (9, "hedged"), (12, "hedged")])
def test_on_a_cpu_the_serial_methods_and_ar_get_all_the_cores(predict_on, pass_time, winner):
    faster = Costs.unit(pass_time, shared_device=True)
    prediction, without = (predict_on("cpu:0", "cpu:1", all_cores_costs=one) for one in (faster, None))
    assert speedups(prediction) == speedups(without)
    assert prediction.ar_all_cores_speedup == pytest.approx(10 / pass_time)
    (_, sps) = prediction.all_cores_results
    alone = predict_on("cpu", "cpu", latency_ratio=pass_time, shared_device=True).results[1]
    assert sps.model_dump(exclude=EQUAL) == alone.model_dump(exclude=EQUAL)
    best = prediction.ranking[0]
    assert (prediction.recommended, best.on_all_cores) == (winner, winner == "sps")
    # Where more cores slow `ar`, it does without them.
    expected = sps.speedup if winner == "sps" else speedups(prediction)["hedged"] / max(1, 10 / pass_time)
    assert best.equal_hardware_speedup == pytest.approx(expected)
    assert f"{expected:.2f}× as fast as no speculation" in prediction.verdict
    results = prediction.all_cores_results if best.on_all_cores else prediction.results
    assert results[-1].equal_hardware_speedup == best.equal_hardware_speedup
    assert ("as the paper counts" in prediction.verdict) == (pass_time == 9)


def test_a_profile_without_timings_on_all_the_cores_says_so(predict_on):
    prediction = predict_on("cpu:0", "cpu:1")
    assert prediction.recommended == "sps"
    assert "did not time the target alone or the serial methods on both cores" in prediction.verdict
    assert "not shown to pay" in predict_on("cpu:0", "cpu:1", method="hedged", gamma=2).verdict
    # With three cores of four, the target alone could gain at most a third.
    assert predict_on("cpu:0,1,2", "cpu:3").recommended == "hedged"


def test_the_map_counts_the_drafts_gpu_among_the_targets():
    def best(server, **options):
        return MethodMap(["sps", "hedged"], Choices(), server, **options).best(0.8, [8])[0]

    on_four, on_one = SERVERS[:2]
    winners = best(on_one), best(on_one, per_gpu=False), best(on_four)
    assert [one.settings.method for one in winners] == ["sps", "hedged", "hedged"]
    assert best(on_four).speedup == pytest.approx(best(on_four, per_gpu=False).speedup * 4 / 5)
    assert best(on_one).speedup < 0.99 * predict(0.8, 8, method="sps").results[0].theory_speedup


def test_auto_among_methods_to_compare_means_all_of_them():
    quick = {"gamma": 3, "k_max": 2, "lanes": 2, "tokens": 300}
    assert predict(0.8, 5, method="auto", **quick) == predict(0.8, 5, **quick)
