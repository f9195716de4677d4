"""Silicon from real DFT, through `--teacher files`. ATOMNN_GPAW names a Python that has GPAW."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from ase import units
from ase.build import bulk
from ase.calculators.calculator import Calculator
from ase.optimize import BFGS
from common import size

import atomnn

JOB, RUN = Path(__file__).parent.parent / "examples/gpaw_job.py", Path("runs/gpaw")
STAND_IN = "import ase.io; from ase.calculators.emt import EMT; a = ase.io.read('structure.xyz'); a.calc = EMT();"
STAND_IN += "a.get_stress(); a.write('output.traj')"
SYMBOL, GUESS = size(("Si", 5.47), ("Cu", 3.6))


def calculate(folder):
    if size(True, False) and "ATOMNN_GPAW" not in os.environ:
        sys.exit("Set ATOMNN_GPAW to a Python that has GPAW; see docs/benchmarks.md.")
    command = size([os.environ.get("ATOMNN_GPAW"), JOB], [sys.executable, "-c", STAND_IN])
    subprocess.run(command, cwd=folder, check=True)


class Gpaw(Calculator):
    implemented_properties = ("energy", "forces", "stress")

    def calculate(self, atoms, *args):
        super().calculate(atoms, *args)
        with tempfile.TemporaryDirectory() as folder:
            self.atoms.write(Path(folder, "structure.xyz"))
            calculate(folder)
            self.results = atomnn.read(Path(folder, "output.traj"))[-1].calc.results


def stress(a, strain):
    """In GPa, with relaxed ions, in the cell that the labels have."""
    atoms = bulk(SYMBOL, a=a, cubic=True)
    atoms.set_cell(atoms.cell @ (np.eye(3) + strain), scale_atoms=True)
    atoms.calc = Gpaw()
    BFGS(atoms, logfile=None).run(fmax=2e-3)
    return atoms.get_stress() / units.GPa


shutil.rmtree(RUN, ignore_errors=True)
options = {"labels": size(80, 6), "cell_atoms": 8, "explore": "crystal", "training": size(None, {"epochs": 30})}
while not (potential := atomnn.learn(bulk(SYMBOL), "files", output=RUN, resume=True, threads=1, **options)):
    for job in sorted((RUN / "jobs").iterdir()):
        if not (job / "output.traj").exists():
            calculate(job)
found = atomnn.properties(potential, bulk(SYMBOL), only="elastic", progress=False)

tried = GUESS * np.array([0.995, 1.005])
a = np.interp(0, [stress(value, 0)[0] for value in tried], tried)
strain = 0.005 * np.array([[1, 0, 0], [0, 0, 0.5], [0, 0.5, 0]])
slopes = (stress(a, strain) - stress(a, -strain)) / 0.01
print(f"{potential.record['training']['teacher_calls']} labels    a, Å     C11     C12     C44")
own = [found["elastic"][i][j] for i, j in ((0, 0), (0, 1), (3, 3))] if found["elastic"] else []
for name, length, constants in (
    ("model", found.get("lattice", {}).get("a", np.nan), own),
    ("GPAW", a, slopes[[0, 1, 3]]),
):
    print(f"{name:9}{length:8.4f}" + "".join(f"{value:8.1f}" for value in constants))
