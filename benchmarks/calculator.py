"""Calculator steps on 4,096 silicon atoms against calorine's CPUNEP, one thread each.

Usage: calculator.py MODEL NEP_FILE. The atoms move before every step, and each step includes its neighbour list.
"""

import os
import sys

os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
from calorine.calculators import CPUNEP
from common import median_seconds, silicon

import atomnn


def stepper(calculator):
    atoms, random = silicon(8), np.random.default_rng(0)
    atoms.calc = calculator

    def step():
        atoms.positions += random.normal(0, 0.002, atoms.positions.shape)
        return atoms.get_forces(), atoms.get_potential_energy()

    return step


model, nep_file = sys.argv[1:]
ours, peer = stepper(atomnn.Calculator(model, threads=1)), stepper(CPUNEP(nep_file))
print(f"The two models' forces differ by {1e3 * np.std(ours()[0] - peer()[0]):.0f} meV/Å")
seconds = median_seconds(20, atomnn=ours, CPUNEP=peer)
for name, value in seconds.items():
    print(f"{name:7}{1e6 * value / 4096:7.2f} µs per atom")
print(f"ratio  {seconds['CPUNEP'] / seconds['atomnn']:7.1f}")
