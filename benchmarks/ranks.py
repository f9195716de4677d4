"""The epochs of `limonitio` on two ranks against one process, each with one thread, for three sizes of batch."""

import csv
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import data, size

LAUNCHERS = [], ["-m", "torch.distributed.run", "--nproc-per-node", "2"]


def epoch_seconds(launcher, batch_size):
    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder, "options.toml")).write_text(f"batch_size = {batch_size}\nepochs = 5\nthreads = 1\n")
        command = [*launcher, "-m", "atomnn", "train", data("limonitio", "train"), "-o", folder, "--config", config]
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        subprocess.run([sys.executable, *command], check=True, capture_output=True, env=environment)
        with Path(folder, "history.csv").open() as file:
            return statistics.median(float(row["seconds"]) for row in list(csv.DictReader(file))[1:])


for batch_size in size((4, 16, 64), [4]):
    rounds = [[epoch_seconds(launcher, batch_size) for launcher in LAUNCHERS] for _ in range(size(3, 1))]
    one, two = map(statistics.median, zip(*rounds, strict=True))
    print(f"Batches of {batch_size}: an epoch takes {one:.2f} s, and {two:.2f} s on two ranks; ratio {one / two:.2f}")
