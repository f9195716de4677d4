"""Whatever frames carry beside their labels, what is written reads back with the same labels."""

import warnings

import ase.io
import numpy as np
import pytest
from ase.constraints import FixAtoms, FixBondLength, FixCartesian
from support import alloys, assert_same

import atomnn
from atomnn.errors import AtomnnWarning
from atomnn.reading.writing import write_frames

PIECES = [
    *"\\\"'=[]{} \t\n\r,:#\0\x1c\x85\u2028\udce9Å",
    "T",
    "007",
    "1e3",
    "nan",
    "_JSON ",
    "energy=5",
    "Lattice",
    "a",
]
KEYS = ["note", "dipole", "uid", "Properties", "PBC", "lattice", "two words", "charge", 5]


def text(random):
    return "".join(PIECES[k] for k in random.integers(len(PIECES), size=random.integers(4)))


def value(random):
    choices = [text(random), {text(random): [text(random)]}, [[1], [2, 3]], None, np.zeros(0), np.eye(2), 1.5, [True]]
    return choices[random.integers(len(choices)) * (random.random() < 0.5)]


@pytest.mark.parametrize("name", ["out.xyz", "out.xyz.gz", "out.traj"])
@pytest.mark.parametrize("seed", range(4))
def test_labels_read_back_whatever_else_the_frames_carry(tmp_path, name, seed):
    random, images = np.random.default_rng(seed), atomnn.read(alloys(1) * 100)
    for atoms in images:
        keys = [text(random), *(KEYS[k] for k in random.integers(len(KEYS), size=2))]
        atoms.info = {key: value(random) for key in keys} | {"config_type": text(random), "weight": random.random()}
        atoms.arrays[text(random) or "Z"] = np.array([text(random)] * len(atoms))
    with warnings.catch_warnings(action="ignore"):
        write_frames(tmp_path / name, images)
        found = atomnn.read(tmp_path / name)
    assert_same(found, images)
    for after, by_ase, before in zip(found, ase.io.read(tmp_path / name, ":"), images, strict=True):
        assert [str(after.info["config_type"]), after.info["weight"]] == [*before.info.values()][-2:]
        assert by_ase.get_potential_energy() == before.get_potential_energy()


@pytest.mark.parametrize("note", ["", "C:\\runs\\", "two\nlines", 'say "a"', "007", {"path": "a\\b"}])
def test_inspect_keeps_awkward_text_and_the_energy_after_it(cli, note):
    images = alloys(2)
    images[0].info["note"] = note
    ase.io.write("in.traj", images)
    assert cli("inspect", "in.traj", "-o", "clean.xyz")[0] == 0
    assert_same(atomnn.read("clean.xyz"), images)
    assert ase.io.read("clean.xyz", 0).info["note"] == note


def test_what_extended_xyz_cannot_hold_is_named(tmp_path):
    (atoms,) = alloys(1)
    atoms.info |= {"a=b": 1, "fine": 2}
    with pytest.warns(AtomnnWarning, match="cannot hold 'a=b',"):
        write_frames(tmp_path / "out.xyz", [atoms])
    assert atomnn.read(tmp_path / "out.xyz")[0].info == {"fine": 2}


@pytest.mark.parametrize("empty", ["", '""', "''"])
def test_an_empty_value_from_another_writer_does_not_swallow_the_energy(tmp_path, empty):
    (tmp_path / "in.xyz").write_text(f"1\nnote={empty} energy=-1.5\nCu 0 0 0\n")
    (atoms,) = atomnn.read(tmp_path / "in.xyz")
    assert (atoms.get_potential_energy(), atoms.info) == (-1.5, {"note": ""})


@pytest.mark.parametrize("seed", range(8))
def test_the_text_is_what_ase_writes(tmp_path, seed):
    random, (atoms,) = np.random.default_rng(seed), atomnn.read(alloys(1, seed))
    n = len(atoms)
    atoms.pbc, atoms.cell = random.random(3) < 0.5, atoms.cell * (seed % 4 > 0)
    atoms.arrays |= {"tags": random.integers(9, size=n), "flag": random.random(n) < 0.5, "one": random.random((n, 1))}
    atoms.arrays |= {"name": np.array(list("abcdefgh")), "initial_charges": random.random(n).astype(np.float32)}
    atoms.info = {"config_type": "two words", "count": 3, "vector": random.random(2)}
    atoms.constraints = [FixAtoms([0, 2]), FixCartesian([2, 3], (True, False, True))][: seed % 3]
    write_frames(tmp_path / "ours.xyz", [atoms])
    ase.io.write(tmp_path / "ases.xyz", atoms)
    assert (tmp_path / "ours.xyz").read_text() == (tmp_path / "ases.xyz").read_text()


def test_a_constraint_that_the_format_cannot_hold_is_named(tmp_path):
    (atoms,) = alloys(1)
    atoms.constraints = [FixAtoms([0]), FixBondLength(1, 2)]
    with pytest.warns(AtomnnWarning, match="cannot hold FixBondLength"):
        write_frames(tmp_path / "out.xyz", [atoms])


def test_predict_may_write_into_the_folder_that_it_reads(cli, potential, tmp_path):
    (folder := tmp_path / "frames").mkdir()
    ase.io.write(folder / "a.xyz", alloys(2))
    potential.save(tmp_path / "model")
    assert cli("predict", tmp_path / "model", folder, "-o", folder / "z.xyz")[0] == 0
    assert len(ase.io.read(folder / "z.xyz", ":")) == 2
