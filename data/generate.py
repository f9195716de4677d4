"""Regenerate the trajectories in this folder: `make data`.

The molecules are labelled by GFN2-xTB, through tblite, and the alloy by ASE's EMT. Neither is DFT.
"""

from pathlib import Path

import numpy as np
from ase import Atoms, units
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.io import write
from ase.md.langevin import Langevin
from ase.optimize import BFGS
from tblite.ase import TBLite

FOLDER = Path(__file__).parent
FROM_G2 = ["H2O", "NH3", "CH4", "SH2", "PH3", "CH3OH", "H3CNH2", "CH3SH", "HCOOH", "CH3CH2OH", "CH3CONH2", "C2H6SO"]
UNPAIRED_ELECTRONS = {"H": 1, "C": 2, "N": 3, "O": 2, "P": 3, "S": 2}
LATTICE_CONSTANTS = {"Cu": 3.59, "Ag": 4.06, "Au": 4.06}


def snapshot(atoms, group):
    """A copy with its labels, and without velocities."""
    copy = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc, info={"config_type": group})
    stress = atoms.get_stress() if atoms.pbc.all() else None
    forces = atoms.get_forces()
    copy.calc = SinglePointCalculator(copy, energy=atoms.get_potential_energy(), forces=forces, stress=stress)
    return copy


def sample(atoms, group, kelvin, femtoseconds, n_frames, spacing, random):
    """Frames of Langevin dynamics, `spacing` steps apart."""
    spread = np.sqrt(units.kB * kelvin * atoms.get_masses())[:, None]
    atoms.set_momenta(spread * random.standard_normal((len(atoms), 3)))
    dynamics = Langevin(
        atoms, femtoseconds * units.fs, temperature_K=kelvin, friction=0.02 / units.fs, fixcm=False, rng=random
    )
    frames = []
    for _ in range(n_frames):
        dynamics.run(spacing)
        frames.append(snapshot(atoms, group))
    return frames


def molecules():
    """Some of ASE's G2 molecules, and two with phosphorus that are relaxed from rough geometries."""
    found = {name: molecule(name) for name in FROM_G2}
    found["CH3PH2"] = molecule("H3CNH2")
    found["CH3PH2"].symbols[found["CH3PH2"].symbols.search("N")] = "P"
    corners = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / 3**0.5
    hydrogens = 1.9 * corners[1:] + 0.85 * np.cross(corners[1:], corners[0])
    found["H3PO4"] = Atoms("PO4H3", np.vstack([[0, 0, 0], 1.55 * corners, hydrogens]))
    return found


def molecule_frames(n_frames, seed):
    random = np.random.default_rng(seed)
    frames = []
    for name, atoms in molecules().items():
        atoms.calc = TBLite(method="GFN2-xTB", verbosity=0)
        BFGS(atoms, logfile=None).run(fmax=0.05, steps=200)
        for kelvin in (400, 900):
            frames += sample(atoms, name, kelvin, 0.5, n_frames // 2, 40, random)
    return frames


def isolated_atoms():
    frames = []
    for symbol, unpaired in UNPAIRED_ELECTRONS.items():
        atom = Atoms(symbol, calculator=TBLite(method="GFN2-xTB", multiplicity=unpaired + 1, verbosity=0))
        frames.append(snapshot(atom, "IsolatedAtom"))
    return frames


def alloy_frames(n_cells, seed):
    """Strained 32-site fcc cells. Every fourth is a pure metal, and every fifth has a vacancy."""
    random = np.random.default_rng(seed)
    metals = list(LATTICE_CONSTANTS)
    frames = []
    for k in range(n_cells):
        shares = np.eye(3)[k // 4 % 3] if k % 4 == 0 else random.dirichlet(np.ones(3))
        symbols = random.choice(metals, 32, p=shares)
        atoms = bulk("Cu", a=np.mean([LATTICE_CONSTANTS[symbol] for symbol in symbols]), cubic=True) * 2
        atoms.symbols[:] = symbols
        strain = random.normal(0, 0.015, (3, 3))
        stretch = (1 + random.uniform(-0.02, 0.035)) * np.eye(3) + (strain + strain.T) / 2
        atoms.set_cell(atoms.cell @ stretch, scale_atoms=True)
        if k % 5 == 0:
            del atoms[int(random.integers(32))]
        atoms.calc = EMT()
        frames += sample(atoms, "vacancy" if k % 5 == 0 else "bulk", random.uniform(50, 1400), 5, 3, 30, random)
    return frames


if __name__ == "__main__":
    write(FOLDER / "molecules_train.traj", isolated_atoms() + molecule_frames(80, seed=0))
    write(FOLDER / "molecules_test.traj", molecule_frames(10, seed=1))
    write(FOLDER / "alloy_train.traj", alloy_frames(120, seed=2))
    write(FOLDER / "alloy_test.traj", alloy_frames(20, seed=3))
