import json
import re
import shutil
import subprocess
import sys
import tomllib

import pytest
from streamlit.testing.v1 import AppTest

from specbranch.analysis import predict
from specbranch.analysis.options import ServingOptions, declared
from specbranch.analysis.reports.library import load_library
from specbranch.analysis.validation.accuracy import errors_of, ranked_cells
from specbranch.analysis.validation.report import ValidationReport
from specbranch.app.views.parts.wording import for_page, note_for_page, with_terms
from specbranch.data import SHIPPED
from specbranch.sim import METHODS, load_pair
from specbranch.sim.methods.lookup import plain_name
from specbranch.sim.support.notes import remark, warning
from tests.app.views.pages import MAIN, answer, opened, page, script, series, shown, table_with
from tests.sim.methods import own

CASES = [(pair, *one) for pair, cases in load_library().pairs.items() for one in cases.items()]


def test_the_first_page_answers_as_predict_does():
    app = page("start", target="Qwen/Qwen3-8B", concurrency=2)
    found = predict(target="Qwen3-8B", gpu="H100", concurrency=2, method="sps")
    text, leader = shown(" ".join(one.value for one in app.markdown)), found.leader
    assert answer(app) == f"Yes: speculation should make it about {leader.speedup:.1f}× as fast."
    assert f"between {leader.speedup_low:.2f}× and {leader.speedup_high:.2f}×" in text
    assert app.code[0].value == found.command and f'"num_speculative_tokens": {leader.gamma}' in found.command
    assert not re.search(r"\b(ar|sps)\b|[γαε]", text)
    assert answer(opened(app.number_input(key="alpha").set_value(0.0))).startswith("No")
    assert "--speculative-config" not in app.code[0].value


def test_the_first_page_weighs_trees_for_the_engine_that_runs_them():
    def lengths(engine):
        app = page("start", target="meta-llama/Llama-3.1-8B-Instruct", concurrency=1, engine=engine)
        return " ".join(table_with(app, "length")["length"])

    assert "tree" in lengths("sglang") and "tree" not in lengths("vllm")


def test_every_report_has_its_error_in_its_headline_and_a_row_for_each_method():
    for pair, case, report in (one for one in CASES if isinstance(one[2], ValidationReport)):
        app = page("pairs", pair=pair, case=case)
        error = errors_of(ranked_cells([report]), "forecast_speedup")
        assert answer(app).startswith(report.verdict.partition(". ")[0])
        assert bool(app.warning) == any(one.severity == "warning" for one in report.notes)
        assert f"off by {error.median:.0%} at the median" in answer(app)
        assert series(app)[0] >= {one.plain_name for one in report.results[1:]} | {"theory", "forecast"}
        if report.under_load:
            speeds = table_with(app, "measured tokens/s")["measured tokens/s"]
            assert list(speeds) == [f"{one.measured_throughput:,.1f}" for one in report.under_load]


def test_each_of_the_papers_pairs_works_at_the_lowest_c_that_it_allows():
    pairs = [(pair, entry) for pair, case, entry in CASES if case == "published"]
    for pair, _ in pairs:
        app = page("pairs", pair=pair)
        opened(app.number_input[0].set_value(app.number_input[0].min))
        assert "From the paper's PEARL figures" in answer(app) and not app.error
    assert len(pairs) == 4


def test_every_published_run_is_on_one_page_that_names_its_source():
    stored, found = json.loads((SHIPPED / "published" / "gpu_speedups.json").read_bytes()), []
    for pair, case, group in (one for one in CASES if one[0].endswith("(published runs)")):
        app = page("pairs", pair=pair, case=case)
        rows, captions = table_with(app, "our forecast"), shown(" ".join(one.value for one in app.caption))
        assert f"In {len(rows)} published runs" in answer(app)
        assert "We did not measure" in captions and stored["sources"][group.runs[0].source] in captions
        assert ("is in doubt" in captions) == any(run.is_doubtful for run in group.runs)
        found += zip(rows["our forecast"], rows.filter(like="published run").iloc[:, 0], strict=True)
    assert sorted(found) == sorted(
        (f"{run['forecast']:.2f}×", f"{run['published']:.2f}×") for run in stored["runs"]
    )


def test_capacity_takes_the_servers_options_from_its_address_and_saves_them(specbranch_home):
    options = {"drafter": "ngram", "task": "gsm8k", "quantization": "fp8", "kv_dtype": "fp8", "ep": 1}
    options |= {"prefix_hit_rate": 0.5, "target": "Qwen/Qwen3-8B", "gpu": "H100", "rate": 2}
    options |= {"memory_utilization": 0.8, "max_batch": 32, "length_spread": 0.2}
    app = page("capacity", **options, engine="SGLang", vllm_only="true", async_scheduling="off")
    assert {one.key for one in (*app.number_input, *app.selectbox)} >= set(declared(ServingOptions))
    assert "--max-running-requests 32" in app.code[0].value and "--disable-overlap" in app.code[0].value
    assert app.code[0].value.startswith("sglang serve") and "vLLM" not in answer(app)
    opened(next(button for button in app.button if button.label == "Save").click())
    (saved,) = (specbranch_home / "scenarios").glob("*.toml")
    expected = options | {"engine": "sglang", "drafter": ["ngram"], "gpu": ["H100"]}
    assert tomllib.loads(saved.read_text()).items() >= expected.items()


def test_each_method_has_its_timelines_and_histogram():
    app = page("pairs", pair=next(pair for pair, _, _ in CASES if "SmolLM2" in pair))
    for method in (one for one in METHODS if plain_name(one) in app.radio(key="method").options):
        _, timelines, histogram, *_ = series(opened(app.radio(key="method").set_value(method)))
        assert timelines >= {"verifying", "waiting", *([] if method == "lookahead" else ["drafting"])}
        assert "measured" in histogram


def test_a_method_of_your_own_gets_its_controls_and_its_curve(monkeypatch):
    monkeypatch.setenv("SPECBRANCH_METHODS", f"{own.__file__}:Forked")
    app = page("what_if", methods="forked", own_width=4)
    assert app.number_input(key="own_floor").value == 0.3 and "forked" in series(app)[2]
    assert "γ=6, floor=0.3, width=4" in table_with(app, "settings")["settings"].tolist()


def test_what_if_gives_a_tree_its_settings_its_cells_and_its_timeline():
    app = page("what_if", methods="tree", lanes=3, epsilon=0.05, verified_tokens=9, gamma=4)
    (settings,) = {one for one in table_with(app, "settings")["settings"] if "γ" in one}
    assert set(settings.split(", ")) == {"γ=4", "lanes=3", "ε=0.05", "verified_tokens=9"}
    assert all("tree drafting" in names for names in series(app)[:3])
    assert "a tree of 8 checked" in app.get("plotly_chart")[-1].proto.spec


def test_the_users_files_are_listed_and_a_damaged_one_gets_a_message(specbranch_home):
    (specbranch_home / "pairs").mkdir(parents=True)
    shutil.copy(load_pair("distilgpt2--gpt2").path, specbranch_home / "pairs" / "mine.json")
    (specbranch_home / "pairs" / "broken.json").write_text("{")
    app = page("pairs", pair="distilgpt2 → gpt2", case="profile only (yours: mine)")
    assert "broken.json" in app.warning[-1].value and "(simulated)." in answer(app)


@pytest.mark.parametrize(
    ("values", "expected"),
    [((1, 8, 3), "at most 2.91×"), ((1, 4, 4), "at most 2.50×"), ((0, 8, 6), "does not pay")],
)
def test_what_if_follows_its_numbers(values, expected):
    app = page("what_if", **dict(zip(("alpha", "c", "gamma"), values, strict=True)), methods="sps")
    assert expected in answer(app) and "at most" in answer(app)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("It waits. Set --ttft-ms.", "It waits. Set “Limit”."),
        (
            "It needs code. Add --trust-remote-code.",
            "It needs code. Add the command line's --trust-remote-code.",
        ),
        (
            "It has no γ. Add --label k=4, or give --ttft-ms.",
            "It has no γ. Add --label k=4, or give “Limit”.",
        ),
        ("{}/uploads/0123456789abcdef/my log.txt, line 2: no.", "my log.txt, line 2: no."),
        ("{}/scenarios/a.files/01234567/b.csv is empty.", "b.csv is empty."),
    ],
)
def test_a_message_names_the_pages_controls_and_the_users_files(specbranch_home, message, expected):
    assert for_page(message.format(specbranch_home), {"--ttft-ms": "Limit"}) == expected


@pytest.mark.parametrize(
    ("note", "expected"),
    [
        (warning("slow", "It waits.", "ttft_ms"), "It waits. Set “Limit”."),
        (warning("slow", "It waits.", "ttft_ms", "tp"), "It waits. Set “Limit” or the command line's --tp."),
        (remark("unused", "--ttft-ms.log was not used."), "--ttft-ms.log was not used."),
        (remark("stored", "It waits. Set --ttft-ms."), "It waits. Set “Limit”."),
    ],
    ids=["control", "no control", "a file's name", "stored"],
)
def test_a_remedy_names_the_pages_control_or_else_its_flag(note, expected):
    assert note_for_page(note, {"--ttft-ms": "Limit"}) == expected


def test_a_page_shows_notes_by_their_severity_and_as_text():
    def shown():
        from specbranch.app.views.parts import display
        from specbranch.app.views.parts.page import page
        from specbranch.sim.support.notes import remark, warning

        with page("Title", ""):
            display.notes([remark("a", "Add [x](y)."), warning("b", "*It* is off.")] * 2)

    app = opened(AppTest.from_function(shown))
    assert [one.value for one in (*app.warning, *app.caption)] == [r"\*It\* is off.", r"Add \[x\](y)."]


def test_a_term_is_marked_once_and_the_text_around_it_stays_text():
    assert with_terms("!PEARL [x] PEARL", set()) == r"\![PEARL](#term=PEARL) \[x\] PEARL"


def test_the_app_needs_no_torch():
    program = f"""
import sys
from streamlit.testing.v1 import AppTest
for app in (AppTest.from_file({MAIN!r}), AppTest.from_string({script("pairs")!r})):
    assert app.run(timeout=300).get("plotly_chart") and not app.exception
print(sorted({{"torch", "transformers", "huggingface_hub"}} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"


def test_an_uninstalled_clone_shows_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "specbranch.app.views", None)
    assert "make run" in opened(AppTest.from_file(MAIN)).error[0].value
