import gzip
import re
import warnings

import numpy as np
import pytest
from ase.constraints import FixAtoms, FixCartesian
from ase.io import read, write
from support import alloy, alloys, assert_same, emt, with_results

import atomnn
from atomnn import InputError
from atomnn.errors import AtomnnWarning

IMAGES = alloys(3)


@pytest.fixture
def saved(tmp_path):
    """Writes the frames with a change to their text."""

    def save(change):
        write(path := tmp_path / "a.xyz", IMAGES)
        text = change(path.read_text())
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


def six(match):
    return 'stress="' + " ".join(np.array(match[1].split())[[0, 4, 8, 5, 2, 1]]) + '"'


def nested(match):
    return f"Lattice={np.array(match[1].split(), float).reshape(3, 3).tolist()}"


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n8\n", "\n\n8\n"),
        lambda text: "\n" + text + "\n\n",
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.rstrip(),
        lambda text: re.sub(r"(?<=\d)  +", "\t", text),
        lambda text: text.replace("Lattice", "lattice").replace("Properties", "properties").replace("T T T", "t t t"),
        lambda text: text.replace("species:S:1:pos:R:3:forces", "Species:s:1:Pos:r:3:Force").replace("pbc", "PBC"),
        lambda text: re.sub(r"-?\d+\.\d+(e-\d+)?", lambda match: f"{float(match[0]):.12E}".replace("E", "D"), text),
        lambda text: re.sub(r'stress="(.*?)"', six, text),
        lambda text: re.sub(r'Lattice="(.*?)"', nested, text),
        lambda text: text.replace("=", " = "),
        lambda text: text.replace("Lattice", 'who=Ada\'s note="stress=high" Lattice'),
        lambda text: text.replace("Lattice", "unit=Å Lattice").encode("latin-1"),
    ],
)
def test_ordinary_variations_read_as_the_clean_file(saved, change):
    assert_same(atomnn.read(saved(change)), IMAGES)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text + "stray words\n", "frame 3.*number of atoms"),
        (lambda text: text.replace("8\n", "9\n", 1), "frame 0.*columns"),
        (lambda text: text.replace("8\n", "900\n", 1), "frame 0.*fewer atoms"),
        (lambda text: text.replace("8\n", "9" * 12 + "\n", 1), "frame 0.*the limit"),
        (lambda text: text.replace(" energy=", " energy=inf e="), "frame 0: energy: NaN"),
        (lambda text: text.replace(" energy=", " energy e="), "energy: expected numbers"),
        (lambda text: text.replace(" energy=", ' note="open energy='), "quotation mark"),
        (lambda text: text.replace('stress="', 'stress="1 '), "6 or 9 numbers, got 10"),
        (lambda text: re.sub(r'Lattice=".*?"', "", text), "frame 0: cell vector 1 is zero"),
        (lambda text: text.replace("T T T", "yes no no"), "pbc must be"),
        (lambda text: text.replace(":pos:", ":xyz:"), "species and pos"),
        (lambda text: text.replace("\nCu", "\n29"), "'29' is not the symbol"),
        (lambda text: text.encode("utf-16"), "UTF-8"),
        (lambda text: text[:300], "cut off before its first frame"),
        (lambda text: "\n \n", "no frames"),
        (lambda text: "8" * 2**25, "longer than the limit"),
    ],
)
def test_damaged_text_is_refused_with_its_cause(saved, change, message):
    with pytest.raises(InputError, match=message):
        atomnn.read(saved(change))


def test_a_cut_at_any_place_in_the_last_frame_gives_the_frames_before(saved):
    text = (path := saved(str)).read_text()
    for end in [*range(text.rindex("\n8\n") + 2, len(text) - 110, 13), *range(len(text) - 110, len(text) - 1)]:
        path.write_text(text[:end])
        with pytest.warns(AtomnnWarning, match="frame 2: the file is cut off"):
            assert_same(atomnn.read(path), IMAGES[:2])


def test_a_compressed_file_that_is_cut_off_gives_its_whole_frames(saved, tmp_path):
    (path := tmp_path / "a.xyz.gz").write_bytes(gzip.compress(saved(str).read_bytes())[:-60])
    with pytest.warns(AtomnnWarning, match="frame 2: the file is cut off"):
        assert_same(atomnn.read(path), IMAGES[:2])


def test_an_asymmetric_stress_is_averaged_with_a_warning(saved):
    path = saved(lambda text: re.sub(r'stress=".*?"', 'stress="1 2 3 4 5 6 7 8 9"', text))
    with pytest.warns(AtomnnWarning, match="not symmetric"):
        assert atomnn.read(path)[0].get_stress().tolist() == [1, 5, 9, 7, 5, 3]


def test_columns_that_nothing_names_get_a_warning(saved):
    with pytest.warns(AtomnnWarning, match="only 4 of the 7 columns"):
        atomnn.read(saved(lambda text: text.replace(":forces:R:3", "")))


def test_random_damage_gives_frames_or_an_input_error(saved):
    text, random, refused = (path := saved(str)).read_text(), np.random.default_rng(0), 0
    for _ in range(300):
        place = random.integers(300)
        path.write_text(text[:place] + random.choice([*"\"'=[]:\\ \n0T", ""]) + text[place + random.integers(9) :])
        try:
            with warnings.catch_warnings(action="ignore"):
                assert len(atomnn.read(path)) == 3
        except InputError:
            refused += 1
    assert 0 < refused < 300


@pytest.mark.parametrize("seed", range(3))
def test_frames_come_out_as_ase_reads_them(seed, tmp_path):
    """Keys and columns of every type, in lines that are plain throughout and in lines that are not."""
    random, images = np.random.default_rng(seed), []
    values = [1.5, -2e-9, 3e22, 7, True, "bulk", "two words", "1.5.2", "a=b", np.array([1.5, -2.0]), np.arange(3), "e5"]
    for k in range(40):
        atoms = emt(alloy(k, (1, 1, 1)))
        atoms.pbc = random.integers(0, 2, 3)
        atoms.info = {f"Key{n}": values[n] for n in random.choice(len(values), 4)} | {"uid": "1.50"}
        atoms.arrays |= {"flag": random.random(4) < 0.5, "site": random.integers(9, size=(4, 2))}
        atoms.arrays["name"] = np.array(["1d+2", "b", "c", "d"])
        atoms.constraints = [[], [FixAtoms([1])], [FixCartesian(2, [1, 0, 1])]][k % 3]
        if k % 2:
            del atoms.info["uid"]
        images.append(with_results(atoms, **atoms.calc.results))
    write(path := tmp_path / "frames.xyz", images)
    for ours, theirs in zip(atomnn.read(path), read(path, ":"), strict=True):
        assert ours == theirs
        for table in ("info", "arrays"):
            np.testing.assert_equal(getattr(ours, table), getattr(theirs, table))
        assert list(map(type, ours.info.values())) == list(map(type, theirs.info.values()))
        np.testing.assert_equal([c.todict() for c in ours.constraints], [c.todict() for c in theirs.constraints])
        np.testing.assert_equal(ours.calc.results, theirs.calc.results)
