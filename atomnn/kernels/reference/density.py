"""The density of `shapes.Basis` and its two derivatives in plain torch.

They are written in closed form and for all harmonics at once, because a GPU pays for each operation, however small.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.polynomial import chebyshev
from scipy.integrate import lebedev_rule
from torch import Tensor

from atomnn.base.scatter import scatter_sum
from atomnn.geometry.environments import Environments
from atomnn.kernels.shapes import Basis, constant, legendre_recurrence


def harmonics(directions: Tensor, degree: int) -> Tensor:
    """[..., lm] real spherical harmonics of unit vectors."""
    x, y, z = directions.unbind(-1)
    table = legendre_recurrence(degree).tolist()
    real, imaginary = torch.ones_like(x), torch.zeros_like(x)
    values = {}
    for m in range(degree + 1):
        previous, current = torch.zeros_like(z), torch.full_like(z, table[m][m][0])
        for l in range(m, degree + 1):
            if l > m:
                a, b = table[l][m]
                previous, current = current, a * z * current - b * previous
            values[l * l + l - m] = current * imaginary
            values[l * l + l + m] = current * real
        real, imaginary = real * x - imaginary * y, real * y + imaginary * x
    return torch.stack([values[index] for index in sorted(values)], -1)


class _Tables(NamedTuple):
    """On the unit sphere, the monomials of degrees L and L − 1 span the polynomials up to L, and are as many as Y_lm.

    exponents: [monomials, 3]
    angular:   [monomials, 4, lm] from the monomials to Y_lm, and to the gradient of a polynomial that equals it there
    orders:    [k]
    slopes:    [k, k] from T_k to its derivative
    """

    exponents: Tensor
    angular: Tensor
    orders: Tensor
    slopes: Tensor


@constant
def _tables(degree: int, n_radial: int, dtype: torch.dtype, device: torch.device) -> _Tables:
    exponents = np.array([powers for powers in np.ndindex((degree + 1,) * 3) if degree - 1 <= sum(powers) <= degree])
    points = lebedev_rule(2 * degree + 3)[0].T
    # A step along the imaginary axis gives a polynomial's derivative without cancellation.
    stepped = harmonics(torch.from_numpy(points[:, None] + 1e-30j * np.eye(3)), degree).numpy()
    targets = np.hstack([stepped.real[:, :1], 1e30 * stepped.imag])
    angular = np.tensordot(np.linalg.pinv((points[:, None] ** exponents).prod(2)), targets, 1)
    slopes = chebyshev.chebder(np.eye(n_radial + 1))[:, :n_radial]
    arrays = exponents, angular, np.arange(n_radial), slopes
    return _Tables(*(torch.from_numpy(array).to(device, dtype) for array in arrays))


class _Pairs:
    """What the three operations share.

    distances [pairs, 1], directions [pairs, 3], radial [pairs, k]
    """

    def __init__(self, vectors: Tensor, basis: Basis) -> None:
        self._tables = _tables(basis.degree, basis.n_radial, vectors.dtype, vectors.device)
        self._cutoff, self.distances = basis.cutoff, vectors.norm(dim=1, keepdim=True)
        self.directions = vectors / self.distances
        self._monomials = (self.directions[:, None] ** self._tables.exponents).prod(2)
        self._scaled = (self.distances / basis.cutoff).clamp(max=1)
        self._polynomials = ((2 * self._scaled - 1).acos() * self._tables.orders).cos()
        self._root = 1 - self._scaled.square()
        self.radial = self._polynomials * self._root.square()

    def angular(self) -> Tensor:
        """[pairs, lm]"""
        return self._monomials @ self._tables.angular[:, 0]

    def with_slopes(self) -> tuple[Tensor, Tensor]:
        """Y_lm and its gradient as [pairs, 4, lm], and f_k and its slope as [pairs, 2, k]."""
        slopes = torch.addcmul(
            self._polynomials @ self._tables.slopes * self._root, self._polynomials, self._scaled, value=-2
        )
        radial = torch.stack([self.radial, slopes * (self._root * (2 / self._cutoff))], 1)
        return torch.tensordot(self._monomials, self._tables.angular, 1), radial


def expand(atoms: Environments, basis: Basis) -> Tensor:
    """[sublists, lm · k] the density of each sublist."""
    pairs = _Pairs(atoms.vectors, basis)
    terms = pairs.angular()[:, :, None] * pairs.radial[:, None]
    return scatter_sum(terms.flatten(1), atoms.pair_sublists, len(atoms.pair_counts))


def expand_vjp(atoms: Environments, basis: Basis, cotangent: Tensor) -> Tensor:
    """[pairs, 3] the gradient of Σ cotangent · density."""
    pairs = _Pairs(atoms.vectors, basis)
    angular, radial = pairs.with_slopes()
    sums = angular @ (cotangent.unflatten(1, (-1, basis.n_radial)).index_select(0, atoms.pair_sublists) @ radial.mT)
    across = sums[:, 1:, 0] / pairs.distances
    along = sums[:, :1, 1] - (across * pairs.directions).sum(1, keepdim=True)
    return torch.addcmul(across, along, pairs.directions)


def expand_jvp(atoms: Environments, basis: Basis, tangent: Tensor) -> Tensor:
    """[sublists, lm · k] the change in the density for a change in the pair vectors."""
    pairs = _Pairs(atoms.vectors, basis)
    angular, radial = pairs.with_slopes()
    along = (tangent * pairs.directions).sum(1, keepdim=True)
    turn = torch.addcmul(tangent, along, pairs.directions, value=-1) / pairs.distances
    factors = torch.stack([(turn[:, :, None] * angular[:, 1:]).sum(1), along * angular[:, 0]], 2)
    return scatter_sum((factors @ radial).flatten(1), atoms.pair_sublists, len(atoms.pair_counts))
