"""The arrays in which public data comes: DeePMD's HDF5 and weights of atoms, and MD17's .npz."""

import dpdata
import h5py
import numpy as np
import pytest
from ase.units import Bohr, Hartree, kcal, mol
from support import alloys, assert_same

import atomnn
from atomnn import InputError
from atomnn.errors import AtomnnWarning

IMAGES = alloys(2, labels=("energy", "forces"))
METALS = ["Au", "Cu", "Ag"]
WATER = np.array([[[0, 0, 0], [1, 0, 0], [0, 1 + k, 0]] for k in range(2)], float)
LABELS = np.array([[-1.5], [-2.5]]), WATER[::-1] - 0.25


def deepmd_set(padding=0):
    def padded(values, filler):
        return np.append(values, np.full((padding, *np.shape(values)[1:]), filler))

    return {
        "box.npy": [atoms.cell.array.ravel() for atoms in IMAGES],
        "coord.npy": [padded(atoms.positions, 0) for atoms in IMAGES],
        "energy.npy": [atoms.get_potential_energy() for atoms in IMAGES],
        "force.npy": [padded(atoms.get_forces(), 0) for atoms in IMAGES],
        "real_atom_types.npy": [padded([METALS.index(symbol) for symbol in atoms.symbols], -1) for atoms in IMAGES],
    }


def test_an_hdf5_file_that_dpdata_wrote_gives_each_of_its_systems(tmp_path):
    with h5py.File(tmp_path / "data.hdf5", "w") as file:
        for name, nopbc in (("a/crystal", False), ("b", True)):
            data = {"atom_names": ["H", "O"], "atom_numbs": [2, 1], "atom_types": np.array([1, 0, 0]), "nopbc": nopbc}
            data |= {"orig": np.zeros(3), "cells": np.array([np.eye(3) * 5] * 2), "coords": WATER}
            data |= {"energies": LABELS[0].ravel(), "forces": LABELS[1]}
            data |= {} if nopbc else {"virials": np.array([np.eye(3) * 125] * 2)}
            dpdata.LabeledSystem(data=data).to("deepmd/hdf5", file.create_group(name), set_size=1)
    images = atomnn.read(tmp_path)
    assert [(str(atoms.symbols), atoms.pbc.any()) for atoms in images] == [("OH2", True)] * 2 + [("OH2", False)] * 2
    assert [atoms.get_potential_energy() for atoms in images] == [-1.5, -2.5] * 2
    assert (images[3].positions.tolist(), images[3].get_forces().tolist()) == (WATER[1].tolist(), LABELS[1][1].tolist())
    assert images[0].get_stress().tolist() == [-1, -1, -1, 0, 0, 0]


def test_mixed_types_in_hdf5_lose_their_padding(tmp_path):
    with h5py.File(tmp_path / "mixed.h5", "w") as file:
        file.update({"type.raw": [0] * 10, "type_map.raw": METALS})
        file.create_group("set.000").update(deepmd_set(padding=2))
    assert_same(atomnn.read(tmp_path / "mixed.h5"), IMAGES)


def test_an_atom_whose_atom_pref_is_zero_has_no_force(tmp_path):
    (tmp_path / "type.raw").write_text("0\n" * 8)
    (folder := tmp_path / "set.000").mkdir()
    for name, values in (deepmd_set() | {"atom_pref.npy": (weights := 1 - np.eye(2, 8))}).items():
        np.save(folder / name, values)
    for k, atoms in enumerate(atomnn.read(tmp_path, elements=METALS)):
        expected = np.where(np.arange(8)[:, None] == k, np.nan, IMAGES[k].get_forces())
        assert atoms.get_forces() == pytest.approx(expected, nan_ok=True)
    np.save(folder / "atom_pref.npy", weights + 1)
    with pytest.warns(AtomnnWarning, match="gives atoms unequal weights"):
        atomnn.read(tmp_path, elements=METALS)
    np.save(folder / "energy.npy", [1.0])
    with pytest.raises(InputError, match="its energy has 1 numbers, for 2 frames"):
        atomnn.read(tmp_path, elements=METALS)


@pytest.mark.parametrize(
    ("keys", "others", "options", "energy", "length"),
    [
        ("z R E F", {"theory": b"PBE", "md5": np.array(None)}, {}, kcal / mol, 1),
        ("z R E F", {"e_unit": b"kcal/mol", "r_unit": b"Ang"}, {}, kcal / mol, 1),
        ("z R E F", {"e_unit": "Hartree", "r_unit": "Bohr"}, {}, Hartree, Bohr),
        ("z R E F", {}, {"energy_unit": "eV"}, 1, 1),
        ("nuclear_charges coords energies forces", {"old_energies": [0, 0], "old_indices": [0, 1]}, {}, kcal / mol, 1),
    ],
)
def test_md17_is_in_kcal_per_mol_unless_stated_otherwise(tmp_path, keys, others, options, energy, length):
    np.savez(tmp_path / "water.npz", **dict(zip(keys.split(), ([8, 1, 1], WATER, *LABELS), strict=True)), **others)
    np.savez(tmp_path / "split.npz", train=[0])
    _, atoms = atomnn.read(tmp_path, **options)
    assert (str(atoms.symbols), atoms.pbc.any()) == ("OH2", False)
    assert atoms.positions == pytest.approx(WATER[1] * length)
    assert atoms.get_potential_energy() == pytest.approx(-2.5 * energy)
    assert atoms.get_forces() == pytest.approx(LABELS[1][1] * energy / length)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"z": [8, 1, 1], "R": WATER.astype(object)}, "Python objects, which are never loaded"),
        ({"z": [8, 1, 1], "R": WATER, "E": [1.0]}, r"E: expected the shape \(2,\)"),
        ({"Z": [8, 1, 1], "R": WATER}, "it has the arrays Z and R"),
    ],
)
def test_an_npz_that_is_not_md17s_is_refused_with_its_cause(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        atomnn.read(tmp_path / "a.npz")
