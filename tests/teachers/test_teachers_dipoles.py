"""A teacher's dipoles and Born charges, from its results to labels.xyz."""

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from ase.calculators.calculator import Calculator
from ase.calculators.emt import EMT
from scipy.spatial.transform import Rotation
from support import alloy, with_results

import atomnn
from atomnn.learning.ledger import Ledger
from atomnn.learning.output_files import collect
from atomnn.options import Learning
from atomnn.teachers import Teacher, single_point


class Polar(Calculator):
    """P = Σ q r + (u·v) w, for three vectors between particular elements, so that no Born charge is symmetric."""

    implemented_properties = ("energy", "forces", "dipole", "born_effective_charges")

    def __init__(self, **instead):
        super().__init__()
        self.instead, self.calls = instead, 0

    @staticmethod
    def polarization(atoms, positions):
        own = (atoms.numbers - atoms.numbers.mean()) / 10 + atoms.info.get("charge", 0) / len(atoms)
        a, b, c = (positions[atoms.numbers == z].mean(0) for z in np.unique(atoms.numbers)[[0, 1, -1]])
        return own @ positions + 0.1 * ((b - a) @ (c - a)) * (c - b)

    def calculate(self, atoms, properties, changes):
        super().calculate(atoms, properties, changes)
        self.calls += 1
        steps = 1e-4 * np.eye(3 * len(atoms)).reshape(-1, len(atoms), 3)
        slopes = [np.subtract(*(self.polarization(atoms, atoms.positions + s) for s in (d, -d))) / 2e-4 for d in steps]
        self.results = {"energy": EMT().get_potential_energy(atoms), "forces": EMT().get_forces(atoms)}
        self.results["dipole"] = self.polarization(atoms, atoms.positions)
        self.results["born_effective_charges"] = np.reshape(slopes, (-1, 3, 3)).transpose(0, 2, 1)
        self.results |= self.instead


def ethanol(**info):
    atoms = molecule("CH3CH2OH")
    atoms.rattle(0.05)
    return Atoms(atoms.numbers, atoms.positions + np.array([3, -2, 1]), info=info)


def test_they_cost_no_second_calculation():
    labels = single_point(teacher := Polar(), ethanol())
    assert teacher.calls == 1
    assert labels.dipole == pytest.approx(Polar.polarization(ethanol(), ethanol().positions))
    assert labels.born_effective_charges.shape == (9, 3, 3)
    assert single_point(EMT(), ethanol())[3:] == (None, None)
    crystal = single_point(Polar(), alloy(0))
    assert crystal.dipole is None
    assert crystal.born_effective_charges is not None


@pytest.mark.parametrize("value", [[np.nan, 0, 1], "none", None, 1.5])
def test_a_bad_one_costs_only_itself(value):
    labels = single_point(Polar(dipole=value), ethanol())
    assert labels.dipole is None
    assert labels.born_effective_charges is not None
    labels = single_point(Polar(born_effective_charges=value), ethanol())
    assert labels.dipole is not None
    assert labels.born_effective_charges is None


def test_xtb_gives_an_ions_dipole_about_the_origin():
    tblite = pytest.importorskip("tblite.ase")
    near, far = (Atoms("OH", [(0, 0, z), (0, 0.2, z + 0.95)], info={"charge": -1}) for z in (0, 5))
    dipoles = [single_point(Teacher.of("xtb").calculator(), atoms).dipole for atoms in (near, far)]
    assert dipoles[1] - dipoles[0] == pytest.approx([0, 0, -5], abs=1e-4)
    far.info = {}
    assert single_point(tblite.TBLite(charge=-1, verbosity=0), far).dipole is None  # The frame would count as neutral.


def test_the_ledger_keeps_them(tmp_path):
    ledger, labels = Ledger(tmp_path, False), single_point(Polar(), ethanol())
    ledger.add_round([ethanol()])
    ledger.jobs[0].record(labels)
    ledger.write_frames(tmp_path / "labels.xyz", Ledger(tmp_path, True).labelled())
    (results,) = (atoms.calc.results for atoms in atomnn.read(tmp_path / "labels.xyz"))
    assert results["dipole"] == pytest.approx(labels.dipole)
    assert results["born_effective_charges"] == pytest.approx(labels.born_effective_charges, abs=1e-7)


@pytest.mark.parametrize(("asked", "done"), [(0, 0), (-1, -1), (None, 1)])
def test_an_output_may_be_sorted_shifted_and_turned(tmp_path, asked, done):
    ledger, random = Ledger(tmp_path, False), np.random.default_rng(0)
    ledger.state["finished"] = False
    ledger.add_round([wanted := ethanol(**{} if asked is None else {"charge": asked})])
    output = ethanol(charge=done)[random.permutation(9)]
    output.positions = Rotation.random(rng=random).apply(output.positions) + np.array([1, 7, -4])
    results = single_point(Polar(), output)._asdict()
    output.arrays["born_charges"] = results.pop("born_effective_charges").reshape(-1, 9)
    ase.io.write(tmp_path / "done.xyz", with_results(output, **results))

    assert collect(ledger, Learning(), print) == {}
    labels, expected = ledger.jobs[0].answer, single_point(Polar(), wanted)
    if asked is None:
        assert labels.dipole is None
    else:
        assert labels.dipole == pytest.approx(expected.dipole, abs=1e-5)
        assert labels.born_effective_charges == pytest.approx(expected.born_effective_charges, abs=1e-5)
