"""Relax Cu3Au and run molecular dynamics, with the model that train.py saves."""

import numpy as np
from ase import units
from ase.build import bulk
from ase.filters import FrechetCellFilter
from ase.md.langevin import Langevin
from ase.optimize import BFGS

import atomnn

atoms = bulk("Cu", a=3.8, cubic=True)
atoms.symbols[0] = "Au"
atoms.calc = calculator = atomnn.Calculator("runs/alloy.safetensors", threads=1)
BFGS(FrechetCellFilter(atoms), logfile=None).run(fmax=1e-3)
print(f"Lattice constant: {atoms.cell[0, 0]:.3f} Å")

atoms = atoms.repeat(4)
atoms.calc = calculator
random = np.random.default_rng(0)
Langevin(atoms, 5 * units.fs, temperature_K=600, friction=0.01 / units.fs, fixcm=False, rng=random).run(400)
print(f"Temperature after 2 ps: {atoms.get_temperature():.0f} K")
