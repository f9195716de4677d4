import numpy as np
import oracles
import pytest
from ase import Atoms, units
from ase.build import bulk, molecule
from ase.calculators.calculator import Calculator
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms
from ase.phonons import Phonons
from ase.stress import full_3x3_to_voigt_6_stress
from scipy.spatial.transform import Rotation
from vesin import ase_neighbor_list

import atomnn
from atomnn.errors import AtomnnWarning
from atomnn.observables import examine
from atomnn.observables.crystal import Crystal
from atomnn.observables.measurements import Measurements
from atomnn.observables.surfaces import slabs
from atomnn.options import Examining


class Magnet(Calculator):
    """A Morse potential whose repulsion depends on two atoms' charges and moments, and on the moments' directions."""

    implemented_properties = ("energy", "forces", "stress")

    def __init__(self, field=(0, 0, 0)):
        super().__init__()
        self.field = field

    def calculate(self, atoms, *_):
        super().calculate(atoms)
        i, j, vectors = ase_neighbor_list("ijD", atoms, 4.2)
        r = np.linalg.norm(vectors, axis=1)
        along, moments, charges = (
            vectors / r[:, None],
            atoms.get_initial_magnetic_moments(),
            atoms.get_initial_charges(),
        )
        strength = 1 + 0.1 * charges[i] * charges[j]
        if moments.ndim == 1:  # Up and down differ, as they would in a field.
            strength += 0.1 * moments[i] * moments[j] + 0.03 * (moments[i] + moments[j])
            moments = np.tile(self.field, (len(atoms), 1))
        first, second = (moments[i] * along).sum(1), (moments[j] * along).sum(1)
        strength += 0.1 * first * second
        turning = 0.1 * (
            moments[i] * second[:, None] + moments[j] * first[:, None] - 2 * (first * second)[:, None] * along
        )
        decay, fade = np.exp(-1.5 * (r - 2.7)), (1 - (r / 4.2) ** 8) ** 3 / 4
        morse = strength * decay**2 - 2 * decay
        slope = (3 * decay - 3 * strength * decay**2) * fade - 24 * morse * fade * r**7 / (4.2**8 - r**8)
        gradient = slope[:, None] * along + (fade * decay**2 / r)[:, None] * turning
        forces = np.zeros((len(atoms), 3))
        np.add.at(forces, i, 2 * gradient)
        stress = full_3x3_to_voigt_6_stress(vectors.T @ gradient) / atoms.get_volume()
        self.results = {"energy": (morse * fade).sum(), "forces": forces, "stress": stress}


def ordered(repeat=1, **arrays):
    atoms = bulk("Cu", a=3.7, cubic=True) * (1, 1, repeat)
    return Atoms(atoms, **arrays)


ORDERS = {
    "layers": ordered(magmoms=[1, -1, -1, 1]),
    "three up and one down": ordered(2, magmoms=[1, -1, -1, 1, 1, 1, 1, 1]),
    "charges": ordered(charges=[1, -1, -1, 1]),
    "along an edge": ordered(magmoms=[[1, 0, 0]] * 4),
    "weak, along a diagonal": ordered(magmoms=[[0.1, 0.1, 0.1]] * 4),
    "canted": ordered(magmoms=[[0.6, 0, 0.8], [-0.6, 0, 0.8], [-0.6, 0, 0.8], [0.6, 0, 0.8]]),
}


def labels(atoms):
    return Atoms(atoms, calculator=Magnet())


def turned(atoms):
    image, rotation = atoms.copy(), Rotation.random(rng=0).as_matrix()
    image.set_cell(atoms.cell.array @ rotation, scale_atoms=True)
    if image.get_initial_magnetic_moments().ndim == 2:
        image.arrays["initial_magmoms"] = image.arrays["initial_magmoms"] @ rotation
    return image


@pytest.mark.parametrize("name", ORDERS)
def test_a_relaxed_magnet_has_no_force_left_and_the_elastic_tensor_of_its_order(name, monkeypatch):
    found, measured = examine(Magnet(), turned(ORDERS[name]), None, Examining(only=["elastic"], progress=False))
    relaxed = labels(measured.measurements["cell"].structures[0])
    assert np.abs(relaxed.get_forces()).max() < 1e-3
    assert np.abs(relaxed.get_stress()).max() < 0.03 * units.GPa
    monkeypatch.setattr(oracles, "EMT", Magnet)
    assert found["energy"] == pytest.approx(oracles.relaxed_energy(ORDERS[name]) / len(ORDERS[name]), abs=1e-5)
    assert found["elastic"] == pytest.approx(oracles.elastic(relaxed), rel=0.005, abs=0.4)


@pytest.mark.parametrize("name", ["layers", "charges", "along an edge", "canted"])
def test_the_phonons_of_a_magnet_are_those_of_its_whole_hessian(name, tmp_path):
    found, measured = examine(Magnet(), ORDERS[name], None, Examining(only=["phonons"], supercell=100, progress=False))
    primitive = measured.measurements["cell"].structures[0]
    phonons = Phonons(primitive, Magnet(), (5, 5, 5), name=tmp_path / "forces", use_mean_minimum_images=True)
    phonons.run()
    phonons.read()
    special = primitive.cell.bandpath(npoints=0).special_points
    points = {name: own for name, own in found["phonons"]["points"].items() if name != "Γ"}
    expected = phonons.band_structure(np.array([special[name] for name in points])) * units._e / units._hplanck / 1e12
    assert np.array(list(points.values())) == pytest.approx(expected, rel=0.002)


def test_sites_that_differ_only_by_the_direction_of_the_moments_get_a_vacancy_each(monkeypatch):
    atoms = Atoms("Cu4", scaled_positions=ordered().get_scaled_positions(), cell=[3.7] * 3, pbc=True)
    atoms.set_initial_magnetic_moments([[0, 0, 0], *[[0, 0, 1]] * 3])
    assert len(set(Crystal.of(atoms).dataset.equivalent_atoms)) == 3
    found, measured = examine(Magnet(), atoms, None, Examining(only=["vacancies"], supercell=30, progress=False))
    monkeypatch.setattr(oracles, "EMT", Magnet)
    supercell = measured.measurements["cell"].structures[0] * 2
    expected = np.unique(np.round([oracles.vacancy(supercell, site) for site in range(4)], 3))
    assert sorted(site["energy"] for site in found["vacancy_sites"].values()) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("plane", [(1, 0, 0), (0, 1, 1), (1, -1, 1)])
def test_moments_turn_with_the_standard_cell_and_with_a_slab(plane):
    atoms = ORDERS["canted"]
    crystal, energy = Crystal.of(turned(atoms)), labels(atoms).get_potential_energy() / len(atoms)
    thin, thick = (next(slabs(crystal, plane, thickness)) for thickness in (12, 20))
    gain = labels(thick).get_potential_energy() - labels(thin).get_potential_energy()
    assert gain / (len(thick) - len(thin)) == pytest.approx(energy, abs=1e-7)


def test_a_calculator_with_less_symmetry_than_the_structure_leaves_no_hidden_stress():
    found, measured = examine(Magnet(field=[0, 0, 1]), ordered(), None, Examining(only=["cell"], progress=False))
    assert found["space_group"] == "I4/mmm (139)"
    relaxed = Atoms(measured.measurements["cell"].structures[0], calculator=Magnet(field=[0, 0, 1]))
    assert np.abs(relaxed.get_stress()).max() < 0.03 * units.GPa


def test_a_crystal_that_is_not_relaxed_in_its_standard_cell_is_refused():
    """The field distorts the cell, and the standard setting then turns that away from the field."""
    with pytest.warns(AtomnnWarning, match="cell could not be found"):
        found = atomnn.properties(Magnet(field=[0.3, 0.5, 0.8]), ordered(), only="cell", progress=False)
    assert found["energy"] is None


def test_constraints_hide_no_force():
    atoms = molecule("H2O")
    atoms.set_constraint(FixAtoms([0, 1]))
    (relaxed,) = (
        Measurements(EMT(), atoms, Examining(only=["geometry"]), lambda _: None).measurements["geometry"].structures
    )
    assert np.abs(EMT().get_forces(relaxed)).max() < 1e-3
