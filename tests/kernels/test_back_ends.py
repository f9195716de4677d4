"""The compiled kernels against autograd on the plain torch definition."""

import numpy as np
import pytest
import torch
from ase import Atoms
from support import alloy

from atomnn.descriptors.density import cubic_quadrature
from atomnn.environments import Environments
from atomnn.kernels import cpu, reference
from atomnn.kernels.shapes import Basis, Channels, Mixing
from atomnn.neighbors import find_neighbors
from atomnn.reading.labels import structure
from atomnn.runtime import numpy_dtype, using_threads

SHAPES = [
    (Basis(5.0, 8, 4), Channels(4, 8, 16, 3)),
    (Basis(4.0, 3, 6), Channels(6, 3, 5, 4)),
    (Basis(4.5, 1, 0), Channels(0, 1, 0, 0)),
]


def environments(cutoff, dtype, repeat=(3, 2, 2), device="cpu"):
    """A crystal, a lone atom, and atoms on the z axis, where spherical angles are singular."""
    images = [alloy(0, repeat), Atoms("Cu"), Atoms("CuAuCu", [[0, 0, -2], [0, 0, 0], [0, 0, 2.2]])]
    frames = [
        find_neighbors(structure(a, "test", 0), np.searchsorted([29, 47, 79], a.numbers), cutoff, numpy_dtype(dtype))
        for a in images
    ]
    return Environments.join(frames, 4, torch.device(device))


def inputs(atoms, basis, shape):
    generator = torch.Generator().manual_seed(0)

    def random(*size):
        return torch.randn(size, generator=generator, dtype=atoms.vectors.dtype).to(atoms.vectors.device)

    weights, bias = 0.3 * random(16, basis.degree + 1, basis.n_radial, shape.n_channels), random(4, shape.n_channels)
    quadrature = cubic_quadrature(shape.cubic_degree, weights.dtype, weights.device)
    directions = random(len(atoms), shape.n_features), random(len(atoms), shape.n_features), random(len(atoms.steps), 3)
    mixing = Mixing(
        weights.requires_grad_(), bias.requires_grad_(), 4 * atoms.species[atoms.shell_atoms] + atoms.shell_species
    )
    return (mixing, shape, quadrature), directions


def by_back_end(back_end, atoms, basis, shape):
    parameters, (weight, cotangent, tangent) = inputs(atoms, basis, shape)
    contraction = back_end.contract(back_end.expand(atoms, basis), atoms, *parameters)
    gradient = back_end.expand_vjp(atoms, basis, contraction.vjp(cotangent))
    change = contraction.jvp(back_end.expand_jvp(atoms, basis, tangent))
    contraction.backward(weight, cotangent)
    return contraction.values, gradient, change, parameters[0].weights.grad, parameters[0].bias.grad


def by_autograd(atoms, basis, shape):
    parameters, (weight, cotangent, tangent) = inputs(atoms, basis, shape)
    vectors = atoms.vectors.clone().requires_grad_()
    features = reference.invariants(reference.density(vectors, atoms, basis), atoms, *parameters)
    (gradient,) = torch.autograd.grad(features, vectors, cotangent.requires_grad_(), create_graph=True)
    total = (weight * features).sum() + (tangent * gradient).sum()
    return features, gradient, *torch.autograd.grad(total, [cotangent, *parameters[0][:2]])


def assert_close(actual, expected, tolerance):
    for a, b in zip(actual, expected, strict=True):
        assert (a - b).abs().max() <= tolerance * b.abs().max()


@pytest.mark.parametrize("back_end", [cpu, reference])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 2e-5)])
@pytest.mark.parametrize(("basis", "shape"), SHAPES)
def test_back_ends_equal_autograd_through_the_second_derivative(back_end, basis, shape, dtype, tolerance):
    atoms = environments(basis.cutoff, dtype)
    assert_close(by_back_end(back_end, atoms, basis, shape), by_autograd(atoms, basis, shape), tolerance)


def test_threads_share_the_work_and_change_nothing():
    atoms = environments(5.0, torch.float64, repeat=(8, 7, 7))
    with using_threads(3):
        assert cpu.run(lambda thread, _: thread, len(atoms) // cpu.WIDTH, cpu._GRAIN) == [0, 1, 2]
        threaded, again = by_back_end(cpu, atoms, *SHAPES[0]), by_back_end(cpu, atoms, *SHAPES[0])
    assert_close(threaded, again, 0)
    assert_close(threaded, by_back_end(cpu, atoms, *SHAPES[0]), 1e-12)


def test_pair_tangents_are_the_transpose_of_forces_in_both_back_ends():
    whole = environments(5.0, torch.float64)
    torch.manual_seed(0)
    for atoms in whole.chunks(20):
        gradients = torch.randn_like(atoms.vectors)
        weights = torch.randn(len(whole), 3).double(), torch.randn(3, 6).double()
        results = []
        for back_end in (cpu, reference):
            forces, virials = map(torch.zeros_like, weights)
            back_end.add_forces(atoms, gradients, forces, virials)
            tangents = back_end.pair_tangents(atoms, *weights)
            total = (forces * weights[0]).sum() + (virials * weights[1]).sum()
            assert (tangents * gradients).sum().item() == pytest.approx(total.item(), rel=1e-12)
            results.append((forces, virials, tangents))
        assert_close(*results, 1e-13)


def test_the_reference_stays_on_its_device():
    """The meta device has no data, so a copy to the host or a stray CPU tensor raises."""
    results = by_back_end(reference, environments(5.0, torch.float32, device="meta"), *SHAPES[0])
    assert {result.device.type for result in results} == {"meta"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_the_reference_on_cuda_equals_the_compiled_kernels():
    on_gpu = by_back_end(reference, environments(5.0, torch.float64, device="cuda"), *SHAPES[0])
    assert_close([t.cpu() for t in on_gpu], by_back_end(cpu, environments(5.0, torch.float64), *SHAPES[0]), 1e-11)
