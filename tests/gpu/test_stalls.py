"""Nothing is captured, compiled, collected or grown inside a timed step, and a report counts what was."""

import gc
from collections import Counter

import numba
import pytest
import torch

from specbranch import analysis
from specbranch.analysis.validation import timed_runs
from specbranch.analysis.validation.load import timing as load_timing
from specbranch.analysis.validation.stalls import Stalls
from specbranch.engine.decoding.batch import Batch
from specbranch.engine.measure import energy, profiling, timing, turns
from specbranch.engine.runners.attending import AttendingRunner
from specbranch.engine.runners.cuda.calls import GraphPool
from specbranch.engine.runners.cuda.graphs import Graphs
from specbranch.engine.runners.lean.runner import LeanRunner
from specbranch.engine.workers.pair import WorkerPair
from tests.tiny_models import METHODS, PROMPT, SETTINGS, build, perturbed, reference


@pytest.fixture
def validate(tiny, devices, monkeypatch):
    monkeypatch.setattr(profiling, "full_grid", lambda *size: timing.TimingGrid((1, 4), (1, 3), 1, True))
    monkeypatch.setattr(load_timing, "_REPEATS_BEFORE", 1)
    monkeypatch.setattr(load_timing, "_REPEATS_BESIDE", 1)
    monkeypatch.setattr(energy, "METERED_SECONDS", 0.2)
    folder = tiny.save(build(num_hidden_layers=1))
    size = {"limit": 2, "profile_limit": 4, "prompt_tokens": 20, "max_new_tokens": 10}

    def run(**options):
        return analysis.validate(
            target=folder, draft=folder, **devices, random_weights=True, alpha=0.7, **size, **options
        )

    return run


def counted(counts, monkeypatch, owner, name, when=lambda *arguments: True):
    function = getattr(owner, name)

    def counting(*arguments):
        counts[name] += bool(when(*arguments))
        return function(*arguments)

    monkeypatch.setattr(owner, name, counting)


def test_no_timed_step_has_any_alone_or_under_load(validate, monkeypatch):
    """It also counts for itself, with a collector that would run many times in each step."""
    counts, step, stepping, thresholds = Counter(), Batch.step, [], gc.get_threshold()

    def timed_step(batch):
        stepping.append(any(len(one.request.prompt) == 20 for one in batch.sequences.values()))
        counts["steps"] += stepping[-1]
        gc.set_threshold(50)
        try:
            return step(batch)
        finally:
            gc.set_threshold(*thresholds)
            stepping.pop()

    def collected(phase, details):
        counts["collections", any(stepping)] += 1

    monkeypatch.setattr(Batch, "step", timed_step)
    counted(counts, monkeypatch, GraphPool, "capture", lambda *arguments: stepping)
    gc.callbacks.append(collected)
    try:
        report = validate(concurrency=16, **SETTINGS)
    finally:
        gc.callbacks.remove(collected)
    assert len(report.under_load) == 7 and counts["steps"] > 100
    assert (counts["capture"], counts["collections", True]) == (0, 0)
    assert counts["collections", False] > 0  # in the steps that warm up
    assert report.stalls == Stalls()
    assert gc.isenabled()


def test_a_report_counts_each_kind_and_says_so(validate, devices, monkeypatch):
    lone_steps, closed_loop, pool = turns.lone_steps, load_timing._closed_loop, GraphPool(torch.device("cpu"))

    def stalling(steps, work):
        def run(*arguments):
            work()
            yield from steps(*arguments)

        return run

    def capture_and_compile():
        if devices["target_device"] == "cpu":
            pool.capture(lambda outside: None)
        numba.njit(lambda: 1)()

    monkeypatch.setattr(timed_runs, "lone_steps", stalling(lone_steps, capture_and_compile))
    monkeypatch.setattr(load_timing, "_closed_loop", stalling(closed_loop, lambda: gc.collect(0)))
    monkeypatch.setattr(WorkerPair, "reserve", lambda *arguments: None)
    report = validate(method="ar", concurrency=16)
    stalls, runs = report.stalls, 2 * len(("ar", timed_runs.AR_AGAIN))
    assert (stalls.compilations, stalls.collections) == (runs, 1)
    assert stalls.captures == runs * (devices["target_device"] == "cpu") and stalls.cache_growths > 0
    assert analysis.load_report(report.path).stalls == stalls
    assert any("compilations: 4, garbage collections: 1, growths" in note for note in report.notes)


def test_at_16_requests_every_methods_passes_replay_from_graphs(tiny, devices, monkeypatch):
    if devices["target_device"] != devices["draft_device"]:
        pytest.skip("it counts in workers that are threads")
    target, counts = build(num_hidden_layers=1), Counter()
    prompts = [[*PROMPT, number] for number in range(16)]
    expected = [reference(target, prompt, 10) for prompt in prompts]
    with tiny.engine(target, perturbed(target), **devices) as engine:
        counted(counts, monkeypatch, AttendingRunner, "_forward")
        counted(counts, monkeypatch, Graphs, "replay")
        counted(counts, monkeypatch, LeanRunner, "_states")
        counted(counts, monkeypatch, GraphPool, "capture")
        for method in METHODS:
            counts.clear()
            found = engine.generate_many(prompts, method, 10, max_batch=16, **SETTINGS)
            assert [one.token_ids for one in found] == expected
            assert counts["replay"] >= counts["_forward"] > 0, method  # a pass of over 512 tokens takes two
            assert counts["_states"] == counts["capture"] == 0, method
