"""The shipped map: the contest of parallel and serial drafting, over some of the catalog's pairs and GPUs."""

from collections.abc import Iterable
from functools import cache

from ...data import SHIPPED
from .contest import ContestCell

SHIPPED_MAP = SHIPPED / "parallel_wins.jsonl"


def cells_in(text: str) -> list[ContestCell]:
    return [ContestCell.model_validate_json(line) for line in text.splitlines()]


def as_lines(cells: Iterable[ContestCell]) -> str:
    return "".join(f"{one.model_dump_json()}\n" for one in cells)


@cache
def shipped_cells() -> tuple[ContestCell, ...]:
    return tuple(cells_in(SHIPPED_MAP.read_text(encoding="utf-8")))
