"""force_uncertainty against the true error, for the models of accuracy.py.

Usage: uncertainty.py [SET...]. A set's committee is the default model of seeds 0 to 3; a missing one is trained first.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from common import data, langevin, size
from scipy.stats import mannwhitneyu, spearmanr

import atomnn

FOLDER = Path("runs/accuracy")


def model(name, seed):
    path = FOLDER / f"{name}-default-{seed}.safetensors"
    if not path.exists():
        atomnn.train(data(name, "train"), seed=seed, epochs=size(None, 1), threads=1, progress=False).save(path)
    return atomnn.load(path)


def rms(frames):
    return np.array([np.sqrt(np.mean(values**2)) for values in frames])


def scores(stated, errors):
    """From each frame's [atoms] stated errors and [atoms, 3] true ones."""
    by_frame, each, true = spearmanr(rms(stated), rms(errors))[0], np.concatenate(stated), np.concatenate(errors)
    by_atom, covered = spearmanr(each, np.linalg.norm(true, axis=1))[0], np.mean(np.abs(true) < 1.645 * each[:, None])
    factor = np.exp(np.median(np.abs(np.log(rms(stated) / rms(errors)))))
    return f"{by_frame:9.2f}{by_atom:9.2f}{covered:9.0%}{factor:9.2f}"


def stated_in_dynamics(potential, start, kelvin):
    """For 200 frames, 50 fs apart."""
    atoms = start.copy()
    atoms.calc = atomnn.Calculator(potential)
    dynamics = langevin(atoms, kelvin, 0.5, seed=0)
    dynamics.run(size(4000, 1))
    return rms(atoms.calc.get_property("force_uncertainty", atoms) for _ in range(size(200, 3)) if dynamics.run(100))


warnings.simplefilter("ignore")
print("set      method     Spearman by frame, by atom; in the 90% interval; a frame's median factor")
for name in sys.argv[1:] or ["si", "mo", "3bpa"]:
    test, potentials = atomnn.read(data(name, "test")), [model(name, seed) for seed in range(4)]
    results, labels = [potential.predict(test) for potential in potentials], [atoms.get_forces() for atoms in test]
    errors = [[a - b for a, b in zip(result.forces, labels, strict=True)] for result in results]
    for seed, result in enumerate(results):
        print(f"{name:9}seed {seed}   {scores(result.force_uncertainties, errors[seed])}")
    members = zip(*(result.forces for result in results), strict=True)
    spreads = [np.sqrt(np.var(forces, 0, ddof=1).mean(1)) for forces in members]
    print(f"{name:9}committee{scores(spreads, errors[0])}")
    if name == "3bpa":
        start = atomnn.read(data(name, "train"))[0]
        ordinary, hot = (stated_in_dynamics(potentials[0], start, kelvin) for kelvin in (300, 600))
        print(f"{name:9}AUROC of 600 K against 300 K: {mannwhitneyu(hot, ordinary)[0] / hot.size / ordinary.size:.3f}")
