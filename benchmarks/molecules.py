"""Where overhead rules: one 27-atom molecule against TorchANI, and `predict` against a loop over the calculator.

Usage: molecules.py 3BPA_MODEL ETHANOL_MODEL. One thread.
"""

import os
import sys

os.environ["OMP_NUM_THREADS"] = "1"

import ase.io
from common import data, hot_trajectory, median_seconds, replay, size
from torchani.arch import simple_ani

import atomnn

STEPS = size(200, 2)

atoms, calculator = ase.io.read(data("3bpa", "test"), 0), atomnn.Calculator(sys.argv[1], threads=1)
path = hot_trajectory(atoms, calculator, STEPS, kelvin=600)
# One network for each element, of ANI-1x's sizes. Random weights take as long as trained ones.
ani = simple_ani(("H", "C", "N", "O"), "wb97x-631gd", container_ctor="like_1x", repulsion=False).requires_grad_(False)
peer = ani.ase()
times = median_seconds(5, ours=lambda: replay(atoms, calculator, path), ani=lambda: replay(atoms, peer, path))
ours, theirs = (1e6 * seconds / STEPS for seconds in times.values())
print(f"{len(atoms)} atoms: atomnn {ours:.0f} µs a step, TorchANI {theirs:.0f} µs, ratio {theirs / ours:.1f}")

images = [atoms.copy() for atoms in ase.io.read(data("ethanol", "test"), ":") * size(10, 1)]
potential = atomnn.load(sys.argv[2])
calculator = atomnn.Calculator(potential, threads=1)


def loop():
    for atoms in images:
        atoms.calc = calculator
        atoms.get_forces()
        atoms.get_potential_energy()


batched, looped = median_seconds(3, predict=lambda: potential.predict(images), loop=loop).values()
print(f"{len(images)} molecules: predict {batched:.2f} s, a loop {looped:.2f} s, ratio {looped / batched:.1f}")
