"""Test errors with the default settings, on one thread. Usage: accuracy.py SET [SEEDS]."""

import sys
import time

from common import data

import atomnn

name, n_seeds = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 3
for seed in range(n_seeds):
    start = time.process_time()
    potential = atomnn.train(data(name, "train"), seed=seed, threads=1, progress=False)
    print(f"{name}, seed {seed}, {time.process_time() - start:.0f} CPU seconds: ", end="")
    print(atomnn.evaluate(potential, data(name, "test")), flush=True)
