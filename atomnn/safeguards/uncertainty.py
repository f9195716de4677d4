"""How far an atom is from the training atoms of its element, and the force error to expect there.

An atom's novelty is the Mahalanobis distance of its features, over the root of their number, so it is about 1 in
training. The covariance keeps its largest axes and one variance for all the rest, which makes the distance as cheap
as one layer of the network.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from atomnn.geometry.environments import Environments
from atomnn.model.energy import Model

MOST_NOVELTY = 1e15  # Stands for any overflow
# Novelty and force both grow as atoms move further, and errors grow faster. Frames of one temperature cannot show
# by how much, so this sum of the two powers is fixed.
_GROWTH = 1.4


def n_axes(n_features: int) -> int:
    """Axes of the covariance that are kept."""
    return min(32, max(n_features // 2, 1))


@dataclass(frozen=True)
class Uncertainty:
    """With y = (features − centre) · scale, novelty² = |y|² − |y @ axes|². The first index is the element.

    centre, scale: [elements, features]
    axes:          [elements, features, axes] orthogonal, each shorter than 1
    limit:         [elements] the novelty beyond which an atom is unknown
    size, power:   [elements] the expected error is size · `trend`(novelty, forces / force_scale, power)
    force_scale:   [elements] the RMS force component of the training set, in eV/Å
    floor:         [elements] eV from the intercept, below which an atom's energy starts to level off
    cushion:       [elements] eV further down, by which it has stopped
    """

    centre: np.ndarray
    scale: np.ndarray
    axes: np.ndarray
    limit: np.ndarray
    size: np.ndarray
    power: np.ndarray
    force_scale: np.ndarray
    floor: np.ndarray
    cushion: np.ndarray

    @classmethod
    def unknown(cls, model: Model) -> Self:
        """No atom is novel, and every expected error is NaN. Precomputed features need no room, having no forces."""
        n_elements, n_features = model.descriptor.mean.shape
        n_features *= bool(model.descriptor.cutoff)
        rows = np.zeros((2, n_elements, n_features), np.float32)
        axes = np.zeros((n_elements, n_features, n_axes(n_features)), np.float32)
        return cls(
            rows[0], rows[1], axes, *(np.full(n_elements, value) for value in (np.inf, np.nan, 0.0, 1.0, -np.inf, 1.0))
        )

    def whitened(self, features: Tensor, atoms: Environments) -> Tensor:
        """[atoms, features] rows whose length is the novelty, from features that are grouped by element."""
        parts = []
        for element, group in enumerate(features.split(list(atoms.element_counts))):
            if len(group):
                arrays = self.centre, self.scale, self.axes
                centre, scale, axes = (torch.from_numpy(array[element]).to(group) for array in arrays)
                rows, rest = (group - centre) * scale, (1 - axes.square().sum(0)).clamp(min=0).sqrt()
                parts.append(rows - (rows @ axes / (1 + rest)) @ axes.T)
        return torch.empty_like(features).index_copy_(0, atoms.order, torch.cat(parts))

    def errors(self, novelty: np.ndarray, forces: np.ndarray, species: np.ndarray) -> np.ndarray:
        """[atoms] the expected error of a force component in eV/Å, given the predicted forces."""
        return self.size[species] * trend(novelty, forces / self.force_scale[species, None], self.power[species])


def trend(novelty: np.ndarray, forces: np.ndarray, power: np.ndarray | float) -> np.ndarray:
    """How an error grows with the novelty and the relative force. The floors leave some to a familiar atom at rest."""
    squares = np.einsum("ax,ax->a", forces, forces) / 3
    return np.sqrt((0.1 + novelty**2) ** (_GROWTH - power) * (0.02 + squares) ** power)
