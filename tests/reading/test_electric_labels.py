"""Dipoles, Born charges and atomic charges in files."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from ase.io import write
from ase.units import Bohr, Debye
from scipy.spatial.transform import Rotation
from support import with_results
from test_logs import AIMS, GAUSSIAN, GAUSSIAN_END, MP2, ORCA, ORCA_END, aims_step, gaussian_step, orca_step
from test_programs import OUTCAR, outcar_step

import atomnn
from atomnn import InputError
from atomnn.errors import AtomnnWarning
from atomnn.inspection import electric
from atomnn.reading import Reader
from atomnn.reading.writing import write_frames

BORN = np.arange(18.0).reshape(2, 3, 3)


@pytest.fixture
def read(tmp_path):
    def results(text, name="job.out", **options):
        (tmp_path / name).write_text(text)
        return [atoms.calc.results for atoms in atomnn.read(tmp_path / name, **options)]

    return results


@pytest.fixture
def xyz(read):
    def results(info="", column="", rows=("", ""), **options):
        head = f"2\nProperties=species:S:1:pos:R:3{column} energy=-1.5 {info}\n"
        return read(f"{head}H 0 0 0 {rows[0]}\nF 0.9 0 0 {rows[1]}\n", "a.xyz", **options)[0]

    return results


@pytest.mark.parametrize("key", ["dipole", "REF_dipole", "REF_dipoles", "Dipole_Moment", "dft_dipole"])
def test_the_usual_keys_of_a_dipole(xyz, key):
    assert xyz(f'{key}="1 2 3"')["dipole"].tolist() == [1, 2, 3]


@pytest.mark.parametrize("key", ["born_charges", "born_effective_charges", "bec", "REF_becs"])
def test_the_usual_keys_of_born_charges(xyz, key):
    rows = [" ".join(map(str, own.ravel())) for own in BORN]
    assert np.array_equal(xyz(column=f":{key}:R:9", rows=rows)["born_effective_charges"], BORN)


def test_any_other_key_needs_an_option(xyz):
    assert "dipole" not in xyz('scf_dipole="1 2 3"')
    assert xyz('scf_dipole="1 2 3" dipole="4 5 6"', dipole_key="scf_dipole")["dipole"].tolist() == [1, 2, 3]
    assert xyz(column=":q:R:1", rows=(0.4, -0.4), charges_key="q")["charges"].tolist() == [0.4, -0.4]
    with pytest.raises(InputError, match="no frame has 'mu', which --dipole-key names"):
        xyz(dipole_key="mu")
    with pytest.raises(InputError, match="'mu' does not have 3 numbers"):
        xyz("mu=1.5", dipole_key="mu")


@pytest.mark.parametrize(
    ("info", "options", "scale"),
    [
        ("", {"dipole_unit": "Debye"}, Debye),
        ("", {"dipole_unit": "-au"}, -Bohr),
        ("", {"length_unit": "Bohr", "energy_unit": "Ha"}, Bohr),
        ("dipole_unit=D", {"energy_unit": "Ha"}, Debye),
        ('dipole-units="e*Bohr"', {}, Bohr),
        ("dipole_unit=odd", {"dipole_unit": "e Å"}, 1),
    ],
)
def test_units_are_applied_once(xyz, tmp_path, info, options, scale):
    assert xyz(f'dipole="1 2 3" {info}', **options)["dipole"] == pytest.approx(scale * np.arange(1, 4))
    write_frames(tmp_path / "clean.xyz", atomnn.read(tmp_path / "a.xyz", **options))
    assert atomnn.read(tmp_path / "clean.xyz")[0].get_dipole_moment() == pytest.approx(scale * np.arange(1, 4))


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        ({"info": "dipole=1.85"}, "does not have 3 numbers"),
        ({"info": "dipole=unknown"}, "expected numbers"),
        ({"info": "dipole"}, "expected numbers"),
        ({"info": 'dipole="inf 0 0"'}, "infinity"),
        ({"info": 'dipole="1 2 3" REF_dipole="1 2 4"'}, "choose with --dipole-key"),
        ({"info": 'dipole="1 2 3" dipole_unit=odd'}, "'odd' is not known"),
        ({"info": 'dipole="1 2 3" dipole_unit=D', "dipole_unit": "au"}, "gives another"),
        ({"info": 'dipole="1 2 3"', "energy_unit": "Ha"}, "give --dipole-unit"),
        ({"info": 'dipole="1 2 3"', "column": ":charge:R:1", "rows": (0.6, 0.4)}, "add up to 1"),
        ({"column": ":bec:R:1", "rows": (0.4, -0.4)}, "does not have 9 for each atom"),
    ],
)
def test_a_doubtful_label_is_left_out_with_a_warning(xyz, frame, cause):
    with pytest.warns(AtomnnWarning, match=cause):
        assert xyz(**frame).keys() - {"charges"} == {"energy"}


@pytest.mark.parametrize(
    "info",
    [
        'dipole="0 0 0"',
        'dipole="nan 1 2"',
        'dipole="1 2 3" config_dipole_weight=0',
        'dipole="1 2 3" Lattice="20 0 0 0 20 0 0 0 20"',
        "charges=mulliken",
        'charges="1 2 3"',
    ],
)
def test_a_placeholder_or_an_unwanted_label_is_only_noted(xyz, tmp_path, info):
    assert xyz(info).keys() == {"energy"}
    (reader := Reader()).labelled_frames(tmp_path / "a.xyz")
    assert "left out" in reader.notes.facts()[-1]


@pytest.mark.parametrize("name", ["out.xyz", "out.traj"])
def test_they_are_written_as_they_were_read(tmp_path, name):
    labels = {"energy": 1.0, "dipole": [1, 2, 3], "born_effective_charges": BORN, "charges": [0.25, -0.25]}
    write_frames(tmp_path / name, atomnn.read(with_results(molecule("HF"), **labels)))
    (atoms,) = atomnn.read(tmp_path / name)
    assert {key: np.array_equal(atoms.calc.results[key], own) for key, own in labels.items()} == dict.fromkeys(
        labels, True
    )
    assert not atoms.has("initial_charges")


def molecules(charge=0, spread=0.0):
    """Methanol with the fixed charges of a force field."""
    random, own = np.random.default_rng(0), np.array([0.145, -0.683, 0.04, 0.418, 0.04, 0.04]) + charge / 6
    for _ in range(150):
        atoms = molecule("CH3OH")
        atoms.rattle(0.03, rng=random)
        positions = Rotation.random(rng=random).apply(atoms.positions) + random.normal(0, spread, 3)
        yield Atoms(atoms.numbers, positions, info={"charge": charge}), own @ positions


@pytest.mark.parametrize(
    ("charge", "spoil", "advice"),
    [
        (0, lambda atoms, dipole: dipole / Debye, "--dipole-unit Debye"),
        (0, lambda atoms, dipole: -dipole, "--dipole-unit=-eA"),
        (0, lambda atoms, dipole: np.linalg.norm(dipole) * np.eye(3)[2], "in other axes"),
        (1, lambda atoms, dipole: dipole - atoms.get_center_of_mass(), "about their own centres"),
        (-1, lambda atoms, dipole: atoms.info.clear() or dipole, "state no charge"),
    ],
)
def test_a_file_of_wrong_dipoles_trains_without_them(tmp_path, charge, spoil, advice):
    write(path := tmp_path / "a.xyz", [with_results(a, energy=1.0, dipole=d) for a, d in molecules(charge, 6)])
    frames = Reader().labelled_frames(path)
    assert all(frame.dipole is not None for frame in frames)
    assert not list(electric.wrong_dipoles(frames))

    spoilt = [(atoms, spoil(atoms, dipole)) for atoms, dipole in molecules(charge, 6)]
    write(path, [with_results(atoms, energy=1.0, dipole=dipole) for atoms, dipole in spoilt])
    with pytest.warns(AtomnnWarning, match=f"its dipoles are left out.*{advice}"):
        assert all(frame.dipole is None for frame in Reader().labelled_frames(path))
    with pytest.warns(AtomnnWarning, match=advice):
        assert "dipole" not in atomnn.read(path)[0].calc.results
    (warning,) = electric.wrong_dipoles(Reader().labelled_frames(atomnn.read(path, dipole_unit="eA")))
    assert advice in warning


@pytest.mark.parametrize(("charges", "fault"), [((-0.4, 0.41), ""), ((0.4, -0.4), "wrong sign"), ((-1, 0), "add up")])
def test_born_charges_are_checked(charges, fault):
    atoms = with_results(Atoms("FH", np.eye(2, 3)), energy=1.0, born_effective_charges=[q * np.eye(3) for q in charges])
    found = list(electric.wrong_born_charges(Reader().labelled_frames(atoms)))
    assert [fault in text for text in found] == [True] * bool(fault)


ANALYSIS = """ Population analysis using the SCF density.
 Dipole moment (field-independent basis, Debye):
    X=              0.0000    Y=             -0.0000    Z=              2.0000  Tot=              2.0000
"""


def test_gaussians_dipole_is_turned_to_the_inputs_axes(read):
    def dipole(after, head=GAUSSIAN, shift=""):
        step = gaussian_step(0, after=after).replace("0.000000    0.000000    0.000000", shift or "0.0 0.0 0.0", 1)
        return read(head + step.replace("0.7 0.0 0.0", "0.7 3.0 0.0" if shift else "0.7 0.0 0.0") + GAUSSIAN_END)[
            0
        ].get("dipole")

    assert dipole(ANALYSIS) == pytest.approx([2 * Debye, 0, 0])
    assert dipole(ANALYSIS, GAUSSIAN.replace("=  0", "= -2"), "0.0 3.0 0.0") == pytest.approx([2 * Debye, -6, 0])
    assert dipole(MP2 + ANALYSIS) is None
    relaxed = " Dipole        = 0.00000000D+00-0.00000000D+00-5.00000000D-01\n"
    assert dipole(MP2 + ANALYSIS + relaxed) == pytest.approx([-0.5 * Bohr, 0, 0])


@pytest.mark.parametrize(
    ("charge", "before", "expected"),
    [
        (0, "", [1, 2, 3]),
        (-2, "The origin for moment calculation is the CENTER OF MASS  = ( 0.500000, -1.000000  0.000000)", [0, 4, 3]),
        (1, "Position of electric origin             ...     0.500000    -1.000000     0.000000", [1.5, 1, 3]),
        (1, "", None),
        (0, "MP2 TOTAL ENERGY:  -0.25 Eh", None),
    ],
)
def test_orcas_dipole_is_moved_to_the_origin(read, charge, before, expected):
    state = f" Total Charge  Charge  ....  {charge} \n Multiplicity  Mult  ....  1\n"
    (results,) = read(f"{ORCA}{orca_step(0)}{state}{before}\nTotal Dipole Moment    :  1.0  2.0  3.0\n{ORCA_END}")
    assert results.get("dipole") == (expected and pytest.approx(Bohr * np.array(expected)))


def test_each_step_of_aims_has_its_own_dipole(read):
    marker, line = "\n  Energy and forces", "  | Total dipole moment [eAng]          :   0.{}E+01  0.0E+00  -0.1E-01\n"
    steps = "".join(aims_step(k).replace(marker, line.format(k + 1) + marker) for k in range(3)) + "Have a nice day\n"
    assert [own["dipole"].tolist() for own in read(AIMS + steps)] == [[k, 0, -0.01] for k in (1, 2, 3)]
    assert "dipole" not in read(AIMS + "  Charge =  1.000000: Charged system.\n" + steps)[0]


def test_born_charges_follow_the_last_step_of_an_outcar(read):
    def table(title, tensors):
        rows = [f"{a + 1:5}" + "".join(f"{z:12.5f}" for z in own[a]) + "\n" for own in tensors for a in range(3)]
        return (
            f" BORN EFFECTIVE CHARGES ({title})\n -----\n ion    1\n{''.join(rows[:3])} ion    2\n{''.join(rows[3:])}"
        )

    response = "------ Iteration      2(   1)  ------\n" + table("excluding local field effects", -BORN)
    text = OUTCAR + outcar_step(0) + outcar_step(1) + response + table("in e, cummulative output", BORN)
    first, last = read(text, "OUTCAR")
    assert "born_effective_charges" not in first
    assert np.array_equal(last["born_effective_charges"], BORN)
