"""MTP on `si`, with the `mlp` of MLIP-3 that comes with LAMMPS, and its default weights.

Usage: mtp.py LEVEL [ITERATIONS]. It leaves the potential and its test errors in runs/accuracy. `mlp` ships no untrained
potentials, so the lists of moments come from the package mlacs.
"""

import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from runpy import run_path

import ase.io
import numpy as np
from common import data, size
from lammps_runs import ENVIRONMENT, workplace

HEADER = """MTP
version = 1.1.0
potential_name = MTP1m
species_count = 1
potential_tag =
radial_basis_type = RBChebyshev
min_dist = 2.0
max_dist = 5.0
radial_basis_size = 8
"""


def configuration(atoms):
    def line(numbers):
        return " ".join(f"{number:.9f}" for number in numbers) + "\n"

    rows = enumerate(np.hstack([atoms.get_positions(wrap=True), atoms.get_forces()]), 1)
    return (
        f"BEGIN_CFG\nSize\n{len(atoms)}\nSupercell\n{''.join(map(line, atoms.cell))}"
        f"AtomData: id type cartes_x cartes_y cartes_z fx fy fz\n{''.join(f'{k} 0 {line(row)}' for k, row in rows)}"
        f"Energy\n{atoms.get_potential_energy()}\n"
        f"PlusStress: xx yy zz yz xz xy\n{line(-atoms.get_stress() * atoms.get_volume())}END_CFG\n\n"
    )


def mlp(folder, *words):
    subprocess.run(["mlp", *words], cwd=folder, env=ENVIRONMENT, check=True, stdout=sys.stderr)


level, iterations = sys.argv[1], size(sys.argv[2:] or [1000], [2])[0]
moments = run_path(str(Path(find_spec("mlacs").origin).parent / "mlip/_mtp_data.py"))[f"level{level}"]
output, sets = Path(f"runs/accuracy/si-MTP{level}-0").absolute(), {}
output.parent.mkdir(parents=True, exist_ok=True)
with workplace() as folder:
    (folder / "untrained.almtp").write_text(HEADER + moments + "\n")
    for part in ("train", "test"):
        sets[part] = ase.io.read(data("si", part), ":")
        (folder / f"{part}.cfg").write_text("".join(map(configuration, sets[part])))
    start = sum(os.times()[2:4])
    mlp(folder, "train", "untrained.almtp", "train.cfg", f"--save_to={output}.almtp", f"--iteration_limit={iterations}")
    result = {"seconds": sum(os.times()[2:4]) - start, "iterations": int(iterations)}
    mlp(folder, "calculate_efs", f"{output}.almtp", "test.cfg", "--output_filename=found.cfg")
    text = next(folder.glob("found.cfg*")).read_text()

found, errors = re.findall(r"AtomData[^\n]*\n(.*?)Energy\s+(\S+)", text, re.DOTALL), {"energy": [], "force": []}
for atoms, (rows, energy) in zip(sets["test"], found, strict=True):
    errors["energy"].append((float(energy) - atoms.get_potential_energy()) / len(atoms))
    errors["force"].extend((np.loadtxt(rows.strip().splitlines())[:, 5:8] - atoms.get_forces()).ravel())
for term, values in errors.items():
    result |= {f"{term}_mae": np.mean(np.abs(values)), f"{term}_rmse": np.sqrt(np.mean(np.square(values)))}
output.with_suffix(".json").write_text(json.dumps(result))
print(f"MTP of level {level}:", *(f"{key} {value:.4g}" for key, value in result.items()))
