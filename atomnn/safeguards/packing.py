"""How an atom's neighbours are packed, and how far that is from the training atoms.

Learnt features level off as neighbours leave, so their novelty misses clusters and stretched crystals. Six plain
numbers do not. With w = (1 − r²/r_c²)^p they are:

- 8 (Σw)^⅛ for p = 2, 4 and 8, which is nearly a logarithm and needs only square roots;
- the imbalance |Σ w r̂| / Σw for p = 2 and 4;
- the neighbours' mean size, Σ w size / Σw for p = 4, so that small atoms do not pass at the spacing of large ones.

Data may hold several phases or kinds of bond, so each element has up to a dozen Gaussians, and an atom's distance is
the Mahalanobis distance from the nearest.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.cluster.vq import vq
from torch import Tensor

from atomnn.base.scatter import scatter_sum
from atomnn.geometry.environments import Environments
from atomnn.kernels.stages.novelty import N_GAUSSIANS, N_NUMBERS, TINY

IMBALANCE = 3  # The place of the first among the numbers

_ATOMS_PER_GAUSSIAN, _MOST_ATOMS = 50, 200_000  # Of more, an even sample is used.
_LEAST_SPREAD = 0.003  # For data in which nothing moves
_SHARED, _PRIOR_ATOMS = 0.005, 2  # Each Gaussian gets this share of the element's covariance, and so many atoms' worth.


def packing_numbers(atoms: Environments, cutoff: float, sizes: np.ndarray) -> Tensor:
    """[atoms, 6], for the `sizes` of `Packing`."""
    squares = atoms.vectors.square().sum(1, keepdim=True)
    second = (1 - squares / cutoff**2).clamp(min=0) ** 2
    fourth, directions = second**2, atoms.vectors / squares.sqrt()
    size = squares.new_tensor(sizes)[atoms.species[atoms.sublist_atoms], atoms.sublist_species][
        atoms.pair_sublists, None
    ]
    terms = torch.cat([second, fourth, fourth**2, second * directions, fourth * directions, fourth * size], 1)
    sums, moments, sized = scatter_sum(terms, atoms.pair_atoms, len(atoms)).split([3, 6, 1], 1)
    imbalances = moments.unflatten(1, (2, 3)).norm(dim=2) / (sums[:, :2] + TINY)
    return torch.cat([8 * sums**0.125, imbalances, sized / (sums[:, 1:2] + TINY)], 1)


def element_sizes(numbers: np.ndarray, species: np.ndarray, n_elements: int) -> np.ndarray:
    """The `sizes` of `Packing`. An element is as large as its atoms' neighbours are few."""
    crowding, counts = numbers[:, 1], np.bincount(species, minlength=n_elements)
    means = np.where(counts, np.bincount(species, crowding, n_elements) / counts.clip(1), crowding.mean())
    return means[:, None] - means


@dataclass(frozen=True)
class Packing:
    """The distance from a Gaussian is |(numbers − centre) @ whitening|, and is about 1 in training.

    sizes:     [elements, neighbouring elements] by how much the neighbour is larger
    centres:   [elements, gaussians, 6]
    whitening: [elements, gaussians, 6, 6] lower triangular
    highest:   [elements, 6] the largest numbers in the data, by which a warning tells what is strange
    """

    sizes: np.ndarray
    centres: np.ndarray
    whitening: np.ndarray
    highest: np.ndarray

    @classmethod
    def unknown(cls, n_elements: int) -> Self:
        """Every distance is zero."""
        shape = n_elements, N_GAUSSIANS, N_NUMBERS
        sizes, highest = np.zeros((n_elements, n_elements)), np.full((n_elements, N_NUMBERS), np.inf)
        return cls(sizes, np.zeros(shape), np.zeros((*shape, N_NUMBERS)), highest)

    @classmethod
    def of(cls, numbers: np.ndarray, species: np.ndarray, sizes: np.ndarray) -> Self:
        """From [atoms, 6] numbers, in any order, and the sizes that they were taken with."""
        packing = replace(cls.unknown(len(sizes)), sizes=sizes)
        for element in np.unique(species):
            rows = numbers[species == element]
            packing.highest[element] = rows.max(0)
            rows = rows[:: -(-len(rows) // _MOST_ATOMS)]
            whole = np.cov(rows.T, bias=True) + _LEAST_SPREAD**2 * np.eye(N_NUMBERS)
            clusters = _clusters(rows, min(N_GAUSSIANS, len(rows) // _ATOMS_PER_GAUSSIAN))
            found = np.unique(clusters)
            for k in range(N_GAUSSIANS):  # Spare places repeat a Gaussian.
                own = rows[clusters == found[k % len(found)]]
                covariance = (len(own) * np.cov(own.T, bias=True) + _PRIOR_ATOMS * whole) / (len(own) + _PRIOR_ATOMS)
                covariance += _SHARED * whole + _LEAST_SPREAD**2 * np.eye(N_NUMBERS)
                packing.centres[element, k] = own.mean(0)
                packing.whitening[element, k] = np.linalg.cholesky(np.linalg.inv(N_NUMBERS * covariance))
        return packing

    def distances(self, numbers: np.ndarray, species: np.ndarray) -> np.ndarray:
        """[atoms]"""
        found = np.empty(len(species))
        for element in np.unique(species):
            atoms = np.flatnonzero(species == element)
            for own in np.array_split(atoms, 1 + len(atoms) // 10_000):  # Bounds the memory
                whitened = (numbers[own] - self.centres[element, :, None]) @ self.whitening[element]
                found[own] = np.linalg.norm(whitened, axis=2).min(0)
        return found


def _clusters(points: np.ndarray, count: int) -> np.ndarray:
    """k-means. It starts from the points that are farthest apart, so that a rare phase gets a cluster of its own."""
    centres = points.mean(0, keepdims=True)
    while len(centres) < count:
        centres = np.vstack([centres, points[vq(points, centres)[1].argmax()]])
    for _ in range(10):
        clusters = vq(points, centres)[0]
        centres = np.array([points[clusters == k].mean(0) for k in np.unique(clusters)])
    return clusters
