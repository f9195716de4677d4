"""Time the symmetry functions beside DScribe's ACSF and TorchANI's AEV: python benchmarks/symmetry.py

Each side gets one thread, and its time includes its neighbour lists. A gradient is that of one weighted sum of the
features with respect to the positions, which is what forces need. DScribe has only a finite-difference Jacobian.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")  # Read at import.

import argparse
import time
from functools import partial
from importlib.metadata import version

import numpy as np
import torch
from ase.build import bulk, molecule
from common import size
from dscribe.descriptors import ACSF
from torchani.aev import AEVComputer

from atomnn.descriptors import make_descriptor
from atomnn.geometry.environments import Environments
from atomnn.geometry.frames import Frame
from atomnn.geometry.neighbors import find_neighbors
from atomnn.kernels.back_ends import backend

ELEMENTS, NUMBERS = ["H", "C", "N", "O"], [1, 6, 7, 8]


def molecules(n):
    """Molecules of 9 atoms each, so that TorchANI needs no padding."""
    names = ["CH3CONH2", "CH3CH2OH", "CH3OCH3"]
    images = [molecule(names[k % len(names)]) for k in range(n)]
    for seed, atoms in enumerate(images):
        atoms.rattle(0.05, seed=seed)
    return images


def cell(repeats):
    """Four elements on a diamond lattice, with 0.1 atoms/Å³ as in liquid water."""
    atoms = bulk("C", "diamond", a=4.3, cubic=True).repeat(repeats)
    atoms.numbers = np.random.default_rng(0).choice(NUMBERS, len(atoms))
    atoms.rattle(0.1, seed=0)
    atoms.wrap()
    return [atoms]


def ours(descriptor, images, dtype, weights=None):
    frames = [Frame("benchmark", None, a.numbers, a.positions, a.cell.array, a.pbc) for a in images]
    arrays = [
        find_neighbors(f, np.searchsorted(NUMBERS, f.numbers), descriptor.cutoff, np.dtype(dtype)) for f in frames
    ]
    atoms = Environments.join(arrays, len(ELEMENTS), torch.device("cpu"))
    values = descriptor.expand(atoms)
    if weights is None:
        return values[:, 1:].numpy()
    gradients = descriptor.expand_vjp(atoms, torch.nn.functional.pad(weights, (1, 0)).expand_as(values))
    forces, virials = torch.zeros(len(atoms), 3, dtype=torch.float64), torch.zeros(len(images), 6, dtype=torch.float64)
    backend(atoms).add_forces(atoms, gradients, forces, virials)
    return -forces.numpy()


def dscribe(acsf, images, weights=None):
    if weights is None:
        return np.concatenate([acsf.create(atoms) for atoms in images])
    jacobians = (acsf.derivatives(atoms, attach=True, return_descriptor=False) for atoms in images)
    return np.concatenate([jacobian.sum(0) @ weights.numpy() for jacobian in jacobians])


def torchani(computer, images, dtype, weights=None):
    species = torch.from_numpy(np.searchsorted(NUMBERS, [atoms.numbers for atoms in images]))
    positions = torch.from_numpy(np.array([atoms.positions for atoms in images], dtype))
    box = (positions.new_tensor(images[0].cell.array), torch.tensor(images[0].pbc)) if images[0].pbc.any() else ()
    values = computer(species, positions.requires_grad_(weights is not None), *box).flatten(0, 1)
    if weights is None:
        return values.numpy()
    return torch.autograd.grad(values, positions, weights.expand_as(values))[0].flatten(0, 1).numpy()


def best_time(function, seconds):
    """The result and the shortest time, after one call to warm up."""
    result, times = function(), []
    while sum(times) < seconds:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return result, min(times)


def compare(peer, system, dtype, own, rivals, n_weights, seconds):
    """Print a row for the values and, with `n_weights`, one for the gradient. The fastest of `rivals` counts."""
    cases = {"values": None}
    if n_weights:
        cases["gradient"] = torch.from_numpy(np.random.default_rng(0).normal(size=n_weights).astype(dtype))
    for quantity, weights in cases.items():
        result, own_time = best_time(partial(own, weights), seconds)
        timed = [best_time(partial(rival, weights), seconds) for rival in rivals]
        expected, peer_time = min(timed, key=lambda entry: entry[1])
        error = np.abs(result - expected).max()
        tolerance = 1e-5 if dtype == "float64" else 1e-4
        tolerance *= 1 if weights is None else np.abs(expected).max()
        assert error < tolerance, f"{peer}, {system}, {dtype}: the {quantity} differ by {error:.1e}"
        times = f"{1e3 * own_time:.2f} | {1e3 * peer_time:.2f} | {peer_time / own_time:.1f}"
        print(f"| {peer} | {system} | {dtype} | {quantity} | {times} | {error:.0e} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to repeat each measurement")
    seconds = max(parser.parse_args().seconds, 1e-9)
    torch.set_num_threads(1)
    print(", ".join(f"{name} {version(name)}" for name in ("atomnn", "dscribe", "torchani", "torch", "numba")))
    print("\n| Peer | System | Precision | Quantity | atomnn, ms | Peer, ms | Ratio | Largest difference |")
    print("|---|---|---|---|---:|---:|---:|---:|")
    systems = {"256 molecules": molecules(256), "64-atom cell": cell(2), "1000-atom cell": cell(5)}
    systems = size(systems, {"3 molecules": molecules(3), "64-atom cell": cell(2)})
    behler, ani = (make_descriptor(name, ELEMENTS, {}) for name in ("behler", "ani"))

    for system, images in systems.items():
        lists = {"g2_params": behler.settings["g2"], "g4_params": behler.settings["g4"]}
        acsf = ACSF(behler.cutoff, species=ELEMENTS, periodic=images[0].pbc.any(), **lists)
        # DScribe's Jacobian takes 6 evaluations for each atom, and 5 GB for the large cell.
        n_weights = behler.n_features - 1 if len(images[0]) < 100 else 0
        own, rival = partial(ours, behler, images, "float64"), partial(dscribe, acsf, images)
        compare("DScribe", system, "float64", own, [rival], n_weights, seconds)

    for system, images in systems.items():
        searches = ["all_pairs", "cell_list"] if images[0].pbc.any() else ["all_pairs"]
        for dtype in ("float64", "float32"):
            computers = [AEVComputer.like_1x(neighborlist=search).to(getattr(torch, dtype)) for search in searches]
            rivals = [partial(torchani, computer, images, dtype) for computer in computers]
            compare("TorchANI", system, dtype, partial(ours, ani, images, dtype), rivals, ani.n_features - 1, seconds)


if __name__ == "__main__":
    main()
