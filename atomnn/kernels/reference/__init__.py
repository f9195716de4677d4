"""The back end in plain torch. It runs on any device, and defines what the compiled kernels must give."""

from atomnn.kernels.reference.density import expand, expand_jvp, expand_vjp
from atomnn.kernels.reference.pairs import add_forces, pair_tangents

__all__ = ["add_forces", "expand", "expand_jvp", "expand_vjp", "pair_tangents"]
