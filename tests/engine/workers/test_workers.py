"""Worker processes: they overlap, and whoever dies, nothing is left running."""

import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from specbranch.engine import Engine
from specbranch.engine.hrad.network import Hrad
from specbranch.engine.workers import worker
from specbranch.sim import EngineError
from tests.tiny_models import PROMPT, SETTINGS

pytestmark = pytest.mark.slow

# Generous, because these tests are about hanging and not about speed.
PATIENCE_S = 60

DECODE_FOREVER = """
from specbranch.engine import Engine
with Engine(**{options!r}) as engine:
    while True:
        engine.generate("w5 w6", "pearl", 200, gamma=3, on_text=lambda text: print("text", flush=True))
"""


def worker_processes(parent=None):
    children = psutil.Process(parent).children()
    return sorted(
        (child for child in children if "worker_main" in " ".join(child.cmdline())), key=lambda one: one.pid
    )


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("victim", [0, 1], ids=["target", "draft"])
def test_a_worker_killed_while_loading(tiny, victim):
    started = []

    def kill():
        wait_until(lambda: len(worker_processes()) == 2)
        started.extend(worker_processes())
        started[victim].kill()

    threading.Thread(target=kill).start()
    with pytest.raises(EngineError, match=r"worker stopped with status -9"):
        Engine(**tiny.saved_pair())
    assert [is_gone(process) for process in started] == [True, True]


@pytest.mark.parametrize(("victim", "survivor"), [("target", "draft"), ("draft", "target")])
def test_workers_overlap_and_one_killed_mid_round_stops_both(tiny, forks, victim, survivor):
    with Engine(**tiny.saved_pair()) as engine:
        pids = {name: getattr(engine.models, name).process.pid for name in (victim, survivor)}
        if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) > 1:
            assert os.sched_getaffinity(pids[victim]).isdisjoint(os.sched_getaffinity(pids[survivor]))
        result = engine.generate(PROMPT, "specbranch", 20, **SETTINGS)
        assert [working for _, working in forks] == [{"target", "draft"}] * result.round_count

        # Stopping both leaves the request in flight, so the error cannot wait for the survivor.
        def stop_then_kill(text):
            for pid in pids.values():
                os.kill(pid, signal.SIGSTOP)
            threading.Timer(0.2, os.kill, (pids[victim], signal.SIGKILL)).start()

        engine.models.set_hrad(Hrad(engine.models.target_info.feature_size).to_bytes())
        with pytest.raises(EngineError, match=f"The {victim} worker stopped"):
            engine.generate(PROMPT, "specbranch", 100, **SETTINGS, on_text=stop_then_kill)
        assert worker_processes() == []
        with pytest.raises(EngineError, match="closed"):
            engine.generate(PROMPT, "ar")


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=["killed", "ctrl-c"])
def test_no_worker_outlives_its_parent(tiny, tmp_path, stop):
    """The script has no main guard and comes on stdin, where multiprocessing's spawn would fail."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-"], text=True, cwd=tmp_path, **pipes) as parent:
        try:
            parent.stdin.write("import signal; signal.signal(signal.SIGINT, signal.default_int_handler)")
            parent.stdin.write(DECODE_FOREVER.format(options=tiny.saved_pair()))
            parent.stdin.close()
            assert parent.stdout.readline() == "text\n"
            children = worker_processes(parent.pid)
            assert len(children) == 2
            parent.send_signal(stop)
            assert parent.wait(PATIENCE_S) == -stop
            wait_until(lambda: all(map(is_gone, children)))
        finally:
            parent.kill()


def hang(host):
    time.sleep(1)


def test_a_hung_worker_times_out(tiny, monkeypatch):
    with Engine(**tiny.saved_pair(), workers="threads") as engine:
        monkeypatch.setattr(worker, "CALL_TIMEOUT_S", 0.01)
        with pytest.raises(EngineError, match="target worker gave no answer"):
            engine.models.target.submit(hang).result()
