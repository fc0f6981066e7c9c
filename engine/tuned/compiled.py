"""Compile a kernel for one core or for several."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba

# Sums may be reordered for SIMD, which is the same order for every row. NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract"}


@cache
def compiled(kernel: Callable[..., None], threaded: bool) -> Any:
    """`numba.prange` is a plain loop unless `threaded`, so one core pays nothing for a thread pool."""
    return numba.njit(kernel, nogil=True, parallel=threaded, fastmath=_FAST_MATH, error_model="numpy")
