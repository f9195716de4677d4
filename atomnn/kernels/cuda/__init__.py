"""The Triton back end: kernels for the density's three operations, and the rest from `reference`."""

from atomnn.kernels.cuda.launch import expand, expand_jvp, expand_vjp
from atomnn.kernels.reference import add_forces, pair_tangents

__all__ = ["add_forces", "expand", "expand_jvp", "expand_vjp", "pair_tangents"]
