from contextlib import suppress

import pandas as pd
import pytest

from specbranch.app.cli import main
from tests.samples import written


def test_forecast_prints_the_intervals_that_it_writes(tmp_path, capsys):
    configs = written(tmp_path, "target,gpu,k,max_concurrency,output_tokens\nQwen3-8B,H100,0,1,16\n")
    with suppress(SystemExit):
        main(["forecast", "--configs", str(configs), "--out", str(tmp_path / "out.csv")])
    row, printed = pd.read_csv(tmp_path / "out.csv").iloc[0], capsys.readouterr().out
    for name in ("output_throughput", "mean_tpot_ms"):
        assert f"{row[name]:,.1f} ({row[name + '_low']:,.1f}–{row[name + '_high']:,.1f})" in printed


def test_forecast_goes_on_past_a_row_that_no_server_could_start(tmp_path, capsys):
    configs = written(tmp_path, "target,gpu,tp,k,max_concurrency\nQwen3-8B,H100,3,0,1\nQwen3-8B,H100,1,0,1\n")
    with pytest.raises(SystemExit) as stop:
        main(["forecast", "--configs", str(configs), "--out", str(tmp_path / "out.csv")])
    printed = "".join(capsys.readouterr())
    assert (
        stop.value.code == 0 and "do not split evenly" in " ".join(printed.split()) and "nan" not in printed
    )
