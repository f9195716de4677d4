"""Cuts against whole frames, at the atoms that a model of the bulk doubts: python benchmarks/cuts.py [CASE ...]"""

import shutil
import sys
import warnings
from pathlib import Path

import ase.io
import numpy as np
from ase import units
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.cluster import Decahedron
from ase.md.verlet import VelocityVerlet
from common import size

import atomnn


def rattled(atoms, seed):
    image = atoms.copy()
    image.rattle(0.09, seed=seed)
    return image


def particle(seed):
    return [rattled(Decahedron("Cu", *size((7, 4, 1), (5, 3, 1))), 10 * seed + k) for k in range(2)]


def crack(seed):
    atoms = bulk("Cu", a=3.6, cubic=True).repeat(size((12, 12, 2), (7, 7, 2)))
    x, y = (atoms.positions[:, :2] - atoms.cell.lengths()[:2] / 2 + 0.9).T
    atoms.positions[:, 1] += np.sign(y) * 2.2 * np.sqrt((1 - (x / 12) ** 2).clip(0)) * np.exp(-np.abs(y) / 9)
    return [rattled(atoms, 10 * seed + k) for k in range(2)]


def cascade(seed):
    """The first 60 fs after an atom has got 150 eV."""
    atoms, frames = rattled(bulk("Cu", a=3.6, cubic=True).repeat(size(7, 5)), seed), []
    direction = np.array([1, 0.8, 0.1]) + np.random.default_rng(seed).normal(0, 0.1, 3)
    momenta = np.zeros((len(atoms), 3))
    momenta[0] = direction / np.linalg.norm(direction) * np.sqrt(2 * atoms.get_masses()[0] * 150)
    atoms.set_momenta(momenta)
    atoms.calc = EMT()
    for _ in range(size(12, 2)):
        VelocityVerlet(atoms, units.fs).run(5)
        frames.append(atoms.copy())
    return frames


def labelled(frames):
    for atoms in frames:
        teacher = EMT()
        results = {"energy": teacher.get_potential_energy(atoms), "forces": teacher.get_forces(atoms)}
        atoms.calc = SinglePointCalculator(atoms, **results)
    return frames


def learnt(name, *arguments, **options):
    shutil.rmtree(folder := Path("runs/cuts", name), ignore_errors=True)
    options |= {"training": size(None, {"epochs": 3}), "threads": 1, "progress": False}
    return atomnn.learn(*arguments, "emt", output=folder, **options)


warnings.simplefilter("ignore")
first = learnt("bulk", bulk("Cu"), explore="crystal", temperature=600, labels=size(16, 6))
for case in (own for own in (particle, crack, cascade) if own.__name__ in sys.argv[1:] or not sys.argv[1:]):
    frames, test, start = case(0), labelled(case(1)), "runs/cuts/bulk/model.safetensors"
    models = {"bulk": first, "cuts": learnt(case.__name__, None, init=start, from_=frames, labels=size(40, 3))}
    models["whole"] = learnt("whole", None, init=start, from_=frames, labels=size(len(frames), 1), cell_atoms=5000)
    doubts, forces = np.concatenate(first.predict(test).force_uncertainties), np.vstack([a.get_forces() for a in test])
    doubted = doubts > np.quantile(doubts, 0.995 if case is cascade else 0.9)
    errors = {name: np.vstack(own.predict(test).forces) - forces for name, own in models.items()}
    sizes = [
        len(atoms) for atoms in ase.io.read(f"runs/cuts/{case.__name__}/labels.xyz", ":") if "core_atoms" in atoms.info
    ]
    print(f"{case.__name__}: {len(frames[0])} atoms, {len(sizes)} cuts of {min(sizes)} to {max(sizes)}")
    print(
        "  Force RMSE, meV/Å: "
        + ", ".join(f"{name} {1e3 * np.sqrt(np.mean(own[doubted] ** 2)):.0f}" for name, own in errors.items()),
        flush=True,
    )
