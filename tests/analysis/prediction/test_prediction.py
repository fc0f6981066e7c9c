import subprocess
import sys

import pytest

from specbranch.analysis import predict
from specbranch.sim import InputError, load_pair, theory

PAIR = "smollm2-135m-instruct--smollm2-1.7b-instruct"
FIXED = {"gamma": 4, "k_max": 4, "epsilon": 0.3, "tokens": 3000}


def test_a_fixed_cost_larger_than_the_saving_recommends_ar():
    prediction = predict(0.9, 3, round_overhead=40, k_max=4, epsilon=0.3, tokens=3000)
    assert [result.method for result in prediction.results if result.speedup >= 1] == ["ar", "lookahead"]
    assert "not ranked against the others" in prediction.notes[0]
    assert prediction.recommended == "ar"
    assert "does not pay" in prediction.verdict


@pytest.mark.parametrize(("c", "words"), [(1.5, "barely pays"), (8, "Speculation pays")])
def test_the_verdict_grades_the_gain(c, words):
    assert words in predict(0.8, c, method="sps", gamma=1).verdict


def test_gamma_left_out_is_the_best_of_the_closed_form():
    (result,) = predict(0.8, 20, method="sps", tokens=100).results
    assert result.gamma == max(range(1, 50), key=lambda gamma: theory.sps_speedup(0.8, gamma, 20))
    assert (result.k_max, result.epsilon, result.hrad) == (None, None, False)


def test_a_loaded_host_gives_the_same_result():
    quiet = predict(pair=PAIR, **FIXED)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as load:
        try:
            assert predict(pair=PAIR, **FIXED) == quiet
        finally:
            load.kill()


def test_a_pair_says_where_it_was_measured_and_when_it_extrapolates():
    within, beyond = (
        predict(pair=PAIR, method="sps", gamma=4, prompt_tokens=length) for length in (64, 4000)
    )
    assert load_pair(PAIR).profile.setup.describe() in within.basis
    assert within.notes == []
    assert "Contexts reach" in beyond.notes[0]
    assert "Passes reach 41" in predict(pair=PAIR, method="sps", gamma=40).notes[0]
    assert "no traces for temperature 1" in predict(pair=PAIR, method="ar", temperature=1).notes[0]


def test_alpha_or_the_latency_ratio_replaces_half_of_a_pair():
    own, perfect, unit = (
        predict(pair=PAIR, method="sps", **FIXED, **change).results[0]
        for change in ({}, {"alpha": 1.0}, {"latency_ratio": 1000})
    )
    assert (perfect.alpha, perfect.rollback_rate) == (1, 0)
    assert perfect.peak_kv_bytes > 0
    assert unit.tokens_per_round == own.tokens_per_round == pytest.approx(unit.speedup, rel=0.005)


def test_a_latency_ratio_below_one_gets_a_warning():
    assert "inverse" in predict(0.8, 0.05, **FIXED).notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 80}, "alpha should be less than or equal to 1"),
        ({"alpha": float("nan")}, "alpha"),
        ({"latency_ratio": 0}, "latency_ratio"),
        ({"latency_ratio": float("inf")}, "latency_ratio"),
        ({"latency_ratio": None}, "both --alpha and --latency-ratio"),
        ({"epsilon": 2}, "epsilon"),
        ({"k_max": 0}, "k_max"),
        ({"stop_threshold": -1}, "stop_threshold"),
        ({"gamma": 4, "restart": 4}, "restart should be at most"),
        ({"executor": "fast"}, "no executor 'fast'"),
        ({"tokens": 10**12}, "tokens"),
        ({"method": "eagle"}, "no method 'eagle'"),
        ({"task": "gsm8k"}, "or --pair"),
        ({"pair": PAIR, "task": "poetry"}, "It has: mixed, gsm8k"),
    ],
)
def test_bad_input_names_the_cause(options, message):
    with pytest.raises(InputError, match=message):
        predict(**{"alpha": 0.8, "latency_ratio": 5} | options)
