"""The training files of other potentials, written here from EMT frames."""

import warnings

import numpy as np
import pytest
from ase.stress import voigt_6_to_full_3x3_stress
from ase.units import Bohr, Hartree
from support import alloys, assert_same

import atomnn
from atomnn import InputError
from atomnn.errors import AtomnnWarning

IMAGES, NO_STRESS = alloys(3), alloys(3, labels=("energy", "forces"))
METALS = ["Au", "Cu", "Ag"]


def rows(*columns):
    """Columns of words or of vectors, as lines."""
    return "".join(
        " ".join(str(x) for cell in row for x in np.ravel(cell)) + "\n" for row in zip(*columns, strict=True)
    )


def cfg(atoms):
    types = [METALS.index(symbol) for symbol in atoms.symbols]
    return (
        f"BEGIN_CFG\n Size\n {len(atoms)}\n Supercell\n{rows(atoms.cell)}"
        f" AtomData: id type cartes_x cartes_y cartes_z fx fy fz\n"
        f"{rows(range(1, 9), types, atoms.positions, atoms.get_forces())} Energy\n {atoms.get_potential_energy()}\n"
        f" PlusStress: xx yy zz yz xz xy\n{rows([-atoms.get_stress() * atoms.get_volume()])}"
        " Feature EFS_by\tEMT\n Feature mindist 2.1\nEND_CFG\n\n"
    )


def xsf(atoms):
    return (
        f"# total energy = {atoms.get_potential_energy()} eV\n\nCRYSTAL\nPRIMVEC\n{rows(atoms.cell)}PRIMCOORD\n8 1\n"
        + rows(atoms.symbols, atoms.positions, atoms.get_forces())
    )


def n2p2(atoms, energy=1.0, length=1.0):
    forces = atoms.get_forces() * length / energy
    return (
        f"begin\ncomment from EMT\n{rows(['lattice'] * 3, atoms.cell / length)}"
        + rows(["atom"] * 8, atoms.positions / length, atoms.symbols, np.zeros((8, 2)), forces)
        + f"energy {atoms.get_potential_energy() / energy}\ncharge 0.0\nend\n"
    )


def test_cfg_needs_the_names_of_its_types(tmp_path):
    (path := tmp_path / "train.cfg").write_text("# From EMT\n" + "".join(map(cfg, IMAGES)))
    assert_same(atomnn.read(path, elements=METALS), IMAGES)
    with pytest.raises(InputError, match=r"frame 0.*--elements"):
        atomnn.read(path)
    with pytest.raises(InputError, match="type 2, but --elements names only types 0 to 1"):
        atomnn.read(path, elements="Au,Cu")


@pytest.mark.parametrize(("units", "factors"), [(("eV", "Å"), (1, 1)), (("Ha", "Bohr"), (Hartree, Bohr))])
def test_the_units_of_n2p2_are_never_guessed(tmp_path, units, factors):
    (path := tmp_path / "input.data").write_text("".join(n2p2(atoms, *factors) for atoms in IMAGES))
    assert_same(atomnn.read(path, energy_unit=units[0], length_unit=units[1]), NO_STRESS)
    with pytest.raises(InputError, match="--energy-unit and --length-unit"):
        atomnn.read(path, energy_unit=units[0])


def test_aenet_has_its_energy_in_a_comment_and_its_forces_in_ev(tmp_path):
    (path := tmp_path / "a.xsf").write_text(text := xsf(IMAGES[0]))
    assert_same(atomnn.read(path), NO_STRESS[:1])
    with pytest.warns(AtomnnWarning, match="fixes its units"):
        assert_same(atomnn.read(path, energy_unit="Ha"), NO_STRESS[:1])
    path.write_text(text.partition("\n")[2])
    with pytest.raises(InputError, match="--force-unit"):
        atomnn.read(path)
    assert atomnn.read(path, force_unit="Ha/A")[0].get_forces() == pytest.approx(IMAGES[0].get_forces() * Hartree)


@pytest.mark.parametrize(("form", "expected"), [(cfg, IMAGES), (n2p2, NO_STRESS)])
def test_a_cut_in_the_last_frame_gives_the_frames_before(tmp_path, form, expected):
    whole, last = form(IMAGES[0]) + form(IMAGES[1]), form(IMAGES[2]).rstrip()
    for end in [*range(1, len(last), 37), len(last) - 1]:
        (path := tmp_path / "data").write_text(whole + last[:end])
        with pytest.warns(AtomnnWarning, match="frame 2: the file is cut off"):
            assert_same(atomnn.read(path, elements=METALS, energy_unit="eV", length_unit="A"), expected[:2])


@pytest.mark.parametrize(
    ("name", "text"), [("a.cfg", cfg(IMAGES[0]) * 2), ("a.xsf", xsf(IMAGES[0]))], ids=["cfg", "xsf"]
)
def test_fuzzed_text_gives_an_input_error_or_whole_frames(tmp_path, name, text):
    random, lines, path, refused = np.random.default_rng(0), text.splitlines(), tmp_path / name, 0
    for _ in range(400):
        changed, k = list(lines), random.integers(len(lines))
        words = changed[k].split() or [""]
        words[random.integers(len(words))] = random.choice(["", "nan", "-1", "1e999", "x", "END_CFG", "9" * 30, "1 2"])
        changed[k : k + 1] = [[], [changed[k]] * 2, [" ".join(words)]][random.integers(3)]
        path.write_text("\n".join(changed))
        try:
            with warnings.catch_warnings(action="ignore"):
                images = atomnn.read(path, elements=METALS)
        except InputError:
            refused += 1
            continue
        assert not any(np.isinf(value).any() for atoms in images for value in atoms.calc.results.values())
        assert all(len(atoms) == 8 for atoms in images)
    assert 100 < refused < 400


@pytest.mark.parametrize("form", ["raw", "npy"])
def test_deepmd_folders_are_read_with_or_without_names(tmp_path, form):
    atoms = IMAGES[0]
    virial = -voigt_6_to_full_3x3_stress(atoms.get_stress()) * atoms.get_volume()
    labels = {"energy": atoms.get_potential_energy(), "force": atoms.get_forces(), "virial": virial}
    np.savetxt(tmp_path / "type.raw", [METALS.index(symbol) for symbol in atoms.symbols], "%d")
    for name, values in ({"box": atoms.cell.array, "coord": atoms.positions} | labels).items():
        if form == "raw":
            np.savetxt(tmp_path / f"{name}.raw", np.reshape(values, (1, -1)))
        else:
            (tmp_path / "set.000").mkdir(exist_ok=True)
            np.save(tmp_path / "set.000" / name, np.reshape(values, (1, -1)))
    with pytest.raises(InputError, match="--elements"):
        atomnn.read(tmp_path)
    assert_same(atomnn.read(tmp_path, elements=METALS), [atoms])
    (tmp_path / "type_map.raw").write_text("Au1\nCu_a\nAg\n")
    assert_same(atomnn.read(tmp_path, elements="H,He,Li"), [atoms])


def test_a_deepmd_folder_of_mixed_types(tmp_path):
    (folder := tmp_path / "set.000").mkdir()
    (tmp_path / "type.raw").write_text("0\n" * 8)
    (tmp_path / "type_map.raw").write_text("\n".join(METALS))
    for name, get in {
        "box": lambda atoms: atoms.cell.array,
        "coord": lambda atoms: atoms.positions,
        "energy": lambda atoms: atoms.get_potential_energy(),
        "force": lambda atoms: atoms.get_forces(),
        "real_atom_types": lambda atoms: [METALS.index(symbol) for symbol in atoms.symbols],
    }.items():
        np.save(folder / name, [np.ravel(get(atoms)) for atoms in IMAGES])
    assert_same(atomnn.read(tmp_path), NO_STRESS)


def test_n2p2_may_name_its_set_and_say_begin_in_a_comment(tmp_path):
    text = "".join(map(n2p2, IMAGES)).replace("begin\ncomment", "begin set=train\ncomment we begin again")
    (tmp_path / "input.data").write_text(text)
    assert_same(atomnn.read(tmp_path / "input.data", energy_unit="eV", length_unit="A"), NO_STRESS)


def test_an_aenet_file_that_ends_inside_its_last_number_is_refused(tmp_path):
    text = "# total energy = -1.5 eV\n\nATOMS\nH 0.00 0.00 0.00 0.10 0.00 0.25\nH 1.00 0.00 0.00 -0.10 0.00 -0.25"
    (path := tmp_path / "a.xsf").write_text(text)
    assert atomnn.read(path)[0].get_forces()[1, 2] == pytest.approx(-0.25)
    path.write_text(text[:-1])
    with pytest.raises(InputError, match="cut off"):
        atomnn.read(path)
