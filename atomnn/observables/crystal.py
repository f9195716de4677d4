"""A crystal in its standard setting: its symmetry, its relaxed cell, and supercells of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from ase import Atoms
from ase.build import make_supercell
from ase.cell import Cell
from ase.geometry import minkowski_reduce
from ase.units import GPa

from atomnn.inspection.topology import widths
from atomnn.observables.probe import Failure, Measurement, Probe
from atomnn.observables.symmetry import EXACT, SYMPREC, in_cartesian_axes, standardised, symmetry, symmetry_constraint
from atomnn.teachers import Labels

_FMAX = 2e-4
_MOST_RESIDUAL = 10 * _FMAX  # With no symmetry imposed, which leaves room for a calculator's noise
_MOST_RELAXATIONS = 4


@dataclass(frozen=True)
class Crystal:
    """Both cells have the same Cartesian axes: a along x, and b in the xy plane, or c along z if it is monoclinic."""

    primitive: Atoms
    conventional: Atoms

    @classmethod
    def of(cls, atoms: Atoms, symprec: float = SYMPREC) -> Self:
        conventional = standardised(atoms, False, symprec)
        return cls(standardised(conventional, True, EXACT), conventional)

    @classmethod
    def relaxed(cls, probe: Probe, atoms: Atoms) -> Self:
        """Symmetry is kept as far as the forces have it, and more of it is taken up if the atoms find it."""
        crystal = cls.of(atoms)
        for _ in range(_MOST_RELAXATIONS):
            start = crystal.primitive.copy()
            start.set_constraint(symmetry_constraint(start))
            relaxed = probe.relaxed(start, _FMAX, cell=True)
            if probe.residual(relaxed) > _MOST_RESIDUAL:
                relaxed = probe.relaxed(relaxed, _FMAX, cell=True)
            before, crystal = crystal, cls.of(relaxed)
            if (before.dataset.number, len(before.primitive)) == (crystal.dataset.number, len(crystal.primitive)):
                break
        else:
            raise Failure("the symmetry kept changing while the cell relaxed")
        # Making it symmetric may have wiped out a small distortion that the forces want.
        for symprec in (SYMPREC, SYMPREC / 10, SYMPREC / 100, EXACT):
            crystal = cls.of(relaxed, symprec)
            if (residual := probe.residual(crystal.primitive)) <= _MOST_RESIDUAL:
                return crystal
        raise Failure(
            f"{residual:.2g} eV/Å is left on the relaxed crystal in its standard cell, so the calculator depends on "
            "the cell's size or axes, or on the order of the atoms, as with an applied field or too few k-points"
        )

    @cached_property
    def dataset(self) -> Any:
        """Of the primitive cell."""
        return symmetry(self.primitive, EXACT)

    @cached_property
    def rotations(self) -> np.ndarray:
        """[operations, 3, 3] the point group, in Cartesian axes."""
        return in_cartesian_axes(self.primitive, np.unique(self.dataset.rotations, axis=0))

    @property
    def is_compound(self) -> bool:
        """Ions of one element with different charges make one too."""
        return len(set(self.primitive.numbers)) > 1 or bool(np.ptp(self.primitive.get_initial_charges()))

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
        atoms = make_supercell(self.primitive, self.supercell_matrix(least_atoms))
        atoms.info = dict(self.primitive.info)
        return atoms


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
            "residual_force": np.linalg.norm(labels[0].forces, axis=1).max(),
            "residual_stress": None if stress is None else np.abs(stress).max() / GPa,
        }

    return Measurement([crystal.primitive], values)
