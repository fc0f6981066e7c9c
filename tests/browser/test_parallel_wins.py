"""The page on where parallel drafting wins."""

import re
from collections import Counter

import pytest

from specbranch.analysis.reports.contest_words import LOAD


def assert_headline_sums_up_the_rows(app):
    rows = app.table("outcome")
    counts, headline = Counter(row["outcome"] for row in rows), app.answer.inner_text()
    assert f"in {counts['parallel wins']} of {len(rows)} simulated cases" in headline
    assert f" loses {counts['serial wins']}, and {counts['within noise']} " in app.main.inner_text()
    for row in rows:
        lead, noise = (float(row[name].strip("±%")) for name in ("lead, simulated", "noise"))
        if abs(lead) != noise:  # as rounded
            expected = "within noise" if abs(lead) < noise else "parallel wins" if lead > 0 else "serial wins"
            assert row["outcome"] == expected
    first = app.main.locator("strong").first.inner_text()
    assert re.match(f"{re.escape(rows[0]['target'])} on {rows[0]['GPU']}, {rows[0][LOAD]} request", first)
    drawn = (bars for chart in app.charts() for bars in chart if bars["name"] == "parallel wins")
    assert sum(len(bars["text"]) for bars in drawn) == counts["parallel wins"]
    return rows


def test_the_headline_equals_what_the_rows_give_and_follows_the_controls(app):
    app.open("wins")
    app.main.get_by_text(re.compile(r"^All \d+ cases$")).click()
    before = assert_headline_sums_up_the_rows(app)
    downloaded = app.rows(1)
    assert [{name: row[name] for name in before[0]} for row in downloaded] == before
    app.choose("The parallel side is", "the best parallel method")
    app.shows("The best parallel method beats")
    app.choose("The serial side drafts with", "the same draft model, without trees")
    app.shows("side drafts with the same draft model, without trees")
    assert assert_headline_sums_up_the_rows(app) != before

    app.choose("Case", "Qwen3-32B on H100, 16 requests per 8 GPUs")
    app.shows("--target Qwen/Qwen3-32B --draft Qwen/Qwen3-0.6B --gpu H100")
    headline, command = app.answer.inner_text(), app.command()
    app.open(app.page.url)
    assert (app.answer.inner_text(), app.command()) == (headline, command)
    assert len(command.splitlines()) == 2


@pytest.mark.parametrize("app", ["light", "dark"], indirect=True)
@pytest.mark.parametrize("width", [1280, 390])
def test_it_can_be_read(app, width, request):
    app.page.set_viewport_size({"width": width, "height": 1000})
    app.open("wins")
    app.inspect(f"wins-{request.node.callspec.id}")
