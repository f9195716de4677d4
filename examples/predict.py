"""Predict energies with the model that train.py saves, and compare them with the labels."""

from pathlib import Path

import atomnn

DATA = Path(__file__).parent.parent / "data"

images = atomnn.read(DATA / "alloy_test.traj")[::6]
result = atomnn.load("runs/alloy.safetensors").predict(images)
for atoms, energy in zip(images, result.energies, strict=True):
    print(f"{atoms.get_chemical_formula():14} predicted {energy:7.3f} eV, EMT {atoms.get_potential_energy():7.3f} eV")
