"""What `keep` and the Huber loss recover when a tenth of `si` is spoilt, and what time `keep` saves. One thread."""

import csv
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
from common import data, size

import atomnn
from atomnn.kernels.cpu import batches


def spoil(images, seed=0):
    """Noise of 1 eV/Å on forces and 0.3 eV/atom on energies, in a tenth of the frames."""
    random, images = np.random.default_rng(seed), atomnn.read(images)
    chosen = random.choice(len(images), round(0.1 * len(images)), replace=False)
    for atoms in (images[k] for k in chosen):
        atoms.calc.results["forces"] += random.normal(0, 1, (len(atoms), 3))
        atoms.calc.results["energy"] += random.normal(0, 0.3) * len(atoms)
    return images, set(chosen.tolist())


def seconds_per_epoch(images, keep):
    """In the backward pass, and in all. The run is too short for a warm-up, so every epoch drops frames."""
    share, spent = batches.share, []

    def timed(kernel, *args):
        start = time.perf_counter()
        share(kernel, *args)
        if kernel.__name__ == "backward":
            spent.append(time.perf_counter() - start)

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(batches, "share", timed):
        atomnn.train(images, keep=keep, epochs=9, validation=0, threads=1, progress=False, output=folder)
        with (Path(folder) / "history.csv").open() as file:
            return sum(spent[1:]) / 9, sum(float(row["seconds"]) for row in csv.DictReader(file)) / 9


if __name__ == "__main__":
    clean = atomnn.read(data("si", "train"))
    ratios = [np.divide(seconds_per_epoch(clean, 0.6), seconds_per_epoch(clean, 1)) for _ in range(size(5, 1))]
    backward, whole = map(statistics.median, zip(*ratios, strict=True))
    print(f"keep=0.6: the backward pass takes {backward:.2f} of its full time, and the whole epoch {whole:.2f}")

    spoilt, chosen = spoil(clean)
    for title, images, options in (
        ("clean", clean, {}),
        ("spoilt", spoilt, {}),
        ("spoilt, keep=0.85", spoilt, {"keep": 0.85}),
        ("spoilt, huber=0.1", spoilt, {"huber": 0.1}),
    ):
        potential = atomnn.train(images, epochs=size(None, 3), threads=1, progress=False, **options)
        errors = atomnn.evaluate(potential, data("si", "test"))
        print(f"{title:18} test RMSE {1e3 * errors.energy_rmse:5.1f} meV/atom {1e3 * errors.force_rmse:5.1f} meV/Å")
        if listed := {row["index"] for row in potential.record["training"]["dropped"]}:
            print(f"  lists {len(listed)} frames, with {len(listed & chosen)} of the {len(chosen)} spoilt ones")
