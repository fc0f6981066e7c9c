"""Parallel against serial drafting, and the shipped map of it."""

import shlex
from itertools import product
from math import ceil

import pytest

from benchmarks import parallel_wins
from specbranch.analysis import predict
from specbranch.analysis.prediction.contest import LOADS, NODE, contest, shared_out
from specbranch.analysis.prediction.contest_map import cells_in, shipped_cells
from specbranch.analysis.reports.contest_words import best_cases, commands
from specbranch.sim.costs.model_catalog import short_name
from specbranch.sim.support.errors import InputError

STALE = "Run `python -m benchmarks.parallel_wins`."
SHIPPED = [one.match("specbranch", "any") for one in shipped_cells()]
# 37 shares no factor with the number of loads, so these are under each.
SAMPLE = [*best_cases(SHIPPED), *(one.match("parallel", "trees") for one in shipped_cells()[::37])]


def predicted(command, entry, **changes):
    _, _, *words = shlex.split(command)
    options = {flag[2:]: value for flag, value in zip(words[::2], words[1::2], strict=True)}
    return next(one for one in predict(**options | changes).placements if one.gpus == entry.gpus)


def speed_of(match, entry, command, **changes):
    return shared_out(
        match.cell.load * entry.gpus / NODE,
        lambda count: predicted(command, entry, concurrency=count, **changes).output_throughput,
    )


@pytest.mark.parametrize("match", SAMPLE, ids=lambda one: f"{one.cell.target}-{one.cell.gpu}-{one.cell.load}")
def test_a_shipped_case_is_what_its_commands_give_today(match):
    for entry, command in zip((match.parallel, match.serial), commands(match), strict=True):
        found = predicted(command, entry)
        assert entry.concurrency == ceil(match.cell.load * entry.gpus / NODE)
        assert (entry.speed, entry.speedup, entry.speedup_per_device) == pytest.approx(
            (speed_of(match, entry, command), found.speedup, found.speedup_per_device), rel=match.margin
        ), STALE
        assert not found.hypothetical


def test_another_seed_seldom_moves_a_lead_by_more_than_its_margin():
    within = []
    for match in SHIPPED[::9]:
        sides = zip((match.parallel, match.serial), commands(match), strict=True)
        parallel, serial = (speed_of(match, *side, seed=1000) for side in sides)
        within.append(abs(parallel / serial - 1 - match.lead) <= match.margin)
    assert sum(within) >= 0.85 * len(within)


def test_no_layout_that_was_passed_over_would_have_won():
    """Alone, a load has no lighter one to rule layouts out."""
    shipped = SAMPLE[0].cell
    (cell,) = contest(shipped.target, shipped.gpu, [shipped.load])
    for side, entry in shipped.best.items():
        assert cell.best[side].speed == pytest.approx(entry.speed, rel=SAMPLE[0].margin), STALE


def test_the_map_has_every_load_and_each_side_includes_the_narrower_one():
    places = {(short_name(one.target), one.gpu) for one in shipped_cells()}
    assert places <= set(product(parallel_wins.TARGETS, parallel_wins.GPUS))
    assert {target for target, _ in places} == set(parallel_wins.TARGETS)
    assert [one.load for one in shipped_cells()] == [*LOADS] * len(places)
    for cell in shipped_cells():
        best = cell.best
        assert best["chains"].speed <= best["trees"].speed <= best["any"].speed
        assert best["specbranch"].speed <= best["parallel"].speed
        assert (best["specbranch"].method, best["parallel"].drafter) == ("specbranch", "model")
        assert best["parallel"].draft_gpus and best["chains"].method != "tree"


@pytest.mark.parametrize(("alpha", "outcome"), [(0.9, "win"), (0.1, "loss")])
def test_a_slow_draft_pays_for_its_gpu_only_if_its_guesses_pass(alpha, outcome):
    (cell,) = contest("gemma-3-27b-it", "H100", [16], alpha=alpha)
    assert cell.alpha == pytest.approx(alpha, abs=0.02)
    assert cell.match("specbranch", "trees").outcome == outcome


def test_replicas_share_the_requests():
    throughput = {1: 100.0, 2: 180.0, 3: 240.0}.__getitem__
    assert shared_out(0.25, throughput) == 100  # the others are idle, which speeds nobody up
    assert shared_out(2, throughput) == 90
    # Of four replicas, three have 2 requests and one has 3.
    assert shared_out(2.25, throughput) == pytest.approx((3 * 180 + 240) / 9)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"loads": [0]}, "whole number"),
        ({"loads": []}, "at least one load"),
        ({"alpha": 1.5}, "alpha"),
        ({"gpu": "H999"}, "H999"),
        ({"task": "knitting"}, "knitting"),
        ({"draft": "eagle3"}, "Give a draft model"),
        ({"target": "Qwen3-0.6B"}, "No draft model is known"),
        ({"target": "Llama-3.1-405B-Instruct", "gpu": "L4"}, "does not fit"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        contest(**{"target": "Qwen3-32B", "gpu": "H100"} | changes)


def test_the_script_goes_on_where_it_stopped(tmp_path, monkeypatch):
    first, second = shipped_cells()[0], shipped_cells()[-1]
    cases, out, asked = [(one.target, one.gpu) for one in (first, second)], tmp_path / "map.jsonl", []

    def stopped_once(target, gpu):
        asked.append(target)
        if len(asked) == 2:
            raise KeyboardInterrupt
        return [first if target == first.target else second]

    monkeypatch.setattr(parallel_wins, "contest", stopped_once)
    with pytest.raises(KeyboardInterrupt):
        parallel_wins.write_map(cases, out, tmp_path / "kept")
    assert not out.exists()
    parallel_wins.write_map(cases, out, tmp_path / "kept")
    assert asked == [first.target, second.target, second.target]
    assert cells_in(out.read_text()) == [first, second]
