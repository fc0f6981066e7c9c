"""Figures on their way from a stage into the data and the manual. All numbers here are made up."""

import json

import pytest
import torch

from benchmarks.gpu_bundle import add, archive, figures
from benchmarks.gpu_bundle.jobs import attention
from benchmarks.gpu_bundle.stages import STAGES
from benchmarks.gpu_bundle.summary import summary_table
from benchmarks.manual import gpu
from specbranch.analysis import load_report
from specbranch.analysis.reports.tables import ABSENT
from specbranch.analysis.validation.stalls import Stalls
from specbranch.data import SHIPPED
from specbranch.sim import InputError, load_pair
from specbranch.sim.support.files import home, save

GPU = "NVIDIA H100 80GB HBM3"
COMMON = {"models": "Llama-3.1-8B", "backend": "lean paged graphs", "stalls": {}}


def steps(milliseconds, created):
    case = {"requests": 32, "step_ms": milliseconds, "pass_ms": 9}
    return figures.Steps(
        **COMMON | {"stalls": {"cache_growths": 2}}, context=1000, cases=[case], created=created
    )


def peer(name, seconds, ours=False, settings=""):
    fields = {"speculates": name not in ("ar", "generate"), "tokens": 600, "passes": 200}
    return figures.PeerRun(name=name, ours=ours, settings=settings, seconds=seconds, **fields)


@pytest.fixture
def packed(tmp_path, monkeypatch):
    """An archive from a work folder of its own, as a call on a host that kept nothing leaves it."""

    def pack(stages, profile=None, toy=False, bundle="abc", day="2000-01-01", **kept):
        work = tmp_path / f"work-{len(list(tmp_path.glob('work-*')))}"
        work.mkdir()
        monkeypatch.setenv("SPECBRANCH_HOME", str(work))
        for name, figure in kept.items():
            figures.keep(name, figure)
        if profile:
            save(profile, home() / "pairs" / "profile.json")
        host = {"gpus": [GPU], "python": "3.12", "cuda": "13.0", "torch": "2.11", "transformers": "5.17"}
        stages = {name: {"status": "passed", "seconds": 1, "date": day} | own for name, own in stages.items()}
        record = {"format_version": 1, "bundle": bundle, "toy": toy, "host": host, "stages": stages}
        (work / archive.RECORD).write_text(json.dumps(record))
        archive.write(work, work / "results.tar.gz")
        return work / "results.tar.gz"

    return pack


@pytest.fixture
def data(tmp_path, monkeypatch):
    """It takes the place of the shipped folder."""
    monkeypatch.setattr(add, "SHIPPED", tmp_path / "data")
    monkeypatch.setattr(gpu, "shipped_reports", lambda scripted: [])
    return tmp_path / "data"


def test_the_manual_lists_all_work_as_not_run_and_a_toy_changes_nothing(packed, data):
    with pytest.raises(InputError, match="is not shipped"):
        add.add(packed({"step": {}}, toy=True, step=steps(10, "1")), data)
    opening, table = gpu.runs()
    assert opening.startswith("**Nothing yet.**") and not data.exists()
    assert table.count("**not run**") == len(gpu.WORK) and all(f"`{name}`" in table for name in STAGES)


def test_the_figures_of_several_calls_reach_the_manual(packed, data):
    runs = [peer("generate", 15), peer("generate", 5, settings="compiled"), peer("assisted generation", 12)]
    runs += [peer("ar", 4, True), peer("sps", 3, True), peer("hedged", 2, True, "γ=4")]
    peers = figures.Peers(**COMMON, alpha=0.8, runs=runs, notes=["A note."])
    case = {"requests": 1, "lanes": 4, "target_ms": 8, "draft_ms": 4, "together_ms": 11}
    overlap = figures.Overlap(**COMMON, context=1000, width=4, draft_steps=3, cases=[case])
    times = {"microseconds": {"sdpa": 900, "paged": 50}, "difference": 0.004}
    cases = [{"requests": 8, "context": 32000, "width": width, **times} for width in (1, 16)]
    kernels = figures.Attention(models="Llama-3.1-8B", kv_bytes_per_token=4096, cases=cases)
    for one in (
        packed({"peers": {}, "smoke": {"status": "failed"}}, peers=peers, step=steps(10, "2")),
        packed({"overlap": {"sdpa": True}}, overlap=overlap, step=steps(99, "1")),
        packed({"smoke": {}, "losslessness": {"status": "out of time"}}, bundle="mended", attention=kernels),
    ):
        add.add(one, data)
    text = "\n\n".join(gpu.runs())
    for expected in (
        "| **passed**: `smoke`; **out of time**: `losslessness` |",
        "| **not run**: `profile-llama-8b`, `validate-llama-8b`; **passed**: `peers` |",
        "| **passed with SDPA forced**: `overlap` |",
        "| transformers: generate | compiled | 120.0 | 3.00 | 2.40× |",
        "| our hedged | γ=4 | 300.0 | 3.00 | 6.00× |",
        "Stalls inside timed work: none. A note.",
        "| 1 | 4 | 8.00 | 4.00 | 11.00 | 25% |",
        "(paged / sdpa)",
        "| 8 | 32,000 | 50 / 900 | 50 / 900 |",
        "Stalls inside timed work: cache growths: 2.",
        "| 32 | 10.00 | 9.00 | 57% of 3,350 GB/s |",  # 15.0 GB of weights and 4.2 GB of cache, in 10 ms
    ):
        assert expected in text
    assert "our sps" not in text and "Nothing yet" not in text

    add.add(packed({"smoke": {"status": "failed"}}, bundle="later", day="2000-01-02"), data)
    assert "**failed**: `smoke`" in next(gpu.runs())


def test_a_validations_row_has_its_stalls_and_its_share_of_the_bandwidth():
    report = load_report(SHIPPED / "reports" / "smollm2-135m-instruct--smollm2-360m-instruct--scripted.json")
    setup = report.measurement.setup.model_copy(update={"hardware": GPU, "target": "Llama-3.1-8B"})
    results = [report.results[0].model_copy(update={"tokens_per_second": 150}), *report.results[1:]]
    measurements = (
        report.measurement.model_copy(update={"setup": setup, "stalls": stalls})
        for stalls in (None, Stalls(), Stalls(captures=3))
    )
    rows = summary_table(
        [report.model_copy(update={"measurement": one, "results": results}) for one in measurements]
    )
    assert [row["stalls inside timed work"] for row in rows] == [ABSENT, "none", "captures: 3"]
    assert rows[0]["of the bandwidth limit"] == "67% of 3,350 GB/s"


def test_a_validations_own_short_profile_does_not_replace_the_full_one(packed, data):
    real = load_pair(SHIPPED / "pairs" / "distilgpt2--gpt2.json").profile

    def added(longest, backend="lean"):
        target = real.costs.target
        target = target.model_copy(update={"contexts": [*target.contexts[:-1], longest]})
        changes = {"costs": real.costs.model_copy(update={"target": target}), "workloads": [], "hrad": None}
        changes["setup"] = real.setup.model_copy(update={"target_backend": backend})
        add.add(packed({"step": {}}, real.model_copy(update=changes)), data)
        (path,) = data.glob("pairs/*")
        return load_pair(path).profile.costs.target.contexts[-1]

    assert [added(900), added(1000), added(900), added(900, "other")] == [900, 1000, 1000, 900]


def test_the_device_clock_counts_only_work_that_was_queued_in_time(monkeypatch):
    """A made-up GPU reaches the start too early unless it has 8 flushes to do first."""
    queue = []

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self):
            queue.append("event")

        def query(self):
            assert queue[-3:] == ["event", "work", "event"]
            return queue.count("flush") < needed

        def synchronize(self):
            self.flushes = queue.count("flush")
            queue.clear()

        def elapsed_time(self, end):
            return end.flushes

    monkeypatch.setattr(attention, "_FLUSH_BYTES", 4)
    monkeypatch.setattr(torch.cuda, "Event", Event)
    clock, needed = attention.DeviceClock("cpu"), 8
    clock.buffer.sum = lambda: queue.append("flush")
    assert clock(lambda: queue.append("work")) == 8 / 1000
    needed = 10**6
    with pytest.raises(RuntimeError, match="never got ahead"):
        clock(lambda: queue.append("work"))


@pytest.mark.parametrize("error", [0, 0.5])
def test_both_backends_get_the_same_numbers_and_a_wrong_kernel_is_named(monkeypatch, error):
    class Other(attention.SdpaAttention):
        name = "paged"

        def attend(self, layer, qkv):
            return super().attend(layer, qkv) * (1 + error * (len(qkv) == 6))

    monkeypatch.setattr(attention, "choose_attention", lambda heads: (Other, None))
    figure, reason = attention.measure("Llama-3.1-8B", attention.TOY_GRID)
    assert [case.difference for case in figure.cases] == pytest.approx([0, 0, 0, error], abs=0.01)
    assert reason == ("differed from SDPA by 0.5 for 2 × 3 tokens at 40" if error else None)
    assert figure.kv_bytes_per_token == 4096 and set(figure.cases[0].microseconds) == {"paged", "sdpa"}


def test_an_earlier_failure_or_a_run_on_sdpa_never_replaces_a_pass(packed, data):
    add.add(packed({"smoke": {}, "step": {}, "peers": {"status": "failed"}}), data)
    add.add(packed({"smoke": {"status": "failed"}, "step": {"sdpa": True}, "peers": {}}), data)
    (run,) = add.shipped_runs()
    assert {(one.status, one.sdpa) for one in run.stages.values()} == {("passed", False)}
