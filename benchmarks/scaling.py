"""The calculator on two threads, on a million atoms, and at its start. Usage: scaling.py SILICON_MODEL"""

import os

os.environ["OMP_NUM_THREADS"] = "1"

import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from common import hot_trajectory, median_seconds, peak_gib, replay, silicon, size

import atomnn

MODEL, CONTEXT = sys.argv[1], multiprocessing.get_context("spawn")
FIRST_FORCES = f"""
import atomnn
from ase.build import bulk
atomnn.Calculator({MODEL!r}).get_forces(bulk({size("Si", "Cu")!r}))
"""


def step_time(path, threads=1, copies=1, barrier=None):
    """µs per atom and step along a trajectory, with its cell repeated along each axis, and the peak memory."""
    calculator, cell = atomnn.Calculator(MODEL, threads=threads), silicon(8)
    replay(cell.copy(), calculator, path[:1] + 1)
    atoms, origins = cell * copies, np.indices([copies] * 3).reshape(3, -1).T @ cell.cell.array
    if barrier:
        barrier.wait()
    start = time.perf_counter()
    replay(atoms, calculator, ((origins[:, None] + positions).reshape(-1, 3) for positions in path))
    return 1e6 * (time.perf_counter() - start) / len(path) / len(atoms), peak_gib()


def in_a_process(*arguments):
    with ProcessPoolExecutor(1, CONTEXT) as pool:
        return pool.submit(step_time, *arguments).result()


def python(code):
    return lambda: subprocess.run([sys.executable, "-c", code], check=True)


if __name__ == "__main__":
    path = hot_trajectory(silicon(8), atomnn.Calculator(MODEL), size(200, 2))
    with ProcessPoolExecutor(2, CONTEXT) as pool, CONTEXT.Manager() as manager:
        barrier, shares = manager.Barrier(2), []
        for _ in range(size(15, 1)):
            threads = step_time(path, 2)[0]
            jobs = [pool.submit(step_time, path, 1, 1, barrier) for _ in range(2)]
            shares.append(np.mean([job.result()[0] for job in jobs]) / 2 / threads)
    low, median, high = np.quantile(shares, [0.25, 0.5, 0.75])
    print(
        f"Two threads give {median:.0%} of the throughput of two processes; the quartiles are {low:.0%} and {high:.0%}"
    )

    (small, _), (large, gib) = in_a_process(path[:20], 1, 1), in_a_process(path[:20], 1, size(7, 2))
    print(
        f"4,096 atoms {small:.2f} µs, {4096 * 7**3:,} atoms {large:.2f} µs ({large / small:.2f} times), {gib:.2f} GiB"
    )

    ours, imports = median_seconds(5, ours=python(FIRST_FORCES), imports=python("import torch, ase.io")).values()
    print(f"First forces after {ours:.2f} s, where importing torch and ase.io takes {imports:.2f} s")
