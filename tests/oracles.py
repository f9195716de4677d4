"""EMT's properties by the textbook routes: energies alone, ASE's builders, and no symmetry."""

import itertools

import numpy as np
from ase import units
from ase.build import bulk, make_supercell
from ase.calculators.emt import EMT
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation


def cu3au(a):
    atoms = bulk("Cu", a=a, cubic=True)
    atoms.symbols[0] = "Au"
    return atoms


def energy(atoms, relax=False):
    atoms = atoms.copy()
    atoms.calc = EMT()
    if relax:
        BFGS(atoms, logfile=None).run(fmax=1e-3)
    return atoms.get_potential_energy()


def relaxed_energy(atoms):
    """With the cell relaxed too."""
    atoms = atoms.copy()
    atoms.calc = EMT()
    BFGS(FrechetCellFilter(atoms), logfile=None).run(fmax=1e-4)
    return atoms.get_potential_energy()


def lattice(build, *guess):
    return minimize(lambda x: energy(build(*x)), guess, method="Nelder-Mead", options={"xatol": 1e-5}).x


def elastic(atoms, step=0.004):
    def strained(voigt):
        a, b, c, d, e, f = voigt * step
        image = atoms.copy()
        image.set_cell(atoms.cell @ (np.eye(3) + np.array([[2 * a, f, e], [f, 2 * b, d], [e, d, 2 * c]]) / 2), True)
        return energy(image, relax=True)

    tensor, unit = np.zeros((6, 6)), np.eye(6)
    for i, j in itertools.combinations_with_replacement(range(6), 2):
        corners = [s * t * strained(s * unit[i] + t * unit[j]) for s in (1, -1) for t in (1, -1)]
        tensor[i, j] = tensor[j, i] = sum(corners) / (4 * step**2 * atoms.get_volume() * units.GPa)
    return tensor


def vacancy(supercell, site):
    rest = supercell[np.arange(len(supercell)) != site]
    return energy(rest, relax=True) - energy(supercell) * len(rest) / len(supercell)


def surface(slab, crystal):
    excess = energy(slab, relax=True) - len(slab) * energy(crystal) / len(crystal)
    return excess / (2 * slab.cell.area(2)) * units.m**2 / units.J


def disguised(atoms, seed):
    """The same crystal, unrelaxed, in a skewed supercell with other axes and its atoms in another order."""

    random = np.random.default_rng(seed)
    image = make_supercell(atoms, [[1, 1, 0], [0, 2, 0], [1, 0, 1]])
    image.set_cell(1.02 * image.cell.array @ Rotation.random(rng=random).as_matrix(), scale_atoms=True)
    image.translate(random.normal(size=3))
    return image[random.permutation(len(image))]
