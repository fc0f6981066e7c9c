"""A draft length for each load, and a day of loads."""

import json
import shlex

import numpy as np
import pytest

from specbranch.analysis import forecast, plan
from specbranch.analysis.capacity.question import Question
from specbranch.analysis.capacity.saved import save_scenario
from specbranch.app.cli import main
from specbranch.sim import InputError
from tests.analysis.capacity.test_plan import SMALL
from tests.samples import written

BUSY = SMALL | {"gamma": "1,2,4,6", "alpha": 0.8, "rate": 60}
BUSY |= {"separate_prefill": False}


@pytest.fixture(scope="module")
def day():
    return plan(**BUSY | {"rate": "20,200"})


def trace(folder, rates):
    """So many requests a second in each hour."""
    arrivals = np.concatenate(
        [3600 * hour + np.arange(0, 3600, 1 / rate) for hour, rate in enumerate(rates) if rate]
    )
    rows = "".join(f"{at:.3f},3000,20\n" for at in arrivals)
    return written(folder, f"arrived_at,num_prefill_tokens,num_decode_tokens\n{rows}", "trace.csv")


def test_the_table_is_in_vllms_form_and_never_behind_a_fixed_length():
    found = plan(**BUSY).by_load
    words = shlex.split(found.deployment.command)
    config = json.loads(words[words.index("--speculative-config") + 1])
    rows = config["num_speculative_tokens_per_batch_size"]
    assert [first for first, _, _ in rows] == [1, *(last + 1 for _, last, _ in rows[:-1])]
    assert rows[-1][1] == found.deployment.max_batch and rows[0][2] > rows[-1][2]
    assert [gamma for _, _, gamma in rows] == sorted((gamma for _, _, gamma in rows), reverse=True)
    assert config["num_speculative_tokens"] == max(gamma for _, _, gamma in rows)
    gains = [one.throughput / one.fixed_throughput for one in found.loads]
    assert min(gains) > 0.98 and max(gains) > 1.03


def test_a_length_that_the_user_fixed_stays_fixed():
    assert plan(**BUSY | {"gamma": 3}).by_load is None


def test_forecast_takes_a_table(tmp_path):
    rows = ['8,eagle3,4,"1-16:4,17-:0"', "8,eagle3,4,", '256,eagle3,4,"1-16:4,17-:0"', "256,none,0,"]
    table = "max_concurrency,method,k,gamma_by_batch,target\n" + "".join(
        f"{row},Llama-3.1-8B\n" for row in rows
    )
    low, fixed, high, plain = forecast(None, written(tmp_path, table), gpu="H100")["output_throughput"]
    assert low == pytest.approx(fixed) and 0.8 * plain < high < plain


def test_each_hour_gets_the_replicas_that_its_own_plan_would(day):
    found, plain = day.day, day.day.without_speculation
    assert (found.loads[0], found.loads[12]) == pytest.approx((20, 200)) and day.load == 200
    assert plain.replicas_by_hour[12] == day.without_speculation.replicas > plain.replicas_by_hour[0]
    assert plain.replicas_by_hour[6] == plan(**BUSY | {"rate": 110, "method": "ar"}).best.replicas


def test_the_days_costs_and_savings_add_up(day):
    found = day.day
    schedules = [found.by_load, found.fixed_length, found.without_speculation]
    for one in schedules:
        assert one.cost_per_day == pytest.approx(
            sum(one.replicas_by_hour) * one.deployment.price_per_hour / one.deployment.replicas
        )
    assert found.best.cost_per_day == min(one.cost_per_day for one in schedules)
    assert (
        found.saving_over_no_speculation
        == 1 - found.best.cost_per_day / found.without_speculation.cost_per_day
    )
    assert day.verdict.startswith(found.sentence) and found.by_load.deployment.gamma_by_batch


def test_a_trace_is_sized_hour_by_hour(tmp_path):
    question = {
        name: value for name, value in SMALL.items() if name not in ("rate", "input_tokens", "output_tokens")
    }
    found = plan(
        **question | {"method": "ar", "ttft_ms": 2000, "tpot_ms": 200}, imports=trace(tmp_path, [0.1, 0, 5])
    ).day
    assert found.loads == pytest.approx([0.1, 0, 5], rel=0.01) and "these 3 hours" in found.basis
    first, idle, busy = found.best.replicas_by_hour
    assert first == idle == 1 < busy
    assert found.best.cost_per_day == pytest.approx(
        8 * (2 + busy) * found.best.deployment.price_per_hour / busy
    )


@pytest.mark.parametrize(
    ("rate", "cause"),
    [
        ("20,4", "trough comes first"),
        ("0,5", "point"),
        ("1,000", "thousands"),
        ("1,2,3", "4,20"),
        ("a,5", "trough_rate"),
    ],
)
def test_two_rates_that_are_no_day_are_refused(rate, cause):
    with pytest.raises(InputError, match=cause):
        Question.of(None, SMALL | {"rate": rate})


def test_a_scenario_keeps_its_day_until_a_flag_gives_one_rate():
    path = save_scenario(Question.of(None, SMALL | {"rate": [4, 20]}))
    assert (Question.of(path, {}).trough_rate, Question.of(path, {"rate": 9}).trough_rate) == (4, None)


def test_the_command_line_prints_the_day_and_the_command(capsys):
    flags = [
        word
        for name, value in (BUSY | {"rate": "4,20"}).items()
        if value
        for word in (f"--{name.replace('_', '-')}", str(value))
    ]
    with pytest.raises(SystemExit) as end:
        main(["plan", *flags, "--no-separate-prefill"])
    out = capsys.readouterr().out
    assert end.value.code == 0 and "hour by hour" in out and "num_speculative_tokens_per_batch_size" in out
