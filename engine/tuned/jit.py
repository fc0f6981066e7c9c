"""How the kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba

# Sums may be reordered for SIMD, in the same order for every row. NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract"}


def jit(kernel: Callable[..., Any], threaded: bool = False) -> Any:
    """`numba.prange` is a plain loop unless `threaded`, so one core pays nothing for a thread pool."""
    return numba.njit(kernel, nogil=True, parallel=threaded, fastmath=_FAST_MATH, error_model="numpy")
