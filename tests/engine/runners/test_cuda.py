"""What the engine asks of CUDA, against stand-ins that only take note."""

from contextlib import nullcontext
from types import SimpleNamespace

import torch

from specbranch.engine.loading import loader
from specbranch.engine.loading.devices import Device
from specbranch.engine.loading.sources import ModelSource
from specbranch.engine.runners.attending import AttendingRunner
from specbranch.engine.runners.base import Runner
from specbranch.engine.runners.cuda import calls
from tests.tiny_models import build


def test_the_target_gets_priority_and_cudnn_stays_off_until_the_last_worker_ends(monkeypatch):
    streams = []
    monkeypatch.setattr(torch.cuda, "Stream", lambda device, priority: streams.append((device, priority)))
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    target, draft = calls.working_on(["cuda:0", "cuda:1"], urgent=True), calls.working_on(["cuda:1"])
    allowed = [torch.backends.cuda.cudnn_sdp_enabled()]
    for step in (target.__enter__, draft.__enter__, lambda: target.__exit__(None, None, None)):
        step()
        allowed.append(torch.backends.cuda.cudnn_sdp_enabled())
    draft.__exit__(None, None, None)
    assert [*allowed, torch.backends.cuda.cudnn_sdp_enabled()] == [True, False, False, False, True]
    assert streams == [("cuda:1", -1), ("cuda:0", -1), ("cuda:1", 0)]


def test_weights_load_on_the_default_streams_which_are_then_waited_for(tiny, monkeypatch):
    events = []

    def default_stream(gpu):
        return SimpleNamespace(gpu=gpu, synchronize=lambda: events.append(f"wait for {gpu}"))

    def enter(stream):
        events.append(f"enter {stream.gpu}")
        return nullcontext()

    def pretrained(*arguments):
        events.append("load")
        return build("gpt2")

    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "default_stream", default_stream)
    monkeypatch.setattr(torch.cuda, "stream", enter)
    monkeypatch.setattr(loader, "pretrained", pretrained)
    monkeypatch.setattr(loader, "release_cached_memory", lambda: events.append("release"))
    monkeypatch.setattr(loader, "gpu_uuid", str)
    source = ModelSource.parse(tiny.save(build("gpt2")))
    loader.load_runner(loader.ModelSpec(source, Device("cuda:1"), "auto", stock=True))
    assert events == ["enter cuda:1", "load", "wait for cuda:1", "release"]


def test_graphs_are_made_and_destroyed_under_the_capture_lock(monkeypatch):
    events = []

    class Graph:
        def capture_begin(self, pool, capture_error_mode):
            events.append(("capture", pool, calls._capturing.locked()))

        def capture_end(self):
            pass

        def replay(self):
            events.append(("replay", None, False))

        def pool(self):
            return "the first graph's"

        def __del__(self):
            events.append(("destroy", None, calls._capturing.locked()))

    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(synchronize=lambda: None))
    pool = calls.GraphPool(torch.device("cuda:0"))
    replays = [pool.capture(lambda outside: 1) for _ in range(2)]
    pool.clear()
    assert len(replays) == 2  # which must not keep their graphs alive
    assert events == [
        ("capture", None, True),
        ("replay", None, False),
        ("capture", "the first graph's", True),
        ("replay", None, False),
        *[("destroy", None, True)] * 2,
    ]


def test_a_worker_closes_its_runner_when_it_ends(tiny, monkeypatch):
    closed = []
    for kind in (Runner, AttendingRunner):
        monkeypatch.setattr(kind, "close", lambda runner: closed.append(runner.backend))
    with tiny.engine(build(), build("gpt2")):
        assert closed == []
    assert closed == ["lean", "stock"]
