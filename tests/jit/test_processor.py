import os
import subprocess
import sys

import pytest
from support import ROOT

from atomnn.jit.processor import registers_of

X86 = "x86_64-unknown-linux-gnu"


@pytest.mark.parametrize(
    ("triple", "features", "expected"),
    [
        (X86, "+avx,+avx2,+avx512f,+fma", (16, 32)),
        (X86, "+avx,+avx2,-avx512f,+avx512fp16", (8, 16)),
        (X86, "-avx,-avx2,+sse4.2", (4, 16)),
        (X86, "", (4, 16)),
        ("aarch64-unknown-linux-gnu", "+neon,+sve", (4, 32)),
        ("arm64-apple-darwin24.1.0", "", (4, 32)),
    ],
)
def test_the_width_is_that_of_the_processors_registers(triple, features, expected):
    assert registers_of(triple, features) == expected


@pytest.mark.slow
@pytest.mark.parametrize("registers", [(4, 32), (16, 32)], ids=["as on ARM", "as with AVX-512"])
def test_the_kernels_are_right_at_other_widths(registers, tmp_path):
    """LLVM fits any width to this processor's instructions. The cache does not know of the change, so it is new."""
    tests = [
        "tests/engine/test_fused.py::test_it_equals_the_torch_reference[default]",
        "tests/training/test_fused_steps.py::test_steps_equal_those_of_plain_torch[options0]",
        "tests/descriptors/test_symmetry.py::test_kernels_equal_the_reference",
        "tests/kernels/test_several_outputs.py",
    ]
    code = f"""
import sys, pytest
from atomnn.jit import processor
assert "atomnn.jit.staging" not in sys.modules
processor.WIDTH, processor.N_REGISTERS = {registers}
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", *{tests}]))
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    run = subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
