"""Every page, in Chromium. Screenshots go to build/screenshots."""

import csv
import io
import json
import re
import tomllib
from urllib.parse import urlencode

import psutil
import pytest
from playwright.sync_api import expect

from specbranch.analysis.reports.figures import METHOD_COLOURS
from specbranch.analysis.reports.library import load_library
from specbranch.sim import METHODS
from tests import samples
from tests.samples import written

both_themes = pytest.mark.parametrize("app", ["light", "dark"], indirect=True)


def first_page_charts():
    """The first report has one more if it timed the serial methods on all the cores, and one for a load."""
    report = load_library().reports[0]
    return 4 + bool(report.all_cores_results[1:]) + bool(report.under_load)


def rows_of(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def colours(app):
    """Each method's colours, over the page's charts."""
    traces = app.page.evaluate(
        """[...document.querySelectorAll(".js-plotly-plot")].flatMap(plot => plot.data)
        .map(trace => [trace.name, trace.line?.color ?? trace.marker?.color])"""
    )
    return {(name, colour) for name, colour in traces if name in METHOD_COLOURS}


def test_the_app_listens_on_this_machine_alone(server):
    listening = [one for one in psutil.Process(server[1].pid).net_connections() if one.status == "LISTEN"]
    assert listening and {one.laddr.ip for one in listening} <= {"127.0.0.1", "::1"}


@both_themes
def test_pairs(app, request):
    app.open("", charts=first_page_charts())
    expect(app.answer).to_contain_text("(measured)")
    assert colours(app) == {(method, METHOD_COLOURS[method]) for method in METHODS[1:]}
    assert {row["method"] for row in rows_of(app.download("Download CSV", 2))} >= set(METHODS)
    app.screenshot(f"pairs-{request.node.callspec.id}")


def test_a_report_downloads_as_a_page_that_needs_no_network(app, tmp_path):
    app.open("", charts=first_page_charts())
    verdict = app.answer.inner_text()
    (tmp_path / "report.html").write_bytes(app.download("Download this report as HTML"))
    app.page.goto((tmp_path / "report.html").as_uri())
    expect(app.page.locator("h2")).to_have_text(verdict.strip())
    expect(app.page.locator(".js-plotly-plot .main-svg .bars").first).to_be_visible()
    app.screenshot("html-report")


def test_a_published_pair_at_another_c_is_a_link(app):
    app.open("", charts=first_page_charts())
    app.page.get_by_text("Vicuna 68M").click()
    expect(app.answer).to_contain_text("PEARL")
    before = app.answer.inner_text()
    app.fill("c: latency ratio, estimated", "3")
    expect(app.answer).not_to_have_text(before)
    expect(app.page).to_have_url(re.compile("=3"))
    after = app.answer.inner_text()
    app.page.reload()
    expect(app.answer).to_have_text(after)
    app.settle(charts=2)
    app.screenshot("published")


def test_published_runs_are_a_link(app):
    app.open("", charts=first_page_charts())
    app.page.get_by_text("Qwen3-0.6B → Qwen3-32B (published runs)").click()
    expect(app.answer).to_contain_text("published runs")
    app.page.get_by_text("GSM8K", exact=True).first.click()
    expect(app.page).to_have_url(re.compile("task=GSM8K"))
    app.page.reload()
    expect(app.page.get_by_text("Source: nano-PEARL")).to_be_visible()
    app.settle(charts=2)
    expect(app.page.get_by_role("radio", name="GSM8K")).to_be_checked()
    app.screenshot("published-runs")


@both_themes
def test_what_if(app, request):
    app.open("what-if?alpha=1&c=4&gamma=4", charts=5)
    expect(app.answer).to_contain_text("4.00×")
    app.page.get_by_role("slider", name="γ: draft length").press("ArrowLeft")
    expect(app.answer).to_contain_text("3.00×")
    expect(app.page).to_have_url(re.compile("gamma=3"))
    events = json.loads(app.download("Chrome trace"))["traceEvents"]
    assert {event["dur"] for event in events if event["name"] == "verify"} == {4000}

    app.open("what-if", charts=5)
    assert all(METHOD_COLOURS[name] == colour for name, colour in colours(app)) and len(colours(app)) >= 5
    app.screenshot(f"what-if-{request.node.callspec.id}")


def test_capacity_with_uploads_and_saved_scenarios(app, tmp_path):
    app.open("capacity", charts=4)
    expect(app.answer).to_contain_text("meets the objective")
    app.screenshot("capacity")
    app.fill("Name of this scenario", "first")
    app.press("Save")
    expect(app.page.get_by_text("first.toml")).to_be_visible()

    app.open("capacity?target=Qwen3-32B&gpu=H100&vllm_only=true", charts=4)
    rows = "".join(f"{at / 4};{90 + at % 20};50\n".replace(".", ",") for at in range(200))
    trace = written(
        tmp_path, "arrived_at;num_prefill_tokens;num_decode_tokens\n" + rows, "trace.csv", "utf-16"
    )
    app.upload(trace, written(tmp_path, samples.VLLM_LOG, "serve.log"))
    app.press("Plan")
    expect(app.page.get_by_text("Vidur trace: 200 requests")).to_be_visible()
    expect(app.answer).to_contain_text("Qwen3-0.6B")
    app.settle(charts=4)
    assert rows_of(app.download("Download CSV"))[0]["runs"] == "deployable in vLLM"
    assert tomllib.loads(app.download("Download as TOML").decode())["imports"] == ["trace.csv", "serve.log"]
    app.fill("Name of this scenario", "second")
    app.press("Save")
    expect(app.page.get_by_text("second.toml")).to_be_visible()

    app.open("capacity?scenario=second&compare=first&compare=second", charts=4)
    expect(app.answer).to_contain_text("Qwen3-0.6B")
    assert [row["scenario"] for row in rows_of(app.download("Download CSV", 3))] == ["first", "second"]
    app.screenshot("capacity-compared")


def test_a_users_text_stays_text_and_a_damaged_profile_breaks_nothing(app, app_home, tmp_path):
    (app_home / "pairs").mkdir(exist_ok=True)
    name = "**bold** <i>a ![b](c) :red[d].json"
    damaged = written(app_home / "pairs", '{"format_version": 99}', name)
    app.open("", charts=first_page_charts())
    expect(app.page.get_by_test_id("stAlert").filter(has_text="Upgrade specbranch")).to_contain_text(name)
    damaged.unlink()

    app.page.goto(f"{app.address}/capacity?gpu=H200&vllm_only=true")
    app.upload(written(tmp_path, samples.TRACES["Vidur trace"].replace("200", "<b>*2*</b>"), "bad.csv"))
    app.press("Plan")
    expect(app.page.get_by_text("line 3: num_prefill_tokens is '<b>*2*</b>'")).to_be_visible()


def test_claims(app):
    app.open("claims")
    expect(app.answer).to_contain_text("claims of the paper")
    app.page.get_by_text("SpecBranch leads PEARL").click()
    # The button moves while the section opens and its table is drawn, and a click then can miss it.
    expect(app.page.locator("details[open] canvas").first).to_be_visible()
    app.page.wait_for_function("document.getAnimations().every(one => one.playState !== 'running')")
    assert "specbranch ÷ pearl, measured" in rows_of(app.download("Download CSV"))[0]
    app.screenshot("claims")


def test_measure_survives_a_reload_and_a_cancel_and_streams_two_methods(app, tiny, tmp_path):
    settings = tiny.saved_pair() | {"tokens": 16, "limit": 2, "profile_limit": 6, "methods": "pearl"}
    prompts = written(tmp_path, "".join(f"w{number} w7\n" for number in range(3, 15)), "words.txt")
    app.open(f"measure?{urlencode(settings | {'prompt': 'w5 w9'})}")
    app.press("Validate")
    expect(app.answer).to_contain_text("Measuring")
    app.press("Cancel")
    expect(app.answer).to_contain_text("cancelled")

    app.upload(prompts)
    app.press("Validate")
    expect(app.page.get_by_text("Loading the models")).to_be_visible()
    app.screenshot("measure-running")
    app.page.reload()
    expect(app.answer).to_contain_text("(measured)")
    app.settle(charts=3)
    expect(app.page.get_by_text("2 prompts (words)")).to_be_visible()
    app.screenshot("measure-done")

    app.press("Stream side by side")
    expect(app.answer).to_contain_text("wrote the same text")
    streams = app.page.get_by_test_id("stText")
    expect(streams).to_have_text([re.compile(r"^\s*(\S+\s+){15}\S+\s*$")] * 2)  # drawn after the answer
    left, right = streams.all_inner_texts()
    assert left == right
    app.screenshot("measure-streams")
