import numpy as np
import pytest
from ase import Atoms
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms
from ase.io import write
from ase.stress import voigt_6_to_full_3x3_stress
from support import alloy, alloys, emt, with_results

import atomnn
from atomnn import InputError
from atomnn.errors import AtomnnWarning
from atomnn.reading import labelled_frames


def assert_same(found, expected):
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a.positions, b.positions, atol=1e-7)
        assert a.calc.results.keys() == b.calc.results.keys()
        for name, value in b.calc.results.items():
            np.testing.assert_allclose(a.calc.results[name], value, atol=1e-7)


@pytest.mark.parametrize("name", ["a.traj", "a.xyz", "a.xyz.gz", "a.db", "md@300K.traj", "postgres.xyz"])
def test_labels_survive_each_format(tmp_path, monkeypatch, name):
    write(written := tmp_path / f"file.{name.partition('.')[2]}", images := alloys(3))
    written.rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert_same(atomnn.read(name), images)


@pytest.mark.parametrize("name", ["a.traj", "a.xyz"])
def test_forces_on_fixed_atoms_are_read_as_computed(tmp_path, name):
    atoms = emt(alloy(0))
    forces = atoms.get_forces()
    atoms.set_constraint(FixAtoms([0, 1]))
    write(tmp_path / name, atoms)
    for source in (tmp_path / name, atoms):
        np.testing.assert_allclose(atomnn.read(source)[0].calc.results["forces"], forces, atol=1e-7)
        np.testing.assert_allclose(labelled_frames(source)[0].forces, forces, atol=1e-7)


def test_forces_that_a_constraint_zeroed_get_a_warning():
    atoms = emt(alloy(0))
    atoms.set_constraint(FixAtoms([0, 1]))
    with pytest.warns(AtomnnWarning, match="fixed atoms are exactly zero"):
        atomnn.read(with_results(atoms, forces=atoms.get_forces()))


def test_the_energy_is_the_one_that_the_forces_belong_to():
    stress = np.arange(6.0)
    atoms = with_results(alloy(0), energy=-1.0, free_energy=-1.1, stress=voigt_6_to_full_3x3_stress(stress), magmom=1)
    assert_same(atomnn.read(atoms), [with_results(atoms, energy=-1.1, stress=stress)])


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n8\n", "\n\n8\n"),
        lambda text: "\n" + text + "\n\n",
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.rstrip(),
    ],
)
def test_blank_lines_and_windows_line_ends_lose_no_frame(tmp_path, change):
    write(path := tmp_path / "a.xyz", images := alloys(3))
    path.write_bytes(change(path.read_text()).encode())
    assert_same(atomnn.read(path), images)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace("Lattice", "lattice"), "frame 0.*under 'lattice'"),
        (lambda text: text[:-300], "frame 2.*ends before"),
        (lambda text: text + "stray words\n", "frame 3.*number of atoms"),
        (lambda text: text.replace(" energy=", " energy=1D+3 e="), "energy: expected numbers"),
        (lambda text: text.replace(" energy=", " energy e="), "energy: expected numbers"),
        (lambda text: "\n \n", "no frames"),
    ],
)
def test_damaged_text_is_refused_with_its_cause(tmp_path, change, message):
    write(path := tmp_path / "a.xyz", alloys(3))
    path.write_text(change(path.read_text()))
    with pytest.raises(InputError, match=message):
        atomnn.read(path)


@pytest.mark.parametrize("name", ["input.data", "a.xsf"])
def test_formats_of_uncertain_units_are_refused(tmp_path, name):
    (tmp_path / name).write_text("begin\natom 0 0 0 H 0 0 0 0 0\nenergy -1\nend\n")
    with pytest.raises(InputError, match="convert it"):
        atomnn.read(tmp_path / name)


def test_labels_under_other_keys_are_named():
    atoms = with_results(alloy(0), energy=1.0)
    atoms.arrays["force"] = np.ones((8, 3))
    with pytest.warns(AtomnnWarning, match="'force' is not read"):
        labelled_frames(atoms)
    with pytest.raises(InputError, match=r"no labels.*'force'"):
        labelled_frames(atoms.copy())


def test_unlabelled_frames_are_left_out_with_a_warning():
    with pytest.warns(AtomnnWarning, match="frame 0 and 1 more: no labels"):
        assert len(labelled_frames([alloy(0), *alloys(2), alloy(1)])) == 2


def test_a_stress_without_a_volume_is_left_out_with_a_warning():
    with pytest.warns(AtomnnWarning, match="no volume"):
        assert labelled_frames(with_results(Atoms("H"), energy=1, stress=np.ones(6)))[0].stress is None


def test_a_shared_calculator_does_not_give_every_frame_the_last_labels():
    calculator, images = EMT(), [alloy(0), alloy(1)]
    for atoms in images:
        atoms.calc = calculator
        atoms.get_forces()
    with pytest.raises(InputError, match=r"frame 0.*results are for other"):
        labelled_frames(images)
