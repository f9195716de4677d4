"""Descriptors as a user would write them: a sound one with parameters of its own, and some that break physics."""

from typing import ClassVar

import torch
from torch import nn

from atomnn.base.validators import number
from atomnn.descriptors.base import Autodiff, Descriptor


class Moments(Descriptor):
    """Powers of the envelope, summed over each atom's neighbours, and a trained matrix on top of them."""

    defaults: ClassVar = {"cutoff": (5.0, number(1, 20))}
    n_features = 5

    def __init__(self, elements, given):
        super().__init__(elements, given)
        self.matrix = nn.Parameter(torch.eye(4) + 0.1 * torch.randn(4, 4))
        self.gain, self.shift = nn.Parameter(torch.ones(())), nn.Parameter(torch.zeros(4))

    def terms(self, vectors):
        root = (1 - vectors.square().sum(1, keepdim=True) / self.cutoff**2).clamp(min=0)
        return root ** torch.tensor([2, 3, 4, 6, 9])

    def _sums(self, atoms):
        zeros = atoms.vectors.new_zeros(len(atoms), self.n_features)
        return Autodiff(lambda vectors: zeros.index_add(0, atoms.pair_atoms, self.terms(vectors)), atoms.vectors)

    def expand(self, atoms):
        return self._sums(atoms).values

    def expand_vjp(self, atoms, cotangent):
        return self._sums(atoms).vjp(cotangent)

    def expand_jvp(self, atoms, tangent):
        return self._sums(atoms).jvp(tangent)

    def features(self, rows):
        return torch.cat([rows[:, :1], self.gain * (rows[:, 1:] @ self.matrix + self.shift).asinh()], 1)

    def contract(self, atoms):
        return Autodiff(lambda rows: self.features(rows)[atoms.order], self.rows(atoms))


class WrongSlope(Moments):
    def expand_vjp(self, atoms, cotangent):
        return 1.1 * super().expand_vjp(atoms, cotangent)


class Anisotropic(Moments):
    def terms(self, vectors):
        return super().terms(vectors * torch.tensor([1, 1, 1.001]))


class Abrupt(Moments):
    def terms(self, vectors):
        return super().terms(0.99 * vectors)


class Nonlocal(Moments):
    def features(self, rows):
        return super().features(rows * (1 + 1e-4 * len(rows)))
