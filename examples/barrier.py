"""The barrier for a nickel atom to hop on platinum, as the teacher would give it."""

from ase.build import add_adsorbate, fcc111
from ase.calculators.emt import EMT
from ase.mep import NEB
from ase.optimize import FIRE

import atomnn


def barrier(calculator):
    images = [fcc111("Pt", (3, 3, 3), vacuum=7) for _ in range(7)]
    for k, atoms in enumerate(images):  # From one hollow site to the next
        add_adsorbate(atoms, "Ni", 1.9, (1.39 * (1 + k / 6), 0.8 * (1 + k / 6)))
        atoms.calc = calculator()  # The one change to your script
    for atoms in images[0], images[-1]:
        FIRE(atoms).run(0.01)
    FIRE(NEB(images, climb=True, method="improvedtangent")).run(0.02)
    energies = [atoms.get_potential_energy() for atoms in images]
    return max(energies) - energies[0]


potential = atomnn.learn([], EMT, job=barrier, output="runs/hop")
print(potential.record["job"])
