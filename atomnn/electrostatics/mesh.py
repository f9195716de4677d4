"""The potential of `sums` for many atoms, by smooth particle-mesh Ewald: Essmann et al., JCP 103, 8577 (1995)."""

import math

import numpy as np
import scipy.fft
from ase.stress import full_3x3_to_voigt_6_stress

from atomnn.electrostatics.sums import REACH, Potential, add_wave_virial, influence, wave_vector
from atomnn.jit.launch import allocating_kernel, inlined, kernel

_ORDER = 6  # Of the B-splines
_AT_NODES = np.array([66, 2 * 26, 2 * 1]) / 120  # Their values at the centre, and twice those 1 and 2 points from it
SPACING = 0.3  # Over g. It leaves errors of at most 1e-4 of the forces.


def shape_for(g: float, box: np.ndarray) -> tuple[int, ...]:
    """The points along each vector of a box."""
    counts = np.ceil(np.linalg.norm(box, axis=1) * g / SPACING)
    return tuple(scipy.fft.next_fast_len(max(int(count), _ORDER), real=True) for count in counts)


@inlined
def _splines(scale: np.ndarray, position: np.ndarray, shape: tuple[int, ...], out: tuple[np.ndarray, ...]) -> None:
    """For each axis: the [3, order] points that an atom reaches, their weights, and the weights' derivatives."""
    points, weights, slopes = out
    for axis in range(3):
        u = scale[axis, 0] * position[0] + scale[axis, 1] * position[1] + scale[axis, 2] * position[2]
        below, own = math.floor(u), weights[axis]
        t, first = u - below, below % shape[axis]
        own[0] = 1
        for order in range(2, _ORDER + 1):
            own[order - 1] = 0
            for n in range(order - 1, -1, -1):
                left = own[n - 1] if n else 0.0
                slopes[axis, n] = left - own[n]
                own[n] = ((t + order - 1 - n) * left + (n + 1 - t) * own[n]) * (1 / (order - 1))
        for n in range(_ORDER):
            points[axis, n] = first + n - shape[axis] * (first + n >= shape[axis])


@allocating_kernel
def _spread(scale: np.ndarray, positions: np.ndarray, charges: np.ndarray, mesh: np.ndarray) -> None:
    points, weights, slopes = np.empty((3, _ORDER), np.uint32), np.empty((3, _ORDER)), np.empty((3, _ORDER))
    for i in range(len(charges)):
        _splines(scale, positions[i], mesh.shape, (points, weights, slopes))
        for a in range(_ORDER):
            for b in range(_ORDER):
                row, share = mesh[points[0, a], points[1, b]], charges[i] * weights[0, a] * weights[1, b]
                for c in range(_ORDER):
                    row[points[2, c]] += share * weights[2, c]


@allocating_kernel
def _gather(scale: np.ndarray, positions: np.ndarray, mesh: np.ndarray, out: Potential) -> None:
    points, weights, slopes = np.empty((3, _ORDER), np.uint32), np.empty((3, _ORDER)), np.empty((3, _ORDER))
    for i in range(len(positions)):
        _splines(scale, positions[i], mesh.shape, (points, weights, slopes))
        value = x = y = z = 0.0
        for a in range(_ORDER):
            plane = by_y = by_z = 0.0
            for b in range(_ORDER):
                row, line, slope = mesh[points[0, a], points[1, b]], 0.0, 0.0
                for c in range(_ORDER):
                    line, slope = line + row[points[2, c]] * weights[2, c], slope + row[points[2, c]] * slopes[2, c]
                plane, by_y, by_z = (
                    plane + weights[1, b] * line,
                    by_y + slopes[1, b] * line,
                    by_z + weights[1, b] * slope,
                )
            value, x = value + weights[0, a] * plane, x + slopes[0, a] * plane
            y, z = y + weights[0, a] * by_y, z + weights[0, a] * by_z
        out.values[i] += value
        for axis in range(3):
            out.gradients[i, axis] += x * scale[0, axis] + y * scale[1, axis] + z * scale[2, axis]


@kernel
def _solve(
    numbers: tuple[float, float, float],
    waves: np.ndarray,
    corrections: tuple[np.ndarray, ...],
    amplitudes: np.ndarray,
    virial: np.ndarray,
) -> None:
    """From the waves of the charge to those of the potential, in place."""
    (g, volume, radius), (n_a, n_b, n_c) = numbers, (len(corrections[0]), len(corrections[1]), len(corrections[2]))
    for a in range(n_a):
        for b in range(n_b):
            for c in range(amplitudes.shape[2]):
                k, factor = wave_vector(waves, a - n_a * (2 * a > n_a), b - n_b * (2 * b > n_b), c), 0.0
                # A wave at the mesh's edge has no sign, and so no single length in an oblique cell.
                if 0 < k[3] < (REACH * g) ** 2 and 2 * a != n_a and 2 * b != n_b and 2 * c != n_c:
                    factor = influence(g, k[3], volume) * corrections[0][a] * corrections[1][b] * corrections[2][c]
                    if radius:
                        factor *= 1 - math.cos(radius * math.sqrt(k[3]))
                    else:
                        square = amplitudes[a, b, c].real ** 2 + amplitudes[a, b, c].imag ** 2
                        add_wave_virial(g, k, factor * square * (1 if c else 0.5), virial)
                elif k[3] == 0:
                    factor = 2 * math.pi * radius * radius / volume
                amplitudes[a, b, c] *= factor


def add_mesh(
    g: float,
    box: np.ndarray,
    shape: tuple[int, ...],
    radius: float,
    atoms: tuple[np.ndarray, np.ndarray],
    out: Potential,
    threads: int,
) -> None:
    """For the positions and the charges of one frame. With a `radius`, charges that are further apart do not interact.

    That keeps a cluster from its periodic images, and its virial then follows from the forces.
    """
    (positions, charges), inverse, mesh = atoms, np.ascontiguousarray(np.linalg.inv(box).T), np.zeros(shape)
    scale = inverse * np.array(shape)[:, None]
    _spread(scale, positions, charges, mesh)
    amplitudes = scipy.fft.rfftn(mesh, workers=threads)
    del mesh
    corrections = tuple((np.cos(np.outer(2 * np.pi * np.arange(n) / n, range(3))) @ _AT_NODES) ** -2 for n in shape)
    _solve((g, abs(np.linalg.det(box)), radius), 2 * np.pi * inverse, corrections, amplitudes, out.virials[0])
    _gather(
        scale, positions, scipy.fft.irfftn(amplitudes, shape, norm="forward", overwrite_x=True, workers=threads), out
    )
    if radius:
        moments = np.einsum("i,ia,ib->ab", charges, positions - positions.mean(0), out.gradients)
        out.virials[0] = full_3x3_to_voigt_6_stress(moments)
