import warnings

import numpy as np
import pytest
from ase import Atoms
from support import alloy, alloys, emt, make_trainer, train, unguarded, with_results

import atomnn
from atomnn import ExtrapolationWarning
from atomnn.errors import AtomnnWarning

pytestmark = unguarded


def ordered(seed, symbols="Cu6Au2"):
    atoms = alloy(seed)
    atoms.symbols[:] = Atoms(symbols).symbols
    return emt(atoms)


@pytest.fixture(scope="module")
def one_composition():
    return train([ordered(seed) for seed in range(8)])


def test_one_composition_gives_the_minimum_norm_intercepts():
    images = [ordered(seed) for seed in range(8)]
    network, counts = make_trainer(images).model.network, np.array([6, 2])
    expected = np.mean([atoms.get_potential_energy() for atoms in images]) * counts / (counts @ counts)
    np.testing.assert_allclose([network.intercept_Cu.item(), network.intercept_Au.item()], expected)


def test_only_compositions_that_the_data_cannot_fix_get_a_warning(one_composition, tmp_path):
    one_composition.save(tmp_path / "model.safetensors")
    potential = atomnn.load(tmp_path / "model.safetensors")
    potential.predict([ordered(20), ordered(21) * (2, 1, 1)])
    nearly = ordered(22) * (4, 4, 4)
    del nearly[0]
    for atoms, formula in ((ordered(20, "Cu4Au4"), "Cu4Au4"), (nearly, "Cu383Au128")):
        with pytest.warns(ExtrapolationWarning, match=f"do not determine the energy of the composition {formula}"):
            potential.predict(atoms)


def test_the_calculator_warns_once(one_composition):
    atoms = ordered(0, "Cu4Au4")
    atoms.calc = atomnn.Calculator(one_composition)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for seed in range(3):
            atoms.rattle(seed=seed)
            atoms.get_forces()
    assert sum("arbitrary offset" in str(warning.message) for warning in caught) == 1


def test_forces_alone_fix_no_energy():
    with pytest.warns(ExtrapolationWarning, match="arbitrary offset"):
        train(alloys(5, labels=["forces"])).predict(alloy(0))


def test_elements_that_never_met_get_a_warning():
    potential = train(alloys(3, metals=["Cu"]) + alloys(3, metals=["Au"]))
    with pytest.warns(ExtrapolationWarning, match="Cu and Au are neighbours"):
        potential.predict(ordered(0))


def test_a_lone_atom_of_unknown_energy_feels_no_force_and_gets_a_warning(images):
    with pytest.warns(ExtrapolationWarning, match="not given the energy of a lone Cu"):
        result = train(images).predict(Atoms("Cu"))
    assert np.isfinite(result.energies[0])
    assert not result.forces[0].any()


def test_a_lone_atom_has_exactly_the_energy_given(images, potential):
    assert potential.predict([Atoms("Cu"), Atoms("Au", cell=[9, 9, 9], pbc=True)]).energies.tolist() == [3.51, 3.8]
    lone = [
        with_results(Atoms("Cu", cell=[12, 12, 12], pbc=True), energy=-44444.123456789),
        with_results(Atoms("H"), energy=-13.6),
        with_results(Atoms("Ag"), energy=1.0),
    ]
    with pytest.warns(AtomnnWarning, match="isolated Ag atom disagree"):
        trained = train(lone + images, isolated_energies={"Ag": 2.0})
    apart = Atoms("CuAg", [[0, 0, 0], [0, 0, 5.1]])
    energies = trained.predict([Atoms("Cu"), Atoms("H"), apart]).energies
    assert energies.tolist() == [-44444.123456789, -13.6, -44444.123456789 + 2]


def test_isolated_atoms_do_not_distort_the_fit(images):
    lone = [with_results(Atoms(symbol), energy=30.0) for symbol in ("Cu", "Ag", "Au")]
    plain, with_lone = (train(data).predict(images).energies for data in (images, lone + images))
    np.testing.assert_allclose(with_lone, plain, atol=1e-4)


def test_a_crystal_with_one_atom_is_not_an_isolated_atom(images):
    crystal = emt(Atoms("Cu", cell=[[0, 1.8, 1.8], [1.8, 0, 1.8], [1.8, 1.8, 0]], pbc=True))
    assert train([crystal, *images]).describe()["architecture"]["isolated_energies"] == {}
