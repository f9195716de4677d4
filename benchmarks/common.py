"""What the benchmarks share: the reference data, timing, and a silicon crystal."""

import os
import resource
import statistics
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from ase import units
from ase.build import bulk
from ase.md.langevin import Langevin
from ase.md.verlet import VelocityVerlet


def size(full, tiny):
    """With ATOMNN_TINY=1, the scripts only show that they run. Their figures then mean nothing."""
    return tiny if os.environ.get("ATOMNN_TINY") else full


def installed(*peers):
    """Whether all these peers are there. It names one that is not."""
    absent = [name for name in peers if not find_spec(name)]
    if absent:
        print(f"Skipping {' and '.join(absent)}, which `make benchmarks` installs")
    return not absent


def data(name, part):
    """The path of a reference set. docs/benchmarks.md says how to build the folder."""
    if "ATOMNN_DATA" not in os.environ:
        sys.exit("Set ATOMNN_DATA to the folder of reference data; see docs/benchmarks.md.")
    return Path(os.environ["ATOMNN_DATA"]) / name / f"{part}.xyz.gz"


def median_seconds(rounds, **functions):
    """Time functions in turn, so that a busy moment slows them alike. Each gets one untimed call first."""
    times = {name: [] for name in functions}
    for _ in range(size(rounds, 1) + 1):
        for name, function in functions.items():
            start = time.perf_counter()
            function()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values[1:]) for name, values in times.items()}


def peak_gib():
    """The most resident memory that this process has had, on Linux or macOS."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (30 if sys.platform == "darwin" else 20)


def six_networks():
    """Six networks of 384-192-192-96-48-1, and random features of 200 images of 50 atoms."""
    import torch

    import atomnn

    torch.manual_seed(0)
    random, elements = np.random.default_rng(0), ["C", "H", "N", "O", "P", "S"]
    images = {key: [(str(random.choice(elements)), torch.randn(384)) for _ in range(50)] for key in range(size(200, 2))}
    return atomnn.EnergyNetwork(elements, n_features=384, hidden=(192, 192, 96, 48), activation="relu"), images


def silicon(repeat, seed=0):
    """8 · repeat³ atoms of rattled diamond, with 28 neighbours each within 5 Å. A tiny run has only copper's data."""
    atoms = size(bulk("Si", a=5.46, cubic=True).repeat(repeat), bulk("Cu", a=3.6, cubic=True).repeat(2))
    atoms.rattle(0.08, seed=seed)
    return atoms


def heat(atoms, kelvin):
    """200 steps of 1 fs, with new velocities every 20."""
    dynamics, random = VelocityVerlet(atoms, units.fs), np.random.default_rng(0)
    for _ in range(size(10, 1)):
        spreads = np.sqrt(atoms.get_masses() * units.kB * kelvin)
        atoms.set_momenta(random.normal(size=(len(atoms), 3)) * spreads[:, None])
        dynamics.run(20)


def langevin(atoms, kelvin, femtoseconds, seed):
    """Thermal velocities, and a thermostat with a time of 100 fs."""
    random, spreads = np.random.default_rng(seed), np.sqrt(atoms.get_masses() * units.kB * kelvin)
    atoms.set_momenta(random.normal(size=(len(atoms), 3)) * spreads[:, None])
    step, friction = femtoseconds * units.fs, 0.01 / units.fs
    return Langevin(atoms, step, temperature_K=kelvin, friction=friction, fixcm=False, rng=random)


def hot_trajectory(atoms, calculator, steps, kelvin=1000):
    """[steps, atoms, 3] positions 1 fs apart, after heating."""
    atoms = atoms.copy()
    atoms.calc = calculator
    heat(atoms, kelvin)
    dynamics, path = VelocityVerlet(atoms, units.fs), []
    for _ in range(steps):
        dynamics.step()
        path.append(atoms.get_positions())
    return np.array(path)


def replay(atoms, calculator, path):
    """Ask for the forces and the energy at each of some positions. Returns the last forces."""
    atoms = atoms.copy()
    atoms.calc = calculator
    for positions in path:
        atoms.positions = positions
        forces = atoms.get_forces()
        atoms.get_potential_energy()
    return forces
