"""What users see once archives from GPU hosts are added. The archives are toys, in a copy of the data."""

import re
from collections import Counter

import pytest
import streamlit as st

from benchmarks import write_docs
from benchmarks.gpu_bundle.add import add, shipped_runs
from benchmarks.manual import gpu_results
from specbranch.analysis.paper.published import load_paper
from specbranch.analysis.reports import trust
from specbranch.analysis.reports.gpu_results import is_on_gpu, shipped_gpu_results
from specbranch.analysis.reports.library import library_version, load_library
from specbranch.analysis.reports.paper import gpu_claims
from specbranch.analysis.reports.stored import list_reports, load_report
from specbranch.analysis.scenario import engines
from specbranch.analysis.validation.accuracy import errors_of, timed_cells
from specbranch.analysis.validation.measurement import SCRIPTED
from specbranch.app.views import pairs
from specbranch.sim.costs.model_catalog import catalogued_name
from specbranch.sim.profiles.store import list_pairs
from specbranch.sim.support.files import save
from tests import toy_gpu
from tests.app.views.pages import answer, opened, page, series, shown, table_with
from tests.toy_gpu import FIRST, SECOND, THIRD

TWO_GPUS = f"2 × {SECOND}"
LLAMA = "Llama-3.2-1B → Llama-3.1-8B (our GPU runs)"
# The parts of the manual that may change. No other figure may.
ABOUT_GPUS = {"headlines", "claims", "errors on gpus", "cases on gpus", "gpu runs", "gpu status"}
ABOUT_GPUS |= set(gpu_results.sentences([]))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return toy_gpu.toy_data(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="module")
def fresh_caches():
    """The app reads the shipped data once."""
    st.cache_resource.clear()
    yield
    st.cache_resource.clear()


@pytest.fixture
def toy(data, monkeypatch, fresh_caches):
    toy_gpu.ship(data, monkeypatch)


def text_of(app):
    return shown(" ".join(one.value for one in (*app.markdown, *app.caption, *app.subheader)))


def parts_of(pages):
    found = (re.findall(r"<!-- ([a-z -]+) -->(.*?)<!-- end -->", text, re.DOTALL) for text in pages)
    return {name: part.strip() for parts in found for name, part in parts}


def test_gpu_pairs_lead_and_each_kind_of_gpu_keeps_its_cases(toy):
    listed = load_library().pairs
    assert list(listed)[:2] == [LLAMA, "llama-68m → llama-7b (our GPU runs)"]
    assert list(listed[LLAMA]) == [
        f"{SCRIPTED} at α = 0.8, greedy ({FIRST})",
        f"{SCRIPTED} at α = 0.75, greedy, under load ({FIRST})",
        f"{SCRIPTED} at α = 0.8, temperature 1 ({FIRST})",
        f"{SCRIPTED} at α = 0.8, greedy ({TWO_GPUS})",
        f"profile only, temperature 1 ({THIRD})",
        f"profile only ({THIRD})",
    ]


def test_a_report_of_your_own_still_comes_first(toy, specbranch_home):
    save(
        load_report(toy_gpu.REAL / "reports" / "distilgpt2--gpt2--mt_bench.json"),
        specbranch_home / "reports" / "mine.json",
    )
    assert list(load_library().pairs)[:2] == ["distilgpt2 → gpt2", LLAMA]


def test_the_pairs_page_names_the_script_and_never_pools_hardware(toy):
    app, reports = page("pairs"), pairs.library_at(library_version()).reports
    assert f"(measured with {SCRIPTED})" in answer(app)
    assert f"We ran this pair on {FIRST}" in text_of(app) and "shared one GPU" in text_of(app)
    assert "With each model on its own device" not in text_of(app)
    errors = table_with(app, "prediction")
    assert all(SCRIPTED in name for name in errors["prediction"])
    on_first = [one for one in reports if one.measurement.setup.hardware == FIRST]
    assert set(errors["cells"]) == {str(len(timed_cells(on_first)))}

    app = page("pairs", pair="distilgpt2 → gpt2")
    cells = table_with(app, "prediction").set_index("prediction")["cells"]
    on_cpus = [
        one for one in reports if one.measurement.is_scripted and "CPU" in one.measurement.setup.hardware
    ]
    assert cells[f"forecast, {SCRIPTED}"] == str(len(timed_cells(on_cpus)))
    assert "over every report on CPUs" in text_of(app)


def test_a_profile_without_a_report_is_simulated_and_gives_the_papers_pair_its_c(toy):
    app = page("pairs", pair=LLAMA, case=f"profile only ({THIRD})")
    assert "(simulated)" in answer(app) and THIRD in text_of(app) and not app.error
    assert "over every report" not in text_of(app)
    app = page("pairs", pair="Vicuna 68M → Vicuna 13B (the paper's)")
    c = toy_gpu.relabelled(toy_gpu.UNVALIDATED, FIRST).costs.latency_ratio()
    assert f"measured c = {c:.1f} on {FIRST}" in text_of(app) and "did not measure" not in text_of(app)


def test_the_first_pages_plot_has_them_as_a_kind_of_their_own(toy):
    library = pairs.library_at(library_version())
    reports = [one for one in library.reports if one.measurement.setup.hardware in (FIRST, SECOND)]
    loaded = [one for report in reports for one in report.under_load if one.method != "ar"]
    points = trust.points_of(library)
    kinds = Counter(one.series for one in points if one.link and one.link[0].endswith("(our GPU runs)"))
    assert kinds == {trust.SCRIPTED_ON_GPUS: len(timed_cells(reports)) + len(loaded)}
    app = page("start")
    assert trust.SCRIPTED_ON_GPUS in series(app)[0] and "own engine on GPUs" in text_of(app)


def test_a_script_gives_no_verdict_where_it_cannot_judge(toy):
    first, second, third = shipped_gpu_results()
    claims = gpu_claims(first)
    assert {claim.title: claim.tested for claim in claims if not claim.needs} == {
        "The best draft length is at most c": 4,
        "SpecBranch leads PEARL": 4,
        "H-RAD costs under 1% of a round": 4,
        "Branches add at most 28% memory": 4,
        "Sparse branches take far less memory than dense trees": 4,
        "Energy is about 43% below PEARL's": 4,
    }
    for claim in claims:
        assert all(SCRIPTED in row["case"] and ("holds" in row) != bool(claim.needs) for row in claim.rows)
        assert claim.verdict.startswith("not judged") == bool(claim.needs)
    assert "J/token, measured" in str(claims[-1].rows) and "CPU" not in claims[-1].rule
    assert gpu_claims(second)[-1].verdict == "not judged (needs an energy counter)"
    assert gpu_claims(third) == []


def test_the_claims_page_judges_each_hardware_apart(toy):
    app, (first, *_) = page("claims"), shipped_gpu_results()
    assert app.radio(key="hardware").options == [FIRST, TWO_GPUS, "CPUs", THIRD]
    assert answer(app).startswith(f"On {FIRST}, with {SCRIPTED}") and "shared one GPU" in text_of(app)
    ratios = table_with(app, "hardware").set_index("pair")
    paper = load_paper().pairs[0]
    assert list(ratios.loc["llama 68m → 7b"])[1:] == [
        f"{c:.1f}" for c in (first.reports[-1].latency_ratio, paper.latency_ratio, max(paper.pearl.values()))
    ]
    assert len(ratios) == 3
    assert "a device of its own" in text_of(opened(app.radio(key="hardware").set_value(TWO_GPUS)))
    assert answer(opened(app.radio(key="hardware").set_value(THIRD))).startswith("No claim was tested")


def test_the_manual_follows_and_the_cpus_figures_stay(toy):
    pages, (first, *_) = write_docs.filled_pages(), shipped_gpu_results()
    before, after = parts_of(page.read_text() for page in pages), parts_of(pages.values())
    assert all(after[name] == before[name] for name in after.keys() - ABOUT_GPUS)
    assert before["claims"].endswith(after["claims"].rpartition(" claims of the paper, ")[2])
    rows = after["headlines"].splitlines()
    cpu_figures = [row.split(" | ")[-1] for row in before["headlines"].splitlines() if SCRIPTED not in row]
    assert [row.split(" | ")[-1] for row in rows if SCRIPTED not in row] == cpu_figures
    assert FIRST in rows[5] and errors_of(timed_cells(first.reports), "forecast_speedup").in_words in rows[5]
    assert all(SCRIPTED in row and THIRD not in row for row in rows if "Toy" in row)
    assert all(name in after["claims"] for name in (FIRST, TWO_GPUS, THIRD))

    manual = " ".join([*pages.values(), engines.untimed_caveat()])
    assert not re.findall(r"not (?:been timed|run) on a GPU|timings are from CPUs|are for Linux CPUs", manual)
    assert engines.unvalidated_caveat().endswith("with real weights")


def test_profiles_alone_claim_no_measured_speedup_and_no_data_says_nothing(tmp_path, monkeypatch):
    data = toy_gpu.cpu_data(tmp_path)
    toy_gpu.ship(data, monkeypatch)
    assert shipped_gpu_results() == [] and "has not been timed" in engines.untimed_caveat()
    assert list(gpu_results.claim_sections([], {})) == []

    monkeypatch.undo()  # a toy is never added to the folder that ships
    add(toy_gpu.archive(tmp_path / "host", profiled=[toy_gpu.relabelled(toy_gpu.LLAMA, THIRD)]), data)
    toy_gpu.ship(data, monkeypatch)
    found, claims = shipped_gpu_results(), {THIRD: []}
    assert [*gpu_results.headline_rows(found), *gpu_results.error_sections(found)] == []
    assert list(gpu_results.appendix(found, claims)) == []
    assert THIRD in list(gpu_results.claim_sections(found, claims))[-1]
    without, with_profile = gpu_results.sentences([]), gpu_results.sentences(found)
    assert [name for name in without if without[name] != with_profile[name]] == ["gpu timings"]


def signs_of_a_toy():
    runs, reports = shipped_runs(), list(list_reports()[0].values())
    on_gpu = [report for report in reports if is_on_gpu(report.measurement.setup)]
    setups = [one.measurement.setup for one in on_gpu]
    setups += [one.profile.setup for one in list_pairs()[0] if is_on_gpu(one.profile.setup)]
    timings = Counter(report.measurement.runs("ar")[0].duration for report in reports)
    signs = {
        "a toy run": any(run.toy or not run.host.gpus or not run.host.cuda for run in runs),
        "no run on that GPU": any(all(one.hardware not in run.host.gpus for run in runs) for one in setups),
        "a CPU's torch": any(one.versions["torch"].endswith("+cpu") for one in setups),
        "a CPU's kernels": any("tuned" in (one.target_backend, one.draft_backend) for one in setups),
        "a model of a toy's size": any(not catalogued_name(one.target) for one in setups),
        "no GPU memory in use": any(not one.results[0].peak_memory_bytes for one in on_gpu),
        "another report's timings": max(timings.values()) > 1,
        # The figures for real weights are all taken to be the CPU's.
        "real weights on a GPU": any(not one.measurement.is_scripted for one in on_gpu),
    }
    return {sign for sign, is_there in signs.items() if is_there}


def test_the_shipped_data_holds_nothing_toy_or_relabelled():
    assert signs_of_a_toy() == set()


def test_that_check_can_fail(toy):
    relabelled = {"a CPU's torch", "a CPU's kernels", "no GPU memory in use", "another report's timings"}
    assert signs_of_a_toy() == {"a toy run", *relabelled}
