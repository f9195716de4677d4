"""The LO–TO splitting, the infrared spectrum of a crystal, and the other properties of a model with charges."""

import json

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk
from ase.calculators.calculator import Calculator
from ions import COULOMB, cubes_and_rods, magnesia, point_charges, with_flows
from support import train

import atomnn
from atomnn.learning import verdict
from atomnn.observables import table
from atomnn.observables.crystal import Crystal
from atomnn.observables.measurements import Measurements
from atomnn.options import Examining

pytestmark = pytest.mark.filterwarnings("ignore::atomnn.ExtrapolationWarning")
MAGNESIA, SMALL = bulk("MgO", "rocksalt", a=4.2), {"supercell": 50, "progress": False}
THZ = 1e3 * units.fs / (2 * np.pi)
REDUCED_MASS = 1 / (1 / MAGNESIA.get_masses()).sum()
GOOD = {"all": {"force": 0.01, "size": 1.0, "frames": 8}}


class Ions(Calculator):
    """Charges of ±3 that ε∞ = 2.25 screens, so the forces are those of the `ionic` model's teacher."""

    implemented_properties = ("energy", "forces", "stress")

    def calculate(self, atoms, *args):
        super().calculate(atoms, *args)
        self.results = dict(point_charges(atoms.copy(), 3.0, 2.25).calc.results)
        if "dielectric_tensor" in self.implemented_properties:
            born = np.where(atoms.numbers == 12, 3.0, -3.0)[:, None, None] * np.eye(3)
            self.results |= {"born_effective_charges": born, "dielectric_tensor": 2.25 * np.eye(3)}


class TellingIons(Ions):
    implemented_properties = (*Ions.implemented_properties, "born_effective_charges", "dielectric_tensor")


def in_a_long_cell(calculator, unit, periods, part=np.asarray):
    """All frequencies of the wave that is so many third vectors long, in THz, with no interpolation."""
    atoms, rows = unit.repeat((1, 1, periods)), []
    phases = np.exp(2j * np.pi * np.arange(periods) / periods)
    for k in range(3 * len(unit)):
        forces = []
        for step in (-1e-4, 1e-4):
            (image := atoms.copy()).positions[k // 3, k % 3] += step
            forces.append(calculator.get_forces(image))
        rows.append(phases @ (forces[0] - forces[1]).reshape(periods, -1) / 2e-4)
    roots = np.sqrt(unit.get_masses()).repeat(3)
    squares = np.linalg.eigvalsh(part(rows) / np.outer(roots, roots))
    return np.sign(squares) * np.sqrt(np.abs(squares)) * THZ


def knowing(potential, **known):
    copy = potential.to(dtype="float64")
    training = copy.record["training"]
    copy.record = copy.record | {"training": training | {"electrostatics": training["electrostatics"] | known}}
    return copy


def unrelaxed(monkeypatch, calculator, atoms, **options):
    monkeypatch.setattr(Crystal, "relaxed", lambda _, atoms: Crystal.of(atoms))
    return Measurements(calculator, atoms, Examining(**options), lambda _: None)


@pytest.fixture(scope="module")
def exact():
    return atomnn.properties(TellingIons(), MAGNESIA, **SMALL, only="phonons,infrared")


def test_point_charges_have_the_splitting_and_the_intensity_of_theory(exact):
    phonons, spectrum = exact["phonons"], exact["infrared"]
    transverse, plasma = phonons["splitting"]["transverse"][-1], 4 * np.pi * COULOMB * 4 / (2 * exact["volume"])
    longitudinal = np.sqrt(transverse**2 + plasma / REDUCED_MASS * THZ**2)
    assert phonons["points"]["Γ"][3:] == pytest.approx([transverse, transverse, longitudinal], rel=1e-4)
    assert (phonons["highest"], phonons["dielectric_constant"]) == pytest.approx((longitudinal, 2.25), rel=1e-4)
    assert spectrum["frequencies"] == pytest.approx([transverse * 33.356] * 3, rel=1e-3)
    assert spectrum["intensities"] == pytest.approx([974.88 * 9 / REDUCED_MASS] * 3, rel=1e-4)


def test_the_bands_near_the_centre_are_those_of_a_long_cell(exact):
    """The wave is along ΓL, and the supercell of the force constants is too small to hold it."""
    phonons, unit = exact["phonons"], bulk("MgO", "rocksalt", a=exact["lattice"]["a"])
    names, places = phonons["path"]["names"], phonons["path"]["places"]
    k = next(k for k in range(len(names)) if names[k : k + 2] == ["Γ", "L"])
    x = places[k] + (places[k + 1] - places[k]) * 2 / 9
    bands = [np.interp(x, phonons["path"]["distances"], band) for band in np.transpose(phonons["bands"])]
    assert bands == pytest.approx(in_a_long_cell(Ions(), unit, 9), rel=0.01)


def test_a_model_of_long_cells_has_the_splitting_but_no_true_charges(ionic, exact):
    found = atomnn.properties(ionic, MAGNESIA, only="phonons", reference=Ions(), **SMALL)
    phonons, reference = found["phonons"], found.pop("reference")
    assert phonons["highest"] == pytest.approx(exact["phonons"]["highest"], rel=0.04)
    assert (phonons["dielectric_constant"], phonons["splitting"]["born_charges"]) == (None, None)
    assert "Z*/√ε∞" in found["notes"][0]

    # This teacher has no Born charges.
    assert reference["phonons"]["highest"] < phonons["highest"] - 2
    lines = {line[0]: line[2:4] for line in table.cells(found, reference)[1]}
    assert lines["highest phonon"] == [f"{phonons['highest']:.2f}", "–"]
    assert not list(verdict.concerns(GOOD, [], [(found, reference)]))
    assert "highest phonon without LO–TO" in next(verdict.compared([(found, reference)]))
    reference["phonons"]["highest_without_splitting"] *= 1.3
    assert "highest phonon without LO–TO" in next(verdict.concerns(GOOD, [], [(found, reference)]))


def test_no_splitting_is_given_that_the_data_do_not_fix(ionic, exact):
    found = atomnn.properties(knowing(ionic, knows_long_range=False), MAGNESIA, only="phonons", **SMALL)
    assert found["phonons"]["splitting"] is None
    assert np.ptp(found["phonons"]["points"]["Γ"][3:]) < 1e-3
    assert "thin and six cutoffs long" in found["notes"][0]
    assert not list(verdict.concerns(GOOD, [], [(found, exact)]))
    assert f"the reference's highest is {exact['phonons']['highest']:.2f}" in " ".join(table.remarks(found, exact))


def test_without_symmetry_the_limit_depends_on_the_direction(ionic, monkeypatch):
    """These Born charges are no symmetric tensors, and differ from the atoms' charges."""
    atoms = Atoms("MgO", [[0, 0, 0], [1.8, 0.35, 0.2]], cell=[[0, 2.2, 2], [2.3, 0, 2.1], [2, 2.2, 0.2]], pbc=True)
    monkeypatch.setattr("atomnn.observables.phonons._DISPLACEMENT", 1e-4)  # This model is far from harmonic.
    calculator = atomnn.Calculator(with_flows(ionic, 1.0), on_extrapolation="ignore")
    measured = unrelaxed(monkeypatch, calculator, atoms, only=["phonons"], supercell=50)
    splitting, unit = measured.own_values()["phonons"]["splitting"], Crystal.of(atoms).primitive
    born = calculator.get_property("born_effective_charges", unit)
    assert np.abs(born - born.swapaxes(1, 2)).max() > 0.1
    assert np.ptp([own[-1] for own in splitting["longitudinal"].values()]) > 0.5
    long, longer = (in_a_long_cell(calculator, unit, n, np.real)[3:] for n in (200, 400))  # These go as q².
    assert splitting["longitudinal"]["z"][3:] == pytest.approx((4 * longer - long) / 3, rel=0.001)


def test_the_command_reports_a_given_dielectric_constant_and_the_spectrum(ionic, cli, tmp_path):
    tuned = train(cubes_and_rods(4), init=ionic, dielectric_constant=1.0, epochs=0, validation=0)
    knowing(tuned, knows_field=True).save("model.safetensors")
    ase.io.write("mgo.cif", MAGNESIA)
    arguments = "properties", "model.safetensors", "--structure", "mgo.cif", "--only", "phonons,infrared"
    status, out, _ = cli(*arguments, "--supercell", 8, "--report", "page.html")
    assert status == 0
    assert all(words in out for words in ("highest LO at Γ  ", "dielectric constant ε∞", "intensity of mode 3"))
    assert "Infrared spectrum" in (tmp_path / "page.html").read_text()
    found = json.loads(cli(*arguments, "--supercell", 8, "--json")[1])["model"]
    assert found["phonons"]["splitting"]["born_charges"][0] == pytest.approx(2 * np.eye(3), abs=0.15)
    assert found["infrared"]["intensities"] == pytest.approx([974.88 * 4 / REDUCED_MASS] * 3, rel=0.15)


@pytest.mark.filterwarnings("ignore::atomnn.errors.LossWarning")
def test_a_charged_vacancy_in_a_cell_of_another_size_is_doubted(ionic, monkeypatch):
    def verdicts(model):
        calculator = atomnn.Calculator(model, dtype="float64", on_extrapolation="ignore")
        every = calculator.guard_warnings
        monkeypatch.setattr(calculator, "guard_warnings", lambda: [text for text in every() if "cell's size" in text])
        return unrelaxed(monkeypatch, calculator, MAGNESIA, only=["vacancies"], supercell=50).own_values()

    monkeypatch.setattr("atomnn.observables.probe.Probe.relaxed", lambda _, atoms, fmax: atoms)
    assert f"a charge of {-ionic.electrostatics['charges']['O']:+.1f} e" in verdicts(ionic)["verdicts"]["vacancies/O"]
    frames = [point_charges(atoms) for atoms in (magnesia(2), magnesia(2)[:-1])]
    found = verdicts(train(frames, init=ionic, epochs=1, validation=0))["verdicts"]
    assert found["vacancies/O"] == "supported"
    frames[1].info["charge"] = 2
    assert "may be charged" in verdicts(train(frames, init=ionic, epochs=1, validation=0))["problems"]["vacancies/O"]


def test_every_structure_states_what_a_model_of_several_states_needs(monkeypatch):
    frames = [point_charges(magnesia((1, 1, 2), k)) for k in range(3)]
    for atoms, (charge, multiplicity) in zip(frames, [(0, 1), (0, 3), (2, 1)], strict=True):
        atoms.info = {"charge": charge, "multiplicity": multiplicity}
    model = train(frames, electrostatics=True, validation=0)
    monkeypatch.setattr("atomnn.observables.probe.Probe.relaxed", lambda _, atoms, *more, **options: atoms)
    (atoms := magnesia((1, 1, 2), rattle=0)).info = frames[0].info
    only = ["elastic", "phonons", "vacancies", "surfaces"]
    measured = unrelaxed(
        monkeypatch, atomnn.Calculator(model, on_extrapolation="ignore"), atoms, only=only, supercell=8
    )
    assert all(image.info == frames[0].info for _, image in measured.structures())
    assert list(measured.own_values()["problems"]) == ["surfaces/111"]
    for frame, words in ((frames[1], "multiplicity of 3"), (frames[2], "charge of 2")):
        with pytest.raises(atomnn.InputError, match=f"{words}, which would be another one in each supercell"):
            atomnn.properties(model, frame, **SMALL)


def test_a_crystal_that_is_only_known_with_a_charge_is_refused():
    (atoms := point_charges(magnesia((1, 1, 2)))).info["charge"] = 1
    with pytest.raises(atomnn.InputError, match="only with a charge of 1"):
        atomnn.properties(train([atoms], electrostatics=True, validation=0), MAGNESIA, **SMALL)
