"""Plans for batch jobs. tests/engine/test_batch_job.py checks the simulated time against the engine."""

import pytest

from specbranch.analysis import forecast, plan
from specbranch.analysis.capacity import job
from specbranch.app.cli import main
from specbranch.sim import InputError
from tests.samples import written

ROLLOUTS = {"target": "Qwen3-8B", "gpu": "H100", "tp": 1, "requests": 1024, "input_tokens": 200}
ROLLOUTS |= {"output_tokens": 1000, "drafter": "model", "method": "sps", "placement": "shared", "alpha": 0.7}
PLAIN = ROLLOUTS | {"method": "ar"}


def test_the_drain_makes_speculation_pay_where_a_full_batch_does_not():
    found = plan(**ROLLOUTS, max_gpus=4)
    best, plain = found.best, found.without_speculation
    assert best.gpus == plain.gpus == 4 and best.completion_hours < 0.9 * plain.completion_hours
    assert best.gamma_by_batch.at(1) > best.gamma_by_batch.at(256)
    assert best.completion_hours <= found.fixed_length.completion_hours
    assert best.completion_hours_low < best.completion_hours < best.completion_hours_high
    assert best.job_cost == pytest.approx(4 * 2.7 * best.completion_hours)
    assert best.metrics.cost_per_million_tokens == pytest.approx(best.job_cost / 1.024, rel=0.01)
    assert "num_speculative_tokens_per_batch_size" in best.command
    assert all(one.unfinished[0] == 1024 and one.unfinished[-1] == 0 for one in found.drain)
    assert plan(**ROLLOUTS, max_gpus=4, length_spread=0).best.method == "ar"


def test_a_job_of_one_request_takes_as_long_as_that_request(tmp_path):
    found = plan(**PLAIN | {"requests": 1})
    table = "target,gpu,k,max_concurrency,requests,input_tokens,output_tokens\nQwen3-8B,H100,0,1,1,200,1000"
    (hours,) = forecast(None, written(tmp_path, table, "job.csv"))["completion_hours"]
    assert found.best.gpus == 1 and found.best.completion_hours == pytest.approx(hours, rel=0.01)


def test_a_deadline_gets_the_fewest_gpus_that_meet_it():
    question = PLAIN | {"requests": 20_000, "output_tokens": 300}
    best = plan(**question, deadline_hours=0.06).best
    assert best.replicas > 2 and best.completion_hours <= 0.06 / 1.03
    short = plan(**question, deadline_hours=0.06, max_gpus=best.gpus - 1)
    assert (short.feasible, short.shortfall.binding) == (False, "deadline")
    assert (
        short.shortfall.nearest.completion_hours > 0.06 / 1.03 and "No deployment on up to" in short.verdict
    )


def test_a_limit_on_the_answers_keeps_their_mean_and_shortens_the_tail():
    free, cut = (plan(**PLAIN, max_gpus=8, max_output_tokens=one) for one in (None, 3000))
    assert cut.mean_output_tokens == pytest.approx(1000, rel=0.001)
    assert cut.best.completion_hours < free.best.completion_hours / 2


@pytest.mark.parametrize("gpus", [1, 12])
def test_a_sample_of_a_large_job_ends_when_the_whole_job_does(monkeypatch, gpus):
    question = PLAIN | {"requests": 48_000, "output_tokens": 200, "max_gpus": gpus}
    sampled = plan(**question).best.completion_hours
    monkeypatch.setattr(job, "_SIMULATED", 48_000)
    assert sampled == pytest.approx(plan(**question).best.completion_hours, rel=0.08)


def test_a_trace_gives_a_job_its_lengths(tmp_path):
    rows = "".join(f"0,{100 + at},{10 + 20 * (at % 2)}\n" for at in range(50))
    trace = written(tmp_path, f"arrived_at,num_prefill_tokens,num_decode_tokens\n{rows}", "trace.csv")
    found = plan(
        **PLAIN | {"input_tokens": None, "output_tokens": None, "requests": 500}, imports=trace, max_gpus=1
    )
    assert (found.mean_output_tokens, found.best.metrics.requests) == (20, 500)


def test_requests_replace_the_load_of_a_scenario_and_a_rate_replaces_a_job(tmp_path):
    service = written(tmp_path, "rate = [2, 5]\ntpot_ms = 50", "service.toml")
    assert plan(service, **PLAIN, max_gpus=1).best.completion_hours > 0
    batch = written(tmp_path, "requests = 100\ndeadline_hours = 1", "job.toml")
    assert plan(batch, **PLAIN | {"requests": None}, rate=1, tpot_ms=50).load_unit == "requests/s"


def test_the_command_line_prints_the_time_and_the_cost(capsys):
    flags = "plan --target Qwen3-8B --gpu H100 --tp 1 --method ar --requests 100 --max-gpus 2 --details"
    with pytest.raises(SystemExit, match="0"):
        main(flags.split())
    printed = " ".join(capsys.readouterr().out.split())
    assert "the job takes" in printed and "ends in" in printed and "in a job of 100 requests" in printed


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rate": 3, "tpot_ms": 40}, "Leave out --rate, --tpot-ms"),
        ({"requests": None, "deadline_hours": 1}, "--deadline-hours is for a batch job"),
        ({"max_output_tokens": 500}, "past --max-output-tokens 500"),
    ],
)
def test_what_a_job_cannot_use_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        plan(**PLAIN | options)
