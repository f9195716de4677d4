"""A structure's charge and spin reach the teacher, wherever it looks for them."""

import re
from contextlib import suppress
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.abinit import Abinit, AbinitProfile
from ase.calculators.emt import EMT
from ase.calculators.espresso import Espresso, EspressoProfile
from ase.calculators.gaussian import Gaussian
from ase.calculators.mixing import SumCalculator
from ase.calculators.nwchem import NWChem
from ase.calculators.orca import ORCA, OrcaProfile
from ase.calculators.vasp import Vasp

from atomnn import InputError
from atomnn.reading.state import state_of
from atomnn.teachers import Teacher, bare, single_point
from atomnn.teachers.states import in_state, with_every_key


def stating(name, keeps_moments=False, **info):
    atoms = molecule(name)
    atoms.info = info
    if not keeps_moments:
        atoms.set_initial_magnetic_moments(None)
    return bare(atoms)


@pytest.mark.parametrize(
    ("atoms", "charge", "multiplicity"),
    [
        (stating("OH", total_charge=-1), -1, 1),
        (stating("OH", True, tot_charge=-1), -1, 1),  # The radical's moments cannot be the anion's.
        (stating("H2O", charge=1, multiplicity=2), 1, 2),
        (stating("CH2_s3B1d", total_spin=3), 0, 3),
        (stating("CH2_s3B1d", spin=1), 0, 1),
        (stating("O2", True), 0, 3),
    ],
)
def test_xtb_labels_the_state_that_is_stated(atoms, charge, multiplicity):
    tblite = pytest.importorskip("tblite.ase")
    exact = tblite.TBLite(charge=charge, multiplicity=multiplicity, verbosity=0)
    expected = exact.get_potential_energy(Atoms(atoms.numbers, atoms.positions))
    for teacher in (Teacher.of("xtb").calculator(), SumCalculator([inner := tblite.TBLite(verbosity=0)])):
        assert single_point(teacher, atoms).energy == pytest.approx(expected, abs=1e-4)
    assert (inner.parameters["charge"], inner.parameters["multiplicity"]) == (None, None)


def test_the_keys_never_contradict_the_moments():
    assert state_of(with_every_key(stating("OH", True, charge=-1))).stated() == {"charge": -1}


def test_it_is_in_the_arrays_and_under_every_key():
    class Looking(EMT):
        def calculate(self, atoms, *args):
            self.seen = atoms.copy()
            super().calculate(atoms, *args)

    single_point(teacher := Looking(), stating("H2O", tot_charge=1, total_spin=4))
    assert [teacher.seen.info[key] for key in ("charge", "total_charge")] == [1, 1]
    assert [teacher.seen.info[key] for key in ("multiplicity", "spin", "total_spin")] == [4, 4, 4]
    assert (teacher.seen.get_initial_charges().sum(), teacher.seen.get_initial_magnetic_moments().sum()) == (1, 3)


@pytest.mark.parametrize("size", [3, 7, 49, 101])
def test_the_sums_are_exact_even_after_a_file(size, tmp_path):
    """NWChem's writer rounds the moments' sum down."""
    chain = Atoms(f"H{size}", np.outer(range(size), [1, 0, 0]), info={"charge": -2, "spin": 2})
    bare(chain).write(tmp_path / "a.xyz")
    atoms = ase.io.read(tmp_path / "a.xyz")
    assert (atoms.get_initial_charges().sum(), atoms.get_initial_magnetic_moments().sum()) == (-2, 1)


def espresso(folder):
    files, tables = {"O": "O.upf", "H": "H.upf"}, {"system": {"ecutwfc": 30}}
    return Espresso(profile=EspressoProfile("true", "."), directory=folder, pseudopotentials=files, input_data=tables)


PROGRAMS = {
    "orca.inp": (lambda folder: ORCA(profile=OrcaProfile("true"), directory=folder), r"\*xyz 1 2"),
    "Gaussian.com": (lambda folder: Gaussian(directory=folder, command="true"), r"\n1 2\n"),
    "nwchem.nwi": (lambda folder: NWChem(directory=folder, command="true", xc="pbe"), r"(?s)charge 1\n.*mult 2"),
    "espresso.pwi": (espresso, r"(?s)tot_charge += 1\b.*tot_magnetization += 1\b"),
}


@pytest.mark.filterwarnings("ignore:Please use ase.io.read")
@pytest.mark.parametrize("file", PROGRAMS)
def test_a_programs_input_has_it_and_the_next_input_does_not(file, tmp_path):
    make, pattern = PROGRAMS[file]
    teacher, inputs = make(tmp_path), []
    for atoms in (stating("H2O", total_charge=1, spin=2), stating("H2O")):
        atoms.cell = [9, 9, 9]
        with suppress(Exception):  # The program is a stand-in, and writes no output.
            single_point(teacher, atoms)
        inputs.append(Path(tmp_path, file).read_text())
    assert [bool(re.search(pattern, text)) for text in inputs] == [True, False]
    assert "charge" not in inputs[1]


def test_vasp_gets_its_own_keywords():
    (atoms := bulk("Si")).info = {"charge": -1, "multiplicity": 2}
    with in_state(teacher := Vasp(), bare(atoms)):
        assert (teacher.input_params["charge"], {**teacher.int_params, **teacher.float_params}["nupdown"]) == (-1, 1)
    assert (teacher.input_params["charge"], {**teacher.int_params, **teacher.float_params}["nupdown"]) == (None, None)


@pytest.mark.parametrize(
    ("teacher", "words"),
    [
        (ORCA(profile=OrcaProfile("true"), charge=1), "ORCA is set to charge=1"),
        (Abinit(profile=AbinitProfile("true")), "cannot hand to Abinit"),
    ],
)
def test_a_teacher_that_would_label_another_state_is_refused(teacher, words):
    with pytest.raises(InputError, match=words):
        single_point(teacher, stating("OH", charge=-1))


@pytest.mark.parametrize("spin", [2, 0.5, -1])
def test_a_multiplicity_that_the_electrons_cannot_have_is_refused(spin):
    with pytest.raises(InputError, match="such as 1 or 3"):
        stating("H2O", spin=spin)
