import json
import subprocess
import sys

import pytest
from bs4 import BeautifulSoup

from specbranch.app.cli import main
from specbranch.engine import starting
from specbranch.engine.measure import profiling, timing
from specbranch.sim import Metrics
from tests import samples
from tests.samples import written
from tests.tiny_models import build, reference

WITHOUT_TORCH = """
import sys
sys.modules["torch"] = sys.modules["transformers"] = None
from specbranch.app.cli import main
main()
"""


@pytest.fixture
def run(capsys):
    def run(command):
        with pytest.raises(SystemExit) as stop:
            main(command.split())
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def models(tiny, monkeypatch):
    """Flags for a tiny pair. Its workers are threads, and its passes are timed once."""
    arrange = starting._arrange
    monkeypatch.setattr(starting, "_arrange", lambda workers, *devices: arrange("threads", *devices))
    monkeypatch.setattr(profiling, "full_grid", lambda *size: timing.TimingGrid((1, 4), (1, 3), 1, True))
    return " ".join(f"--{name.replace('_', '-')} {value}" for name, value in tiny.saved_pair().items())


def test_predict_prints_one_json_object(run):
    command = (
        "predict --alpha 0.8 --latency-ratio 0.5 --method sps,specbranch --gamma 3 --k-max 2 --epsilon 0.1"
    )
    status, out, err = run(f"{command} --no-hrad --tokens 500 --json")
    sps, specbranch = json.loads(out)["results"]
    assert status == 0
    assert {*Metrics.model_fields, "speedup_stderr", "theory_speedup"} <= sps.keys()
    assert [specbranch[name] for name in ("method", "gamma", "k_max", "epsilon", "hrad")] == [
        "specbranch",
        3,
        2,
        0.1,
        False,
    ]
    assert "slower than the target" in err


def test_predict_opens_with_its_answer(run):
    _, out, _ = run("predict --alpha 1 --latency-ratio 4 --method sps --gamma 4 --tokens 500")
    assert out.startswith("Speculation pays at most 2.50×, with plain speculation (draft length 4).")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict --alpha 1.5 --latency-ratio 4", "alpha"),
        ("predict --alpha x", "--alpha"),
        ("predict --pair nonesuch", "no pair"),
        ("generate --prompt hi --top-p 3", "top_p"),
        ("generate --prompt hi --target only/one", "needs two models"),
        ("profile --prompts missing.jsonl", "Cannot read missing.jsonl"),
        ("profile --random-weights --prompts p.txt", "no traces"),
        ("profile --extend", "--pair"),
        ("import missing.log", "Cannot read missing.log"),
        ("plan --target Qwen3-32B --rate 1", "needs an objective"),
        ("sweep --alpha 0.5 --latency-ratio 2 --lambda 2 --out unused.csv", "stop_threshold"),
        ("validate --limit 0", "limit"),
        ("validate --max-new-tokens 1", "max_new_tokens"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(run, command, message):
    status, out, err = run(command)
    assert (status, out, err.count("Error:")) == (2, "", 1)
    assert message in err


def test_generate_streams_text_or_prints_json(run, models):
    command = f"generate {models} --prompt w5 --raw --max-new-tokens 6 --method pearl --gamma 2"
    result = json.loads(run(f"{command} --json")[1])
    assert result["token_ids"] == reference(build(), [5], 6)
    assert min(result["round_count"], result["ttft_s"], result["tokens_per_second"]) > 0
    assert run(command)[1] == result["text"] + "\n"


def test_profile_then_predict_and_validate_the_pair(run, models, tmp_path):
    status, out, err = run(f"profile {models} --limit 6 --max-new-tokens 10 --gamma 3 --json")
    pair = json.loads(out)["pair"]
    assert "H-RAD: " not in err  # progress is only for a terminal
    assert json.loads(run(f"predict --pair {pair} --method specbranch --json")[1])["results"][0]["hrad"]
    command = f"validate --pair {pair} --limit 2 --max-new-tokens 10 --method pearl --gamma 2"
    (result,) = json.loads(run(f"{command} --json")[1])["results"]
    assert min(result[f"{source}_speedup"] for source in ("theory", "forecast", "replay", "measured")) > 0
    status, out, _ = run(f"{command} --html {tmp_path / 'report.html'}")
    assert status == 0
    assert BeautifulSoup((tmp_path / "report.html").read_text(), "html.parser").h2.text == out.splitlines()[0]
    assert "Noise floor" in out


def test_import_forecast_and_plan(run, tmp_path):
    log, runs = written(tmp_path, samples.VLLM_LOG, "log"), written(tmp_path, samples.RUNS, "runs")
    assert json.loads(run(f"import {log} --json")[1])["alpha"] == pytest.approx(0.8)
    assert "α = 0.800" in run(f"import {log}")[1]
    configs, out = written(tmp_path, "k,max_concurrency\n0,8\n", "new"), tmp_path / "out.csv"
    assert (
        json.loads(run(f"forecast --measured {runs} --configs {configs} --out {out} --json")[1])["rows"] == 1
    )
    assert out.read_text().startswith("k,max_concurrency,output_throughput,mean_tpot_ms,")
    command = f"plan --import {log} --gpu H100 --price 2 --tp 1 --gamma 2 --vllm-only --rate 3 --tpot-ms 25"
    assert json.loads(run(f"{command} --json")[1])["best"]["price_per_hour"] == 2
    status, text, _ = run(command)
    assert (status, text.split(":")[0]) == (0, "Speculate") and "vllm serve Qwen/Qwen3-32B" in text


def test_sweep_writes_a_file_and_a_second_run_finds_it_done(run, tmp_path):
    command = f"sweep --alpha 0.5,1 --latency-ratio 4 --gamma 1:4 --method sps --out {tmp_path / 'grid.csv'}"
    assert "has 8 simulated rows." in run(command)[1]
    assert json.loads(run(f"{command} --json")[1])["resumed_rows"] == 8
    assert (tmp_path / "grid.csv").read_text().splitlines()[-1].startswith("sps,1.0,4.0,4,2.5,")


@pytest.mark.parametrize("command", ["predict --help", "predict --alpha 0.8 --latency-ratio 9 --tokens 200"])
def test_predict_never_imports_torch(command):
    script = "from specbranch.app.cli import main; main()"
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", script, *command.split()],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rsplit("|", 1)[-1].strip() for line in result.stderr.splitlines()}
    assert imported & {"typer", "torch", "transformers"} == {"typer"}


def test_without_torch_predict_works_and_generate_names_the_extra(tmp_path):
    for name in ("sim", "app", "analysis"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the user has a file of this name')")

    def run(command):
        return subprocess.run(
            [sys.executable, "-c", WITHOUT_TORCH, *command.split()],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )

    assert "Speculation" in run("predict --pair distilgpt2--gpt2 --method sps").stdout
    refused = run("generate --prompt hi")
    assert refused.returncode == 2
    assert "pip install" in refused.stderr and "[engine]" in refused.stderr
