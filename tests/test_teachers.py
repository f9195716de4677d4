import sys

import numpy as np
import pytest
from ase.build import molecule
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from support import alloy

from atomnn import InputError
from atomnn.teachers import Teacher, bare, single_point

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


def test_xtb_takes_a_stated_charge():
    tblite = pytest.importorskip("tblite.ase")
    atoms = molecule("H2O")
    atoms.info |= {"charge": 1, "multiplicity": 2}
    expected = tblite.TBLite(charge=1, multiplicity=2, verbosity=0).get_potential_energy(molecule("H2O"))
    assert single_point(Teacher.of("xtb").calculator(), bare(atoms)).energy == pytest.approx(expected)
