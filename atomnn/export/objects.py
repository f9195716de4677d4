"""Machine code for x86-64 Linux, once for each set of vector instructions.

The width of a tile is fixed when Numba starts, so each width is compiled by a process of its own. That process runs
none of the code, and so the exporting processor need not have the instructions.
"""

import os
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
from numba import types

from atomnn.engine.fused.folding import plan_of
from atomnn.export.entry import entry
from atomnn.export.tables import Tables
from atomnn.potential import load

# Name -> LLVM's features, which atomnn.c asks the processor for. The first of each group sets its tiles' width.
# Each group has a precision, where None is the model's own. Finite differences need float64.
_AVX2 = "+avx2,+fma"
_GROUPS = (
    (None, {"avx512": f"+avx512f,+avx512dq,+avx512vl,+avx512bw,{_AVX2}"}),
    (None, {"avx2": _AVX2, "baseline": ""}),
    ("float64", {"avx2_float64": _AVX2, "baseline_float64": ""}),
)
_TRIPLE = "x86_64-unknown-linux-gnu"


def write_objects(model: Path, folder: Path) -> None:
    """kernel_NAME.o, which defines atomnn_kernel_NAME."""
    processes = []
    for k, (_, group) in enumerate(_GROUPS):
        settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": next(iter(group.values()))}
        settings |= {"NUMBA_BOUNDSCHECK": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-P", "-m", __name__, str(k), str(model), str(folder)]
        processes.append(subprocess.Popen(command, env=os.environ | settings, stderr=subprocess.PIPE, text=True))
    for process, (_, messages) in [(process, process.communicate()) for process in processes]:
        if process.returncode:
            raise RuntimeError(f"the kernels did not compile:\n{messages}")


def _object(bitcode: bytes, symbol: str, name: str, features: str) -> bytes:
    """All but the entry is private, and Python's wrappers are dropped. atomnn.c stands in for Numba's heap."""
    target = llvm.Target.from_triple(_TRIPLE)
    machine = target.create_target_machine("x86-64", features, opt=3, reloc="pic", codemodel="small")
    module = llvm.parse_bitcode(bitcode)
    module.triple, module.data_layout = _TRIPLE, str(machine.target_data)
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


def _compile(dtype: str | None, group: dict[str, str], model: Path, folder: Path) -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    potential = load(model).to(dtype=dtype)
    plan = plan_of(potential.model, potential.safeguards)
    assert plan
    run, signature = entry(plan, Tables.of(potential)), (types.int64, types.int64)
    run.compile(signature)  # type: ignore[attr-defined]
    result = run.overloads[signature]  # type: ignore[attr-defined]
    bitcode = result.library._get_module_for_linking().as_bitcode()  # noqa: SLF001 The only way, once it is cached
    for name, features in group.items():
        (folder / f"kernel_{name}.o").write_bytes(_object(bitcode, result.fndesc.llvm_func_name, name, features))


if __name__ == "__main__":
    _compile(*_GROUPS[int(sys.argv[1])], *map(Path, sys.argv[2:]))
