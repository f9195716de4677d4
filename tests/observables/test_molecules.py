import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from ase.vibrations import Vibrations
from tblite.ase import TBLite

import atomnn


@pytest.mark.parametrize(("name", "n_modes"), [("H2O", 3), ("CO2", 4), ("CH4", 9)])
def test_frequencies_agree_with_ase(name, n_modes, tmp_path):
    atoms = molecule(name)
    atoms.rattle(0.03)
    found = atomnn.properties("xtb", atoms, progress=False)
    relaxed = Atoms(found["symbols"], found["positions"], calculator=TBLite(verbosity=0, accuracy=0.01))
    assert np.abs(relaxed.get_forces()).max() < 2e-3
    vibrations = Vibrations(relaxed, name=tmp_path / "forces")
    vibrations.run()
    assert found["frequencies"] == pytest.approx(vibrations.get_frequencies().real[-n_modes:], rel=0.005)
    assert list(found["bonds"].values()) == pytest.approx([relaxed.get_distance(0, 1)], abs=1e-3)


def test_a_saddle_has_an_imaginary_mode():
    flat = Atoms("NH3", [[0, 0, 0], *([np.cos(x), np.sin(x), 0] for x in np.arange(3) * 2 * np.pi / 3)])
    assert (np.array(atomnn.properties("xtb", flat, progress=False)["frequencies"]) < 0).sum() == 1


def test_a_molecule_that_the_faces_of_its_box_cut_is_a_molecule():
    boxed = molecule("H2O", cell=[20] * 3, pbc=True)
    boxed.wrap()
    found, expected = (atomnn.properties("emt", atoms, progress=False) for atoms in (boxed, molecule("H2O")))
    assert found["frequencies"] == pytest.approx(expected["frequencies"], rel=0.01)


def test_a_teacher_relaxes_the_ion_that_is_stated():
    tblite = pytest.importorskip("tblite.ase")
    (anion := molecule("OH")).info["total_charge"] = -1
    told = tblite.TBLite(charge=-1, multiplicity=1, verbosity=0)
    expected = atomnn.properties(told, Atoms(anion.numbers, anion.positions), progress=False)["frequencies"]
    assert atomnn.properties("xtb", anion, progress=False)["frequencies"] == pytest.approx(expected, rel=1e-3)
