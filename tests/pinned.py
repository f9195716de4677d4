"""What the safeguards of stored models answer. It uses only the public interface, so that any release can run it.

`python tests/pinned.py FOLDER` adds those answers, and a LAMMPS export, to a folder of stored models.
"""

import json
import subprocess
import sys
import warnings
from pathlib import Path

from ase import Atoms
from ase.build import bulk

import atomnn

NAMES = ["density", "behler", "ani"]


def crystal(side, rattle=0.05, gap=None):
    atoms = bulk("Cu", a=side, cubic=True) * (2, 1, 1)
    atoms.symbols[::3] = "Au"
    atoms.rattle(rattle, seed=1)
    if gap:
        atoms.set_distance(0, 1, gap, fix=0)
    return atoms


PROBES = {
    "ordinary": crystal(3.95),
    "hot": crystal(3.95, 0.3),
    "near pair": crystal(3.95, gap=1.95),
    "close pair": crystal(3.95, gap=1.2),
    "dense": crystal(3.4),
    "crowded": crystal(2.9),
    "stretched": crystal(4.4),
    "sparse": crystal(5.2),
    "nearly alone": Atoms("Au2", [[0, 0, 0], [0, 0, 3.4]]),
}


def answer(potential, atoms):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        result = potential.predict(atoms)
    return {
        "energies": result.atom_energies[0].tolist(),
        "forces": result.forces[0].tolist(),
        "force_uncertainty": result.force_uncertainties[0].tolist(),
        "guard": any("outside what the model knows" in str(warning.message) for warning in said),
    }


def answers(path):
    """In float64. The last is of networks that are lowered onto their floors."""
    potential = atomnn.load(path).to(dtype="float64")
    found = {name: answer(potential, atoms) for name, atoms in PROBES.items()}
    for symbol in potential.elements:
        potential.network.linears[symbol][-1].bias.data -= 0.45 / getattr(potential.network, f"slope_{symbol}").data
    return found | {"floor": answer(potential, PROBES["ordinary"])}


def write(folder):
    (folder / "safeguards.json").write_text(json.dumps({n: answers(folder / f"{n}.safetensors") for n in NAMES}))
    export = ["-m", "atomnn", "export", folder / "density.safetensors", "--to", "lammps"]
    subprocess.run([sys.executable, *export], check=True)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
