"""What a frame says of its own labels: their units, their weights, and which are missing."""

import ase.db
import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.constraints import FixAtoms, FixCartesian
from support import alloys, with_results

import atomnn
from atomnn import InputError
from atomnn.errors import AtomnnWarning
from atomnn.reading import Reader
from atomnn.reading.writing import write_frames

CELL = 'Lattice="5 0 0 0 5 0 0 0 5"'


@pytest.fixture
def typed(tmp_path):
    def write(comment, forces=False, last="-0.1 0 0"):
        columns, rows = (":forces:R:3", (" 0.1 0 0", f" {last}")) if forces else ("", ("", ""))
        text = f"2\n{comment} Properties=species:S:1:pos:R:3{columns}\nH 0 0 0{rows[0]}\nH 1 0 0{rows[1]}\n"
        (tmp_path / "typed.xyz").write_text(text)
        return tmp_path / "typed.xyz"

    return write


@pytest.mark.parametrize(
    "comment",
    [
        "energy=-1.5 energy-unit=hartree",
        "energy=-1.5 Ha",
        "energy=-1.5 a.u. step=1",
        "energy=-1.5 (Hartrees)",
        "Energy=-1.5 [Eh]",
        'energy="-3 Ry"',
        "REF_energy=-1.5 REF_energy_units=a.u.",
    ],
)
def test_a_stated_unit_of_energy_is_applied_once(typed, comment):
    (atoms,) = atomnn.read(path := typed(comment))
    write_frames(path, [atoms])
    for again in (
        atoms,
        *atomnn.read(path),
        *atomnn.read(atoms),
        *atomnn.read(typed(comment), energy_unit="Ha" if "Ry" not in comment else "Ry"),
    ):
        assert again.get_potential_energy() == pytest.approx(-1.5 * units.Hartree)


def test_stated_units_of_forces_stress_and_length(typed):
    comment = f'{CELL} stress="1 0 0 0 2 0 0 0 3" stress-unit=GPa force_unit=hartree/bohr pos_unit=nm'
    (atoms,) = atomnn.read(typed(comment, True))
    assert atoms.get_stress()[:3] == pytest.approx(np.arange(1, 4) * units.GPa)
    assert (atoms.get_forces()[0, 0], atoms.positions[1, 0]) == pytest.approx((0.1 * units.Hartree / units.Bohr, 10))
    with pytest.warns(AtomnnWarning, match="states no unit for its forces"):
        assert atomnn.read(typed("energy=1 Ha", True))[0].get_forces()[0, 0] == pytest.approx(0.1 * units.Hartree)


def test_a_unit_may_follow_any_label_but_a_word_is_no_unit(typed):
    (atoms,) = atomnn.read(typed(f'{CELL} energy=2 kcal mol-1 stress="1 2 3 4 5 6" GPa'))
    assert atoms.get_potential_energy() == pytest.approx(2 * units.kcal / units.mol)
    assert atoms.get_stress() == pytest.approx(np.arange(1, 7) * units.GPa)
    for comment in ("energy=2 Au cluster", "energy=2 bar=3", "energy=2 relaxed", 'energy=2 note="x energy=3 Ha"'):
        assert atomnn.read(typed(comment))[0].get_potential_energy() == 2


def test_a_stated_unit_that_is_unknown_or_contradicted_is_refused(typed):
    with pytest.raises(InputError, match=r"frame 0: energy_unit states the unit 'erg'.*--energy-unit"):
        atomnn.read(typed("energy=1 energy_unit=erg"))
    with pytest.raises(InputError, match="but --energy-unit gives another"):
        atomnn.read(typed("energy=1 energy_unit=Ha"), energy_unit="Ry")
    with pytest.raises(InputError, match="that of the whole frame"):
        atomnn.read(typed("energy=1 eV/atom"), energy_unit="eV")
    with pytest.raises(InputError, match="state different units"):
        atomnn.read(typed("energy=1 Ha energy_unit=eV"))


@pytest.mark.parametrize("name", ["set.db", "set.json"])
def test_a_database_states_its_units_as_schnetpack_does(tmp_path, name):
    database = ase.db.connect(tmp_path / name)
    database.write(Atoms("H2", [[0, 0, 0], [2, 0, 0]]), data={"energy": np.array([2.0]), "forces": np.ones((2, 3))})
    stated = {"energy": "kcal/mol", "forces": "kcal/mol/Ang"}
    database.metadata = {"_property_unit_dict": stated, "_distance_unit": "Bohr"}
    (atoms,) = atomnn.read(tmp_path / name)
    unit = units.kcal / units.mol
    found = atoms.get_potential_energy(), atoms.get_forces()[0, 0], atoms.positions[1, 0]
    assert found == pytest.approx((2 * unit, unit, 2 * units.Bohr))


@pytest.mark.parametrize(
    ("comment", "pbc"),
    [
        (f"{CELL} pbc=T T F energy=2", "TTF"),
        (f"pbc=F T T energy=2 {CELL}", "FTT"),
        ("note=run[1 energy=2", "FFF"),
        ("Lattice=5 0 0 0 5 0 0 0 5 energy=2 energy=2", "TTT"),
        ("note={a energy=2 step=1 step=2 list=[1, 2]", "FFF"),
    ],
)
def test_extended_xyz_as_it_is_typed(typed, comment, pbc):
    (atoms,) = atomnn.read(typed(comment))
    assert (atoms.get_potential_energy(), "".join("FT"[int(flag)] for flag in atoms.pbc)) == (2, pbc)


def test_a_label_that_is_given_twice_is_refused(typed):
    with pytest.raises(InputError, match="energy is given twice, as 1 and 2"):
        atomnn.read(typed('energy=1 note="energy=3" energy=2'))


def test_weights_by_the_keys_of_mace_and_gpumd_survive_cleaning(typed):
    weights = "config_weight=2 energy_weight=3 config_forces_weight=4 config_stress_weight=0 config_virials_weight=5"
    path = typed(f'{CELL} energy=1 virial="1 0 0 0 1 0 0 0 1" {weights}', True)
    for source in (path, atomnn.read(path)):
        (frame,) = Reader().labelled_frames(source)
        assert (frame.weight, frame.label_weights, frame.stress[0]) == (2, (3, 4, 5), -1 / 125)


@pytest.mark.parametrize("comment", ["energy=0 config_energy_weight=0", "energy=nan"])
def test_a_placeholder_is_no_label(typed, comment):
    (atoms,) = atomnn.read(typed(comment, True, "nan 0 0"))
    assert list(atoms.calc.results) == ["forces"]
    assert np.isnan(atoms.get_forces()).tolist() == [[False] * 3, [True] * 3]


@pytest.mark.parametrize("constraint", [FixAtoms([0, 2]), FixCartesian([0, 2], [False, False, True])])
def test_forces_that_a_constraint_has_zeroed_are_left_out(constraint):
    (true,) = alloys(1)
    true.set_constraint(constraint)
    assert not np.isnan(atomnn.read(with_results(true, **true.calc.results))[0].calc.results["forces"]).any()
    with pytest.warns(AtomnnWarning, match="fixed atoms are exactly zero"):
        (atoms,) = atomnn.read(with_results(true, forces=true.get_forces()))
    assert np.flatnonzero(np.isnan(atoms.calc.results["forces"]).all(1)).tolist() == [0, 2]


def test_predictions_do_not_pass_as_labels(cli, potential, model_file, data_file, tmp_path):
    for name in ("out.xyz", "out.traj"):
        assert cli("predict", model_file, data_file, "-o", name)[0] == 0
        assert "are the predictions of an atomnn model" in cli("evaluate", model_file, name)[2]
    atoms = ase.io.read(tmp_path / "out.xyz")
    assert Reader().labelled_frames(with_results(atoms, energy=1.0))[0].energy == 1  # Labelled anew, so no warning
    atoms.calc = atomnn.Calculator(potential)
    atoms.info.clear()
    atoms.get_forces()
    ase.io.write(tmp_path / "md.traj", atoms)
    with pytest.warns(AtomnnWarning, match="predictions"):
        atomnn.evaluate(potential, atomnn.read(tmp_path / "md.traj"))
