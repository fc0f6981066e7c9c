"""The tuned path's cache. Each block is an array of its own, so the store grows without a copy."""

import numpy as np

from ..paging import Store
from ..stalls import STALLS
from .packing import aligned_zeros
from .tiles import ENTRY_BYTES, PANEL


class BlockStore(Store):
    """A block is [layer, kv head, row, PANEL], with keys and values laid out as the panels of their product.

    The first `head_size` rows are the keys, a slot to a column. The values follow in panels of PANEL rows,
    a slot to a row. Entries are the bits of floats.
    """

    block_size = PANEL

    def __init__(self, layers: int, kv_heads: int, head_size: int) -> None:
        super().__init__()
        self.head_size = head_size
        self.shape = layers, kv_heads, head_size + -(-head_size // PANEL) * PANEL, PANEL
        self.arrays: list[np.ndarray] = []
        self.addresses: list[int] = []

    def hold(self, places: int) -> None:
        STALLS["cache_growths"] += len(self.arrays) * PANEL < places
        while len(self.arrays) * PANEL < places:
            block = aligned_zeros(self.shape, np.uint16 if ENTRY_BYTES == 2 else np.uint32)
            block.fill(0)  # so that no pass waits for its pages, or finds them all mapped to one
            self.arrays.append(block)
            self.addresses.append(block.ctypes.data)

    def read(self, places: np.ndarray, to_host: bool = False) -> list[list[np.ndarray]]:
        return [[view.copy() for view in self._entries(place)] for place in places.tolist()]

    def write(self, places: np.ndarray, entries: list[list[np.ndarray]]) -> None:
        for place, saved in zip(places.tolist(), entries, strict=True):
            keys, values = self._entries(place)
            keys[...], values[...] = saved

    def _entries(self, place: int) -> tuple[np.ndarray, np.ndarray]:
        block, slot = self.arrays[place // PANEL], place % PANEL
        return block[:, :, : self.head_size, slot], block[:, :, self.head_size + slot :: PANEL]
