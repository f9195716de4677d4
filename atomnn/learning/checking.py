"""The student's static properties beside the teacher's, which come from its labels of the student's structures."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from ase import Atoms

from atomnn.calculator import Calculator
from atomnn.inspection.topology import extended_axes
from atomnn.learning import cells
from atomnn.learning.ledger import Job
from atomnn.learning.matching import matched
from atomnn.learning.systems import System
from atomnn.observables.crystal import Crystal
from atomnn.observables.measurements import Measurements
from atomnn.observables.probe import Skipped
from atomnn.options import Examining, Learning
from atomnn.potential import Potential
from atomnn.teachers import Labels

_MOST_SYSTEMS, _LARGEST_UNIT, _LARGEST_MOLECULE = 4, 40, 100
_SAME = 1e-5  # Å. Finite differences magnify any more than that.
_MOST_PRESSURE = 1.0  # GPa. The properties are at zero, where a phase of high pressure may not exist.


class Check:
    """Of one system, by one student."""

    def __init__(self, student: Potential, system: System, options: Learning) -> None:
        self._system, self._most = system, max(options.cell_atoms, len(system.atoms))
        only = ["geometry", "frequencies"]
        if system.crystal:
            only = ["eos", "elastic", "phonons", *filter(options.explores, ("vacancies", "surfaces"))]
        calculator = Calculator(student, dtype="float64", on_extrapolation="ignore")
        atoms = system.crystal.primitive if system.crystal else system.atoms
        self.measured = Measurements(
            calculator, atoms, Examining(only=only, supercell=len(system.atoms) // 2), lambda _: None
        )

    def _enlarged(self, atoms: Atoms) -> Atoms:
        """As large as the other cells, since a teacher's k-points may have been chosen for those."""
        crystal = self._system.crystal
        if crystal and len(atoms) == len(crystal.primitive) and extended_axes(atoms).all():
            relaxed = self.measured.measurements["cell"].structures[0]
            change = np.linalg.solve(relaxed.cell.array, atoms.cell.array)
            image = cells.roundest(relaxed, self._most, Crystal.of(relaxed).conventional.cell.array)
            shifts = atoms.positions - relaxed.positions @ change
            image.set_cell(image.cell.array @ change, scale_atoms=True)
            image.positions += np.tile(shifts, (len(image) // len(atoms), 1))
            return image
        return atoms.copy() if extended_axes(atoms).all() else cells.roundest(atoms, self._most)

    def wanted(self, budget: int) -> list[Atoms]:
        """The structures of as many whole measurements as the budget allows, each once."""
        found: list[Atoms] = []
        least = 0.7 * cells.tightness(self._system.atoms)
        for _, measurement in sorted(self.measured.measurements.items(), key=lambda item: item[0] == "phonons"):
            new: list[Atoms] = []
            for atoms in map(self._enlarged, measurement.structures[: budget + 3]):
                if not any(matched(atoms, other, Labels(0, other.positions, None), _SAME) for other in found + new):
                    new.append(atoms)
            is_sound = all(len(atoms) <= self._most and cells.tightness(atoms) > least for atoms in new)
            if is_sound and len(found + new) <= budget and len(measurement.structures) <= budget + 3:
                found += new
        for atoms in found:
            atoms.info = self._system.atoms.info | {"config_type": "properties"}
        return found

    def teachers_values(self, jobs: Sequence[Job]) -> dict[str, Any]:
        def label(atoms: Atoms) -> Labels:
            large = self._enlarged(atoms)
            for job in jobs:
                if isinstance(job.answer, Labels) and (own := matched(large, job.atoms, job.answer, _SAME)):
                    return Labels(own.energy * len(atoms) / len(large), own.forces[: len(atoms)], own.stress)
            raise Skipped("the teacher has not labelled its structures")

        return self.measured.values_by(label)


def checks(student: Potential, systems: Sequence[System], options: Learning) -> Iterator[tuple[str, Check]]:
    """For the first few crystals and molecules, by their place."""
    with_crystals = options.explores("crystal") and options.pressure[0] <= _MOST_PRESSURE
    suited = [
        system
        for system in systems
        if (system.crystal and with_crystals and len(system.crystal.primitive) <= _LARGEST_UNIT)
        or (system.dimensions == 0 and len(system.atoms) <= _LARGEST_MOLECULE and not system.atoms.constraints)
    ]
    return ((str(system.place), Check(student, system, options)) for system in suited[:_MOST_SYSTEMS])
