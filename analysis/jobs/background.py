"""A measurement in a process of its own, which outlives a page's rerun, a reload and the app itself.

There is one at a time, because a second would spoil the first one's timings. All that is known about it is
in a folder: a status that the process keeps current, its output, and a lock that it holds.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import Field

from ...sim.support.errors import InputError
from ...sim.support.files import Stored, home, load, save
from ...sim.support.notes import WholeNote
from ...sim.support.validated import Record

Kind = Literal["validate", "race"]
STARTED = b"started"
_BUSY = "A measurement is running. Wait for it, or cancel it."
_DESCRIPTION = "measurement's status"
# A reader of the status holds the lock for a moment, so others wait this long before they give up.
_GLANCE_SECONDS = 0.1
_EXIT_SECONDS = 5.0


class Stream(Record):
    """What one method has written so far."""

    text: str = ""
    tokens: int = 0
    tokens_per_second: float = 0.0  # on its own clock


class Status(Stored):
    kind: Kind
    options: dict[str, Any]
    state: Literal["running", "done", "failed", "cancelled"] = "running"
    stages: dict[str, tuple[int, int]] = Field(default_factory=dict)  # done, of a total
    streams: dict[str, Stream] = Field(default_factory=dict)  # by method
    message: str = ""  # the answer, or what went wrong
    notes: list[WholeNote] = Field(default_factory=list)
    report: str | None = None
    process: int | None = None


def status_path() -> Path:
    return home() / "background" / "status.json"


def start(kind: Kind, options: dict[str, Any]) -> None:
    """`options` are those of `validate`, or of an `Engine` and its `race`, as JSON can hold them."""
    log = status_path().with_name("output.log")
    if _is_running():
        raise InputError(_BUSY)
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.background_main"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            start_new_session=True,
        )
    assert process.stdin and process.stdout
    with process.stdin, suppress(BrokenPipeError):
        process.stdin.write(Status(kind=kind, options=options).model_dump_json().encode())
    threading.Thread(target=process.wait, daemon=True).start()
    with process.stdout:
        # It says so once it holds the lock and has saved its status.
        if STARTED not in process.stdout.read():
            raise InputError(
                _BUSY if _is_running() else f"The measurement could not start. Its output is in {log}."
            )


def lock(seconds: float = _GLANCE_SECONDS) -> FileLock:
    """The running measurement holds it, and the system releases it when that process ends."""
    return FileLock(status_path().with_name("lock"), timeout=seconds, poll_interval=0.01)


def status() -> Status | None:
    """Of the running measurement, or of the last one."""
    if not status_path().exists():
        return None
    running, found = _is_running(), load(Status, status_path(), _DESCRIPTION)
    if found.state == "running" and not running:
        log = status_path().with_name("output.log")
        message = (
            f"The measurement stopped without a result, perhaps for want of memory. Its output is in {log}."
        )
        return found.model_copy(update={"state": "failed", "message": message})
    return found


def cancel() -> None:
    """Its finished steps are kept, so the same request goes on from there."""
    if (found := status()) and found.state == "running" and found.process:
        with suppress(ProcessLookupError):
            # Every write is atomic, and the workers follow their parent.
            os.kill(found.process, signal.SIGKILL)
        with suppress(Timeout), lock(_EXIT_SECONDS):
            found = load(Status, status_path(), _DESCRIPTION)
            if found.state == "running":
                save(found.model_copy(update={"state": "cancelled"}), status_path())


def _is_running() -> bool:
    try:
        with lock():
            return False
    except Timeout:
        return True
    except OSError as error:
        raise InputError(
            f"Cannot write to {status_path().parent}: {error.strerror}. Set another SPECBRANCH_HOME."
        ) from None
