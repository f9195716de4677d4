"""The vector registers of the processor that kernels are compiled for. No other module asks what that processor is."""

from typing import NamedTuple

from numba.core.registry import cpu_target


class Registers(NamedTuple):
    """How many float32 fit in one vector register, and how many such registers there are."""

    width: int
    number: int


def registers_of(triple: str, features: str) -> Registers:
    """From LLVM's name for a target, and its list of features such as "+avx2,-avx512f"."""
    present = set(features.split(","))
    if "+avx512f" in present:
        return Registers(16, 32)
    if present & {"+avx", "+avx2"}:
        return Registers(8, 16)
    # Every 64-bit ARM has NEON, and every x86-64 has SSE2, whether or not the list says so.
    return Registers(4, 32 if "+neon" in present or triple.startswith(("aarch64", "arm64")) else 16)


# The triple, the processor's name and its features. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES override the last two.
TARGET: tuple[str, str, str] = cpu_target.target_context.codegen().magic_tuple()
# A tile has `WIDTH` atoms in either precision, so a float64 value takes two registers.
WIDTH, N_REGISTERS = registers_of(TARGET[0], TARGET[2])
