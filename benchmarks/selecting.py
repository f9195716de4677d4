"""Time and peak memory of `select` on short and long trajectories of 64 silicon atoms. Usage: selecting.py MODEL"""

import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import ase.io
from common import peak_gib, silicon, size


def measure(model, path):
    import atomnn

    start = time.perf_counter()
    atomnn.select(model, path, 100)
    return time.perf_counter() - start, peak_gib()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for count in size((10_000, 100_000), [110]):
            with (path := Path(folder) / "md.xyz").open("w") as file:
                for seed in range(count):
                    ase.io.write(file, silicon(2, seed), "extxyz")
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                seconds, gib = pool.apply(measure, (sys.argv[1], path))
            print(f"100 of {count:7,} frames: {seconds:4.0f} s, {gib:.2f} GiB", flush=True)
