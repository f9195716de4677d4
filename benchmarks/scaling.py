"""The calculator on two threads, on a million atoms, and at its start. Usage: scaling.py SILICON_MODEL"""

import os

os.environ["OMP_NUM_THREADS"] = "1"

import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from common import hot_trajectory, median_seconds, peak_gib, replay, silicon

import atomnn

MODEL = sys.argv[1]
FIRST_FORCES = f"""
import atomnn
from ase.build import bulk
atomnn.Calculator({MODEL!r}).get_forces(bulk("Si"))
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


def in_processes(count, *arguments):
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as pool:
        barrier = manager.Barrier(count)
        return np.mean([job.result() for job in [pool.submit(step_time, *arguments, barrier) for _ in range(count)]], 0)


def python(code):
    return lambda: subprocess.run([sys.executable, "-c", code], check=True)


if __name__ == "__main__":
    path = hot_trajectory(silicon(8), atomnn.Calculator(MODEL), 400)
    rounds = [(in_processes(1, path, 2, 1)[0], in_processes(2, path, 1, 1)[0] / 2) for _ in range(3)]
    threads, processes = np.median(rounds, 0)
    print(f"Two threads {threads:.2f} µs per atom and step, two processes {processes:.2f}: {processes / threads:.0%}")

    (small, _), (large, gib) = in_processes(1, path[:40], 1, 1), in_processes(1, path[:40], 1, 7)
    print(
        f"4,096 atoms {small:.2f} µs, {4096 * 7**3:,} atoms {large:.2f} µs ({large / small:.2f} times), {gib:.2f} GiB"
    )

    ours, imports = median_seconds(5, ours=python(FIRST_FORCES), imports=python("import torch, ase.io")).values()
    print(f"First forces after {ours:.2f} s, where importing torch and ase.io takes {imports:.2f} s")
