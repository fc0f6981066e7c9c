"""The reports of GuideLLM before 0.4, and of AIPerf before it had phases."""

import json
from pathlib import Path

import pytest

from specbranch.analysis import read
from specbranch.analysis.readers.statistics import EVEN_GAPS
from specbranch.sim import InputError
from tests.analysis.readers.test_clients import figures, read_report

FAULTS = Path(__file__).parents[2] / "faults"
GUIDELLM, AIPERF = (
    FAULTS / "guidellm-older/benchmarks.json",
    FAULTS / "aiperf-older/profile_export_aiperf.json",
)


def aiperf_with(folder, **config):
    report = json.loads(AIPERF.read_text())
    return read_report(folder, report | {"input_config": report["input_config"] | config})


@pytest.mark.parametrize(
    ("path", "expected"),
    [(GUIDELLM, (8, 80, 20480, 10240, 980, 28, 8)), (AIPERF, (16, 160, 80000, 32000, 1720, 60, 9))],
    ids=["GuideLLM", "AIPerf"],
)
def test_an_older_report_is_a_run(path, expected):
    (run,) = read(path).runs
    assert figures(run) == expected and run.target == "Qwen/Qwen3-8B"


@pytest.mark.parametrize(
    ("options", "burstiness"),
    [
        ({"request_rate_mode": "constant"}, EVEN_GAPS),
        ({"arrival_pattern": "constant"}, EVEN_GAPS),
        ({"arrival_pattern": "gamma", "arrival_smoothness": 0.5}, 0.5),
    ],
)
def test_an_older_aiperf_at_a_rate(tmp_path, options, burstiness):
    (run,) = aiperf_with(tmp_path, loadgen={"request_rate": 4} | options).runs
    assert (run.request_rate, run.max_concurrency, run.burstiness) == (4, None, burstiness)


@pytest.mark.parametrize("config", [{"loadgen": {}}, {"input": {"fixed_schedule": True}}])
def test_an_older_aiperf_that_replayed_a_schedule_is_refused(tmp_path, config):
    with pytest.raises(InputError, match="no fixed concurrency or rate"):
        aiperf_with(tmp_path, **config)
