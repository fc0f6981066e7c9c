import re
import shutil

import pytest
from playwright.sync_api import expect

from tests import samples
from tests.samples import written

SMALL = "capacity?target=Qwen/Qwen3-32B&gpu=H100&tp=1&tp=2&vllm_only=true"
RATE = "Requests/s"


@pytest.fixture
def trace(tmp_path):
    rows = "".join(f"{at / 4};{90 + at % 20};50\n".replace(".", ",") for at in range(200))
    header = "arrived_at;num_prefill_tokens;num_decode_tokens\n"
    return written(tmp_path, header + rows, "my trace (1).csv", "utf-16")


def save(app, name, button="Save"):
    app.fill("Name of this scenario", name)
    app.settle()
    app.press(button)
    expect(app.page).to_have_url(re.compile(f"scenario={name}"))
    app.shows(f"{'Renamed it to' if button == 'Rename' else 'Saved'} {name}.")


def plan_at(app, rate):
    app.fill(RATE, rate)
    app.press("Plan")
    app.shows(f"at {rate} requests")


def test_uploads_outlive_a_reload_and_a_trace_shows_its_own_rate(app, other, trace, app_home):
    app.open(f"{SMALL}&rate=9")
    app.upload(trace)
    app.shows("at 4.02 requests")
    expect(app.field(RATE)).to_have_value("")
    expect(app.field(RATE)).to_have_attribute("placeholder", "the trace's 4.02")
    plan_at(app, "8")
    assert "--import 'my trace (1).csv'" in app.command()
    app.page.reload()
    other.open(app.page.url)
    for one in (app, other):
        one.shows("50 output tokens on average")
    app.visit("Measure")
    app.shows("Measure your own pair")
    app.page.go_back()
    app.shows("at 8 requests")
    other.open(SMALL)
    other.shows("150 output tokens on average")

    shutil.rmtree(app_home / "uploads")
    app.page.reload()
    expect(app.main.get_by_test_id("stAlert")).to_contain_text(
        "my trace (1).csv, which this app does not have"
    )
    expect(app.answer).to_have_count(0)
    app.page.get_by_role("button", name="Remove my trace").click()
    app.shows("at 9 requests")


def test_a_scenario_is_reopened_edited_replaced_renamed_compared_and_deleted(app, other):
    app.open(f"{SMALL}&rate=3&ttft=700")
    save(app, "first")
    other.open("capacity?scenario=first")
    expect(other.field(RATE)).to_have_value("3")
    expect(other.field("Limit on time to first token (ms)")).to_have_value("700")

    plan_at(app, "30")
    save(app, "second", "Save as new")
    plan_at(app, "40")
    app.press("Replace")
    app.shows("Replaced second.")
    app.fill("Name of this scenario", "first")
    app.press("Rename")
    app.shows("named first already")
    save(app, "third", "Rename")
    app.fill("Name of this scenario", "Third")
    app.press("Rename")
    app.shows("Renamed it to Third.")
    plan_at(app, "41")
    expect(app.field("Saved scenario")).to_have_value("Third")

    other.open("capacity?scenario=third&compare=first&compare=third")
    expect(other.field(RATE)).to_have_value("40")
    compared = other.main.get_by_test_id("stTable").last
    expect(compared.locator("th").nth(1)).to_have_text("$ an hour")
    prices = [float(one) for one in compared.locator("td:nth-child(2)").all_inner_texts()]
    assert prices[0] < prices[1]
    other.inspect("capacity-compared")

    app.page.get_by_test_id("stPopoverButton").click()
    app.press("Yes, delete it")
    app.shows("Deleted Third.")
    other.page.reload()
    other.shows("The address gives “third” for “Saved scenario”")


def test_a_downloaded_scenario_brings_its_files(app, other, trace, tmp_path, app_home):
    app.open(SMALL)
    app.upload(trace)
    app.shows("at 4.02 requests")
    answer = app.answer.inner_text()
    assert {row["inputs"] for row in app.rows()} == {app.command()}
    (tmp_path / "scenario.toml").write_bytes(app.download("Download as TOML"))
    shutil.rmtree(app_home / "uploads")
    other.open(f"{SMALL}&ttft=90")
    other.upload(tmp_path / "scenario.toml")
    other.shows("at 4.02 requests")
    expect(other.answer).to_have_text(answer)

    bare = (tmp_path / "scenario.toml").read_text().partition("[files]")[0]
    other.upload(written(tmp_path, bare, "bare.toml"))
    expect(other.main).to_contain_text("needs my trace (1).csv")
    other.upload(trace)
    expect(other.answer).to_have_text(answer)


def test_a_search_shows_its_progress_and_can_be_cancelled(app):
    app.page.goto(f"{app.address}/capacity?rate=37&trough=3")
    expect(app.main.get_by_text(re.compile(r"Searching: \d+ of \d+"))).to_be_visible()
    app.press("Cancel")
    app.shows("The search was cancelled")
    app.fill("Requests/s in the quietest hour", "")
    app.press("Plan")
    app.shows("at 37 requests")


def test_a_message_names_the_users_file_and_keeps_its_text(app, tmp_path):
    app.open(SMALL)
    app.upload(written(tmp_path, samples.TRACES["Vidur trace"].replace("200", "<b>*2*</b>"), "bad.csv"))
    alert = app.main.get_by_test_id("stAlert")
    expect(alert).to_contain_text("line 3: num_prefill_tokens is '<b>*2*</b>'")
    assert "uploads" not in alert.inner_text()
