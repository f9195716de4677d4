"""The properties that a final model is compared with its teacher on, and the swaps of an alloy."""

import itertools
import warnings

import numpy as np
import oracles
import pytest
from ase import Atoms, units
from ase.build import bulk
from ase.calculators.calculator import Calculator
from ase.calculators.emt import EMT
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS
from support import emt

import atomnn
from atomnn.learning import ordering, verdict
from atomnn.learning.checking import Checks
from atomnn.learning.systems import systems_of
from atomnn.observables.probe import Probe
from atomnn.options import Learning
from atomnn.teachers import single_point

GOOD = {"all": {"force": 0.01, "size": 1.0, "frames": 8}}


class Pairs(Calculator):
    """Each pair of golds that are neighbours costs 30 meV."""

    implemented_properties = ("energy",)

    def calculate(self, atoms, *args):
        super().calculate(atoms, *args)
        self.results = {"energy": 0.03 * np.sum(np.diff(np.sort(atoms.positions[atoms.numbers == 79, 0])) < 1.5)}


def value_of(measurement):
    (value,) = measurement.values([single_point(EMT(), atoms) for atoms in measurement.structures])["alloy"].values()
    return value


def test_swaps_sample_boltzmanns_distribution():
    atoms, random, energies = (
        Atoms("Au2Cu3", np.outer(range(5), [1, 0, 0]), calculator=Pairs()),
        np.random.default_rng(0),
        [],
    )
    for _ in range(1200):
        ordering.swap(atoms, 300, 2, random)
        energies.append(atoms.get_potential_energy())
    levels = np.array([0.03 * (j - i == 1) for i, j in itertools.combinations(range(5), 2)])
    assert np.mean(energies) == pytest.approx(np.average(levels, weights=np.exp(-levels / (units.kB * 300))), abs=1e-3)


def test_the_energy_of_mixing_is_that_of_the_relaxed_alloy_less_its_ends():
    ends = [bulk(symbol, cubic=True).repeat((2, 1, 1)) for symbol in ("Cu", "Au")]
    measurement = ordering.mixing("mixing", Probe(EMT()), *ends, np.random.default_rng(0))
    alloy, energies = measurement.structures[0].copy(), []
    for atoms in (alloy, bulk("Cu"), bulk("Au")):
        atoms.calc = EMT()
        BFGS(FrechetCellFilter(atoms), logfile=None).run(1e-3)
        energies.append(1e3 * atoms.get_potential_energy() / len(atoms))
    assert alloy.get_chemical_formula() == "Au4Cu4"
    assert value_of(measurement) == pytest.approx(energies[0] - (energies[1] + energies[2]) / 2, abs=0.3)


def test_layers_have_the_same_sites_with_each_element_apart():
    atoms = bulk("Cu", a=3.8, cubic=True).repeat((1, 1, 4))
    atoms.symbols = np.random.default_rng(0).permutation(["Cu", "Au"] * 8)
    _, layered = ordering.against_layers(atoms).structures
    assert sorted(map(tuple, layered.positions)) == sorted(map(tuple, atoms.positions))
    assert layered.positions[layered.numbers == 29, 2].max() < layered.positions[layered.numbers == 79, 2].min()


@pytest.mark.parametrize(
    ("key", "name", "own", "theirs"),
    [("migration", "Li", 0.60, 0.23), ("alloy", "ordering", 14.4, 10.6), ("vacancy_sites", "Ni", 1.32, 1.19)],
)
def test_a_property_that_is_off_does_not_pass(key, name, own, theirs):
    def found(value):
        return {"formula": "X", "problems": {}, key: {name: {"energy": value} if "sites" in key else value}}

    assert name in next(verdict.concerns(GOOD, [], [(found(own), found(theirs))]))
    assert not list(verdict.concerns(GOOD, [], [(found(1.01 * theirs), found(theirs))]))
    assert not list(verdict.compared([(found(own), None)]))


@pytest.mark.slow
def test_an_ordered_alloy_gets_every_vacancy_right_and_says_what_was_checked(tmp_path):
    atoms = oracles.cu3au(3.84)
    atoms.symbols = ["Ni" if symbol == "Au" else "Pt" for symbol in atoms.symbols]
    potential = atomnn.learn(atoms, "emt", labels=120, output=tmp_path / "run", threads=1)
    (compared,) = potential.record["training"]["compared"]
    assert all(word in compared for word in ("vacancy", "migration", "ordering", "mixing"))
    found = atomnn.properties(potential, atoms, only="vacancies", reference="emt", progress=False)
    assert found["vacancies"] == pytest.approx(found["reference"]["vacancies"], abs=0.05)

    # The teacher's barrier from two labels is that of its own band.
    options = Learning.checked({"explore": "crystal,vacancies"})
    with warnings.catch_warnings(action="ignore"):
        checks = Checks(potential, systems_of([atoms], options), options, 0)
    (theirs,) = checks.teachers_values(list(map(emt, checks.wanted(8, to_teach=True))))
    band = atomnn.properties(potential, atoms, only="migration", supercell=32, reference="emt", progress=False)
    assert theirs["migration"] == pytest.approx(band["reference"]["migration"], abs=0.01)
