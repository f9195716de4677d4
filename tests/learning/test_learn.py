"""The loop's bookkeeping, with students that are hardly trained. test_examples.py has good ones."""

import json
import shutil
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import bulk, fcc111, molecule
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms, FixCartesian
from ions import shaken
from support import ROOT, emt

import atomnn
from atomnn import InputError, TrainingError
from atomnn.learning import exploring, loop, rounds, verdict

pytestmark = pytest.mark.filterwarnings("ignore::atomnn.errors.AtomnnWarning")
SMALL = {"labels": 9, "cell_atoms": 8, "training": {"epochs": 8}, "explore": "vacancies", "threads": 1}


@pytest.fixture(autouse=True)
def short_runs(monkeypatch, tmp_path):
    monkeypatch.setattr(exploring, "_STRIDES", 4)
    monkeypatch.chdir(tmp_path)


def learn(teacher, atoms=None, output="run", **options):
    return atomnn.learn(atoms or bulk("Cu"), teacher, output=output, **SMALL | options)


def labels(folder="run"):
    return ase.io.read(Path(folder, "labels.xyz"), ":")


def are_emts(images):
    return all(
        np.allclose(atoms.calc.results[name], value, atol=1e-4)
        for atoms in images
        for name, value in emt(atoms).calc.results.items()
    )


class Counting(EMT):
    """`faults` maps the number of a call to an exception, or to what becomes NaN."""

    def __init__(self, faults=None):
        super().__init__()
        self.seen, self.faults = [], faults or {}

    def calculate(self, atoms, *args):
        self.seen.append(atoms.copy())
        if isinstance(fault := self.faults.get(len(self.seen)), BaseException):
            raise fault
        super().calculate(atoms, *args)
        if fault:
            self.results[fault] = self.results[fault] * np.nan


def test_it_spends_what_is_allowed_and_keeps_every_label():
    potential = learn(teacher := Counting())
    assert len(teacher.seen) == len(labels()) == 9
    assert are_emts(labels())
    record = atomnn.load("run/model.safetensors").record["training"]
    assert (record["teacher"], record["stopped"]) == ("Counting", "the 9 labels allowed are spent")
    assert "Error against labels spent" in Path("run/report.html").read_text(encoding="utf-8")

    with pytest.raises(InputError, match="--resume"):
        learn(teacher)
    again = learn(teacher, resume=True)
    assert len(teacher.seen) == 9
    assert again.predict(labels()).energies.tolist() == potential.predict(labels()).energies.tolist()
    learn(teacher, resume=True, labels=12)
    assert len(teacher.seen) == len(labels()) == 12
    with pytest.raises(InputError, match="cannot be mixed"):
        learn("emt", resume=True, labels=15)
    with pytest.raises(InputError, match="began with other structures"):
        learn(teacher, bulk("Au"), resume=True)


@pytest.fixture
def trainings(monkeypatch):
    """The jobs whose labels each training takes."""
    taken, train = [], rounds.next_student
    monkeypatch.setattr(rounds, "next_student", lambda *a: taken.append({own.info["job"] for own in a[2]}) or train(*a))
    return taken


def test_the_stated_errors_are_of_labels_that_the_final_model_never_saw(trainings):
    potential = learn("emt", labels=12, training={"epochs": 40})
    unseen = [atoms for atoms in labels() if atoms.info["job"] not in set.union(*trainings)]
    assert [atoms.info["job"] for atoms in unseen] == [10, 11, 12]
    found = potential.predict(unseen)
    errors = np.vstack(found.forces) - np.vstack([atoms.get_forces() for atoms in unseen])
    assert potential.record["training"]["fresh_force_rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-3)
    assert np.mean(np.abs(errors) <= 1.65 * np.concatenate(found.force_uncertainties)[:, None]) > 0.88


def test_a_model_that_fails_its_test_learns_it_and_is_tested_once_more(trainings, monkeypatch):
    monkeypatch.setattr(loop, "reason_to_stop", lambda rounds, _: "enough" if len(rounds) > 1 else None)
    monkeypatch.setattr(verdict, "concerns", lambda *_: iter(["it is poor"]))
    learn("emt", labels=24)
    by_round = [{a.info["job"] for a in labels() if a.info["round"] == k} for k in range(1, 6)]
    assert list(map(bool, by_round)) == [True, True, True, True, False]
    assert trainings[-2:] == [set.union(*by_round[:2]), set.union(*by_round[:3])]


def test_a_diatomic_beside_a_slab_gets_few_labels_and_none_comes_twice():
    slab = fcc111("Pt", (2, 2, 2), vacuum=6)
    learn(
        "emt", [slab, molecule("O2"), molecule("O2")], labels=36, explore=None, cell_atoms=64, training={"epochs": 30}
    )
    explored = [atoms for atoms in labels() if atoms.info["config_type"] in ("surface", "molecule")]
    assert sum(len(atoms) == 2 for atoms in explored) < len(explored) / 3
    assert len({atoms.positions.tobytes() for atoms in labels()}) == len(labels())


def test_a_poor_model_is_called_poor():
    with pytest.warns(atomnn.errors.AtomnnWarning, match="not good enough yet"):
        learn("emt", training={"epochs": 1}, temperature=1200)
    assert "Not good enough yet" in Path("run/report.html").read_text(encoding="utf-8")


def test_it_stops_by_itself_when_the_error_is_below_the_tolerance():
    record = learn("emt", labels=24, tolerance=50, training={"epochs": 60}).record["training"]
    assert "below the tolerance" in record["stopped"]
    assert record["teacher_calls"] < 24


@pytest.mark.parametrize("call", [2, 7])
def test_an_interrupted_run_ends_as_one_that_was_not(call):
    whole = learn(Counting(), output="whole")
    with pytest.raises(KeyboardInterrupt):
        learn(Counting({call: KeyboardInterrupt()}))
    resumed = learn(teacher := Counting(), resume=True)
    assert len(teacher.seen) == 9 - (call - 1)
    assert Path("run/labels.xyz").read_bytes() == Path("whole/labels.xyz").read_bytes()
    assert resumed.predict(labels()).energies.tolist() == whole.predict(labels()).energies.tolist()


def test_a_fault_costs_its_frame_or_its_label():
    learn(Counting({2: RuntimeError("no convergence"), 4: "forces", 5: "stress", 7: SystemExit(1)}))
    assert [atoms.info["job"] for atoms in labels()] == [1, 3, 5, 6, 8, 9]
    assert ["stress" in atoms.calc.results for atoms in labels()] == [True, True, False, True, True, True]


def test_a_teacher_without_stress_is_named():
    teacher = EMT()
    teacher.implemented_properties = ["energy", "forces"]
    with pytest.warns(atomnn.errors.AtomnnWarning, match="gave no stress"):
        learn(teacher)
    assert len(labels()) == 9


@pytest.mark.parametrize(("first", "error", "calls"), [(1, InputError, 3), (4, TrainingError, 11)])
def test_a_teacher_that_always_fails_stops_the_run_and_costs_nothing(first, error, calls):
    teacher = Counting(dict.fromkeys(range(first, 99), OSError("no licence")))
    with pytest.raises(error, match="OSError: no licence"):
        learn(teacher, labels=15)
    assert len(teacher.seen) == calls
    learn(Counting(), labels=15, resume=True)
    assert [atoms.info["job"] for atoms in labels()] == list(range(1, 16))


def test_the_teacher_gets_moments_and_charge():
    atoms = molecule("OH")
    atoms.info["charge"] = -1
    learn(teacher := Counting(), atoms, explore=None)
    assert len(teacher.seen) == 9
    for image in teacher.seen:
        assert image.get_initial_magnetic_moments().tolist() == atoms.get_initial_magnetic_moments().tolist()
        assert (image.info["charge"], image.get_initial_charges().sum()) == (-1, -1)


def test_an_ion_beside_data_of_its_neutral_molecule_makes_the_charge_an_input():
    (anion := molecule("OH")).info["total_charge"] = -1
    anion.set_initial_magnetic_moments(None)
    potential = learn("xtb", anion, data=shaken("OH", 3), explore=None)
    assert potential.model.architecture.inputs == ["charge"]


def test_a_warning_about_the_labels_names_the_job():
    class Pushed(Counting):
        def calculate(self, *args):
            super().calculate(*args)
            self.results["forces"] = self.results["forces"] + 0.5

    with pytest.warns(atomnn.errors.AtomnnWarning, match=r"^job 000\d; job 000\d; .*do not sum to zero"):
        learn(Pushed())


def test_a_kind_that_comes_later_can_have_a_weight():
    record = learn("emt", training={"epochs": 40, "group_weights": {"vacancy": 2}}).record
    assert record["settings"]["group_weights"] == {"vacancy": 2}


@pytest.mark.parametrize(("call", "label"), [(2, "energy"), (5, "forces")])
def test_a_wrong_label_is_set_aside_as_it_arrives(call, label):
    class Faulty(Counting):
        def calculate(self, atoms, *args):
            super().calculate(atoms, *args)
            if len(self.seen) == call:
                noise = np.random.default_rng(0).normal(size=(len(atoms), 3))
                wrong = self.results["energy"] + 100
                self.results |= {"forces": noise} if label == "forces" else {"energy": wrong, "free_energy": wrong}
            if len(self.seen) == 7:
                assert sum(f"job {call:04} is set aside" in str(own.message) for own in said) == 1

    with warnings.catch_warnings(record=True, action="always") as said:
        record = learn(Faulty(), training={"epochs": 40}).record["training"]
    assert list(record["set_aside"]) == [f"{call:04}"]
    assert (len(labels()), are_emts(labels())) == (8, True)
    assert [atoms.info["job"] for atoms in ase.io.read("run/set_aside.xyz", ":")] == [call]
    assert f"Job {call:04}: its {label}" in Path("run/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("vacuum", [None, 6])
def test_a_slab_is_explored_as_it_is_and_its_fixed_atoms_stay(vacuum):
    slab = fcc111("Pt", (2, 2, 3), vacuum=vacuum)
    slab.constraints = [FixAtoms(range(4)), FixCartesian([4], [False, False, True])]
    with pytest.raises(KeyboardInterrupt):
        learn(Counting({4: KeyboardInterrupt()}), slab, explore=None, cell_atoms=64, training={"epochs": 40})
    atomnn.learn(None, Counting(), output="run", resume=True)
    assert "surface" in {atoms.info["config_type"] for atoms in labels()}
    moves = np.array([atoms.positions - slab.positions for atoms in labels()])
    assert np.abs([*moves[:, :4].ravel(), *moves[:, 4, 2]]).max() < 1e-7
    assert np.abs(moves[:, 4:, :2]).max(0).min() > 0.01
    assert all(np.allclose(atoms.get_forces(), emt(atoms).get_forces(), atol=1e-4) for atoms in labels())
    assert all(atoms.get_forces()[:4].all() for atoms in labels())


def test_workers_label_each_in_its_own_folder():
    def teacher():
        class Writing(EMT):
            def calculate(self, *args):
                Path("scratch").open("x").close()
                super().calculate(*args)

        return Writing()

    learn(teacher, workers=2)
    assert len(list(Path("run/jobs").glob("*/scratch"))) == len(labels()) == 9
    assert are_emts(labels())


def test_threads_do_not_share_a_calculator():
    with ThreadPoolExecutor(3) as executor:
        learn(EMT(), executor=executor)
    assert len(labels()) == 9
    assert are_emts(labels())


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_labels():
    distributed = pytest.importorskip("distributed")
    learn("emt", output="here")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        warnings.catch_warnings(action="ignore"),
        distributed.LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster,
        distributed.Client(cluster) as client,
    ):
        learn("emt", executor=client.get_executor())
    assert Path("run/labels.xyz").read_bytes() == Path("here/labels.xyz").read_bytes()


def test_it_goes_on_from_a_model_its_labels_and_a_simulation():
    learn("emt", output="first")
    frames = [bulk("Cu", cubic=True).repeat((2, 1, 1)) for _ in range(12)]
    for k, atoms in enumerate(frames):
        atoms.rattle(0.02 * (k + 1), seed=k)
    frames[0].positions[1] = frames[0].positions[0] + 0.3
    ase.io.write("md.traj", frames)
    options = {"labels": 4, "training": {"epochs": 8}, "init": "first/model.safetensors", "from_": "md.traj"}
    atomnn.learn(None, teacher := Counting(), output="run", **options)
    places = [[np.allclose(atoms.positions, own.positions) for own in frames].index(True) for atoms in teacher.seen]
    assert len(set(places) - {0}) == 4
    assert np.mean(places) > 6
    assert len(labels()) == 13


def test_data_of_another_method_is_noticed(images):
    learn("emt", output="first", training={"epochs": 40})
    shifted = labels("first")
    for atoms in shifted:
        atoms.calc.results["energy"] -= 3 * len(atoms)
    with pytest.warns(atomnn.errors.AtomnnWarning, match=r"\+(2\.9|3\.0)\d eV/atom from what the given data"):
        learn("emt", data=shifted, labels=4, training={"epochs": 40})


def stored(name):
    """Copy a folder that an earlier release left, and give its jobs."""
    shutil.copytree(ROOT / "tests/learning/stored" / name, "run")
    return json.loads(Path("run/state.json").read_text())["jobs"]


@pytest.mark.parametrize(("name", "count"), [("first-round", 3), ("waiting", 9)])
def test_a_stored_run_that_waits_for_files_goes_on(name, count):
    for entry in stored(name):
        emt(ase.Atoms(**entry["arrays"], cell=entry["cell"], pbc=True)).write(f"run/{entry['info']['job']}.xyz")
    assert (atomnn.learn(None, "files", output="run", resume=True) is None) == (name == "first-round")
    assert len(labels()) == count
    assert are_emts(labels())


def test_a_stored_run_that_was_killed_goes_on():
    assert len(stored("killed")) == 8
    before = {path: path.read_bytes() for path in Path("run/jobs").glob("*/answer.json")}
    atomnn.learn(bulk("Cu"), "emt", output="run", resume=True)
    assert (len(before), len(labels())) == (7, 12)
    assert all(path.read_bytes() == text for path, text in before.items())
    assert are_emts(labels())


def test_a_stored_run_that_had_finished_gives_its_model_and_takes_more_labels():
    stored("finished")
    expected = json.loads((ROOT / "tests/learning/stored/finished-energies.json").read_text())
    potential = atomnn.learn(bulk("Cu"), "emt", output="run", resume=True)
    assert potential.predict(labels()).energies == pytest.approx(expected, abs=1e-4)
    atomnn.learn(None, "emt", output="run", resume=True, labels=9)
    assert len(labels()) == 9


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"temperature": "900:300"}, "the lower first"),
        ({"temperature": "warm"}, "temperature must be"),
        ({"explore": "plasma"}, "explore"),
        ({"training": {"epoch": 3}}, "epoch"),
        ({"training": {"output": "x"}}, "learn sets output"),
        ({"training": {"committee": 1}}, "committee"),
        ({"training": {"epochs": 0}}, "at least 1"),
        ({"training": {"energy_unit": "Ha"}}, "for reading files"),
        ({"training": {"activation": "step"}}, "activation"),
        ({"training": {"descriptor_settings": {"degree": 99}}}, "degree"),
        ({"training": {"group_norm": 7}}, "group"),
        ({"training": {"device": "abacus"}}, "abacus"),
        ({"training": {"group_weights": {"plasma": 2}}}, "plasma"),
        ({"training": {"isolated_energies": {"Xx": 2}}}, "Xx"),
        ({"cutoff": 1}, "no atom has a neighbour"),
        ({"structure_file": "a.nothing"}, "ASE can write"),
        ({"executor": 4}, "Executor"),
    ],
)
def test_a_bad_option_costs_no_label(options, words):
    with pytest.raises(InputError, match=words):
        learn(teacher := Counting(), **options)
    assert not teacher.seen


def test_a_folder_of_other_results_is_left_alone():
    Path("run").mkdir()
    Path("run/labels.xyz").write_text("mine")
    with pytest.raises(InputError, match="would be lost"):
        learn("emt", resume=True)
    assert Path("run/labels.xyz").read_text() == "mine"


@pytest.mark.slow
def test_a_killed_run_pays_for_no_label_twice():
    Path("teacher.py").write_text(
        "import os\nfrom ase.calculators.emt import EMT\n\n"
        "class Deadly(EMT):\n"
        "    def calculate(self, *args):\n"
        "        with open('calls', 'a') as file:\n"
        "            file.write('.')\n"
        "        if os.path.getsize('calls') == 5:\n"
        "            os.kill(os.getpid(), 9)\n"
        "        super().calculate(*args)\n"
    )
    Path("small.toml").write_text("labels = 9\ncell_atoms = 8\n[training]\nepochs = 8\n")
    command = [sys.executable, "-m", "atomnn", "learn", ROOT / "data/Cu3Au.cif", "--teacher", "teacher.py:Deadly"]
    command += ["--config", "small.toml", "-o", "run", "--resume"]
    assert [subprocess.run(command).returncode for _ in range(2)] == [-signal.SIGKILL, 0]
    assert (len(Path("calls").read_text()), len(labels())) == (10, 9)
