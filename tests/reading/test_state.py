import numpy as np
import pytest
from ase.build import bulk, molecule

import atomnn
from atomnn import InputError
from atomnn.reading.state import state_of


def water(charges=None, moments=None, **info):
    atoms = molecule("H2O")
    atoms.info = info
    atoms.set_initial_charges(charges)
    atoms.set_initial_magnetic_moments(moments)
    return atoms


@pytest.mark.parametrize("charge", ["charge", "total_charge", "tot_charge", "Charge"])
@pytest.mark.parametrize("spin", ["multiplicity", "spin_multiplicity", "spin", "total_spin", "mult"])
def test_every_spelling_gives_the_same_state(charge, spin):
    assert state_of(water(**{charge: -1, spin: 2})).stated() == {"charge": -1, "multiplicity": 2}


@pytest.mark.parametrize("value", [1, 1.0, "1", "+1", np.int64(1), np.array([1.0]), np.float32(1), 1 + 1e-9])
def test_every_way_to_write_a_number(value):
    assert state_of(water(charge=value)).charge == 1


@pytest.mark.parametrize(
    "info", [{"spin": 0}, {"spin": True}, {"spin": "up"}, {"charge": np.ones(3)}, {"charge": np.nan}]
)
def test_what_is_no_state_states_nothing(info):
    assert state_of(water(**info)).stated() == {}


def test_initial_charges_state_a_molecules_charge_and_not_a_crystals():
    assert state_of(water([0.2, 0.4, 0.4])).charge == 1
    assert state_of(water([-0.8, 0.4, 0.4])).charge is None
    salt = bulk("NaCl", "rocksalt", a=5.6).repeat(2)
    salt.set_initial_charges([1, -1] * 8)
    assert state_of(salt[1:]).charge is None


@pytest.mark.parametrize(
    ("atoms", "words"),
    [
        (water(charge=1, total_charge=0), "charge=1 and total_charge=0"),
        (water(spin=1, multiplicity=3), "spin=1 and multiplicity=3"),
        (water([-0.8, 0.4, 0.4], charge=1), "initial charges add up to"),
        (water(None, [2, 0, 0], total_spin=1), "moments add up to 2, which means a multiplicity of 3"),
        (water(None, [[0, 1, 0], [0, -1, 0], [0, 0, 0]], multiplicity=3), "moments add up to 0"),
    ],
)
def test_a_contradiction_is_refused(atoms, words):
    with pytest.raises(InputError, match=f"frame 0.*{words}"):
        atomnn.read(atoms)
