"""What a back end computes through the second derivative, and the same by autograd on the definition."""

from dataclasses import replace

import numpy as np
import torch
from ase import Atoms
from support import alloy

from atomnn.base.runtime import numpy_dtype
from atomnn.base.scatter import scatter_sum
from atomnn.descriptors.density import Density, cubic_quadrature
from atomnn.geometry.environments import Environments
from atomnn.geometry.neighbors import find_neighbors
from atomnn.kernels import cpu
from atomnn.kernels.cpu.features import Features
from atomnn.kernels.reference.density import harmonics
from atomnn.kernels.reference.invariants import invariants
from atomnn.kernels.shapes import Basis, Channels
from atomnn.reading.labels import structure

# The first three are those of other tests too, so that their kernels compile once.
SHAPES = [
    (Basis(5.0, 8, 4), Channels(4, 6, 24, 4)),
    (Basis(4.0, 11, 5), Channels(5, 13, 5, 2)),
    (Basis(4.5, 1, 0), Channels(0, 1, 0, 0)),
    (Basis(4.3, 19, 8), Channels(8, 2, 2, 2)),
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

    descriptor = Density(["Cu", "Ag", "Au", "Pt"], basis._asdict() | shape._asdict()).to(atoms.vectors)
    for tensor in (descriptor.weights.data, descriptor.whitening, descriptor.centre):
        tensor.copy_(0.3 * random(*tensor.shape))
    directions = random(len(atoms), shape.n_features), random(len(atoms), shape.n_features), random(len(atoms.steps), 3)
    return descriptor, directions


def by_back_end(back_end, atoms, basis, shape):
    descriptor, (weight, cotangent, tangent) = inputs(atoms, basis, shape)
    if back_end is cpu:
        contraction = descriptor.from_pairs(atoms)
        assert isinstance(contraction, Features)
        rows, gradient, change = contraction.densities(), contraction.vjp(cotangent), contraction.jvp(tangent)
    else:
        contraction = descriptor.contract(replace(atoms, sublist_rows=(rows := back_end.expand(atoms, basis))))
        gradient = back_end.expand_vjp(atoms, basis, contraction.vjp(cotangent))
        change = contraction.jvp(back_end.expand_jvp(atoms, basis, tangent))
    contraction.backward(weight, cotangent)
    return rows, contraction.values, gradient, change, descriptor.weights.grad


def density(vectors, atoms, basis):
    """[sublists, lm · k] as `Basis` defines it, term by term, for autograd to differentiate."""
    scaled = vectors.norm(dim=1, keepdim=True) / basis.cutoff
    polynomials = [torch.ones_like(scaled), 2 * scaled - 1]
    while len(polynomials) < basis.n_radial:
        polynomials.append(2 * polynomials[1] * polynomials[-1] - polynomials[-2])
    radial = torch.cat(polynomials[: basis.n_radial], 1) * (1 - scaled**2) ** 2
    terms = harmonics(vectors / (scaled * basis.cutoff), basis.degree)[:, :, None] * radial[:, None]
    return scatter_sum(terms.flatten(1), atoms.pair_sublists, len(atoms.pair_counts))


def by_autograd(atoms, basis, shape):
    descriptor, (weight, cotangent, tangent) = inputs(atoms, basis, shape)
    vectors = atoms.vectors.clone().requires_grad_()
    rows, quadrature = (
        density(vectors, atoms, basis),
        cubic_quadrature(shape.cubic_degree, vectors.dtype, vectors.device),
    )
    features = invariants(rows, atoms, descriptor.mixing(atoms), shape, quadrature)
    (gradient,) = torch.autograd.grad(features, vectors, cotangent.requires_grad_(), create_graph=True)
    total = (weight * features).sum() + (tangent * gradient).sum()
    return rows, features, gradient, *torch.autograd.grad(total, [cotangent, descriptor.weights])


def assert_close(actual, expected, tolerance):
    for a, b in zip(actual, expected, strict=True):
        assert (a - b).abs().max() <= tolerance * b.abs().max()
