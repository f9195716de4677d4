"""A device against one CPU core: the grouped networks, default training, and a million atoms of silicon."""

import os

os.environ["OMP_NUM_THREADS"] = "1"

import argparse
import importlib.util
import sys
import time
import warnings

import numpy as np
import torch
from common import data, hot_trajectory, median_seconds, replay, silicon, six_networks, size

import atomnn
from atomnn.base.runtime import resolve_device


def finish(device):
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def back_ends(device):
    """Set each in turn. The CPU's own work is not affected."""
    with_triton = device.type == "cuda" and importlib.util.find_spec("triton")
    for name, value in [("default", ""), *[("triton", "triton")] * bool(with_triton)]:
        os.environ["ATOMNN_BACKEND"] = value
        yield f"{device}, {name} back end"


@torch.no_grad()
def networks(device):
    (network, images), (other, _) = six_networks(), six_networks()
    batch = atomnn.FeatureBatch.from_images(images)
    other, moved = other.to(device), batch.to(device)
    torch.testing.assert_close(other(moved).cpu(), network(batch), rtol=0, atol=1e-3)
    core, own = median_seconds(15, core=lambda: network(batch), own=lambda: (other(moved), finish(device))).values()
    print(f"Six networks on 10,000 atoms: one core {1e3 * core:.2f} ms, {device} {1e3 * own:.2f} ms")
    print(f"  {core / own:.1f} times as fast; the aim is 20")


def training(device, epochs):
    def run(where):
        options = {"device": where, "threads": 1, "progress": False}
        atomnn.train(atomnn.read(data("limonitio", "test")), epochs=1, **options)  # Compiles the kernels.
        start = time.perf_counter()
        potential = atomnn.train(data("limonitio", "train"), epochs=epochs, **options)
        seconds, errors = time.perf_counter() - start, atomnn.evaluate(potential, data("limonitio", "test"))
        rmse = f"{1e3 * errors.energy_rmse:.2f} meV/atom and {1e3 * errors.force_rmse:.1f} meV/Å"
        return seconds, f"{seconds:.1f} s, to test RMSEs of {rmse}"

    core, text = run("cpu")
    print(f"Training on limonitio: one core {text}")
    for name in back_ends(device):
        seconds, text = run(device)
        print(f"  {name}: {text}; {core / seconds:.2f} times as fast; the aim is 10")


def dynamics(device, epochs, copies):
    """Whole calculator steps along a hot trajectory of 1,000 atoms, repeated along each axis."""
    potential, cell = atomnn.train(data("si", "train"), epochs=epochs, progress=False), silicon(5)
    path = hot_trajectory(cell, atomnn.Calculator(potential), 6)
    atoms, origins = cell * copies, np.indices([copies] * 3).reshape(3, -1).T @ cell.cell.array

    def run(where, threads):
        calculator = atomnn.Calculator(potential, device=where, threads=threads)
        steps = ((origins[:, None] + positions).reshape(-1, 3) for positions in path)
        replay(atoms, calculator, [next(steps)])  # Compiles the kernels, and builds the neighbour list.
        start = time.perf_counter()
        forces = replay(atoms, calculator, steps)
        return len(atoms) * (len(path) - 1) / (time.perf_counter() - start), forces

    core, expected = run("cpu", 1)
    print(f"Energy and forces of {len(atoms):,} Si, between neighbour searches: one core {core:.2e} atom-steps/s")
    for name in back_ends(device):
        rate, forces = run(device, 1)
        np.testing.assert_allclose(forces, expected, atol=1e-3)
        print(f"  {name}: {rate:.2e}; {rate / core:.2f} times as fast; the aim is 5e7")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--short", action="store_true", help="five epochs and 8,000 atoms, to try the command")
    arguments = parser.parse_args()
    try:
        device = resolve_device(arguments.device)
    except atomnn.InputError as error:
        sys.exit(str(error))
    warnings.simplefilter("ignore", atomnn.errors.AtomnnWarning)
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else device, "with torch", torch.__version__)
    epochs, copies = size((5, 2), (1, 1)) if arguments.short else (None, 10)
    networks(device)
    training(device, epochs)
    dynamics(device, epochs, copies)
