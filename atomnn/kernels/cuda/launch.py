"""Running the Triton kernels of `density`."""

from typing import Any

import numpy as np
import torch
import triton
from torch import Tensor

from atomnn.geometry.environments import Environments
from atomnn.kernels.cuda import density
from atomnn.kernels.shapes import Basis, constant, legendre_recurrence

_TILE = 1024  # Entries of the density that a program holds: eight for each thread


def sizes(basis: Basis) -> dict[str, Any]:
    """The kernels' compile-time arguments. Triton's tensors have sides that are powers of two."""
    harmonics, radial = triton.next_power_of_2(basis.n_harmonics), triton.next_power_of_2(basis.n_radial)
    sublists = max(1, _TILE // (harmonics * radial))
    padded = {"SUBLISTS": sublists, "LM": harmonics, "K": radial}
    return {"DEGREE": basis.degree, "N_RADIAL": basis.n_radial, **padded}


@constant
def _table(basis: Basis, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The `table` of the kernels."""
    recurrence = legendre_recurrence(basis.degree)
    table = np.zeros((3 + 2 * basis.degree, triton.next_power_of_2(basis.n_harmonics)))
    table[0] = 1 / basis.cutoff  # Triton would round a number to float32.
    for l in range(basis.degree + 1):
        for m in range(-l, l + 1):
            column = [m, recurrence[abs(m), abs(m), 0], *recurrence[abs(m) + 1 : l + 1, abs(m)].flat]
            table[1 : 1 + len(column), l * l + l + m] = column
    return torch.from_numpy(table).to(device, dtype)


def _launch(kernel: Any, atoms: Environments, basis: Basis, *tensors: Tensor) -> Tensor:
    """The last tensor is the kernel's output."""
    vectors, n_sublists, constants = atoms.vectors, len(atoms.pair_counts), sizes(basis)
    inputs = vectors, atoms.pair_offsets, _table(basis, vectors.dtype, vectors.device), *tensors
    if n_sublists:
        with torch.accelerator.device_index(vectors.device.index):
            grid = (triton.cdiv(n_sublists, constants["SUBLISTS"]),)
            kernel[grid](n_sublists, *(tensor.detach().contiguous() for tensor in inputs), **constants)
    return tensors[-1]


def _empty_density(atoms: Environments, basis: Basis) -> Tensor:
    return atoms.vectors.new_empty(len(atoms.pair_counts), basis.n_harmonics * basis.n_radial)


def expand(atoms: Environments, basis: Basis) -> Tensor:
    """As `reference.expand`."""
    return _launch(density.expand, atoms, basis, _empty_density(atoms, basis))


def expand_vjp(atoms: Environments, basis: Basis, cotangent: Tensor) -> Tensor:
    """As `reference.expand_vjp`."""
    return _launch(density.expand_vjp, atoms, basis, cotangent, atoms.vectors.new_empty(atoms.vectors.shape))


def expand_jvp(atoms: Environments, basis: Basis, tangent: Tensor) -> Tensor:
    """As `reference.expand_jvp`."""
    return _launch(density.expand_jvp, atoms, basis, tangent, _empty_density(atoms, basis))
