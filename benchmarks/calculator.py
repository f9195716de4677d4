"""Calculator steps along a hot MD trajectory against calorine's CPUNEP, one thread each.

Usage: calculator.py MODEL NEP_FILE [FILE KELVIN]. The system is 4,096 silicon atoms at 1,000 K, or about as many in
copies of the first frame of FILE.

Both calculators replay the same trajectory, so the times hold their neighbour lists but no integrator.
"""

import os
import sys

os.environ["OMP_NUM_THREADS"] = "1"

import time

import ase.io
import numpy as np
from common import hot_trajectory, installed, replay, silicon, size

import atomnn

ROUNDS, STEPS, PEER_STEPS = size((5, 100, 4), (2, 2, 1))

model, nep_file, *file = sys.argv[1:]
atoms = ase.io.read(file[0], 0) if file else silicon(8)
atoms *= round((size(4096, 32) / len(atoms)) ** (1 / 3))
calculators = {"atomnn": atomnn.Calculator(model, threads=1)}
if installed("calorine"):
    from calorine.calculators import CPUNEP

    calculators["CPUNEP"] = CPUNEP(nep_file)
path = hot_trajectory(atoms, calculators["atomnn"], ROUNDS * STEPS, float(file[1]) if file else 1000)
ours, *peers = (replay(atoms, calculator, path[:1]) for calculator in calculators.values())
print(f"{len(atoms)} atoms; forces of {np.std(ours):.2f} eV/Å")
for theirs in peers:
    print(f"CPUNEP's differ from them by {np.std(ours - theirs):.2f}")

# CPUNEP keeps nothing between steps, so a few of its steps in each round tell its time.
times = {name: [] for name in calculators}
asking = []
for part in np.split(path, ROUNDS):
    for name, calculator in calculators.items():
        steps = part if name == "atomnn" else part[:PEER_STEPS]
        start = time.perf_counter()
        replay(atoms, calculator, steps)
        times[name].append((time.perf_counter() - start) / len(steps) / len(atoms))
    start = time.perf_counter()
    for _ in part:
        calculators["atomnn"].calculate(None, ["force_uncertainty"], [])
    asking.append((time.perf_counter() - start) / len(part) / len(atoms))
for name, values in times.items():
    print(f"{name:7}{1e6 * np.median(values):7.2f} µs per atom and step")
if peers:
    print(f"ratio  {np.median(np.divide(times['CPUNEP'], times['atomnn'])):7.1f}")
print(f"Asking for force_uncertainty adds {np.median(np.divide(asking, times['atomnn'])):.1%} to a step")
