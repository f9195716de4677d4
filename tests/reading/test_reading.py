import numpy as np
import pytest
from ase import Atoms
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms
from ase.db import connect
from ase.io import write
from ase.stress import voigt_6_to_full_3x3_stress
from ase.units import Bohr, GPa, Hartree, Ry, kcal, kJ, mol
from ase.utils import string2index
from support import alloy, alloys, assert_same, emt, with_results

import atomnn
from atomnn import InputError
from atomnn.errors import AtomnnWarning
from atomnn.reading import Reader


def labelled_frames(source):
    return Reader().labelled_frames(source)


@pytest.mark.parametrize(
    "name", ["a.traj", "a.xyz", "a.xyz.gz", "a.db", "md@300K.traj", "postgres.xyz", "from_OUTCAR.xyz"]
)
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


def relabelled(atoms, **keys):
    """A copy whose labels are under other keys, as key=label."""
    copy, results = atoms.copy(), dict(atoms.calc.results)
    results["virial"] = -results["stress"] * atoms.get_volume()
    results["virial9"] = voigt_6_to_full_3x3_stress(results["virial"]).ravel()
    for key, label in keys.items():
        (copy.arrays if label == "forces" else copy.info)[key] = results[label]
    return copy


@pytest.mark.parametrize("suffix", ["", ".xyz"])
@pytest.mark.parametrize(
    "keys",
    [
        {"Energy": "energy", "force": "forces", "Virial": "virial"},
        {"REF_energy": "energy", "REF_forces": "forces", "REF_stress": "stress"},
        {"dft_energy": "energy", "DFT_force": "forces", "dft_virial": "virial9", "dft_stress": "stress"},
    ],
)
def test_labels_are_found_under_the_usual_keys(tmp_path, keys, suffix):
    source = relabelled(expected := emt(alloy(0)), **keys)
    source.info["gap_energy"] = 5.0
    if suffix:
        write(path := tmp_path / "a.xyz", source)
        source = path
    assert_same(atomnn.read(source), [expected])
    (reader := Reader()).labelled_frames(source)
    assert reader.notes.keys()["energy"] == {next(iter(keys)): 1}


def test_rival_keys_are_named_and_an_option_settles_them():
    atoms = relabelled(expected := emt(alloy(0)), REF_energy="energy", REF_forces="forces", virial="virial")
    atoms = with_results(atoms, energy=1.0, forces=np.ones((8, 3)), stress=np.ones(6))
    with pytest.raises(InputError, match=r"'energy' and 'REF_energy'.*--energy-key.*--forces-key.*--virial-key"):
        atomnn.read(atoms)
    clean = atomnn.read(atoms, energy_key="ref_energy", forces_key="REF_forces", virial_key="virial")
    assert_same(atomnn.read(clean), [expected])
    with pytest.raises(InputError, match=r"no frame has 'E0'.*'REF_energy'"):
        atomnn.read(relabelled(expected, REF_energy="energy"), energy_key="E0")


def test_labels_under_unusual_keys_are_named():
    atoms = relabelled(emt(alloy(0)), energy="energy", pbe_force="forces")
    with pytest.warns(AtomnnWarning, match="'pbe_force' is not read as a label; --forces-key"):
        assert labelled_frames(atoms)[0].forces is None
    del atoms.info["energy"]
    with pytest.raises(InputError, match=r"no labels.*'pbe_force'"):
        labelled_frames(atoms)


@pytest.mark.parametrize(
    ("options", "length", "energy", "force", "stress"),
    [
        ({"energy_unit": "Ha", "length_unit": "bohr"}, Bohr, Hartree, Hartree / Bohr, Hartree / Bohr**3),
        ({"energy_unit": "kcal/mol", "stress_unit": "GPa"}, 1, kcal / mol, kcal / mol, GPa),
        ({"energy_unit": "Ry", "force_unit": "-Ha/Bohr", "stress_unit": "-kbar"}, 1, Ry, -Hartree / Bohr, -GPa / 10),
        ({"energy_unit": "kJ/mol", "length_unit": "nm"}, 10, kJ / mol, kJ / mol / 10, kJ / mol / 1000),
    ],
)
def test_options_convert_units_and_signs(options, length, energy, force, stress):
    expected = emt(alloy(0))
    atoms = expected.copy()
    atoms.set_cell(atoms.cell / length, scale_atoms=True)
    factors = {"energy": energy, "forces": force, "stress": stress}
    atoms = with_results(atoms, **{name: expected.calc.results[name] / factors[name] for name in factors})
    assert_same(atomnn.read(atoms, **options), [expected])


@pytest.mark.parametrize("options", [{"energy_unit": "-eV"}, {"force_unit": "eV"}, {"elements": "O,Hh"}, {"seed": 1}])
def test_a_bad_option_is_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        atomnn.read(alloy(0), **options)


@pytest.mark.parametrize("selection", ["1", "-1", ":2", "1::2", "-2:", "::-1"])
def test_a_slice_keeps_the_indices_of_the_file(tmp_path, selection):
    write(tmp_path / "a.traj", alloys(4))
    found = labelled_frames(f"{tmp_path}/a.traj@{selection}")
    assert [frame.index for frame in found] == np.ravel(np.arange(4)[string2index(selection)]).tolist()


@pytest.mark.parametrize(("selection", "message"), [("70", "no such frames"), ("::0", "a slice"), ("x", "a slice")])
def test_a_bad_slice_is_refused(data_file, selection, message):
    with pytest.raises(InputError, match=message):
        atomnn.read(f"{data_file}@{selection}")


def test_a_folder_gives_its_data_in_natural_order_and_names_the_rest(tmp_path):
    images = alloys(3)
    (tmp_path / "sub").mkdir()
    for name, atoms in zip(["step2.xyz", "step10.traj", "sub/a.xyz.gz"], images, strict=True):
        write(tmp_path / name, atoms)
    for name in ("notes.txt", "._step2.xyz"):
        (tmp_path / name).write_text("no structure")
    assert_same(atomnn.read(tmp_path), images)
    (reader := Reader()).labelled_frames(tmp_path)
    assert reader.notes.facts()[-1] == f"Passed over {tmp_path / 'notes.txt'}"


def test_a_database_gives_the_labels_in_its_keys_and_data(tmp_path):
    atoms = emt(alloy(0), ["energy", "forces"])
    connect(tmp_path / "a.db").write(
        atoms.copy(), dft_energy=atoms.get_potential_energy(), data={"dft_forces": atoms.get_forces()}
    )
    assert_same(atomnn.read(tmp_path / "a.db"), [atoms])


def test_a_trajectory_that_is_cut_off_gives_its_whole_frames(tmp_path):
    write(path := tmp_path / "a.traj", images := alloys(4))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.warns(AtomnnWarning, match="frame 3: the file is cut off"):
        assert_same(atomnn.read(path), images[:3])


def test_unlabelled_frames_are_left_out_with_a_warning():
    with pytest.warns(AtomnnWarning, match="frames 0 and 3: no labels"):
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
