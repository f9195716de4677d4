"""The drift of the total energy in NVE: 512 silicon atoms at 1,000 K, 20 ps in steps of 1 fs. Usage: drift.py MODEL"""

import sys

import numpy as np
from ase import units
from ase.md.verlet import VelocityVerlet
from common import heat, silicon, size

import atomnn

atoms = silicon(4)
atoms.calc = atomnn.Calculator(sys.argv[1], threads=1)
heat(atoms, 1000)
dynamics, rows = VelocityVerlet(atoms, units.fs), []
for _ in range(size(1000, 3)):
    dynamics.run(20)
    rows.append((1e3 * atoms.get_total_energy() / len(atoms), atoms.get_temperature()))
energies, kelvins = np.transpose(rows)
drift = np.polyfit(0.02 * np.arange(len(rows)), energies, 1)[0]
print(f"At {kelvins.mean():.0f} K: drift {drift:.1e} meV/atom/ps, and fluctuations of {energies.std():.1e} meV/atom")
