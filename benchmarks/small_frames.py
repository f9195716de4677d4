"""The commands on 100,000 frames of three atoms, beside those of another checkout.

Usage: small_frames.py [CHECKOUT]. Each command first runs on a few frames, to compile its kernels.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import size

_SPRINGS = (0, 1, 0.96, 40), (0, 2, 0.96, 40), (1, 2, 1.52, 8)  # Two atoms, Å and eV/Å²


def write_waters(path, count):
    positions = np.random.default_rng(0).normal([[0, 0, 0], [0.96, 0, 0], [-0.24, 0.93, 0]], 0.04, (count, 3, 3))
    energies, forces = np.zeros(count), np.zeros_like(positions)
    for i, j, length, stiffness in _SPRINGS:
        distances = np.linalg.norm(vectors := positions[:, j] - positions[:, i], axis=1)
        energies += stiffness / 2 * (distances - length) ** 2
        forces[:, i] += (pull := (stiffness * (1 - length / distances))[:, None] * vectors)
        forces[:, j] -= pull
    form = '3\nProperties=species:S:1:pos:R:3:forces:R:3 energy=%.8f pbc="F F F"'
    form += "".join(f"\n{symbol}" + " %.8f" * 6 for symbol in "OHH")
    np.savetxt(path, np.column_stack([energies, np.concatenate([positions, forces], 2).reshape(count, -1)]), form)


def measure(checkout, command, folder):
    """CPU seconds and peak GiB."""
    environment = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([sys.executable, "-m", "atomnn", *command.split()], cwd=folder, env=environment, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"atomnn {command} failed in {checkout}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2 ** (30 if sys.platform == "darwin" else 20)


with tempfile.TemporaryDirectory() as folder:
    write_waters(Path(folder) / "few.xyz", 30)
    write_waters(Path(folder) / "many.xyz", size(100_000, 40))
    checkouts = [Path(__file__).resolve().parents[1], *(Path(name).resolve() for name in sys.argv[1:])]
    for form in (
        "train {data}.xyz -o {k}{data} --epochs 1",
        "predict {k}many/model.safetensors {data}.xyz -o {k}{data}.xyz",
    ):
        seconds = []
        for k, checkout in enumerate(checkouts):
            _, (cpu, gib) = (measure(checkout, form.format(data=data, k=k), folder) for data in ("few", "many"))
            print(
                f"{form.split()[0]}, {'that checkout' if k else 'this one'}: {cpu:.1f} CPU s and {gib:.2f} GiB",
                flush=True,
            )
            seconds.append(cpu)
        if len(seconds) > 1:
            print(f"  {seconds[1] / seconds[0]:.2f} times as fast; the aim is 3")
