"""Symmetry functions in plain torch. They run on any device, and define what `cpu.symmetry` must give."""

import math

import numpy as np
import torch
from torch import Tensor

from atomnn.base.scatter import scatter_sum
from atomnn.geometry.environments import Environments
from atomnn.kernels.reference.autodiff import Autodiff
from atomnn.kernels.shapes import constant
from atomnn.kernels.symmetry_shapes import Angular, Functions


def _envelope(distances: Tensor, cutoff: float) -> Tensor:
    return (1 + torch.cos(math.pi * (distances / cutoff).clamp(max=1))) / 2


def _triplets(atoms: Environments, cutoff: float) -> tuple[Tensor, Tensor]:
    """Every j < k among the pairs within the cutoff that have the same central atom."""
    within, centres = atoms.within(cutoff), atoms.pair_atoms
    near = torch.argsort((~within).byte(), stable=True)
    n_so_far, ends = within.cumsum(0), scatter_sum(within.long(), centres, len(atoms)).cumsum(0)
    n_later = (ends[centres] - n_so_far) * within
    first = torch.repeat_interleave(n_later, output_size=atoms.n_triplets)
    rank = torch.arange(len(first), device=near.device) - (n_later.cumsum(0) - n_later)[first]
    return first, near[n_so_far[first] + rank]


def _sent(table: np.ndarray, like: Tensor) -> Tensor:
    """A table on a tensor's device and in its type, without a copy after the first."""
    return _constant(tuple(table.flat), like.dtype, like.device).view(table.shape)


@constant
def _constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=dtype, device=device)


def _angular_terms(one: Tensor, other: Tensor, family: Angular) -> Tensor:
    """[triplets, functions] from the vectors to the two neighbours."""
    r_j, r_k = one.norm(dim=1, keepdim=True), other.norm(dim=1, keepdim=True)
    cosine = (one * other).sum(1, keepdim=True) / (r_j * r_k)
    p, q, zeta = _sent(family.angles[family.factors[:, 0]], one).T
    eta, shift = _sent(family.gaussians[family.factors[:, 1]], one).T
    base = (1 + p * cosine + q * (1 - (family.shrink * cosine) ** 2).sqrt()) / 2
    envelope = _envelope(r_j, family.cutoff) * _envelope(r_k, family.cutoff)
    square = ((r_j + r_k) / 2 - shift) ** 2 if family.shifted else r_j**2 + r_k**2
    if family.closed:
        r_jk = (one - other).norm(dim=1, keepdim=True)
        envelope, square = envelope * _envelope(r_jk, family.cutoff), square + r_jk**2
    # Rounding can take the base just below zero for collinear atoms.
    return 2 * base.clamp(min=0) ** zeta * torch.exp(-eta * square) * envelope


def symmetry_functions(vectors: Tensor, atoms: Environments, functions: Functions) -> Tensor:
    """[atoms, features] as a differentiable function of the pair vectors."""
    centres, species = atoms.pair_atoms, atoms.sublist_species[atoms.pair_sublists]
    rows = centres * functions.n_features

    def place(terms: Tensor, starts: Tensor) -> Tensor:
        index = starts[:, None] + torch.arange(terms.shape[1], device=terms.device)
        return scatter_sum(terms.flatten(), index.flatten(), len(atoms) * functions.n_features)

    radial, distances = functions.radial, vectors.norm(dim=1, keepdim=True)
    out = place((1 - (distances / radial.cutoff) ** 2).clamp(min=0) ** 2, rows)
    eta, shift = _sent(radial.gaussians, vectors).T
    terms = radial.height * torch.exp(-eta * (distances - shift) ** 2) * _envelope(distances, radial.cutoff)
    out = out + place(terms, rows + _sent(radial.starts, rows)[species])
    for family in functions.angular:
        j, k = _triplets(atoms, family.cutoff)
        starts = rows[j] + _sent(family.starts, rows)[species[j], species[k]]
        out = out + place(_angular_terms(vectors.index_select(0, j), vectors.index_select(0, k), family), starts)
    return out.view(len(atoms), functions.n_features)


def expand(atoms: Environments, functions: Functions) -> Tensor:
    """[atoms, features] the symmetry functions."""
    return symmetry_functions(atoms.vectors, atoms, functions)


def expand_vjp(atoms: Environments, functions: Functions, cotangent: Tensor) -> Tensor:
    """[pairs, 3] the gradient of Σ cotangent · features."""
    return Autodiff(lambda vectors: symmetry_functions(vectors, atoms, functions), atoms.vectors).vjp(cotangent)


def expand_jvp(atoms: Environments, functions: Functions, tangent: Tensor) -> Tensor:
    """[atoms, features] the change in the features for a change in the pair vectors."""
    return Autodiff(lambda vectors: symmetry_functions(vectors, atoms, functions), atoms.vectors).jvp(tangent)
