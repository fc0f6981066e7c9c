"""Time a process, and find the most memory that it and its workers held."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, NamedTuple

import psutil

PROGRAM = str(Path(sys.executable).with_name("specbranch"))
_SAMPLE_SECONDS = 0.2


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float
    output: str


def usage_of(
    command: Sequence[str],
    variables: Mapping[str, str] | None = None,
    client: Callable[[subprocess.Popen[str]], None] | None = None,
) -> Usage:
    """In an empty folder, with none of the user's profiles. A server is stopped when its `client` returns."""
    with TemporaryDirectory() as folder, TemporaryFile("w+") as errors:
        environment = {**os.environ, "SPECBRANCH_HOME": f"{folder}/home", **(variables or {})}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        start, ended, samples = time.perf_counter(), threading.Event(), [0]
        with subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=errors, text=True
        ) as process:
            threading.Thread(target=_sample, args=(psutil.Process(process.pid), samples, ended)).start()
            try:
                output = client(process) if client else process.stdout.read()
            except Exception as error:
                errors.seek(0)
                raise RuntimeError(f"{' '.join(command)} did not answer:\n{errors.read()}") from error
            finally:
                seconds = time.perf_counter() - start
                ended.set()
                if client:
                    os.kill(process.pid, signal.SIGTERM)
            _, status, used = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode and not client:
            errors.seek(0)
            raise RuntimeError(f"{' '.join(command)} failed:\n{errors.read()}")
    # The system knows each process's exact peak, but only samples can add up those that ran together.
    largest = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Usage(seconds, used.ru_utime + used.ru_stime, max(largest, *samples) / 2**20, output or "")


def _sample(root: psutil.Process, samples: list[int], ended: threading.Event) -> None:
    while not ended.wait(_SAMPLE_SECONDS):
        with suppress(psutil.Error):
            samples.append(sum(one.memory_info().rss for one in (root, *root.children(recursive=True))))


def hardware() -> dict[str, Any]:
    """Ask last: torch would count towards the peak of every process that is started after it is loaded."""
    from specbranch.engine.loading.devices import Device

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return {"hardware": Device("cpu").hardware(), "cores": cores}
