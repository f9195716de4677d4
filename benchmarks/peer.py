"""TorchNEP on a reference set: 120 epochs with its energy stage, in batches of about 250 atoms, like ours.

As a script, it trains a NEP model briefly, for timing: peer.py SET OUTPUT
"""

import contextlib
import io
import os
import sys
import tempfile
from pathlib import Path

import ase.io
import numpy as np
from calorine.calculators import CPUNEP
from common import data, size
from torchnep import train_nep

# The radial and angular cutoffs, and the frames in a batch. PbTe has TorchNEP's default cutoffs.
SETTINGS = {"si": ("5 5", 4), "pbte": ("8 4", 1), "ethanol": ("5 5", 28)}


def prepared(name):
    """Both parts, with molecules in a box and the energy's mean taken off, since TorchNEP works in float32."""
    parts = [ase.io.read(data(name, part), ":") for part in ("train", "test")]
    mean = np.mean([atoms.get_potential_energy() / len(atoms) for atoms in parts[0]])
    for atoms in parts[0] + parts[1]:
        atoms.calc.results["energy"] -= mean * len(atoms)
        if not atoms.pbc.any():
            atoms.center(vacuum=8)
            atoms.pbc = True
            atoms.calc.atoms = atoms.copy()
    return parts


def train(frames, cutoffs, batch, epochs, seed):
    """The text of the model file."""
    elements = sorted({symbol for atoms in frames for symbol in atoms.symbols})
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()):
        ase.io.write("train.xyz", frames)
        settings = f"type {len(elements)} {' '.join(elements)}\ncutoff {cutoffs}\nl_max 4 2 0\nbatch {batch}\n"
        Path("nep.in").write_text(settings + f"epoch {epochs}\nstage2 1\n")
        train_nep("nep.in", "train.xyz", device="cpu", run_seed=seed, prediction_interval=0)
        return Path("nep_best.txt").read_text()


def run(name, seed, path):
    """Its CPU seconds and test errors, with the model in `path`. It pays for no validation frames."""
    training, test = prepared(name)
    start = sum(os.times()[:4])  # It featurises in child processes.
    model = train(training, *SETTINGS[name], size(120, 2), seed)
    seconds = sum(os.times()[:4]) - start
    errors = {"energy": [], "force": []}
    path.write_text(model)
    for atoms in test:
        copy = atoms.copy()
        copy.calc = CPUNEP(str(path))
        errors["energy"].append((copy.get_potential_energy() - atoms.get_potential_energy()) / len(atoms))
        errors["force"].extend((copy.get_forces() - atoms.get_forces()).ravel())
    rmse = {f"{term}_rmse": np.sqrt(np.mean(np.square(values))) for term, values in errors.items()}
    return {"seconds": seconds} | rmse | {f"{term}_mae": np.mean(np.abs(values)) for term, values in errors.items()}


if __name__ == "__main__":
    name, output = sys.argv[1:]
    Path(output).write_text(train(prepared(name)[0], SETTINGS.get(name, ["8 4"])[0], batch=4, epochs=3, seed=0))
