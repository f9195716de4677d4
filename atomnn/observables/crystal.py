"""A crystal in its standard setting: its symmetry, its relaxed cell, and supercells of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import spglib
from ase import Atoms
from ase.build import make_supercell
from ase.cell import Cell
from ase.constraints import FixSymmetry
from ase.geometry import minkowski_reduce
from ase.units import GPa

from atomnn.inspection.topology import widths
from atomnn.observables.probe import Failure, Measurement, Probe
from atomnn.teachers import Labels

spglib.error.OLD_ERROR_HANDLING = False  # Or it warns at every call, and returns None for an error.
SYMPREC = 0.01  # Å
_FMAX = 2e-4
_MOST_RELAXATIONS = 4


def kinds_of(atoms: Atoms) -> np.ndarray:
    """[atoms] a number that atoms share if symmetry may exchange them: same element, mass, moment and charge."""
    columns = atoms.numbers, atoms.get_masses(), atoms.get_initial_magnetic_moments(), atoms.get_initial_charges()
    return np.unique(np.column_stack(columns).round(3), axis=0, return_inverse=True)[1].ravel()


def symmetry(atoms: Atoms, symprec: float = SYMPREC) -> Any:
    """spglib's dataset."""
    return spglib.get_symmetry_dataset(_for_spglib(atoms), symprec)


def _for_spglib(atoms: Atoms) -> Any:
    return atoms.cell.array, atoms.get_scaled_positions(), kinds_of(atoms)


def _standardised(atoms: Atoms, primitive: bool, symprec: float = SYMPREC) -> Atoms:
    found: Any = spglib.standardize_cell(_for_spglib(atoms), to_primitive=primitive, symprec=symprec)
    cell, scaled, kinds = found
    image = atoms[np.unique(kinds_of(atoms), return_index=True)[1][kinds]]
    image.set_cell(cell)
    image.set_scaled_positions(scaled)
    return image


@dataclass(frozen=True)
class Crystal:
    """Both cells have the same Cartesian axes: a along x, and b in the xy plane, or c along z if it is monoclinic."""

    primitive: Atoms
    conventional: Atoms

    @classmethod
    def of(cls, atoms: Atoms) -> Self:
        conventional = _standardised(atoms, False)
        return cls(_standardised(conventional, True, 1e-5), conventional)

    @classmethod
    def relaxed(cls, probe: Probe, atoms: Atoms) -> Self:
        """Symmetry is kept, and more of it is taken up if the atoms find it."""
        crystal = cls.of(atoms)
        for _ in range(_MOST_RELAXATIONS):
            start = crystal.primitive.copy()
            start.set_constraint(FixSymmetry(start, 1e-5))
            before, crystal = crystal, cls.of(probe.relaxed(start, _FMAX, cell=True))
            if (before.dataset.number, len(before.primitive)) == (crystal.dataset.number, len(crystal.primitive)):
                return crystal
        raise Failure("the symmetry kept changing while the cell relaxed")

    @cached_property
    def dataset(self) -> Any:
        """Of the primitive cell."""
        return symmetry(self.primitive, 1e-5)

    @cached_property
    def rotations(self) -> np.ndarray:
        """[operations, 3, 3] the point group, in Cartesian axes."""
        cell = self.primitive.cell.array
        return cell.T @ np.unique(self.dataset.rotations, axis=0) @ np.linalg.inv(cell.T)

    @property
    def is_compound(self) -> bool:
        return len(set(self.primitive.numbers)) > 1

    def supercell_matrix(self, least_atoms: int) -> np.ndarray:
        """[3, 3] in primitive vectors: the smallest with so many atoms that is nearly as wide as a cube."""
        primitive, found = self.primitive.cell.array, []
        for base in (self.conventional.cell.array, minkowski_reduce(primitive)[0]):
            base = base * np.sign(np.linalg.det(base))
            repeats, size = np.ones(3, int), len(self.primitive) * abs(np.linalg.det(base) / np.linalg.det(primitive))
            while round(size) * repeats.prod() < least_atoms:
                across = repeats * widths(base)
                repeats += across < 1.001 * across.min()
            matrix = (repeats[:, None] * base @ np.linalg.inv(primitive)).round().astype(int)
            found.append((round(size) * repeats.prod(), matrix))
        # The conventional cell keeps the point group, and is what others will have used.
        return found[0][1] if found[0][0] <= 2.5 * least_atoms else min(found, key=lambda entry: entry[0])[1]

    def supercell(self, least_atoms: int) -> Atoms:
        """Atom i is an image of atom i mod n of the primitive cell."""
        return make_supercell(self.primitive, self.supercell_matrix(least_atoms))


def relaxed_cell(crystal: Crystal) -> Measurement:
    """The lattice, and the volume and energy of an atom."""

    def values(labels: Sequence[Labels]) -> dict[str, Any]:
        atoms, parameters = crystal.primitive, Cell(crystal.conventional.cell.array).cellpar()
        stress = labels[0].stress
        return {
            "space_group": f"{crystal.dataset.international} ({crystal.dataset.number})",
            "lattice": dict(zip(("a", "b", "c", "alpha", "beta", "gamma"), parameters, strict=True)),
            "volume": atoms.get_volume() / len(atoms),
            "energy": labels[0].energy / len(atoms),
            "residual_stress": None if stress is None else np.abs(stress).max() / GPa,
        }

    return Measurement([crystal.primitive], values)
