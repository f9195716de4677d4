import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from ase.calculators.emt import EMT
from ase.vibrations import Infrared, Vibrations
from ions import shaken
from support import train
from tblite.ase import TBLite

import atomnn
from atomnn.observables import examine
from atomnn.observables.measurements import wanted
from atomnn.options import Examining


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


@pytest.mark.parametrize(("name", "charge"), [("H2CO", 0), ("CO2", 0), ("NH2", -1)])
def test_infrared_agrees_with_ase(name, charge, tmp_path):
    atoms = Atoms(molecule(name).numbers, molecule(name).positions + 2, info={"charge": charge})
    atoms.rotate(40, (1, 2, 3))
    found = atomnn.properties("xtb", atoms, progress=False)
    teacher = TBLite(verbosity=0, accuracy=0.01, charge=charge)
    infrared = Infrared(Atoms(found["symbols"], found["positions"], calculator=teacher), name=tmp_path / "forces")
    infrared.run()
    infrared.read()
    assert found["infrared"]["frequencies"] == found["frequencies"]
    expected = 42.255 * infrared.intensities[-len(found["frequencies"]) :]  # From (D/Å)²/amu
    assert found["infrared"]["intensities"] == pytest.approx(expected, rel=0.02, abs=0.05)


def test_a_model_of_dipoles_has_the_spectrum_of_its_born_charges_and_its_reference_its_own():
    model = train(shaken("H2O", 30), epochs=150, batch_size=5)
    found = atomnn.properties(model, molecule("H2O"), reference="xtb", progress=False)
    own = atomnn.properties("xtb", molecule("H2O"), progress=False)["infrared"]["intensities"]
    assert found["reference"]["infrared"]["intensities"] == pytest.approx(own, rel=0.05)
    assert found["infrared"]["intensities"] == pytest.approx(own, abs=0.1 * max(own))
    lacking = atomnn.properties(model, molecule("H2O"), reference=EMT(), reference_mode="points", progress=False)
    assert "no dipoles" in lacking["reference"]["problems"]["infrared"]


def test_a_model_that_has_learnt_no_dipoles_has_no_spectrum(ionic):
    dimer = Atoms("MgO", [[0, 0, 0], [0, 0, 1.8]])
    with pytest.raises(atomnn.InputError, match=r"no infrared spectrum.*has learnt no dipoles"):
        atomnn.properties(ionic, dimer, only="infrared", progress=False)
    assert wanted(dimer, Examining(), [atomnn.Calculator(ionic)]) == ["geometry", "frequencies"]


@pytest.mark.filterwarnings("ignore::atomnn.ExtrapolationWarning")
def test_an_ion_keeps_its_state_in_every_structure(monkeypatch):
    frames = [
        atoms for charge in (-1, 1) for atoms in shaken("NH2", 3, start=5 + 5 * charge, charge=charge, multiplicity=1)
    ]
    calculator = atomnn.Calculator(train(frames, validation=0), on_extrapolation="ignore")
    monkeypatch.setattr("atomnn.observables.molecule.FMAX", 100.0)  # This model has no minimum.
    found, measured = examine(calculator, frames[0], None, Examining(progress=False))
    assert (found["problems"], len(found["infrared"]["intensities"])) == ({}, 3)
    assert {atoms.info["charge"] for _, atoms in measured.structures()} == {-1}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the model is not good enough")
def test_a_spectrum_is_learnt_as_a_job(tmp_path):
    potential = atomnn.learn(molecule("H2O"), "xtb", job="infrared", labels=24, output=tmp_path / "run", threads=1)
    result, own = (
        potential.record["job"]["result"],
        atomnn.properties("xtb", molecule("H2O"), progress=False)["infrared"],
    )
    assert result["frequencies"] == pytest.approx(own["frequencies"], rel=0.02)
    assert result["intensities"] == pytest.approx(own["intensities"], abs=0.05 * max(own["intensities"]))
    assert not any("gave no labels" in text for text in potential.record["training"]["concerns"])
    with pytest.raises(atomnn.InputError, match="has learnt no dipoles"):
        atomnn.learn(molecule("H2O"), "emt", job="infrared", output=tmp_path / "emt", training={"epochs": 2})
