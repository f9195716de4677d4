"""What every back end must know about the density descriptor, and what it must offer."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

_Tables = TypeVar("_Tables")


def constant(make: Callable[..., _Tables]) -> Callable[..., _Tables]:
    """Cache tensors, so that they go to a device once. Autograd can use them even if inference mode saw them first."""
    return cache(torch.inference_mode(False)(make))


class Basis(NamedTuple):
    """A[lm, k] = Σ_j Y_lm(r̂_j) f_k(r_j) over one sublist, with f_k = T_k(2r/r_c − 1) (1 − r²/r_c²)².

    The real Y_lm have a mean square of one over the sphere, and stand at index l² + l + m.
    """

    cutoff: float
    n_radial: int
    degree: int

    @property
    def n_harmonics(self) -> int:
        return (self.degree + 1) ** 2


class Channels(NamedTuple):
    """B[lm, c] = Σ_sublists Σ_k A[lm, k] W[l, k, c], and the invariants of B that become features.

    Channel 0 has l = 0 alone. The next `n_power` channels have every l, and the last `n_cubic` stop at
    `cubic_degree`. The features are, in this order:
    B[00, c] of every channel;
    Σ_m B[lm, c] B[lm, d] for each l and c ≤ d among the power channels;
    the mean over the sphere of (Σ_lm B[lm, c] Y_lm)³ for each cubic channel.
    """

    degree: int
    n_power: int
    n_cubic: int
    cubic_degree: int

    @property
    def n_channels(self) -> int:
        return 1 + self.n_power + self.n_cubic

    @property
    def n_features(self) -> int:
        return self.n_channels + (self.degree + 1) * self.n_power * (self.n_power + 1) // 2 + self.n_cubic


def degree_block(shape: Channels, l: int) -> tuple[slice, slice]:
    """The harmonics of degree l, and the channels that have them."""
    stop = 1 + shape.n_power + (shape.n_cubic if l <= shape.cubic_degree else 0)
    return slice(l * l, (l + 1) * (l + 1)), slice(min(l, 1), stop)


class Mixing(NamedTuple):
    """The W of `Channels`, in one block for each pair of a central and a neighbouring element.

    weights: [blocks, l, k, channel]
    bias:    [central element, channel], added to B at l = 0
    blocks:  [sublists] the block of each sublist
    """

    weights: Tensor
    bias: Tensor
    blocks: Tensor


class Contraction(Protocol):
    """The step to features from a descriptor's expansion, or from the pair vectors, with its derivatives."""

    @property
    def values(self) -> Tensor:
        """[atoms, features], grouped by element"""

    def vjp(self, cotangent: Tensor) -> Tensor:
        """The gradient of Σ cotangent · values with respect to the input."""

    def jvp(self, tangent: Tensor) -> Tensor:
        """The change in the values for a change in the input."""

    def backward(self, weight: Tensor, cotangent: Tensor | None) -> None:
        """Add to the parameters' gradients that of Σ weight · values + Σ cotangent · (the last `jvp`)."""


@cache
def legendre_recurrence(degree: int) -> np.ndarray:
    """(a, b)[l, m] such that Q_m^m = a and Q_l^m = a z Q_{l−1}^m − b Q_{l−2}^m.

    Y_l,±m is Q_l^m times the real or imaginary part of (x + iy)^m. Unlike angles, these polynomials are smooth at
    the poles.
    """
    table = np.zeros((degree + 1, degree + 1, 2))
    for m in range(degree + 1):
        table[m, m, 0] = np.sqrt((2 if m else 1) * np.prod([(2 * k + 1) / (2 * k) for k in range(1, m + 1)]))
        for l in range(m + 1, degree + 1):
            a = np.sqrt((4 * l * l - 1) / (l * l - m * m))
            table[l, m] = a, a / table[l - 1, m, 0] if l > m + 1 else 0
    return table
