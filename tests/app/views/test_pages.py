import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from streamlit.testing.v1 import AppTest

from specbranch.analysis.reports.library import load_library
from specbranch.analysis.validation.report import shipped_reports
from specbranch.data import SHIPPED
from specbranch.sim import METHODS, load_pair
from tests.sim.methods import own

MAIN = str(Path(__file__).parents[3] / "app" / "main.py")
WHAT_IF = "from specbranch.app.views import what_if; what_if.show()"


def opened(app_or_widget):
    app = app_or_widget.run(timeout=120)
    assert not app.exception
    return app


def answer(app):
    return app.markdown[0].value.replace("\\", "").removeprefix("#### ")


def series(app):
    return [
        {trace.get("name") for trace in json.loads(chart.proto.spec)["data"]}
        for chart in app.get("plotly_chart")
    ]


def test_every_shipped_report_and_published_pair_has_its_page():
    app, answers = opened(AppTest.from_file(MAIN)), []
    for pair, entries in load_library().pairs.items():
        if pair.endswith("(published runs)"):
            continue
        opened(app.sidebar.radio[0].set_value(pair))
        for label in entries:
            answers.append(answer(opened(app.sidebar.selectbox[0].select(label))))
            assert series(app)[-1] >= set(METHODS[1:])
    assert set(answers) >= {report.verdict for report in shipped_reports()}
    assert sum("From the paper's PEARL figures" in one for one in answers) == 4


def test_a_report_under_load_shows_forecast_and_measurement_by_load():
    entries = ((pair, *one) for pair, group in load_library().pairs.items() for one in group.items())
    pair, label, report = next(one for one in entries if getattr(one[2], "under_load", None))
    app = opened(opened(AppTest.from_file(MAIN)).sidebar.radio[0].set_value(pair))
    opened(app.sidebar.selectbox[0].select(label))
    (rows,) = (one.value for one in app.dataframe if "forecast tokens/s" in one.value)
    assert list(rows["measured tokens/s"]) == [f"{one.measured_throughput:.1f}" for one in report.under_load]
    assert any("throughput forecast was off by" in one.value for one in app.markdown)


def test_every_published_run_is_on_one_page_that_names_its_source():
    stored = json.loads((SHIPPED / "published" / "gpu_speedups.json").read_bytes())
    app, shown = opened(AppTest.from_file(MAIN)), []
    for pair, entries in load_library().pairs.items():
        for label, group in entries.items() if pair.endswith("(published runs)") else ():
            opened(app.sidebar.radio[0].set_value(pair))
            if len(entries) > 1:
                opened(app.sidebar.selectbox[0].select(label))
            rows, caption = app.dataframe[0].value, app.main.caption[0].value.replace("\\", "")
            assert f"In {len(rows)} published runs" in answer(app)
            assert "We did not measure" in caption and stored["sources"][group.runs[0].source] in caption
            assert bool(app.warning) == any(run.is_doubtful for run in group.runs)
            own, overall = series(app)
            assert own >= {"forecast", "published run"} and overall >= {"PEARL", "EAGLE-3"}
            shown += zip(rows["our forecast"], rows["published run"], strict=True)
    assert sorted(shown) == sorted(
        (f"{run['forecast']:.2f}×", f"{run['published']:.2f}×") for run in stored["runs"]
    )


def test_capacity_takes_the_servers_options_from_its_address_and_saves_them(specbranch_home):
    options = {"drafter": "ngram", "task": "gsm8k", "quantization": "fp8", "kv_dtype": "fp8", "ep": 1}
    options |= {
        "prefix_hit_rate": 0.5,
        "target": "Qwen/Qwen3-8B",
        "gpu": "H100",
        "rate": 2,
        "engine": "SGLang",
    }
    app = AppTest.from_string("from specbranch.app.views import capacity; capacity.show()")
    app.query_params.update({name: str(value) for name, value in options.items()} | {"vllm_only": "true"})
    rows = opened(app).dataframe[0].value
    assert set(rows["runs"]) == {"deployable in SGLang"} and not app.code
    assert "vLLM" not in answer(app) + rows.to_csv()
    assert re.fullmatch(r"[\d.]+ \([\d.]+–[\d.]+\)", rows["mean TPOT, 90% interval (ms)"][0])
    opened(next(button for button in app.button if button.label == "Save").click())
    (saved,) = (specbranch_home / "scenarios").glob("*.toml")
    expected = options | {"engine": "sglang", "drafter": ["ngram"], "gpu": ["H100"]}
    assert tomllib.loads(saved.read_text()).items() >= expected.items()


def test_each_method_has_its_timelines_and_histogram():
    app = opened(AppTest.from_file(MAIN))
    for method in METHODS[1:]:
        comparison, timelines, histogram, *_ = series(opened(app.radio(key="method").set_value(method)))
        assert comparison == set(METHODS[1:])
        assert timelines >= {"verify", "bubble", *([] if method == "lookahead" else ["draft"])}
        assert "measured" in histogram


def test_a_method_of_your_own_gets_its_controls_and_its_curve(monkeypatch):
    monkeypatch.setenv("SPECBRANCH_METHODS", f"{own.__file__}:Forked")
    app = opened(AppTest.from_string(WHAT_IF))
    assert app.slider(key="own_floor").value == 0.3
    app = opened(app.number_input(key="own_width").set_value(4))
    assert "forked" in series(app)[1]
    assert "γ=6, floor=0.3, width=4" in app.dataframe[0].value["settings"].tolist()


def test_the_users_files_are_listed_and_a_damaged_one_gets_a_message(specbranch_home):
    (specbranch_home / "pairs").mkdir(parents=True)
    shutil.copy(load_pair("distilgpt2--gpt2").path, specbranch_home / "pairs" / "mine.json")
    (specbranch_home / "pairs" / "broken.json").write_text("{")
    app = opened(AppTest.from_file(MAIN))
    assert "broken.json" in app.warning[-1].value
    opened(app.sidebar.radio[0].set_value("distilgpt2 → gpt2")).sidebar.selectbox[0].select(
        "profile only (yours: mine)"
    )
    assert "(simulated)." in answer(opened(app))


@pytest.mark.parametrize(
    ("values", "expected"),
    [((1.0, 8.0, 3), "3.00×"), ((1.0, 4.0, 4), "4.00×"), ((0.0, 8.0, 6), "does not pay")],
)
def test_what_if_follows_its_sliders(values, expected):
    app = opened(AppTest.from_string(WHAT_IF))
    for slider, value in zip(app.sidebar.slider, (*values, 1), strict=False):
        slider.set_value(value)
    assert expected in answer(opened(app))
    assert "at most" in answer(app) and "a ceiling" in answer(app)


def test_the_app_needs_no_torch():
    script = f"""
import sys
from streamlit.testing.v1 import AppTest
for app in (AppTest.from_file({MAIN!r}), AppTest.from_string({WHAT_IF!r})):
    assert app.run(timeout=120).get("plotly_chart") and not app.exception
print(sorted({{"torch", "transformers", "huggingface_hub"}} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def test_an_uninstalled_clone_shows_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "specbranch.app.views", None)
    assert "make run" in opened(AppTest.from_file(MAIN)).error[0].value
