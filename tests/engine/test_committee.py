from pathlib import Path

import numpy as np
import pytest
from ase.calculators.fd import calculate_numerical_forces
from ase.cluster import Icosahedron
from support import alloy, alloys, feature_images, train

import atomnn
from atomnn.geometry import verlet


@pytest.fixture(scope="module")
def members(images):
    """The second has the longest cutoff."""
    return [train(images, epochs=5, seed=k, cutoff=c, dtype="float64") for k, c in enumerate([5, 5.4, 4.6])]


def test_it_gives_the_mean_and_each_members_energy(members, tmp_path):
    members[0].save(tmp_path / "first")
    atoms, alone = alloy(60), list(map(atomnn.Calculator, members))
    atoms.calc = atomnn.Calculator([tmp_path / "first", *members[1:]])
    for seed in range(3):
        atoms.rattle(0.02, seed=seed)
        for name in ("energy", "free_energy", "energies", "forces", "stress", "stresses", "force_uncertainty"):
            expected = np.mean([member.get_property(name, atoms) for member in alone], 0)
            np.testing.assert_allclose(atoms.calc.get_property(name, atoms), expected, atol=1e-9, err_msg=name)
        each = atoms.calc.get_property("committee_energies", atoms)
        np.testing.assert_allclose(each, [member.predict(atoms).energies[0] for member in members], atol=1e-9)
    assert np.ptp(each) > 1e-4
    np.testing.assert_allclose(atoms.get_forces(), calculate_numerical_forces(atoms, 1e-5), atol=1e-6)
    assert alone[0].get_property("committee_energies", atoms).tolist() == [alone[0].get_potential_energy(atoms)]


def test_it_searches_for_neighbours_once(members, monkeypatch):
    searches, search = [], verlet.search
    monkeypatch.setattr(verlet, "search", lambda *args: searches.append(args) or search(*args))
    atomnn.Calculator(members).get_forces(alloy(0))
    assert len(searches) == 1


def test_the_guard_of_any_member_speaks(members, images):
    knows_more = train([*images, *alloys(6, rattle=0.3)], validation=0)
    with pytest.raises(atomnn.ExtrapolationWarning, match="outside what the model knows"):
        atomnn.Calculator([knows_more, members[0]], on_extrapolation="stop").get_forces(alloy(5, rattle=0.3))
    with pytest.warns(atomnn.ExtrapolationWarning, match="fewer or more distant neighbours"):
        atomnn.Calculator(members).get_forces(Icosahedron("Cu", 2))


def test_members_that_do_not_match_are_refused(members):
    for models, message in (
        ([members[0], train(alloys(4, metals=["Cu"]))], "member 0 knows Cu, Ag, Au and member 1 Cu$"),
        ([members[0], train(*feature_images(4))], "precomputed features"),
        ([members[0], Path("absent")], "no such model"),
        ([members[0], 3], "expected a model file"),
        ([], "expected a model file"),
    ):
        with pytest.raises(atomnn.InputError, match=message):
            atomnn.Calculator(models)


def test_members_on_other_zeros_of_energy_get_a_warning(members):
    moved = members[1].to()
    moved.network.intercept_Cu.data -= 2
    with pytest.warns(atomnn.ExtrapolationWarning, match="different zeros of energy"):
        atomnn.Calculator([members[0], moved]).get_forces(alloy(0))
