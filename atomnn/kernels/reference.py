"""The back end in plain torch. It runs on any device, and defines what the compiled kernels must give."""

from collections.abc import Callable

import torch
from torch import Tensor

from atomnn.environments import Environments
from atomnn.kernels.shapes import Basis, Channels, Mixing, legendre_recurrence
from atomnn.scatter import scatter_sum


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


def radial_functions(distances: Tensor, basis: Basis) -> Tensor:
    """[..., k] Chebyshev polynomials under an envelope that ends smoothly at the cutoff."""
    scaled = distances / basis.cutoff
    t = 2 * scaled - 1
    polynomials = [torch.ones_like(t), t]
    while len(polynomials) < basis.n_radial:
        polynomials.append(2 * t * polynomials[-1] - polynomials[-2])
    return torch.stack(polynomials[: basis.n_radial], -1) * (1 - scaled[..., None] ** 2).clamp(min=0) ** 2


def density(vectors: Tensor, atoms: Environments, basis: Basis) -> Tensor:
    """[shells, lm · k] as a differentiable function of the pair vectors."""
    distances = vectors.norm(dim=1)
    angular = harmonics(vectors / distances[:, None], basis.degree)
    terms = angular[:, :, None] * radial_functions(distances, basis)[:, None, :]
    return scatter_sum(terms.flatten(1), atoms.pair_shells, len(atoms.pair_counts))


def expand(atoms: Environments, basis: Basis) -> Tensor:
    """[shells, lm · k] the density of each shell."""
    return density(atoms.vectors, atoms, basis)


def expand_vjp(atoms: Environments, basis: Basis, cotangent: Tensor) -> Tensor:
    """[pairs, 3] the gradient of Σ cotangent · density."""
    return Autodiff(lambda vectors: density(vectors, atoms, basis), atoms.vectors).vjp(cotangent)


def expand_jvp(atoms: Environments, basis: Basis, tangent: Tensor) -> Tensor:
    """[shells, lm · k] the change in the density for a change in the pair vectors."""
    return Autodiff(lambda vectors: density(vectors, atoms, basis), atoms.vectors).jvp(tangent)


def invariants(rows: Tensor, atoms: Environments, mixing: Mixing, shape: Channels, quadrature: Tensor) -> Tensor:
    """[atoms, features] grouped by element, as a differentiable function of the density and the weights.

    quadrature: [points, lm], such that Σ_points (quadrature @ B)³ is the mean of the cube over the sphere
    """
    moments = rows.unflatten(1, (-1, mixing.weights.shape[2])).split([2 * l + 1 for l in range(shape.degree + 1)], 1)
    shell_weights = mixing.weights[mixing.blocks].unbind(1)
    channels = [scatter_sum(a @ w, atoms.shell_atoms, len(atoms)) for a, w in zip(moments, shell_weights, strict=True)]
    channels[0] = channels[0] + mixing.bias[atoms.species, None]

    power = [block[:, :, 1 : 1 + shape.n_power] for block in channels]
    c, d = torch.triu_indices(shape.n_power, shape.n_power, device=rows.device)
    spectrum = [(block.mT @ block)[:, c, d] for block in power]
    cubic = torch.cat(channels[: shape.cubic_degree + 1], 1)[:, :, 1 + shape.n_power :]
    return torch.cat([channels[0][:, 0], *spectrum, ((quadrature @ cubic) ** 3).sum(1)], 1)[atoms.order]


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
    centres = atoms.shell_atoms[atoms.pair_shells]
    gradients = gradients.to(forces.dtype)
    forces.index_add_(0, atoms.first + centres, gradients)
    forces.index_add_(0, atoms.first + centres + atoms.steps, gradients, alpha=-1)
    outer = gradients[:, :, None] * atoms.vectors[:, None, :]
    xx, xy, xz, _, yy, yz, _, _, zz = ((outer + outer.mT) / 2).flatten(1).unbind(1)
    virials.index_add_(0, atoms.image[centres], torch.stack([xx, yy, zz, yz, xz, xy], 1))


def pair_tangents(atoms: Environments, force_weights: Tensor, virial_weights: Tensor) -> Tensor:
    """[pairs, 3] the transpose of `add_forces`."""
    centres = atoms.shell_atoms[atoms.pair_shells]
    xx, yy, zz, yz, xz, xy = virial_weights.unbind(1)
    strain = torch.stack([xx, xy / 2, xz / 2, xy / 2, yy, yz / 2, xz / 2, yz / 2, zz], 1).view(-1, 3, 3)
    moved = force_weights[atoms.first + centres] - force_weights[atoms.first + centres + atoms.steps]
    return (moved + (strain[atoms.image[centres]] * atoms.vectors[:, None, :]).sum(2)).to(atoms.vectors.dtype)
