"""How the kernels are compiled."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from ....sim.support.jit import OPTIONS, keep_on_disk

# Sums may be reordered for SIMD, in the same order for every row. NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract"}


def jit(kernel: Callable[..., Any], threaded: bool = False) -> Any:
    """`numba.prange` is a plain loop unless `threaded`, so one core pays nothing for a thread pool."""
    return numba.njit(kernel, nogil=True, parallel=threaded, fastmath=_FAST_MATH, error_model="numpy")


def jit_in_place(kernel: Callable[..., Any]) -> Any:
    """For one that allocates nothing. Counting references to its slices would cost more than short loops."""
    return numba.njit(kernel, fastmath=_FAST_MATH, **OPTIONS)


def jit_entry(kernel: Callable[..., Any], variant: str = "") -> Any:
    """A kernel that Python calls. It is compiled once for a machine, with all that it calls."""
    return keep_on_disk(jit(kernel), [Path(__file__).parent], variant)
