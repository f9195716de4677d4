"""The potential of Gaussian charges, which interact as erf(g r) / r, by direct sums. Its unit is e/Å.

Each function adds to a `Potential`. A charge's own potential, 2g/√π, is included, so the energy is never negative.
"""

import math
from typing import NamedTuple

import numpy as np

from atomnn.jit.launch import allocating_kernel, inlined, kernel, summing
from atomnn.kernels.stages.density import VOIGT

REACH = 9.0  # Of k, over g. Beyond it exp(−k²/4g²) is under 2e-9.


class Potential(NamedTuple):
    """values: [atoms] φ; gradients: [atoms, 3] ∇φ; virials: [frames, 6] ∂(½ Σ q φ)/∂strain at fixed charges"""

    values: np.ndarray
    gradients: np.ndarray
    virials: np.ndarray


@kernel
def add_pairs(
    g: float, frames: np.ndarray, bounds: np.ndarray, positions: np.ndarray, charges: np.ndarray, out: Potential
) -> None:
    """For these frames, which are not periodic. A frame's atoms lie between two `bounds`."""
    peak = 2 * g / math.sqrt(math.pi)
    for frame in frames:
        for i in range(bounds[frame], bounds[frame + 1]):
            out.values[i] += peak * charges[i]
            for j in range(bounds[frame], i):
                vector = (
                    positions[i, 0] - positions[j, 0],
                    positions[i, 1] - positions[j, 1],
                    positions[i, 2] - positions[j, 2],
                )
                square = vector[0] ** 2 + vector[1] ** 2 + vector[2] ** 2
                value, gaussian = 1 / math.sqrt(square), 0.0
                if g * g * square < 36:
                    value, gaussian = value * math.erf(g / value), peak * math.exp(-g * g * square)
                slope = (gaussian - value) / square
                out.values[i] += value * charges[j]
                out.values[j] += value * charges[i]
                for axis in range(3):
                    out.gradients[i, axis] += slope * vector[axis] * charges[j]
                    out.gradients[j, axis] -= slope * vector[axis] * charges[i]
                for component in range(6):
                    a, b = VOIGT[component]
                    out.virials[frame, component] += charges[i] * charges[j] * slope * vector[a] * vector[b]


@inlined
def wave_vector(waves: np.ndarray, a: int, b: int, c: int) -> tuple[float, float, float, float]:
    """k and k², from the reciprocal lattice vectors in the rows of `waves`."""
    x = a * waves[0, 0] + b * waves[1, 0] + c * waves[2, 0]
    y = a * waves[0, 1] + b * waves[1, 1] + c * waves[2, 1]
    z = a * waves[0, 2] + b * waves[1, 2] + c * waves[2, 2]
    return x, y, z, x * x + y * y + z * z


@inlined
def influence(g: float, square: float, volume: float) -> float:
    """The potential of a wave of unit charge."""
    return 4 * math.pi / (volume * square) * math.exp(-square / (4 * g * g))


@inlined
def add_wave_virial(g: float, k: tuple[float, float, float, float], energy: float, virial: np.ndarray) -> None:
    """A strain changes a wave's `influence`, and not its amplitude."""
    factor = 2 * energy * (1 / k[3] + 1 / (4 * g * g))
    for component in range(6):
        a, b = VOIGT[component]
        virial[component] += factor * k[a] * k[b] - energy * (a == b)


@summing
def _amplitude(left: np.ndarray, right: np.ndarray, charges: np.ndarray, out: np.ndarray) -> tuple[float, float]:
    """Multiply two [2, atoms] complex phases into `out`, and sum the charges with the product."""
    real = imaginary = 0.0
    for i in range(len(charges)):
        cosine = left[0, i] * right[0, i] - left[1, i] * right[1, i]
        sine = left[0, i] * right[1, i] + left[1, i] * right[0, i]
        out[0, i], out[1, i] = cosine, sine
        real, imaginary = real + charges[i] * cosine, imaginary + charges[i] * sine
    return real, imaginary


@summing
def _add_wave(phases: np.ndarray, real: float, imaginary: float, k: tuple[float, ...], sums: np.ndarray) -> None:
    """To [4, atoms] ∇φ and φ."""
    for i in range(phases.shape[1]):
        slope = imaginary * phases[0, i] - real * phases[1, i]
        sums[0, i] += k[0] * slope
        sums[1, i] += k[1] * slope
        sums[2, i] += k[2] * slope
        sums[3, i] += real * phases[0, i] + imaginary * phases[1, i]


@inlined
def _fill_phases(wave: np.ndarray, positions: np.ndarray, most: int, phases: np.ndarray) -> None:
    """phases[n] = exp(i n wave · r), for n from −most to most. A negative n counts from the end."""
    for i in range(len(positions)):
        angle = wave[0] * positions[i, 0] + wave[1] * positions[i, 1] + wave[2] * positions[i, 2]
        step, phase = complex(math.cos(angle), math.sin(angle)), complex(1, 0)
        for n in range(most + 1):
            phases[-n, 0, i], phases[-n, 1, i] = phase.real, -phase.imag
            phases[n, 0, i], phases[n, 1, i] = phase.real, phase.imag
            phase *= step


class Lattices(NamedTuple):
    """Of every frame, whether periodic or not.

    waves:   [frames, 3, 3] the reciprocal vectors, with their 2π
    volumes: [frames]
    chosen:  [frames, 3, 3] the reciprocal vectors by which waves are chosen. A small strain then changes no choice.
    orders:  [frames, 3] the largest index of a wave along each axis
    """

    waves: np.ndarray
    volumes: np.ndarray
    chosen: np.ndarray
    orders: np.ndarray


@allocating_kernel
def add_waves(
    g: float,
    frames: np.ndarray,
    bounds: np.ndarray,
    lattices: Lattices,
    positions: np.ndarray,
    charges: np.ndarray,
    out: Potential,
) -> None:
    """For these periodic frames: the reciprocal part of Ewald's sum, over half of the waves, and without k = 0."""
    for frame in frames:
        start, n = bounds[frame], bounds[frame + 1] - bounds[frame]
        waves, most, own = lattices.waves[frame], lattices.orders[frame], charges[start : start + n]
        phases = np.empty((3, 2 * max(most[0], most[1], most[2]) + 1, 2, n))
        products, sums = np.empty((2, 2, n)), np.zeros((4, n))
        for axis in range(3):
            _fill_phases(waves[axis], positions[start : start + n], most[axis], phases[axis])
        for a in range(most[0] + 1):
            for b in range(-most[1] if a else 0, most[1] + 1):
                _amplitude(phases[0, a], phases[1, b], own, products[0])
                for c in range(-most[2] if a or b else 1, most[2] + 1):
                    if wave_vector(lattices.chosen[frame], a, b, c)[3] < (REACH * g) ** 2:
                        k = wave_vector(waves, a, b, c)
                        real, imaginary = _amplitude(products[0], phases[2, c], own, products[1])
                        factor = 2 * influence(g, k[3], lattices.volumes[frame])
                        _add_wave(products[1], factor * real, factor * imaginary, k, sums)
                        add_wave_virial(g, k, factor * (real * real + imaginary * imaginary) / 2, out.virials[frame])
        for i in range(n):
            out.values[start + i] += sums[3, i]
            for axis in range(3):
                out.gradients[start + i, axis] += sums[axis, i]
