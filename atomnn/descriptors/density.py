"""The default descriptor: invariants of the neighbour density, at a cost linear in the number of neighbours."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.polynomial import chebyshev
from scipy.integrate import lebedev_rule
from torch import Tensor, nn

from atomnn.base.process_group import SINGLE_PROCESS, ProcessGroup
from atomnn.base.runtime import numpy_dtype
from atomnn.base.validators import Check, integer, number, within_limit
from atomnn.descriptors.base import Autodiff, Batches, Descriptor
from atomnn.geometry.environments import Environments
from atomnn.kernels import cpu
from atomnn.kernels.back_ends import backend_on, tensor_backend
from atomnn.kernels.cpu.features import Features
from atomnn.kernels.cpu.plan import Plan
from atomnn.kernels.reference.density import harmonics
from atomnn.kernels.reference.invariants import invariants
from atomnn.kernels.shapes import Basis, Channels, Contraction, Mixing, constant

# Added to each eigenvalue before whitening: a share of the largest, and a constant for data in which nothing moves.
_RELATIVE_FLOOR, _ABSOLUTE_FLOOR = 0.03, 3e-3
_FEW_ELEMENTS = 8  # With more, it pays to find the pairs of elements that are there.
_ALL = slice(None)
_GENERATED = "expand", "expand_vjp", "expand_jvp", "rows", "folded", "mixing", "contract"


class Density(Descriptor):
    """`shapes.Basis` defines the expansion A, and `shapes.Channels` the features.

    The weights act on the whitened density: W = whitening @ weights, for each pair of elements and each l.
    """

    defaults: ClassVar[dict[str, tuple[Any, Check]]] = {
        "cutoff": (5.0, number(1, 20)),
        "n_radial": (8, integer(1, 32)),
        "degree": (4, integer(0, 8)),
        "n_power": (6, integer(1, 64)),
        "n_cubic": (24, integer(0, 128)),
        "cubic_degree": (4, integer(0, 8)),
    }
    per_sublist = True
    variance_floor = 0.01
    by_element = Descriptor.by_element | {"weights", "whitening", "centre"}

    whitening: Tensor
    centre: Tensor
    counter: Tensor

    def __init__(self, elements: Sequence[str], given: dict[str, Any]) -> None:
        super().__init__(elements, given)
        n_radial, n_channels = self.basis.n_radial, self.channels.n_channels
        blocks = len(elements), len(elements), self.basis.degree + 1
        within_limit("weights in its descriptor", math.prod(blocks) * n_radial * (n_radial + n_channels))
        self.weights = nn.Parameter(torch.randn(*blocks, n_radial, n_channels - 1))
        self.register_buffer("whitening", torch.eye(n_radial).repeat(*blocks, 1, 1))
        # The mean of the whitened density at l = 0.
        self.register_buffer("centre", torch.zeros(*blocks[:2], n_radial))
        # The fixed weights of channel 0. With Y_00 = T_0 = 1 they give the smooth count of neighbours.
        self.register_buffer("counter", torch.eye(n_radial, 1), persistent=False)

    @property
    def basis(self) -> Basis:
        return Basis(*(self.settings[name] for name in Basis._fields))

    @property
    def channels(self) -> Channels:
        shape = Channels(*(self.settings[name] for name in Channels._fields))
        return shape._replace(cubic_degree=min(shape.cubic_degree, shape.degree))

    @property
    def n_features(self) -> int:
        return self.channels.n_features

    @property
    def row_width(self) -> int:
        return self.basis.n_harmonics * self.basis.n_radial

    @property
    def plan(self) -> Plan:
        return Plan(self.basis.n_radial, self.channels, numpy_dtype(self.weights.dtype).name)

    @property
    def reuses_expansion(self) -> bool:
        """Not where the generated kernels stand in for its methods, as they do unless a subclass has its own."""
        is_changed = any(getattr(type(self), name) is not getattr(Density, name) for name in _GENERATED)
        return is_changed or backend_on(self.weights.device) is not cpu

    def from_pairs(self, atoms: Environments) -> Contraction:
        return super().from_pairs(atoms) if self.reuses_expansion else self._in_kernels(atoms)

    def _in_kernels(self, atoms: Environments) -> Features:
        return Features(self.plan, self.basis.cutoff, self.whitening, self.centre, self.weights, atoms)

    def expand(self, atoms: Environments) -> Tensor:
        return tensor_backend(atoms).expand(atoms, self.basis)

    def expand_vjp(self, atoms: Environments, cotangent: Tensor) -> Tensor:
        return tensor_backend(atoms).expand_vjp(atoms, self.basis, cotangent)

    def expand_jvp(self, atoms: Environments, tangent: Tensor) -> Tensor:
        return tensor_backend(atoms).expand_jvp(atoms, self.basis, tangent)

    def pair_weights(self) -> list[Tensor]:
        return [self.weights]

    def folded(self, blocks: Tensor | None = None, centres: Tensor | slice = _ALL) -> tuple[Tensor, Tensor]:
        """The weights and the bias of `Mixing`, for all or some of its blocks and central elements."""
        whitening, weights = self.whitening.flatten(0, 1), self.weights.flatten(0, 1)
        if blocks is not None:
            whitening, weights = whitening.index_select(0, blocks), weights.index_select(0, blocks)
        folded = torch.cat([self.counter.expand(*weights.shape[:3], 1), whitening @ weights], 3)
        bias = folded.new_zeros(len(self.elements), folded.shape[3])
        bias[centres, 1:] = -(self.centre[centres, :, :, None] * self.weights[centres, :, 0]).sum((1, 2))
        return folded, bias

    def mixing(self, atoms: Environments) -> Mixing:
        """W with the whitening and the centring folded in."""
        blocks = atoms.species[atoms.sublist_atoms] * len(self.elements) + atoms.sublist_species
        # Other devices take every block, since they would have to wait for the host to learn the number.
        if len(self.elements) <= _FEW_ELEMENTS or not blocks.is_cpu:
            return Mixing(*self.folded(), blocks)
        present, blocks = blocks.unique(return_inverse=True)
        return Mixing(*self.folded(present, atoms.species.unique()), blocks)

    def contract(self, atoms: Environments) -> Contraction:
        shape, mixing = self.channels, self.mixing(atoms)
        quadrature = cubic_quadrature(shape.cubic_degree, self.weights.dtype, self.weights.device)
        return Autodiff(lambda rows: invariants(rows, atoms, mixing, shape, quadrature), self.rows(atoms))

    @torch.no_grad()
    def calibrate(self, batches: Batches, world: ProcessGroup = SINGLE_PROCESS) -> None:
        mean, covariance = self._moments(batches, world)
        prior = _radial_prior(self.basis.n_radial).to(mean.device)
        variances, axes = torch.linalg.eigh(prior.mT @ covariance @ prior)
        variances = variances.clamp(min=0)
        floored = variances + _RELATIVE_FLOOR * variances.amax((1, 3), keepdim=True) + _ABSOLUTE_FLOOR
        # Elements that never meet in training do not see each other, rather than do so through random weights.
        met = mean[:, :, 0, None, None, None] > 0
        whitening = prior @ (axes * floored.rsqrt()[..., None, :]) @ axes.mT * met
        self.whitening.copy_(whitening)
        self.centre.copy_((mean[:, :, None] @ whitening[:, :, 0])[:, :, 0])
        # Each channel starts with a variance of about one.
        self.weights.mul_((variances / floored).sum((1, 3)).clamp(min=1).rsqrt()[:, None, :, None, None])
        super().calibrate(batches, world)

    @torch.no_grad()
    def inherit(self, old: Self, rows: Tensor, places: Tensor) -> None:
        """A neighbour that an old element never met starts with zero weights, and so changes nothing."""
        super().inherit(old, rows, places)
        self.weights[places], self.centre[places] = 0, 0
        centres, neighbors = old.whitening[rows][:, rows].flatten(2).any(2).cpu().nonzero().T
        for name in ("weights", "whitening", "centre"):
            own = getattr(self, name)
            own[places[centres], places[neighbors]] = getattr(old, name)[rows[centres], rows[neighbors]].to(own)

    def _moments(self, batches: Batches, world: ProcessGroup) -> tuple[Tensor, Tensor]:
        """The mean of A at l = 0 [Z, s, k] and its covariance [Z, s, l, k, k]. An absent sublist counts as zeros."""
        n_elements = len(self.elements)
        sums = torch.zeros_like(self.centre, dtype=torch.float64)
        products = torch.zeros_like(self.whitening, dtype=torch.float64)
        counts = sums.new_zeros(n_elements)
        for atoms in batches():
            rows = self.rows(atoms) if self.reuses_expansion else self._in_kernels(atoms).densities()
            density = rows.double().unflatten(1, (-1, self.basis.n_radial))
            blocks = density.split([2 * l + 1 for l in range(self.basis.degree + 1)], 1)
            pair = atoms.species[atoms.sublist_atoms] * n_elements + atoms.sublist_species
            sums.flatten(0, 1).index_add_(0, pair, density[:, 0])
            products.flatten(0, 1).index_add_(0, pair, torch.stack([a.mT @ a / a.shape[1] for a in blocks], 1))
            counts += counts.new_tensor(atoms.element_counts)
        counts = world.total(counts).clamp(min=1)[:, None, None]
        mean, covariance = world.total(sums) / counts, world.total(products) / counts[..., None, None]
        covariance[:, :, 0] -= mean[..., :, None] * mean[..., None, :]
        return mean, covariance


def _radial_prior(n_radial: int) -> Tensor:
    """[k, k] whose columns are the radial functions that a unit of weight buys, before whitening.

    They fade with distance and with k, so the floor and the weight decay fall hardest on far and wavy functions.
    """
    t = chebyshev.chebpts1(2 * n_radial + 16)
    polynomials, fading = chebyshev.chebvander(t, n_radial - 1), (2.5 / (1 + 1.5 * (t + 1) ** 2)) ** 2
    faded = np.linalg.lstsq(polynomials, polynomials * fading[:, None])[0]
    return torch.from_numpy(faded / np.sqrt(1 + 0.1 * np.arange(n_radial) ** 2))


@constant
def cubic_quadrature(degree: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """[points, lm] such that Σ_points (matrix @ B)³ is the mean of (Σ B_lm Y_lm)³ over the sphere, exactly."""
    points, weights = lebedev_rule(max(3, 3 * degree | 1))
    roots = torch.from_numpy(np.cbrt(weights / weights.sum()))
    return (harmonics(torch.from_numpy(points.T), degree) * roots[:, None]).to(device, dtype)
