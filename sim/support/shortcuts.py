"""Work that numba does for every function, and that the simulator's loops can do without.

Each class overrides a step inside numba, and none changes what the code computes.
"""

from typing import Any

from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.runtime import rtsys


class CalleeCompiler(Compiler):
    """For a function that only compiled code calls."""

    def __init__(self, typing_context: Any, target_context: Any, _: Any, *others: Any) -> None:
        library = _CalleeLibrary(target_context.codegen(), "callee")
        super().__init__(typing_context, target_context, library, *others)


class _CalleeLibrary(JITCodeLibrary):
    """The entry point optimizes and assembles all that it calls. numba would do so again at every depth."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._final_module.data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # which keeps a copy for the callers
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"  # so LLVM writes no machine code for it
        super()._finalize_final_module()


class QuickCache(FunctionCache):
    """It loads machine code without importing all that numba can compile, which includes scipy.linalg."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)
