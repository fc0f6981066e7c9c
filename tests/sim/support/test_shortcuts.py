"""These override steps inside numba, so a new version of it could undo them without a word."""

import os
import subprocess
import sys

from specbranch.sim.support.jit import compiled
from specbranch.sim.support.shortcuts import _CalleeLibrary

SCRIPT = """
import sys
import numpy as np
from specbranch.sim.support.jit import compile_cached

def twice(value):
    return 2 * value

def total(values):
    if not len(values):
        raise ValueError("empty")
    return twice(values[0]) ** 0.5, len(values)

kernel = compile_cached(total)
try:
    kernel(np.zeros(0))
except ValueError as error:
    print(error, *kernel(np.array([8.0])), "numba.np.linalg" in sys.modules)
"""


def test_stored_code_runs_without_the_compilers_imports(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    runs = [subprocess.check_output([sys.executable, script], env=environment, text=True) for _ in range(2)]
    assert [one.split() for one in runs] == [["empty", "4.0", "1", imports] for imports in ("True", "False")]


def factorial(number):
    product = 1
    for factor in range(2, number + 1):
        product *= factor
    return product


def test_a_callee_is_assembled_only_within_its_callers(monkeypatch):
    libraries, finalize = [], _CalleeLibrary._finalize_final_module
    monkeypatch.setattr(
        _CalleeLibrary, "_finalize_final_module", lambda one: libraries.append(one) or finalize(one)
    )
    assert compiled(lambda number: factorial(number) + 1)(5) == 121
    assert compiled(lambda number: factorial(number) - 1)(4) == 23
    (library,) = libraries
    assert {one.linkage.name for one in library.get_defined_functions()} == {"available_externally"}
