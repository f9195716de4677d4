"""How an atom's neighbours are packed, whatever their elements, and how far that is from the training atoms.

Learnt features level off as neighbours leave, so their novelty misses clusters and stretched crystals. Five plain
numbers do not. With w = (1 − r²/r_c²)^p they are 8 (Σw)^⅛ for p = 2, 4 and 8, which is nearly a logarithm and needs
only square roots, and the imbalance |Σ w r̂| / Σw for p = 2 and 4. Data may hold several phases or kinds of bond, so
each element has a few Gaussians, and an atom's distance is the Mahalanobis distance from the nearest.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.cluster.vq import vq
from torch import Tensor

from atomnn.base.scatter import scatter_sum
from atomnn.geometry.environments import Environments

# These define what the stored arrays mean, so a change to one needs a migration.
N_GAUSSIANS, N_NUMBERS = 4, 5
IMBALANCE = 3  # The place of the first among the numbers
TINY = 1e-3  # Added to Σw under the imbalance, which then fades with the last neighbour

_ATOMS_PER_GAUSSIAN, _MOST_ATOMS = 100, 200_000  # Of more, an even sample is used.
_LEAST_SPREAD = 0.003  # For data in which nothing moves
_SHARED, _PRIOR_ATOMS = 0.02, 10  # Each Gaussian gets this share of the element's covariance, and so many atoms' worth.


def packing_numbers(atoms: Environments, cutoff: float) -> Tensor:
    """[atoms, 5]"""
    squares = atoms.vectors.square().sum(1, keepdim=True)
    second = (1 - squares / cutoff**2).clamp(min=0) ** 2
    fourth, directions = second**2, atoms.vectors / squares.sqrt()
    terms = torch.cat([second, fourth, fourth**2, second * directions, fourth * directions], 1)
    sums, first_moments = scatter_sum(terms, atoms.pair_atoms, len(atoms)).split([3, 6], 1)
    return torch.cat([8 * sums**0.125, first_moments.unflatten(1, (2, 3)).norm(dim=2) / (sums[:, :2] + TINY)], 1)


@dataclass(frozen=True)
class Packing:
    """The distance from a Gaussian is |(numbers − centre) @ whitening|, and is about 1 in training.

    centres:   [elements, gaussians, 5]
    whitening: [elements, gaussians, 5, 5]
    highest:   [elements, 5] the largest numbers in the data, by which a warning tells what is strange
    """

    centres: np.ndarray
    whitening: np.ndarray
    highest: np.ndarray

    @classmethod
    def unknown(cls, n_elements: int) -> Self:
        """Every distance is zero."""
        shape = n_elements, N_GAUSSIANS, N_NUMBERS
        return cls(np.zeros(shape), np.zeros((*shape, N_NUMBERS)), np.full((n_elements, N_NUMBERS), np.inf))

    @classmethod
    def of(cls, numbers: np.ndarray, species: np.ndarray, n_elements: int) -> Self:
        """From [atoms, 5] numbers, in any order."""
        packing = cls.unknown(n_elements)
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
