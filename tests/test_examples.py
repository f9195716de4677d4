import re
import runpy
import shlex
import warnings

import ase.io
import numpy as np
import oracles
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
def test_the_tutorial_gives_a_good_model(cli, tmp_path):
    (tmp_path / "data").symlink_to(ROOT / "data")
    page, names, said = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8"), {}, []
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, names)
        else:
            said += [cli(*shlex.split(line)[1:]) for line in code.splitlines()]
    assert [status for status, _, _ in said] == [0] * 6
    assert "The job eos is confirmed" in said[5][1]
    assert "passed its checks" in said[0][1]
    assert "warning" not in said[0][2]
    atoms = names["atoms"]
    assert np.std(atoms.get_forces() - EMT().get_forces(atoms)) < 0.015

    found = atomnn.properties("runs/cu3au-2/model.safetensors", oracles.cu3au(3.75), only="elastic", progress=False)
    (a,) = oracles.lattice(oracles.cu3au, 3.7)
    assert found["lattice"]["a"] == pytest.approx(a, rel=1e-3)
    assert np.diag(found["elastic"]) == pytest.approx(np.diag(oracles.elastic(oracles.cu3au(a))), rel=0.06)


@pytest.mark.slow
def test_a_melt_is_learnt_and_does_not_swell(tmp_path):
    options = {"temperature": 1800, "explore": "melt", "cell_atoms": 32, "labels": 40, "training": {"epochs": 60}}
    with warnings.catch_warnings(action="ignore"):
        atomnn.learn(bulk("Cu"), "emt", output=tmp_path / "run", **options)
    *_, last = images = [a for a in ase.io.read(tmp_path / "run/labels.xyz", ":") if a.info["config_type"] == "liquid"]
    assert len(images) > 25
    # No Bragg peak is left, where a crystal's would be near 1. EMT's own melt takes 14 to 17 Å³ at these temperatures.
    waves = 2 * np.pi * np.array(list(np.ndindex(9, 9, 9))[1:]) - 8 * np.pi
    peaks = np.abs(np.exp(1j * last.get_scaled_positions() @ waves[waves.any(1)].T).mean(0)) ** 2
    assert peaks.max() < 0.4
    assert 13 < np.median([atoms.get_volume() / len(atoms) for atoms in images[-10:]]) < 18


@pytest.mark.slow
def test_the_code_in_the_readme(tmp_path):
    (tmp_path / "data").symlink_to(ROOT / "data")
    job, code = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    assert job in (ROOT / "examples/barrier.py").read_text(encoding="utf-8")
    exec(job, names := {})
    answer = names["potential"].record["job"]
    assert answer["confirmed"]
    assert answer["result"] == pytest.approx(names["barrier"](EMT), abs=2 * answer["error"])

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
