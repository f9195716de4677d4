"""The table of `make test-gpu`: the device tests, and a device's speed beside one CPU core.

It needs no reference data. A part that fails gets a row that says so, and the others still run.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"

import argparse
import importlib.util
import platform
import subprocess
import sys
import time
import traceback
import warnings
from pathlib import Path

import numpy as np
import torch
from ase.build import bulk
from common import hot_trajectory, median_seconds, replay, six_networks, size

import atomnn
from atomnn.base.runtime import resolve_device

ROOT = Path(__file__).parents[1]


def row(what, core="", device="", ratio=None):
    print(f"| {what} | {core} | {device} | {'' if ratio is None else f'{ratio:.2f}'} |", flush=True)


def finish(device):
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def back_ends(device):
    """Set each in turn. The CPU's own work is not affected."""
    with_triton = device.type == "cuda" and importlib.util.find_spec("triton")
    for name, value in [("default", ""), *[("triton", "triton")] * bool(with_triton)]:
        os.environ["ATOMNN_BACKEND"] = value
        yield f"{name} back end"
    os.environ["ATOMNN_BACKEND"] = ""


@torch.no_grad()
def networks(device):
    (network, images), (other, _) = six_networks(), six_networks()
    batch = atomnn.FeatureBatch.from_images(images)
    other, moved = other.to(device), batch.to(device)
    torch.testing.assert_close(other(moved).cpu(), network(batch), rtol=0, atol=1e-3)
    core, own = median_seconds(15, core=lambda: network(batch), own=lambda: (other(moved), finish(device))).values()
    row("Six networks on 10,000 atoms", f"{1e3 * core:.2f} ms", f"{1e3 * own:.2f} ms", core / own)


def tests(_):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "tests/devices/test_device.py"]
    done = subprocess.run([*command, "tests/devices/test_triton.py"], cwd=ROOT, stdout=subprocess.PIPE, text=True)
    row("Tests", device=done.stdout.splitlines()[-1])
    if done.returncode:
        raise RuntimeError(done.stdout)


def training(device, epochs):
    frames, test = (atomnn.read(ROOT / f"data/alloy_{part}.traj") for part in ("train", "test"))

    def run(where):
        options = {"device": where, "threads": 1, "progress": False}
        atomnn.train(test, epochs=1, **options)  # Compiles the kernels.
        start = time.perf_counter()
        potential = atomnn.train(frames, epochs=epochs, **options)
        seconds, errors = time.perf_counter() - start, atomnn.evaluate(potential, test)
        return seconds, f"{seconds:.1f} s, to a force RMSE of {1e3 * errors.force_rmse:.1f} meV/Å"

    core, its_text = run("cpu")
    for name in back_ends(device):
        seconds, text = run(device)
        row(f"Default training, {name}", its_text, text, core / seconds)


def dynamics(device, copies):
    """Whole calculator steps along a hot trajectory of 500 atoms, repeated along each axis."""
    potential = atomnn.train(ROOT / "data/alloy_train.traj", epochs=size(20, 1), progress=False)
    cell = bulk("Cu", a=3.6, cubic=True) * 5
    path = hot_trajectory(cell, atomnn.Calculator(potential), 6)
    atoms, origins = cell * copies, np.indices([copies] * 3).reshape(3, -1).T @ cell.cell.array

    def run(where):
        calculator = atomnn.Calculator(potential, device=where, threads=1)
        steps = ((origins[:, None] + positions).reshape(-1, 3) for positions in path)
        replay(atoms, calculator, [next(steps)])  # Compiles the kernels, and builds the neighbour list.
        start = time.perf_counter()
        forces = replay(atoms, calculator, steps)
        return 1e6 * (time.perf_counter() - start) / len(atoms) / (len(path) - 1), forces

    core, expected = run("cpu")
    for name in back_ends(device):
        own, forces = run(device)
        np.testing.assert_allclose(forces, expected, atol=1e-3)
        row(f"Forces of {len(atoms):,} Cu, {name}", f"{core:.2f} µs per atom", f"{own:.2f} µs per atom", core / own)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--short", action="store_true", help="no tests, five epochs and 4,000 atoms")
    arguments = parser.parse_args()
    try:
        device = resolve_device(arguments.device)
    except atomnn.InputError as error:
        sys.exit(str(error))
    warnings.simplefilter("ignore", atomnn.errors.AtomnnWarning)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    print(f"atomnn {atomnn.__version__}, torch {torch.__version__}, Python {platform.python_version()}\n")
    print(f"| | One core | {name} | Times as fast |\n|---|---|---|---|")
    epochs, copies = size((5, 2), (1, 1)) if arguments.short else (None, 6)
    parts, failures = [(networks,), (training, epochs), (dynamics, copies)], []
    for part, *settings in parts if arguments.short else [(tests,), *parts]:
        try:
            part(device, *settings)
        except Exception as error:
            row(part.__name__, device=f"failed with {type(error).__name__}")
            failures.append(traceback.format_exc())
    sys.exit("\n".join(["", *failures]) if failures else 0)
