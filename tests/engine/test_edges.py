"""Pairs that lie within rounding of the cutoff or of the repulsion's onset, where two precisions may disagree."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from ase import Atoms
from back_ends import SHAPES, environments, inputs
from support import ROOT, alloys, train

import atomnn
from atomnn.geometry.verlet import SkinList
from atomnn.kernels import cpu

pytestmark = pytest.mark.filterwarnings("ignore::atomnn.ExtrapolationWarning")


@pytest.fixture(scope="module", params=[5.3, 4.7], ids=["float32 rounds up", "float32 rounds down"])
def sunken(request):
    """Every atom is below the floor, so that all take the repulsion's path, also those with a single far neighbour."""
    potential = train(alloys(6), cutoff=request.param)
    with torch.no_grad():
        for symbol in potential.elements:
            potential.network.linears[symbol][-1].bias -= 50
    return potential


def on_edges(potential, seed):
    """Dimers in any direction, some with a third atom, that are far from each other."""
    random, atoms = np.random.default_rng(seed), Atoms()
    for k in range(random.integers(1, 12)):
        a, b = random.integers(3, size=2)
        edge = random.choice([potential.cutoff, potential.safeguards.repulsion.onset[a, b]])
        edge = random.choice([edge, float(np.float32(edge))]) * (1 + random.choice([0, 2e-16, 1e-8]) * random.normal())
        direction = random.choice([random.normal(size=3), np.eye(3)[0]])
        places = np.outer([0, edge, -2.6], direction / np.linalg.norm(direction)) + np.array([0, 0, 30 * k])
        atoms += Atoms([potential.elements[n] for n in (a, b, a)], places)[: random.choice([2, 2, 3])]
    return atoms


@pytest.mark.parametrize("seed", range(15))
def test_a_pair_on_an_edge_gives_what_one_beside_it_does(sunken, seed, back_end):
    atoms = on_edges(sunken, seed)
    beside = atoms.copy()
    beside.positions *= 1 - 1e-6
    expected, calculator = sunken.predict(beside), atomnn.Calculator(sunken)
    found = sunken.predict([atoms, atoms[::-1]])
    for energies, forces in (
        (found.atom_energies[0], found.forces[0]),
        (found.atom_energies[1][::-1], found.forces[1][::-1]),
        (calculator.get_property("energies", atoms), calculator.get_forces(atoms)),
    ):
        np.testing.assert_allclose(energies, expected.atom_energies[0], atol=1e-4)
        np.testing.assert_allclose(forces, expected.forces[0], atol=1e-2)


def test_a_dimer_scan_that_ends_at_the_cutoff(sunken):
    path = [Atoms("Ag2", [[0, 0, 0], [r, 0, 0]]) for r in np.linspace(1.5, sunken.cutoff, 100)]
    result = sunken.predict(path)
    assert result.energies[-1] == pytest.approx(2 * sunken.predict(Atoms("Ag")).energies[0], abs=1e-6)
    assert not result.forces[-1].any()


@pytest.mark.parametrize(
    ("counts", "others", "n_vectors"),
    [([2], [0, 0], 2), ([2, 1], [0, 0], 2), ([1, 1], [0, 0], 1), ([1, 1], [0, -1], 2)],
)
def test_pairs_whose_sizes_disagree_never_reach_a_kernel(counts, others, n_vectors):
    with pytest.raises(ValueError, match=r"is expected|no element"):
        SkinList.of_vectors(np.zeros(2, int), np.array(counts), np.array(others), np.ones((n_vectors, 3)))


def test_the_training_kernels_refuse_arrays_of_the_wrong_size():
    basis, shape = SHAPES[0]
    atoms = environments(basis.cutoff, torch.float32, (1, 1, 1))
    descriptor, (weight, _, tangent) = inputs(atoms, basis, shape)
    contraction, forces, virials = descriptor.from_pairs(atoms), torch.zeros(len(atoms), 3), torch.zeros(3, 6)
    contraction.vjp(weight)
    for call in (
        lambda: contraction.vjp(weight[:, 1:]),
        lambda: contraction.jvp(tangent[1:]),
        lambda: contraction.backward(weight[:, 1:], None),
        lambda: cpu.add_forces(atoms, tangent[1:], forces, virials),
        lambda: cpu.add_forces(atoms, tangent, forces[1:], virials),
        lambda: cpu.pair_tangents(atoms, forces, virials[1:]),
    ):
        with pytest.raises(ValueError, match="is expected"):
            call()


@pytest.mark.slow
def test_no_kernel_reads_out_of_bounds(tmp_path):
    """Numba's checks cover the loops that it compiles, and `jit/test_staging` shows that generated ones have theirs."""
    modules = ["engine/test_edges", "engine/test_fused", "geometry/test_verlet", "geometry/test_neighbors"]
    tests = [f"tests/{name}.py" for name in (*modules, "kernels/test_back_ends", "kernels/test_several_outputs")]
    tests.append("tests/descriptors/test_symmetry.py::test_kernels_equal_the_reference")
    tests.append("tests/training/test_fused_steps.py::test_steps_equal_those_of_plain_torch")
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not slow", *tests]
    run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
