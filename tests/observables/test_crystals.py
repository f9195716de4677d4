import json

import numpy as np
import oracles
import pytest
from ase import Atoms, units
from ase.build import bulk, fcc100, fcc110, fcc111, hcp0001, surface
from ase.calculators.emt import EMT
from ase.constraints import FixedPlane
from ase.phonons import Phonons
from oracles import cu3au, disguised

import atomnn
from atomnn.observables import examine
from atomnn.observables.crystal import Crystal
from atomnn.observables.measurements import Measurements
from atomnn.observables.surfaces import distinct_planes, slabs
from atomnn.options import Examining


def found_by(calculator, atoms, only, **options):
    return atomnn.properties(calculator, atoms, only=only, progress=False, **{"supercell": 30} | options)


def fcc(a):
    return bulk("Cu", a=a, cubic=True)


def hcp(a, c):
    return bulk("Ni", "hcp", a=a, c=c)


CRYSTALS = {"fcc": (fcc, [3.6]), "hcp": (hcp, [2.5, 4.0]), "alloy": (cu3au, [3.7])}


@pytest.fixture(scope="module", params=CRYSTALS)
def crystal(request):
    build, guess = CRYSTALS[request.param]
    return build(*oracles.lattice(build, *guess))


def test_the_lattice_and_the_elastic_constants_are_the_same_from_any_cell(crystal):
    tensor = oracles.elastic(crystal)
    for atoms in (crystal, Crystal.of(crystal).primitive, disguised(crystal, 0), disguised(crystal, 1)):
        found = json.loads(json.dumps(found_by(EMT(), atoms, "eos,elastic")))
        assert list(found["lattice"].values()) == pytest.approx(crystal.cell.cellpar(), rel=2e-4)
        assert found["volume"] == pytest.approx(crystal.get_volume() / len(crystal), rel=3e-4)
        assert found["energy"] == pytest.approx(oracles.energy(crystal) / len(crystal), abs=1e-6)
        assert found["elastic"] == pytest.approx(tensor, rel=0.01, abs=0.2)
        assert found["bulk_modulus"] == pytest.approx(1 / np.linalg.inv(tensor)[:3, :3].sum(), rel=0.01)
        assert found["elastic_stable"]


def test_the_vacancy_of_each_element(crystal):
    found = found_by(EMT(), disguised(crystal, 2), "vacancies")
    supercell = crystal * ((3, 3, 2) if len(crystal) == 2 else 2)
    expected = {s: oracles.vacancy(supercell, supercell.symbols.index(s)) for s in set(crystal.symbols)}
    assert found["vacancies"] == pytest.approx(expected, rel=0.005)
    assert any("reference" in note for note in found["notes"]) == (len(expected) > 1)


def test_the_surfaces(crystal):
    found, (a, _, c) = found_by(EMT(), disguised(crystal, 3), "surfaces"), crystal.cell.lengths()
    if len(crystal) == 2:
        cut = {"001": hcp0001("Ni", (1, 1, 10), a, c, vacuum=6), "110": surface(crystal, (1, 1, 0), 12, vacuum=6)}
    elif "Au" in crystal.symbols:
        cut = {"111": surface(crystal, (1, 1, 1), 7, vacuum=6)}
        assert all("polar" in found["problems"][f"surfaces/{name}"] for name in ("100", "110"))
    else:
        cut = {name: f("Cu", (1, 1, 12), a, 6) for name, f in {"100": fcc100, "110": fcc110, "111": fcc111}.items()}
    for name, slab in cut.items():
        assert found["surfaces"][name] == pytest.approx(oracles.surface(slab, crystal), rel=0.01)


def test_the_barrier_is_the_energy_of_an_atom_held_halfway():
    supercell = fcc(*oracles.lattice(fcc, 3.6)) * 2
    start, middle, hop = supercell[1:], supercell[1:], supercell.positions[0] - supercell.positions[1]
    middle.positions[0] += hop / 2
    middle.set_constraint(FixedPlane(0, hop))
    expected = oracles.energy(middle, relax=True) - oracles.energy(start, relax=True)
    assert found_by(EMT(), bulk("Cu"), "migration")["migration"] == {"Cu": pytest.approx(expected, rel=0.005)}


def test_phonons_agree_with_ase(tmp_path):
    found = found_by(EMT(), disguised(bulk("Cu"), 0), "phonons", supercell=200)
    phonons = Phonons(
        bulk("Cu", a=found["lattice"]["a"]), EMT(), (4, 4, 4), name=tmp_path / "forces", use_mean_minimum_images=True
    )
    phonons.run()
    phonons.read()
    expected = phonons.band_structure(np.array([[0.5, 0, 0.5], [0.5, 0.5, 0.5]])) * units._e / units._hplanck / 1e12
    points, states = found["phonons"]["points"], found["phonons"]["dos"]
    assert [points["X"], points["L"]] == pytest.approx(expected, rel=0.005)
    assert np.trapezoid(states["states"], states["frequencies"]) == pytest.approx(3, rel=0.01)
    assert not found["phonons"]["imaginary"]


def test_an_unstable_crystal_is_named():
    found = found_by(EMT(), bulk("Cu", "sc", a=2.4), "elastic,phonons")
    assert found["space_group"] == "Pm-3m (221)"
    assert not found["elastic_stable"]
    assert any(mode.endswith("i THz at M") for mode in found["phonons"]["imaginary"])


LOW_SYMMETRY = {
    "rhombohedral": Atoms("CuPt", scaled_positions=[[0] * 3, [0.5] * 3], cell=[4.6] * 3 + [33.6] * 3, pbc=True),
    "layered": Atoms("CuAu", scaled_positions=[[0] * 3, [0.5] * 3], cell=[2.8, 2.8, 3.6], pbc=True),
    "triclinic": Atoms(
        "CuAgAuNi",
        scaled_positions=fcc(1).get_scaled_positions() + np.eye(4, 3) / 30,
        cell=[3.9, 3.8, 3.85, 88, 93, 91],
    ),
}


@pytest.mark.parametrize("name", LOW_SYMMETRY)
def test_the_elastic_tensor_of_a_crystal_of_low_symmetry(name):
    atoms = LOW_SYMMETRY[name].copy()
    atoms.pbc = True
    found, measured = examine(EMT(), atoms, None, Examining(only=["elastic"]))
    (relaxed,) = measured.measurements["cell"].structures
    assert found["elastic"] == pytest.approx(oracles.elastic(relaxed), rel=0.01, abs=0.4)


@pytest.mark.parametrize("seed", range(6))
def test_every_slab_is_a_stoichiometric_piece_of_its_crystal(seed):
    random = np.random.default_rng(seed)
    atoms = [bulk("GaAs", "zincblende", a=5.7), bulk("ZnO", "wurtzite", a=3.3, c=5.3), bulk("Bi")][seed % 3]
    crystal = Crystal.of(disguised(atoms, random))
    lengths = np.unique((atoms * 3).get_all_distances(mic=True).round(5))
    for plane in distinct_planes(crystal).values():
        for slab in slabs(crystal, plane, 8):
            assert slab.get_chemical_formula(empirical=True) == atoms.get_chemical_formula(empirical=True)
            distances = (slab * (2, 2, 1)).get_all_distances(mic=True)
            assert distances[distances > 0].min() == pytest.approx(1.02 * lengths[1], rel=1e-4)


def test_a_crystal_of_molecules_keeps_its_bonds(monkeypatch):
    atoms = Atoms("N2", [[0, 0, 0], [0.6, 0.6, 0.6]], cell=[3.5] * 3, pbc=True)
    monkeypatch.setattr(Measurements, "_crystal", Crystal.of(atoms))  # EMT cannot hold such a crystal together.
    found = found_by(EMT(), atoms, "vacancies,surfaces")
    assert all("break their bonds" in found["problems"][name] for name in ("vacancies", "surfaces"))


def test_a_crystal_that_collapses_around_a_vacancy_gives_no_energy_for_it():
    found = atomnn.properties(EMT(), bulk("Cu", "sc", a=2.4), only="vacancies", supercell=27, progress=False)
    assert not found.get("vacancies")
    assert "rearranged" in found["problems"]["vacancies/Cu"]


def test_a_stated_spin_goes_on_as_moments_and_a_stated_charge_is_refused():
    (atoms := bulk("Ni", cubic=True)).info["multiplicity"] = 5
    atoms.set_initial_magnetic_moments(None)
    assert atomnn.properties("emt", atoms, only="cell", progress=False)["lattice"]["a"] == pytest.approx(
        3.487, abs=2e-3
    )
    atoms.info["charge"] = 1
    with pytest.raises(atomnn.InputError, match="states a charge of 1"):
        atomnn.properties("emt", atoms, only="cell", progress=False)
