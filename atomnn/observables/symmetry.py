"""The symmetry of a structure with its masses, charges and magnetic moments, on which forces may depend.

Atoms are exchanged only if they are alike in all of these. A moment that is a vector may also be coupled to the
lattice, so a rotation must then leave every moment as it is, or reverse them all.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import spglib
from ase import Atoms
from ase.constraints import FixSymmetry
from scipy.spatial import KDTree

spglib.error.OLD_ERROR_HANDLING = False  # Or it warns at every call, and returns None for an error.
SYMPREC, EXACT = 0.01, 1e-5  # Å, for a structure as it is given, and for one that has been made symmetric
_DECIMALS = 3  # Of masses, charges and moments


def kinds_of(atoms: Atoms) -> np.ndarray:
    """[atoms] a number that atoms share if symmetry may exchange them: same element, mass, moment and charge."""
    columns = atoms.numbers, atoms.get_masses(), atoms.get_initial_magnetic_moments(), atoms.get_initial_charges()
    return np.unique(np.column_stack(columns).round(_DECIMALS), axis=0, return_inverse=True)[1].ravel()


def has_vector_moments(atoms: Atoms) -> bool:
    moments = atoms.get_initial_magnetic_moments()
    return moments.ndim == 2 and bool(moments.any())


def rotate_moments(atoms: Atoms, rotation: np.ndarray) -> None:
    """Let moments that are vectors follow a [3, 3] rotation of the structure. They are axial vectors."""
    if has_vector_moments(atoms):
        atoms.arrays["initial_magmoms"] = atoms.arrays["initial_magmoms"] @ rotation.T * np.linalg.det(rotation)


def in_cartesian_axes(atoms: Atoms, rotations: np.ndarray) -> np.ndarray:
    """[n, 3, 3] from rotations of scaled positions."""
    return atoms.cell.array.T @ rotations @ np.linalg.inv(atoms.cell.array.T)


def symmetry(atoms: Atoms, symprec: float = SYMPREC) -> Any:
    """spglib's dataset. Its operations and equivalent atoms heed the directions of moments, but its names do not."""
    dataset: Any = spglib.get_symmetry_dataset(_for_spglib(atoms), symprec)
    kept = _keeps_moments(atoms, dataset.rotations)
    if kept.all():
        return dataset
    rotations, translations, scaled = dataset.rotations[kept], dataset.translations[kept], atoms.get_scaled_positions()
    images = KDTree(scaled, boxsize=1).query(scaled @ rotations.swapaxes(1, 2) + translations[:, None])[1]
    return replace(dataset, rotations=rotations, translations=translations, equivalent_atoms=images.min(0))


def standardised(atoms: Atoms, primitive: bool, symprec: float) -> Atoms:
    """The symmetric cell in spglib's standard setting, with no constraints."""
    found: Any = spglib.standardize_cell(_for_spglib(atoms), to_primitive=primitive, symprec=symprec)
    cell, scaled, kinds = found
    free = atoms.copy()
    free.constraints = []
    image = free[np.unique(kinds_of(atoms), return_index=True)[1][kinds]]
    image.set_cell(cell)
    image.set_scaled_positions(scaled)
    if has_vector_moments(atoms):
        rotate_moments(image, symmetry(atoms, symprec).std_rotation_matrix)
    return image


def symmetry_constraint(atoms: Atoms) -> FixSymmetry:
    """ASE's tells atoms apart by their numbers alone, so it is made for a structure that has the kinds as numbers."""
    constraint = FixSymmetry(Atoms(kinds_of(atoms) + 1, atoms.positions, cell=atoms.cell, pbc=True), EXACT)
    kept = _keeps_moments(atoms, constraint.rotations)
    constraint.rotations, constraint.translations = constraint.rotations[kept], constraint.translations[kept]
    constraint.symm_map = np.array(constraint.symm_map)[kept]
    return constraint


def _for_spglib(atoms: Atoms) -> Any:
    return atoms.cell.array, atoms.get_scaled_positions(), kinds_of(atoms)


def _keeps_moments(atoms: Atoms, rotations: np.ndarray) -> np.ndarray:
    """[n] for rotations of scaled positions, each of which takes atoms to others with the same moment."""
    if not has_vector_moments(atoms):
        return np.ones(len(rotations), bool)
    moments = np.unique(atoms.get_initial_magnetic_moments(), axis=0)
    turned = moments @ in_cartesian_axes(atoms, rotations).swapaxes(1, 2)
    misfits = [np.abs(turned - sign * moments).max((1, 2)) for sign in (1, -1)]
    return np.minimum(*misfits) < 10.0**-_DECIMALS
