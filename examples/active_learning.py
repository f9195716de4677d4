"""Teach a model of a cold alloy about its melt: simulate, select, label, retrain.

The teacher is any ASE calculator. EMT stands in for DFT here.
"""

import warnings

import numpy as np
from ase import units
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.md.langevin import Langevin

import atomnn

COLD, HOT = 300, 2400  # K
ROUNDS = 3


def simulate(calculator, temperatures, steps, random):
    """A frame of Cu3Au after so many steps at each temperature in turn."""
    atoms = bulk("Cu", a=3.8, cubic=True)
    atoms.symbols[0] = "Au"
    atoms *= 2
    atoms.calc = calculator
    dynamics = Langevin(atoms, 5 * units.fs, temperature_K=COLD, friction=0.02 / units.fs, fixcm=False, rng=random)
    for kelvin in temperatures:
        dynamics.set_temperature(temperature_K=kelvin)
        dynamics.run(steps)
        yield atoms.copy()


def label(images, teacher):
    images = list(images)
    for atoms in images:
        energy, forces = teacher.get_potential_energy(atoms), teacher.get_forces(atoms)
        atoms.calc = SinglePointCalculator(atoms, energy=energy, forces=forces)
    return images


def learn(teacher, per_round, select=atomnn.select, seed=0):
    """The first model, and the model after each round."""
    random, options = np.random.default_rng(seed), {"validation": 0, "seed": seed, "progress": False}
    data = label(simulate(teacher, [COLD] * 8, 20, random), teacher)
    potential = atomnn.train(data, epochs=200, **options)
    yield potential
    for _ in range(ROUNDS):
        # Leaving what the model knows is the point here, so the guard is off.
        student = atomnn.Calculator(potential, on_extrapolation="ignore")
        trajectory = simulate(student, np.linspace(COLD, HOT, 300), 10, random)
        data += label(select(potential, trajectory, per_round), teacher)
        potential = atomnn.train(data, init=potential, epochs=250, **options)
        yield potential


def hot_frames(teacher, count):
    return label(simulate(teacher, [HOT] * (count + 5), 30, np.random.default_rng(1000)), teacher)[5:]


if __name__ == "__main__":
    warnings.simplefilter("ignore", atomnn.ExtrapolationWarning)  # The first models do not know the test frames.
    test = hot_frames(EMT(), 20)
    for done, potential in enumerate(learn(EMT(), per_round=3)):
        error = atomnn.evaluate(potential, test).force_rmse
        print(f"{3 * done} new labels: force RMSE {1e3 * error:.0f} meV/Å at {HOT} K")
    potential.save("runs/melt.safetensors")
