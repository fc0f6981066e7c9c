"""One-off work that fell inside a validation's timed steps. There should be none."""

from collections import Counter
from collections.abc import Iterable
from typing import Self

from pydantic import NonNegativeInt

from ...sim.support.notes import Note, warning
from ...sim.support.validated import Record


class Stalls(Record):
    captures: NonNegativeInt = 0  # of CUDA graphs
    compilations: NonNegativeInt = 0  # by numba or Triton, or loads of their code from disk
    collections: NonNegativeInt = 0  # of Python's garbage
    cache_growths: NonNegativeInt = 0

    @classmethod
    def summed(cls, parts: Iterable["Stalls"]) -> Self:
        return cls(**sum((Counter(dict(one)) for one in parts), Counter[str]()))

    @property
    def notes(self) -> list[Note]:
        kinds = ("graph captures", "compilations", "garbage collections", "growths of the cache")
        found = [f"{kind}: {count}" for kind, (_, count) in zip(kinds, self, strict=True) if count]
        text = f"One-off work fell inside timed steps, so some times are too long ({', '.join(found)})."
        return [warning("stalls", text)] if found else []
