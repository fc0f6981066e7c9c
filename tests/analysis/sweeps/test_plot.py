from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from PIL import Image

from specbranch.analysis import plot_sweep, predict, sweep
from specbranch.analysis.commands import sweeping
from specbranch.analysis.reports.printed.sweep_plot import sweep_figure
from specbranch.analysis.sweeps.projection import project
from specbranch.sim import InputError
from tests.release.interface import printed

ROOT = Path(__file__).parents[3]
QUICK = {"tokens": 500, "workers": 1}
BOTH = {"as the paper counts", "on equal hardware"}


def texts(path):
    return {one.text for one in ElementTree.parse(path).findall(".//{*}text")}


@pytest.fixture(scope="module")
def three_axes():
    return sweep("0.5,0.9", "2,5,10", gamma="1:4", method="ar,sps,pearl", **QUICK)


def test_one_axis_gives_lines_even_where_an_optimized_setting_varies_with_it():
    table = sweep(0.8, 8, k_max="1,4,16", method="sps,specbranch,specbranch-no-branch", **QUICK)
    own = table[table.method == "specbranch"]
    assert len(own.drop_duplicates(["gamma", "epsilon"])) > 1
    paper, equal = sweep_figure(project(table, None, "speedup")).axes
    for axes, column in ((paper, "speedup"), (equal, "equal_hardware_speedup")):
        lines = {one.get_label(): one.get_xydata().tolist() for one in axes.lines}
        assert lines["SpecBranch"] == own[["k_max", column]].values.tolist()
        # These two do not read k_max, so they are level.
        assert lines["plain speculation"] == [[k, table[column].iloc[0]] for k in (1, 4, 16)]
        assert lines["SpecBranch with one lane"] == [[k, table[column].iloc[-1]] for k in (1, 4, 16)]


def test_beyond_two_axes_each_point_of_a_map_has_the_best_setting(three_axes):
    figure = sweep_figure(project(three_axes, None, "speedup"))
    maps = {axes.get_title(): axes.images[0].get_array().tolist() for axes in figure.axes if axes.images}
    best = three_axes.groupby(["method", "alpha", "latency_ratio"]).speedup.max().unstack()
    assert maps == {
        "PEARL\nas the paper counts": best.loc["pearl"].values.tolist(),
        "PEARL\non equal hardware": (best.loc["pearl"] / 2).values.tolist(),
        "plain speculation": best.loc["sps"].values.tolist(),
    }
    assert "best of the swept γ" in figure.get_suptitle() and "ceiling" in figure.get_suptitle()


def test_some_rows_plot_on_the_axes_that_they_still_have(three_axes, tmp_path):
    rows = three_axes.query("alpha == 0.9 and latency_ratio == 5")
    found = texts(plot_sweep(rows, tmp_path / "rows.svg", value="tokens_per_round"))
    assert {"γ, draft length", "tokens per round", "PEARL"} <= found and found.isdisjoint(BOTH)
    assert BOTH | {"PEARL"} <= texts(plot_sweep(rows.query("gamma == 2"), tmp_path / "rows.svg"))
    assert three_axes["gamma"].notna().all() and "drafter" not in three_axes


@pytest.mark.parametrize("stored", ["sweep.csv", "sweep.parquet"])
@pytest.mark.parametrize("name", ["plot.svg", "plot.pdf", "plot.PNG"])
def test_a_sweep_its_table_and_its_file_give_the_same_plot(tmp_path, stored, name):
    table = sweep("0.5,0.9", 4, method="sps,pearl", out=tmp_path / stored, plot=tmp_path / name, **QUICK)
    first = (tmp_path / name).read_bytes()
    for source in (table, tmp_path / stored):
        assert plot_sweep(source, tmp_path / name).read_bytes() == first
    if name == "plot.PNG":
        Image.open(tmp_path / name).verify()


def test_a_target_has_a_panel_for_each_drafter(tmp_path):
    flags = "--target Llama-3.1-8B-Instruct --gpu H100 --drafter eagle3,ngram --concurrency 1,16 --method sps"
    said = printed(["sweep", *flags.split(), "--workers", "1", "--plot", str(tmp_path / "load.svg")])
    assert "4 simulated rows" in said and [one.name for one in tmp_path.iterdir()] == ["load.svg"]
    found = texts(tmp_path / "load.svg")
    assert {"requests at a time", "with an EAGLE-3 head", "with n-gram look-up", "Simulated"} <= found


def test_a_head_that_drafts_beside_its_target_is_called_hypothetical(tmp_path):
    options = {"target": "Llama-3.1-8B-Instruct", "gpu": "H100", "drafter": "eagle3", "workers": 1}
    sweep(**options, method="sps,pearl", gamma="2,4", plot=tmp_path / "head.svg")
    assert BOTH | {"PEARL (hypothetical)", "plain speculation"} <= {
        part for text in texts(tmp_path / "head.svg") for part in text.split(", ")
    }


def test_a_method_of_the_users_own_plots_by_its_own_setting_and_its_name_stays_text(tmp_path):
    table = sweep(0.8, 8, gamma=8, floor="0.1,0.5", method=ROOT / "examples/own_method.py", **QUICK)
    assert {"floor", "joint"} <= texts(plot_sweep(table, tmp_path / "own.svg"))
    name = r"$\oops$ <b>&"
    assert name in texts(plot_sweep(table.assign(method=name), tmp_path / "own.svg"))


@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 0.7, "latency_ratio": 6},
        {"pair": "smollm2-135m-instruct--smollm2-360m-instruct"},
        {"target": "Llama-3.1-8B-Instruct", "gpu": "H100", "drafter": "eagle3", "method": "ar,sps"},
    ],
)
def test_the_speedup_on_equal_hardware_is_that_of_predicts_ranking(options):
    options = {"method": "ar,sps,pearl", "gamma": 3} | options
    table = sweep(**options, workers=1)
    ranking = {one.method: one.equal_hardware_speedup for one in predict(**options).ranking}
    assert dict(zip(table.method, table.equal_hardware_speedup, strict=True)) == ranking


@pytest.mark.parametrize(
    ("plot", "grid", "error"),
    [
        ("plot.jpg", {}, "ends in .svg, .pdf or .png"),
        ("plot", {}, "ends in .svg"),
        ("folder.svg", {}, "is a folder"),
        ("mine.svg/plot.svg", {}, "is not a folder"),
        ("mine.svg", {}, "holds something else"),
        ("plot.svg", {"alpha": "0:1:0.001", "latency_ratio": "1:2000"}, "1,000,000 rows at most"),
    ],
)
def test_a_plot_that_cannot_be_kept_is_refused_before_the_sweep(tmp_path, monkeypatch, plot, grid, error):
    monkeypatch.setattr(sweeping, "write_sweep", None)
    (tmp_path / "folder.svg").mkdir()
    (tmp_path / "mine.svg").write_text("<svg/>")
    with pytest.raises(InputError, match=error):
        sweep(**{"alpha": 0.5, "latency_ratio": 4} | grid, method="sps", plot=tmp_path / plot)


@pytest.mark.parametrize(
    ("change", "options", "error"),
    [
        (lambda table: table, {"axes": "gamma"}, "alpha was swept too"),
        (lambda table: table, {"axes": ["k_max"]}, "Choose from alpha, latency_ratio, gamma"),
        (lambda table: table, {"axes": "alpha,latency_ratio,gamma"}, "two different ones"),
        (lambda table: table, {"value": "joules_per_token"}, "no numbers under"),
        (lambda table: table[:0], {}, "no rows"),
        (lambda table: table.drop(columns="speedup"), {}, "not a sweep's table"),
        (lambda table: pd.concat([table, table.assign(sweep_id="other")]), {}, "several sweeps"),
        (lambda table: table.drop(columns="swept"), {}, "Name them"),
        (lambda table: table.drop(columns="swept"), {"axes": "gamma"}, "alpha was swept too"),
        (lambda table: "missing.csv", {}, "Cannot read missing.csv"),
        (lambda table: ROOT / "README.md", {}, "is not a sweep"),
    ],
)
def test_what_cannot_be_plotted_says_why(three_axes, tmp_path, change, options, error):
    with pytest.raises(InputError, match=error):
        plot_sweep(change(three_axes), tmp_path / "plot.svg", **options)


def test_a_table_of_an_earlier_release_plots_on_the_axes_that_are_named(three_axes):
    older = three_axes.drop(columns=["swept", "equal_hardware_speedup"])
    found, expected = (project(one, ["alpha", "latency_ratio"], "speedup") for one in (older, three_axes))
    assert list(found.rows.speedup) == list(expected.rows.speedup)
    assert sweep_figure(found).axes[0].get_title() == "plain speculation\nas the paper counts"
