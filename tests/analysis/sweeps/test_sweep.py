import json
import os
import resource
import shutil
import signal
import sys
from collections import Counter
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
from distributed import Client, LocalCluster
from pandas.testing import assert_frame_equal

from specbranch.analysis import predict, sweep
from specbranch.analysis.estimate import evaluation
from specbranch.analysis.sweeps import chunks, grid, sweeping, workers
from specbranch.analysis.sweeps.grid import parse_axis
from specbranch.sim import METHODS, InputError
from specbranch.sim.costs.model_catalog import catalogued_config
from specbranch.sim.pipeline import counting
from specbranch.sim.support.errors import MissingExtraError

PAIR = "smollm2-135m-instruct--smollm2-1.7b-instruct"
GRID = {"alpha": "0.5:0.9:0.2", "latency_ratio": "2,8", "gamma": "1:4", "tokens": 500}
FEW = {"alpha": 0.5, "latency_ratio": 4, "method": "sps", "gamma": "1:3", "tokens": 100, "workers": 1}
CELLS = 3 * 2 * 4 * len(METHODS)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    path = tmp_path_factory.mktemp("sweep") / "whole.csv"
    return sweep(**GRID, out=path, workers=1), path.read_bytes()


@pytest.fixture
def small_chunks(monkeypatch):
    for name in ("_CHUNK_CELLS", "_MOST_BLOCK_CELLS"):
        monkeypatch.setattr(chunks, name, 5)


def stop_after(rows):
    def progress(stage, done, total):
        if done >= rows:
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0.3:0.95:0.05", [round(0.3 + 0.05 * step, 2) for step in range(14)]),
        ("1:4", [1, 2, 3, 4]),
        (" 2, 5,1:2", [2, 5, 1]),
        ("1:10:4", [1, 5, 9]),
        (range(2, 4), [2, 3]),
        (0.7, [0.7]),
    ],
)
def test_axes(text, values):
    assert parse_axis("alpha", text) == values


def test_a_row_is_what_predict_gives(whole):
    table, _ = whole
    assert len(table) == CELLS
    assert list(table.columns[:5]) == ["method", "alpha", "latency_ratio", "gamma", "speedup"]
    rows = table.query("alpha == 0.7 and latency_ratio == 8 and gamma == 3")
    for row, result in zip(rows.itertuples(), predict(0.7, 8, gamma=3, tokens=500).results, strict=True):
        assert (row.method, row.speedup, row.tokens_per_round) == (
            result.method,
            result.speedup,
            result.tokens_per_round,
        )
        assert row.assumed == (row.method == "lookahead")
    assert rows.lanes.iloc[-1] == result.lanes


def test_a_pairs_traces_and_costs_and_axes_that_only_some_methods_read():
    table = sweep(pair=PAIR, method="sps,hedged", gamma="1,3", lanes=[2, 4], restart="0:2:2", epsilon=0)
    cells = table[["method", "gamma", "lanes", "restart"]].fillna(-1).to_numpy().tolist()
    hedged = [[1, 2, 0], [1, 4, 0], [3, 2, 0], [3, 2, 2], [3, 4, 0], [3, 4, 2]]
    assert cells == [["sps", 1, -1, -1], ["sps", 3, -1, -1], *(["hedged", *cell] for cell in hedged)]
    (result,) = predict(pair=PAIR, method="hedged", gamma=3, lanes=4, restart=2, epsilon=0).results
    assert table.speedup.iloc[-1] == pytest.approx(result.speedup, rel=1e-12)


@pytest.mark.parametrize("acceptance", [{"alpha": 0.7, "tokens": 500}, {"pair": PAIR}])
def test_rounds_are_played_once_for_all_the_latency_ratios(acceptance):
    options = acceptance | {"method": "sps,specbranch,hedged,tree", "gamma": "2,5", "workers": 1}
    with mock.patch.object(counting, "count_rounds", wraps=counting.count_rounds) as plays:
        table = sweep(latency_ratio="1:12", **options | {"method": f"ar,{options['method']}"})
    played = Counter(
        (schedule.name, *vars(schedule).values(), columns.stand_in.tobytes())
        for schedule, columns, _ in (call.args for call in plays.call_args_list)
        if schedule.uses_draft
    )
    # With traces, the search and the chosen settings' own run have the same requests.
    assert max(played.values()) == 1 + ("pair" in acceptance)
    assert sum(key[0] == "sps" for key in played.elements()) == 2
    alone = sweep(latency_ratio=9, **options).drop(columns=["swept", "sweep_id"])
    together = table.query("latency_ratio == 9 and method != 'ar'").reset_index(drop=True)
    assert_frame_equal(together[alone.columns], alone, check_exact=True)


def test_with_a_target_every_alpha_shares_the_run_for_the_break_even():
    options = {"target": "Qwen3-8B", "gpu": "H100", "drafter": "eagle3", "method": "sps", "concurrency": 2}
    evaluation._kept_results.cache_clear()
    with mock.patch.object(evaluation, "load_test", wraps=evaluation.load_test) as tests:
        table = sweep(alpha="0.5,0.7,0.9", gamma="2,4", workers=1, **options)
    scenarios = [call.args[0].speculation for call in tests.call_args_list]
    assert [one.gamma for one in scenarios if one.alpha == 0] == [2, 4]
    evaluation._kept_results.cache_clear()
    (result,) = predict(alpha=0.9, gamma=4, **options).results
    assert table.break_even_length.iloc[-1] == result.break_even_length


@pytest.mark.parametrize("resumed", [0, 1, 399, 450, 1198, 1199, 1200])
def test_a_chunk_has_some_settings_at_every_latency_ratio_and_the_rows_come_back_in_order(resumed):
    axes = {"alpha": "0.5,0.7", "latency_ratio": "2,4,8", "gamma": "1:100"}
    whole_grid = grid.SweepGrid.of("sps,pearl", **axes)
    cut = chunks.Chunks(whole_grid, resumed)
    parts = list(cut)
    assert [row for one in parts for row in cut.ready_after(one)] == list(whole_grid.cells())[resumed:]
    if resumed == 0:
        assert [len(one) for one in parts] == [1, 200, 201, 198, 201, 201, 198]
        assert cut.count == len(parts)
        assert {one.latency_ratio for one in parts[-1]} == {2, 4, 8}


def process_of(chunk):
    return chunk, os.getpid()


def test_this_process_works_beside_the_others_and_the_order_stays():
    done, processes = zip(*workers.on_this_machine(process_of, iter(range(20)), 20, 2), strict=True)
    assert done == tuple(range(20))
    assert len(set(processes)) == 2
    assert os.getpid() in processes[1:]


def test_the_file_does_not_depend_on_workers_or_chunks(whole, small_chunks, tmp_path):
    sweep(**GRID, out=tmp_path / "out.csv", workers=2)
    assert (tmp_path / "out.csv").read_bytes() == whole[1]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_stopped_sweep_keeps_its_rows_and_goes_on(whole, small_chunks, tmp_path, monkeypatch, name):
    options = GRID | {"out": tmp_path / name, "workers": 1}
    with pytest.raises(KeyboardInterrupt):
        sweep(**options, progress=stop_after(100))
    (journal,) = tmp_path.glob("*.csv")
    assert len(pd.read_csv(journal)) == 100
    journal.write_bytes(journal.read_bytes()[:-30])  # as a kill in the middle of a write would

    with mock.patch.object(sweeping, "simulate_cells", wraps=sweeping.simulate_cells) as tasks:
        for _ in range(2):
            assert_frame_equal(sweep(**options), whole[0], check_exact=True)
    assert sum(len(call.args[-1]) for call in tasks.call_args_list) == CELLS - 99
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_another_file_is_never_replaced_unasked(tmp_path, name):
    path, one = tmp_path / name, {"alpha": 0.5, "latency_ratio": 4, "method": "sps"}
    path.write_text("mine")
    for options in (one, one | {"seed": 1}):
        before = path.read_bytes()
        with pytest.raises(InputError, match="--overwrite"):
            sweep(**options, out=path)
        assert path.read_bytes() == before
        assert len(sweep(**options, out=path, overwrite=True)) == 1


def test_a_file_with_a_row_deleted_is_not_resumed(whole, tmp_path):
    lines = whole[1].splitlines(keepends=True)
    (tmp_path / "out.csv").write_bytes(b"".join(lines[:6] + lines[7:]))
    with pytest.raises(InputError, match="edits"):
        sweep(**GRID, out=tmp_path / "out.csv")


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("room", [0, 30, 600])
def test_a_sweep_whose_disk_filled_goes_on(tmp_path, name, room):
    expected, limits = sweep(**FEW), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(InputError, match="the same command will go on"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
            sweep(**FEW, out=tmp_path / name)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_frame_equal(sweep(**FEW, out=tmp_path / name), expected)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_file_cut_anywhere_is_resumed_and_a_last_line_of_the_users_is_kept(tmp_path):
    path = tmp_path / "out.csv"
    sweep(**FEW, out=path)
    content = path.read_bytes()
    for size in (*range(1, len(content), 23), len(content) - 1):
        path.write_bytes(content[:size])
        sweep(**FEW, out=path)
        assert path.read_bytes() == content
    shorter = content[: content.rindex(b"sps")]
    for edited in (content + b"my note", shorter + b"my note", content[:-1] + b",my note"):
        path.write_bytes(edited)
        with pytest.raises(InputError, match="edits"):
            sweep(**FEW, out=path)
        assert path.read_bytes() == edited


@pytest.mark.parametrize("changed", ["analysis/prediction/rounds.py", "data/catalog/acceptance.json"])
def test_a_sweep_is_not_resumed_after_a_change_outside_the_simulator(tmp_path, monkeypatch, changed):
    root, copy = Path(grid.__file__).parents[2], tmp_path / "copy"
    for folder in ("analysis", "data/catalog", "data/published"):
        shutil.copytree(root / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(grid, "__file__", str(copy / "analysis/sweeps/grid.py"))
    monkeypatch.setattr(grid, "SHIPPED", copy / "data")
    uncached = grid.version_digest.__wrapped__  # as in a new process
    for module in (grid, sweeping):
        monkeypatch.setattr(module, "version_digest", uncached)
    with pytest.raises(KeyboardInterrupt):
        sweep(**FEW, out=tmp_path / "out.csv", progress=stop_after(1))
    with (copy / changed).open("a") as file:
        file.write("\n")
    with pytest.raises(InputError, match=r"another version.*--overwrite"):
        sweep(**FEW, out=tmp_path / "out.csv")


def test_a_drafts_name_is_no_formula_and_its_config_is_part_of_the_sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (draft := Path("=HYPERLINK(1)")).mkdir()
    (draft / "config.json").write_text(json.dumps(config := catalogued_config("Qwen3-0.6B")))
    options = {"target": "Qwen3-8B", "gpu": "H100", "draft": str(draft), "method": "sps", "gamma": 3}
    for name in ("out.csv", "out.parquet"):
        assert sweep(**options, out=name)["draft"].tolist() == ["=HYPERLINK(1)"]
    assert pd.read_csv("out.csv")["draft"].tolist() == ["'=HYPERLINK(1)"]
    (draft / "config.json").write_text(json.dumps(config | {"intermediate_size": 1024}))
    with pytest.raises(InputError, match="--overwrite"):
        sweep(**options, out="out.csv")


def test_two_sweeps_cannot_share_a_file(tmp_path):
    def start_another(stage, done, total):
        with pytest.raises(InputError, match="Another sweep"):
            sweep(**GRID, out=tmp_path / "out.csv")
        refused.append(done)

    refused = []
    sweep(**GRID, out=tmp_path / "out.csv", progress=start_another)
    assert refused
    assert [path.name for path in tmp_path.iterdir()] == ["out.csv"]


@pytest.mark.slow
def test_a_dask_cluster_that_loses_a_worker_gives_the_local_result(whole, small_chunks, tmp_path):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "scheduler_port": 0}
    with LocalCluster(**options, dashboard_address="127.0.0.1:0") as cluster, Client(cluster) as client:
        victim, killed_at = min(client.run(os.getpid).values()), []

        def kill_midway(stage, done, total):
            if done >= total // 3 and not killed_at:
                os.kill(victim, signal.SIGKILL)
                killed_at.append(done)

        sweep(**GRID, out=tmp_path / "out.csv", cluster=cluster.scheduler_address, progress=kill_midway)
    assert 0 < killed_at[0] < CELLS / 2
    assert (tmp_path / "out.csv").read_bytes() == whole[1]


def test_a_cluster_with_no_workers_or_no_dask_says_so(monkeypatch):
    monkeypatch.setattr(workers, "_CLUSTER_TIMEOUT_S", 1)
    options = {"n_workers": 0, "host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, pytest.raises(InputError, match="no workers"):
        sweep(**GRID, cluster=cluster.scheduler_address)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(MissingExtraError, match=r"\.\[cluster\]"):
        sweep(**GRID, cluster="unused")


def test_a_worker_with_other_code_is_refused():
    with pytest.raises(InputError, match="another version"):
        sweeping.simulate_cells(None, "", "an older digest", [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": "0.5:1.5:0.5"}, "alpha should be less than or equal to 1"),
        ({"alpha": "0.3:0.9"}, "needs a step"),
        ({"alpha": "0.9:0.3:0.1"}, "is empty"),
        ({"alpha": "0:1:0"}, "is empty"),
        ({"alpha": "0:1:1e-30"}, "more than 100,000 values"),
        ({"alpha": "nan"}, "Cannot read alpha"),
        ({"alpha": "0.5,,0.6"}, "Cannot read alpha"),
        ({"alpha": []}, "no values"),
        ({"alpha": None}, "both --alpha"),
        ({"latency_ratio": "0,2"}, "latency_ratio"),
        ({"gamma": "1.5"}, "gamma"),
        ({"alpha": "0:1:0.0001", "latency_ratio": "1:10000"}, "Use coarser steps"),
        ({"method": "hedged", "restart": 9}, "No cell"),
        ({"executor": "gpu"}, "no executor"),
        ({"workers": 0}, "workers"),
        ({"out": "table.xlsx"}, r"\.csv or \.parquet"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        sweep(**GRID | {"out": "out.csv"} | options)
    assert list(tmp_path.iterdir()) == []
