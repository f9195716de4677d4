import itertools
import re
import shutil
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import bulk, fcc111, molecule
from scipy.spatial.transform import Rotation
from support import emt

import atomnn


@pytest.fixture
def learn(cli):
    bulk("Cu").write("Cu.cif")
    Path("small.toml").write_text('cell_atoms = 8\nstructure_file = "POSCAR"\n[training]\nepochs = 8\n')
    command = "learn", "Cu.cif", "--teacher", "files", "--config", "small.toml", "--explore", "vacancies", "-o", "run"
    return lambda *more: cli(*command, "--labels", 9, *more)


def calculate(job, path=None, **info):
    """As a program that turns the cell, and sorts and wraps the atoms."""
    atoms, turn = ase.io.read(f"run/jobs/{job:04}/POSCAR")[::-1], Rotation.random(rng=job).as_matrix()
    atoms.set_cell(atoms.cell.array @ turn, scale_atoms=True)
    atoms.wrap()
    atoms.info |= info
    emt(atoms).write(path or f"run/jobs/{job:04}/out.xyz")


def waiting():
    return [int(job.name) for job in sorted(Path("run/jobs").iterdir()) if len(list(job.iterdir())) == 1]


def test_rounds_of_files_end_in_a_model(learn):
    status, output, _ = learn()
    assert (status, "Round 1 waits for 3 labels" in output) == (0, True)
    assert learn("--resume")[:2] == (0, output)
    Path("run/jobs/0001/code.txt").write_text("Energy: -3")
    assert "has labels that atomnn can read: code.txt" in learn("--resume")[1]
    calculate(1)
    while jobs := waiting():
        for job in jobs:
            calculate(job)
        assert learn("--resume")[0] == 0
    images = ase.io.read("run/labels.xyz", ":")
    assert len(images) == 9
    for atoms in images:
        for name, value in emt(atoms).calc.results.items():
            assert np.allclose(atoms.calc.results[name], value, atol=1e-5)
    assert Path("run/model.safetensors").exists()


def test_missing_unconverged_and_mismatched_jobs_are_named_and_left_out(learn):
    learn("--labels", 48)
    assert waiting() == [1, 2, 3, 4, 5, 6]
    calculate(1, "run/anywhere.traj")
    calculate(2, converged=False)
    emt(bulk("Cu").repeat(2)).write("run/jobs/0003/out.xyz")
    calculate(5)
    Path("run/jobs/0005/out.xyz").write_text(Path("run/jobs/0005/out.xyz").read_text()[:-200])
    calculate(6)
    status, _, said = learn("--resume", "--labels", 48)
    said = " ".join(said.split())
    assert status == 0
    for words in (
        "job 0002: .*did not converge",
        "job 0003: .*another structure",
        "no output for job 0004",
        "job 0005",
    ):
        assert re.search(words, said)
    assert [atoms.info["job"] for atoms in ase.io.read("run/labels.xyz", ":")] == [1, 6]

    calculate(4)  # A job that was still in the queue
    calculate(7)
    shutil.rmtree("run/jobs/0008")
    learn("--resume", "--labels", 48)
    assert [atoms.info["job"] for atoms in ase.io.read("run/labels.xyz", ":")] == [1, 4, 6, 7]


def test_a_round_of_nothing_but_faults_is_an_error(learn):
    learn()
    calculate(1, converged=False)
    status, _, said = learn("--resume")
    assert (status, "no output of this round can be used" in said) == (2, True)


def energy_of(job):
    return {atoms.info["job"]: atoms.get_potential_energy() for atoms in ase.io.read("run/labels.xyz", ":")}.get(job)


def shift(path, energy):
    atoms = ase.io.read(path)
    atoms.calc.results["energy"] += energy
    atoms.write(path)


def test_an_output_that_is_corrected_or_late_is_used_even_after_the_end(learn):
    learn()
    for job in (1, 2, 3):
        calculate(job)
    shift("run/jobs/0001/out.xyz", 0.01)
    shift("run/jobs/0002/out.xyz", 100)
    assert "job 0002 is set aside" in learn("--resume")[2]
    before = energy_of(1)
    calculate(1, "run/jobs/0001/again.xyz")
    calculate(2)
    while jobs := [job for job in waiting() if job != 9]:
        for job in jobs:
            calculate(job)
        learn("--resume")
    assert energy_of(1) == pytest.approx(before - 0.01)
    assert (energy_of(2) is None, energy_of(9) is None, Path("run/set_aside.xyz").exists()) == (False, True, False)

    models = [Path("run/model.safetensors").read_bytes()]
    for change in (lambda: calculate(9), lambda: shift("run/jobs/0003/out.xyz", 0.01), lambda: None):
        change()
        assert learn("--resume")[0] == 0
        models.append(Path("run/model.safetensors").read_bytes())
    assert [a != b for a, b in itertools.pairwise(models)] == [True, True, False]
    for job in (3, 9):
        assert energy_of(job) == pytest.approx(ase.io.read(f"run/jobs/{job:04}/out.xyz").get_potential_energy())


def test_a_job_goes_back_to_its_first_output_when_the_second_is_deleted(learn):
    learn()
    for job in (1, 2, 3):
        calculate(job)
    learn("--resume")
    before = energy_of(1)
    calculate(1, "run/jobs/0001/stray.xyz")
    shift("run/jobs/0001/stray.xyz", 0.01)
    learn("--resume")
    assert energy_of(1) == pytest.approx(before + 0.01)
    Path("run/jobs/0001/stray.xyz").unlink()
    learn("--resume")
    assert energy_of(1) == before


def write_inputs(atoms, name):
    options = {"labels": 9, "structure_file": name, "training": {"epochs": 8}, "output": "run", "resume": True}
    atomnn.learn(atoms, "files", progress=False, **options)


@pytest.mark.parametrize("name", ["POSCAR", "structure.xyz"])
@pytest.mark.parametrize("height", [0, 7.0])
def test_a_slab_without_vacuum_gets_some_and_keeps_its_lattice(name, height, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    slab = fcc111("Cu", (2, 2, 3))
    slab.cell[2, 2] = height
    write_inputs(slab, name)
    for job in (1, 2, 3):
        atoms = ase.io.read(f"run/jobs/{job:04}/{name}")
        assert np.allclose(atoms.cell[:2], slab.cell[:2])
        emt(atoms).write(f"run/{job}.xyz")
    write_inputs(slab, name)
    images = ase.io.read("run/labels.xyz", ":")
    assert len(images) == 3
    for atoms in images:
        assert np.allclose(atoms.get_forces(), emt(atoms).get_forces(), atol=1e-5)


def test_the_state_goes_out_beside_a_poscar_and_an_output_in_another_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (cation := molecule("H2O")).info["total_charge"] = 1
    cation.set_initial_magnetic_moments([1, 0, 0])
    write_inputs(cation, "POSCAR")
    poscar, full = (ase.io.read(f"run/jobs/0001/{name}") for name in ("POSCAR", "structure.xyz"))
    assert np.allclose(poscar.positions, full.positions)
    assert (full.info["charge"], full.info["multiplicity"], full.get_initial_charges().sum()) == (1, 2, 1)
    assert full.get_initial_magnetic_moments().tolist() == (poscar.symbols == "O").tolist()
    calculate(1, charge=0)
    with pytest.raises(atomnn.InputError, match="a charge of 0, where 1 was asked for"):
        write_inputs(cation, "POSCAR")
