"""The loop of examples/active_learning.py, with `select` and with frames drawn at random from the same simulations."""

import itertools
import runpy
import warnings
from pathlib import Path

import numpy as np
from ase.calculators.emt import EMT
from common import size

import atomnn

example = runpy.run_path(str(Path(__file__).parent.parent / "examples/active_learning.py"))


def at_random(seed):
    random = np.random.default_rng(seed)

    def select(_, trajectory, n):
        frames = list(trajectory)
        return [frames[k] for k in random.choice(len(frames), n, replace=False)]

    return select


warnings.simplefilter("ignore")
test = example["hot_frames"](EMT(), size(100, 2))
print("method  new labels  force RMSE on hot frames in meV/Å: seeds 0, 1, 2, and their mean")
for method, per_round in size((("select", 3), ("random", 3), ("random", 6)), [("random", 1)]):
    errors = []
    for seed in range(size(3, 1)):
        select = atomnn.select if method == "select" else at_random(seed)
        *_, potential = itertools.islice(example["learn"](EMT(), per_round, select, seed), size(None, 2))
        errors.append(1e3 * atomnn.evaluate(potential, test).force_rmse)
    cells = "".join(f"{error:8.1f}" for error in [*errors, np.mean(errors)])
    print(f"{method}{per_round * example['ROUNDS']:12}{cells}", flush=True)
