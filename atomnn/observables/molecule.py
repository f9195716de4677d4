"""A molecule's relaxed geometry and harmonic frequencies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ase import Atoms, units
from scipy.linalg import null_space

from atomnn.inspection.topology import contacts
from atomnn.observables.probe import Measurement
from atomnn.teachers import Labels

FMAX = 1e-3
_DISPLACEMENT = 0.005  # Å
_WAVENUMBER = units._hbar * units.m / np.sqrt(units._e * units._amu) / units.invcm  # noqa: SLF001
_LINEAR = 1e-3  # A rotation that moves the atoms so much less than the others do is none.


def geometry(atoms: Atoms) -> Measurement:
    """The energy of an atom, the positions, and the mean length of each kind of bond."""
    lengths: dict[str, list[float]] = {}
    for pair, vector in zip(*contacts(atoms), strict=True):
        lengths.setdefault("–".join(sorted(atoms.symbols[pair])), []).append(float(np.linalg.norm(vector)))

    def values(labels: Sequence[Labels]) -> dict[str, Any]:
        return {
            "energy": labels[0].energy / len(atoms),
            "bonds": {name: np.mean(lengths[name]) for name in sorted(lengths)},
            "symbols": list(atoms.symbols),
            "positions": atoms.positions,
            "residual_force": np.linalg.norm(labels[0].forces, axis=1).max(),
        }

    return Measurement([atoms], values)


class Vibrations:
    """A relaxed molecule, with the `structures` in which each atom is moved both ways along each axis."""

    def __init__(self, atoms: Atoms) -> None:
        self.atoms, self.structures = atoms, [atoms.copy() for _ in range(6 * len(atoms))]
        for k, image in enumerate(self.structures):
            image.positions[k // 6, k // 2 % 3] += _DISPLACEMENT * (-1) ** k

    @staticmethod
    def derivatives(values: np.ndarray) -> np.ndarray:
        """[3 atoms, ...] from a value for each of the structures."""
        return (values[::2] - values[1::2]) / (2 * _DISPLACEMENT)

    def modes(self, labels: Sequence[Labels]) -> tuple[np.ndarray, np.ndarray]:
        """As `normal_modes`, without translations and rotations."""
        atoms, axes = self.atoms, np.eye(3)
        roots, arms = np.sqrt(atoms.get_masses()).repeat(3), atoms.positions - atoms.get_center_of_mass()
        rigid = [*(np.tile(axis, len(atoms)) for axis in axes), *(np.cross(axis, arms).ravel() for axis in axes)]
        hessian = -self.derivatives(np.array([own.forces.ravel() for own in labels]))
        return normal_modes(hessian / np.outer(roots, roots), null_space(np.array(rigid) * roots, _LINEAR), roots)


def normal_modes(matrix: np.ndarray, basis: np.ndarray, roots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of a dynamical matrix, within the columns of `basis`. `roots` are those of the [3 atoms] masses.

    Gives rising frequencies in cm⁻¹, of which imaginary ones are negative, and [modes, atoms, 3] moves in 1/√amu.
    """
    squares, vectors = np.linalg.eigh(basis.T @ (matrix + matrix.T) @ basis / 2)
    moves = ((basis @ vectors).T / roots).reshape(len(squares), len(roots) // 3, 3)
    return np.sign(squares) * np.sqrt(np.abs(squares)) * _WAVENUMBER, moves


def frequencies(vibrations: Vibrations) -> Measurement:
    """In cm⁻¹."""
    return Measurement(vibrations.structures, lambda labels: {"frequencies": vibrations.modes(labels)[0]})
