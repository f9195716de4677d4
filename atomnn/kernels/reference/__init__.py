"""The back end in plain torch. It runs on any device, and defines what the compiled kernels must give."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from atomnn.base.scatter import scatter_sum
from atomnn.geometry.environments import Environments
from atomnn.kernels.reference.density import expand, expand_jvp, expand_vjp
from atomnn.kernels.shapes import Channels, Mixing, constant

__all__ = ["add_forces", "contract", "expand", "expand_jvp", "expand_vjp", "pair_tangents"]


@constant
def _layout(shape: Channels, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The harmonics as a rectangle of l by m, so that one product serves every l.

    Returns the harmonic at each of its places, where one past the last stands for zero; the place of each harmonic of
    the cubic channels; and the places of c ≤ d in a flat square of power channels.
    """
    l, m = np.indices([shape.degree + 1, 2 * shape.degree + 1])
    sources = np.where(m <= 2 * l, l * l + m, (shape.degree + 1) ** 2).flatten()
    triangle = np.flatnonzero(np.triu(np.ones((shape.n_power,) * 2)))
    cubic = np.flatnonzero(sources < (shape.cubic_degree + 1) ** 2)
    return (
        torch.from_numpy(sources).to(device),
        torch.from_numpy(cubic).to(device),
        torch.from_numpy(triangle).to(device),
    )


def invariants(rows: Tensor, atoms: Environments, mixing: Mixing, shape: Channels, quadrature: Tensor) -> Tensor:
    """[atoms, features] grouped by element, as a differentiable function of the density and the weights.

    quadrature: [points, lm], such that Σ_points (quadrature @ B)³ is the mean of the cube over the sphere
    """
    sources, cubic_places, triangle = _layout(shape, rows.device)
    moments = pad(rows.unflatten(1, (-1, mixing.weights.shape[2])), (0, 0, 0, 1)).index_select(1, sources)
    mixed = moments.unflatten(1, (shape.degree + 1, -1)) @ mixing.weights.index_select(0, mixing.blocks)
    bias = pad(mixing.bias.index_select(0, atoms.species)[:, None], (0, 0, 0, len(sources) - 1))
    channels = scatter_sum(mixed.flatten(1, 2), atoms.sublist_atoms, len(atoms)) + bias

    _, power, cubic = channels.split([1, shape.n_power, shape.n_cubic], 2)
    power = power.unflatten(1, (shape.degree + 1, -1))
    spectrum = (power.mT @ power).flatten(2).index_select(2, triangle).flatten(1)
    cubes = ((quadrature @ cubic.index_select(1, cubic_places)) ** 3).sum(1)
    return torch.cat([channels[:, 0], spectrum, cubes], 1).index_select(0, atoms.order)


def contract(rows: Tensor, atoms: Environments, mixing: Mixing, shape: Channels, quadrature: Tensor) -> "Autodiff":
    """The `invariants` with their derivatives."""
    return Autodiff(lambda rows: invariants(rows, atoms, mixing, shape, quadrature), rows)


class Autodiff:
    """A `Contraction` for any differentiable function of one tensor."""

    def __init__(self, function: Callable[[Tensor], Tensor], argument: Tensor) -> None:
        with torch.enable_grad():
            self._argument = argument.detach().requires_grad_()
            self._output = function(self._argument)
        self.values = self._output.detach()

    def vjp(self, cotangent: Tensor) -> Tensor:
        return torch.autograd.grad(self._output, self._argument, cotangent, retain_graph=True)[0]

    def jvp(self, tangent: Tensor) -> Tensor:
        # The vector-Jacobian product is linear in its vector, and its transpose is the product wanted.
        with torch.enable_grad():
            vector = torch.zeros_like(self._output, requires_grad=True)
            (pulled,) = torch.autograd.grad(self._output, self._argument, vector, create_graph=True)
            (self._pushed,) = torch.autograd.grad(pulled, vector, tangent, create_graph=True)
        return self._pushed.detach()

    def backward(self, weight: Tensor, cotangent: Tensor | None) -> None:
        if cotangent is None:
            self._output.backward(weight)
        else:
            torch.autograd.backward([self._output, self._pushed], [weight, cotangent])


def add_forces(atoms: Environments, gradients: Tensor, forces: Tensor, virials: Tensor) -> None:
    """Add the forces [atoms, 3] and ∂E/∂strain [images, 6] that follow from ∂E/∂(pair vector)."""
    centres = atoms.pair_atoms
    gradients = gradients.to(forces.dtype)
    forces.index_add_(0, atoms.first + centres, gradients)
    forces.index_add_(0, atoms.first + centres + atoms.steps, gradients, alpha=-1)
    outer = gradients[:, :, None] * atoms.vectors[:, None, :]
    xx, xy, xz, _, yy, yz, _, _, zz = ((outer + outer.mT) / 2).flatten(1).unbind(1)
    virials.index_add_(0, atoms.image[centres], torch.stack([xx, yy, zz, yz, xz, xy], 1))


def pair_tangents(atoms: Environments, force_weights: Tensor, virial_weights: Tensor) -> Tensor:
    """[pairs, 3] the transpose of `add_forces`."""
    centres = atoms.pair_atoms
    xx, yy, zz, yz, xz, xy = virial_weights.unbind(1)
    strain = torch.stack([xx, xy / 2, xz / 2, xy / 2, yy, yz / 2, xz / 2, yz / 2, zz], 1).view(-1, 3, 3)
    moved = force_weights[atoms.first + centres] - force_weights[atoms.first + centres + atoms.steps]
    return (moved + (strain[atoms.image[centres]] * atoms.vectors[:, None, :]).sum(2)).to(atoms.vectors.dtype)
