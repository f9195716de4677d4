import re
import runpy

import ase.io
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS
from support import ROOT

import atomnn


def run(name):
    return runpy.run_path(str(ROOT / "examples" / name))


def rmse(term, output):
    return float(re.search(rf"^{term} +([\d.]+)", output, re.MULTILINE)[1])


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_train_then_predict_relax_simulate_and_find_phonons(capsys):
    run("train.py")
    assert rmse("force", capsys.readouterr().out) < 25
    names = run("predict.py")
    assert names["result"].energies == pytest.approx([a.get_potential_energy() for a in names["images"]], abs=0.15)

    atoms = run("relax_and_md.py")["atoms"]
    expected = bulk("Cu", a=3.8, cubic=True)
    expected.symbols[0], expected.calc = "Au", EMT()
    BFGS(FrechetCellFilter(expected), logfile=None).run(fmax=1e-3)
    assert atoms.cell[0, 0] / 4 == pytest.approx(expected.cell[0, 0], rel=0.005)
    assert atoms.get_temperature() == pytest.approx(600, rel=0.2)

    found = run("properties.py")["found"]
    assert found["phonons"]["points"]["X"] == pytest.approx(found["reference"]["phonons"]["points"]["X"], rel=0.05)


@pytest.mark.slow
def test_own_features(capsys):
    run("own_features.py")
    assert rmse("energy", capsys.readouterr().out) < 20


@pytest.mark.slow
def test_encoder(capsys):
    run("encoder.py")
    assert rmse("force", capsys.readouterr().out) < 80


@pytest.mark.slow
def test_active_learning(capsys):
    runpy.run_path(str(ROOT / "examples/active_learning.py"), run_name="__main__")
    first, *_, last = map(float, re.findall(r"RMSE (\d+)", capsys.readouterr().out))
    assert last < min(first / 4, 200)


@pytest.mark.slow
def test_the_code_in_the_readme(tmp_path):
    (tmp_path / "data").symlink_to(ROOT / "data")
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    exec(code, names := {})
    assert names["atoms"].get_forces() == pytest.approx(EMT().get_forces(names["atoms"]), abs=0.15)


def test_the_molecules_train_and_give_atomisation_energies():
    potential = atomnn.train(ROOT / "data/molecules_train.traj", epochs=15, progress=False)
    assert potential.elements == ("H", "C", "N", "O", "P", "S")
    assert atomnn.evaluate(potential, ROOT / "data/molecules_test.traj").force_rmse < 0.2
    lone = ase.io.read(ROOT / "data/molecules_train.traj", ":6")
    assert potential.predict(lone).energies.tolist() == [atom.get_potential_energy() for atom in lone]
    assert sum(path.stat().st_size for path in (ROOT / "data").iterdir()) < 3e6


def test_the_docs_show_the_slurm_script_as_it_is():
    assert (ROOT / "examples/train.slurm").read_text() in (ROOT / "docs/devices.md").read_text(encoding="utf-8")
