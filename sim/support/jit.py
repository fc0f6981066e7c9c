"""Compile plain functions with numba, and keep the machine code on disk without it ever going stale."""

import hashlib
import inspect
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import numba
from numba.extending import register_jitable

from .shortcuts import CalleeCompiler, QuickCache

# Compiled code allocates nothing, so it can do without reference counts, which would take most of its time.
OPTIONS = {"_nrt": False, "error_model": "numpy"}
_SIMULATOR = Path(__file__).parents[1]
_registered: set[Callable[..., Any]] = set()


def source_digest(folders: Iterable[Path]) -> str:
    """The same wherever the folders lie."""
    paths = (path for folder in folders for path in sorted(folder.rglob("*.py")))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


def jitable(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let compiled code call `function`, and all the functions that it names."""
    if function not in _registered:
        _registered.add(function)
        # In a user's code, an index past the end must raise as it does in Python.
        is_ours = str(function.__module__).startswith("specbranch.")
        register_jitable(forceinline=True, boundscheck=not is_ours, pipeline_class=CalleeCompiler, **OPTIONS)(
            function
        )
        _register_callees(function)
    return function


def compiled(entry: Callable[..., Any]) -> Any:
    """`entry`, compiled at its first call with each type of arguments."""
    _register_callees(entry)
    return numba.njit(entry, nogil=True, no_cfunc_wrapper=True, **OPTIONS)


def compile_cached(entry: Callable[..., Any], folder: Path = _SIMULATOR) -> Any:
    kernel = keep_on_disk(compiled(entry), [folder])
    if kernel.stats.cache_path:
        kernel._cache = QuickCache(entry)
    return kernel


def first_cause(error: Exception) -> str:
    """The line of numba's long message that says what it could not compile."""
    lines = [line.strip() for line in re.sub(r"\x1b\[\d*m", "", str(error)).splitlines() if line.strip()]
    nested = [after for line, after in pairwise(lines) if "Failed in nopython mode" in line]
    return (nested or lines or [type(error).__name__])[-1 if nested else 0].rstrip(".:")[:200]


def _register_callees(function: Callable[..., Any]) -> None:
    for name in function.__code__.co_names:
        if inspect.isfunction(callee := function.__globals__.get(name)):
            jitable(callee)


def keep_on_disk(kernel: Any, folders: Iterable[Path], variant: str = "") -> Any:
    """Cache `kernel` for as long as no Python file in `folders` or below changes."""
    # numba watches only the kernel's own file. Its cache goes by name, so the name covers all the others.
    kernel.py_func.__qualname__ += f"_{variant}{source_digest(folders)}"
    with suppress(RuntimeError):  # with no folder to write to, each process compiles for itself
        kernel.enable_caching()
    return kernel
