"""Models whose networks are told the charge and the multiplicity."""

import numpy as np
import pytest
from ase import Atoms
from ions import apart, shaken, water_and_its_ions, xtb
from support import train

import atomnn
from atomnn.errors import InputError


@pytest.fixture(scope="module", params=[False, True], ids=["local", "electrostatics"])
def methylene(request):
    states = {"multiplicity": 1}, {"multiplicity": 3}, {"charge": 1}
    images = [atoms for state in states for atoms in shaken("CH2_s1A1d", 25, **state)]
    return train(images, epochs=150, batch_size=10, electrostatics=request.param)


def energy(potential, atoms, **state):
    atoms = Atoms(
        atoms.numbers, atoms.positions, info=state, calculator=atomnn.Calculator(potential, on_extrapolation="ignore")
    )
    return atoms.get_potential_energy()


def test_each_state_has_its_own_energy(methylene):
    (atoms,), energies = shaken("CH2_s1A1d", 1, 0.02, start=100), []
    assert methylene.model.architecture.inputs == ["charge", "multiplicity"]
    for state in ({"charge": 0, "multiplicity": 1}, {"multiplicity": 3}, {"charge": 1}):
        energies.append(xtb(atoms, **state).get_potential_energy())
        assert energy(methylene, atoms, **state) == pytest.approx(energies[-1], abs=0.05)
    assert np.diff(np.sort(energies)).min() > 0.5


def test_no_state_an_unknown_one_and_another_size_are_refused(methylene):
    (atoms,) = shaken("CH2_s1A1d", 1)
    pair = atoms + atoms
    pair.positions[3:] += 30
    for structure, state, text in (
        (atoms, {}, "say which is meant"),
        (pair, {}, "say which is meant"),
        (atoms, {"charge": -1}, "only with"),
        (pair, {"multiplicity": 3}, "structures of 3 atoms"),
        (pair, {"charge": 1}, "structures of 3 atoms"),
    ):
        with pytest.raises(InputError, match=text):
            energy(methylene, structure, **state)
    singlet = {"charge": 0, "multiplicity": 1}
    assert energy(methylene, pair, **singlet) == pytest.approx(2 * energy(methylene, atoms, **singlet), abs=1e-3)


def test_ions_whose_composition_tells_their_charge_keep_it_in_one_frame():
    potential, (water, anion, cation) = water_and_its_ions()
    assert not potential.model.architecture.inputs
    assert potential.predict(Atoms("OH", anion.positions)).charges[0].sum() == pytest.approx(-1)
    for other, charge in ((water, 0), (anion, -1), (cation, 1)):
        pair = apart(cation, other)
        for pair.info in ({}, {"charge": 1 + charge}):
            charges = potential.predict(pair).charges[0]
            assert (charges[:4].sum(), charges[4:].sum()) == pytest.approx((1, charge), abs=1e-6)
        pair.info = {"charge": charge}
        with pytest.raises(InputError, match=f"give these atoms a charge of {1 + charge}"):
            potential.predict(pair)
