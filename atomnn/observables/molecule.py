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


def frequencies(atoms: Atoms) -> Measurement:
    """In cm⁻¹, without translations and rotations. Imaginary ones are negative."""
    structures = [atoms.copy() for _ in range(6 * len(atoms))]
    for k, image in enumerate(structures):
        image.positions[k // 6, k // 2 % 3] += _DISPLACEMENT * (-1) ** k
    roots, arms = np.sqrt(atoms.get_masses()).repeat(3), atoms.positions - atoms.get_center_of_mass()
    rigid = [*(np.tile(axis, len(atoms)) for axis in np.eye(3)), *(np.cross(axis, arms).ravel() for axis in np.eye(3))]
    inner = null_space(np.array(rigid) * roots, _LINEAR)

    def values(labels: Sequence[Labels]) -> dict[str, Any]:
        forces = np.array([own.forces.ravel() for own in labels])
        hessian = (forces[1::2] - forces[::2]) / (2 * _DISPLACEMENT) / np.outer(roots, roots)
        squares = np.linalg.eigvalsh(inner.T @ (hessian + hessian.T) @ inner / 2)
        return {"frequencies": np.sign(squares) * np.sqrt(np.abs(squares)) * _WAVENUMBER}

    return Measurement(structures, values)
