"""Machine code for x86-64 and 64-bit ARM Linux, once for each set of vector instructions.

The width of a tile is fixed when Numba starts, so each width is compiled by a process of its own. What that takes from
Numba is LLVM's portable form, and it runs none of the code. So the exporting machine may be of any kind.
"""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from numba import types
from numba.core.codegen import CPUCodeLibrary

from atomnn.engine.folding import plan_of
from atomnn.export.entry import entry
from atomnn.export.tables import Tables
from atomnn.potential import load


class Target(NamedTuple):
    """In LLVM's words. atomnn.c asks the processor for the same features."""

    triple: str
    processor: str
    features: str


_BASELINE = Target("x86_64-unknown-linux-gnu", "x86-64", "")
_AVX2 = _BASELINE._replace(features="+avx2,+fma")
_AVX512 = _BASELINE._replace(features=f"+avx512f,+avx512dq,+avx512vl,+avx512bw,{_AVX2.features}")
_NEON = Target("aarch64-unknown-linux-gnu", "generic", "+neon")
# The first of each group sets its tiles' width. NEON's 32 registers hold as many floats as the 16 of AVX2.
# Each group has a precision, where None is the model's own. Finite differences need float64.
_GROUPS = (
    (None, {"avx512": _AVX512}),
    (None, {"avx2": _AVX2, "baseline": _BASELINE, "neon": _NEON}),
    ("float64", {"avx2_float64": _AVX2, "baseline_float64": _BASELINE, "neon_float64": _NEON}),
)


def write_objects(model: Path, folder: Path) -> None:
    """kernel_NAME.o, which defines atomnn_kernel_NAME."""
    processes = []
    for k, (_, group) in enumerate(_GROUPS):
        settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": next(iter(group.values())).features}
        settings |= {"NUMBA_BOUNDSCHECK": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
        settings["NUMBA_DISABLE_INTEL_SVML"] = "1"  # Or the code may call that library, if it is installed here.
        command = [sys.executable, "-P", "-m", __name__, str(k), str(model), str(folder)]
        processes.append(subprocess.Popen(command, env=os.environ | settings, stderr=subprocess.PIPE, text=True))
    for process, (_, messages) in [(process, process.communicate()) for process in processes]:
        if process.returncode:
            raise RuntimeError(f"the kernels did not compile:\n{messages}")


def _object(bitcode: bytes, symbol: str, name: str, target: Target) -> bytes:
    """All but the entry is private, and Python's wrappers are dropped. atomnn.c stands in for Numba's heap."""
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        target.processor, target.features, opt=3, reloc="pic", codemodel="small"
    )
    module = llvm.parse_bitcode(bitcode)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    for value in (*module.functions, *module.global_variables):
        if value.name == symbol:
            value.name, value.linkage = f"atomnn_kernel_{name}", "external"
        elif not value.is_declaration:
            value.linkage = "internal"
        elif value.name.startswith("NRT_"):
            value.name = f"atomnn_{value.name}"
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(module))


def _keep_portable_code() -> None:
    """Have Numba set each function's code aside before it makes machine code of that, and not afterwards.

    LLVM rewrites the code on its way, with instructions of this processor that no other can be given.
    """
    make_machine_code = CPUCodeLibrary._finalize_final_module  # noqa: SLF001

    def finalize(library: Any) -> None:
        library._finalized = True  # noqa: SLF001
        library._shared_module = library._get_module_for_linking().clone()  # noqa: SLF001
        make_machine_code(library)

    CPUCodeLibrary._finalize_final_module = finalize  # noqa: SLF001


def _compile(dtype: str | None, group: dict[str, Target], model: Path, folder: Path) -> None:
    _keep_portable_code()
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    potential = load(model).to(dtype=dtype)
    plan = plan_of(potential.model)
    assert plan
    run, signature = entry(plan, Tables.of(potential)), (types.int64, types.int64)
    run.compile(signature)  # type: ignore[attr-defined]
    result = run.overloads[signature]  # type: ignore[attr-defined]
    bitcode = result.library._get_module_for_linking().as_bitcode()  # noqa: SLF001 The only way, once it is cached
    for name, target in group.items():
        (folder / f"kernel_{name}.o").write_bytes(_object(bitcode, result.fndesc.llvm_func_name, name, target))


if __name__ == "__main__":
    _compile(*_GROUPS[int(sys.argv[1])], *map(Path, sys.argv[2:]))
