"""Jobs as users would write them, each with its structures and a cheap teacher. `jobs.py` runs them."""

import numpy as np
from ase import Atoms, units
from ase.build import add_adsorbate, bulk, fcc111, molecule
from ase.calculators.calculator import Calculator
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms
from ase.mep import NEB, interpolate
from ase.optimize import BFGS, FIRE
from common import langevin, size
from scipy.special import erfc
from vesin import NeighborList


def xtb():
    from tblite.ase import TBLite

    return TBLite(verbosity=0, cache_api=False)


class PointCharges(Calculator):
    """Li₃OCl or MgO as formal charges, by Ewald's sum with a uniform background, and Buckingham's pairs out to 8 Å."""

    implemented_properties = ("energy", "forces", "stress")
    CHARGES = {3: 1, 8: -2, 12: 2, 17: -1}  # noqa: RUF012
    PAIRS = {  # noqa: RUF012
        (3, 8): (292.3, 0.3472, 0),
        (3, 17): (421, 0.3364, 0),
        (3, 3): (360.5269, 0.1609, 0),
        (8, 8): (22764.3, 0.149, 13.185),
        (8, 17): (8286.91, 0.259, 62.2),
        (17, 17): (1227.2, 0.3214, 14.53),
    }
    MAGNESIA = {(8, 12): (821.6, 0.3242, 0), (8, 8): (22764, 0.149, 27.88)}  # noqa: RUF012

    def calculate(self, atoms, *args):
        super().calculate(atoms, *args)
        table, alpha, coulomb = np.tile([0.0, 1, 0], (18, 18, 1)), 0.42, units.Hartree * units.Bohr
        for (a, b), row in (self.MAGNESIA if 12 in atoms.numbers else self.PAIRS).items():
            table[a, b] = table[b, a] = row
        q, volume = np.array([self.CHARGES[z] for z in atoms.numbers]), atoms.get_volume()
        i, j, r, vectors = NeighborList(cutoff=8.0, full_list=True).compute(
            atoms.positions, atoms.cell[:], True, "ijdD"
        )
        (a, rho, c), qq = table[atoms.numbers[i], atoms.numbers[j]].T, coulomb * q[i] * q[j]
        pairs = qq * erfc(alpha * r) / r + a * np.exp(-r / rho) - c * (r**-6 - 8.0**-6)
        slopes = -qq * (erfc(alpha * r) / r + 2 * alpha / np.pi**0.5 * np.exp(-((alpha * r) ** 2))) / r
        slopes += -a / rho * np.exp(-r / rho) + 6 * c / r**7
        forces = np.zeros((len(atoms), 3))
        np.add.at(forces, i, (slopes / r)[:, None] * vectors)
        most = (6.5 * alpha * atoms.cell.lengths() / (2 * np.pi)).astype(int)
        k = (np.indices(2 * most + 1).reshape(3, -1).T - most) @ (2 * np.pi * atoms.cell.reciprocal())
        k = k[len(k) // 2 + 1 :]
        k = k[(k**2).sum(1) < (6.5 * alpha) ** 2]
        weights = 4 * np.pi * coulomb / volume * np.exp(-(k**2).sum(1) / (4 * alpha**2)) / (k**2).sum(1)
        waves = q[:, None] * np.exp(1j * atoms.positions @ k.T)
        forces += 2 * (weights * (waves * waves.sum(0).conj()).imag) @ k
        own, background = coulomb * alpha / np.pi**0.5 * q @ q, coulomb * np.pi * q.sum() ** 2 / (2 * volume * alpha**2)
        by_wave = weights * np.abs(waves.sum(0)) ** 2
        virial = (slopes / r * vectors.T) @ vectors / 2 + (background - by_wave.sum()) * np.eye(3)
        virial += (2 * by_wave * (1 / (k**2).sum(1) + 1 / (4 * alpha**2)) * k.T) @ k
        self.results = {"energy": pairs.sum() / 2 + by_wave.sum() - own - background, "forces": forces}
        self.results["stress"] = virial.flat[[0, 4, 8, 5, 2, 1]] / volume


def relaxed(atoms, calculator, fmax=0.01):
    atoms = atoms.copy()
    atoms.calc = calculator()
    BFGS(atoms, logfile=None).run(fmax, size(500, 3))
    return atoms


def path(start, end, middle=None):
    """Two relaxations and a climbing band of five images, which first lie on lines through `middle`."""

    def barrier(calculator):
        first, last = relaxed(start, calculator), relaxed(end, calculator)
        images = [first, *(first.copy() for _ in range(5)), last]
        interpolate(images)
        for k, image in enumerate(images[1:-1], 1):
            if middle is not None:
                image.positions += (1 - abs(k - 3) / 3) * (middle - (first.positions + last.positions) / 2)
            image.calc = calculator()
        band = NEB(images, 1.0, True, method="improvedtangent", remove_rotation_and_translation=not start.pbc.any())
        FIRE(band, logfile=None).run(0.03, size(500, 3))
        return max(image.get_potential_energy() for image in images) - first.get_potential_energy()

    return barrier


def platinum(adsorbate=None, site="fcc", height=1.9):
    slab = fcc111("Pt", (3, 3, 3), vacuum=7, periodic=True)
    slab.constraints = FixAtoms(range(9))
    if adsorbate:
        add_adsorbate(slab, adsorbate, height, site)
    return slab


def hop():
    start, end = platinum("Ni"), platinum("Ni", "hcp")
    end.positions[-1, :2] = start.positions[-1, :2] + start.cell[:2, :2].sum(0) / 9
    return path(start, end), EMT


def malonaldehyde():
    half = [[1.29, 1.03, 0], [1.22, -0.25, 0], [2.17, -0.8, 0]]
    positions = [*half, *(np.array(half) * [-1, 1, 1]), [0, -0.95, 0], [0, -2.03, 0], [0.35, 1.35, 0]]
    start = Atoms("OCHOCHCHH", positions)
    end = start.copy()
    end.positions[-1, 0] *= -1
    return path(start, end), xtb


def vacancy():
    scaled = [[0, 0, 0], [0.5, 0.5, 0.5], [0.5, 0.5, 0], [0.5, 0, 0.5], [0, 0.5, 0.5]]
    crystal = Atoms("ClOLi3", scaled_positions=scaled, cell=[3.92] * 3, pbc=True).repeat(3)
    start = crystal[np.arange(len(crystal)) != 2]
    end = start.copy()
    end.positions[2] = crystal.positions[2]
    return path(start, end), PointCharges


def isomer():
    start = Atoms("HCN", [[-1.65, 0.05, 0], [-0.58, 0, 0], [0.58, 0, 0]])
    end = Atoms("HCN", [[1.58, 0.05, 0], [-0.58, 0, 0], [0.58, 0, 0]])
    return path(start, end, np.array([[-0.2, 1.15, 0], [-0.6, 0, 0], [0.6, 0, 0]])), xtb


def substitution():
    ring = [[0.33, 1.03 * np.cos(angle), 1.03 * np.sin(angle)] for angle in 2 * np.pi / 3 * np.arange(3)]
    start = Atoms("CCl2H3", [[0, 0, 0], [-1.83, 0, 0], [3.0, 0, 0], *ring], info={"charge": -1})
    start.set_initial_charges([0, 0, -1, 0, 0, 0])
    end = start.copy()
    end.positions = start.positions[[0, 2, 1, 3, 4, 5]] * [-1, 1, 1]
    end.positions[3:] = start.positions[3:] * [-1, 1, 1]
    return path(start, end), xtb


def ordering():
    def energy(calculator):
        """In eV/atom: a random alloy, less its mean after swaps at 300 K."""
        random, atoms = np.random.default_rng(0), bulk("Cu", a=3.83, cubic=True).repeat(3)
        atoms.symbols, atoms.calc = random.permutation(["Ni", "Cu", "Pd", "Au"] * 27), calculator()
        energies = [atoms.get_potential_energy()]
        for _ in range(size(2000, 120)):
            pair = random.choice(len(atoms), 2, replace=False)
            atoms.numbers[pair] = atoms.numbers[pair[::-1]]
            trial = atoms.get_potential_energy()
            if trial - energies[-1] > -units.kB * 300 * np.log(random.random()):
                atoms.numbers[pair], trial = atoms.numbers[pair[::-1]], energies[-1]
            energies.append(trial)
        return (energies[0] - np.mean(energies[-len(energies) // 4 :])) / len(atoms)

    return energy, EMT


def diffusion():
    def diffusivity(calculator):
        """In Å²/ps, of molten copper at 2,000 K, from displacements over 1 ps."""
        atoms = bulk("Cu", a=3.95, cubic=True).repeat(2)
        atoms.calc = calculator()
        dynamics, places = langevin(atoms, 2000, 5, 0), []
        for _ in range(size(12, 4)):
            dynamics.run(size(200, 5))
            places.append(atoms.positions - atoms.positions.mean(0))
        return (np.diff(places[2:], axis=0) ** 2).mean() / 2

    return diffusivity, EMT


def adsorption():
    def energy(calculator):
        parts = platinum("O", height=1.3), platinum(), molecule("O2")
        both, slab, gas = (relaxed(atoms, calculator).get_potential_energy() for atoms in parts)
        return both - slab - gas / 2

    return energy, EMT


JOBS = hop, malonaldehyde, vacancy, isomer, substitution, ordering, diffusion, adsorption
