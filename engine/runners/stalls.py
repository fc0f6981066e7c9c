"""One-off work that would spoil a timing, counted for the whole process."""

import gc
import sys
from collections import Counter
from functools import cache
from typing import Any

# By the fields of `Stalls`. Whoever does such work adds to it.
STALLS = Counter[str]()


class Watch:
    """Holds garbage collection off until `end`: with torch loaded, a full one outlasts many passes."""

    def __init__(self) -> None:
        if "numba" in sys.modules:  # which is slow to import, and most workers never need
            _listen_to_numba()
        self._was_collecting = gc.isenabled()
        gc.disable()
        self._before, self._collections = STALLS.copy(), 0
        gc.callbacks.append(self._count_collection)

    def end(self) -> Counter[str]:
        """The stalls since it began."""
        found = STALLS - self._before
        gc.callbacks.remove(self._count_collection)
        if self._was_collecting:
            gc.enable()
        return found + Counter(collections=self._collections)

    def _count_collection(self, phase: str, details: dict[str, int]) -> None:
        """Any code may still ask for one."""
        self._collections += phase == "start"


@cache
def _listen_to_numba() -> None:
    from numba.core import event

    class Compilations(event.Listener):
        """numba takes its compiler's lock to compile, and to load compiled code from disk."""

        depth = 0

        def on_start(self, _: Any) -> None:
            STALLS["compilations"] += not self.depth
            self.depth += 1

        def on_end(self, _: Any) -> None:
            self.depth = max(0, self.depth - 1)

    event.register("numba:compiler_lock", Compilations())
