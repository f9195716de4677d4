import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk
from ase.calculators.calculator import Calculator
from ase.geometry.rdf import get_rdf

import atomnn
from atomnn.dynamics import Dynamics
from atomnn.observables.thermal import _averages


class Jelly(Calculator):
    """Free atoms in a cell whose energy is K (V - V0)² / 2 V0, so that the volume's distribution is known."""

    implemented_properties = ("energy", "forces", "stress")

    def __init__(self, volume, modulus):
        super().__init__()
        self.volume, self.modulus = volume, modulus

    def check_state(self, atoms):
        return [] if self.atoms and (atoms.cell.array == self.atoms.cell.array).all() else ["cell"]

    def calculate(self, atoms, *_):
        super().calculate(atoms)
        strain = atoms.get_volume() / self.volume - 1
        self.results = {"energy": self.modulus * self.volume * strain**2 / 2, "forces": np.zeros((len(atoms), 3))}
        self.results["stress"] = self.modulus * strain * np.array([1, 1, 1, 0, 0, 0])


@pytest.mark.parametrize("pressure", [0, 2])
def test_the_barostat_samples_the_isobaric_ensemble(pressure):
    atoms, thermal = bulk("Cu") * 2, units.kB * 1000
    atoms.calc = Jelly(atoms.get_volume(), 30 * units.GPa)
    grid = np.linspace(0.5, 1.6, 2000) * atoms.get_volume()
    enthalpy = (
        atoms.calc.modulus * (grid - atoms.calc.volume) ** 2 / (2 * atoms.calc.volume) + pressure * units.GPa * grid
    )
    weights = np.exp(len(atoms) * np.log(grid) - (enthalpy - enthalpy.min()) / thermal)
    dynamics, volumes = Dynamics(atoms, 1000, pressure, 2.0, np.random.default_rng(0)), []
    for _ in range(8000):
        dynamics._move_cell(pressure * units.GPa)
        volumes.append(atoms.get_volume())
    assert np.mean(volumes) == pytest.approx(np.average(grid, weights=weights), rel=0.01)
    assert np.var(volumes) == pytest.approx(np.cov(grid, aweights=weights, ddof=0), rel=0.2)


def test_a_random_walk_gives_its_diffusion_constant_density_and_distribution():
    random, interval, constant = np.random.default_rng(0), 0.1, 0.5  # ps, and Å²/ps, which is 1e-4 cm²/s
    paths = random.uniform(0, 15, (200, 3)) + random.normal(0, np.sqrt(2 * constant * interval), (200, 200, 3)).cumsum(
        0
    )
    snapshots = [Atoms("Ar100Ne100", positions, cell=[15] * 3, pbc=True) for positions in paths]
    found = _averages(snapshots, interval * 1000 * units.fs)
    assert found["liquid"]
    assert found["density"] == pytest.approx(100 * (39.948 + 20.18) / 6.02214e23 / 15e-8**3, rel=1e-4)
    for symbol in ("Ar", "Ne"):
        assert found["diffusion"][symbol] == pytest.approx(constant * 1e-4, abs=3 * found["diffusion_error"][symbol])
        assert found["diffusion_error"][symbol] < 0.1 * constant * 1e-4
    expected = np.mean([get_rdf(atoms[:100], 6.0, 120, no_dists=True) for atoms in snapshots], 0)
    assert found["rdf"]["Ar–Ar"] == pytest.approx(expected)
    assert found["rdf"]["Ar–Ne"][60:].mean() == pytest.approx(1, abs=0.03)


@pytest.mark.filterwarnings("ignore::atomnn.ExtrapolationWarning")
def test_a_crystal_stays_solid_and_one_that_boils_is_reported(potential):
    options = {"only": "dynamics", "supercell": 16, "picoseconds": 1, "progress": False}
    cold, hot = (atomnn.properties(potential, bulk("Ag"), temperature=t, **options)["dynamics"] for t in (300, 30_000))
    assert (cold["stable"], cold["liquid"]) == (True, False)
    assert cold["density"] == pytest.approx(10.5, rel=0.05)
    assert not hot["stable"]
    assert "density" not in hot
    assert " after " in hot["fault"]
