"""Each page's headline, worked out again from the rows that the browser shows below it."""

import re
from collections import Counter
from statistics import median
from urllib.parse import urlencode

import pytest

from specbranch.analysis.reports.stored import load_report, shipped_reports
from specbranch.analysis.validation.accuracy import errors_of, ranked_cells, timed_cells
from specbranch.analysis.validation.report import ValidationReport
from tests.browser.test_app import PAGES, PAIRS

REPORTS = [
    f"pairs?{urlencode({'pair': pair, 'case': case})}"
    for pair, cases in PAIRS.items()
    for case, entry in cases.items()
    if isinstance(entry, ValidationReport)
]


def numbers(text):
    return [float(one.replace(",", "")) for one in re.findall(r"-?\d[\d,]*(?:\.\d+)?", text)]


def column(rows, heading):
    return [numbers(row[heading])[0] for row in rows if row[heading] != "–"]


def assert_sums_up(sentence, errors, step=1):
    """The rows are rounded to a `step`, which can move their median by as much."""
    typical, worst = re.search(r"([\d.]+)% at the median, and (?:by )?([\d.]+)% at", sentence).groups()
    sizes = list(map(abs, errors))
    assert float(worst) == max(sizes)
    assert float(typical) == pytest.approx(median(sizes), abs=step)


def assert_names_the_best(headline, rows, heading):
    best = max(
        (row for row in rows if row["method"] != "no speculation"), key=lambda row: numbers(row[heading])
    )
    assert best[heading] in headline and best["method"] in headline


def test_a_reports_headline_and_the_summary_of_all_reports(app, app_home):
    # The summary also counts what other tests have measured in this app.
    own = ranked_cells([load_report(path) for path in app_home.glob("reports/*.json")])
    errors = [round(100 * abs(one.forecast_speedup / one.measured_speedup - 1)) for one in own]
    for path in REPORTS:
        app.open(path)
        headline, rows = app.answer.inner_text(), app.table("error")
        assert_sums_up(headline, column(rows, "error"))
        speedup = next(name for name in rows[0] if name.startswith(("on equal hardware", "speedup")))
        assert_names_the_best(headline, rows, speedup)
        if "scripted" not in path:
            errors += map(abs, column(rows, "error"))
    app.open("pairs")
    summary = app.table("worst")[0]
    assert (int(summary["cells"]), round(*numbers(summary["worst"]))) == (len(errors), max(errors))


def test_a_headline_of_other_cells_than_the_rows_is_caught(app):
    """Errors within each placement leave out that of the forecast for the target alone on all the cores."""
    (report,) = (one for one in shipped_reports(scripted=True) if one.ar_all_cores_speedup)
    other = errors_of(timed_cells([report]), "forecast_speedup")
    app.open(next(path for path in REPORTS if "scripted" in path and "GPU" not in path))
    with pytest.raises(AssertionError):
        sentence = f"{other.median:.0%} at the median, and {other.worst:.0%} at worst"
        assert_sums_up(sentence, column(app.table("error"), "error"))


def test_the_sentence_on_load(app):
    app.open(PAGES["pairs-under-load"])
    app.main.get_by_text("Throughput and latency at each load").click()
    app.shows("measured tokens/s")
    sentence = app.main.get_by_text("requests at once, ").inner_text()
    assert_sums_up(sentence, column(app.table("measured tokens/s"), "error"), 0.1)


def test_the_papers_pair_and_a_c_that_is_typed(app):
    for typed, label in (("", "c, estimated"), ("&c-vicuna-13b=6", "c, given")):
        app.open(PAGES["pairs-of-the-paper"] + typed)
        rows = {row.pop("task"): numbers(" ".join(row.values())) for row in app.table("task")}
        errors = rows["error"]
        expected = [min(errors), max(errors), median(map(abs, errors))]
        assert numbers(app.answer.inner_text()) == pytest.approx(expected, abs=0.55)
        assert label in rows and ("c is an estimate" in app.main.inner_text()) != bool(typed)


def test_published_runs(app):
    app.open(PAGES["pairs-published"])
    app.main.get_by_text("Every run of this pair").click()
    app.shows("requests at once")
    headline, rows = app.answer.inner_text(), app.table("our forecast")
    assert_sums_up(headline, column(rows, "error"))
    assert f"In {len(rows)} published runs" in headline
    for name in ("as the paper counts", "on equal hardware"):
        speedups = column(rows, f"published run, {name}")
        assert f"{min(speedups):.2f}× to {max(speedups):.2f}× {name}" in headline


def test_what_if_has_the_same_ranking_in_its_headline_table_and_chart(app):
    app.open("what-if")
    rows, heading = app.table("settings"), "on equal hardware, at most"
    assert_names_the_best(app.answer.inner_text(), rows, heading)
    drawn = [one for one in app.charts()[0] if one.get("hovertemplate", "").startswith("simulated")]
    assert [(one["name"], f"{one['x'][0]:.2f}×") for one in drawn] == [
        (row["method"], row[heading]) for row in rows if row["method"] != "no speculation"
    ]


def test_the_first_page(app):
    app.open("")
    app.main.get_by_text("Every draft that was tried").click()
    app.shows("chance it pays")
    best = max(column(app.table("chance it pays"), "speedup (90% interval)"))
    assert numbers(app.answer.inner_text()) == pytest.approx([best], abs=0.055)


def test_capacity(app):
    app.open("capacity?gpu=H100&gpu=H200")
    rows, headline = app.table("decoding"), app.answer.inner_text()
    cheapest = min(column(rows, "$ an hour"))
    plain = min(column([row for row in rows if row["decoding"] == "no speculation"], "$ an hour"))
    assert f"${cheapest:.2f} an hour" in headline
    assert (f"{1 - cheapest / plain:.0%} less" in headline) == (cheapest < plain)


def test_the_claims(app):
    app.open("claims")
    badges = app.main.locator("summary .stMarkdownBadge").all_inner_texts()
    found = Counter(one.partition(" (")[0] for one in badges)
    expected = [len(badges), found["held"], found["held in part"], found["did not hold"]]
    assert numbers(app.answer.inner_text()) == expected
