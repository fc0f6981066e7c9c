"""Cut a sweep into chunks that keep together the cells which share rounds, and put their rows in order."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import chain, islice, pairwise
from typing import Any

from .grid import GridCell, SweepGrid

# A chunk's cells share their draws. It has about so many for each c, which bounds its plays.
_CHUNK_CELLS = 64
# A block's rows are held until all are done, so this bounds the memory, and what a kill loses.
_MOST_BLOCK_CELLS = 16_384


class Chunks:
    """The cells that are left, block by block. A block is a stretch of the file.

    Where rounds are shared, it has a whole α, and each of its chunks has some of the settings at every c.
    """

    def __init__(self, grid: SweepGrid, resumed: int) -> None:
        self._grid, self._resumed = grid, resumed
        of_one_alpha = grid.size // len(grid.axes["alpha"])
        self._of_one_ratio = of_one_alpha // len(grid.axes["latency_ratio"])
        size, self._parts = _CHUNK_CELLS, 1
        if grid.shares_rounds:
            size = min(of_one_alpha * math.ceil(_CHUNK_CELLS / of_one_alpha), _MOST_BLOCK_CELLS)
            self._parts = max(1, round(self._of_one_ratio / _CHUNK_CELLS))
        # The first block has one cell, since the other cores wait for it to compile.
        self._starts = range((resumed + 1) // size * size, grid.size, size)
        # A block that is cut short may have fewer chunks, so this is an estimate.
        blocks_of_one_ratio = math.ceil(self._of_one_ratio / size) if grid.shares_rounds else 1
        self.count = 1 + len(self._starts) * math.ceil(self._parts / blocks_of_one_ratio)
        self._places: deque[tuple[list[int], int]] = deque()  # a chunk's in its block, and the block's size
        self._rows: dict[int, Any] = {}

    def __iter__(self) -> Iterator[list[GridCell]]:
        first, end = self._resumed, self._grid.size
        cells = islice(self._grid.cells(), first, None)
        for start, stop in pairwise(chain([first, first + 1], self._starts[1:], [end])):
            block, parts = list(islice(cells, max(0, stop - start))), defaultdict(list)
            for at in range(len(block)):
                parts[(start + at) % self._of_one_ratio * self._parts // self._of_one_ratio].append(at)
            for places in parts.values():
                self._places.append((places, len(block)))
                yield [block[at] for at in places]

    def ready_after(self, rows: list[Any]) -> list[Any]:
        """Take the next chunk's rows, and give those of the block if that is now whole."""
        places, size = self._places.popleft()
        self._rows.update(zip(places, rows, strict=True))
        return [self._rows.pop(at) for at in range(size)] if len(self._rows) == size else []
