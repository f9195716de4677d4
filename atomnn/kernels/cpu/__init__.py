"""The compiled back end. Start with `passes`, the two kernels behind dynamics, training and the native library."""

from atomnn.kernels.cpu.pairs import add_forces, pair_tangents

__all__ = ["add_forces", "pair_tangents"]
