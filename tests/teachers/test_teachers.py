import sys

import numpy as np
import pytest
from ase.build import molecule
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms
from support import alloy

from atomnn import InputError
from atomnn.teachers import Teacher, single_point

SCRIPT = (
    "from ase.calculators.emt import EMT\nready = EMT()\nnumber = 3\ndef broken():\n    raise OSError('no licence')\n"
)


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my: code.py").write_text(SCRIPT)
    return tmp_path / "my: code.py"


def test_every_way_to_name_one(script):
    for given in ("emt", "EMT", EMT, EMT(), lambda: EMT(), f"{script}:ready", f"{script}:EMT"):
        assert single_point(Teacher.of(given).calculator(), alloy(0)).energy == EMT().get_potential_energy(alloy(0))


@pytest.mark.parametrize(
    ("name", "words"), [("absent", "defines no 'absent'"), ("number", "cannot load"), ("broken", "OSError: no licence")]
)
def test_a_script_that_gives_none(script, name, words):
    with pytest.raises(InputError, match=words):
        Teacher.of(f"{script}:{name}").calculator()


def test_the_energy_is_the_one_that_belongs_to_the_forces():
    atoms = molecule("H2")
    smeared = SinglePointCalculator(atoms, energy=-1.0, free_energy=-1.2, forces=np.zeros((2, 3)))
    assert single_point(smeared, atoms).energy == -1.2


def test_a_constraint_does_not_touch_the_forces():
    (atoms := alloy(0)).constraints = FixAtoms([0, 1])
    assert np.array_equal(single_point(EMT(), atoms).forces, EMT().get_forces(alloy(0)))
