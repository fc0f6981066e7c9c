"""What the pages and the HTML report do in the browser alone."""

from pathlib import Path
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from specbranch.analysis import html_report
from specbranch.analysis.reports.glossary import TERMS
from specbranch.analysis.reports.stored import shipped_reports
from tests.browser.conftest import SCREENSHOTS

SVG = "{http://www.w3.org/2000/svg}"


def downloaded(button):
    with button.page.expect_download() as started:
        button.click()
    name, content = started.value.suggested_filename, Path(started.value.path()).read_bytes()
    SCREENSHOTS.mkdir(parents=True, exist_ok=True)
    (SCREENSHOTS / name).write_bytes(content)
    return name, ElementTree.fromstring(content)


def texts(svg):
    return ["".join(one.itertext()) for one in svg.iter(f"{SVG}text")]


@pytest.fixture
def report_page(app, tmp_path):
    """Of a report whose command looks like markup."""
    report = shipped_reports()[0]
    measurement = report.measurement.model_copy(update={"command": "validate --prompts '<b>a & b</b>.txt'"})
    path = tmp_path / "report.html"
    path.write_text(html_report(report.model_copy(update={"measurement": measurement})), encoding="utf-8")
    app.page.goto(path.as_uri())
    return app.page


@pytest.mark.parametrize("app", ["dark"], indirect=True)
def test_every_chart_downloads_for_print_with_its_inputs(app):
    app.open("what-if?alpha=0.7")
    buttons = app.page.get_by_role("button", name="Download SVG").all()
    found = dict(map(downloaded, buttons))
    assert len(found) == len(app.charts()) > 1
    for svg in found.values():
        assert svg.find(f"{SVG}rect").get("fill") == "white"
        assert app.command() in svg.find(f"{SVG}desc").text and "--alpha 0.7" in " ".join(texts(svg))
    chart = found["each-method-at-unit-costs.svg"]
    assert {"SpecBranch", "as the paper counts", "speedup on equal hardware, at most"} <= set(texts(chart))
    styles = [one.get("style") for one in chart.find(f"{SVG}g").iter(f"{SVG}text")]
    assert all("fill: rgb(34, 34, 34)" in one for one in styles)


def test_a_report_has_both_without_the_app(report_page):
    buttons = report_page.get_by_role("button", name="Download SVG")
    assert buttons.count() == report_page.locator(".js-plotly-plot").count() > 1
    name, svg = downloaded(buttons.first)
    assert name == "speedups-smollm2-135m-1.7b-gsm8k.svg"
    assert texts(svg)[-1] == "Inputs: validate --prompts '<b>a & b</b>.txt'"
    report_page.locator("th").get_by_role("link", name="as the paper counts").first.hover()
    expect(report_page.get_by_role("tooltip")).to_contain_text(TERMS["as the paper counts"])


def test_a_term_explains_itself_to_a_pointer_and_to_a_keyboard(app):
    app.open("pairs")
    tip = app.page.get_by_role("tooltip")
    assert [term for term, meaning in TERMS.items() if meaning in app.main.inner_text()] == []
    app.main.locator("th").get_by_role("link", name="on equal hardware").first.hover()
    expect(tip).to_contain_text(TERMS["on equal hardware"])
    app.page.screenshot(path=SCREENSHOTS / "term.png")
    app.main.locator(".legendtext", has_text="Theorem 1").first.hover(force=True)
    expect(tip).to_contain_text(TERMS["Theorem 1"])
    app.page.mouse.move(0, 0)
    expect(tip).to_be_hidden()

    app.answer.get_by_role("link").first.focus()
    app.page.keyboard.press("Tab")
    expect(app.page.locator(":focus")).to_have_accessible_description(
        f"draft length: {TERMS['draft length']}"
    )
    app.page.keyboard.press("Escape")
    expect(tip).to_be_hidden()


def test_a_tap_explains_a_term_and_goes_nowhere(phone):
    phone.open("pairs")
    address, tip = phone.page.url, phone.page.get_by_role("tooltip")
    phone.answer.get_by_role("link", name="forecast").tap()
    expect(tip).to_contain_text(TERMS["forecast"])
    box = tip.bounding_box()
    assert box["x"] >= 0 and box["x"] + box["width"] <= 390 and phone.page.url == address
    phone.main.locator("h2").tap()
    expect(tip).to_be_hidden()
