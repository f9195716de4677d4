"""Memory and time of training on one huge structure and on a huge dataset, each run in a process of its own.

Silicon with made-up labels, since cost does not depend on them. Runs on Linux and macOS.
"""

import csv
import multiprocessing
import statistics
import tempfile
from pathlib import Path

import numpy as np
from ase.calculators.singlepoint import SinglePointCalculator
from ase.io import Trajectory
from common import peak_gib, silicon, size


def write_frames(path, repeat, count):
    random = np.random.default_rng(0)
    with Trajectory(path, "w") as file:
        for seed in range(count := size(count, 1)):
            atoms = silicon(repeat, seed)
            forces, stress = random.normal(0, 0.5, (len(atoms), 3)), random.normal(0, 0.01, 6)
            energy = len(atoms) * random.normal(-5, 0.01)
            atoms.calc = SinglePointCalculator(atoms, energy=energy, forces=forces, stress=stress)
            file.write(atoms)
    return count * len(atoms)


def train(path, options):
    """The median seconds of an epoch, and the peak resident GiB of the whole run."""
    import atomnn

    with tempfile.TemporaryDirectory() as output:
        atomnn.train(path, output=output, validation=0, threads=1, progress=False, **options | size({}, {"epochs": 1}))
        with (Path(output) / "history.csv").open() as file:
            seconds = statistics.median(float(row["seconds"]) for row in list(csv.DictReader(file))[1:])
    return seconds, peak_gib()


def measure(title, path, n_atoms, **options):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        seconds, gib = pool.apply(train, (path, options))
    print(
        f"{title:22}{n_atoms:10,} atoms {1e6 * seconds / n_atoms:6.1f} µs per atom and epoch {gib:5.2f} GiB", flush=True
    )
    return seconds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "frames.traj"
        n_atoms = write_frames(path, 24, 1)
        chunked = measure("one frame, in chunks", path, n_atoms, epochs=5)
        whole = measure("one frame, whole", path, n_atoms, epochs=5, max_atoms=n_atoms)
        small = measure("one chunk's worth", path, n_small := write_frames(path, 5, 1), epochs=300)
        print(f"Chunks cost {chunked / whole:.2f} times the whole frame per atom,", end=" ")
        print(f"and {chunked / n_atoms / (small / n_small):.2f} times a frame that fits in one chunk")
        small = measure("64-atom frames", path, write_frames(path, 2, 3125), epochs=9)
        large = measure("64-atom frames", path, write_frames(path, 2, 31250), epochs=2)
        print(f"Ten times the data takes {large / small:.1f} times as long for an epoch")
