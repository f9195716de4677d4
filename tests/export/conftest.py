import subprocess
import tempfile
from pathlib import Path

import pytest
from in_lammps import HEADERS, run_lammps
from support import ROOT, need_lammps

from atomnn.export import native


@pytest.fixture(scope="session")
def folder(model_file):
    """It has runs/native, which was exported elsewhere, and the program of examples/cluster.c."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        lines = native.export(model_file, folder / "runs/my model", HEADERS if HEADERS.exists() else None)
        assert f'pair_coeff * * "{folder}/runs/my model/model.atomnn" Cu Ag Au' in lines
        (folder / "runs/my model").rename(folder / "runs/native")
        for path in (folder, folder / "runs"):
            path.chmod(0o777)
        command = [
            "cc",
            ROOT / "examples/cluster.c",
            "-Iruns/native",
            "runs/native/libatomnn.a",
            "-lm",
            "-o",
            "cluster",
        ]
        subprocess.run(command, cwd=folder, check=True)
        yield folder


@pytest.fixture
def lammps(folder):
    need_lammps()

    def run(script, ranks=2, status=0):
        process = run_lammps(folder, script, ranks)
        assert bool(process.returncode) == bool(status), process.stdout + process.stderr
        return process.stdout

    return run
