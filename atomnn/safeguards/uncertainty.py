"""How far an atom is from the training atoms of its element, and the force error to expect there.

An atom's novelty is the Mahalanobis distance of its features, over the root of their number, so it is about 1 in
training. The covariance keeps its largest axes and one variance for all the rest, which makes the distance as cheap
as one layer of the network.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from atomnn.geometry.environments import Environments
from atomnn.model.energy import Model

# Novelty and force both grow as atoms move further, and errors grow faster. Frames of one temperature cannot show
# by how much, so this sum of the two powers is fixed.
_GROWTH = 1.4
_NOVELTY_OFFSET, _FORCE_OFFSET = 0.1, 0.02  # They leave some error to a familiar atom at rest.
_PACKING_GROWTH = 1.5  # Nine in ten errors on strange structures grow more slowly with the distance in packing.
_MOST_AXES = 32
INTERVAL, SIGMAS = 0.9, 1.645  # A normal error is within so many standard deviations so often.


@dataclass(frozen=True)
class Uncertainty:
    """With y = (features − centre) · scale, novelty² = |y|² − |y @ axes|². The first index is the element.

    The expected error is size · √((novelty_offset + novelty²)^(growth − power) · (force_offset + F²)^power), where F is
    the RMS component of the atom's force over force_scale, that of the training set in eV/Å.
    A packing unlike the data's adds a factor with the power packing_growth.

    centre, scale: [elements, features]
    axes:          [elements, features, axes] orthogonal, each shorter than 1
    the others:    [elements]
    """

    centre: np.ndarray
    scale: np.ndarray
    axes: np.ndarray
    size: np.ndarray
    power: np.ndarray
    growth: np.ndarray
    force_scale: np.ndarray
    novelty_offset: np.ndarray
    force_offset: np.ndarray
    packing_growth: np.ndarray

    @classmethod
    def unknown(cls, model: Model) -> Self:
        """No atom is novel, and every expected error is NaN. Precomputed features need no room, having no forces."""
        n_elements, n_features = model.descriptor.mean.shape
        n_features *= bool(model.descriptor.cutoff)
        rows, ones = np.zeros((n_elements, n_features), np.float32), np.ones(n_elements)
        return cls(
            centre=rows,
            scale=rows.copy(),
            axes=np.zeros((*rows.shape, min(_MOST_AXES, max(n_features // 2, 1))), np.float32),
            size=np.nan * ones,
            power=0 * ones,
            growth=_GROWTH * ones,
            force_scale=ones,
            novelty_offset=_NOVELTY_OFFSET * ones,
            force_offset=_FORCE_OFFSET * ones,
            packing_growth=_PACKING_GROWTH * ones,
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

    def novelty(self, features: Tensor, atoms: Environments) -> Tensor:
        """[atoms]"""
        return self.whitened(features, atoms).norm(dim=1)

    def scaled_to(self, errors: np.ndarray, stated: np.ndarray, least: float = 0) -> Self:
        """With the size at which its interval holds [atoms, 3] true errors, for which it now states [atoms]."""
        factor = np.quantile(np.abs(errors) / stated[:, None], INTERVAL) / SIGMAS
        return replace(self, size=self.size * max(factor, least))

    def laws(self, usual_packing: np.ndarray) -> np.ndarray:
        """[elements, 8] for `expected_error`, with the packing up to which an error does not rise."""
        offsets = self.novelty_offset, self.force_offset
        return np.column_stack(
            [self.size, self.power, self.growth, self.force_scale, *offsets, usual_packing, self.packing_growth]
        ).astype(np.float64)

    def errors(self, novelty: np.ndarray, forces: np.ndarray, species: np.ndarray) -> np.ndarray:
        """[atoms] `expected_error` for a usual packing."""
        return expected_error(self.laws(np.ones(len(self.size)))[species].T, novelty, 0, forces.T)


@register_jitable
def expected_error(law: np.ndarray, novelty: Any, packing: Any, force: np.ndarray) -> Any:
    """Of a force component in eV/Å, given the predicted force. It takes one atom, or all along a last axis."""
    size, power, growth, force_scale, novelty_offset, force_offset, usual_packing, packing_growth = law
    square = (force[0] ** 2 + force[1] ** 2 + force[2] ** 2) / (3 * force_scale**2)
    variance = (novelty_offset + novelty**2) ** (growth - power) * (force_offset + square) ** power
    return size * np.sqrt(variance) * np.maximum(packing / usual_packing, 1) ** packing_growth
