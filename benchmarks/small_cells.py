"""A calculator's step for 8 and 64 silicon atoms at 1,000 K, which is mostly fixed cost.

Usage: small_cells.py MODEL [CHECKOUT]. Another checkout of atomnn, which must open the model, is timed in turn.
"""

import os
import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path

from common import hot_trajectory, replay, silicon, size

STEPS = size(300, 2)


def serve(model):
    """Answer each line of input with the seconds of a step in each cell."""
    import atomnn

    warnings.simplefilter("ignore")
    calculator = atomnn.Calculator(model, threads=1)
    cells = [(silicon(n), hot_trajectory(silicon(n), calculator, STEPS)) for n in (1, 2)]
    for _ in sys.stdin:
        for atoms, path in cells:
            start = time.perf_counter()
            replay(atoms, calculator, path)
            print((time.perf_counter() - start) / STEPS, end=" ")
        print(flush=True)


def ask(worker):
    print(file=worker.stdin, flush=True)
    return [float(word) for word in worker.stdout.readline().split()]


def compare(model, *others):
    command, pipes = [sys.executable, __file__, "--serve", model], {"stdin": -1, "stdout": -1, "text": True}
    workers = [
        subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}, **pipes)
        for checkout in (Path(__file__).parents[1], *others)
    ]
    rounds = [[ask(worker) for worker in workers] for _ in range(size(31, 2))][1:]
    for worker in workers:
        worker.communicate()
    for k, n_atoms in enumerate((8, 64)):
        print(f"{n_atoms} atoms: {1e6 * statistics.median(own[k] for own, *_ in rounds):.0f} µs a step", end="")
        ratio = others and statistics.median(own[k] / other[k] for own, other in rounds)
        print(f", {ratio:.2f} of the other checkout's" if others else "")


serve(sys.argv[2]) if sys.argv[1] == "--serve" else compare(*sys.argv[1:])
