"""Scalar loops that go between pairs and atoms."""

from typing import Any

import numpy as np
from torch import Tensor

from atomnn.geometry.environments import Environments
from atomnn.jit.launch import expect_shapes, kernel


def add_forces(atoms: Environments, gradients: Tensor, forces: Tensor, virials: Tensor) -> None:
    """As `reference.add_forces`."""
    expect_shapes(gradients=(gradients, atoms.vectors.shape))
    add_listed_forces(*_pairs(atoms, forces, virials), _array(gradients.double()), forces.numpy(), virials.numpy())


def pair_tangents(atoms: Environments, force_weights: Tensor, virial_weights: Tensor) -> Tensor:
    """As `reference.pair_tangents`."""
    out, pairs = atoms.vectors.new_empty(atoms.vectors.shape), _pairs(atoms, force_weights, virial_weights)
    listed_pair_tangents(*pairs, _array(force_weights), _array(virial_weights), out.numpy())
    return out


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def _pairs(atoms: Environments, forces: Tensor, virials: Tensor) -> tuple[Any, ...]:
    """The forces are those of all atoms, of which these may be a chunk."""
    n_rows = max(len(forces), atoms.first + len(atoms))
    expect_shapes(forces=(forces, (n_rows, 3)), virials=(virials, (atoms.n_images, 6)))
    offsets = _array(atoms.pair_offsets)[_array(atoms.sublist_offsets)]
    return offsets, _array(atoms.image), atoms.first, _array(atoms.steps), _array(atoms.vectors)


@kernel
def add_listed_forces(
    offsets: np.ndarray,
    image: np.ndarray,
    first: int,
    steps: np.ndarray,
    vectors: np.ndarray,
    gradients: np.ndarray,
    forces: np.ndarray,
    virials: np.ndarray,
) -> None:
    """`add_forces` on arrays. `offsets` gives each atom's pairs."""
    for atom in range(len(image)):
        i = first + atom
        fx = fy = fz = xx = yy = zz = yz = xz = xy = 0.0
        for pair in range(offsets[atom], offsets[atom + 1]):
            gx, gy, gz = gradients[pair, 0], gradients[pair, 1], gradients[pair, 2]
            x, y, z = vectors[pair, 0], vectors[pair, 1], vectors[pair, 2]
            fx, fy, fz = fx + gx, fy + gy, fz + gz
            xx, yy, zz = xx + gx * x, yy + gy * y, zz + gz * z
            yz, xz, xy = yz + (gy * z + gz * y), xz + (gx * z + gz * x), xy + (gx * y + gy * x)
            j = i + steps[pair]
            forces[j, 0], forces[j, 1], forces[j, 2] = forces[j, 0] - gx, forces[j, 1] - gy, forces[j, 2] - gz
        for axis in range(3):
            forces[i, axis] += (fx, fy, fz)[axis]
        for component in range(6):
            virials[image[atom], component] += (xx, yy, zz, yz / 2, xz / 2, xy / 2)[component]


@kernel
def listed_pair_tangents(
    offsets: np.ndarray,
    image: np.ndarray,
    first: int,
    steps: np.ndarray,
    vectors: np.ndarray,
    force_weights: np.ndarray,
    virial_weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """`pair_tangents` on arrays."""
    for atom in range(len(image)):
        i, strain = first + atom, virial_weights[image[atom]]
        xx, yy, zz, yz, xz, xy = strain[0], strain[1], strain[2], strain[3] / 2, strain[4] / 2, strain[5] / 2
        for pair in range(offsets[atom], offsets[atom + 1]):
            j = i + steps[pair]
            x, y, z = vectors[pair, 0], vectors[pair, 1], vectors[pair, 2]
            out[pair, 0] = force_weights[i, 0] - force_weights[j, 0] + xx * x + xy * y + xz * z
            out[pair, 1] = force_weights[i, 1] - force_weights[j, 1] + xy * x + yy * y + yz * z
            out[pair, 2] = force_weights[i, 2] - force_weights[j, 2] + xz * x + yz * y + zz * z
