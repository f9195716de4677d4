"""The EMT alloy in data/: errors on compositions that training never saw, and its metals' properties against EMT's."""

from pathlib import Path

import numpy as np
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.optimize import BFGS
from ase.units import GPa
from common import size
from scipy.optimize import brentq

import atomnn

DATA = Path(__file__).parent.parent / "data"


def properties(symbol, calculator):
    """The lattice constant in Å, C11, C12 and C44 in GPa, and the relaxed vacancy's energy in eV, in 108 sites."""

    def stress(a, strain=((0,) * 3,) * 3):
        atoms = bulk(symbol, a=a)
        atoms.set_cell(atoms.cell @ (np.eye(3) + strain), scale_atoms=True)
        return calculator.get_stress(atoms)

    guess = bulk(symbol, cubic=True).cell[0, 0]
    a = brentq(lambda a: stress(a)[0], 0.97 * guess, 1.03 * guess, xtol=1e-5)
    strain = 0.005 * np.array([[1, 0, 0], [0, 0, 0.5], [0, 0.5, 0]])
    slopes = (stress(a, strain) - stress(a, -strain)) / 0.01 / GPa

    atoms = bulk(symbol, a=a, cubic=True) * 3
    per_atom = calculator.get_potential_energy(atoms) / len(atoms)
    del atoms[0]
    atoms.calc = calculator
    BFGS(atoms, logfile=None).run(fmax=0.005, steps=200)
    return np.array([a, slopes[0], slopes[1:3].mean(), slopes[3], atoms.get_potential_energy() - len(atoms) * per_atom])


def is_held_out(atoms):
    """The middle of the composition triangle, where each metal has at least a fifth of the sites."""
    return min(atoms.symbols.count(symbol) for symbol in ("Cu", "Ag", "Au")) >= len(atoms) / 5


if __name__ == "__main__":
    images = atomnn.read(DATA / "alloy_train.traj")
    held = [atoms for atoms in images + atomnn.read(DATA / "alloy_test.traj") if is_held_out(atoms)]
    kept = [atoms for atoms in images if not is_held_out(atoms)]
    potential = atomnn.train(kept, epochs=size(None, 5), threads=1, progress=False)
    print(f"Compositions held out: {atomnn.evaluate(potential, held)}")
    print("           a, Å     C11     C12     C44   vacancy, eV")
    for symbol in size(("Cu", "Ag", "Au"), ["Cu"]):
        for name, calculator in (("EMT", EMT()), ("model", atomnn.Calculator(potential, dtype="float64"))):
            a, c11, c12, c44, vacancy = properties(symbol, calculator)
            print(f"{symbol} {name:6}{a:7.4f}{c11:8.1f}{c12:8.1f}{c44:8.1f}{vacancy:8.3f}")
