"""Whether the validation error and the 90% interval hold on the test file, with default settings.

Usage: validation.py [SET] [--without-config-type]. By default the set is `tial`, whose few large frames are hot.
"""

import sys
import time
import warnings

import numpy as np
from common import data, size

import atomnn

warnings.simplefilter("ignore")
name = next((word for word in sys.argv[1:] if not word.startswith("--")), "tial")
training, test = (atomnn.read(data(name, part)) for part in ("train", "test"))
for atoms in training * ("--without-config-type" in sys.argv):
    atoms.info.pop("config_type", None)

print("seed  epochs  CPU s  force RMSE in meV/Å: validation, test;  in the 90% interval;  energy RMSE in meV/atom")
for seed in range(size(10, 1)):
    start = time.process_time()
    potential = atomnn.train(training, seed=seed, epochs=size(None, 2), threads=1, progress=False)
    seconds, errors, result = time.process_time() - start, atomnn.evaluate(potential, test), potential.predict(test)
    true = np.concatenate(result.forces) - np.concatenate([atoms.get_forces() for atoms in test])
    covered = np.mean(np.abs(true) < 1.645 * np.concatenate(result.force_uncertainties)[:, None])
    epochs, validation = potential.record["training"]["epochs_done"], potential.record["errors"]["validation"]
    forces = f"{1e3 * validation['force_rmse']:8.0f}{1e3 * errors.force_rmse:8.0f}"
    print(f"{seed:4}{epochs:8}{seconds:7.0f}{forces}{covered:8.0%}{1e3 * errors.energy_rmse:8.1f}", flush=True)
