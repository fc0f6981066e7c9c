import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect

from specbranch.analysis import predict


def test_it_agrees_with_predict_and_with_its_own_command(app):
    app.open("what-if?alpha=0.8&c=8&gamma=6")
    expected = predict(0.8, 8, gamma=6)
    assert expected.verdict.startswith(app.answer.inner_text().strip())
    remarks = app.main.locator(".js-plotly-plot").first.locator(".annotation").all_text_contents()
    assert remarks[1::2] == [
        f"{one.equal_hardware_speedup:.2f}×"
        + (f" ({one.speedup:.2f}× as the paper counts)" if one.schedule.has_lanes else "")
        for one in expected.ranking
        if one.gamma
    ]
    _, *words = shlex.split(app.command())
    printed = subprocess.check_output([Path(sys.executable).with_name("specbranch"), *words, "--json"])
    assert json.loads(printed)["verdict"] == expected.verdict
    assert json.loads(app.download("Chrome trace"))["otherData"]["inputs"] == app.command()


def test_a_poor_draft_length_is_no_verdict_on_speculation(app):
    app.open("what-if?alpha=0.5&c=2&gamma=8")
    # The map's cell for these numbers is told in the answer.
    cell = next(
        re.search(r"[\d.]+×", text)[0]
        for trace in app.charts()[1]
        for x, base, text in zip(trace["x"], trace["base"], trace["text"], strict=True)
        if (x, round(base + 0.5)) == (4, 1)
    )
    app.shows(re.compile(f"would give about (.* and )?{cell}") if cell != "1.0×" else "no method gains")
    expect(app.answer).not_to_contain_text("Speculation does not pay")
    app.open("what-if?alpha=0.6&c=4&gamma=20&methods=sps")
    expect(app.answer).to_contain_text("A draft length of 20 loses here, but another pays")


def test_the_map_has_several_winners_which_depend_on_the_gpus(app):
    def winners():
        return {trace["name"]: len(trace["x"]) for trace in app.charts()[1]}

    app.open("what-if")
    on_four = winners()
    app.choose("GPUs of the map", "Llama-3.1-8B on 1 × H100")
    app.shows("What wins on Llama-3.1-8B")
    assert len(on_four) >= 3 and max(on_four.values()) < 48
    assert winners().get("hedged branching", 0) < on_four["hedged branching"]


def test_the_slowest_method_has_the_longest_timeline(app):
    app.open("what-if")
    expect(timelines := app.main.locator(".annotation", has_text="tokens in")).to_have_count(7)
    titles = timelines.all_text_contents()
    found = [re.fullmatch(r"(.+): (\d+) tokens in ([\d.]+) draft steps", one).groups() for one in titles]
    assert all(48 <= int(tokens) <= 48 + 6 for _, tokens, _ in found)
    assert max(found, key=lambda one: float(one[2]))[0] == "no speculation"


def test_a_value_out_of_range_in_the_address_is_named(app):
    app.open("what-if?alpha=7&c=1200.5&methods=nonesuch")
    alerts = app.main.get_by_test_id("stAlert")
    expect(alerts).to_have_count(3)
    expect(alerts.first).to_contain_text("“7” for “Acceptance (α)”, which must be a number from 0 to 1")
    app.fill("Acceptance (α)", "0.63")
    app.shows("--alpha 0.63 ")
    expect(alerts).to_have_count(0)


def test_a_tick_at_the_very_end_of_a_timeline_stays_inside_it(app):
    app.open("what-if?methods=sps&c=7.81")  # whose axis ends at 400
    app.inspect("what-if-last-tick")
