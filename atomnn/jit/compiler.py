"""Numba's compiler without the work that it repeats, which is about half of its time.

Numba optimises each function by itself, again with its module, and once more within each caller, and it makes machine
code of every one. Here a kernel is optimised once, together with all that it calls.
"""

from typing import Any

import llvmlite.binding as llvm
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _KernelLibrary(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout  # noqa: SLF001


class _InnerLibrary(_KernelLibrary):
    def _optimize_final_module(self) -> None:
        """Keep the code for the callers, and leave none to be compiled here."""
        self._shared_module = self._final_module.clone()
        for module, linkage in ((self._shared_module, "linkonce_odr"), (self._final_module, "internal")):
            for function in module.functions:
                if not function.is_declaration:
                    function.linkage = linkage
        passes = llvm.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(self._final_module, self._codegen._pass_builder())  # noqa: SLF001


class KernelCompiler(Compiler):
    """For a function that Python calls."""

    library: type[JITCodeLibrary] = _KernelLibrary

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        result = super().compile_extra(function)
        if not self.state.flags.nrt and _holds_array(result.signature.return_type):
            raise TypeError(f"{function.__name__} counts no references, so it may not return an array")
        return result


class InnerCompiler(KernelCompiler):
    """For a function that only kernels call."""

    library = _InnerLibrary


def _holds_array(kind: Any) -> bool:
    return any(map(_holds_array, kind)) if isinstance(kind, types.BaseTuple) else isinstance(kind, types.Array)
