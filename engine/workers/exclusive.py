"""A batch has the workers to itself, so calls to an engine run one at a time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ...sim.support.errors import InputError


class Exclusive:
    def __init__(self) -> None:
        # Re-entrant, so that a thread which is already inside gets an error instead of waiting for itself.
        self._lock = threading.RLock()
        self._running: str | None = None

    @contextmanager
    def call(self, name: str) -> Iterator[None]:
        """Wait for another thread's call to end. A call from inside one of this thread's is refused."""
        with self._lock:
            if self._running:
                raise InputError(
                    f"Engine.{name} was called while Engine.{self._running} is still running in the same "
                    f"thread, as from on_text. Call it after {self._running} returns, or use a second Engine."
                )
            try:
                self._running = name
                yield
            finally:
                self._running = None
