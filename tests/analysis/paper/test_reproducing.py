"""`specbranch paper`: its files, and that their figures are those which the rest of the product gives."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pandas as pd
import pytest
from bs4 import BeautifulSoup

from specbranch.analysis import reproduce_paper
from specbranch.analysis.paper import result_data
from specbranch.analysis.paper.published import load_paper, reproduce
from specbranch.analysis.reports.printed import exhibit, result_exhibits
from specbranch.analysis.reports.stored import shipped_reports
from specbranch.sim import InputError, Settings, theory
from tests.analysis.paper.test_claims import SETTINGS, case

PAPER, EQUAL = "speedup_as_the_paper_counts", "speedup_on_equal_hardware"
WITHOUT_TORCH_OR_NETWORK = """
import socket, sys
sys.modules["torch"] = sys.modules["transformers"] = None
socket.socket.connect = None
from specbranch.app.cli import main
main(sys.argv[1:])
"""


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return reproduce_paper(tmp_path_factory.mktemp("paper") / "new")


def data(written, name, **where):
    table = pd.read_csv(written.page.with_name(f"{name}.csv"))
    return table[(table[list(where)] == pd.Series(where, dtype=object)).all(axis=1)] if where else table


def test_the_index_links_every_file_and_no_other(written):
    page = BeautifulSoup(written.page.read_bytes(), "html.parser")
    linked = {one["href"] for one in page("a") if not one["href"].startswith(("#", "https:"))}
    assert linked | {"index.html"} == {one.name for one in written.page.parent.iterdir()}
    assert [one["src"] for one in page("img")] == [f"{name}.svg" for name in written.tables]
    assert "nan" not in page.text.lower().split()


def test_figures_fit_a_page_and_keep_their_text_as_text(written):
    for name in written.tables:
        svg = ElementTree.parse(written.page.with_name(f"{name}.svg")).getroot()
        assert float(svg.get("width").removesuffix("pt")) / 72 in (pytest.approx(3.3), pytest.approx(6.75))
        assert len(svg.findall(".//{*}text")) > 10
        pdf = written.page.with_name(f"{name}.pdf").read_bytes()
        assert b"/FontFile2" in pdf and b"/Type3" not in pdf


def test_another_process_replaces_them_with_the_same_bytes_whatever_its_matplotlib_settings(
    written, tmp_path
):
    folder, before = written.page.parent, {path: path.read_bytes() for path in written.files}
    (settings := tmp_path / "matplotlibrc").write_text(
        "font.size: 30\nsavefig.bbox: tight\ntext.usetex: True\n"
    )
    written.files[0].unlink()
    command = [sys.executable, "-c", WITHOUT_TORCH_OR_NETWORK, "paper", "--out", folder, "--json"]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"MATPLOTLIBRC": str(settings)})
    assert not done.returncode, done.stderr
    assert json.loads(done.stdout)["files"] == list(map(str, before))
    assert [path.name for path in before if path.read_bytes() != before[path]] == []


def test_one_file_of_the_users_stops_it_before_any_is_written(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(InputError, match=r"index\.html holds something else"):
        reproduce_paper(tmp_path)
    assert [one.name for one in tmp_path.iterdir()] == ["index.html"]
    with pytest.raises(InputError, match="is not a folder"):
        reproduce_paper(tmp_path / "index.html", overwrite=True)


def test_the_main_table_is_the_manuals_beside_the_published_one(written):
    found = [one for pair in load_paper().pairs for one in reproduce(pair)]
    ours = data(written, "main-table", method="specbranch", evidence="simulated")
    assert list(ours[PAPER]) == pytest.approx([one.predicted for one in found])
    assert list(ours[EQUAL]) == pytest.approx([one.predicted / 2 for one in found], abs=1e-6)
    published = data(written, "main-table", evidence="published")
    assert list(published[PAPER]) == [speedup for one in found for speedup in (one.pearl, one.specbranch)]
    pearl = data(written, "main-table", method="pearl", evidence="simulated")
    assert list(pearl[PAPER]) == pytest.approx([one.pearl for one in found], rel=0.02)
    trees, chains = (data(written, "main-table", method=name) for name in ("tree", "sps"))
    assert list(trees[PAPER]) == list(trees[EQUAL]) and (trees[PAPER].values > chains[PAPER].values).all()


def test_measured_speedups_are_the_reports_own(written):
    ranked = [one for report in shipped_reports() for one in report.ranking if one.method == "specbranch"]
    rows = data(written, "measured-speedups", method="specbranch", evidence="measured")
    assert list(rows[PAPER]) == pytest.approx([one.speedup for one in ranked], abs=1e-6)
    assert list(rows[EQUAL]) == pytest.approx([one.equal_hardware_speedup for one in ranked], abs=1e-6)


def test_the_exact_forms_meet_their_simulations_and_theorem_1_is_the_papers(written):
    table = data(written, "latency-against-gamma")
    both = table.pivot(index=["method", "alpha", "gamma"], columns="evidence", values=PAPER).dropna()
    assert len(both) == 3 * 3 * 8
    assert list(both["simulated"]) == pytest.approx(list(both["closed form"]), rel=0.04)
    (time,) = data(
        written, "latency-against-gamma", method="theorem1", alpha=0.7, gamma=4
    ).draft_steps_per_token
    assert time == pytest.approx(2 * 8 / ((1 + 0.7**4) * 0.7 * (1 - 0.7**4) / 0.3))
    (best,) = data(written, "speedup-against-alpha", method="sps", alpha=0.8)[PAPER]
    assert best == pytest.approx(max(theory.sps_speedup(0.8, gamma, 8) for gamma in range(1, 99)))


def test_nothing_about_the_papers_pairs_is_called_measured_and_no_published_value_is_new(written):
    for name in result_exhibits.EXHIBITS:
        assert "measured" not in set(data(written, name, pairs="the paper's")["evidence"])
    columns = {"rollback": "rollback_rate", "epsilon": "fall", "memory-growth": "growth", "ablations": PAPER}
    columns |= {"energy": "relative_to_pearl", "memory-against-trees": "entries"}
    published = {name: list(data(written, name, evidence="published")[one]) for name, one in columns.items()}
    assert published == {
        "rollback": [0.66, 0.9, 0.4],
        "epsilon": [0.07, 0.23],
        "memory-growth": [0.28],
        "ablations": [1.72],
        "energy": [0.57],
        "memory-against-trees": [],
    }


def test_a_report_that_timed_trees_shows_them_as_measured(monkeypatch):
    tree = Settings(method="tree", gamma=3, lanes=2, epsilon=0)
    reports = [case(timed=one).report for one in (SETTINGS, [*SETTINGS, tree], [SETTINGS[0], tree])]
    monkeypatch.setattr(exhibit, "shipped_reports", lambda: reports)
    cases = exhibit.all_cases()
    cases = cases._replace(published=cases.published[:1])
    trees = [row for row in result_data.speedups(cases.ours) if row["method"] == "tree"]
    assert [(row["case"][-7:], row["evidence"]) for row in trees] == [
        ("(run 2)", "measured"),
        ("(run 3)", "measured"),
    ]
    made = {name: make(cases) for name, make in result_exhibits.EXHIBITS.items()}
    tuned = made["memory-against-trees"].table.query("shape == 'tuned'")
    assert list(tuned["evidence"]) == ["simulated", "simulated", "measured", "measured"]
    assert "(run 2)" in made["memory-against-trees"].caption
    assert b"tree drafting" in made["measured-speedups"].files[".svg"]
    assert [name for name, one in made.items() if "nan" in one.caption] == []
