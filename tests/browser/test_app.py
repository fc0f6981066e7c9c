"""Every page, in Chromium. Screenshots go to build/screenshots."""

import re
from urllib.parse import urlencode

import psutil
import pytest
from playwright.sync_api import expect

from specbranch.analysis.reports.library import load_library
from tests.samples import written

PAIRS = load_library().pairs
FIRST, LOADED = (next(pair for pair in PAIRS if "135M" in pair and size in pair) for size in ("1.7B", "360M"))
PAGES = {
    "start": "",
    "capacity": "capacity?gpu=H100&gpu=H200&trough=4&suggest=true",
    "what-if": "what-if",
    "pairs": "pairs",
    "pairs-under-load": f"pairs?{urlencode({'pair': LOADED})}",
    "pairs-of-the-paper": f"pairs?{urlencode({'pair': next(pair for pair in PAIRS if 'Vicuna' in pair)})}",
    "pairs-published": f"pairs?{urlencode({'pair': 'Qwen3-0.6B → Qwen3-32B (published runs)'})}",
    "claims": "claims",
    "measure": "measure",
}


def test_the_app_listens_on_this_machine_alone(server):
    listening = [one for one in psutil.Process(server[1].pid).net_connections() if one.status == "LISTEN"]
    assert listening and {one.laddr.ip for one in listening} <= {"127.0.0.1", "::1"}


@pytest.mark.parametrize("app", ["light", "dark"], indirect=True)
@pytest.mark.parametrize("name", PAGES)
def test_a_page_can_be_read_at_1280_px(app, name, request):
    app.open(PAGES[name])
    app.inspect(request.node.callspec.id)


@pytest.mark.parametrize("name", PAGES)
def test_a_page_can_be_read_on_a_phone(phone, name):
    phone.open(PAGES[name])
    phone.inspect(f"{name}-phone")


def test_the_check_of_a_page_can_fail(app):
    app.open("measure")
    app.answer.evaluate("one => one.style = 'width: 40px; overflow: hidden; white-space: nowrap'")
    with pytest.raises(AssertionError, match="cut off"):
        app.inspect("cut-off")


def test_the_first_page_follows_its_inputs_and_steps_through_real_rounds(app):
    app.open("")
    expect(app.answer).to_contain_text("Yes")
    app.choose("GPU", "H200")
    app.shows("--gpu H200")
    app.fill("Requests at once", "3")
    app.shows("for all 3 requests together")
    assert app.command() in app.main.inner_text() and "--concurrency 3" in app.command()
    diagram, step = app.page.locator(".rounds").last, app.main.get_by_text(re.compile(r"^Round \d of"))
    expect(diagram).to_contain_text("lane 2")
    seen = set()
    while app.page.get_by_role("button", name="Next step").is_enabled():
        before = step.inner_text()
        app.press("Next step")
        expect(step).not_to_have_text(before)
        app.settle()
        seen |= set(diagram.locator("span").evaluate_all("all => all.map(one => one.title)"))
    assert seen >= {"verifying", "accepted", "rolled back"}
    app.page.get_by_text("Plan how many GPUs").click()
    app.shows("specbranch plan --target meta-llama/Llama-3.3-70B-Instruct")
    assert "--gpu H200" in app.command()


def test_a_dot_leads_to_its_pair(app):
    app.open("?concurrency=3")
    points = next(
        trace for trace in app.charts()[0] if trace["name"] == "published runs on Pairs, given the acceptance"
    )
    at = points["x"].index(max(points["x"]))
    box = app.page.locator(".scatterlayer .trace").nth(2).locator(".point").nth(at).bounding_box()
    middle = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    app.page.mouse.move(*middle)
    expect(app.page.locator(".hovertext")).to_be_visible()
    app.page.mouse.click(*middle)
    app.main.get_by_role("link", name=f"Open {points['customdata'][at][0]}").click()
    expect(app.answer).to_contain_text(points["customdata"][at][0].removesuffix(" (published runs)"))
    app.page.go_back()
    app.shows("for all 3 requests")


def test_a_link_of_the_earlier_first_page_opens_its_pair(app):
    app.open(f"?{urlencode({'pair': 'distilgpt2 → gpt2', 'method': 'pearl', 'rounds': 5})}")
    expect(app.answer).to_contain_text("does not pay")
    expect(app.page.get_by_role("radio", name="PEARL")).to_be_checked()
    expect(app.field("Rounds shown")).to_have_value("5")


@pytest.mark.parametrize(
    ("path", "label", "usual", "value"),
    [
        ("", "Requests at once", "8", "5"),
        ("what-if", "Draft length (γ)", "6", "3"),
        ("pairs", "Rounds shown", "14", "7"),
        ("measure", "Prompts to time", "6", "9"),
    ],
)
def test_back_and_a_reload_keep_a_pages_inputs(app, other, path, label, usual, value):
    app.open(path)
    expect(app.field(label)).to_have_value(usual)
    app.fill(label, value)
    expect(app.page).to_have_url(re.compile(f"={value}$"))
    app.settle()
    app.visit("The paper's claims")
    app.shows("claims of the paper")
    app.page.go_back()
    expect(app.field(label)).to_have_value(value)
    app.page.reload()
    expect(app.field(label)).to_have_value(value)
    app.settle()
    other.open(path)
    expect(other.field(label)).to_have_value(usual)
    app.page.go_back()
    expect(app.field(label)).to_have_value(usual)


def test_the_address_opens_the_measurement_that_the_screen_shows(app, other):
    app.open(f"pairs?{urlencode({'pair': FIRST})}")
    first = app.answer.inner_text()
    app.choose("Measurement", list(PAIRS[FIRST])[-1])
    expect(app.answer).not_to_have_text(first)
    second = app.answer.inner_text()
    app.settle()
    app.choose("Pair (draft → target)", "distilgpt2 → gpt2")
    app.shows("does not pay")
    app.choose("Pair (draft → target)", FIRST)
    app.shows("Speculation pays")
    other.open(app.page.url)
    assert (
        other.answer.inner_text() == app.answer.inner_text()
        and not app.main.get_by_test_id("stAlert").count()
    )
    app.page.go_back()
    app.shows("does not pay")
    app.page.go_back()
    expect(app.answer).to_have_text(second)


def test_the_lowest_c_that_a_message_names_works(app):
    app.open(f"{PAGES['pairs-of-the-paper']}&c-vicuna-13b=1.2")
    lowest = re.search(r"from ([\d.]+) to", app.main.get_by_test_id("stAlert").inner_text())[1]
    app.fill("Times as fast, the draft (c)", lowest)
    app.shows(f"--latency-ratio {lowest} ")
    expect(app.main.get_by_test_id("stAlert")).to_have_count(0)


def test_a_reports_downloads_carry_its_command_and_need_no_network(app, tmp_path):
    app.open("pairs")
    headline = app.answer.inner_text().strip()
    assert {row["inputs"] for row in app.rows()} == {app.command()}
    (tmp_path / "report.html").write_bytes(app.download("Download this report as HTML"))
    app.page.goto((tmp_path / "report.html").as_uri())
    expect(app.page.locator("h2")).to_have_text(headline)
    expect(app.page.locator(".js-plotly-plot .main-svg .point").first).to_be_visible()


def test_a_damaged_profile_breaks_nothing_and_its_name_stays_text(app, app_home):
    (app_home / "pairs").mkdir(exist_ok=True)
    name = "**bold** <i>a ![b](c) :red[d].json"
    damaged = written(app_home / "pairs", '{"format_version": 99}', name)
    app.open("pairs")
    expect(app.page.get_by_test_id("stAlert").filter(has_text="Upgrade specbranch")).to_contain_text(name)
    damaged.unlink()


def test_measure_keeps_its_prompts_through_a_cancel_and_a_reload(app, other, tiny, tmp_path):
    settings = tiny.saved_pair() | {"tokens": 16, "limit": 2, "profile_limit": 6, "methods": "pearl"}
    app.open(f"measure?{urlencode(settings | {'prompt': 'w5 w9'})}")
    app.upload(written(tmp_path, "".join(f"w{number} w7\n" for number in range(3, 15)), "my words.txt"))
    app.press("Validate")
    expect(app.answer).to_contain_text("Measuring")
    app.press("Cancel")
    expect(app.answer).to_contain_text("on my words.txt was cancelled")

    app.page.reload()
    app.press("Validate")
    expect(app.answer).to_contain_text("Measuring")
    other.page.goto(f"{other.address}/measure")
    app.page.reload()
    for one in (app, other):
        one.shows("2 prompts (my words)")
    app.inspect("measure-done")

    app.press("Stream side by side")
    expect(app.answer).to_contain_text("wrote the same text")
    streams = app.page.get_by_test_id("stText")
    expect(streams).to_have_text([re.compile(r"^\s*(\S+\s+){15}\S+\s*$")] * 2)  # drawn after the answer
    left, right = streams.all_inner_texts()
    assert left == right
