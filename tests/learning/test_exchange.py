import re
import shutil
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from scipy.spatial.transform import Rotation
from support import emt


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
