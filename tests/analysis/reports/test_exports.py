import csv
import io
import json

import pytest

from specbranch.analysis import chrome_trace, html_report
from specbranch.analysis.reports.stored import shipped_reports
from specbranch.analysis.reports.tables import as_csv
from specbranch.sim import AlphaModel, Costs, Settings, simulate


def test_a_users_text_stays_text_in_an_html_report():
    report, text = shipped_reports()[-1], '</script><img src=x onerror="alert(1)">'
    measurement = report.measurement
    changes = {
        "command": text,
        "task": measurement.task.model_copy(update={"name": text}),
        "setup": measurement.setup.model_copy(
            update={"draft": text, "hardware": text, "versions": {text: text}}
        ),
    }
    page = html_report(
        report.model_copy(update={"notes": [text], "measurement": measurement.model_copy(update=changes)})
    )
    assert "<img src=x" not in page
    assert page.count("&lt;img src=x") >= 7


def test_a_cell_is_never_a_formula_and_a_number_stays_one():
    cells = ["=1+1", "@SUM(A1)", "+cmd|x", "-2+3", "+3.5%", "-12", "a,b\n"]
    (_, row) = csv.reader(io.StringIO(as_csv([dict(zip("abcdefg", cells, strict=True))]).decode("utf-8-sig")))
    assert row == ["'=1+1", "'@SUM(A1)", "'+cmd|x", "'-2+3", "+3.5%", "-12", "a,b\n"]


def test_a_chrome_trace_holds_each_models_busy_time():
    simulation = simulate(Settings(method="pearl", gamma=3), Costs.unit(4), AlphaModel(), 50)
    events = json.loads(chrome_trace({"pearl": simulation.runs[0]}, 0.001))["traceEvents"]
    threads = {event["args"]["name"]: event["tid"] for event in events if event["name"] == "thread_name"}
    busy = {
        name: sum(one.get("dur", 0) for one in events if one.get("tid") == tid)
        for name, tid in threads.items()
    }
    totals = simulation.totals
    assert busy == pytest.approx({"target": 1000 * totals.target_busy, "draft": 1000 * totals.draft_busy})
