"""Phonons of copper from phonopy, with the model that train.py saves. It needs `pip install phonopy`."""

from ase import Atoms
from ase.build import bulk
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS
from phonopy import Phonopy
from phonopy.structure.atoms import PhonopyAtoms

import atomnn


def frequencies(calculator):
    """The three branches at X and at L, in THz."""
    atoms = bulk("Cu", a=3.6)
    atoms.calc = calculator
    BFGS(FrechetCellFilter(atoms), logfile=None).run(fmax=1e-5)
    phonons = Phonopy(
        PhonopyAtoms(symbols=list(atoms.symbols), cell=atoms.cell[:], positions=atoms.positions), [4, 4, 4]
    )
    phonons.generate_displacements(distance=0.01)
    phonons.forces = [
        calculator.get_forces(Atoms(cell.symbols, cell.positions, cell=cell.cell, pbc=True))
        for cell in phonons.supercells_with_displacements
    ]
    phonons.produce_force_constants()
    phonons.run_qpoints([[0.5, 0, 0.5], [0.5, 0.5, 0.5]])
    return phonons.qpoints.frequencies


# Small displacements give small forces, which float32 would blur.
found = frequencies(atomnn.Calculator("runs/alloy.safetensors", dtype="float64"))
print(f"X: {found[0].round(2)} THz\nL: {found[1].round(2)} THz")
