"""Scalar loops that go between pairs and atoms."""

import numpy as np

from atomnn.jit.launch import kernel


@kernel
def add_forces(
    offsets: np.ndarray,
    image: np.ndarray,
    first: int,
    steps: np.ndarray,
    vectors: np.ndarray,
    gradients: np.ndarray,
    forces: np.ndarray,
    virials: np.ndarray,
) -> None:
    """As `reference.add_forces`. `offsets` gives each atom's pairs."""
    for atom in range(len(image)):
        i = first + atom
        fx = fy = fz = xx = yy = zz = yz = xz = xy = 0.0
        for pair in range(offsets[atom], offsets[atom + 1]):
            gx, gy, gz = np.float64(gradients[pair, 0]), np.float64(gradients[pair, 1]), np.float64(gradients[pair, 2])
            x, y, z = vectors[pair, 0], vectors[pair, 1], vectors[pair, 2]
            fx, fy, fz = fx + gx, fy + gy, fz + gz
            xx, yy, zz = xx + gx * x, yy + gy * y, zz + gz * z
            yz, xz, xy = yz + (gy * z + gz * y), xz + (gx * z + gz * x), xy + (gx * y + gy * x)
            for axis in range(3):
                forces[i + steps[pair], axis] -= gradients[pair, axis]
        for axis, force in enumerate((fx, fy, fz)):
            forces[i, axis] += force
        for component, virial in enumerate((xx, yy, zz, yz / 2, xz / 2, xy / 2)):
            virials[image[atom], component] += virial


@kernel
def pair_tangents(
    offsets: np.ndarray,
    image: np.ndarray,
    first: int,
    steps: np.ndarray,
    vectors: np.ndarray,
    force_weights: np.ndarray,
    virial_weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """As `reference.pair_tangents`."""
    for atom in range(len(image)):
        i, strain = first + atom, virial_weights[image[atom]]
        xx, yy, zz, yz, xz, xy = strain[0], strain[1], strain[2], strain[3] / 2, strain[4] / 2, strain[5] / 2
        for pair in range(offsets[atom], offsets[atom + 1]):
            j = i + steps[pair]
            x, y, z = vectors[pair, 0], vectors[pair, 1], vectors[pair, 2]
            out[pair, 0] = force_weights[i, 0] - force_weights[j, 0] + xx * x + xy * y + xz * z
            out[pair, 1] = force_weights[i, 1] - force_weights[j, 1] + xy * x + yy * y + yz * z
            out[pair, 2] = force_weights[i, 2] - force_weights[j, 2] + xz * x + yz * y + zz * z
