"""From the density to the features of `shapes.Channels`."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from atomnn.base.scatter import scatter_sum
from atomnn.geometry.environments import Environments
from atomnn.kernels.shapes import Channels, Mixing, constant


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
